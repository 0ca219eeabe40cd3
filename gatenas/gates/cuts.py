"""Gates on a network's channels and units, and the cut that equals shutting them."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gatenas.accel.device import cudnn_settings, seeded
from gatenas.errors import GatenasError
from gatenas.gates.graph import ChannelGroup, DependencyGraph, trace
from gatenas.gates.tracing import Ids
from gatenas.space import reshape
from gatenas.space.blocks import Eagle

TOLERANCE = 1e-3
"""How far a trial cut's outputs may be from the gated network's, as a share of the largest."""


def along_channels(values: Tensor, layer: nn.Module) -> Tensor:
    """Shape a value for each of a layer's input channels so that it broadcasts over that input."""
    return values[:, None, None] if isinstance(layer, nn.Conv2d) else values


@contextmanager
def around_unit(unit: nn.Module, blend: Callable[[Tensor, Tensor], Tensor | None]) -> Iterator[None]:
    """Pass a unit's output through `blend(what it would be with the gate shut, what it is)`."""
    if isinstance(unit, Eagle):
        with unit.map.register_forward_hook(lambda _, __, output: blend(torch.ones_like(output), output)):
            yield
        return
    given: list[Tensor] = []  # a copy, since a unit may change its input in place
    with (
        unit.register_forward_pre_hook(lambda _, args: given.append(args[0].clone())),
        unit.register_forward_hook(lambda _, __, output: blend(given.pop(), output)),
    ):
        yield


@contextmanager
def gated(network: nn.Module, graph: DependencyGraph, gates: Callable[[], Tensor]) -> Iterator[None]:
    """Run a network under gates from 0 to 1: one for each channel id, and then one for each unit.

    A channel's gate scales it where it is read. A unit's gate g turns its output into x + g (unit(x) - x).
    """

    def scale(ids: Ids, layer: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return args[0] * along_channels(gates()[ids].to(args[0]), layer), *args[1:]

    def blend(index: int, shut: Tensor, output: Tensor) -> Tensor:
        return torch.lerp(shut.to(output), output, gates()[index].to(output))

    with ExitStack() as stack:
        for path in dict.fromkeys(path for group in graph.groups for path in group.readers):
            layer = network.get_submodule(path)
            stack.enter_context(layer.register_forward_pre_hook(partial(scale, graph.readers[path])))
        for index, path in enumerate(graph.units, graph.count):
            stack.enter_context(around_unit(network.get_submodule(path), partial(blend, index)))
        yield


def shut_gates(graph: DependencyGraph, channels: Ids, units: Collection[str]) -> Tensor:
    """Return gates for `gated` in which these channels and units are shut, and the rest open."""
    gates = torch.tensor([1.0] * graph.count + [float(unit not in units) for unit in graph.units])
    return gates.index_fill(0, torch.from_numpy(channels), 0)


@torch.no_grad()
def cut(
    network: nn.Module,
    graph: DependencyGraph,
    channels: Ids,
    units: Collection[str],
    weights: Mapping[str, Tensor] | None = None,
) -> Any:
    """Return a copy of a network without these channels and units, after giving it any new `weights`."""
    smaller = copy.deepcopy(network)
    smaller.load_state_dict(weights or {}, strict=False)
    for (path, axis), ids in graph.axes.items():
        if not (stay := ~np.isin(ids, channels)).all():
            parent, _, name = path.rpartition(".")
            tensor = getattr(owner := smaller.get_submodule(parent), name)
            kept = torch.from_numpy(stay.nonzero()[0]).to(tensor.device)
            reshape.replace_tensor(owner, name, tensor.index_select(axis, kept))
            reshape.follow_tensors(owner)
    for unit in sorted(units, reverse=True):  # an inner block before the unit that holds it
        reshape.remove(smaller, unit)
    return smaller


def removable(network: nn.Module, example: Tensor, ignore: Sequence[nn.Module] = ()) -> DependencyGraph:
    """Return the graph of what can be cut safely from a network in evaluation mode.

    A trace cannot see a width that `forward` holds as a constant. So a trial cut is made, and whatever makes it
    differ from the gated network is left whole.
    """
    try:
        graph = trace(network, example, ignore)
    except Exception as error:  # a user's module can raise anything
        size = " x ".join(map(str, example.shape[1:]))
        raise GatenasError(f"{type(network).__name__} cannot run on {size} images: {error}") from error

    layers = {path for path, layer in network.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear)}
    idle = layers - set(graph.outputs)  # perhaps an auxiliary head, which runs only in training

    def agrees(parts: Sequence[ChannelGroup | str]) -> bool:
        units = [part for part in parts if isinstance(part, str)]
        first = [part.ids[: len(part.ids) - part.sizes[1]] for part in parts if isinstance(part, ChannelGroup)]
        channels = np.concatenate([np.zeros(0, np.int64), *first])
        gates = shut_gates(graph, channels, units)
        try:
            with torch.no_grad(), cudnn_settings():  # TF32 would round by as much as the tolerance
                with gated(network, graph, lambda: gates):
                    expected = network(example.clone())
                found = (smaller := cut(network, graph, channels, units))(example.clone())
                if idle:
                    with seeded(0, example.device):
                        smaller.train()(torch.cat([example, example]))
            return bool((found - expected).abs().max() <= TOLERANCE * expected.abs().max())
        except Exception:  # as above
            return False

    def unsafe(parts: Sequence[ChannelGroup | str]) -> list[str]:
        if not parts or agrees(parts):
            return []
        if len(parts) == 1:
            return [part if isinstance(part := parts[0], str) else part.name]
        return unsafe(parts[: len(parts) // 2]) + unsafe(parts[len(parts) // 2 :])

    return graph.without(unsafe(graph.groups) + unsafe(graph.units))
