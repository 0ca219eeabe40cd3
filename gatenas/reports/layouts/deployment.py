"""Predictions and exports."""

from gatenas.reports.costs import milliseconds
from gatenas.reports.layouts.parts import Parts, Values, facts_table
from gatenas.reports.tables import Table
from gatenas.text import byte_size, percent, plural


def answer(row: Values) -> str:
    """One image's likeliest labels."""
    labels = ", ".join(f"{choice['label']} {choice['probability']:.1%}" for choice in row["top"])
    return labels + " (unsure)" * row["unsure"]


def predictions(result: Values) -> Parts:
    """Labels for files."""
    yield Table(("Image", "Label"), [(row["path"], answer(row)) for row in result["predictions"]])


def exported(result: Values) -> Parts:
    """Config files, or a checked model file."""
    if result["format"] == "config":
        yield "\n".join(result["files"])
        return
    method = f", {result['int8_method']}" if result["int8"] else ""
    lacking = ", ".join(result.get("not_on_microcontrollers", ()))
    runtime = f"{result['runtime']}, {result['processor']}, {plural(result['threads'], 'thread')}"
    yield facts_table(
        {
            "Size": f"{byte_size(result['bytes'])} ({result['precision']}{method})",
            "Peak RAM": byte_size(result["peak_ram_bytes"]),
            "Latency": f"{milliseconds(result['latency_ms'])} ({runtime})",
            "Accuracy": f"{percent(result['accuracy'])} on {plural(result['images'], 'validation image')} "
            f"(PyTorch in float32: {percent(result['torch_accuracy'])})",
            "Agreement": f"{percent(result['agreement'])} of them get PyTorch's label",
            "Calibration": f"error {100 * result['calibration_error']:.1f} points; "
            f"unsure under a confidence of {result['unsure_below']:.0%}",
            "Input": _input(result),
            "Left in float": result["int8"] and ", ".join(result.get("float_operators", ())),
            "LiteRT Micro": "operators" in result and (f"lacks {lacking}" if lacking else "has every operator"),
        }
    )
    yield f"Wrote {result['path']}"


def _input(result: Values) -> str:
    channels, height, width = result["input_size"]
    if result["format"] != "litert":
        return f"{channels} x {height} x {width} (CHW), float32 in 0..1"
    return f"{height} x {width} x {channels} (HWC), " + (
        "int8: each pixel - 128" if result["int8"] else "float32 in 0..1"
    )
