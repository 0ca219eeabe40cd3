"""Which columns of a manifest hold the path, the label, the split and the group."""

from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gatenas.data.options import DataOptions
from gatenas.data.source import SPLITS
from gatenas.data.tables import NoLabels, Table, heading, read_table
from gatenas.errors import GatenasError, suggest
from gatenas.progress import say

HEADINGS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image", "imagefile", "imagename", "img", "fname"),
    "label": ("label", "labels", "classname", "class", "category", "target"),
    "split": ("split", "subset"),
    "group": ("group", "groupid"),
}
"""The usual headings of each column, best first, without case, spaces or punctuation."""
OTHER_HEADINGS = {
    "path": ("imgpath", "imgname", "filepaths", "imageid", "imgid", "idcode", "fileid", "id"),
    "label": ("labelname", "classid", "labelid", "categoryid", "species", "breed", "diagnosis", "dx"),
}
"""Used only where a manifest has none of the usual ones."""
SOURCE_HEADINGS = ("patientid", "subjectid", "lesionid", "videoid")
"""Such a column makes the groups, if it leaves one for each split in the average class. It may be the class itself."""
_NEVER_LABELS = ("", "unnamed0", "index", *SOURCE_HEADINGS)


class Row(NamedTuple):
    """One image of a manifest. Cells that it lacks are empty, and `split` is None if there is no such column."""

    line: int
    path: str
    label: str
    split: str | None = None
    group: str = ""


def read_rows(manifest: Path, options: DataOptions) -> list[Row]:
    """Return a manifest's rows as they are written, or raise `NoLabels`."""
    named = {kind: getattr(options, f"{kind}_column", None) for kind in HEADINGS}
    known = {kind: {*HEADINGS[kind], *OTHER_HEADINGS[kind], heading(named[kind] or kind)} for kind in ("path", "label")}
    table = read_table(manifest, known["path"], known["label"])
    columns = {}
    for kind, name in named.items():
        if name and heading(name) in map(heading, table.header):
            columns[kind] = _position(table, heading(name), manifest)
        elif name and not options.source:  # With a source, they are a model's settings, made for another manifest.
            raise NoLabels(f"{manifest} has no column '{name}'. {suggest(name, table.header)}")
    for kind in HEADINGS:
        if kind not in columns and (position := _find_column(table, kind, columns, manifest)) is not None:
            columns[kind] = position
    if "path" not in columns:
        raise NoLabels(f"{manifest} has no column of paths. Name it, as in --set data.path_column=NAME.")
    labels = {} if "label" in columns else _labels_without_a_heading(table, columns, manifest)
    rows = [
        Row(line, **{"label": labels.get(line, "")} | {kind: cells[position] for kind, position in columns.items()})
        for line, cells in table.rows.items()
    ]
    return rows if "group" in columns or options.format == 1 else _grouped_by_source(rows, table)


def _grouped_by_source(rows: list[Row], table: Table) -> list[Row]:
    headings = list(map(heading, table.header))
    for position in (headings.index(name) for name in SOURCE_HEADINGS if name in headings):
        grouped = [row._replace(group=table.rows[row.line][position]) for row in rows]
        if len({(row.label, row.group) for row in grouped}) >= len(SPLITS) * len({row.label for row in rows}):
            say(f"Images with the same {table.header[position]} stay on one side of each split that gatenas makes.")
            return grouped
    return rows


def _position(table: Table, wanted: str, manifest: Path) -> int:
    headings = list(map(heading, table.header))
    if headings.count(wanted) > 1:
        raise GatenasError(
            f"{manifest} has two '{table.header[headings.index(wanted)]}' columns. Remove or rename one."
        )
    return headings.index(wanted)


def _find_column(table: Table, kind: str, taken: dict[str, int], manifest: Path) -> int | None:
    free = {heading(cell) for position, cell in enumerate(table.header) if position not in taken.values()}
    usual = [name for name in HEADINGS[kind] if name in free]
    if not (found := usual or [name for name in OTHER_HEADINGS.get(kind, ()) if name in free]):
        return None
    if not usual and kind == "label" and len(found) > 1:
        return None
    position = _position(table, found[0], manifest)
    if len(usual) > 1:
        say(f"Several columns of {manifest} could hold the {kind}. Using '{table.header[position]}'.")
    return position


def _labels_without_a_heading(table: Table, taken: dict[str, int], manifest: Path) -> dict[int, str]:
    """Return each line's label from the one column left, from one-hot columns, or for a bare list from its folder."""
    if table.header == ["path"]:
        return {line: PurePosixPath(cells[0]).parent.name for line, cells in table.rows.items()}
    others = [
        k for k, cell in enumerate(table.header) if k not in taken.values() and heading(cell) not in _NEVER_LABELS
    ]
    if len(others) == 1:
        say(f"Labels come from the column '{table.header[others[0]]}' of {manifest}.")
        return {line: cells[others[0]] for line, cells in table.rows.items()}
    if not others:
        raise NoLabels(f"{manifest} has no column of labels. Add one with the heading 'label'.")
    one_hot = [
        k for k in others if 2 * sum(_parse_bit(cells[k]) is None for cells in table.rows.values()) <= len(table.rows)
    ]
    hint = f"Name the column of labels, as in --set data.label_column={table.header[others[0]]}"
    if len(one_hot) < 2 or 2 * len(one_hot) <= len(others):
        names = ", ".join(table.header[k] for k in others[:12]) + ", ..." * (len(others) > 12)
        raise NoLabels(f"Any of these columns of {manifest} could hold the labels: {names}. {hint}.")
    labels = {}
    for line, cells in table.rows.items():
        if odd := [k for k in one_hot if _parse_bit(cells[k]) is None]:
            raise GatenasError(
                f"{manifest}, line {line} has {cells[odd[0]]!r} under '{table.header[odd[0]]}', where one-hot labels "
                f"need 0 or 1. Fix the cell. {hint}, if they are not one-hot."
            )
        marked = [table.header[k] for k in one_hot if _parse_bit(cells[k])]
        if len(marked) > 1:
            raise GatenasError(
                f"{manifest}, line {line} marks both '{marked[0]}' and '{marked[1]}'. That is multi-label data, and "
                f"gatenas gives each image one class. To learn one column as yes or no, use "
                f"--set data.label_column={marked[0]}."
            )
        labels[line] = "".join(marked)
    return labels


@lru_cache(256)
def _parse_bit(cell: str) -> bool | None:
    """Read 0 or 1 as spreadsheets write them: `1.0`, `1,0`, `1e+00`, `TRUE`, or an empty cell for 0."""
    try:
        number = float({"": "0", "false": "0", "true": "1"}.get(cell.lower(), cell).replace(",", "."))
    except ValueError:
        return None
    return bool(number) if number in (0, 1) else None
