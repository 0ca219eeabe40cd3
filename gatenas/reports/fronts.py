"""A search's charts of accuracy against cost: the screened candidates, and the trials with their Pareto fronts."""

from collections.abc import Sequence
from typing import Any

from gatenas.records import Settings
from gatenas.reports.costs import COSTS, costs_of
from gatenas.reports.layouts.parts import Values
from gatenas.reports.plots import ALERT, GOLD, INK, Chart, Key, Plot, colour
from gatenas.runs.folder import pareto
from gatenas.runs.summary import FinalistRow, JobRow, ScreenRow, SearchSummary
from gatenas.text import percent, plural

SAME_LENGTH = 1.5
"""The clock can stop a trial a little early, so runs within this ratio count as equally long."""
# A smaller marker lies over a larger one, so that a click can reach each.
_MARKS: dict[str, tuple[Key, dict[str, Any]]] = {
    "winner": (Key("winner", GOLD, "★"), {"marker": "*", "s": 190, "zorder": 4}),
    "finalist": (Key("finalist", GOLD, "◆"), {"marker": "D", "s": 28, "zorder": 5}),
    "baseline": (Key("baseline", INK, "■"), {"marker": "s", "s": 28, "zorder": 6}),
}


def by_length(jobs: Sequence[JobRow]) -> dict[str, list[JobRow]]:
    """Return the finished trials of each length, shortest first, under a name such as `2 epochs`."""
    trials = [job for job in jobs if job["state"] == "complete" and job["phase"] in ("explore", "promote")]
    groups: list[list[JobRow]] = []
    for trial in sorted(trials, key=lambda trial: trial["epochs"]):
        if not groups or trial["epochs"] > SAME_LENGTH * groups[-1][0]["epochs"]:
            groups.append([])
        groups[-1].append(trial)

    def name(group: list[JobRow]) -> str:
        least, most = (float(f"{group[end]['epochs']:.2g}") for end in (0, -1))
        return f"{least:g} to " * (least < most) + plural(most, "epoch")

    return {name(group): group for group in groups}


def _as_point(finalist: FinalistRow) -> Values:
    role = "winner" if finalist["winner"] else "baseline" if finalist["baseline"] else "finalist"
    return {**finalist, "role": role, "val_metric": finalist["mean"], "label": f"{role.title()}: {finalist['label']}"}


def front_charts(summary: SearchSummary, metric: str, source: str) -> list[Chart]:
    """Return a chart for each cost that the trials have."""
    lengths = by_length(summary["jobs"])
    finalists = [_as_point(row) for row in summary["finalists"]]
    everything: list[Values] = [*finalists, *(trial for trials in lengths.values() for trial in trials)]
    charts = []
    for cost in costs_of(everything, summary["limits"]):
        plot, keys = _plot(f"Validation {metric}", cost, source), []
        for index, (length, trials) in enumerate(lengths.items()):
            if known := [trial for trial in trials if trial.get(cost)]:
                front = pareto(known, cost)
                _dots(plot, known, cost, colour(index), alpha=0.7 if len(known) < 200 else 0.25, s=18)
                xs, ys = ([trial[key] for trial in front] for key in (cost, "val_metric"))
                plot.line(xs, ys, colour(index), drawstyle="steps-post")
                keys.append(Key(length, colour(index)))
        for name, (key, style) in _MARKS.items():
            if marked := [row for row in finalists if row.get(cost) and row["role"] == name]:
                _dots(plot, marked, cost, key.colour, **style)
                keys.append(key)
        charts.append(_finish(plot, keys, cost, everything, summary["limits"]))
    return charts


def screen_charts(summary: SearchSummary, metric: str) -> list[Chart]:
    """Return the screened candidates against each cost, with a colour for each trunk."""
    rows, charts = summary.get("screen") or [], []
    sizes = " or ".join(f"{count:,}" for count in sorted({row["images"] for row in rows}))
    trunks: dict[str, list[ScreenRow]] = {}
    for row in rows:
        trunks.setdefault(row["label"].split()[0] if "trunk" in row["architecture"] else "two modules", []).append(row)
    for cost in costs_of(rows, summary["limits"]):
        plot = _plot(f"Probe {metric}", cost, f"Linear probes, by leave-one-out on {sizes} training images.")
        for index, group in enumerate(trunks.values()):
            _dots(plot, [row for row in group if row.get(cost)], cost, colour(index), alpha=0.75)
        keys = [Key(name, colour(index)) for index, name in enumerate(trunks)]
        charts.append(_finish(plot, keys, cost, rows, summary["limits"]))
    return charts


def _plot(score: str, key: str, source: str) -> Plot:
    cost = COSTS[key]
    return Plot(f"{score} against {cost.name}", source, cost.name + " (estimated)" * (key == "latency_ms"), cost.write)


def _finish(plot: Plot, keys: list[Key], key: str, rows: Sequence[Values], limits: Settings) -> Chart:
    values = [row[key] for row in rows if row.get(key)]
    if limit := limits.get(COSTS[key].limit):
        plot.axes.axvline(limit, color=ALERT, linestyle="--", linewidth=1.2)
        keys, values = [*keys, Key(f"limit {COSTS[key].write(limit)}", ALERT, "╌")], [*values, limit]
    plot.span(values)
    return plot.chart(keys)


def _dots(plot: Plot, rows: Sequence[Values], key: str, shade: str, **style: Any) -> None:
    def hover(row: Values) -> str:
        run = f"at {plural(row['epochs'], 'epoch')}" if "epochs" in row else f"on {plural(row['images'], 'image')}"
        return f"{row['label']}\n{percent(row['val_metric'])} {run}, {COSTS[key].write(row[key])} {COSTS[key].name}"

    plot.dots([row[key] for row in rows], [row["val_metric"] for row in rows], list(map(hover, rows)), shade, **style)
