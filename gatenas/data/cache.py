"""The folder of decoded images: where it is, how large it may grow, and how entries come and go."""

import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict

from gatenas.errors import GatenasError
from gatenas.files import PARTIAL, cache_root
from gatenas.progress import say

DEFAULT_LIMIT_GB = 30
_UNPACKED, _SIZE = "unpacked", ".size"
_ENTRY = rf"(\d+x\d+x\d+|{_UNPACKED})-[0-9a-f]{{16}}"
_LEFTOVER = rf"\.{_ENTRY}(\.old)?{re.escape(PARTIAL)}"


def limit_bytes() -> int:
    """Return the cap on decoded images, which $GATENAS_CACHE_GB sets."""
    setting = os.environ.get("GATENAS_CACHE_GB") or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if 0 <= (size := float(setting) * 1e9) < math.inf:
            return round(size)
    raise GatenasError(f"GATENAS_CACHE_GB is '{setting}'. Set it to a number of gigabytes, such as 30 or 0.5.")


class Usage(TypedDict):
    """Where the cache is, and how full."""

    path: str
    bytes: int
    limit_bytes: int
    entries: int


def usage() -> Usage:
    """Measure the cache's entries. Downloads do not count."""
    found = entries()
    return Usage(path=str(cache_root()), bytes=sum(map(_size, found)), limit_bytes=limit_bytes(), entries=len(found))


def clear() -> int:
    """Remove all decoded images and return the bytes freed. Downloads, and runs under way, are unharmed."""
    if not _folder().is_dir():
        return 0
    with locked():
        return trim(0)


def entry(shape: tuple[int, int, int], key: int) -> Path:
    """Return the folder for the images of this key, decoded to this shape."""
    return _folder() / f"{'x'.join(map(str, shape))}-{key:016x}"


def unpacked_entry(key: int) -> Path:
    """Return the folder for the files of the archive with this key."""
    return _folder() / f"{_UNPACKED}-{key:016x}"


def record_size(folder: Path) -> None:
    """Note the size of an entry of many files, which would be slow to measure at each trim."""
    (folder / _SIZE).write_text(str(_measure(folder)))


def is_whole(folder: Path) -> bool:
    """Whether an entry is there, and still has the size that `record_size` noted."""
    return (folder / _SIZE).is_file() and _size(folder) == _measure(folder) > 0


def entries(shape: tuple[int, int, int] | None = None) -> list[Path]:
    """Return the entries, or those of one shape, the most recently used first."""
    prefix = f"{'x'.join(map(str, shape))}-" if shape else ""
    return sorted((path for path in _named(_ENTRY) if path.name.startswith(prefix)), key=_last_used, reverse=True)


def mark_used(path: Path) -> None:
    """Put an entry last in line for eviction."""
    with suppress(OSError):  # A read-only cache still serves.
        os.utime(path)


@contextmanager
def locked() -> Iterator[None]:
    """Be the only process that changes the cache. Reading takes no lock, since entries appear whole."""
    from filelock import FileLock, Timeout

    lock = FileLock(_folder() / ".lock")
    try:
        _folder().mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            say("Waiting for another gatenas process to finish decoding its images.")
            lock.acquire()
        yield
    except OSError as error:
        raise GatenasError(
            f"The cache at {cache_root()} cannot be written: {error.strerror or error}. "
            "Set GATENAS_CACHE to another folder."
        ) from None
    finally:
        lock.release()


def trim(limit: int, in_use: Path | None = None) -> int:
    """Under the lock, evict the least recently used entries down to `limit` bytes, and return the bytes freed.

    What a killed process left half written goes too. Pixels that are mapped stay readable until they are let go.
    The entry that holds the path `in_use` stays.
    """
    evicted, kept = _named(_LEFTOVER), 0
    for path in entries():
        if kept + (size := _size(path)) <= limit or (in_use and in_use.is_relative_to(path)):
            kept += size
        else:
            evicted.append(path)
    freed = sum(map(_size, evicted))
    for path in evicted:
        shutil.rmtree(path, ignore_errors=True)
    return freed - sum(map(_size, evicted))


def _folder() -> Path:
    return cache_root() / "decoded"


def _named(pattern: str) -> list[Path]:
    return [path for path in _folder().glob("*") if re.fullmatch(pattern, path.name)]


def _last_used(path: Path) -> int:
    with suppress(OSError):  # Another process may evict it meanwhile.
        return path.stat().st_mtime_ns
    return 0


def _size(path: Path) -> int:
    with suppress(OSError, ValueError):
        return int((path / _SIZE).read_text())
    return _measure(path)


def _measure(path: Path) -> int:
    with suppress(OSError):
        found = (Path(folder, name) for folder, _, names in os.walk(path) for name in names if name != _SIZE)
        return sum(file.stat().st_size for file in found)
    return 0
