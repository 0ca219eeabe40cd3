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
        return "the whole model is within the limits already"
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
        return "no gate tells these modules apart, so alpha removes none. Use --keep, --max-drop, a limit or --inside"
    return (
        f"the weakest module scores {min(ranking.scores):.3g}, which is not under alpha {alpha:g}. "
        "Use --keep, --max-drop or --inside, or train with recipe.sparsity so that gates close"
    )


def about_the_cut(smaller: PrunedNetwork, total: int, whole: float) -> list[str]:
    """Return what went, and what that did to the validation metric."""
    if len(smaller.modules) == total and not smaller.inside:
        return [f"Kept all {total} modules, at {percent(whole)} on validation images."]
    done = [f"kept {len(smaller.modules)} of {total} modules"] * (total > 1)
    done += _inside(smaller.cut) if smaller.cut and smaller.inside else []
    what = ", ".join(done)
    words = [f"{what[0].upper()}{what[1:]}: {percent(whole)} to {percent(smaller.metric)} on validation images."]
    if recovery := smaller.recovery:
        method = "Retraining" if recovery["method"] == "retrain" else "Distilling"
        if recovery["used"]:
            words.append(f"{method} took it there from {percent(recovery['before'])} at the cut.")
        else:
            words.append(f"{method} gave {percent(recovery['after'])}, and was not used.")
    return words


def _inside(cut: CutRecord) -> list[str]:
    (before, after), units, channels = cut["image_size"], cut["removed"]["units"], cut["removed"]["channels"]
    removed = [f"removed {plural(units, 'unit')} and {plural(channels, 'channel')} at alpha {cut['alpha']:.2g}"]
    return removed * bool(units or channels) + [f"shrank the image from {before} to {after} px"] * (before != after)


def about_the_exit(exit: ExitCalibration, macs: int) -> list[str]:
    """Return what the threshold gives and costs."""
    chosen = exit.chosen
    words = [
        f"An image stops once it is {100 * chosen['threshold']:g}% sure, which gives {percent(chosen['val_metric'])} "
        f"for {count(chosen['mean_macs'])} MACs on average and {count(macs)} at worst."
    ]
    if chosen["mean_macs"] == exit.curve[-1]["mean_macs"]:
        words.append("Every validation image stops at the first module, so consider --keep 1.")
    return words
