"""`run.json` and the lock, by which a folder belongs to one command, one set of settings and one process."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from gatenas.errors import GatenasError
from gatenas.files import PARTIAL, SET_ASIDE, recover_folder, write_json

FORMAT = 2
MARKER = "run.json"
SPARE = ".run.json"
"""A copy. Nothing else ties the stored jobs to their data, so without either they could not be used again."""
LOCK = ".lock"


@dataclass(frozen=True)
class _Marker:
    format: int
    kind: str
    identity: Mapping[str, Any]


def _read_marker(path: Path) -> _Marker | None:
    try:
        stored = json.loads(path.read_bytes())
        return _Marker(int(stored["format"]), stored["kind"], stored["identity"])
    except (FileNotFoundError, IsADirectoryError, ValueError, KeyError, TypeError):
        return None


def _is_unused(folder: Path) -> bool:
    return all(path.name in (LOCK, SPARE) or path.name.endswith(PARTIAL) for path in folder.glob("*"))


def _stored_marker(folder: Path) -> _Marker | None:
    return None if _is_unused(folder) else _read_marker(folder / MARKER) or _read_marker(folder / SPARE)


def _difference(stored: Any, wanted: Any, key: str = "") -> str | None:
    """Describe the first difference. A setting that is newer than the folder matches as long as it is off."""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        keys = [k for k in stored | wanted if k in stored or wanted[k]]
        found = (_difference(stored.get(k), wanted.get(k), f"{key}.{k}".lstrip(".")) for k in keys)
        return next(filter(None, found), None)
    if stored == wanted:
        return None
    before, now = ("not set" if value is None else f"{value!r:.60}" for value in (stored, wanted))
    return "the images differ" if key == "data" else f"{key} was {before}, and is now {now}"


def check_folder(folder: Path, kind: str, identity: Mapping[str, Any] | None = None) -> None:
    """Raise `GatenasError` unless `folder` is new, empty, or holds a `kind` with this identity."""
    mend = "Choose another --out, or remove it."
    if folder.exists() and not folder.is_dir():
        raise GatenasError(f"{folder} is a file. {mend}")
    if _is_unused(folder):
        return
    if not (stored := _stored_marker(folder)):
        raise GatenasError(f"{folder} already holds something else: it has no {MARKER} that gatenas can read. {mend}")
    if stored.format > FORMAT:
        raise GatenasError(
            f"{folder} has run format {stored.format}, and this gatenas reads {FORMAT}. Upgrade gatenas."
        )
    if stored.kind != kind:
        raise GatenasError(f"{folder} holds the results of `{stored.kind}`. {mend}")
    if identity is not None and (difference := _difference(stored.identity, json.loads(json.dumps(identity)))):
        raise GatenasError(f"{folder} holds an earlier `{kind}` with other data or settings: {difference}. {mend}")


@contextmanager
def claim(folder: Path, kind: str, identity: Mapping[str, Any]) -> Iterator[None]:
    """Hold `folder` for this process. If the block fails before it has stored anything, nothing is left behind."""
    check_folder(folder, kind, identity)
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise GatenasError(f"Another gatenas is working in {folder}. Wait for it, or choose another --out.") from None
    try:
        check_folder(folder, kind, identity)
        stored = _stored_marker(folder)
        # A folder keeps the format that it began with, which also says how its images were split.
        marker = _Marker(stored.format if stored else FORMAT, kind, json.loads(json.dumps(identity)))
        for name in (MARKER, SPARE):
            if _read_marker(folder / name) != marker:
                write_json(folder / name, asdict(marker))
        for old in folder.glob(f".*{SET_ASIDE}"):
            recover_folder(folder / old.name[1:].removesuffix(SET_ASIDE))
        yield
    finally:
        lock.release()
        if {path.name for path in folder.glob("*")} <= {MARKER, SPARE, LOCK}:
            for path in folder.glob("*"):
                path.unlink()
            with suppress(OSError):
                for path in created:
                    path.rmdir()
