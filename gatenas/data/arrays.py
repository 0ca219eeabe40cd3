"""Data that is already pixels: arrays from Python, `.npz` files, and tables of pixels."""

import math
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatenas.data import sizing
from gatenas.data.decoding import conform
from gatenas.data.pixels import as_array, as_pixels, is_grey, pixel_hash
from gatenas.data.source import (
    SPLITS,
    Decoded,
    Part,
    PixelRule,
    Shape,
    Size,
    Source,
    sorted_names,
    split_named,
)
from gatenas.errors import GatenasError, suggest
from gatenas.progress import say
from gatenas.text import byte_size

KEYS = (*(f"{axis}_{split}" for split in SPLITS for axis in "xy"), "classes")
_AXES = {"x": "x", "images": "x", "y": "y", "labels": "y"}
MEMORY_SHARE = 0.5
"""The most of the machine's memory that a file's arrays may take once expanded."""
_READ_ERRORS = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


class ImageArray:
    """The images of one split, fetched only if they are needed."""

    def __init__(self, fetch: Callable[[], Any], count: int, where: str) -> None:
        self._fetch, self._count, self._where = fetch, count, where

    @cached_property
    def _pixels(self) -> NDArray[np.uint8]:
        images = as_pixels(self._fetch(), self._where)
        if len(images) != self._count:
            raise GatenasError(f"{self._where} has {len(images):,} images for {self._count:,} labels. Give one each.")
        return images

    def default_size(self) -> Size:
        return sizing.size_for_array(self._pixels.shape[1:3])

    def default_levels(self, rule: PixelRule) -> None:
        return None

    def decode(self, shape: Shape, rule: PixelRule) -> Decoded:
        channels = 1 if self._pixels.shape[-1] == 1 else shape[0]
        pixels = conform(self._pixels, (channels, *shape[1:]), self._where, rule)
        if all(map(is_grey, pixels)):
            pixels = pixels[..., :1]
        hashes = np.fromiter(map(pixel_hash, pixels), np.uint64, len(pixels))
        return Decoded(pixels, hashes, np.broadcast_to(self._pixels.shape[1:3], (len(pixels), 2)))


def read_arrays(arrays: Mapping[str, Any], where: str = "the data") -> Source:
    """Read a dict with the keys of an `.npz`."""
    given = {_canonical_key(key): value for key, value in arrays.items() if value is not None}
    return _source(given, given.__getitem__, where)


def read_npz(path: Path) -> Source:
    """Read an `.npz`, whose headers are checked before any array is expanded."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {_canonical_key(name.removesuffix(".npy")): name for name in archive.namelist()}
            size = sum(_expanded_size(archive, members[key], f"{key} in {path}") for key in KEYS if key in members)
    except _READ_ERRORS as error:
        raise GatenasError(f"{path} is not a valid .npz ({error}). Save it again with numpy.savez.") from None
    check_memory(size, path)

    def fetch(key: str) -> NDArray[Any]:
        try:
            with np.load(path, allow_pickle=False) as arrays:
                return arrays[members[key]]
        except _READ_ERRORS as error:
            raise GatenasError(f"{key} in {path} is damaged ({error}). Save it again with numpy.savez.") from None

    return _source(members, fetch, str(path))


def is_pixel_table(path: Path) -> bool:
    """Whether a CSV has a label and then a column for each pixel, as MNIST has on Kaggle."""
    with suppress(OSError), path.open("rb") as file:
        return bool(re.search(rb"label,(pixel\d+|1x1),", file.readline(64), re.IGNORECASE))
    return False


def read_pixel_table(path: Path) -> Source:
    """Read such a CSV of square grey images."""
    check_memory(path.stat().st_size, path)
    try:
        table = np.loadtxt(path, np.int16, delimiter=",", skiprows=1, ndmin=2, encoding="utf-8")
        side = math.isqrt(table.shape[1] - 1)
        pixels = table[:, 1:].reshape(len(table), side, side)
    except ValueError as error:
        raise GatenasError(f"{path} must have a number and a square image's pixels in each row: {error}") from None
    return read_arrays({"x_train": pixels, "y_train": table[:, 0]}, str(path))


def _canonical_key(key: str) -> str:
    """Return `x_train` for `X_train`, `train_x` or MedMNIST's `train_images`, and likewise for the rest."""
    words = str(key).lower().split("_")
    axes, splits = [_AXES[word] for word in words if word in _AXES], list(filter(None, map(split_named, words)))
    return f"{axes[0]}_{splits[0]}" if len(words) == 2 and axes and splits else key


def check_memory(size: int, path: Path) -> None:
    """Refuse a file whose arrays expand to `size` bytes, if that is too much for this machine."""
    import psutil

    if size > (limit := psutil.virtual_memory().total * MEMORY_SHARE):
        raise GatenasError(
            f"{path} expands to {byte_size(size)}, over the limit of half this machine's memory "
            f"({byte_size(limit)}). Save the images as files in class folders, which are read from disk as needed."
        )


def _expanded_size(archive: zipfile.ZipFile, member: str, where: str) -> int:
    with archive.open(member) as file:
        first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise GatenasError(
            f"{where} holds Python objects, which gatenas never unpickles. Save it as numbers, or with astype(str)."
        )
    return abs(math.prod(shape)) * max(dtype.itemsize, 1)


def _source(keys: Collection[str], fetch: Callable[[str], Any], where: str) -> Source:
    splits = [split for split in SPLITS if f"x_{split}" in keys or f"y_{split}" in keys]
    for key in (f"{axis}_{split}" for split in splits or ["train"] for axis in "xy"):
        if key not in keys:
            raise GatenasError(
                f"There is no {key} in {where}, which has: {', '.join(map(str, keys)) or 'nothing'}. "
                "It needs x_train and y_train, and may have x_val, y_val, x_test, y_test and classes."
            )
    for key in keys:
        if key not in KEYS:
            say(f"Ignoring '{key}' in {where}. {suggest(str(key), KEYS)}")
    labels = {split: _labels(fetch(f"y_{split}"), f"y_{split} in {where}") for split in splits}
    classes = _class_names(fetch("classes"), f"classes in {where}") if "classes" in keys else []
    names = _names_of_labels(labels[splits[0]], classes)
    parts = {}
    for split in splits:
        if classes and (unknown := sorted_names(set(labels[split]) - names.keys())):
            raise GatenasError(
                f"y_{split} in {where} has the label '{unknown[0]}', which is none of the {len(classes)} classes. "
                f"Number the labels from 0 to {len(classes) - 1}, or fix classes."
            )
        pictures = ImageArray(partial(fetch, f"x_{split}"), len(labels[split]), f"x_{split} in {where}")
        parts[split] = Part(pictures, [names.get(label, label) for label in labels[split]])
    return Source(where, parts, classes)


def _labels(values: Any, where: str) -> list[str]:
    labels = as_array(values, where)
    if labels.ndim == 0 or labels.shape[1:] not in ((), (1,)):
        raise GatenasError(f"{where} has shape {labels.shape}. Give one label for each image; if one-hot, use argmax.")
    if labels.dtype.kind == "f":
        if not ((np.abs(labels) < 2.0**53) & (labels == labels.round())).all():
            raise GatenasError(f"{where} has fractions or missing values. Labels must be whole numbers or text.")
        labels = labels.astype(np.int64)
    return _text(labels, where)


def _class_names(values: Any, where: str) -> list[str]:
    names = _text(as_array(values, where), where)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise GatenasError(f"{where} has '{repeated[0]}' twice. Give each class its own name.")
    return names


def _text(values: NDArray[Any], where: str) -> list[str]:
    try:
        return [value.decode() if isinstance(value, bytes) else str(value) for value in values.ravel().tolist()]
    except UnicodeDecodeError:
        raise GatenasError(f"{where} is not UTF-8 text. Save it as an array of str.") from None


def _names_of_labels(labels: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
    """Match labels to listed classes: as positions, else as the names themselves, else one to one in order."""
    used = sorted_names(labels)
    by_position = {str(position): name for position, name in enumerate(classes)}
    if by_position.keys() >= set(used):
        return by_position
    if set(classes) >= set(used):
        return {name: name for name in classes}
    if len(used) == len(classes) and all(label.removeprefix("-").isdecimal() for label in used):
        return dict(zip(sorted(used, key=int), classes, strict=True))
    return by_position if all(map(str.isdecimal, used)) else {name: name for name in classes}
