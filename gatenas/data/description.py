"""A data set as plain data: a summary, and a row for each image."""

from collections.abc import Iterator
from itertools import combinations
from typing import TypedDict

import numpy as np

from gatenas.data.images import Images, Twin
from gatenas.data.source import SPLITS, SkippedFile

COLUMNS = ("path", "label", "split", "copy_of", "left_out")


class Description(TypedDict):
    """A data set as plain data. Each dict of counts is by split."""

    name: str
    source: str | None
    fingerprint: str
    classes: list[str]
    splits: dict[str, int]
    counts: dict[str, list[int]]
    shape: list[int]
    imbalance: float
    skewed: bool
    levels: list[float] | None
    skipped: list[SkippedFile]
    leaked: dict[str, int]
    conflicts: int
    sizes: dict[str, list[int]]
    duplicates: dict[str, int]


def describe(images: Images) -> Description:
    """Return what `inspect` shows of a data set, as plain data."""
    splits = images.splits
    return {
        "name": images.name,
        "source": images.options.source,
        "fingerprint": images.fingerprint,
        "classes": list(images.classes),
        "splits": {name: len(split) for name, split in splits.items()},
        "counts": {
            name: np.bincount(split.labels, minlength=len(images.classes)).tolist() for name, split in splits.items()
        },
        "shape": list(images.shape),
        "imbalance": float(images.counts.max() / images.counts.min()),
        "skewed": images.skewed,
        "levels": list(images.options.levels) if images.options.levels else None,
        "skipped": images.skipped,
        "leaked": {name: len(split) for name, split in images.leaked.items()},
        "conflicts": len(images.conflicts),
        "sizes": images.original_sizes,
        "duplicates": _count_twins(images.twins),
    }


def _count_twins(twins: list[list[Twin]]) -> dict[str, int]:
    """Count the images that repeat another, and for each pair of splits, those of the later that the earlier has."""
    counts = {"copies": sum(len(copies) - 1 for copies in twins)}
    for earlier, later in combinations(SPLITS, 2):
        shared = (copies for copies in twins if any(twin.split == earlier for twin in copies))
        counts[f"{later}_in_{earlier}"] = sum(twin.split == later for copies in shared for twin in copies)
    return counts


def list_images(images: Images) -> Iterator[dict[str, str]]:
    """Yield every image, and then every file that could not be read. `left_out` gives the reason, if it is not used."""
    first_copy = {twin.path: copies[0].path for copies in images.twins for twin in copies[1:]}
    for splits, left_out in ((images.splits, ""), (images.leaked, "training has a copy")):
        for name, split in splits.items():
            for position, label in enumerate(split.labels):
                path = split.name(position)
                cells = (path, images.classes[label], name, first_copy.get(path, ""), left_out)
                yield dict(zip(COLUMNS, cells, strict=True))
    for file in images.skipped:
        yield {"path": file["path"], "left_out": file["reason"]}
