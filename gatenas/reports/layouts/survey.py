"""A survey."""

from gatenas.reports.layouts.parts import Parts, report_line
from gatenas.reports.tables import Table
from gatenas.runs.summary import SurveyEffect, SurveySummary
from gatenas.text import count, duration, plural

KEY_NAMES = {"attention": "Attention level", "groups": "Groups", "structure": "Structure", "modules": "Modules"}


def verdict_of(effect: SurveyEffect) -> str:
    """What one value's interval shows."""
    if effect["value"] == effect["reference"]:
        return "reference"
    if effect["low"] is None or effect["high"] is None:
        return "too few trials"
    return "better" if effect["low"] > 0 else "worse" if effect["high"] < 0 else "not significant"


def findings(result: SurveySummary) -> str:
    """The effects that are significant, in a sentence or two."""
    sentences = []
    for verdict in ("better", "worse"):
        found = [
            f"{row['key']}={row['value']} ({100 * (row['effect'] or 0):+.1f} points against {row['reference']})"
            for row in sorted(result["effects"], key=lambda row: -abs(row["effect"] or 0))
            if verdict_of(row) == verdict
        ]
        if found:
            sentences.append(f"Significantly {verdict}: {', '.join(found)}.")
    if sentences:
        return " ".join(sentences)
    if any(row["effect"] is None for row in result["effects"]):
        return "There are too few trials to measure every effect. Raise --time or --trials, and run it again."
    reach = [50 * (row["high"] - row["low"]) for row in result["effects"] if row["high"] and row["low"]]
    least = " to ".join(dict.fromkeys(f"{pick(reach, default=0):.2g}" for pick in (min, max)))
    return (
        f"No value differs significantly from its reference. That would take a gap of {least} points: "
        "more --time or more validation images can find smaller ones."
    )


def conditions(result: SurveySummary) -> str:
    """The length and size of the trials, which bound what the effects mean."""
    done = [row for row in result["jobs"] if row["state"] == "complete"]
    if not done:
        return "No trial has finished."

    def span(costs: list[int]) -> str:
        return " to ".join(dict.fromkeys((count(min(costs)), count(max(costs)))))

    params, macs = span([row["params"] for row in done]), span([row["macs"] for row in done])
    equal = {"params": "Parameters were held equal", "macs": "MACs were held equal", None: "Size was not held equal"}
    failed = len(result["jobs"]) - len(done)
    return (
        f"{plural(len(done), 'trial')} of {plural(result['epochs'], 'epoch')} each, in {duration(result['seconds'])}"
        f"{f' ({failed} more failed)' if failed else ''}. "
        f"{equal[result['plan']['equal']]}: {params} parameters, {macs} MACs. "
        f"Effects are in points of {result['metric'].replace('_', ' ')} on "
        f"{plural(result['val_images'], 'validation image')}, and may differ in longer training."
    )


def survey(result: SurveySummary) -> Parts:
    """Each value's effect, and the conditions under which it was measured."""
    rows = []
    for row in result["effects"]:
        verdict = verdict_of(row)
        effect, low, high = (f"{100 * (figure or 0):+.2f}" for figure in (row["effect"], row["low"], row["high"]))
        figures = ("-", "-") if verdict in ("reference", "too few trials") else (effect, f"{low} to {high}")
        name = KEY_NAMES.get(row["key"], row["key"]) if verdict == "reference" else ""
        rows.append((name, row["value"], row["trials"], *figures, verdict))
    yield Table(("Key", "Value", "Trials", "Effect", "95% confidence interval", "Verdict"), rows)
    unfinished = "" if result["state"] == "finished" else "\nThe survey has not finished. The same command resumes it."
    yield f"{findings(result)}\n{conditions(result)}{unfinished}"
    yield report_line(result["path"])
