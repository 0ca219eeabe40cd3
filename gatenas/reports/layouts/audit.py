"""An audit."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from pathlib import Path
from typing import TYPE_CHECKING

from gatenas.reports.layouts.parts import Parts, Values, report_line
from gatenas.reports.tables import Table
from gatenas.text import plural

if TYPE_CHECKING:
    from gatenas.experiments.audit import AuditSummary, Copy

CSV = "audit.csv"
SHOWN_ROWS = 10
COLUMNS = ("finding", "path", "split", "label", "suggested", "score", "likely", "set", "reason")


def likely(rows: Sequence[Values]) -> list[Values]:
    """The suspects or outliers that pass their threshold."""
    return [row for row in rows if row["likely"]]


def verdict(result: AuditSummary) -> str:
    """What was found, in a sentence."""
    counts: dict[tuple[str, str], Sized] = {
        ("picture", " in more than one split"): result["leaks"],
        ("picture", " under more than one label"): result["conflicts"],
        ("likely wrong label", ""): likely(result["suspects"]),
        ("outlier", ""): likely(result["outliers"]),
        ("unreadable file", ""): result["skipped"],
    }
    found = [f"{len(rows):,} {noun}{'s' * (len(rows) > 1)}{rest}" for (noun, rest), rows in counts.items() if rows]
    listed = " and ".join(filter(None, [", ".join(found[:-1]), *found[-1:]])) or "nothing that is likely to be wrong"
    return f"Found {listed} in {result['images']:,} images."


def method(result: AuditSummary) -> str:
    """How far the check of the labels can be trusted."""
    sentences = []
    if result["agreement"] is not None:
        model = result["model"] if result["pretrained"] else "features that use no pretrained weights and find less"
        sentences.append(
            f"Labels were checked by a linear probe on {model}. Out of sample, it agrees with "
            f"{result['agreement']:.1%} of them."
        )
    if names := result["unchecked"]:
        more = f" and {len(names) - 5:,} more" if names[5:] else ""
        sentences.append(f"Not checked, with too few distinct pictures to compare: {', '.join(names[:5])}{more}.")
    return " ".join(sentences)


def other_copies(result: AuditSummary) -> list[list[Copy]]:
    """The sets of copies that have one split and one label."""
    return [same for same in result["copies"] if len({(row["split"], row["label"]) for row in same}) == 1]


def short_path(result: AuditSummary, path: str) -> str:
    """A path as seen from the data's own folder. A file unpacked from an archive is named by its place in that."""
    parts, source = Path(path).parts, Path(result["data"]["source"] or "")
    if source.name in parts and source.is_file():
        return str(Path(*parts[parts.index(source.name) :]))
    return str(Path(path).relative_to(root)) if (root := _root(result)) and Path(path).is_relative_to(root) else path


def _root(result: AuditSummary) -> Path | None:
    source = Path(result["data"]["source"] or "")
    if not source.is_absolute() or source.suffix == ".npz":
        return None
    return source.parent if source.is_file() else source


def paths_note(result: AuditSummary) -> str:
    """Where the short paths start."""
    return f"Paths are under {root}." if (root := _root(result)) else ""


def findings_table(result: AuditSummary) -> Table:
    """Every finding, as in `audit.csv`. The images of one picture share a `set`."""
    numbers = {paths[0]: number for number, paths in enumerate(result["twins"], 1)}
    sets = {"leak": result["leaks"], "conflict": result["conflicts"], "copy": other_copies(result)}
    rows = [
        {**row, "finding": finding, "set": numbers[same[0]["path"]]}
        for finding, found in sets.items()
        for same in found
        for row in same
    ]
    singles: dict[str, Sequence[Values]] = {
        "suspect": result["suspects"],
        "outlier": result["outliers"],
        "unreadable": result["skipped"],
    }
    rows += [{**row, "finding": finding} for finding, found in singles.items() for row in found]
    return Table(COLUMNS, [[row.get(column) for column in COLUMNS] for row in rows])


def audit(result: AuditSummary) -> Parts:
    """The worst of each kind of finding."""

    def section(title: str, columns: tuple[str, ...], rows: Sequence[Values]) -> Parts:
        if rows:
            yield f"{title}{f' ({SHOWN_ROWS} of {len(rows):,} rows)' if rows[SHOWN_ROWS:] else ''}:"
            cells = [{**row, "path": short_path(result, row["path"])} for row in rows[:SHOWN_ROWS]]
            yield Table([name.capitalize() for name in columns], [[row[name] for name in columns] for row in cells])

    def flat(sets: list[list[Copy]]) -> list[Values]:
        return [{**row, "picture": number} for number, same in enumerate(sets, 1) for row in same]

    def scored(rows: Sequence[Values], form: str) -> list[Values]:
        return [{**row, "score": format(row["score"], form)} for row in likely(rows)]

    image = ("path", "split", "label")
    yield from section("In more than one split", ("picture", *image), flat(result["leaks"]))
    yield from section("Under more than one label", ("picture", *image), flat(result["conflicts"]))
    yield from section("Likely wrong labels", (*image, "suggested", "score"), scored(result["suspects"], ".2f"))
    yield from section("Outliers", (*image, "reason", "score"), scored(result["outliers"], ".1f"))
    yield from section("Unreadable", ("path", "reason"), result["skipped"])
    doubtful, repeats = len(result["suspects"]) - len(likely(result["suspects"])), len(other_copies(result))
    milder = [plural(n, noun) for n, noun in ((doubtful, "doubtful label"), (repeats, "repeated picture")) if n]
    also = f"The report and the CSV also have {' and '.join(milder)}." if milder else ""
    yield "\n".join(filter(None, [verdict(result), method(result), also, paths_note(result)]))
    yield f"{report_line(result['path'])}\nCSV:    {Path(result['path']) / CSV}"
