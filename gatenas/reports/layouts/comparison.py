"""A comparison."""

from collections.abc import Sequence

from gatenas.reports.layouts.parts import Parts, Values, report_line
from gatenas.reports.tables import Table
from gatenas.runs.summary import Arm, ComparisonSummary
from gatenas.text import count, duration, plural


def margin_sentence(margin: Values, ours: str, theirs: str, split: str = "validation") -> str:
    """Word a `stats.Margin`, as stored: "b is 1.20 points above a on 500 validation images: not significant (...)."."""
    difference, low, high = margin["difference"], margin["low"], margin["high"]
    gap = f"{100 * abs(difference):.2f} points {'below' if difference < 0 else 'above'}"
    result = f"{ours} is {gap if round(difference, 4) else 'level with'} {theirs} on {margin_images(margin, split)}"
    if low is None:
        return f"{result}: too few seeds for a confidence interval."
    return f"{result}: {'not ' * (low <= 0 <= high)}significant ({margin_interval(margin)})."


def margin_images(margin: Values, split: str = "validation") -> str:
    """Write `500 validation images`."""
    return plural(margin["images"], f"{split} image") if margin.get("images") else f"{split} images"


def margin_interval(margin: Values) -> str:
    """Write a margin's interval in points, and what it covers."""
    notes = [f"95% confidence interval {100 * max(margin['low'], -1):+.2f} to {100 * min(margin['high'], 1):+.2f}"]
    if margin.get("seeds"):
        notes.append(plural(margin["seeds"], "seed"))
    if not margin.get("images"):  # run format 1 took the images as given
        notes.append("other images could differ")
    if margin.get("candidates", 1) > 1:
        notes.append(f"corrected for {margin['candidates']} comparisons")
    return "; ".join(notes)


def comparison_table(result: ComparisonSummary, raw: bool = False) -> Table:
    """A comparison. With `raw`, every figure has a column of its own and is not rounded."""
    arms: Sequence[Values] = result["arms"]
    splits = {"val": "Validation", "test": "Test"} if arms[0]["test"] else {"val": "Validation"}
    if raw:
        figures = [(split, key) for split in splits for key in ("mean", "std", "difference", "low", "high")]
        columns = ("name", "params", "macs", "seconds")
        rows = [[*(arm[key] for key in columns), *(arm[split][key] for split, key in figures)] for arm in arms]
        return Table([*columns, *map("_".join, figures)], rows)

    def cells(scores: Values) -> list[str]:
        spread = "" if scores["std"] is None else f" ± {100 * scores['std']:.2f}"
        bounds = "" if scores["low"] is None else f" [{100 * scores['low']:+.2f}, {100 * scores['high']:+.2f}]"
        difference = "-" if scores["difference"] is None else f"{100 * scores['difference']:+.2f}{bounds}"
        return ["-" if scores["mean"] is None else f"{100 * scores['mean']:.2f}{spread}", difference]

    headers = [header for name in splits.values() for header in (f"{name} %", f"{name} difference [95%]")]
    rows = [
        [
            arm["name"],
            *(cell for split in splits for cell in cells(arm[split])),
            count(arm["params"]),
            count(arm["macs"]),
            duration(arm["seconds"]),
        ]
        for arm in arms
    ]
    return Table(["Arm", *headers, "Parameters", "MACs", "Time"], rows)


def comparison(result: ComparisonSummary) -> Parts:
    """A comparison, and what it shows."""
    yield comparison_table(result)
    metric, seeds = result["metric"].replace("_", " "), len(result["seeds"])
    lines = [f"Mean {metric} ± standard deviation over {seeds} seeds." if seeds > 1 else f"One seed's {metric}."]
    if result.get("run"):
        lengths = [plural(float(f"{arm['epochs']:.3g}"), "epoch") for arm in result["arms"]]
        lines += [
            f"The {arm['name']} is {arm['label']}, at {n}." for arm, n in zip(result["arms"], lengths, strict=True)
        ]
        if len({arm["label"] for arm in result["arms"]}) == 1:
            lines.append("The baseline won this search, so this compares two trainings of one network.")
    yield "\n".join(lines + [arm["words"] for arm in with_sentences(result)["arms"][1:]])
    yield report_line(result["path"])


def with_sentences(summary: ComparisonSummary) -> ComparisonSummary:
    """Return a comparison's summary with each arm's `words`."""
    return {**summary, "arms": [arm | {"words": _arm_sentence(arm, summary)} for arm in summary["arms"]]}


def _arm_sentence(arm: Arm, summary: ComparisonSummary) -> str:
    """A search chose its winner on the validation images, so that one is judged on the test images."""
    first, run = summary["arms"][0], summary.get("run")
    name, reference = (f"The {arm['name']}", f"the {first['name']}") if run else (arm["name"], first["name"])
    scores, split = (arm["test"], "test") if run and arm["test"] else (arm["val"], "validation")
    if scores["mean"] is None:
        return f"{name} failed on every seed."
    if arm is first:
        return f"{name} is the reference."
    if twin := arm.get("same_weights_as"):
        return f"{name} trained to exactly the weights of {twin}, so the setting has no effect on this network."
    if scores["difference"] is None:
        return f"{name} and {reference} did not both finish on any seed."
    sentence = margin_sentence(scores, name, reference, split)
    if scores["low"] is None or scores["high"] is None or not scores["low"] <= 0 <= scores["high"]:
        return sentence
    return (
        f"{sentence} A gap of about {100 * min(scores['detectable'] or 0, 1):.1f} points would have been significant."
    )
