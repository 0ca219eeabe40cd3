"""Calibrating a lowered graph: choose each activation's range, round the weights, and correct the biases."""

import math
from collections import defaultdict
from itertools import starmap
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from gatenas.deploy.int8.layers import STEPS, FakeQuantize, Layer, grid
from gatenas.deploy.int8.lowering import CLAMPS, add_after, fuses_with_clamp, kind, module_of, rank
from gatenas.deploy.int8.observers import Inputs, Observer, activations, batches, by_channel, with_gradients

COMPUTES = {"layer", "add", "sub", "mul", "mean", "adaptive_avg_pool2d", "cat", *CLAMPS, "hardswish", "sigmoid"}
MOVES = {"max_pool2d", "avg_pool2d", "pad", "flatten", "reshape", "upsample_bilinear2d"}
"""Their result is on their input's grid."""
SHARES = (1.0, 0.85, 0.7, 0.57, 0.45, 0.35)
LOW_SHARES = (0.7, 0.45, 0.27, 0.14, 0.06)
"""Of a tensor's highest and lowest values, where its range may end. An activation may ignore most of the low side."""
SAMPLED_PATCHES, FEWEST_SAMPLED_IMAGES = 4096, 8
MAX_FAN_IN = 1200
"""Compensating for rounding costs the cube of a layer's fan-in, and wide layers hardly need it."""
DAMPING = 0.02


def add_fake_quantizers(graph: fx.GraphModule) -> None:
    """Put a `FakeQuantize` on every tensor that an int8 operator reads or writes."""
    for node in list(graph.graph.nodes):
        if rank(node) in (2, 4) and not fuses_with_clamp(node) and COMPUTES & {*map(kind, (node, *node.users))}:
            quantizer = add_after(node, FakeQuantize(), node)
            node.replace_all_uses_with(quantizer, lambda user, quantizer=quantizer: user is not quantizer)
    graph.recompile()


def _grid_source(node: fx.Node) -> fx.Node | None:
    """Return the quantizer whose grid this one's tensor is already on."""
    source, moved = node.all_input_nodes[0], False
    while kind(source) in MOVES:
        source, moved = source.all_input_nodes[0], True
    return source if moved and kind(source) == "fakequantize" else None


def _fixed_range(node: fx.Node) -> tuple[float, float] | None:
    source = node.all_input_nodes[0]
    if kind(source) == "sigmoid":
        return 0, STEPS / 256  # as LiteRT requires
    return (0, 1) if kind(source) == "placeholder" and rank(source) == 4 else None  # a pixel's byte is its integer


def _least_span(node: fx.Node) -> float:
    """Return how narrow a range may be: XNNPACK refuses an output step 256 times finer than the input's."""
    source = node.all_input_nodes[0]
    source = source.all_input_nodes[0] if kind(source) in CLAMPS else source
    steps = [module_of(one).scale or 0.0 for one in source.all_input_nodes if kind(one) == "fakequantize"]
    if kind(source) == "layer":
        steps = [step * float(module_of(source).weight.abs().max()) / 63 for step in steps]
    return 2 * (math.prod(steps) if kind(source) == "mul" else max(steps, default=0.0))


def _disturbances(x: Tensor, grad: Tensor, ranges: list[tuple[float, float]]) -> Tensor:
    """Return the squared first-order change in the log-odds when `x` is rounded within each of these ranges.

    Unlike a tensor's own squared error, it knows which extremes matter, and that errors of one sign add up.
    """
    x, grad = (values.movedim(1, -1).reshape(len(x), -1, x.shape[1]) for values in (x, grad))
    error, by_image, changes = torch.empty_like(x), grad.sum(1), []
    for scale, zero_point in starmap(grid, ranges):
        torch.mul(x, 1 / scale, out=error).clamp_(-zero_point, STEPS - zero_point).round_().sub_(x, alpha=1 / scale)
        # The next layer's bias will take a channel's mean error.
        absorbed = by_image @ error.mean((0, 1)) if x.shape[1] > 1 else 0
        changes.append(scale * (error.mul_(grad).sum((1, 2)) - absorbed))
    return torch.stack(changes).square().sum(1)


def choose_ranges(graph: fx.GraphModule, inputs: Inputs) -> dict[fx.Node, float]:
    """Give each activation the range that least disturbs the answers, and return by how much each still does."""
    extremes = {node: (0.0, 0.0) for node in graph.graph.nodes if kind(node) == "fakequantize"}
    for batch in batches(graph, inputs):
        for node, x in zip(extremes, activations(graph, batch, list(extremes))[0], strict=True):
            extremes[node] = min(extremes[node][0], float(x.amin())), max(extremes[node][1], float(x.amax()))
    errors = {node: torch.zeros(len(SHARES) + len(LOW_SHARES)) for node in extremes}
    for node, x, grad in with_gradients(graph, inputs, [node for node in extremes if not _fixed_range(node)]):
        low, high = extremes[node]
        ranges = [(low, high * share) for share in SHARES] + [(low * share, high) for share in LOW_SHARES if low]
        errors[node][: len(ranges)] += _disturbances(x, grad, ranges)
    for node, (low, high) in extremes.items():
        tops, bottoms = errors[node].split([len(SHARES), len(LOW_SHARES)])
        best = low * (1.0, *LOW_SHARES)[torch.cat([tops[:1], bottoms]).argmin()], high * SHARES[tops.argmin()]
        best = best if rank(node) == 4 else (low, high)  # clipped logits would keep the label, but not the probability
        module_of(node).set_range(*_fixed_range(node) or (best[0], max(best[1], best[0] + _least_span(node))))
        if shared := _grid_source(node):
            module_of(node).scale, module_of(node).zero_point = module_of(shared).scale, module_of(shared).zero_point
    return {node: float(error[: len(SHARES)].min()) for node, error in errors.items()}


class Outputs(NamedTuple):
    """What a layer gives in float."""

    means: Tensor
    """Of each channel."""
    sample: Tensor
    """For the first few images. It is empty where rows are not images, as with several views."""


def layer_outputs(graph: fx.GraphModule, inputs: Inputs) -> dict[fx.Node, Outputs]:
    """Return what each layer gives, before anything is rounded."""
    layers = [node for node in graph.graph.nodes if kind(node) == "layer"]
    means: dict[fx.Node, Any] = defaultdict(float)
    samples: dict[fx.Node, list[Tensor]] = defaultdict(list)
    for batch in batches(graph, inputs):
        for node, y in zip(layers, activations(graph, batch, layers)[0], strict=True):
            means[node] += by_channel(y).mean(0) * len(batch[0]) / len(inputs[0])
            wanted = _sample_size(module_of(node), y) if len(y) == len(batch[0]) else 0
            samples[node].append(y[: wanted - sum(map(len, samples[node]))].clone())
    return {node: Outputs(means[node], torch.cat(samples[node])) for node in layers}


def round_weights(graph: fx.GraphModule, inputs: Inputs, wanted: dict[fx.Node, Outputs]) -> None:
    """Round the layers in order, each so that it gives its float outputs as nearly as its rounded inputs allow."""

    def round_layer(node: fx.Node, value: Any) -> Any:
        if kind(node) != "layer":
            return value
        layer, source, (means, sample) = module_of(node), node.all_input_nodes[0], wanted[node]
        x, input_scale = observer.env[source], module_of(source).scale or 1.0
        if rows := _sample_size(layer, value):
            shortfall = sample - value[:rows] if len(sample) else torch.zeros_like(value[:rows])
            _fit_weights(layer, x[:rows], shortfall, input_scale)
        else:
            layer.choose_scales(input_scale)
        layer.weight.copy_(layer.integers() * layer.per_output(layer.weight_scales))
        value = layer(x)
        shift = means - by_channel(value).mean(0)
        layer.bias += shift
        return value.add_(shift.reshape(-1, *[1] * (value.dim() - 2)))

    (observer := Observer(graph, round_layer)).run(*inputs)


def _sample_size(layer: Layer, output: Tensor) -> int:
    """Return how many images a layer's weight is fitted on, or 0 if it is only rounded."""
    fitted = layer.options.get("groups", 1) == 1 and layer.weight[0].numel() <= MAX_FAN_IN
    return max(FEWEST_SAMPLED_IMAGES, SAMPLED_PATCHES // output[0, 0].numel()) if fitted else 0


def _fit_weights(layer: Layer, x: Tensor, shortfall: Tensor, input_scale: float) -> None:
    """Make up a layer's shortfall on inputs `x` by ridge regression, and then round its weight by GPTQ.

    GPTQ rounds a column at a time, and lets the later columns make up each one's error.
    """
    if layer.options:
        geometry = {key: value for key, value in layer.options.items() if key != "groups"}
        x = F.unfold(x, layer.weight.shape[2:], **geometry)
    x, weight = by_channel(x), layer.weight.view(len(layer.weight), -1)
    x = x - x.mean(0)  # the bias takes the mean's error
    covariance = (x.T @ x).double()
    unit = torch.eye(len(covariance)) * (covariance.diagonal().mean() + 1e-12)
    covariance += DAMPING * unit
    ridge = torch.linalg.cholesky(covariance + unit * x.shape[1] / len(x))  # few samples for the fan-in would overfit
    weight += torch.cholesky_solve((x.T @ by_channel(shortfall)).double(), ridge).T.float()
    steps, bound = layer.choose_scales(input_scale)[:, None], layer.largest_integer
    upper = torch.linalg.cholesky(torch.linalg.inv(covariance), upper=True).float()
    upper, columns = upper / upper.diagonal()[:, None], (weight / steps).T.contiguous()
    for k, column in enumerate(columns):
        columns[k:].addr_(upper[k, k:], column - column.round().clamp(-bound, bound), alpha=-1)
    weight.copy_(columns.T * steps)
