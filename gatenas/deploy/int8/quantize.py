"""Post-training quantisation of a module, from start to end."""

from collections.abc import Collection

import torch
from torch import Tensor, fx, nn

from gatenas.deploy.confidence import Confidence
from gatenas.deploy.int8 import calibration, equalization
from gatenas.deploy.int8.lowering import kind, lower, module_of, split_activations
from gatenas.deploy.int8.observers import Inputs

USEFUL_NOVELTY = 3.0
"""Higher scores all leave no trust, so int8 need not tell them apart."""


@torch.no_grad()
def quantize(module: nn.Module, inputs: Inputs, in_float: Collection[str] = ()) -> tuple[fx.GraphModule, list[str]]:
    """Return a module as a quantised graph, and its activations' names from the most sensitive to the least."""
    graph = lower(module, tuple(x[:2].contiguous() for x in inputs))
    equalization.free_scales(graph, inputs)
    split_activations(graph)
    equalization.stretch_gates(graph, inputs)
    equalization.equalize(graph, inputs)
    calibration.add_fake_quantizers(graph)
    outputs = calibration.layer_outputs(graph, inputs)
    harm = calibration.choose_ranges(graph, inputs)
    for node in harm:
        if node.name in in_float:
            module_of(node).scale = None
    calibration.round_weights(graph, inputs, outputs)
    return graph, [node.name for node in sorted(harm, key=harm.__getitem__, reverse=True)]


@torch.no_grad()
def quantize_confidence(confidence: Confidence, logits: Tensor, features: Tensor) -> fx.GraphModule:
    """Quantise a `Confidence`, given a quantised network's outputs for validation images and then for outliers."""
    mixed = torch.cat([features.lerp(features.flip(0), share) for share in (0, 0.1, 0.2, 0.35)])
    novelty = confidence.novelty(mixed).amax(1)
    useful = novelty <= novelty.median().clamp(min=USEFUL_NOVELTY)
    graph, _ = quantize(confidence, (logits.repeat(4, 1)[useful], mixed[useful]))
    for node in graph.graph.nodes:
        if kind(node) == "fakequantize" and kind(node.all_input_nodes[0]) == "placeholder":  # they arrive rounded
            module_of(node).scale = None
    return graph
