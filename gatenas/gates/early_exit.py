"""Calibrating early exit: the order of the modules, and how sure an answer must be to stop."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import torch

from gatenas.deploy.costs import CostMeter
from gatenas.deploy.inference import score
from gatenas.deploy.stages import stage_macs, stages_of, unsure
from gatenas.errors import GatenasError
from gatenas.gates.module_ranking import ModuleRanking
from gatenas.records import ExitRow
from gatenas.space.limits import Costs
from gatenas.stats import within_drop

DEFAULT_MAX_DROP = 0.2
THRESHOLDS = (1.0, 0.9999, 0.999, 0.995, *(step / 100 for step in range(99, -1, -1)))


@dataclass(frozen=True)
class ExitCalibration:
    """An order of modules, its curve from the highest threshold to the lowest, and the chosen point of that."""

    order: list[int]
    curve: list[ExitRow]
    chosen: ExitRow


def calibrate(ranking: ModuleRanking, max_drop: float) -> ExitCalibration:
    """Return the early exit of least mean cost that loses at most `max_drop` points on validation images."""
    whole = ranking.val_metric(ranking.order)

    def within(point: ExitRow) -> bool:
        return within_drop(point["val_metric"], whole, max_drop) and within_drop(-point["expected_drop"], 0, max_drop)

    exits = []
    for order, curve in _curves(ranking):
        # Stop at the first threshold that fails: a lower one that passes again does so by luck.
        safe = list(takewhile(within, curve))
        exits.append((not safe, ExitCalibration(order, curve, safe[-1] if safe else curve[0])))
    return min(exits, key=lambda found: (found[0], found[1].chosen["mean_macs"]))[1]


def calibrate_within(ranking: ModuleRanking, meter: CostMeter) -> ExitCalibration:
    """Return the most accurate early exit whose mean MACs and mean latency are within the meter's limits.

    Its other limits do not depend on the threshold, and are not checked.
    """
    limits, modules = meter.limits, range(len(ranking.order))
    latencies = [meter.latency_ms(ranking.network.keep([k])) for k in modules] if limits.max_latency_ms else None

    def fits(point: ExitRow) -> bool:
        return limits.peak_usage(Costs(0, round(point["mean_macs"]), point.get("mean_latency_ms"))) <= 1

    exits = [
        ExitCalibration(order, curve, chosen)
        for order, curve in _curves(ranking, latencies)
        if (chosen := next(filter(fits, curve), None))
    ]
    if not exits:
        raise GatenasError("Even the cheapest module alone is over the limit on mean cost. Raise the limit.")
    return min(exits, key=lambda found: (found.chosen["expected_drop"], found.chosen["mean_macs"]))


def _curves(ranking: ModuleRanking, latencies: Sequence[float] | None = None) -> list[tuple[list[int], list[ExitRow]]]:
    """Return the curve of each order worth trying: strongest, most accurate alone, and cheapest first."""
    macs = stage_macs(stages_of(ranking.network, early_exit=True))
    orders = [
        ranking.order,
        sorted(ranking.order, key=lambda module: -ranking.val_metric([module])),
        sorted(ranking.order, key=lambda module: (latencies or macs)[module]),
    ]
    return [(list(order), _curve(ranking, order, macs, latencies)) for order in dict.fromkeys(map(tuple, orders))]


def _curve(
    ranking: ModuleRanking, order: Sequence[int], macs: Sequence[int], latencies: Sequence[float] | None
) -> list[ExitRow]:
    answers = torch.stack([ranking.votes.only(order[: k + 1]).fused().softmax(1) for k in range(len(order))])
    confidence, images = answers[:-1].amax(2, keepdim=True), torch.arange(answers.shape[1])

    def mean(costs: Sequence[float], stopped: torch.Tensor) -> float:
        return float(torch.tensor([costs[module] for module in order], dtype=torch.float64).cumsum(0)[stopped].mean())

    curve = []
    for threshold in THRESHOLDS:
        stopped = unsure(confidence, threshold).cumprod(0).sum(0)
        # A fraction of a point is only a few images. The probability that the whole network gives to the labels that
        # are passed up estimates the same loss with far less noise.
        passed_up = answers[-1].amax(1) - answers[-1][images, answers[stopped, images].argmax(1)]
        point = ExitRow(
            threshold=threshold,
            val_metric=score(answers[stopped, images], ranking.labels, ranking.metric),
            expected_drop=float(passed_up.mean()),
            mean_macs=mean(macs, stopped),
        )
        if latencies:
            point["mean_latency_ms"] = mean(latencies, stopped)
        curve.append(point)
    return curve
