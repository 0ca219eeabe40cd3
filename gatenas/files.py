"""Reading YAML, and writing files and folders so that a crash leaves either the old or the new."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import platformdirs
import yaml

from gatenas.errors import GatenasError
from gatenas.text import csv_cell

MAX_YAML_BYTES = 2**20
PARTIAL = ".partial"
"""Ends the name of whatever is still being written."""
SET_ASIDE = f".old{PARTIAL}"
"""Ends the name of a folder while a new one takes its place."""


class _StrictLoader(yaml.SafeLoader):
    """Refuses repeated keys, which PyYAML drops silently, and aliases, which can expand without bound."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="write the value out: no aliases", problem_mark=self.get_mark())
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value).lower()) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        """Leave 010, 1:30 and 2024-01-02 as text, as YAML 1.2 does. PyYAML would read 8, 90 and a date."""
        is_text = kind is yaml.ScalarNode and re.match(r"[-+]?(0[\d_]|\d+:\d)|\d{4}-\d", value)
        return self.DEFAULT_SCALAR_TAG if is_text else super().resolve(kind, value, implicit)


class _NoAliasDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def parse_yaml(content: bytes | str, where: str) -> Any:
    """Parse YAML, or raise `GatenasError` naming `where` and the line."""
    try:
        return yaml.load(content, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise GatenasError(f"{where}{line} is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise GatenasError(f"{where} is not UTF-8 text ({str(error).splitlines()[0]}). Save it as UTF-8.") from None
    except (RecursionError, ValueError) as error:
        raise GatenasError(f"{where} is not valid YAML: {error}.") from None


def read_yaml(path: Path, max_bytes: int = MAX_YAML_BYTES) -> dict[str, Any]:
    """Read a YAML file of keys and values."""
    if not path.is_file():
        raise GatenasError(f"{path} is not a file.")
    if path.stat().st_size > max_bytes:
        raise GatenasError(f"{path} is over the limit of {max_bytes // 2**20} MiB for such a file.")
    content = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(content, dict | None):
        raise GatenasError(f"{path} must hold keys and values, as in 'architecture: {{width: 16}}'.")
    return content or {}


def require_no_checkpoint(path: Path) -> None:
    """Raise `GatenasError` that points to `import`, if `path` is a file of bare weights."""
    if path.suffix.lower() in (".pt", ".pth", ".ckpt", ".safetensors") and path.is_file():
        mend = f"Import it first: gatenas import {path} --arch timm:NAME --data DATA"
        if path.with_name("model.yaml").is_file():
            mend = f"Give its model's folder, {path.parent}."
        raise GatenasError(f"{path} is a checkpoint. {mend}")


def not_found(folder: Path, kind: str, file: str) -> GatenasError:
    """Return the error for a path that should be a `kind` of folder, and has no `file`."""
    require_no_checkpoint(folder)
    return GatenasError(f"{folder} is not {kind}: it {f'has no {file}' if folder.exists() else 'does not exist'}.")


def _partial(path: Path, ending: str = PARTIAL) -> Path:
    return path.with_name(f".{path.name}{ending}")


@contextmanager
def atomic(path: Path, text: bool = False) -> Iterator[Any]:
    """Yield an open file that takes the place of `path` once the block ends without error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial(path)
    try:
        with partial.open("w", encoding="utf-8", newline="") if text else partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write, as on a full disk, names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: bytes | str) -> None:
    """Write a file atomically."""
    with atomic(path) as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def write_yaml(path: Path, content: Mapping[str, Any], comment: str = "") -> None:
    """Write plain data as YAML, below an optional comment."""
    header = "".join(f"# {line}\n" for line in comment.splitlines())
    write(path, header + yaml.dump(dict(content), Dumper=_NoAliasDumper, sort_keys=False, allow_unicode=True))


def write_json(path: Path, content: Any) -> None:
    """Write plain data as JSON."""
    write(path, json.dumps(content, allow_nan=False) + "\n")


def csv_writer(file: TextIO) -> Callable[[Iterable[object]], None]:
    """Return a function that writes one row, with users' text kept as text."""
    writer = csv.writer(file, lineterminator="\n")
    return lambda cells: writer.writerow(map(csv_cell, cells))


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """Return rows as CSV."""
    file = io.StringIO()
    write_row = csv_writer(file)
    write_row(columns)
    for row in rows:
        write_row(map(row.get, columns))
    return file.getvalue()


def cache_root() -> Path:
    """Return $GATENAS_CACHE, or else the user's cache folder."""
    return Path(os.environ.get("GATENAS_CACHE") or platformdirs.user_cache_dir("gatenas")).expanduser().absolute()


def _receipt(path: Path) -> Path:
    """Return the empty file in the cache whose presence shows that `output` wrote exactly these contents."""
    with path.open("rb") as file:
        return cache_root() / "written" / hashlib.file_digest(file, "sha256").hexdigest()


def ensure_ours(path: Path, option: str = "--out", is_ours: Callable[[Path], bool] | None = None) -> None:
    """Raise `GatenasError` unless `path` is free, empty, or as `output` left it: a user's edits make it theirs.

    `is_ours` vouches for other files by their contents, such as those that gatenas wrote on another machine.
    `option` is the flag with which the user can choose another path, or "" if there is none.
    """
    if not path.exists():
        return
    if not (path.is_file() and (not path.stat().st_size or _receipt(path).exists() or (is_ours and is_ours(path)))):
        mend = f"Choose another {option}, or remove it" if option else "Rename or remove it"
        raise GatenasError(f"{path} already holds something else, which gatenas will not replace. {mend}.")


@contextmanager
def output(
    path: Path, option: str = "--out", is_ours: Callable[[Path], bool] | None = None, text: bool = False
) -> Iterator[Any]:
    """`atomic`, for a path that the user chose: only a file that passes `ensure_ours` is replaced."""
    ensure_ours(path, option, is_ours)
    with atomic(path, text) as file:
        yield file
        file.flush()
        with suppress(OSError):  # without a receipt the file is only refused the next time
            receipt = _receipt(_partial(path))
            receipt.parent.mkdir(parents=True, exist_ok=True)
            receipt.touch()


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` once the block ends without error.

    Until then `path` stays as it is. The swap takes two renames, and `recover_folder` undoes a kill between them.
    """
    path = path.resolve()
    recover_folder(path)
    partial, old = _partial(path), _partial(path, SET_ASIDE)
    partial.mkdir(parents=True)
    try:
        yield partial
        if path.exists():
            path.rename(old)
        partial.rename(path)
    finally:
        recover_folder(path)


def keep_users_files(old: Path, new: Path) -> None:
    """Copy into `new` the files of `old` that it has no version of, except those that are as `output` left them."""
    for path in old.rglob("*"):
        kept = new / path.relative_to(old)
        is_users = path.is_symlink() or (path.is_file() and not _receipt(path).exists())
        if is_users and not kept.exists() and not path.name.endswith(PARTIAL):
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, kept, follow_symlinks=False)


def recover_folder(path: Path) -> None:
    """Clear up after `new_folder`, putting the earlier folder back if the new one never took its place."""
    partial, old = _partial(path), _partial(path, SET_ASIDE)
    shutil.rmtree(partial, ignore_errors=True)
    if old.exists():
        old.rename(partial if path.exists() else path)  # renamed first, so that a half-deleted folder never comes back
        shutil.rmtree(partial, ignore_errors=True)
