"""Rescaling a lowered graph's channels, since those of a tensor share one int8 scale. The answers stay as they are."""

import math

import torch
from torch import Tensor, fx
from torch.linalg import vector_norm

from gatenas.deploy.footprint import RESCALED, RESCALED_SHARE
from gatenas.deploy.int8.layers import STEPS
from gatenas.deploy.int8.lowering import GATES, fuses_with_clamp, kind, make_scalable, module_of, rank
from gatenas.deploy.int8.observers import Channels, Inputs, activations, by_channel, channel_statistics

GATE_HEADROOM, MOST_GATE_GAIN = 2.0, 64
UNSEEN = 1 / 16
"""A channel that calibration never saw fire is taken to reach this share of its tensor's range."""
NORM = 8
"""Stands in for a maximum. It leaves headroom to the channels that matter little."""
ITERATIONS = 12


def free_scales(graph: fx.GraphModule, inputs: Inputs) -> None:
    """Let `equalize` through the first smooth activations, and through the later ones that would gain most.

    The later ones are held to what `footprint` allows for: a share of the channels, and no new peak in RAM.
    """
    smooth = [node for node in graph.graph.nodes if kind(node) in GATES and rank(node) == 4]
    chosen = [node for name in GATES for node in [one for one in smooth if kind(one) == name][: RESCALED[name]]]
    sizes = {node: math.prod(node.meta["val"].shape[1:]) for node in graph.graph.nodes if rank(node) == 4}
    later = [node for node in smooth if node not in chosen and 3 * sizes[node] <= 2 * max(sizes.values())]
    watched = dict.fromkeys(later + [node.all_input_nodes[0] for node in later])
    gains = {
        node: float(one.sensitivity @ ((one.high.max() - one.low.min()) ** 2 - (one.high - one.low) ** 2))
        for node, one in channel_statistics(graph, inputs, list(watched)).items()
    }
    channels = {node: node.meta["val"].shape[1] for node in smooth}
    spare = RESCALED_SHARE * sum(channels.values())
    for node in sorted(later, key=lambda node: -(gains[node] + gains[node.all_input_nodes[0]]) / channels[node]):
        if channels[node] <= spare:
            chosen.append(node)
            spare -= channels[node]
    for node in chosen:
        make_scalable(node)


def stretch_gates(graph: fx.GraphModule, inputs: Inputs) -> None:
    """Magnify the channels of a squeeze-and-excitation gate that are always nearly shut, and undo it in the readers."""
    gates = [node for node in graph.graph.nodes if kind(node) == "hardtanh" and node.args[1:] == (0.0, 1.0)]
    gates = [node for node in gates if math.prod(node.meta["val"].shape[2:]) == 1]
    for node, values in zip(gates, activations(graph, inputs, gates)[0] if gates else (), strict=True):
        source, (product, *others) = node.all_input_nodes[0], node.users
        between_layers = all(kind(one) == "layer" for one in (source, *product.users)) and len(source.users) == 1
        if between_layers and kind(product) == "mul" and not others:
            scale = (GATE_HEADROOM * by_channel(values).amax(0)).clamp(1 / MOST_GATE_GAIN, 1)
            module_of(source).scale_outputs(1 / scale)
            for reader in product.users:
                module_of(reader).scale_inputs(scale)


def equalize(graph: fx.GraphModule, inputs: Inputs) -> None:
    """Scale each channel so that rounding disturbs the answers least, and undo that in the layers that read it."""
    layers, groups = [node for node in graph.graph.nodes if kind(node) == "layer"], list[list[fx.Node]]()
    for layer in layers:
        if not any(layer in group for group in groups) and (group := _scaled_together(layer)):
            groups.append(group)
    seen = channel_statistics(graph, inputs, list(dict.fromkeys(layers + [node for one in groups for node in one])))
    for group, scale in [(group, _best_scale(group, seen)) for group in groups]:
        for member in group:
            if kind(member) == "layer":
                module_of(member).scale_outputs(1 / scale)
        for reader in _readers(group):
            module_of(reader).scale_inputs(scale)


def _readers(group: list[fx.Node]) -> list[fx.Node]:
    return [user for member in group for user in member.users if kind(user) == "layer"]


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


def _best_scale(group: list[fx.Node], seen: dict[fx.Node, Channels]) -> Tensor:
    """Return what to divide a group's channels by, so that rounding adds the least noise to the log-odds.

    Magnifying a channel rounds it more finely, but widens its tensor's range and coarsens its weights in a dense
    reader, the trade that SmoothQuant makes. The noise is convex in the scales' logarithms, and each iteration moves
    towards where the terms that rise with a scale balance those that fall with it.
    """
    rounded = [seen[node] for node in group if not fuses_with_clamp(node)]
    low, high, _, sensitivity, active = map(torch.stack, zip(*rounded, strict=True))
    high = torch.maximum(high, UNSEEN * (high - low).amax(1, keepdim=True) / (1 + active)) + 1e-12
    sensitivity = sensitivity + 1e-6 * sensitivity.mean(1, keepdim=True) + 1e-30
    dense = []
    for reader in _readers(group):
        if not (layer := module_of(reader)).depthwise:
            weight = layer.weight.view(
                groups := layer.options.get("groups", 1), -1, layer.weight.shape[1], layer.weight[0, 0].numel()
            )
            weights = weight.shape[3] * seen[reader].sensitivity / layer.largest_integer**2
            variance = seen[reader.all_input_nodes[0]].variance
            dense.append((weight.abs().amax(3).double() ** NORM, weights.view(groups, -1), variance.view(groups, -1)))

    def noise(scale: Tensor, gain: Tensor) -> Tensor:
        ranges = vector_norm(high * gain, NORM, 1) + vector_norm(low * gain, NORM, 1)
        total = (ranges / STEPS) ** 2 @ (sensitivity @ scale**2)
        for powers, weights, variance in dense:
            largest = (powers @ scale.view(len(powers), -1, 1) ** NORM + 1e-200)[..., 0] ** (2 / NORM)
            total = total + (weights * largest).sum(1) @ (variance * gain.view_as(variance) ** 2).sum(1)
        return total

    scale = ((high - low) / (high - low).amax(1, keepdim=True)).amax(0).sqrt()
    for _ in range(ITERATIONS):
        with torch.enable_grad():
            both = scale.clone().requires_grad_(), (1 / scale).requires_grad_()
            rising, falling = torch.autograd.grad(noise(*both), both)
        scale = scale * (falling / rising / scale**2) ** (1 / (NORM + 2))
    return (scale / scale.max()).float()
