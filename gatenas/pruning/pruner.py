"""Pruning a trained model: choose what stays, recover what the cut cost, and calibrate early exit."""

from gatenas.deploy.model import Model
from gatenas.gates.early_exit import DEFAULT_MAX_DROP, ExitCalibration, calibrate
from gatenas.pruning import words
from gatenas.pruning.inside import cut_inside, cut_within_drop
from gatenas.pruning.recovery import PrunedNetwork, SourceModel
from gatenas.records import ExitRow, PruningRecord, Removed
from gatenas.space.cost import measure
from gatenas.space.gate import above
from gatenas.stats import within_drop
from gatenas.trainers.finish import scored


def prune_model(source: SourceModel) -> tuple[Model | None, PruningRecord]:
    """Return a new, unsaved model and the record of how it was made. The model is None if nothing can go."""
    card, ranking, options, total = source.card, source.ranking, source.options, source.card.architecture.modules
    tradeoff = ranking.tradeoff() if total > 1 else []
    smaller = _choose(source)
    figures = zip(card.origins, ranking.votes.openness().mean(1).tolist(), ranking.scores, strict=True)
    removed = (smaller.cut["removed"] if smaller.cut else Removed(modules=0, units=0, channels=0)).copy()
    removed["modules"] = total - len(smaller.modules)
    record: PruningRecord = {
        "modules": [
            {"module": origin, "mean_w": mean_w, "score": score, "kept": module in smaller.modules}
            for module, (origin, mean_w, score) in enumerate(figures)
        ],
        "tradeoff": tradeoff,
        "removed": removed,
        "cut": smaller.cut,
        "latency": source.meter.describe_latency(),
        "recovery": smaller.recovery,
    }
    if not (removed["modules"] or smaller.inside or options.early_exit):
        return None, record | {"words": f"Nothing was pruned: {words.why_all_stays(source, smaller)}."}

    network, origins, exit = smaller.network, [card.origins[module] for module in smaller.modules], None
    sentences = words.about_the_cut(source, smaller)
    if options.early_exit and len(origins) > 1:
        exit = calibrate(source.rank(network), DEFAULT_MAX_DROP if options.max_drop is None else options.max_drop)
        network, origins = network.keep(exit.order), [origins[module] for module in exit.order]
        record |= {"exits": _exit_table(exit), "threshold": exit.chosen["threshold"]}
        sentences += words.about_the_exit(exit, measure(network).macs)
    elif options.early_exit:
        sentences.append("One module is left, so there is no early exit.")
    elif card.early_exit:
        sentences.append("The early exit no longer applies; add --early-exit to calibrate it again.")
    record["words"] = " ".join(sentences)
    changes = {
        "architecture": network.spec.to_dict(),
        "origins": origins,
        "early_exit": exit and {"threshold": exit.chosen["threshold"]},
        "history": card.history | {"pruning": record},
    }
    return scored(Model(card.changed(**changes), network.eval()), source.images, source.device), record


def _choose(source: SourceModel) -> PrunedNetwork:
    """Apply the one rule. Of several modules, whole ones go, unless `inside` is set or one alone is over a limit."""
    options, ranking, order = source.options, source.ranking, source.ranking.order
    inside = options.inside or len(order) == 1
    alpha = source.card.recipe.alpha if options.alpha is None else options.alpha
    if options.keep is not None:
        return source.recover(source.keep(order[: int(options.keep)]))
    if options.max_drop is not None and not options.early_exit:
        return _fewest_modules(source, options.max_drop, inside)
    if options.early_exit and options.alpha is None and not options.limits:
        return source.keep(order)
    modules = order[: len(above(ranking.scores, alpha))]
    if options.limits and not inside:
        fitting = ranking.within_limits()
        modules, inside = fitting or order[:1], not fitting
    kept = source.keep(modules)
    return source.recover(cut_inside(source, kept, alpha) if inside else kept)


def _fewest_modules(source: SourceModel, max_drop: float, inside: bool) -> PrunedNetwork:
    """Return the fewest modules within `max_drop` points: as cut, then one fewer for as long as that recovers."""
    ranking, order, floor = source.ranking, source.ranking.order, source.metric - max_drop / 100
    enough = next(
        k for k in range(1, len(order) + 1) if within_drop(ranking.val_metric(order[:k]), source.metric, max_drop)
    )
    if inside:
        return cut_within_drop(source, source.keep(order[:enough]), max_drop)
    best = None
    for kept in range(enough - 1, 0, -1):
        fewer = source.recover(source.keep(order[:kept]), floor, time_share=0.5)
        if not within_drop(fewer.metric, source.metric, max_drop):
            break
        best = fewer
    return best or source.recover(source.keep(order[:enough]), floor)


def _exit_table(exit: ExitCalibration) -> list[ExitRow]:
    """Return the chosen threshold and the round ones that differ in cost, from low to high."""
    shown = {point["mean_macs"]: point for point in exit.curve if round(point["threshold"] * 100, 6) % 5 == 0}
    shown[exit.chosen["mean_macs"]] = exit.chosen
    return sorted(shown.values(), key=lambda point: point["threshold"])
