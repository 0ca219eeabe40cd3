"""The sentences that a pruned model keeps about how it was made."""

from gatenas.gates.early_exit import ExitCalibration
from gatenas.pruning.recovery import PrunedNetwork, SourceModel
from gatenas.records import CutRecord
from gatenas.text import count, percent, plural


def why_all_stays(source: SourceModel, smaller: PrunedNetwork) -> str:
    """Return why nothing can go, and what would change that."""
    options, ranking = source.options, source.ranking
    alpha = source.card.recipe.alpha if options.alpha is None else options.alpha
    if options.limits:
        return "the model already meets the limits"
    if options.keep is not None:
        advice = ". To cut units and channels, use --alpha, --max-drop or a limit" * (len(ranking.order) == 1)
        return f"the model has only {plural(len(ranking.order), 'module')}{advice}"
    if smaller.cut and not smaller.cut["parts"]:
        return "this network has no residual unit, and no more than eight channels in any layer that can be cut safely"
    if options.max_drop is not None:
        what, advice = (
            ("the first cut", "") if smaller.cut else ("removing even the weakest module", ", or add --inside")
        )
        return f"{what} costs more than {plural(options.max_drop, 'point')}. Raise --max-drop{advice}"
    if smaller.cut:
        return f"no unit or group of channels scores under alpha {alpha:g}. Raise --alpha, or use --max-drop or a limit"
    if not ranking.gated:
        return "these modules have equal gates, so alpha cannot rank them. Use --keep, --max-drop, a limit or --inside"
    return (
        f"the weakest module scores {min(ranking.scores):.3g}, which is not under alpha {alpha:g}. "
        "Use --keep, --max-drop or --inside, or train with recipe.sparsity so that gates close"
    )


def about_the_cut(source: SourceModel, smaller: PrunedNetwork) -> list[str]:
    """Return what went, and what that did to the validation metric."""
    total, whole, metric = len(source.ranking.order), source.metric, str(source.recipe.metric).replace("_", " ")
    if len(smaller.modules) == total and not smaller.inside:
        return [f"Kept all {total} modules, at {percent(whole)} on validation images."]
    done = [f"kept {len(smaller.modules)} of {total} modules"] * (total > 1)
    done += _inside(smaller.cut) if smaller.cut and smaller.inside else []
    what = ", ".join(done)
    words = [f"{what[0].upper()}{what[1:]}."]
    words.append(f"Validation {metric} went from {percent(whole)} to {percent(smaller.metric)}.")
    if recovery := smaller.recovery:
        method = "retraining" if recovery["method"] == "retrain" else "distillation"
        if recovery["used"]:
            words.append(f"It was {percent(recovery['before'])} right after pruning, before {method}.")
        else:
            words.append(f"The weights from {method} reached only {percent(recovery['after'])}, and were discarded.")
    return words


def _inside(cut: CutRecord) -> list[str]:
    (before, after), counts = cut["image_size"], cut["removed"]
    gone = [plural(n, noun) for noun, n in (("unit", counts["units"]), ("channel", counts["channels"])) if n]
    removed = [f"removed {' and '.join(gone)} at alpha {cut['alpha']:.2g}"]
    return removed * bool(gone) + [f"shrank the image from {before} to {after} px"] * (before != after)


def about_the_exit(exit: ExitCalibration, macs: int) -> list[str]:
    """Return what the threshold gives and costs."""
    chosen = exit.chosen
    words = [
        f"Early exit at {100 * chosen['threshold']:g}% confidence: {percent(chosen['val_metric'])} on validation "
        f"images, for {count(chosen['mean_macs'])} MACs on average and {count(macs)} at worst."
    ]
    if chosen["mean_macs"] == exit.curve[-1]["mean_macs"]:
        words.append("Every validation image exits after the first module, so --keep 1 gives the same answers.")
    return words
