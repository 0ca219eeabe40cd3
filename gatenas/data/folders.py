"""Folders of pictures, with or without splits, labelled by class folders, by manifests or by file names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from gatenas.data import manifests, tables
from gatenas.data.columns import Row
from gatenas.data.image_files import ImageFiles
from gatenas.data.options import DataOptions
from gatenas.data.source import SPLITS, Part, Source, sorted_names, split_mentioned, split_named
from gatenas.data.walking import files_ending, loose_pictures, subfolders, walk
from gatenas.errors import GatenasError
from gatenas.progress import say
from gatenas.text import plural

_LAYOUT = "Put the images of each class in a folder named after it, or list them in a CSV of path and label."
_IMAGES = r"(jpe?g|png)?(images?|imgs?)|jpe?g|png|photos|pictures|data"
_CONTAINER = re.compile(rf"(^|[\W_])({_IMAGES}|part|batch|all|unknown|unlabell?ed)($|[\W_\d])", re.IGNORECASE)
"""In the name of a folder that holds images of any class."""
_UNLABELLED = re.compile(rf"(test|testing|unlabell?ed)[\W_]?({_IMAGES}|set|\d)?", re.IGNORECASE)
_ANNOTATIONS = re.compile(r"annotations?|masks?|labels|segmentations?", re.IGNORECASE)
_CLASS_THEN_NUMBER = re.compile(
    r"(?!(?:img|dsc|pxl|image|photo|frame)\w?[\W_])([^\W\d]\D*?)[\W_]+\d+\)?", re.IGNORECASE
)
"""As in `cat.12` and `great_pyrenees_3`, but not a camera's `IMG_0012`."""


def image_files(paths: Iterable[str | Path]) -> Iterator[Path]:
    """Yield the given files, and in sorted order the pictures at any depth of the given folders.

    A path that is no folder is yielded whatever it is, so that decoding it reports what is wrong.
    """
    for path in map(Path, paths):
        yield from map(Path, walk(path)) if path.is_dir() else [path]


def read_folder(root: Path, options: DataOptions, known: Collection[str] = ()) -> Source:
    """List a data set's folder. `known` has a model's classes, if it is to be scored.

    A split is labelled by its class folders, or failing those by a manifest, or failing that by its files' names.
    """
    filled = [folder for folder in subfolders(root) if any(walk(folder, (root.resolve(),)))]
    splits, not_classes = _split_folders(root, filled, options)
    by_class = {split: _pictures_by_class(folder, not_classes) for split, folder in splits.items()}
    parts = {split: _part(pictures) for split, pictures in by_class.items() if any(pictures.values())}
    trainable = "train" in parts and len(set(parts["train"].labels)) > 1
    unsure = {split: folder for split, folder in splits.items() if _are_containers(by_class[split], known)}
    if trainable and options.format == 1:
        unsure = {}
    listed, problem = _from_manifests(root, filled, splits, unsure, options) if unsure else ({}, None)
    if "train" not in listed and (inner := _wrapped(filled, known)) and not loose_pictures(root):
        return read_folder(inner, options, known)
    for split in SPLITS:
        if split in listed and (split in unsure or split not in parts):
            parts[split] = listed[split]
        elif split in unsure and (named := _labelled_by_name(unsure[split])):
            parts[split] = named
        elif split in parts:
            _warn_of_unused(splits[split])
    if "train" in splits and ("train" not in parts or (problem and "train" in unsure and not trainable)):
        raise problem or GatenasError(f"{splits['train']} has no class folders with images in them. {_LAYOUT}")
    for folder in filled:
        if not (root in splits.values() or folder in splits.values() or listed):
            say(f"Ignoring {folder}: it is not the train, val or test folder.")

    classes = set(known or (parts["train"].labels if "train" in parts else ()))
    for split in ("val", "test"):
        if split in splits and split not in parts:
            why = f"it has no class folders, and no manifest gives its labels. {problem or ''}"
            say(f"Ignoring {splits[split]}: {why.strip()}")
        guessed = split in parts and (split in unsure or split not in splits)
        if guessed and classes and (reason := _label_problem(parts[split], classes, split)):
            say(f"Ignoring {splits.get(split, f'the {split} split of {root}')}: {reason}.")
            del parts[split]
    if not parts:
        raise problem or GatenasError(f"{root} has no class folders with images in them. {_LAYOUT}")
    return Source(str(root), parts, () if "train" in unsure else list(by_class.get("train", ())))


def _split_folders(root: Path, folders: list[Path], options: DataOptions) -> tuple[dict[str, Path], list[Path]]:
    """Return the folder of each split, which for training may be `root`, and those in `root` that are no classes."""
    named = {split: [path for path in folders if split_mentioned(path.name) == split] for split in SPLITS}
    candidates = [path for found in named.values() for path in found]
    rest = {path.name for path in folders if path not in candidates}
    if sum(map(bool, named.values())) > 1:
        are_splits = not rest or any(map(subfolders, candidates))
    else:  # One class may well be called `train`.
        are_splits = len(rest) <= 1 and any(subfolders(path) and not loose_pictures(path) for path in candidates)
    splits = {"train": root}
    if len(rest) > 1 and not named["train"] and options.format != 1:  # Held-out folders beside the class folders.
        for split, found in named.items():
            for path in found:
                if _UNLABELLED.fullmatch(path.name) or rest & {inner.name for inner in subfolders(path)}:
                    splits[split] = path
    if len(splits) > 1 or not are_splits:
        return splits, list(splits.values())[1:]
    splits = {}
    for split, found in named.items():
        if len(found := [path for path in found if split_named(path.name)] or found) > 1:
            raise GatenasError(f"Both {found[0]} and {found[1]} look like the {split} split. Move or rename one.")
        splits |= {split: found[0]} if found else {}
    return splits, []


def _class_folders(folder: Path, others: Collection[Path]) -> list[Path]:
    folders = [path for path in subfolders(folder) if path not in others]
    wrapper = len(folders) == 1 and (folders[0].name == folder.name or split_mentioned(folder.name))
    if wrapper and (folders[0].name == folder.name or _CONTAINER.search(folders[0].name)):
        return subfolders(folders[0]) or folders  # As in seg_train/seg_train/forest, or train/images/forest.
    return folders


def _pictures_by_class(folder: Path, others: Collection[Path]) -> dict[str, list[str]]:
    pictures: dict[str, list[str]] = {}
    for path in _class_folders(folder, others):
        # macOS spells accents as two characters, where a manifest or another system has one.
        pictures.setdefault(unicodedata.normalize("NFC", path.name), []).extend(walk(path, (path.parent.resolve(),)))
    return {name: pictures[name] for name in sorted_names(pictures)}


def _part(pictures: dict[str, list[str]]) -> Part:
    labels = [name for name, paths in pictures.items() for _ in paths]
    return Part(ImageFiles([path for paths in pictures.values() for path in paths]), labels)


def _are_containers(pictures: dict[str, list[str]], known: Collection[str]) -> bool:
    """Whether there are no class folders, or half of them have names such as `images` or `train_part1`."""
    names = [name for name, paths in pictures.items() if paths]
    generic = [name for name in names if name not in known and (_CONTAINER.search(name) or split_mentioned(name))]
    return 2 * len(generic) >= len(names)


def _wrapped(folders: list[Path], known: Collection[str]) -> Path | None:
    """Return the one folder that has all the pictures: the outer one of an archive, or `images` beside its masks."""
    if any(re.fullmatch(_IMAGES, path.name, re.IGNORECASE) for path in folders):
        folders = [path for path in folders if not _ANNOTATIONS.fullmatch(path.name)]
    if len(folders) != 1 or folders[0].name in known or split_named(folders[0].name):
        return None
    inner = folders[0]
    has_labels = subfolders(inner) or files_ending(inner, tables.SUFFIXES) or _names_as_labels(loose_pictures(inner))
    return inner if has_labels else None


def _from_manifests(
    root: Path, filled: list[Path], splits: dict[str, Path], unsure: dict[str, Path], options: DataOptions
) -> tuple[dict[str, Part], GatenasError | None]:
    """Read the manifests in `root`, in its folders without pictures, and in the `unsure` splits, or say why not."""
    places: dict[Path, str | None] = {folder: None for folder in (root, *subfolders(root)) if folder not in filled}
    places |= {folder: split for split, folder in unsure.items() if folder != root}
    try:
        rows = _listed_in(places, root, options)
    except GatenasError as error:
        if "train" in unsure and not isinstance(error, tables.NoLabels):
            raise
        return {}, error
    return manifests.as_parts(rows, {} if splits.get("train", root) == root else splits), None


def _listed_in(places: dict[Path, str | None], root: Path, options: DataOptions) -> list[Row]:
    """Return the rows of the manifests in these folders, each of which may be for one split."""
    found: dict[str | None, list[tuple[Path, list[Row]]]] = {}
    problems = []
    for folder, folder_split in places.items():
        for path in files_ending(folder, tables.SUFFIXES):
            if "submission" in path.name.lower():  # A competition's example answers are placeholders.
                continue
            split = folder_split or split_mentioned(path.stem)
            try:
                rows = manifests.listed_images(path, options, folder if folder_split else root, split)
                found.setdefault(split, []).append((path, rows))
            except tables.NoLabels as error:
                if split in ("val", "test") and not folder_split:
                    say(f"Ignoring {path}: no labels were found in it.")
                elif path.suffix.lower() != ".txt":
                    problems.append(error)
    if "train" in found:
        found.pop(None, None)
    elif problems and None not in found and (not found or root not in places or len(places) == 1):
        raise problems[0]
    for (first, rows), *others in found.values():
        for other, other_rows in others:
            if [row[1:] for row in rows] != [row[1:] for row in other_rows]:
                raise GatenasError(f"Both {first} and {other} give labels, and they differ. Give one of them as DATA.")
        say(f"Labels come from {first}.")
    return [row for (_, rows), *_ in found.values() for row in rows]


def _names_as_labels(paths: list[str]) -> list[str]:
    """Return the class in each file's name, or nothing unless all have one and several classes have several files."""
    found = [_CLASS_THEN_NUMBER.fullmatch(Path(path).stem) for path in paths]
    labels = [unicodedata.normalize("NFC", match[1]) for match in found if match]
    counts = Counter(labels)
    return labels if len(labels) == len(paths) and len(counts) > 1 and min(counts.values()) > 1 else []


def _labelled_by_name(folder: Path) -> Part | None:
    inner = subfolders(folder)
    paths = loose_pictures(folder) or (loose_pictures(inner[0]) if len(inner) == 1 else [])
    if not (labels := _names_as_labels(paths)):
        return None
    say(f"Labels come from the file names in {folder}: {Path(paths[0]).name} is '{labels[0]}'.")
    return Part(ImageFiles(paths), labels)


def _label_problem(part: Part, classes: set[str], split: str) -> str | None:
    """Say why what was found for a held-out split cannot be its labels, if so."""
    if not classes & set(part.labels):
        return f"its labels were not found, since '{part.labels[0]}' is not a class"
    if split == "test" and len(set(part.labels)) == 1 < len(part.labels):
        return f"every label is '{part.labels[0]}', which looks like a placeholder"
    return None


def _warn_of_unused(folder: Path) -> None:
    """Say what else in a folder of class folders might have been expected to count."""
    if loose := loose_pictures(folder):
        say(f"Ignoring {plural(len(loose), 'image')} in {folder}, outside its class folders.")
    if sheets := files_ending(folder, (".csv", ".tsv", ".jsonl")):
        say(f"Labels come from the folder names. To take them from {sheets[0]}, give that file as DATA.")
