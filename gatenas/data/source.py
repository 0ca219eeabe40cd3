"""What every reader returns: labelled pictures that are listed, but neither decoded nor split yet."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypedDict

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from gatenas.data.options import DataOptions

Shape = tuple[int, int, int]
"""Channels, height and width."""
Size = tuple[int, int]
"""Height and width."""

SPLITS = ("train", "val", "test")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class PixelRule(NamedTuple):
    """The data options that decide how a picture becomes a model's input, apart from its shape."""

    levels: tuple[float, float] | None = None
    bands: tuple[int, ...] | None = None
    resize: int | None = None
    interpolation: str | None = None
    format: int | None = None

    @classmethod
    def of(cls, options: "DataOptions | PixelRule | None") -> "PixelRule":
        return cls(*(getattr(options, name) for name in cls._fields)) if options else cls()


class SkippedFile(TypedDict):
    """A file that could not be read."""

    path: str
    reason: str


@dataclass(frozen=True)
class Decoded:
    """Pictures at one size, a row for each."""

    pixels: NDArray[np.uint8]
    """N x H x W x C, where C is 1 if every picture is grey."""
    hashes: NDArray[np.uint64]
    """Equal for exact copies."""
    sizes: NDArray[np.int64]
    """N x 2: the height and width before resizing."""
    skipped: dict[int, SkippedFile] = field(default_factory=dict)
    """By row. Those rows are blank."""
    files: Sequence[str] | None = None


class ImageReader(Protocol):
    """Files, or an array."""

    def default_size(self) -> Size:
        """Return the size to train at when the user gives none."""

    def default_levels(self, rule: PixelRule) -> tuple[float, float] | None:
        """Return the values to make black and white when the user gives none, if any picture has over 8 bits."""

    def decode(self, shape: Shape, rule: PixelRule) -> Decoded:
        """Bring every picture to `shape`."""


@dataclass(frozen=True)
class Part:
    """One of the splits that the data came with."""

    pictures: ImageReader
    labels: Sequence[str]
    groups: Sequence[str] | None = None
    """Pictures of one group stay on one side of a split. The empty name is no group."""


@dataclass(frozen=True)
class Source:
    """A data set as the user has it."""

    where: str
    """What messages call it."""
    parts: dict[str, Part]
    """By split. Data that comes without splits is all `train`."""
    classes: Sequence[str] = ()
    """The classes in order, where the data lists them apart from its labels."""


def split_named(word: str) -> str | None:
    """Return the split that a word such as `Validation` stands for, if any."""
    return _SPLIT_WORDS.get(word.strip().lower())


def split_mentioned(name: str) -> str | None:
    """Return the one split that a name such as `seg_train`, `Test set` or `trainLabels` mentions, if any."""
    mentioned = {split_named(word) for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)} - {None}
    return mentioned.pop() if len(mentioned) == 1 else None


def sorted_names(names: Iterable[str]) -> list[str]:
    """Return the distinct names sorted, whole numbers by value."""
    return sorted(set(names), key=lambda name: (0, len(name), name) if name.isdecimal() else (1, 0, name))


def hash64(content: bytes) -> int:
    """Return a hash that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())
