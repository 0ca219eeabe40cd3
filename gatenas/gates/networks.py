"""Cutting one of our networks inside its modules, so that its spec says what is left."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from gatenas.data.images import Split
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.inference import as_input
from gatenas.errors import GatenasError
from gatenas.gates.cuts import cut
from gatenas.gates.graph import ChannelGroup, DependencyGraph
from gatenas.gates.iterative import KEEP_RATIO, IterativePruner, PruningStep
from gatenas.gates.module_ranking import latency_if_exported, untimed_costs
from gatenas.records import AlphaRow, CutRecord, PartRow
from gatenas.space import reshape
from gatenas.space.cost import measure
from gatenas.space.layout import Layout, is_inside
from gatenas.space.network import Network, inner_shape
from gatenas.space.reshape import widths_of
from gatenas.space.spec import Architecture
from gatenas.space.trunks.scratch import stem_halvings

SCORING_PIXELS = 2**21
"""Scores come from as many images as have this many pixels, from 128 to 512."""
BATCH = 32
SMALLEST_SIDE = 16
MAX_LATENCY_SHARE = 0.95
"""A cut for a latency limit must take at most this share of the source's time. Less would be timing noise."""
TIMING_MARGIN = 1.03
"""A cut aims this far under a latency limit, so that it is still within it when timed again."""
FAR_OVER = 3
"""The smallest network is timed beforehand only if the source is this many times over the latency limit."""


@dataclass(frozen=True)
class CutResult:
    """A smaller network on the CPU, whose `spec` rebuilds it, and the record of what went."""

    network: Network
    record: CutRecord
    curve_networks: list[Network]
    """The network of each row of the record's curve."""

    @property
    def changed(self) -> bool:
        """Whether anything went, or the image shrank."""
        return not self.record["curve"][0]["chosen"]


def scoring_batches(split: Split, pixels: int, device: torch.device) -> tuple[list[Tensor], list[Tensor]]:
    """Return batches to score on and batches to check on, with classes mixed, and apart if there are enough images."""
    count = min(512, max(128, SCORING_PIXELS // pixels))
    chosen = split.subset(2 * count)
    order = np.random.default_rng(0).permutation(len(chosen))

    def batches(positions: np.ndarray) -> list[Tensor]:
        parts = np.array_split(positions, max(1, len(positions) // BATCH))
        return [as_input(chosen.take(part), device) for part in parts]

    return batches(order[:count]), batches(order[-count:])


def image_side(network: Network, spec: Architecture | None = None) -> int:
    """Return the side of a square with the area that the trunk sees."""
    return round(math.sqrt(math.prod(inner_shape(spec or network.spec, network.shape)[1:])))


def _smaller_images(network: Network) -> Iterator[Network]:
    """Yield networks that share this one's layers and shrink their input, by about 3% more each time."""
    modules, side = network.spec.module_specs, image_side(network)
    halvings = [stem_halvings(module, inner_shape(module, network.shape)) for module in modules]
    stride = max(2, side // 32)
    for smaller in range(side - stride, SMALLEST_SIDE - 1, -stride):
        sizes = [max(8, round(image_side(network, module) * smaller / side)) for module in modules]
        resized = [module.changed(image_size=size) for module, size in zip(modules, sizes, strict=True)]
        if halvings != [stem_halvings(module, inner_shape(module, network.shape)) for module in resized]:
            return  # the spec would build another stem
        other = copy.copy(network)
        change = {"modules": resized} if network.spec.modules_differ else {"image_size": sizes[0]}
        other.spec = network.spec.changed(**change)
        try:
            with torch.no_grad():
                other(torch.zeros(1, *other.shape, device=other.mean.device))
        except Exception:  # each family fails in its own way on a size that it cannot take
            return
        yield other


def _module_gates(network: Network) -> list[nn.Module]:
    return [gate for branch in network.branches if isinstance(gate := branch.gate, nn.Module)]


def _share_kept(graph: DependencyGraph, group: ChannelGroup, step: PruningStep[nn.Module]) -> float | None:
    """Return the share of a group's channels that a step's network has, or None if they went with their unit."""
    # A group's first writer may have gone, and it may share a layer's axis with others, so ask a whole axis.
    for (path, axis), ids in graph.axes.items():
        if path.endswith(".weight") and np.isin(ids, group.ids).all() and not is_inside(path, step.units):
            return step.network.get_parameter(path).shape[axis] / len(ids)
    return None


def describe_parts(graph: DependencyGraph, source: nn.Module, step: PruningStep[nn.Module]) -> list[PartRow]:
    """Return the fate of each of the source's units and groups, in the network's order."""
    rows = [
        PartRow(path=unit, kind="unit", before=1, after=int(unit not in step.units))
        for unit in graph.units
        if not is_inside(unit, step.units)
    ]
    for group in graph.groups:
        if share := _share_kept(graph, group, step):
            after = round(group.channels * share)
            rows.append(PartRow(path=group.name, kind="channels", before=group.channels, after=after))
    order = {path: index for index, (path, _) in enumerate(source.named_modules())}
    return sorted(rows, key=lambda row: order[row["path"]])


def count_removed(parts: Sequence[PartRow], kind: str) -> int:
    """Return how many units or channels went."""
    return sum(part["before"] - part["after"] for part in parts if part["kind"] == kind)


class NetworkPruner:
    """Cuts one network, which it never changes, by what its parts contribute on some training images.

    Unless `resize` is off, a smaller image competes with the cuts. If `channels` is off, only whole units go.
    """

    def __init__(
        self,
        network: Network,
        train: Split,
        device: torch.device | str = "cpu",
        resize: bool = True,
        channels: bool = True,
    ) -> None:
        self.network = network
        pixels = math.prod(inner_shape(network.spec, network.shape)[1:])
        placed = network.keep(range(network.spec.modules)).to(device)  # a copy, with no early exit
        resize = resize and not network.spec.user_defined
        smaller_images = _smaller_images if resize else lambda _: iter(())
        batches = scoring_batches(train, pixels, torch.device(device))
        self.iterative = IterativePruner(placed, *batches, smaller_images, _module_gates, channels)
        self.widths = widths_of(network)
        self._latencies: dict[str, float | None] = {}

    def to_alpha(
        self, alpha: float, start: PruningStep[Network] | None = None, keep_ratio: float = KEEP_RATIO
    ) -> Iterator[PruningStep[Network]]:
        """Yield the network after each round, until nothing scores under alpha for its MACs, or for `start`'s cost."""
        return self.iterative.to_alpha(alpha, start.cost if start else "macs", start, keep_ratio)

    def latency_ms(self, network: Network, meter: CostMeter) -> float | None:
        """Return a network's latency, timing each shape only once."""
        key = repr((widths_of(network), [image_side(network, module) for module in network.spec.module_specs]))
        if key not in self._latencies:
            self._latencies[key] = latency_if_exported(network, meter)
        return self._latencies[key]

    def to_limits(self, meter: CostMeter) -> Iterator[PruningStep[Network]]:
        """Yield the network after each round, until it is within the meter's limits."""
        limits = meter.limits

        def usage(network: Network, slowdown: float = 1.0, timed: bool = True) -> dict[str, float]:
            on_cpu = network if network.mean.is_cpu else copy.deepcopy(network).cpu()
            latency_ms = self.latency_ms(on_cpu, meter) if limits.max_latency_ms and timed else None
            return limits.usage(replace(untimed_costs(on_cpu, meter), latency_ms=latency_ms and latency_ms * slowdown))

        source = usage(self.iterative.source)
        if max(source.values(), default=0) <= 1:
            return
        slow = source.get("max_latency_ms", 0)
        for limit, excess in usage(self.iterative.smallest(), timed=slow > FAR_OVER).items():
            if excess > 1:
                raise GatenasError(
                    f"--{limit.replace('_', '-')} cannot be met: pruned as far as it can be, this "
                    f"network still needs {math.ceil(excess * getattr(limits, limit) * 1000) / 1000:,.10g}. "
                    "Raise the limit, or run `gatenas search` with it."
                )
        slowdown = max(TIMING_MARGIN, 1 / (MAX_LATENCY_SHARE * slow)) if slow > 1 else 1.0
        yield from self.iterative.to_limits(partial(usage, slowdown=slowdown))

    def materialize(self, step: PruningStep[Network]) -> Network:
        """Return a step's network on the CPU, ready to train, with its layout in its spec."""
        network = copy.deepcopy(step.network).cpu().requires_grad_(True)
        widths = {path: found for path, found in widths_of(network).items() if found != self.widths[path]}
        layout = (self.network.spec.layout or Layout()).then(Layout(removed=step.units, widths=widths))
        if layout.removed or layout.widths:
            network.spec = network.spec.changed(layout=layout)
        return network

    def result(self, steps: Sequence[PruningStep[Network]], chosen: PruningStep[Network] | None) -> CutResult:
        """Return the cut at the chosen step, or else the source. The record's curve has the source and each step."""
        source = PruningStep(self.iterative.source)
        chosen = chosen or source
        curve, networks = [], []
        for step in (source, *steps):
            networks.append(self.materialize(step) if step is not source else copy.deepcopy(self.network).eval())
            cost, parts = measure(networks[-1]), describe_parts(self.iterative.graph, self.network, step)  # type: ignore[arg-type]
            row = AlphaRow(
                alpha=step.alpha,
                params=cost.params,
                macs=cost.macs,
                image_size=image_side(step.network),
                units=count_removed(parts, "unit"),
                channels=count_removed(parts, "channels"),
                chosen=step.network is chosen.network,
            )
            curve.append(row)
            if row["chosen"]:
                network = networks[-1]
                record = CutRecord(
                    alpha=step.alpha,
                    cost=(steps[-1] if steps else step).cost,
                    removed={"modules": 0, "units": row["units"], "channels": row["channels"]},
                    image_size=[image_side(self.network), image_side(network)],
                    parts=parts,
                    left_whole=self.iterative.graph.left_whole,
                    curve=curve,
                )
        return CutResult(network, record, networks)


def cut_to_limit(
    network: Network, train: Split, meter: CostMeter, device: torch.device | str = "cpu", resize: bool = True
) -> CutResult:
    """Raise alpha until a network with a fitted head is within the meter's limits, or raise `GatenasError`.

    The images' labels are not used. Unless `resize` is off, a smaller image competes where it would help.
    """
    pruner = NetworkPruner(network, train, device, resize)
    steps = list(pruner.to_limits(meter))
    return pruner.result(steps, steps[-1] if steps else None)


def cut_at_alpha(
    network: Network, train: Split, alpha: float, device: torch.device | str = "cpu", channels: bool = True
) -> CutResult:
    """Remove the units, attention blocks and, if `channels`, the channels that score under alpha for their MACs."""
    pruner = NetworkPruner(network, train, device, channels=channels)
    steps = list(pruner.to_alpha(alpha))
    return pruner.result(steps, steps[-1] if steps else None)


def cut_to_layout(network: Network, train: Split, layout: Layout) -> Network:
    """Return a copy of a network with a fitted head, in this layout. A layout gives widths, and scores pick channels.

    A layout that no cut gives, such as one written by hand, keeps each layer's first channels.
    """
    target = copy.deepcopy(network)
    reshape.apply(layout, target)
    target.spec = network.spec.changed(layout=layout)
    pruner = NetworkPruner(network, train).iterative
    importance, lost = pruner.importance(PruningStep(pruner.source)), []
    for group, ranking in zip(pruner.graph.groups, importance.rankings, strict=True):
        share = _share_kept(pruner.graph, group, PruningStep(target, units=layout.removed)) or 1
        ranking.loss(count := round(len(group.ids) * (1 - share)))  # which ranks that many
        lost += ranking.ids[:count]
    channels = np.array(lost, np.int64)
    smaller = cut(pruner.source, pruner.graph, channels, layout.removed, importance.repairs(channels, layout.removed))
    if widths_of(smaller) == widths_of(target):
        pruner.recalibrate(smaller)
        target.load_state_dict(smaller.state_dict())
    return target
