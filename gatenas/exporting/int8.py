"""Quantising a model, with as much effort as it turns out to need."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import fx

from gatenas.data.images import Split
from gatenas.deploy import confidence
from gatenas.deploy.inference import as_native_input
from gatenas.deploy.int8.quantize import quantize, quantize_confidence
from gatenas.deploy.stages import stage_inputs
from gatenas.deploy.targets.base import Exportable
from gatenas.exporting.qat import fine_tune
from gatenas.progress import Status, show
from gatenas.space.network import Network, inner_shape

CALIBRATION_IMAGES, CALIBRATION_PIXELS = (64, 128), 2**20
"""As many images as have so many pixels at the native size, within these bounds."""
FINE_TUNING_ROUNDS = 2
IN_FLOAT = 0.25
"""The share of the activations, the most sensitive first, that the last resort leaves unrounded."""


def attempts(
    whole: Exportable, network: Network, train: Split, val: Split, allow_float: bool, device: str | None
) -> Iterator[tuple[str, Exportable]]:
    """Yield a method's name and the model quantised by it, each time with more effort. The graphs change in place."""
    show(Status("Calibrating for int8", 0.0))
    _, height, width = inner_shape(network.spec, network.shape)
    sample = train.subset(int(np.clip(CALIBRATION_PIXELS // (height * width), *CALIBRATION_IMAGES)))
    pixels = sample.take(np.random.default_rng(0).permutation(len(sample)))  # some steps read only the first few
    inputs = stage_inputs(whole.stages, as_native_input(pixels, whole.shape))

    def model(graphs: Sequence[fx.GraphModule]) -> Exportable:
        rounded = replace(whole, stages=graphs)
        return _refitted(rounded, network, train, val) if "temperature" in whole.metadata else rounded

    graphs, rankings = zip(*map(quantize, whole.stages, inputs), strict=True)
    yield "calibrated", model(graphs)
    for seed in range(FINE_TUNING_ROUNDS):
        fine_tune(graphs, network, whole.metadata["classes"], train, seed, device)
        yield "fine-tuned", model(graphs)
    if allow_float:
        worst = [ranking[: round(IN_FLOAT * len(ranking))] for ranking in rankings]
        yield "partly in float", model([graph for graph, _ in map(quantize, whole.stages, inputs, worst)])


@torch.no_grad()
def _refitted(model: Exportable, network: Network, train: Split, val: Split) -> Exportable:
    """Return the model with its confidence fitted again and quantised, since rounding moves the features."""
    fitted, seen = confidence.fit(model.outputs, train, val, network)
    last_step = quantize_confidence(fitted, *seen)
    (answers,) = last_step(*(values[: min(len(val), confidence.VAL_IMAGES)] for values in seen))
    found = {"temperature": float(fitted.temperature), "unsure_below": confidence.unsure_threshold(answers)}
    return replace(model, last_step=last_step, metadata=model.metadata | found)
