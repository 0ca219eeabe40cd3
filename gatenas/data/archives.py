"""Zip and tar files, unpacked once into the cache."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from gatenas import files
from gatenas.data import cache
from gatenas.data.source import hash64
from gatenas.errors import GatenasError
from gatenas.progress import say
from gatenas.text import byte_size

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_FILES = 2_000_000
_READ_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


class Member(NamedTuple):
    """A file to unpack."""

    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


def unpack(archive: Path) -> Path:
    """Return a folder in the cache with the archive's regular files. Links and devices are left out."""
    members = _zip_members if archive.suffix.lower() == ".zip" else _tar_members
    return unpacked([archive], archive, partial(members, archive))


def unpacked(sources: list[Path], where: Path, members: Callable[[], Iterator[Member]]) -> Path:
    """Return a folder that holds `members`, which are written only if these source files are new or have changed."""
    states = [(str(path), (status := path.stat()).st_size, status.st_mtime_ns, status.st_ctime_ns) for path in sources]
    entry = cache.unpacked_entry(hash64(ascii(states).encode()))
    with cache.locked():
        if not cache.is_whole(entry):
            say(f"Unpacking {where} into the cache.")
            with files.new_folder(entry) as new:
                try:
                    _write(members(), new / where.name, where)
                except (*_READ_ERRORS, OSError) as error:
                    if getattr(error, "errno", None) and error.filename != str(where):  # type: ignore[union-attr]
                        raise  # It is the cache that failed.
                    raise GatenasError(
                        f"{where} cannot be unpacked ({error}). Unpack it yourself, or fetch it again."
                    ) from None
                cache.record_size(new)
            cache.trim(cache.limit_bytes(), in_use=entry)
        cache.mark_used(entry)
    return entry / where.name


def _write(members: Iterator[Member], folder: Path, where: Path) -> None:
    folder.mkdir()
    total = 0
    for count, member in enumerate(members, 1):
        _check_limits(where, total := total + member.size, count, member.size, folder)
        name = PureWindowsPath(member.name)  # It knows both separators, and drives.
        if name.anchor or ".." in name.parts:
            raise GatenasError(f"{where} holds '{member.name}', which lies outside it. Pack it with relative paths.")
        path = folder.joinpath(*name.parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        if source := member.open():
            with source, path.open("wb") as target:
                shutil.copyfileobj(source, target)


def _check_limits(where: Path, total: int, count: int, to_write: int, folder: Path) -> None:
    hint = "Unpack it yourself and give the folder"
    if count > MAX_FILES:
        raise GatenasError(f"{where} holds over {MAX_FILES:,} files, which is the limit. {hint}.")
    if total > (limit := cache.limit_bytes()):
        raise GatenasError(
            f"{where} unpacks to over the cache's {byte_size(limit)}. {hint}, or raise GATENAS_CACHE_GB."
        )
    if to_write > (free := shutil.disk_usage(folder).free):
        raise GatenasError(f"{where} does not fit in the {byte_size(free)} free at {files.cache_root()}. {hint}.")


def _zip_members(archive: Path) -> Iterator[Member]:
    with zipfile.ZipFile(archive, metadata_encoding="utf-8") as opened:
        infos = [info for info in opened.infolist() if not info.filename.endswith(("/", "\\"))]
        total = sum(info.file_size for info in infos)  # zipfile reads no more than these claim.
        _check_limits(archive, total, len(infos), total, files.cache_root())
        yield from (Member(info.filename, info.file_size, partial(opened.open, info)) for info in infos)


def _tar_members(archive: Path) -> Iterator[Member]:
    with tarfile.open(archive) as opened:
        yield from (Member(info.name, info.size, partial(opened.extractfile, info)) for info in opened if info.isfile())
