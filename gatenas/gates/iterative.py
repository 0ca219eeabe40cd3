"""Raising alpha on any network, in rounds: score, cut the weakest, repair, and score again."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from operator import attrgetter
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

KEEP_RATIO = 0.55
"""A round leaves at least this share of the cost, since scores hold only for small changes."""
MIN_REPAIR_IMAGES = 32
"""With fewer images, statistics would do more harm than good, so weights and BatchNorm stay as they are."""
MEASUREMENTS = 3
"""How many cuts the last round builds and measures, to land just under a limit."""
CLOSE_ENOUGH = 0.96
"""A cut that uses this share of the limit ends those measurements."""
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
    cost_share: float = 1.0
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
        self.source_logits = (norms.reparametrize_batch_norms if self.repair else norms.logits_of)(
            self.source, checking
        )
        if self.source_logits.ndim != 2 or self.source_logits.shape[1] < 2 or not self.source_logits.isfinite().all():
            raise GatenasError(f"{type(network).__name__} must map N images to N x classes finite logits.")

    def to_alpha(
        self, alpha: float, cost: CostName = "macs", start: PruningStep[M] | None = None, keep_ratio: float = KEEP_RATIO
    ) -> Iterator[PruningStep[M]]:
        """Yield the network after each round until nothing scores under alpha. A round keeps `keep_ratio` or more."""
        step = start or PruningStep(self.source)
        while True:
            importance = self.importance(step)
            cost_model = CostModel(step.network, importance.graph, cost)
            chosen = select(importance, cost_model, step.cost_share, keep_ratio, alpha)
            if chosen.left == 1:
                return
            step = self._apply(step, importance, chosen, cost)
            self.recalibrate(step.network)
            yield step
            if chosen.left > keep_ratio:
                return

    def to_limits(self, usage: Usage[M]) -> Iterator[PruningStep[M]]:
        """Yield the network after each round, until it is within the limits. Each round goes by the tightest."""
        step, used = PruningStep(self.source), usage(self.source)
        while (excess := max(used.values(), default=0.0)) > 1:
            limit = max(used, key=used.__getitem__)
            cost, importance = COST_OF_LIMIT[limit], self.importance(step)
            cost_model = CostModel(step.network, importance.graph, cost)
            rounds = math.ceil(math.log(excess) / -math.log(KEEP_RATIO))
            if rounds > 1:
                chosen = select(importance, cost_model, step.cost_share, excess ** (-1 / rounds))
                candidates = [self._apply(step, importance, chosen, cost)]
            else:
                candidates = [self._just_within(step, importance, cost_model, excess, lambda one: usage(one)[limit])]  # noqa: B023
            left = max(excess ** (-1 / rounds), KEEP_RATIO)
            if cost != "params" and (resized := self._resized(step, cost_model, left, candidates[0].alpha)):
                candidates.append(resized)
            if not (candidates := [candidate for candidate in candidates if candidate.cost_share < step.cost_share]):
                raise GatenasError(
                    f"--{limit.replace('_', '-')} cannot be met: fully pruned, the network is still {excess:.3g} "
                    "times the limit. Raise it."
                )
            # The least divergence wins, among those that come within 10% of this round's target cost.
            step = min(
                candidates,
                key=lambda candidate: (
                    candidate.cost_share > 1.1 * left * step.cost_share,
                    self.recalibrate(candidate.network),
                ),
            )
            used = usage(step.network)
            yield step

    def smallest(self) -> M:
        """Return the least that could be left, with no repairs, to see at once whether a limit can be met."""
        spare = [group.ids[group.sizes[-1] :] for group in self.graph.groups]
        least: M = cut(self.source, self.graph, np.concatenate([np.zeros(0, np.int64), *spare]), self.graph.units)
        return [least, *self.smaller_images(least)][-1]

    def _graph(self, network: M) -> DependencyGraph:
        graph = removable(network, self.example, self.ignore(network))
        return graph if self.channels else replace(graph, groups=())

    def importance(self, step: PruningStep[M]) -> Importance:
        """Score the channels and units of a step's network."""
        graph = self.graph if step.network is self.source else self._graph(step.network)
        ours = isinstance(step.network, Network)  # any other module may depend on how its tensors lie in memory
        with accelerated(step.network, self.example.device) if ours else nullcontext():
            return Importance(step.network, graph, self.scoring, self.repair)

    def _apply(self, step: PruningStep[M], importance: Importance, chosen: Selection, cost: CostName) -> PruningStep[M]:
        weights = importance.repairs(chosen.channels, chosen.units)
        network = cut(step.network, importance.graph, chosen.channels, chosen.units, weights)
        alpha = max(step.alpha, chosen.alpha)
        return PruningStep(network, alpha, (*step.units, *chosen.units), step.cost_share * chosen.left, cost)

    def _just_within(
        self,
        step: PruningStep[M],
        importance: Importance,
        cost_model: CostModel,
        excess: float,
        usage: Callable[[M], float],
    ) -> PruningStep[M]:
        """Return the largest of a few cuts that measures within the limit, or else the smallest."""
        down_to, tried = 1 / excess, []
        for _ in range(MEASUREMENTS):
            chosen = select(importance, cost_model, step.cost_share, down_to, exact=True)
            tried.append(
                (candidate := self._apply(step, importance, chosen, cost_model.name), used := usage(candidate.network))
            )
            if CLOSE_ENOUGH <= used <= 1 or (used > 1 and down_to <= KEEP_RATIO):
                break
            down_to = min(0.995, max(KEEP_RATIO, chosen.left / used * 0.995))
        cost_share = attrgetter("cost_share")
        fitting = [candidate for candidate, used in tried if used <= 1]
        return max(fitting, key=cost_share) if fitting else min((candidate for candidate, _ in tried), key=cost_share)

    def _resized(self, step: PruningStep[M], cost_model: CostModel, left: float, alpha: float) -> PruningStep[M] | None:
        """Return the network at the largest image that leaves `left` of the cost, or else at the smallest."""
        found = None
        for network in self.smaller_images(step.network):
            share = CostModel(network, trace(network, self.example[:1]), cost_model.name).whole / cost_model.whole
            found = network, share
            if share <= left:
                break
        return found and PruningStep(
            copy.deepcopy(found[0]), alpha, step.units, step.cost_share * found[1], cost_model.name
        )

    def recalibrate(self, network: M) -> float:
        """Renew a changed network's BatchNorm statistics, and return the KL divergence from the source's outputs."""
        logits = (norms.update_batch_norms if self.repair else norms.logits_of)(network, self.checking)
        found, wanted = ((one / TEMPERATURE).log_softmax(1) for one in (logits, self.source_logits))
        return float(F.kl_div(found, wanted, reduction="batchmean", log_target=True))
