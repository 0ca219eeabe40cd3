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
FINE_KEEP_RATIO = 0.8
"""Under `--max-drop` each round is a candidate, so rounds are smaller."""


def cut_inside(source: SourceModel, base: PrunedNetwork, alpha: float) -> PrunedNetwork:
    """Return `base` within the limits if there are any, and otherwise without what scores under alpha."""
    note, weights = source.journal.read("cut")
    if note and weights:
        spec, classes = Architecture.parse(note["architecture"]), len(source.images.classes)
        network, record = restore(spec, base.network.shape, classes, weights, base.network.user_modules), note["record"]
    else:
        pruner = NetworkPruner(base.network, source.images.train, source.device)
        steps = _with_progress(pruner.to_limits(source.meter) if source.options.limits else pruner.to_alpha(alpha))
        network, record = _with_curve(source, base, pruner, steps, steps[-1] if steps else None)
        note = {"architecture": network.spec.to_dict(), "record": record}
        source.journal.write("cut", note, pack(network.state_dict()))
    index, row = next((index, row) for index, row in enumerate(record["curve"]) if row["chosen"])
    return PrunedNetwork(base.modules, network, row["val_metric"], inside=index > 0, cut=record)


def cut_within_drop(source: SourceModel, base: PrunedNetwork, max_drop: float) -> PrunedNetwork:
    """Raise alpha for as long as the network stays within `max_drop` points, as cut or after recovery."""
    pruner, floor = NetworkPruner(base.network, source.images.train, source.device), source.metric - max_drop / 100
    best, chosen, steps = base, None, []
    for step in pruner.to_alpha(1.0, keep_ratio=FINE_KEEP_RATIO):
        steps += _with_progress([step])
        network = pruner.materialize(step)
        smaller = PrunedNetwork(base.modules, network, source.val_metric(network), inside=True)
        if not within_drop(smaller.metric, source.metric, max_drop):
            smaller = source.recover(smaller, floor, time_share=0.5)
        if not within_drop(smaller.metric, source.metric, max_drop):
            break
        best, chosen = smaller, step
    best = replace(best, cut=_with_curve(source, base, pruner, steps, chosen)[1])
    return best if best.recovery else source.recover(best, floor)


def _with_progress(steps: Iterable[PruningStep[Network]]) -> list[PruningStep[Network]]:
    done = []
    for step in steps:
        show(Status("Pruning", 1 - step.cost_share, detail=f"alpha {step.alpha:.2g}"))
        done.append(step)
    return done


def _with_curve(
    source: SourceModel,
    base: PrunedNetwork,
    pruner: NetworkPruner,
    steps: list[PruningStep[Network]],
    chosen: PruningStep[Network] | None,
) -> tuple[Network, CutRecord]:
    """Return the chosen network, and a record whose curve has a few alphas with their accuracy and latency."""
    further = pruner.to_alpha(1.0, steps[-1] if steps else None)
    steps = [*steps, *islice(further, max(0, MIN_POINTS - len(steps)))]
    spread = np.linspace(0, len(steps) - 1, MAX_POINTS).round().tolist()
    cut = pruner.result([step for k, step in enumerate(steps) if k in spread or step is chosen], chosen)
    for index, (row, network) in enumerate(zip(cut.record["curve"], cut.curve_networks, strict=True)):
        show(Status("Measuring each alpha", index / len(cut.curve_networks)))
        row["val_metric"] = source.val_metric(network) if index else base.metric
        row["latency_ms"] = pruner.latency_ms(network, source.meter)
    return cut.network, cut.record
