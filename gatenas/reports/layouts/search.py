"""A search: the sentences of its summary, and the screen that it ends with."""

import shlex

from gatenas.records import MarginRecord, ModelSummary
from gatenas.reports.costs import suits_litert
from gatenas.reports.layouts.comparison import margin_images, margin_interval
from gatenas.reports.layouts.parts import Parts, model_facts, report_line
from gatenas.reports.tables import Table
from gatenas.runs.folder import outline
from gatenas.runs.summary import Augmentation, Budget, FinalistRow, SearchSummary
from gatenas.text import count, duration, percent, plural

SHOWN_ROWS = 5
OFF_BECAUSE = {
    "too short": " (the final training is too short to gain)",
    "unknown": " (short runs could not show it to be harmless)",
}


def with_sentences(summary: SearchSummary) -> SearchSummary:
    """Return a search's summary with `rule`, and with `words` in its budget, margin and augmentation."""
    margin, used = summary["margin"], summary["augmentation"]
    decided = summary["best"] or used.get("checks")
    return summary | {
        "rule": _rule(summary),
        "budget": {"words": _budget(summary["budget"]), **summary["budget"]},
        "margin": {**margin, "words": _margin(margin, summary["finalists"])} if margin else None,
        "augmentation": used | {"words": f"Augmentation: {_augmentation(used) if decided else 'not decided yet'}."},
    }


def _budget(budget: Budget) -> str:
    trials = plural(budget["trials"] or 0, "trial")
    if budget["time"]:
        return f"{duration(budget['time'])} in all" + (f", and at most {trials}" if budget["trials"] else "")
    epochs = budget.get("epochs")
    return f"{trials}, then a final training" + (f" of {plural(epochs, 'epoch')}" if epochs else "")


def _margin(margin: MarginRecord, finalists: list[FinalistRow]) -> str:
    baseline = next(row for row in finalists if row["baseline"])
    rival = next(row for row in finalists if not row["baseline"])
    bounded = margin["low"] is not None  # run format 1 has no interval for one seed
    figures = (
        f"{100 * margin['difference']:+.2f} points on {margin_images(margin)}, after "
        f"{plural(rival['epochs'], 'epoch')} ({margin_interval(margin) if bounded else 'one seed'})."
    )
    if baseline["winner"]:
        return f"The baseline won. Against it, the runner-up, {rival['label']}, had {figures}"
    ahead, trailed = bounded and margin["low"] > 0, bounded and margin["high"] < 0
    verdict = "it beat" if ahead else "it trailed" if trailed else "no significant lead over"
    reason = _why_chosen(rival, baseline) if rival["mean"] < baseline["mean"] and baseline.get("eligible", True) else ""
    return f"In short runs, {verdict} the baseline, {baseline['label']}: {figures}{reason}"


def _why_chosen(winner: FinalistRow, baseline: FinalistRow) -> str:
    """Why a network won although the baseline was ahead in the short runs."""
    if winner["architecture"].get("layout"):
        return " It was chosen because a pruned network is expected to gain more from the final training."
    if baseline.get("fine_tuned") and not winner["fine_tuned"]:
        return " It was chosen because a network from scratch is expected to gain more from the final training."
    if winner.get("error_factor", 1) < baseline.get("error_factor", 1):
        return " It was chosen because its trunk is expected to gain more from the final training."
    return " It was chosen for its better linear probe, which saw more images." * bool(winner.get("favourite"))


def _augmentation(used: Augmentation) -> str:
    def state(kind: str, on: bool) -> str:
        check = used.get("checks", {}).get(kind)  # run format 1 has none
        if on or not check:
            return "on" if on else "off"
        cost = f" (cost {-100 * check['change']:.1f} points on validation images)" if check["change"] else ""
        return "off" + OFF_BECAUSE.get("too short" if check["on"] else check["reason"], cost)

    flips, crops = state("flip", used["flip"]), state("crop", used["crop"])
    return (
        f"horizontal flips and random crops {flips}"
        if flips == crops
        else f"horizontal flips {flips}, random crops {crops}"
    )


def _capped(summary: SearchSummary) -> bool:
    return any(row["winner"] and row.get("capped") for row in summary["finalists"])


def _rule(summary: SearchSummary) -> str:
    """How the winner was picked."""
    finalists, metric = summary["finalists"], summary["metric"].replace("_", " ")
    rivals = " beside a plain baseline" if any(row["baseline"] for row in finalists) else ""
    words = f"The best trials were retrained with new seeds{rivals}, and the highest mean validation {metric} won."
    if not all(row.get("eligible", True) for row in finalists):
        words += " The baseline could not win, since it lacks the architecture keys that you set."
    if len({row.get("fine_tuned") for row in finalists}) > 1:
        words += " Networks from scratch were credited for gaining more from a long run than fine-tuned ones do."
    if any(row["architecture"].get("layout") for row in finalists):
        words += " Pruned networks were credited for gaining more from a long run than unpruned ones do."
    if len({row.get("error_factor") for row in finalists}) > 1:
        words += " Trunks were credited for how much they usually gain from fine-tuning."
    if any(row.get("favourite") for row in finalists):
        words += (
            " The best screened network had a head start of one standard error, since it was scored on more images."
        )
    if _capped(summary):
        words += " Size was held to what the budget can train well, so more --time allows a larger network."
    return words


def weights_sentence(summary: SearchSummary, best: ModelSummary) -> str:
    """Whether the model began from pretrained weights, and under what licence."""
    used = [f"{one['source']} (licence: {one.get('licence') or 'unknown'})" for one in summary.get("pretrained") or ()]
    if used or outline(best["architecture"]).fine_tuned:  # run format 1 names no weights
        return f"Fine-tuned from {', '.join(used) or 'pretrained weights'}."
    return "Trained from scratch, with no pretrained weights."


def _removed(summary: SearchSummary) -> str | None:
    """What pruning took from the winner."""
    if not (removed := summary.get("removed")):
        return None
    counts = {"module": removed["modules"], "block": removed["units"], "channel": removed["channels"]}
    parts = " and ".join(plural(number, noun) for noun, number in counts.items() if number)
    cut = summary["pruning"]
    source = cut and f" from a network of {count(cut['curve'][0]['params'])} parameters (alpha {cut['alpha']:.2g})"
    return parts and f"Pruned {parts}{source or ''}."


def search(result: SearchSummary) -> Parts:
    """What you got and what it costs, whether it beat the baseline, and what to type next."""
    screened = f"Screened {plural(result['screened'], 'network')} and trained" if result.get("screened") else "Trained"
    yield f"{screened} {plural(result['trials'], 'trial')} in {duration(result['seconds'])}."
    if not (best := result["best"]):
        rows = [
            (row["label"], f"{row['epochs']:.3g}", count(row["params"]), count(row["macs"]), percent(row["val_metric"]))
            for row in result["leaderboard"][:SHOWN_ROWS]
        ]
        yield Table(("Best so far", "Epochs", "Parameters", "MACs", "Validation"), rows)
        yield f"The search has not finished. To resume it: {result['command']}"
        return
    yield model_facts(best, result["latency"], result["limits"])
    worded = with_sentences(result)
    lines = [
        worded["margin"]["words"] if worded["margin"] else None,
        weights_sentence(result, best),
        _removed(result),
        worded["augmentation"]["words"],
        "More --time would allow a larger network." * _capped(result),
    ]
    yield "\n".join(filter(None, lines))
    run = shlex.quote(result["path"])
    steps = [f"gatenas predict {run} IMAGE"]
    if suits_litert(result["limits"], best["early_exit"]):
        steps.append(f"gatenas export {run} --format litert    # for a phone or a microcontroller")
    if any(row["baseline"] and not row["winner"] for row in result["finalists"]):
        steps.append(f"gatenas compare {run}    # train the baseline for as long, and test both")
    next_steps = "\n        ".join(steps)
    yield f"{report_line(result['path'])}\nModel:  {best['path']} (with model.onnx)\nNext:   {next_steps}"
