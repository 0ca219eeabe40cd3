"""Listing the pictures and folders on a disk, in sorted order and without the clutter that systems leave."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from PIL import Image

from gatenas.data.opening import formats
from gatenas.errors import GatenasError

_SYSTEM_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
_OTHER_SUFFIXES = {".mpo", ".heic", ".heif", ".avif", ".jxl", ".dcm"}
"""Pictures that Pillow may not read. They are listed so as to be reported, rather than passed over as clutter."""


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yield the pictures below `folder`, through every link that does not lead back up."""
    real = folder.resolve()
    if any(path.is_relative_to(real) for path in above):
        return
    for entry in _entries(folder):
        if _is_folder(entry):
            yield from walk(Path(entry), (*above, real))
        elif _is_picture(entry):
            yield entry.path


def subfolders(folder: Path) -> list[Path]:
    """Return the folders directly in `folder`."""
    return [Path(entry) for entry in _entries(folder) if _is_folder(entry)]


def loose_pictures(folder: Path) -> list[str]:
    """Return the pictures directly in `folder`."""
    return [entry.path for entry in _entries(folder) if not _is_folder(entry) and _is_picture(entry)]


def files_ending(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the files directly in `folder` that have one of these suffixes, in any letter case."""
    return [Path(entry) for entry in _entries(folder) if entry.name.lower().endswith(suffixes) and entry.is_file()]


def names_a_picture(name: str) -> bool:
    """Whether a name ends in a picture's suffix."""
    return name.lower().endswith(_picture_suffixes())


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [
                entry
                for entry in entries
                if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_FOLDERS
            ]
    except OSError as error:
        raise GatenasError(f"{folder} cannot be listed: {error.strerror}.") from None
    return sorted(kept, key=lambda entry: entry.name)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()  # Only the first survives a loop of links.


def _is_picture(entry: os.DirEntry[str]) -> bool:
    """A broken link counts, so that it is reported."""
    return names_a_picture(entry.name) and (entry.is_symlink() or entry.is_file())


@cache
def _picture_suffixes() -> tuple[str, ...]:
    readable = {suffix for suffix, name in Image.registered_extensions().items() if name in formats()}
    return (".jpg", ".png", *readable, *_OTHER_SUFFIXES)
