"""The top of the page: what came of a run, and what it costs."""

from dataclasses import dataclass
from typing import Any

from gatenas.deploy.costs import CostMeter
from gatenas.reports.costs import COSTS, precision, runtime_name
from gatenas.reports.layouts.parts import Values, with_duplicates
from gatenas.reports.layouts.search import weights_sentence
from gatenas.reports.subject import Subject
from gatenas.runs.summary import Arm, SearchSummary
from gatenas.space.limits import Limits
from gatenas.text import count, percent, plural


@dataclass(frozen=True)
class Tile:
    """A headline figure."""

    name: str
    value: str
    note: str = ""
    load: float | None = None
    """The share of its limit that a cost takes."""


def sentence(subject: Subject) -> str:
    """Return the result."""
    if subject.comparison:
        return _about_arms(subject.comparison["arms"], subject.metric)
    if subject.card is None:
        assert subject.search
        return _about_progress(subject.search, subject.metric)
    figures: Values = subject.figures
    if figures.get("test_accuracy") is None:
        score = f"{percent(figures['val_accuracy'])} validation accuracy (no test images were scored)"
    else:
        score = f"{percent(figures['test_accuracy'])} test accuracy"
    costs = [
        f"{cost.write(figures[key])} {cost.name}"
        + (" at worst" if _varies(subject, key) else cost.limit_note(subject.limits))
        for key, cost in COSTS.items()
        if figures.get(key) and (subject.limits.get(cost.limit) or key in ("params", "macs", "latency_ms"))
    ]
    return f"{subject.card.architecture.label} reaches {score} with {', '.join(costs[:-1])} and {costs[-1]}."


def _varies(subject: Subject, key: str) -> bool:
    return key == "macs" and bool(subject.card and subject.card.early_exit)


def context(subject: Subject) -> list[str]:
    """Return what the result has to be read with: the baseline, the weights, and any copies among the test images."""
    search, figures = subject.search, subject.figures
    found = [subject.pruning.get("words")]
    if search and search["best"]:
        found += [search["margin"]["words"] if search["margin"] else None, weights_sentence(search, search["best"])]
    if figures.get("int8"):
        on_test = figures.get("float_test_accuracy")
        split, before = ("val", figures["float_val_accuracy"]) if on_test is None else ("test", on_test)
        found.append(
            "The figures above are those of the int8 file. "
            f"In float32, accuracy is {percent(before)} on the same {subject.count_of(split)}."
        )
    if figures.get("test_twins"):
        found.append(f"Test accuracy would be {with_duplicates(figures)}. Every figure here leaves those out.")
    return list(filter(None, found))


def _about_progress(search: SearchSummary, metric: str) -> str:
    state = "has not finished" if search["state"] == "running" else "ended without a model"
    done = [job for job in search["jobs"] if job["state"] == "complete"]
    if not done:
        return f"The search {state}, and no trial has completed."
    best = max(done, key=lambda job: job["val_metric"] or 0)
    return (
        f"The search {state}. After {plural(search['trials'], 'trial')}, the highest validation {metric} is "
        f"{percent(best['val_metric'])}, from {best['label']} at {plural(best['epochs'], 'epoch')}."
    )


def _about_arms(arms: list[Arm], metric: str) -> str:
    def mean(arm: Arm) -> float:
        return -1 if arm["val"]["mean"] is None else arm["val"]["mean"]

    best, challenger = max(arms, key=mean), max(arms[1:], key=mean)
    return f"{best['name']} has the highest validation {metric}, {percent(mean(best))}. {challenger['words']}"


def tiles(subject: Subject) -> list[Tile]:
    """Return the model's headline figures."""
    return [*_score_tiles(subject), *_cost_tiles(subject)] if subject.card else []


def _score_tiles(subject: Subject) -> list[Tile]:
    figures = subject.figures
    if figures.get("test_accuracy") is None:
        return [Tile(f"validation {subject.metric}", percent(figures["val_metric"]), f"on {subject.count_of('val')}")]
    scores = {
        subject.metric: (figures.get("test_metric"), figures.get("test_metric_interval")),
        "accuracy": (figures["test_accuracy"], figures.get("test_interval")),
    }
    found = []
    for name, (score, bounds) in scores.items():
        note = f"95% confidence interval {100 * bounds[0]:.1f}–{bounds[1]:.1%}, " if bounds else ""
        found.append(Tile(f"test {name}", percent(score), f"{note}on {subject.count_of('test')}"))
    return found


def _cost_tiles(subject: Subject) -> list[Tile]:
    figures: dict[str, Any] = dict(subject.figures)
    model, kind = subject.model, precision(subject.figures)
    timing = subject.search["latency"] if subject.search else subject.pruning.get("latency")
    notes = {
        "macs": "multiply-adds for one image",
        "latency_ms": runtime_name(timing) if timing else "",
        "size_bytes": f"exported, in {kind}",
        "peak_ram_bytes": f"activations, in {kind}",
    }
    if model and not model.card.architecture.user_defined and not figures.get("size_bytes"):
        estimate = CostMeter(Limits(int8=kind == "int8")).estimate(model.network)
        figures |= {"size_bytes": estimate.size_bytes, "peak_ram_bytes": estimate.peak_ram_bytes}
        notes["size_bytes"] = f"estimated, in {kind}"
    found = []
    for key, cost in COSTS.items():
        if not (value := figures.get(key)):
            continue
        name, note, load, limit = cost.name, notes.get(key, ""), None, subject.limits.get(cost.limit)
        if _varies(subject, key):
            name, value, note = "mean MACs", figures["mean_macs"], f"on validation images; {count(value)} at worst"
            limit = None if subject.pruning else limit  # only a search's limit binds the mean
        if limit:
            load = value / limit
            note = "; ".join(filter(None, (f"{load:.0%} of the {cost.write(limit)} limit", note)))
        found.append(Tile(name, cost.write(value), note, load))
    return found
