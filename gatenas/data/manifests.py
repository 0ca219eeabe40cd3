"""Files that list images and their labels."""

import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from gatenas.data.columns import Row, read_rows
from gatenas.data.image_files import ImageFiles
from gatenas.data.locating import locate
from gatenas.data.options import DataOptions
from gatenas.data.source import SPLITS, Part, Source, split_mentioned, split_named
from gatenas.data.tables import NoLabels
from gatenas.errors import GatenasError
from gatenas.progress import say
from gatenas.text import plural


def read_manifest(manifest: Path, options: DataOptions) -> Source:
    """List the images of one manifest. Without a split column they are all for training."""
    return Source(str(manifest), as_parts(listed_images(manifest, options, manifest.parent), {}))


def listed_images(manifest: Path, options: DataOptions, root: Path, split: str | None = None) -> list[Row]:
    """Return the labelled rows, with their files found below `root`. `split` is for those that name none."""
    rows = [row._replace(split=split) if row.split is None else row for row in read_rows(manifest, options)]
    if not any(row.label for row in rows):
        raise NoLabels(f"{manifest} lists no labelled images. Add a row for each below the header.")
    rows = [_validated(row, manifest) for row in rows]
    if unlabelled := sum(not row.label for row in rows):
        say(f"Ignoring {plural(unlabelled, 'test image')} with no label in {manifest}.")
    folder = manifest.parent
    if options.image_folder and (chosen := folder / Path(options.image_folder).expanduser()).is_dir():
        if split in (None, "train") or split_mentioned(chosen.name) != "train":
            folder = root = chosen
    elif options.image_folder and not options.source:
        raise GatenasError(f"data.image_folder is {chosen}, which is not a folder. Write it relative to {folder}.")
    found = []
    for name in dict.fromkeys(row.split for row in rows):
        if own := [row for row in rows if row.split == name and row.label]:
            hint = name or split_mentioned(manifest.stem)
            paths = locate([row.path for row in own], [row.label for row in own], hint, folder, root)
            found += [row._replace(path=path) for row, path in zip(own, paths, strict=True)]
    found.sort(key=lambda row: (row.path, row.line))  # Sorting a manifest changes no split.
    _check_consistency(found, manifest)
    return found


def as_parts(rows: Sequence[Row], folders: Mapping[str, Path]) -> dict[str, Part]:
    """Group rows by split. One that names none goes by which of the split `folders` holds it, or else to training."""
    prefixes = {split: str(folder / "_")[:-1] for split, folder in folders.items()}
    by_split: dict[str, list[Row]] = {split: [] for split in SPLITS}
    for row in rows:
        inside = (split for split, prefix in prefixes.items() if row.path.startswith(prefix))
        by_split[row.split or next(inside, "train")].append(row)
    parts = {}
    for split, own in by_split.items():
        if own:
            groups = [row.group for row in own]
            photos = ImageFiles([row.path for row in own])
            parts[split] = Part(photos, [row.label for row in own], groups if any(groups) else None)
    return parts


def _validated(row: Row, manifest: Path) -> Row:
    where, split = f"{manifest}, line {row.line}", row.split and split_named(row.split)
    if not row.path:
        raise GatenasError(f"{where} has no path. Fill it in, or remove the row.")
    if not row.label and split != "test":
        raise GatenasError(f"{where} has no label for '{row.path}'. Fill it in, or remove the row.")
    if row.split is not None and not split:
        raise GatenasError(f"{where} has the split '{row.split}'. Write train, val or test.")
    label, group = (unicodedata.normalize("NFC", cell) for cell in (row.label, row.group))
    return Row(row.line, row.path.replace("\\", "/"), label, split, group)


def _check_consistency(rows: list[Row], manifest: Path) -> None:
    """Refuse rows that contradict each other, and remark on those that only look as if they do."""
    by_path: dict[str, Row] = {}
    for row in rows:
        if (other := by_path.setdefault(row.path, row)).label != row.label:
            raise GatenasError(
                f"{manifest} labels {row.path} '{other.label}' on line {other.line} and '{row.label}' on line "
                f"{row.line}. Give each image one label: gatenas does not learn multi-label data or boxes."
            )
    spellings: dict[str, str] = {}
    for label in sorted({row.label for row in rows}):
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        visible = "".join(char for char in plain if char.isprintable() and not char.isspace())
        if (spelling := spellings.setdefault(visible, label)) != label:
            say(f"{spelling!r} and {label!r} in {manifest} look like one label, but count as two classes.")
    in_train = {row.group for row in rows if row.group and row.split == "train"}
    if shared := in_train & {row.group for row in rows if row.split != "train"}:
        say(f"{manifest} puts {plural(len(shared), 'group')} in more than one split, which inflates scores.")
