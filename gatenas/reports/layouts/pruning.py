"""A prune."""

from collections import Counter

from gatenas.records import AlphaRow, CutRecord, ModelSummary, ModulesRow
from gatenas.reports.costs import milliseconds, runtime_name
from gatenas.reports.layouts.networks import model
from gatenas.reports.layouts.parts import Parts, module_table
from gatenas.reports.tables import Table
from gatenas.text import count, percent, plural

COST_NAMES = {"params": "parameters", "macs": "MACs", "latency": "latency", "ram": "RAM"}
MOST_ROWS = 8
FIGURES = ("Validation", "Parameters", "MACs", "Latency")


def pruned(result: ModelSummary) -> Parts:
    """A prune, with the whole trade-off."""
    record = result["pruning"]
    notes = []
    if record["tradeoff"]:
        yield module_table(record["modules"])
        rows = [(r["kept"], "-" if r["alpha"] is None else f"{r['alpha']:g}", *_figures(r)) for r in record["tradeoff"]]
        yield Table(("Kept", "Alpha", *FIGURES), rows)
    if cut := record.get("cut"):
        yield from _cut(cut)
        notes.append(
            f"Units and channels were scored against {COST_NAMES[cut['cost']]}. The table is before fine-tuning."
        )
    if record["tradeoff"] or cut:
        notes.append(f"Latency: {runtime_name(record['latency'])}.")
    yield "\n".join([*notes, record["words"]])
    if result["changed"]:
        yield from model(result)


def _figures(row: AlphaRow | ModulesRow) -> tuple[str, ...]:
    latency = milliseconds(timed) if (timed := row.get("latency_ms")) else "-"
    return percent(row["val_metric"]), count(row["params"]), count(row["macs"]), latency


def _short(path: str, several: bool) -> str:
    """Drop the part of a path that every layer shares."""
    return path if several else path.removeprefix("branches.0.")


def _cut(cut: CutRecord) -> Parts:
    several = any(not part["path"].startswith("branches.0.") for part in cut["parts"])
    gone = [part for part in cut["parts"] if part["after"] < part["before"]]
    shown = sorted(gone, key=lambda part: part["after"] / part["before"])[:MOST_ROWS]
    rows = [
        (
            _short(part["path"], several),
            "removed" if part["kind"] == "unit" else f"{part['before']} to {part['after']} channels",
        )
        for part in gone
        if part in shown
    ]
    if len(gone) > len(shown):
        rows.append((f"and {len(gone) - len(shown)} more", "smaller cuts, listed by --json"))
    if rows:
        yield Table(("Layer or unit", "Cut"), rows)
    if whole := cut["left_whole"]:
        first = {cause: _short(path, several) for path, cause in reversed(whole.items())}
        causes = [f"{plural(n, 'layer')} used by `{c}`, such as {first[c]}" for c, n in Counter(whole.values()).items()]
        yield f"Not pruned, since it could not be done safely: {'; '.join(causes)}."
    curve = [
        (f"{r['alpha']:.2g}", r["units"], r["channels"], f"{r['image_size']} px", *_figures(r), "chosen" * r["chosen"])
        for r in cut["curve"]
    ]
    yield Table(("Alpha", "Units cut", "Channels cut", "Image", *FIGURES, ""), curve)
