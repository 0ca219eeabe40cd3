"""The way in: DATA of any kind becomes `Images` to train on, a `Split` to score, or a description."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from gatenas.data import archives, assembly, manifests, parquet, tables
from gatenas.data.arrays import is_pixel_table, read_arrays, read_npz, read_pixel_table
from gatenas.data.datasets import read_dataset
from gatenas.data.folders import read_folder
from gatenas.data.idx import idx_files, read_idx
from gatenas.data.images import Images, Split
from gatenas.data.membership import EarlierSplit
from gatenas.data.named import NAMED, read_named
from gatenas.data.options import SAMPLE, DataOptions
from gatenas.data.source import PixelRule, Shape, Source
from gatenas.data.walking import files_ending, walk
from gatenas.errors import GatenasError, suggest

if TYPE_CHECKING:
    from torch.utils.data import Dataset

Data: TypeAlias = "str | os.PathLike[str] | tuple[Any, Any] | Mapping[str, Any] | Dataset[Any] | Images | None"

SAMPLE_FILE = Path(__file__).parent / "sample" / "fashion-mnist.npz"
_NAMES = {name.replace("-", ""): name for name in (SAMPLE, *NAMED)}
FROM_PYTHON = "(given from Python)"
"""Stands for such a source in a stored config, where no source at all would mean the sample."""
_DEFAULTS = DataOptions()


class HeldOut(NamedTuple):
    """The images of some DATA that are best to score a model on."""

    split: str
    """`train` if DATA has no other."""
    images: Split
    source: str


def load(data: Data = None, options: DataOptions = _DEFAULTS, earlier: EarlierSplit | None = None) -> Images:
    """Read, decode and split DATA, or raise `GatenasError`.

    `data` is a path (an image folder, an archive, a manifest, an `.npz`, Parquet or IDX files), a data set's name, an
    `(images, labels)` pair, a dict with the keys of an `.npz`, or a torch `Dataset`. None stands for
    `options.source`, and failing that for the sample. The images that an `earlier` model met stay in their splits.
    """
    if isinstance(data, Images):
        return data
    source, address = _read(data, options)
    if root := _root(options):
        options = options.changed(root=str(root))
    return assembly.for_training(source, _short_name(address), options.changed(source=address), earlier)


def load_for_scoring(data: Data, classes: Sequence[str], shape: Shape, options: DataOptions = _DEFAULTS) -> HeldOut:
    """Return DATA's own test split, else its own validation split, else all of it, for a model to score.

    The images are brought to `shape` (C, H, W), and the labels are matched by name to positions in `classes`.
    """
    if isinstance(data, Images):
        name, held_out = list(data.splits.items())[-1]
        data = {f"x_{name}": held_out.take(slice(None)), f"y_{name}": [data.classes[k] for k in held_out.labels]}
    source, address = _read(data, options.changed(size=shape[1:]), classes)
    return HeldOut(*assembly.for_scoring(source, classes, shape, PixelRule.of(options)), address or "the given images")


def data_name(data: Data, options: DataOptions = _DEFAULTS) -> str:
    """Return the `name` that `load` will give DATA, without reading it."""
    if isinstance(data, Images):
        return data.name
    if data is None:
        return _short_name(_locate(options.source or SAMPLE, prefer_name=True))
    return _short_name(_locate(os.fspath(data), prefer_name=False) if isinstance(data, str | os.PathLike) else None)


def default_size(data: Data, options: DataOptions = _DEFAULTS) -> tuple[int, int] | None:
    """Return the size that `load` would give DATA's training images, without decoding them."""
    parts = {} if isinstance(data, Images) else _read(data, options)[0].parts
    return parts["train"].pictures.default_size() if "train" in parts else None


def _read(data: Any, options: DataOptions, classes: Sequence[str] = ()) -> tuple[Source, str | None]:
    """Return the listing of `data`, and the name or absolute path that finds it again."""
    if data is None:
        # A stored source is a name or an absolute path, so here no file of the same name may stand in for it.
        return _read_address(options.source or SAMPLE, options, classes, prefer_name=True)
    if isinstance(data, str | os.PathLike):
        return _read_address(os.fspath(data), options, classes, prefer_name=False)
    if isinstance(data, Mapping):
        return read_arrays(data), None
    if isinstance(data, tuple | list) and len(data) == 2:
        return read_arrays({"x_train": data[0], "y_train": data[1]}), None
    if (torch := sys.modules.get("torch")) and isinstance(data, torch.utils.data.Dataset):
        return read_dataset(data, options.size, PixelRule.of(options)), None
    raise GatenasError(
        f"DATA cannot be a {type(data).__name__}. Give a path, a data set's name, a pair (images, labels), "
        "a dict with x_train and y_train, or a torch Dataset."
    )


def _read_address(address: str, options: DataOptions, classes: Sequence[str], prefer_name: bool) -> tuple[Source, str]:
    found = _locate(address, prefer_name)
    if isinstance(found, Path):
        if options.source in (address, str(found)):  # Readers take a source to mean: these were set for other data.
            options = options.changed(source=None)
        return _read_path(found, options, classes), str(found)
    return read_npz(SAMPLE_FILE) if found == SAMPLE else read_named(found, _root(options)), found


def _locate(address: str, prefer_name: bool) -> str | Path:
    """Return the name of a known data set, or an absolute path."""
    if address == FROM_PYTHON:
        raise GatenasError("These settings were used on images given from Python. Give the same DATA again.")
    exists = bool(address) and os.path.exists(os.path.expanduser(address))  # noqa: PTH110, PTH111 - these never raise
    name = _NAMES.get(re.sub("[-_]", "", address.lower()))
    if name and (prefer_name or not exists):
        return name
    if not exists:
        hint = "" if re.search(r"[./\\]", address) else f" {suggest(address, _NAMES.values())}"
        raise GatenasError(f"'{address}' is not a file, a folder or a data set's name.{hint}")
    # A linked manifest is not followed: its paths are relative to where the user sees it.
    path = Path(address).expanduser()
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _read_path(path: Path, options: DataOptions, classes: Sequence[str]) -> Source:
    if path.is_dir() and idx_files(path):
        return read_idx(path)
    if path.is_dir() and any(walk(path)):
        return read_folder(path, options, classes)
    if shards := parquet.parquet_files(path):
        return replace(manifests.read_manifest(parquet.unpack_parquet(path, shards), options), where=str(path))
    if path.is_dir():
        packed = files_ending(path, (".npz", *archives.SUFFIXES, *tables.SUFFIXES[:2]))
        hint = f"Give {packed[0]} as DATA, or unpack any archives." if packed else "Check the path."
        raise GatenasError(f"{path} has no images in it. {hint}")
    if path.name.lower().endswith(archives.SUFFIXES):
        return replace(_read_path(archives.unpack(path), options, classes), where=str(path))
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.suffix.lower() in tables.SUFFIXES:
        return read_pixel_table(path) if is_pixel_table(path) else manifests.read_manifest(path, options)
    raise GatenasError(
        f"{path} is not a folder, a zip or tar, a manifest, Parquet or an .npz. Unpack it, or save a sheet as CSV."
    )


def _root(options: DataOptions) -> Path | None:
    return Path(options.root).expanduser().resolve() if options.root else None


def _short_name(address: str | Path | None) -> str:
    return re.sub(r"[^\w-]+", "-", Path(address or "arrays").stem.removesuffix(".tar")).strip("-")[:60] or "images"
