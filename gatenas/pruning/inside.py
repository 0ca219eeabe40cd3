"""Applying a rule inside the modules, and measuring what other alphas would give."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

import numpy as np

from gatenas.deploy.model import pack, restore
from gatenas.gates.iterative import PruningStep
from gatenas.gates.networks import NetworkPruner
from gatenas.progress import Status, show
from gatenas.pruning.recovery import PrunedNetwork, SourceModel
from gatenas.records import CutRecord
from gatenas.space.network import Network
from gatenas.space.spec import Architecture
from gatenas.stats import within_drop

MIN_POINTS, MAX_POINTS = 3, 5
"""On the curve, besides the source."""
FINE_ROUND_KEEPS = 0.8
"""Under `--max-drop` each round is a candidate, so rounds are smaller."""


def cut_inside(source: SourceModel, base: PrunedNetwork, alpha: float) -> PrunedNetwork:
    """Return `base` within the limits if there are any, and otherwise without what scores under alpha."""
    note, weights = source.journal.read("cut")
    if note and weights:
        spec, classes = Architecture.parse(note["architecture"]), len(source.images.classes)
        network, record = restore(spec, base.network.shape, classes, weights, base.network.user_modules), note["record"]
    else:
        pruner = NetworkPruner(base.network, source.images.train, source.device)
        points = _watched(pruner.within(source.meter) if source.options.limits else pruner.under(alpha))
        network, record = _measured(source, base, pruner, points, points[-1] if points else None)
        note = {"architecture": network.spec.to_dict(), "record": record}
        source.journal.write("cut", note, pack(network.state_dict()))
    index, row = next((index, row) for index, row in enumerate(record["curve"]) if row["chosen"])
    return PrunedNetwork(base.modules, network, row["val_metric"], inside=index > 0, cut=record)


def cut_within_drop(source: SourceModel, base: PrunedNetwork, max_drop: float) -> PrunedNetwork:
    """Raise alpha for as long as the network stays within `max_drop` points, as cut or after recovery."""
    pruner, floor = NetworkPruner(base.network, source.images.train, source.device), source.metric - max_drop / 100
    best, chosen, points = base, None, []
    for point in pruner.under(1.0, keeps=FINE_ROUND_KEEPS):
        points += _watched([point])
        network = pruner.finished(point)
        smaller = PrunedNetwork(base.modules, network, source.val_metric(network), inside=True)
        if not within_drop(smaller.metric, source.metric, max_drop):
            smaller = source.recover(smaller, floor, time_share=0.5)
        if not within_drop(smaller.metric, source.metric, max_drop):
            break
        best, chosen = smaller, point
    best = replace(best, cut=_measured(source, base, pruner, points, chosen)[1])
    return best if best.recovery else source.recover(best, floor)


def _watched(points: Iterable[PruningStep[Network]]) -> list[PruningStep[Network]]:
    done = []
    for point in points:
        show(Status("Cutting", 1 - point.share, detail=f"alpha {point.alpha:.2g}"))
        done.append(point)
    return done


def _measured(
    source: SourceModel,
    base: PrunedNetwork,
    pruner: NetworkPruner,
    points: list[PruningStep[Network]],
    chosen: PruningStep[Network] | None,
) -> tuple[Network, CutRecord]:
    """Return the chosen network, and a record whose curve has a few alphas with their accuracy and latency."""
    further = pruner.under(1.0, points[-1] if points else None)
    points = [*points, *islice(further, max(0, MIN_POINTS - len(points)))]
    spread = np.linspace(0, len(points) - 1, MAX_POINTS).round().tolist()
    cut = pruner.result([point for k, point in enumerate(points) if k in spread or point is chosen], chosen)
    for index, (row, network) in enumerate(zip(cut.record["curve"], cut.rounds, strict=True)):
        show(Status("Measuring", index / len(cut.rounds)))
        row["val_metric"] = source.val_metric(network) if index else base.metric
        row["latency_ms"] = pruner.latency_ms(network, source.meter)
    return cut.network, cut.record
