"""Raising alpha on any network, in rounds: score, cut the weakest, repair, and score again."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from gatenas.accel.fast import accelerated
from gatenas.errors import GatenasError
from gatenas.gates import norms
from gatenas.gates.cost_model import CostModel, CostName
from gatenas.gates.cuts import cut, removable
from gatenas.gates.graph import DependencyGraph, trace
from gatenas.gates.importance import Importance
from gatenas.gates.penalty import TEMPERATURE
from gatenas.gates.selection import Selection, select
from gatenas.space.network import Network

ROUND_KEEPS = 0.55
"""A round leaves at least this share of the cost, since scores hold only for small changes."""
MIN_REPAIR_IMAGES = 32
"""With fewer images, statistics would do more harm than good, so weights and BatchNorm stay as they are."""
MEASUREMENTS = 3
"""How many cuts the last round builds and measures, to land just under a limit."""
CLOSE_ENOUGH = 0.96
COST_OF_LIMIT: dict[str, CostName] = {
    "max_params": "params",
    "max_size": "params",
    "max_macs": "macs",
    "max_latency_ms": "latency",
    "max_ram": "ram",
}

M = TypeVar("M", bound=nn.Module)
Usage = Callable[[M], Mapping[str, float]]
"""Gives a network's cost over each limit, by the limit's name."""


@dataclass(frozen=True)
class PruningStep(Generic[M]):
    """A network on the way from the source to the smallest."""

    network: M
    alpha: float = 0.0
    """The highest score of anything removed so far."""
    units: tuple[str, ...] = ()
    """Those removed so far."""
    share: float = 1.0
    """Of the source's cost, by the formula."""
    cost: CostName = "macs"
    """What the last round's scores were divided by."""


class IterativePruner(Generic[M]):
    """Makes ever smaller copies of a network, which it never changes.

    `scoring` and `checking` are batches of different images, on the network's device. The second set gives BatchNorm
    its statistics, and judges a cut against a smaller image. `smaller_images` yields copies of a network that shrink
    their input more and more, and `ignore` gives the layers of a network that must stay as they are. If `channels` is
    off, only whole units go.
    """

    def __init__(
        self,
        network: M,
        scoring: Sequence[Tensor],
        checking: Sequence[Tensor],
        smaller_images: Callable[[M], Iterator[M]] = lambda _: iter(()),
        ignore: Callable[[M], Sequence[nn.Module]] = lambda _: (),
        channels: bool = True,
    ) -> None:
        self.channels = channels
        self.scoring, self.checking, self.smaller_images, self.ignore = scoring, checking, smaller_images, ignore
        self.example = scoring[0][:2]
        self.repair = sum(map(len, checking)) >= MIN_REPAIR_IMAGES
        self.source = copy.deepcopy(network).eval().requires_grad_(False)
        self.graph = self._graph(self.source)
        self.answers = (norms.reparametrize_batch_norms if self.repair else norms.logits_of)(self.source, checking)
        if self.answers.ndim != 2 or self.answers.shape[1] < 2 or not self.answers.isfinite().all():
            raise GatenasError(f"{type(network).__name__} must map N images to N x classes finite logits.")

    def under(
        self, alpha: float, cost: CostName = "macs", start: PruningStep[M] | None = None, keeps: float = ROUND_KEEPS
    ) -> Iterator[PruningStep[M]]:
        """Yield the network after each round, which `keeps` a share of the cost, until nothing scores under alpha."""
        point = start or PruningStep(self.source)
        while True:
            importance = self._measure(point)
            cost_model = CostModel(point.network, importance.graph, cost)
            chosen = select(importance, cost_model, point.share, keeps, alpha)
            if chosen.left == 1:
                return
            point = self._after(point, importance, chosen, cost)
            self._divergence(point.network)
            yield point
            if chosen.left > keeps:
                return

    def within(self, usage: Usage[M]) -> Iterator[PruningStep[M]]:
        """Yield the network after each round, until it is within the limits. Each round goes by the tightest."""
        point, used = PruningStep(self.source), usage(self.source)
        while (excess := max(used.values(), default=0.0)) > 1:
            limit = max(used, key=used.__getitem__)
            cost, importance = COST_OF_LIMIT[limit], self._measure(point)
            cost_model = CostModel(point.network, importance.graph, cost)
            rounds = math.ceil(math.log(excess) / -math.log(ROUND_KEEPS))
            if rounds > 1:
                chosen = select(importance, cost_model, point.share, excess ** (-1 / rounds))
                rivals = [self._after(point, importance, chosen, cost)]
            else:
                rivals = [self._just_within(point, importance, cost_model, excess, lambda one: usage(one)[limit])]  # noqa: B023
            left = max(excess ** (-1 / rounds), ROUND_KEEPS)
            if cost != "params" and (resized := self._resized(point, cost_model, left, rivals[0].alpha)):
                rivals.append(resized)
            if not (rivals := [rival for rival in rivals if rival.share < point.share]):
                raise GatenasError(
                    f"Nothing more can be cut, and the network is still {excess:.3g} times "
                    f"--{limit.replace('_', '-')}. Raise that limit."
                )
            # Of two that fall short, the one that saves more comes first.
            point = min(
                rivals, key=lambda rival: (rival.share > 1.1 * left * point.share, self._divergence(rival.network))
            )
            used = usage(point.network)
            yield point

    def smallest(self) -> M:
        """Return the least that could be left, with no repairs, to see at once whether a limit can be met."""
        spare = [group.ids[group.sizes[-1] :] for group in self.graph.groups]
        least: M = cut(self.source, self.graph, np.concatenate([np.zeros(0, np.int64), *spare]), self.graph.units)
        return [least, *self.smaller_images(least)][-1]

    def _graph(self, network: M) -> DependencyGraph:
        graph = removable(network, self.example, self.ignore(network))
        return graph if self.channels else replace(graph, groups=())

    def _measure(self, point: PruningStep[M]) -> Importance:
        graph = self.graph if point.network is self.source else self._graph(point.network)
        ours = isinstance(point.network, Network)  # any other module may depend on how its tensors lie in memory
        with accelerated(point.network, self.example.device) if ours else nullcontext():
            return Importance(point.network, graph, self.scoring, self.repair)

    def _after(
        self, point: PruningStep[M], importance: Importance, chosen: Selection, cost: CostName
    ) -> PruningStep[M]:
        weights = importance.repairs(chosen.channels, chosen.units)
        network = cut(point.network, importance.graph, chosen.channels, chosen.units, weights)
        alpha = max(point.alpha, chosen.alpha)
        return PruningStep(network, alpha, (*point.units, *chosen.units), point.share * chosen.left, cost)

    def _just_within(
        self,
        point: PruningStep[M],
        importance: Importance,
        cost_model: CostModel,
        excess: float,
        usage: Callable[[M], float],
    ) -> PruningStep[M]:
        """Return the largest of a few cuts that measures within the limit, or else the smallest."""
        down_to, tried = 1 / excess, []
        for _ in range(MEASUREMENTS):
            chosen = select(importance, cost_model, point.share, down_to, exact=True)
            tried.append(
                (rival := self._after(point, importance, chosen, cost_model.name), used := usage(rival.network))
            )
            if CLOSE_ENOUGH <= used <= 1 or (used > 1 and down_to <= ROUND_KEEPS):
                break
            down_to = min(0.995, max(ROUND_KEEPS, chosen.left / used * 0.995))
        fitting = [rival for rival, used in tried if used <= 1]
        return max(fitting, key=_share) if fitting else min((rival for rival, _ in tried), key=_share)

    def _resized(
        self, point: PruningStep[M], cost_model: CostModel, left: float, alpha: float
    ) -> PruningStep[M] | None:
        """Return the network at the largest image that leaves `left` of the cost, or else at the smallest."""
        found = None
        for network in self.smaller_images(point.network):
            share = CostModel(network, trace(network, self.example[:1]), cost_model.name).whole / cost_model.whole
            found = network, share
            if share <= left:
                break
        return found and PruningStep(
            copy.deepcopy(found[0]), alpha, point.units, point.share * found[1], cost_model.name
        )

    def _divergence(self, network: M) -> float:
        """Renew a changed network's BatchNorm statistics, and return how far its answers are from the source's."""
        logits = (norms.update_batch_norms if self.repair else norms.logits_of)(network, self.checking)
        found, wanted = ((one / TEMPERATURE).log_softmax(1) for one in (logits, self.answers))
        return float(F.kl_div(found, wanted, reduction="batchmean", log_target=True))


def _share(point: PruningStep[M]) -> float:
    return point.share
