"""Labelled images, decoded and split: what every other part of the package works on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gatenas.data.options import DataOptions, StoredSplit
from gatenas.data.pixels import pixel_hash
from gatenas.data.source import SkippedFile

PHOTO_SIDE = 64
SKEWED_RATIO = 3
"""Classes count as skewed when the largest has this many times the images of the smallest."""


@dataclass(frozen=True)
class Split:
    """Some rows of a block of pixels, with their labels."""

    pixels: NDArray[np.uint8]
    """N x H x W x C. Splits may share it, and it may be memory-mapped and read-only."""
    rows: NDArray[np.int64]
    labels: NDArray[np.int64]
    """One class index for each of `rows`."""
    files: Sequence[str] | None = field(default=None, repr=False)
    """The file behind each row of `pixels`, unless the data is arrays."""
    hashes: NDArray[np.uint64] | None = None
    """A hash of each row of `pixels`, where it is known already."""
    array: str = "x"
    """What the user calls `pixels`, if the data is arrays."""

    @cached_property
    def paths(self) -> list[str] | None:
        """The file of each image, in the order of `labels`, or None for arrays."""
        return None if self.files is None else [self.files[row] for row in self.rows]

    @cached_property
    def image_hashes(self) -> NDArray[np.uint64]:
        """A hash of each image's pixels, in the order of `labels`."""
        if self.hashes is None:
            return np.array([pixel_hash(self.pixels[row]) for row in self.rows], np.uint64)
        return self.hashes[self.rows]

    def name(self, position: int) -> str:
        """Return an image's path, or for arrays its place, as in `x_train[12]`."""
        row = self.rows[position]
        return f"{self.array}[{row}]" if self.files is None else self.files[row]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: slice | NDArray[np.int64]) -> NDArray[np.uint8]:
        """Copy out the images at these positions of the split."""
        return np.ascontiguousarray(self.pixels[self.rows[positions]])

    def select(self, positions: NDArray[np.int64] | NDArray[np.bool_]) -> "Split":
        """Return the images at these positions, or under this mask, without copying their pixels."""
        return replace(self, rows=self.rows[positions], labels=self.labels[positions])

    def subset(self, size: int | None) -> "Split":
        """Return at most `size` images, the same ones on every call, with the classes in proportion."""
        if size is None or size >= len(self):
            return self
        by_class = np.argsort(self.labels, kind="stable")
        chosen = np.sort(by_class[np.linspace(0, len(self) - 1, size).round().astype(np.int64)])
        return self.select(chosen)


class Twin(NamedTuple):
    """An image of which the data holds an exact or a near copy."""

    path: str
    """For arrays, its place, as in `x_train[12]`."""
    label: str
    split: str
    row: int
    """Its row in the `pixels` of that split, or of `Images.leaked[split]`."""
    leaked: bool
    """Whether it was left out of validation or test, because training has a copy."""


@dataclass(frozen=True)
class Images:
    """A data set, ready to train on."""

    name: str
    """A short name, safe in a path."""
    options: DataOptions
    """Loads the same images and splits again. `source` is absolute, or None for arrays given from Python."""
    fingerprint: str
    """Changes when any image, label, class name or split does."""
    classes: tuple[str, ...]
    train: Split
    val: Split
    test: Split | None
    families: NDArray[np.int64]
    """For each training image, a number that it shares with its near copies and its group: keep these in one fold."""
    leaked: dict[str, Split] = field(default_factory=dict)
    """The images left out of the data's own `val` and `test` splits, because training has copies of them."""
    twins: list[list[Twin]] = field(default_factory=list)
    """Each set of two or more copies of one picture, in whichever splits."""
    inherited: StoredSplit | None = None
    """The split of the model that these images go on from."""
    skipped: list[SkippedFile] = field(default_factory=list)
    original_sizes: dict[str, list[int]] = field(default_factory=dict)
    """The height and width of the `smallest`, `median` and `largest` image before resizing."""

    @property
    def splits(self) -> dict[str, Split]:
        """`train`, `val` and, if there is one, `test`."""
        return {"train": self.train, "val": self.val} | ({"test": self.test} if self.test else {})

    @property
    def given_splits(self) -> list[str]:
        """The held-out splits that the data came with. The others were drawn from its training images."""
        return [name for name, split in self.splits.items() if split.array != self.train.array]

    @property
    def conflicts(self) -> list[list[Twin]]:
        """The sets of copies that have more than one label."""
        return [copies for copies in self.twins if len({twin.label for twin in copies}) > 1]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Channels, height and width."""
        _, height, width, channels = self.train.pixels.shape
        return channels, height, width

    @property
    def are_photos(self) -> bool:
        """Whether the images are in colour and large enough for ImageNet weights to be likely to help."""
        channels, height, width = self.shape
        return channels == 3 and height * width >= PHOTO_SIDE**2

    @property
    def counts(self) -> NDArray[np.int64]:
        """Training images in each class."""
        return np.bincount(self.train.labels, minlength=len(self.classes))

    @property
    def skewed(self) -> bool:
        """Whether the classes differ enough in size that plain accuracy would mislead."""
        return bool(self.counts.max() >= SKEWED_RATIO * self.counts.min())
