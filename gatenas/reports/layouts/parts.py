"""Pieces that several layouts share."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gatenas.records import LatencySource, LayerRow, ModelMetrics, ModelSummary, ModuleRow, Settings
from gatenas.reports.costs import COSTS, precision, runtime_name
from gatenas.reports.tables import Table
from gatenas.text import count, percent, plural

Values = Mapping[str, Any]
"""A record whose keys are looked up by name, or one that has no type of its own."""
Parts = Iterator[Table | str]


def facts_table(facts: Mapping[str, object]) -> Table:
    """Names and values, without those that are empty."""
    return Table(("", ""), [(name, value) for name, value in facts.items() if value])


def with_interval(value: float | None, interval: list[float] | None, where: str = "") -> str | None:
    """Write `91.20% on 500 images (95% CI 88.40% to 93.37%)`."""
    bounds = f" (95% CI {percent(interval[0])} to {percent(interval[1])})" if interval else ""
    return None if value is None else percent(value) + where + bounds


def key_list(keys: Values) -> str:
    """Write `a: 1, b: 2`."""
    return ", ".join(f"{key}: {value}" for key, value in keys.items())


def report_line(folder: str) -> str:
    """Say where a run's page is."""
    return f"Report: {Path(folder) / 'report.html'}"


def layer_table(layers: Sequence[LayerRow]) -> Table:
    """Each layer's output and cost."""
    rows = [
        (row["layer"], row["type"], " x ".join(map(str, row["output"])), f"{row['params']:,}", f"{row['macs']:,}")
        for row in layers
    ]
    return Table(("Layer", "Type", "Output", "Parameters", "MACs"), rows)


def with_duplicates(model: ModelMetrics) -> str:
    """Test accuracy as published benchmarks count it."""
    counted = f"counting {plural(model['test_twins'], 'test image')} with a copy in training"
    return f"{percent(model['test_accuracy_with_twins'])}, {counted}"


def model_facts(model: ModelSummary, latency: LatencySource | None = None, limits: Settings | None = None) -> Table:
    """What a model scores, and then what it costs."""
    figures: Values = model
    worst_case_limits = {} if model["early_exit"] else limits or {}

    def scored(split: str, interval: list[float] | None = None) -> str | None:
        images = f" on {plural(n, 'image')}" if (n := figures.get(f"{split}_images")) else ""
        return with_interval(figures.get(f"{split}_accuracy"), interval, images)

    def costs(**units: str) -> str:
        known = ((COSTS[key], figures[key], unit) for key, unit in units.items() if figures.get(key))
        return ", ".join(
            f"{cost.write(value)}{unit}{cost.limit_note(worst_case_limits)}" for cost, value, unit in known
        )

    mean = f" at worst, {count(model['mean_macs'])} on average" if model["early_exit"] else ""
    balanced = model["metric"] == "balanced_accuracy"
    timed, memory = costs(latency_ms=""), costs(size_bytes=" file", peak_ram_bytes=" peak RAM")
    return facts_table(
        {
            "Network": model["label"],
            "Test accuracy": scored("test", model.get("test_interval")),
            "  in float32": with_interval(model.get("float_test_accuracy"), None),
            "  with duplicates": model.get("test_twins") and with_duplicates(model),
            "  balanced": balanced and with_interval(model.get("test_metric"), model.get("test_metric_interval")),
            "Validation accuracy": f"{scored('val')}"
            + (f"; balanced {percent(model['val_metric'])}" if balanced else ""),
            "Cost": costs(params=" parameters", macs=" MACs") + mean,
            "Latency": timed and timed + (f"; {runtime_name(latency)}" if latency else ""),
            "Memory": memory and f"{memory}, in {precision(model)}",
        }
    )


def module_table(rows: list[ModuleRow]) -> Table:
    """Each module's gate, and whether it was kept."""
    cells = [(r["module"], f"{r['mean_w']:.3f}", f"{r['score']:.3f}", "kept" if r["kept"] else "removed") for r in rows]
    return Table(("Module", "Mean gate", "Score", "Result"), cells)


def path(result: Values) -> Parts:
    """A file that was written."""
    yield result["path"]
