"""Picture files, decoded once into the cache and memory-mapped from there."""

import functools
import json
import math
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from zipfile import BadZipFile

import numpy as np
import PIL
from numpy.typing import NDArray

from gatenas import files
from gatenas.data import cache, levels, sizing
from gatenas.data.decoding import RESIZE_RULE, Picture, Unreadable, measure
from gatenas.data.parallel import FILES_PER_PROCESS, in_processes, read_many, try_read
from gatenas.data.pixels import check_disk_space, is_grey, pixel_hash
from gatenas.data.source import Decoded, PixelRule, Shape, Size, SkippedFile, hash64
from gatenas.progress import Status, say, show

_VERSION = hash64(f"2 {PIL.__version__} {RESIZE_RULE}".encode())
"""Changes with whatever else decides the pixels, or their layout on disk."""
_RECORD = np.dtype([("stamp", np.uint64), ("hash", np.uint64), ("size", np.int64, 2)])
_WRITTEN = np.dtype([("row", np.int64), ("hash", np.uint64), ("size", np.int64, 2), ("grey", bool)])
_PIXELS, _INDEX = "pixels.u8", "index.npz"
_REUSED_ENTRIES = 8
"""How many recent entries are searched for files that are already decoded."""
_BLOCK_PIXELS = 2**20
_SHOW_SECONDS = 0.25


@dataclass(frozen=True)
class ImageFiles:
    """The files of one split."""

    paths: Sequence[str]

    def default_size(self) -> Size:
        sizes = []
        for position in sizing.sample_positions(len(self.paths)):
            with suppress(Unreadable):  # Decoding will report it.
                sizes.append(measure(self.paths[position]))
        return sizing.size_for_photos(sizes or [(1, 1)])

    def default_levels(self, rule: PixelRule) -> tuple[float, float] | None:
        return levels.default_levels(self.paths, rule.bands)

    def decode(self, shape: Shape, rule: PixelRule) -> Decoded:
        salt = hash64(f"{_VERSION} {rule}".encode())
        stamps = np.fromiter((_stamp(path, salt) for path in self.paths), np.uint64, len(self.paths))
        folder = cache.entry(shape, hash64(stamps.tobytes()))
        limit = cache.limit_bytes()
        if not (entry := _open(folder, shape)):
            with cache.locked():
                entry = _open(folder, shape) or _write(folder, self.paths, stamps, shape, rule)
                cache.trim(limit, in_use=Path(self.paths[0]))
            if not folder.exists():
                say("These images do not fit in the cache, so they are decoded every time. Raise GATENAS_CACHE_GB.")
        cache.mark_used(folder)
        skipped = {row: SkippedFile(path=self.paths[row], reason=reason) for row, reason in entry.reasons.items()}
        return Decoded(entry.pixels, entry.index["hash"], entry.index["size"], skipped, self.paths)


@dataclass(frozen=True)
class _Entry:
    pixels: NDArray[np.uint8]
    index: NDArray[np.void]
    reasons: dict[int, str]
    """Why each blank row could not be read."""


def _stamp(path: str, salt: int) -> int:
    """Hash what changes when a file does. Tools that restore the modified time cannot restore the changed time."""
    try:
        status = os.stat(path)  # noqa: PTH116 - building a Path costs more than the call
        state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    except (OSError, ValueError):
        state = None
    return hash64(ascii((salt, path, state)).encode())


def _open(folder: Path, shape: Shape) -> _Entry | None:
    """Map an entry, unless it is absent or damaged: the index has checksums, and notes when the pixels were written."""
    try:
        with np.load(folder / _INDEX) as stored:
            index, notes = stored["index"], json.loads(stored["notes"].item())
        if (folder / _PIXELS).stat().st_mtime_ns != notes["written"]:
            return None
        pixels = np.memmap(folder / _PIXELS, np.uint8, "r", shape=(len(index), *shape[1:], notes["channels"]))
        return _Entry(pixels, index, {int(row): reason for row, reason in notes["reasons"].items()})
    except (OSError, EOFError, ValueError, KeyError, RuntimeError, BadZipFile):
        return None


def _write(folder: Path, paths: Sequence[str], stamps: NDArray[np.uint64], shape: Shape, rule: PixelRule) -> _Entry:
    check_disk_space(folder.parent, size := len(paths) * math.prod(shape))
    with files.new_folder(folder) as partial:
        # Written, not mapped: memory stays flat, and a full disk is an error rather than a signal.
        with (target := partial / _PIXELS).open("wb") as file:
            file.truncate(size)
            written, reasons = _fill(file, paths, stamps, shape, rule)
            channels = 1 if written["grey"].all() else shape[0]
            if channels < shape[0]:
                _keep_one_channel(target, shape[0])
            os.fsync(file.fileno())
        index = np.zeros(len(paths), _RECORD)
        index["stamp"] = stamps
        for field in ("hash", "size"):
            index[field][written["row"]] = written[field]
        notes = {"channels": channels, "reasons": reasons, "written": target.stat().st_mtime_ns}
        np.savez(partial / _INDEX, index=index, notes=json.dumps(notes).encode())
    if not (entry := _open(folder, shape)):
        raise OSError("what was just written cannot be read back")
    return entry


def _fill(
    file: BinaryIO, paths: Sequence[str], stamps: NDArray[np.uint64], shape: Shape, rule: PixelRule
) -> tuple[NDArray[np.void], dict[int, str]]:
    """Write each picture at its row. Return a `_WRITTEN` record of each, and why the other rows could not be read."""
    written, reasons = [_write_rows(file.name, _cached_pictures(stamps, shape))], dict[int, str]()

    def missing() -> list[int]:
        return np.delete(np.arange(len(paths)), np.concatenate(written)["row"]).tolist()

    def read_here(rows: list[int]) -> Iterator[tuple[int, Picture]]:
        for row, (_, picture) in zip(rows, read_many((paths[row] for row in rows), shape, rule), strict=True):
            progress.advance(1)
            if isinstance(picture, Unreadable):
                reasons[row] = picture.reason
            else:
                yield row, picture

    progress = _Progress(len(wanted := [(row, paths[row]) for row in missing()]))
    for chunks in in_processes(functools.partial(_decode_rows, file.name, shape, rule), wanted):
        written += chunks
        if progress.advance(sum(map(len, chunks))):
            os.fsync(file.fileno())  # The disk then works while the workers do, rather than after them.
    # What a worker could not read is tried again, since only this process has the user's Pillow plugins.
    written.append(_write_rows(file.name, read_here(missing())))
    return np.concatenate(written), reasons


def _cached_pictures(stamps: NDArray[np.uint64], shape: Shape) -> Iterator[tuple[int, Picture]]:
    """Yield the row and picture of each file that a recent entry holds."""
    found = np.zeros(len(stamps), bool)
    for entry in filter(None, (_open(folder, shape) for folder in cache.entries(shape)[:_REUSED_ENTRIES])):
        _, ours, theirs = np.intersect1d(stamps, entry.index["stamp"], return_indices=True)
        usable = ~found[ours] & ~np.isin(theirs, list(entry.reasons))
        found[ours[usable]] = True
        for row, old in sorted(zip(ours[usable].tolist(), theirs[usable].tolist(), strict=True)):
            yield row, (np.broadcast_to(entry.pixels[old], (*shape[1:], shape[0])), entry.index["size"][old])


def _decode_rows(target: str, shape: Shape, rule: PixelRule, chunk: Sequence[tuple[int, str]]) -> NDArray[np.void]:
    """In a worker, write the readable files of a chunk. Their pixels never cross a pipe."""
    read = ((row, try_read(path, shape, rule)[1]) for row, path in chunk)
    return _write_rows(target, ((row, picture) for row, picture in read if not isinstance(picture, Unreadable)))


def _write_rows(target: str, pictures: Iterable[tuple[int, Picture]]) -> NDArray[np.void]:
    def records(file: BinaryIO) -> Iterator[tuple[int, int, Size, bool]]:
        for row, (pixels, size) in pictures:
            file.seek(row * pixels.size)
            file.write(pixels.tobytes())
            yield row, pixel_hash(pixels), size, is_grey(pixels)

    with Path(target).open("r+b") as file:
        return np.fromiter(records(file), _WRITTEN)


class _Progress:
    """Shows how many files are decoded, a few times a second. The live view works out the time left."""

    def __init__(self, total: int) -> None:
        self.total, self.done, self.shown = total, 0, time.monotonic()
        if total >= FILES_PER_PROCESS:
            self._show()

    def advance(self, count: int) -> bool:
        """Count more files, and return whether it was time to show them."""
        self.done += count
        if due := time.monotonic() - self.shown > _SHOW_SECONDS:
            self._show()
        return due

    def _show(self) -> None:
        show(Status("Decoding images", self.done / self.total, detail=f"{self.done:,} of {self.total:,}"))
        self.shown = time.monotonic()


def _keep_one_channel(path: Path, channels: int) -> None:
    """Shrink a file of grey pixels in place. The writer never overtakes the reader."""
    with path.open("rb") as reader, path.open("r+b") as writer:
        while block := reader.read(_BLOCK_PIXELS * channels):
            writer.write(block[::channels])
        writer.truncate()
