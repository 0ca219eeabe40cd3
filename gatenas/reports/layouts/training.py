"""What `train` made."""

from gatenas.records import ClassScore, ContinuedRecord, ModelSummary
from gatenas.reports.layouts.comparison import margin_sentence
from gatenas.reports.layouts.networks import model
from gatenas.reports.layouts.parts import Parts
from gatenas.reports.tables import Table
from gatenas.text import percent

MOST_ROWS = 30


def trained(result: ModelSummary) -> Parts:
    """A trained model, after its comparison with the model that it was fine-tuned from, if any."""
    if continued := result.get("continued"):
        yield from _against_previous(continued)
    yield from model(result)


def _change(row: ClassScore) -> float | None:
    return None if row["before"] is None or row["after"] is None else 100 * (row["after"] - row["before"])


def _against_previous(continued: ContinuedRecord) -> Parts:
    rows, added, lines = continued["classes"], set(continued["added"]), []
    if len(rows) > MOST_ROWS:
        lines.append(f"Of {len(rows)} classes, these are the new ones and those that lost most. --json has them all.")
        rows = sorted(rows, key=lambda row: (row["name"] not in added, _change(row) or 0))[:MOST_ROWS]
    cells = [
        (
            row["name"],
            row["images"],
            "new class" if row["name"] in added else percent(row["before"]),
            percent(row["after"]),
            "" if (change := _change(row)) is None else f"{change:+.1f}",
        )
        for row in rows
    ]
    yield Table(("Class", f"{continued['split'].capitalize()} images", "Old model", "New model", "Change"), cells)
    if continued["margin"]:
        before, after = percent(continued["before"]), percent(continued["after"])
        scope = "Choosing only among the classes that both know" if added or continued["removed"] else "Overall"
        lines.append(f"{scope}: {before} before, {after} now.")
        lines.append(margin_sentence(continued["margin"], "The new model", "the old one", continued["split"]))
    else:
        lines.append("The two models have no class in common, so they cannot be compared.")
    if continued["removed"]:
        lines.append(f"Classes removed: {', '.join(continued['removed'])}.")
    yield "\n".join(lines)
