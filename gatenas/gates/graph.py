"""All that could go from a network: its coupled channels, and its residual units and attention blocks."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor, nn

from gatenas.gates.tracing import Axis, Ids, Tracer
from gatenas.space.blocks import Eagle
from gatenas.space.layout import is_inside

ROUND_TO = 8
"""Channels go in multiples of this, since other widths can make a runtime slower."""


@dataclass(frozen=True)
class ChannelGroup:
    """Channels that the same layers write and read, such as those inside a unit, or those that a stage adds to."""

    name: str
    """The first layer that writes them."""
    ids: Ids
    """An id stands for one channel, or for one whole group of a grouped convolution."""
    step: int
    """How many ids make a multiple of eight channels."""
    channels: int
    readers: tuple[str, ...]

    @property
    def sizes(self) -> list[int]:
        """How many ids may be left, from all of them down to one `step`."""
        return [len(self.ids), *range((len(self.ids) - 1) // self.step * self.step, 0, -self.step)]


@dataclass(frozen=True)
class DependencyGraph:
    """A network's removable parts. Channels have ids from 0 to `count`, and coupled ones share an id."""

    count: int
    groups: tuple[ChannelGroup, ...]
    units: tuple[str, ...]
    axes: dict[Axis, Ids]
    """The channel ids along each axis of a parameter or a buffer that follows channels."""
    readers: dict[str, Ids]
    """The ids of the inputs of each layer that mixes channels. Gates on channels act there."""
    sole_readers: dict[str, str]
    """The layer that alone reads a unit's output, where there is one, as after squeeze-and-excitation."""
    outputs: dict[str, float]
    """How many values each convolution or linear layer writes for one image."""
    left_whole: dict[str, str]
    """The layers whose output channels cannot be cut safely, each with the operation that is the cause."""

    def without(self, names: Collection[str]) -> "DependencyGraph":
        """Return the graph with these groups and units left whole."""
        return replace(
            self,
            groups=tuple(group for group in self.groups if group.name not in names),
            units=tuple(unit for unit in self.units if unit not in names),
            left_whole=self.left_whole | dict.fromkeys(names, "forward"),
        )


def trace(network: nn.Module, example: Tensor, ignore: Sequence[nn.Module] = ()) -> DependencyGraph:
    """Return the graph of a network in evaluation mode. The layers in `ignore` keep their inputs and outputs."""
    tracer = Tracer(network, ignore)
    tracer.run(network, example)
    roots, numbers = np.unique(tracer.roots(), return_inverse=True)
    axes = {axis: numbers[ids] for axis, ids in tracer.axes.items()}
    readers = {path: numbers[ids] for path, ids in tracer.readers.items()}
    fixed: dict[int, str | None] = {}
    for ids, cause in tracer.fixed:
        fixed |= {number: fixed.get(number) or cause for number in numbers[ids].tolist()}
    writers = {path: axes[f"{path}.weight".lstrip("."), 0] for path in tracer.outputs}

    places: dict[int, list[tuple[Axis, int]]] = defaultdict(list)
    for axis, ids in axes.items():
        for number, times in Counter(ids.tolist()).items():
            places[number].append((axis, times))
    alike: dict[tuple[tuple[Axis, int], ...], list[int]] = defaultdict(list)
    for number, where in places.items():
        if number not in fixed:
            alike[tuple(where)].append(number)
    groups = []
    for signature, members in alike.items():
        each = min(times for _, times in signature)
        writing, reading = ([path for path, ids in side.items() if members[0] in ids] for side in (writers, readers))
        step = ROUND_TO // math.gcd(ROUND_TO, each)
        if writing and reading and len(members) > step:
            groups.append(ChannelGroup(writing[0], np.array(members), step, each * len(members), tuple(reading)))

    causes = {path: next(filter(None, map(fixed.get, ids.tolist())), None) for path, ids in writers.items()}
    left_whole = {path: cause for path, cause in causes.items() if cause and len(writers[path]) > ROUND_TO}
    outputs = {path: count / len(example) for path, count in tracer.outputs.items()}
    users = {unit: tracer.users[output] for unit, (_, output) in tracer.skipped.items()}
    sole = {unit: paths[0] for unit, paths in users.items() if len(paths) == 1 and paths[0] in readers}
    return DependencyGraph(len(roots), tuple(groups), _units(network, tracer), axes, readers, sole, outputs, left_whole)


def _units(network: nn.Module, tracer: Tracer) -> tuple[str, ...]:
    """Return the modules that the identity can replace.

    A stage of residual units qualifies too, and so does a wrapper around a block. Of modules that share an input,
    the unit is the outermost with a parameter of its own, or else the innermost.
    """
    found = {
        path: given
        for path, (given, _) in tracer.skipped.items()
        if path and tracer.calls[path] == 1 and any(is_inside(layer, [path]) for layer in tracer.outputs)
    }
    nested = [(a, b) for a in found for b in found if found[a] is found[b] and is_inside(b, [a])]
    extra = {inner if list(network.get_submodule(outer).parameters(False)) else outer for outer, inner in nested}
    eagles = [path for path, module in network.named_modules() if isinstance(module, Eagle)]
    return (*(path for path in found if path not in extra), *eagles)
