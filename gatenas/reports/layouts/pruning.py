"""A prune."""

from collections import Counter

from gatenas.records import AlphaRow, CutRecord, ModelSummary, ModulesRow
from gatenas.reports.costs import milliseconds
from gatenas.reports.layouts.networks import model
from gatenas.reports.layouts.parts import Parts, module_table
from gatenas.reports.tables import Table
from gatenas.text import count, percent, plural

FIGURES = ("Validation", "Parameters", "MACs", "Latency")


def pruned(result: ModelSummary) -> Parts:
    """The trade-off before any fine-tuning, what was removed, and the smaller model."""
    record, cut = result["pruning"], result["pruning"].get("cut")
    if record["tradeoff"]:
        yield module_table(record["modules"])
        rows = [(r["kept"], "-" if r["alpha"] is None else f"{r['alpha']:g}", *_figures(r)) for r in record["tradeoff"]]
        yield Table(("Kept", "Alpha", *FIGURES), rows)
    if cut:
        yield _curve(cut)
    notes = ["The figures above are before any fine-tuning." if record["tradeoff"] or cut else "", record["words"]]
    yield "\n".join(filter(None, [*notes, _left_whole(cut["left_whole"]) if cut else ""]))
    if result["changed"]:
        yield from model(result, record.get("latency"))


def _figures(row: AlphaRow | ModulesRow) -> tuple[str, ...]:
    latency = milliseconds(timed) if (timed := row.get("latency_ms")) else "-"
    return percent(row["val_metric"]), count(row["params"]), count(row["macs"]), latency


def _curve(cut: CutRecord) -> Table:
    rows = [
        (f"{r['alpha']:.2g}", r["units"], r["channels"], f"{r['image_size']} px", *_figures(r), "chosen" * r["chosen"])
        for r in cut["curve"]
    ]
    return Table(("Alpha", "Units cut", "Channels cut", "Image", *FIGURES, ""), rows)


def _left_whole(causes: dict[str, str]) -> str:
    first = {cause: path.removeprefix("branches.0.") for path, cause in reversed(causes.items())}
    groups = [f"{plural(n, 'layer')} used by `{c}`, such as {first[c]}" for c, n in Counter(causes.values()).items()]
    return f"Not pruned, since it could not be done safely: {'; '.join(groups)}." if groups else ""
