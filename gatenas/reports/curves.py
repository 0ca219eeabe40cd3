"""Charts of one model: learning curves, gate shares, what pruning or early exit would give, and calibration."""

from collections.abc import Mapping, Sequence

from gatenas.records import CurvePoint, CutRecord, ExitRow, ModuleRemoval, ModulesRow
from gatenas.reports.costs import COSTS
from gatenas.reports.layouts.parts import Values
from gatenas.reports.plots import ALERT, GOLD, MUTED, Chart, Key, Plot, as_number, as_percent, colour
from gatenas.text import count, percent, plural

Curve = Sequence[CurvePoint]


def learning_charts(runs: Mapping[str, Sequence[Curve]], metric: str, run: str, images: str) -> list[Chart]:
    """Return the loss and the validation metric over training, for named groups of runs. One point is no curve."""
    keys = [Key(name, colour(index)) for index, name in enumerate(runs)] if len(runs) > 1 else []
    loss = Plot("Training loss", f"{run}, on its training batches.", "epoch", write_y=as_number)
    score = Plot(f"Validation {metric}", f"{run}, on {images}.", "epoch")
    for index, (name, curves) in enumerate(runs.items()):
        for curve in curves:
            for plot, key, write in ((loss, "loss", as_number), (score, "val_metric", percent)):
                known: list[Values] = [point for point in curve if point.get(key) is not None]
                epochs, values = [point["epoch"] for point in known], [point[key] for point in known]
                hovers = [f"{name}\n{write(y)} at epoch {x:g}" for x, y in zip(epochs, values, strict=True)]
                plot.line(epochs, values, colour(index), linewidth=1.6 if len(curves) == 1 else 1)
                plot.dots(epochs, values, hovers, colour(index), s=22 if plot is score else 3)
    score.axes.set_xlim(loss.axes.get_xlim())
    return [plot.chart(keys) for plot in (loss, score) if plot.has_line]


def share_lines(curve: Curve, cuts: Sequence[ModuleRemoval]) -> list[list[tuple[float, float]]]:
    """Return each module's epochs and shares. A removed module's end where it went: its share is not 0 from then."""
    ends = {module: cut["epoch"] for cut in cuts for module in cut["removed"]}
    return [
        [(point["epoch"], point["shares"][k]) for point in curve if point["epoch"] <= ends.get(k, point["epoch"])]
        for k in range(len(curve[0]["shares"]) if curve else 0)
    ]


def gate_chart(
    curve: Curve, cuts: Sequence[ModuleRemoval], gate: str, alpha: float, run: str, numbers: Sequence[int] = ()
) -> Chart | None:
    """Return each module's share over training, against the share under which alpha removes it.

    `numbers` are what the page calls the modules, if not 0, 1, 2 and so on.
    """
    if len(lines := share_lines(curve, cuts)) < 2 or gate == "none":
        return None
    plot, keys = Plot("Each module's share of the gate", f"{run}, averaged over training batches.", "epoch"), []
    removed = {module for cut in cuts for module in cut["removed"]}
    for module, line in enumerate(lines):
        name = f"module {numbers[module] if numbers else module}"
        keys.append(Key(name, colour(module)))
        if line:
            (epoch, share), gone = line[-1], module in removed
            plot.line([x for x, _ in line], [y for _, y in line], colour(module))
            hover = f"{name}\n{'removed with' if gone else 'ended with'} a share of {share:.0%}"
            plot.dots([epoch], [share], [f"{hover} at epoch {epoch:g}"], colour(module), marker="oX"[gone], s=44)
    keys += [Key("removed", MUTED, "✖")] * bool(removed)
    if gate == "share":  # under a plain sum, alpha is compared with W, which the curve lacks
        limit = [alpha * max(point["shares"]) for point in curve]
        plot.line([point["epoch"] for point in curve], limit, ALERT, linestyle="--", linewidth=1.2)
        keys.append(Key(f"alpha {alpha:g} × the largest share", ALERT, "╌"))
    return plot.chart(keys)


def tradeoff_chart(rows: Sequence[ModulesRow], kept: int, metric: str, source: str) -> Chart:
    """Return the metric against MACs for each number of modules, with this model's marked."""
    plot = Plot(f"Validation {metric} by modules kept", source, "MACs", count)
    hovers = [f"{plural(row['kept'], 'module')}\n{_point(row, 'macs')}" for row in rows]
    return _path(plot, rows, "macs", "val_metric", hovers, [row["kept"] == kept for row in rows])


def exit_chart(rows: Sequence[ExitRow], threshold: float | None, metric: str, source: str) -> Chart:
    """Return the metric against mean MACs for each threshold of early exit, with the model's own marked."""
    plot = Plot(f"Validation {metric} with early exit", source, "mean MACs", count)
    hovers = [f"exit at a confidence of {as_percent(row['threshold'])}\n{_point(row, 'mean_macs')}" for row in rows]
    return _path(plot, rows, "mean_macs", "val_metric", hovers, [row["threshold"] == threshold for row in rows])


def alpha_charts(cut: CutRecord, metric: str, source: str) -> list[Chart]:
    """Return the metric against each cost as alpha rises or, if the cuts were not scored, each cost against alpha."""
    charts = []
    scored = sum(row.get("val_metric") is not None for row in cut["curve"]) > 1
    for key, cost in COSTS.items():
        rows = [row for row in cut["curve"] if row.get(key)]
        rows = [row for row in rows if not scored or row.get("val_metric") is not None]
        if len(rows) < 2:
            continue
        hovers = [f"alpha {row['alpha']:.3g}\n{_point(row, key)}" for row in rows]
        chosen = [row["chosen"] for row in rows]
        if scored:
            plot = Plot(f"Validation {metric} against {cost.name}", source, cost.name, cost.write)
            charts.append(_path(plot, rows, key, "val_metric", hovers, chosen))
        else:
            plot = Plot(f"{cost.heading} as alpha rises", source, "alpha", as_number, cost.write)
            charts.append(_path(plot, rows, "alpha", key, hovers, chosen))
    return charts


def _point(row: Values, key: str) -> str:
    cost = COSTS[key.removeprefix("mean_")]
    score = "" if row.get("val_metric") is None else f"{percent(row['val_metric'])}, "
    return f"{score}{cost.write(row[key])} {cost.name}"


def _path(plot: Plot, rows: Sequence[Values], x: str, y: str, hovers: list[str], chosen: list[bool]) -> Chart:
    xs, ys = [row[x] for row in rows], [row[y] for row in rows]
    plot.line(xs, ys, colour(0))
    if min(xs) > 0:
        plot.span(xs)
    for k, hover in enumerate(hovers):
        style = {"marker": "*", "s": 170, "zorder": 4} if chosen[k] else {"s": 22 if len(rows) < 30 else 8}
        plot.dots([xs[k]], [ys[k]], [hover], GOLD if chosen[k] else colour(0), **style)
    return plot.chart([Key("chosen", GOLD, "★")] * any(chosen))


def reliability_chart(bins: Sequence[Sequence[float]], source: str) -> Chart:
    """Return accuracy against confidence, from rows of mean confidence, accuracy and images."""
    plot = Plot("Reliability diagram: accuracy against confidence", source, "confidence", as_percent)
    confidences, accuracies, counts = zip(*bins, strict=True)
    plot.line([0, 1], [0, 1], MUTED, linestyle="--", linewidth=1)
    hovers = [f"{plural(n, 'image')}\n{right:.0%} right at a mean confidence of {sure:.0%}" for sure, right, n in bins]
    plot.dots(confidences, accuracies, hovers, colour(0), s=[10 + 110 * n / max(counts) for n in counts], alpha=0.85)
    return plot.chart([Key("larger for more images", colour(0)), Key("perfectly calibrated", MUTED, "╌")])
