"""Post-training quantisation of a lowered graph: equalise channels, choose ranges, and correct biases."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import starmap
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from gatenas.deploy.footprint import RESCALED, RESCALED_SHARE
from gatenas.deploy.int8.layers import STEPS, FakeQuantize, Layer, grid
from gatenas.deploy.int8.lowering import GATES, add_after, kind, make_scalable, module_of, rank

CLAMPS = {"relu", "relu6", "hardtanh"}
"""A runtime fuses these into the operator before them."""
COMPUTES = {"layer", "add", "sub", "mul", "mean", "adaptive_avg_pool2d", "cat", *CLAMPS, "hardswish", "sigmoid"}
MOVES = {"max_pool2d", "avg_pool2d", "pad", "flatten", "reshape", "upsample_bilinear2d"}
"""Their result is on their input's grid."""
NARROWEST = 1 / 64
"""No channel is magnified by more than the inverse, since calibration may just not have seen it fire."""
GATE_HEADROOM = 2.0
SHARES = (1.0, 0.85, 0.7, 0.57, 0.45, 0.35, 0.27)
LOW_SHARES = (1.0, 0.7, 0.45, 0.27, 0.16, 0.1, 0.06)
"""Of a tensor's highest and lowest values, where its range may end. An activation may ignore most of the low side."""
BATCH_PIXELS = 2**17
SAMPLED_PATCHES = 4096
MAX_FAN_IN = 1200
"""Compensating for rounding costs the cube of a layer's fan-in, and wide layers hardly need it."""
DAMPING = 0.02


class _Watcher(fx.Interpreter):
    """Runs a graph, and lets `visit` replace each result."""

    def __init__(self, graph: fx.GraphModule, visit: Callable[[fx.Node, Any], Any]) -> None:
        super().__init__(graph)
        self.visit = visit

    def run_node(self, n: fx.Node) -> Any:
        return self.visit(n, super().run_node(n))


def _by_channel(x: Tensor) -> Tensor:
    """Return a tensor as values x channels."""
    return x.movedim(1, -1).reshape(-1, x.shape[1])


def _scaled_inputs(node: fx.Node) -> list[fx.Node]:
    """Return the inputs whose scale, channel by channel, carries through to this node's result."""
    name, sources = kind(node), node.all_input_nodes
    if name == "add" and len(sources) == 2:
        carried = sources
    elif name in ("relu", "pad", "max_pool2d", "avg_pool2d", "mean", "adaptive_avg_pool2d", "flatten"):
        carried = sources[:1]
    else:
        carried = sources[:1] if name == "mul" and len(sources) == 2 else []
    alike = all(rank(x) in (2, 4) and x.meta["val"].shape[1] == node.meta["val"].shape[1] for x in (node, *carried))
    return carried if alike else []


def _scaled_together(layer: fx.Node) -> list[fx.Node] | None:
    """Return the tensors that share this layer's channels, if only layers write into them and read from them."""
    group = [layer]
    for node in group:
        carriers = [user for user in node.users if node in _scaled_inputs(user)]
        if any(kind(user) != "layer" for user in node.users if user not in carriers):
            return None
        if kind(node) != "layer" and not _scaled_inputs(node):
            return None
        group += [other for other in dict.fromkeys(carriers + _scaled_inputs(node)) if other not in group]
    return group


@torch.no_grad()
def equalise(graph: fx.GraphModule, inputs: tuple[Tensor, ...]) -> None:
    """Bring the channels of each tensor to like ranges, since they share one scale. The answers stay as they are.

    A depthwise reader has a scale for each channel, and takes the whole difference. Dense readers take its square
    root, which shares the error between activations and weights, as in SmoothQuant.
    """
    ranges = {}

    def record(node: fx.Node, value: Any) -> Any:
        if rank(node) in (2, 4) and not _fuses_with_clamp(node):
            ranges[node] = _by_channel(value).abs().amax(0)
        return value

    _Watcher(graph, record).run(*inputs)
    done: set[fx.Node] = set()
    for node in graph.graph.nodes:
        if kind(node) != "layer" or node in done or not (group := _scaled_together(node)):
            continue
        done.update(group)
        readers = [module_of(user) for member in group for user in member.users if kind(user) == "layer"]
        spans = [ranges[member] / ranges[member].max().clamp(min=1e-12) for member in group if member in ranges]
        scale = torch.stack(spans).amax(0).clamp(min=NARROWEST)
        scale = scale if all(reader.depthwise for reader in readers) else scale.sqrt()
        for member in group:
            if kind(member) == "layer":
                module_of(member).scale_outputs(1 / scale)
        for reader in readers:
            reader.scale_inputs(scale)


def _fuses_with_clamp(node: fx.Node) -> bool:
    users = [kind(user) for user in node.users]
    return len(users) == 1 and users[0] in CLAMPS and kind(node) in ("layer", "add", "sub", "mul")


def add_fake_quantizers(graph: fx.GraphModule) -> None:
    """Put a `FakeQuantize` on every tensor that an int8 operator reads or writes."""
    for node in list(graph.graph.nodes):
        if rank(node) in (2, 4) and not _fuses_with_clamp(node) and COMPUTES & {*map(kind, (node, *node.users))}:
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


def _batches(inputs: tuple[Tensor, ...]) -> Iterator[tuple[Tensor, ...]]:
    size = max(2, BATCH_PIXELS // inputs[0][0, 0].numel())
    return zip(*(x.split(size) for x in inputs), strict=True)


def _activations(
    graph: fx.GraphModule, inputs: tuple[Tensor, ...], nodes: list[fx.Node]
) -> tuple[list[Tensor], Tensor]:
    """Return these nodes' values, and the logits."""
    seen = dict.fromkeys(nodes, torch.empty(0))

    def record(node: fx.Node, value: Any) -> Any:
        if node in seen:
            seen[node] = value
        return value

    logits = _Watcher(graph, record).run(*inputs)[0]
    return list(seen.values()), logits


def _with_gradients(
    graph: fx.GraphModule, inputs: tuple[Tensor, ...], nodes: list[fx.Node]
) -> Iterator[tuple[fx.Node, Tensor, Tensor]]:
    """Yield, batch by batch, each node's value and the gradient of the log-odds of the two likeliest classes."""
    for batch in _batches(inputs):
        with torch.enable_grad():
            seen, logits = _activations(graph, tuple(x.clone().requires_grad_() for x in batch), nodes)
            top = logits.topk(min(2, logits.shape[1])).values
            grads = torch.autograd.grad((top[:, 0] - top[:, -1]).sum(), seen, materialize_grads=True)
        yield from zip(nodes, map(Tensor.detach, seen), grads, strict=True)


def _disturbances(x: Tensor, grad: Tensor, ranges: list[tuple[float, float]]) -> Tensor:
    """Return the squared first-order change in the log-odds when `x` is rounded within each of these ranges.

    Unlike a tensor's own squared error, it knows which extremes matter, and that errors of one sign add up.
    """
    if x.dim() == 4 and x[0, 0].numel() > 1:  # the next layer's bias will take a channel's mean error
        grad = grad - grad.mean((0, 2, 3), keepdim=True)
    x, grad = (values.movedim(1, -1).reshape(len(x), 1, -1) for values in (x, grad))
    steps, exact, changes = torch.empty_like(x), grad @ x.mT, []
    for scale, zero_point in starmap(grid, ranges):
        torch.mul(x, 1 / scale, out=steps).clamp_(-zero_point, STEPS - zero_point).round_()
        changes.append(scale * (grad @ steps.mT) - exact)
    return torch.stack(changes).square().sum((1, 2, 3))


def free_scales(graph: fx.GraphModule, inputs: tuple[Tensor, ...]) -> None:
    """Let `equalise` through the first smooth activations, and through the later ones that rounding hurts most.

    The later ones are held to what `footprint` allows for: a share of the channels, and no new peak in RAM.
    """
    smooth = [node for node in graph.graph.nodes if kind(node) in GATES and rank(node) == 4]
    chosen = [node for name in GATES for node in [one for one in smooth if kind(one) == name][: RESCALED[name]]]
    sizes = {node: math.prod(node.meta["val"].shape[1:]) for node in graph.graph.nodes if rank(node) == 4}
    later = [node for node in smooth if node not in chosen and 3 * sizes[node] <= 2 * max(sizes.values())]
    errors: dict[fx.Node, float] = defaultdict(float)
    if watched := list(dict.fromkeys(later + [node.all_input_nodes[0] for node in later])):
        for node, x, grad in _with_gradients(graph, inputs, watched):
            errors[node] += float(_disturbances(x, grad, [(float(x.amin()), float(x.amax()))]))
    channels = {node: node.meta["val"].shape[1] for node in smooth}
    spare = RESCALED_SHARE * sum(channels.values())
    for node in sorted(later, key=lambda node: -(errors[node] + errors[node.all_input_nodes[0]]) / channels[node]):
        if channels[node] <= spare:
            chosen.append(node)
            spare -= channels[node]
    for node in chosen:
        make_scalable(node)


@torch.no_grad()
def stretch_gates(graph: fx.GraphModule, inputs: tuple[Tensor, ...]) -> None:
    """Magnify the channels of a squeeze-and-excitation gate that are always nearly shut, and undo it in the readers."""
    gates = [node for node in graph.graph.nodes if kind(node) == "hardtanh" and node.args[1:] == (0.0, 1.0)]
    for node, values in zip(gates, _activations(graph, inputs, gates)[0], strict=True):
        source, (product, *others) = node.all_input_nodes[0], node.users
        between_layers = all(kind(one) == "layer" for one in (source, *product.users)) and len(source.users) == 1
        if between_layers and kind(product) == "mul" and not others and values[0, 0].numel() == 1:
            scale = (GATE_HEADROOM * _by_channel(values).amax(0)).clamp(NARROWEST, 1)
            module_of(source).scale_outputs(1 / scale)
            for reader in product.users:
                module_of(reader).scale_inputs(scale)


def choose_ranges(graph: fx.GraphModule, inputs: tuple[Tensor, ...]) -> dict[fx.Node, float]:
    """Give each activation the range that least disturbs the answers, and return by how much each still does."""
    extremes = {node: (0.0, 0.0) for node in graph.graph.nodes if kind(node) == "fakequantize"}
    with torch.no_grad():
        for batch in _batches(inputs):
            for node, x in zip(extremes, _activations(graph, batch, list(extremes))[0], strict=True):
                extremes[node] = min(extremes[node][0], float(x.amin())), max(extremes[node][1], float(x.amax()))
    errors = {node: torch.zeros(len(SHARES) + len(LOW_SHARES)) for node in extremes}
    for node, x, grad in _with_gradients(graph, inputs, list(extremes)):
        low, high = extremes[node]
        ranges = [(low, high * share) for share in SHARES] + [(low * share, high) for share in LOW_SHARES if low]
        errors[node][: len(ranges)] += _disturbances(x, grad, ranges)
    for node, (low, high) in extremes.items():
        tops, bottoms = errors[node].split([len(SHARES), len(LOW_SHARES)])
        best = low * LOW_SHARES[bottoms.argmin()], high * SHARES[tops.argmin()]
        best = best if rank(node) == 4 else (low, high)  # clipped logits would keep the label, but not the probability
        module_of(node).set_range(*_fixed_range(node) or (best[0], max(best[1], best[0] + _least_span(node))))
        if shared := _grid_source(node):
            module_of(node).scale, module_of(node).zero_point = module_of(shared).scale, module_of(shared).zero_point
    return {node: float(error[: len(SHARES)].min()) for node, error in errors.items()}


@torch.no_grad()
def layer_means(graph: fx.GraphModule, inputs: tuple[Tensor, ...]) -> dict[fx.Node, Tensor]:
    """Return the mean of each layer's output channels."""
    means: dict[fx.Node, Any] = defaultdict(float)

    def record(node: fx.Node, value: Any) -> Any:
        if kind(node) == "layer":
            means[node] += _by_channel(value).mean(0) * len(batch[0]) / len(inputs[0])
        return value

    for batch in _batches(inputs):
        _Watcher(graph, record).run(*batch)
    return means


@torch.no_grad()
def round_weights(graph: fx.GraphModule, inputs: tuple[Tensor, ...], means: dict[fx.Node, Tensor]) -> None:
    """Round the layers in order, and shift each one's bias so that its outputs have these `means` again."""

    def round_layer(node: fx.Node, value: Any) -> Any:
        if kind(node) != "layer":
            return value
        layer, source = module_of(node), node.all_input_nodes[0]
        _round_weights(layer, x := watcher.env[source], module_of(source).scale or 1.0)
        value = layer(x)
        shift = means[node] - _by_channel(value).mean(0)
        layer.bias += shift
        return value.add_(shift.reshape(-1, *[1] * (value.dim() - 2)))

    (watcher := _Watcher(graph, round_layer)).run(*inputs)


def _round_weights(layer: Layer, x: Tensor, input_scale: float) -> None:
    """Round a weight a column at a time, and let the later columns make up each one's error on inputs `x` (GPTQ)."""
    steps, weight = layer.choose_scales(input_scale), layer.weight.view(len(layer.weight), -1)
    if layer.options.get("groups", 1) == 1 and weight.shape[1] <= MAX_FAN_IN:
        if layer.options:
            x = x[: max(8, SAMPLED_PATCHES // x[0, 0].numel())]
            geometry = {key: value for key, value in layer.options.items() if key != "groups"}
            x = F.unfold(x, layer.weight.shape[2:], **geometry)
        covariance = torch.atleast_2d(_by_channel(x).T.cov(correction=0)).double()  # the bias takes the mean's error
        covariance.diagonal().add_(DAMPING * covariance.diagonal().mean() + 1e-12)
        upper = torch.linalg.cholesky(torch.linalg.inv(covariance), upper=True).float()
        columns, bound = (weight / steps[:, None]).T.contiguous(), layer.largest_integer
        for k, column in enumerate(columns):
            error = column - column.round().clamp(-bound, bound)
            columns[k:].addr_(upper[k, k:] / upper[k, k], error, alpha=-1)
        weight.copy_(columns.T * steps[:, None])
    layer.weight.copy_(layer.integers() * layer.per_output(steps))
