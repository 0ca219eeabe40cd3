"""What each cut of a model's modules would cost and save, from one pass over the validation images."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F

from gatenas.data.images import Split
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.inference import score
from gatenas.deploy.latency_command import LatencyCommandError
from gatenas.errors import GatenasError
from gatenas.records import ModulesRow
from gatenas.space.cost import measure
from gatenas.space.gate import Votes, strongest
from gatenas.space.limits import Costs, Limits
from gatenas.space.network import Network
from gatenas.space.recipe import Metric


def untimed_costs(network: Network, meter: CostMeter) -> Costs:
    """Return parameters and MACs, with size and RAM if a limit names either."""
    if meter.limits.max_size or meter.limits.max_ram:
        return meter.estimate(network)
    cost = measure(network)
    return Costs(cost.params, cost.macs)


def latency_if_exported(network: Network, meter: CostMeter) -> float | None:
    """Return the latency, or None for a network that does not export, unless a limit needs it."""
    try:
        return meter.latency_ms(network)
    except LatencyCommandError:
        raise
    except GatenasError as error:
        if meter.limits.max_latency_ms:
            raise GatenasError(
                f"--max-latency-ms needs a network that exports. Use --max-macs instead. {error}"
            ) from None
        return None


class ModuleRanking:
    """A network's modules, ranked, and the figures of any subset of them."""

    def __init__(
        self, network: Network, votes: Votes, val: Split, metric: Metric | None, meter: CostMeter | None = None
    ) -> None:
        self.meter = meter or CostMeter(Limits())
        self.network, self.votes, self.labels, self.metric = network, votes, val.labels, metric
        self.scores = votes.scores()
        self.gated = max(self.scores) > min(self.scores)
        """Whether the gate tells the modules apart."""
        self.order = strongest(self.scores) if self.gated else self._by_validation()
        self._costs: dict[frozenset[int], Costs] = {}

    def val_metric(self, modules: Sequence[int]) -> float:
        """Return the validation metric with only these modules."""
        return score(self.votes.only(modules).fused(), self.labels, self.metric)

    def _by_validation(self) -> list[int]:
        """Rank the modules by adding, each time, the one that helps most."""
        order: list[int] = []

        def merit(module: int) -> tuple[float, float]:
            loss = F.cross_entropy(self.votes.only([*order, module]).fused(), torch.tensor(self.labels))
            return self.val_metric([*order, module]), -float(loss)

        while rest := [module for module in range(len(self.scores)) if module not in order]:
            order.append(max(rest, key=merit))
        return order

    def costs(self, modules: Sequence[int]) -> Costs:
        """Return the costs with only these modules. Latency is None for modules that do not export."""
        spec = self.network.spec
        alike = not (spec.user_defined or spec.modules_differ or spec.layout)
        key = frozenset(range(len(modules)) if alike else modules)
        if key not in self._costs:
            smaller = self.network.keep(modules)
            latency_ms = latency_if_exported(smaller, self.meter)
            self._costs[key] = replace(untimed_costs(smaller, self.meter), latency_ms=latency_ms)
        return self._costs[key]

    def tradeoff(self, timed: bool = True) -> list[ModulesRow]:
        """Return a row for each number of modules kept. Latency takes seconds, and is measured only if `timed`."""
        rows = []
        for kept in range(1, len(self.order) + 1):
            modules = self.order[:kept]
            costs = self.costs(modules) if timed else untimed_costs(self.network.keep(modules), self.meter)
            row = ModulesRow(
                kept=kept,
                alpha=self._alpha(kept),
                val_accuracy=score(self.votes.only(modules).fused(), self.labels),
                val_metric=self.val_metric(modules),
                params=costs.params,
                macs=costs.macs,
                latency_ms=costs.latency_ms,
            )
            rows.append(row)
        return rows

    def _alpha(self, kept: int) -> float | None:
        """Return the shortest number that, as alpha, keeps exactly so many modules. Ties in score leave none."""
        if not self.gated:
            return None
        ranked = [*sorted(self.scores, reverse=True), 0.0]
        weakest, next_one = ranked[kept - 1], ranked[kept]
        candidates = (round((weakest + next_one) / 2, digits) for digits in range(1, 17))
        return next((x for x in candidates if next_one < x <= weakest), 0.0 if kept == len(self.scores) else None)

    def within_limits(self) -> list[int]:
        """Return the strongest modules that fit the meter's limits together, passing over any that is too large."""
        kept: list[int] = []
        for module in self.order:
            if self.meter.limits.peak_usage(self.costs([*kept, module])) <= 1:
                kept.append(module)
        return kept
