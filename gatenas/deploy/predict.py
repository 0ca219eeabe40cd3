"""A model's answers in PyTorch, and fitting its confidence."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gatenas.accel.eager import is_eager
from gatenas.accel.fast import accelerated
from gatenas.data.folders import image_files
from gatenas.data.images import Images, Split
from gatenas.deploy import confidence
from gatenas.deploy.footprint import footprint
from gatenas.deploy.inference import as_input, batch_size, batches
from gatenas.deploy.model import Model
from gatenas.deploy.predict_files import Classifier, predictions
from gatenas.deploy.records import Prediction
from gatenas.deploy.runtime import Session
from gatenas.deploy.stages import Step, cascade, macs_by_exit, stages_of
from gatenas.records import CalibrationRecord

Device = torch.device | str | None
"""None is the CPU."""
MANY_IMAGES = 200
"""From this many, a CPU earns back the time that it takes to compile kernels or to move into ONNX Runtime."""
TOLERANCE = 1e-4


class Predictor:
    """A model on a device, which skips the later modules for images that exit early."""

    def __init__(self, model: Model, device: Device = None) -> None:
        self.device = torch.device(device or "cpu")
        self.network = model.network if self.device.type == "cpu" else copy.deepcopy(model.network).to(self.device)
        self.threshold, self.last_step = model.exit_threshold, model.last_step
        self.stages = stages_of(self.network, model.card.early_exit is not None)
        self.steps: Sequence[Step] = self.stages

    def outputs(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return, on the CPU, each image's logits, its features and the stage at which it stopped."""
        return tuple(values.cpu() for values in cascade(self.steps, self.threshold, images.to(self.device)))

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return, on the CPU, each image's probabilities and the stage at which it stopped."""
        logits, features, stopped = self.outputs(images)
        return self.last_step(logits, features), stopped

    @contextmanager
    def ready_for(self, images: int) -> Iterator[None]:
        """Use the network's fast forms within the block, if so many images repay them, or to keep CUDA off TF32."""
        fast = images >= MANY_IMAGES or self.device.type == "cuda"
        with accelerated(self.network, self.device) if fast else nullcontext():
            yield

    def run(self, split: Split) -> tuple[Tensor, Tensor]:
        """Return the same for a whole split."""
        with self.ready_for(len(split)):
            answers, stops = zip(*map(self, batches(self.network, split)), strict=True)
        return torch.cat(answers), torch.cat(stops)

    def move_to_onnx(self) -> None:
        """Go on in ONNX Runtime, if the network exports and gives the same answers there."""
        from gatenas.deploy.graphs import to_graphs

        # A user's module may branch on its input, which a trace would not show.
        if self.device.type != "cpu" or self.network.spec.user_defined or is_eager():
            return
        images = torch.rand(3, *self.network.shape, generator=torch.Generator().manual_seed(0))
        with suppress(Exception):  # a plugin's block can fail to export in any way, and PyTorch still runs it
            graphs = to_graphs(self.stages, self.network.shape)
            steps = [Session(graph.SerializeToString(), torch.get_num_threads()) for graph in graphs]
            ours, theirs = (cascade(chosen, 1.0, images)[0].softmax(1) for chosen in (self.stages, steps))
            if torch.allclose(ours, theirs, atol=TOLERANCE):
                self.steps = steps


def probabilities(model: Model, split: Split, device: Device = None) -> tuple[NDArray[np.float32], float]:
    """Return N x classes probabilities, and the mean MACs spent on an image."""
    predictor = Predictor(model, device)
    answers, stopped = predictor.run(split)
    return answers.numpy(), float(np.take(macs_by_exit(predictor.stages), stopped.numpy()).mean())


def calibrated(model: Model, images: Images, device: Device = None) -> Model:
    """Return the model with its `Confidence` fitted afresh, and `calibration` and `peak_ram_bytes` in its metrics."""
    predictor, val = Predictor(model, device), images.val.subset(confidence.VAL_IMAGES)
    with predictor.ready_for(len(val) + min(len(images.train), confidence.TRAIN_IMAGES)):
        fitted, seen = confidence.fit(predictor.outputs, images.train, val, model.network)
    logits, features = (values[: len(val)] for values in seen)
    answers = fitted(logits, features)
    calibration: CalibrationRecord = {
        "temperature": float(fitted.temperature),
        "unsure_below": float(fitted.unsure_below),
        "error": confidence.calibration_error(answers, val.labels),
        "error_before": confidence.calibration_error(logits.softmax(1), val.labels),
        "images": len(val),
        "bins": confidence.reliability(answers, val.labels),
    }
    peak_ram_bytes = footprint(model.network, int8=False).peak_ram_bytes
    metrics = model.card.metrics | {"calibration": calibration, "peak_ram_bytes": peak_ram_bytes}
    return replace(model, card=model.card.model_copy(update={"metrics": metrics}), confidence=fitted)


def predict_files(
    model: Model, paths: Iterable[str | Path], top_k: int = 1, device: Device = None
) -> Iterator[Prediction]:
    """Yield `predictions` for each file, and for each picture in each folder."""
    predictor, files = Predictor(model, device), image_files(paths)
    macs = macs_by_exit(predictor.stages)
    if len(first := list(islice(files, MANY_IMAGES))) == MANY_IMAGES:
        predictor.move_to_onnx()

    def run(pixels: NDArray[np.uint8]) -> tuple[NDArray[np.float32], list[int]]:
        found, stopped = predictor(as_input(pixels, predictor.device))
        return found.numpy(), [macs[stage] for stage in stopped.tolist()]

    classifier = Classifier(run, model.unsure_below, batch_size(predictor.network))
    return predictions(classifier, model.card, chain(first, files), top_k)
