"""From a reader's listing to splits that are ready for training or scoring."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
from numpy.typing import NDArray

from gatenas.data import splits
from gatenas.data.copies import Copies, find_copies
from gatenas.data.images import Images, Split, Twin
from gatenas.data.membership import EarlierSplit, Side, is_in, sides_of
from gatenas.data.options import SAMPLE, DataOptions
from gatenas.data.source import SPLITS, Decoded, Part, PixelRule, Shape, SkippedFile, Source, sorted_names
from gatenas.errors import GatenasError
from gatenas.progress import say
from gatenas.schema import digest
from gatenas.text import plural

MAX_SKIPPED_FRACTION = 0.05
SPLIT_WORDS = {"train": "training", "val": "validation", "test": "test"}
_MAX_LISTED = 5
"""How many files or classes a line names."""


def for_training(source: Source, name: str, options: DataOptions, earlier: EarlierSplit | None = None) -> Images:
    """Decode every part of `source`, set aside held-out copies of training images, and make the missing splits."""
    if "train" not in source.parts:
        raise GatenasError(
            f"There are no training images in {source.where}, only {' and '.join(source.parts)} ones. Add some."
        )
    train = source.parts["train"]
    listed = _classes(source, train.labels)  # Mistakes that the listing shows are reported before a long decode.
    options = _with_defaults(options, train, earlier)
    assert options.size
    shape = (options.channels or 3, *options.size)
    decoded = {split: part.pictures.decode(shape, PixelRule.of(options)) for split, part in source.parts.items()}
    skipped = _check_skipped(decoded.values(), source.where)
    classes = _classes(source, [train.labels[row] for row in _readable(decoded["train"])])
    if empty := sorted_names(set(source.classes or listed) - set(classes)):
        say(f"Left out, with no training images: {_name_classes(empty)}.")

    classes = _ordered(classes, options.classes, source.where) if options.classes else classes
    channels = options.channels or max(block.pixels.shape[-1] for block in decoded.values())
    given = {split: _split(source, split, decoded[split], classes, channels) for split in SPLITS if split in decoded}
    if earlier and not earlier.add_new:
        given, classes = _only_known(given, classes, earlier, source.where)
    given = {split: images for split, images in given.items() if len(images)}
    copies = find_copies(list(given.values()), near=options.format != 1 or earlier is not None)
    sets = _by_row(given, copies.certain)
    families = _families(given["train"], train, copies)
    kept, leaked = _without_leaks(given, sets, options, earlier)
    made = _add_missing_splits(kept, families, options, earlier, source.where)
    twins = _list_twins(made, leaked, sets, classes)
    images = Images(
        name=name,
        options=options,
        fingerprint=_fingerprint(classes, made),
        classes=classes,
        train=made["train"],
        val=made["val"],
        test=made.get("test"),
        families=families[np.searchsorted(given["train"].rows, made["train"].rows)],
        leaked=leaked,
        twins=twins,
        inherited=earlier.split if earlier else None,
        skipped=skipped,
        original_sizes=_sizes(decoded.values()),
    )
    if not earlier or earlier.add_new:  # A model's own images were remarked on when it was trained.
        _warn_of_caveats(images)
    return images


def for_scoring(source: Source, classes: Sequence[str], shape: Shape, rule: PixelRule) -> tuple[str, Split]:
    """Decode only the most held-out part of `source`, and name it. Its labels are positions in a model's `classes`."""
    split = next(split for split in reversed(SPLITS) if split in source.parts)
    _check_known(source.parts[split].labels, classes, source.where)
    decoded = source.parts[split].pictures.decode(shape, rule)
    _check_skipped([decoded], source.where)
    return split, _split(source, split, decoded, classes, shape[0])


def _with_defaults(options: DataOptions, train: Part, earlier: EarlierSplit | None) -> DataOptions:
    """Fill in the size and the scale that follow the images. An earlier model's scale stays, even the default one."""
    options = options.changed(size=options.size or train.pictures.default_size())
    if options.levels or options.format == 1 or earlier:
        return options
    if levels := train.pictures.default_levels(PixelRule.of(options)):
        say(f"Scaling pixel values {levels[0]:g}..{levels[1]:g} to 0..255. To change that, set data.levels.")
        return options.changed(levels=levels)
    return options


def _check_known(labels: Iterable[str], classes: Sequence[str], where: str) -> None:
    if unknown := sorted_names(set(labels) - set(classes)):
        unnamed = all(map(str.isdecimal, unknown)) and not any(map(str.isdecimal, classes))
        hint = (
            "Labels match by name, so give arrays their `classes`."
            if unnamed
            else f"It knows {_name_classes(classes)}."
        )
        if nearest := get_close_matches(unknown[0].lower(), classes, n=1):
            hint = f"Did you mean '{nearest[0]}'?"
        raise GatenasError(f"The model does not know {_name_classes(unknown)} of {where}. {hint}")


def _classes(source: Source, training_labels: Sequence[str]) -> tuple[str, ...]:
    present = set(training_labels)
    classes = tuple(name for name in source.classes or sorted_names(present) if name in present)
    if len(classes) < 2:
        found = f"Only {_name_classes(classes)}" if classes else "No class"
        raise GatenasError(f"{found} of {source.where} has readable training images. At least two classes need them.")
    for split, part in source.parts.items():
        if split != "train" and (unknown := sorted_names(set(part.labels) - present)):
            raise GatenasError(
                f"The {split} split of {source.where} has {_name_classes(unknown)}, which the training images lack. "
                "Fix the name, add training images, or remove the class."
            )
    return classes


def _ordered(classes: tuple[str, ...], order: tuple[str, ...], where: str) -> tuple[str, ...]:
    if sorted(order) != sorted(classes):
        odd = sorted_names(set(order) ^ set(classes)) or [name for name in classes if order.count(name) > 1]
        raise GatenasError(f"data.classes must name each class of {where} once. They differ in {_name_classes(odd)}.")
    return order


def _readable(decoded: Decoded) -> NDArray[np.int64]:
    return np.delete(np.arange(len(decoded.pixels)), list(decoded.skipped))


def _split(source: Source, split: str, decoded: Decoded, classes: Sequence[str], channels: int) -> Split:
    pixels, rows, names = decoded.pixels, _readable(decoded), source.parts[split].labels
    if pixels.shape[-1] != channels:
        pixels = np.broadcast_to(pixels, (*pixels.shape[:-1], channels))
    position = {name: index for index, name in enumerate(classes)}
    labels = np.array([position[names[row]] for row in rows.tolist()], np.int64)
    return Split(pixels, rows, labels, decoded.files, decoded.hashes, f"x_{split}")


def _only_known(
    given: dict[str, Split], classes: tuple[str, ...], earlier: EarlierSplit, where: str
) -> tuple[dict[str, Split], tuple[str, ...]]:
    """Leave out the images that the model has never met, and the classes that this empties."""
    known = {name: split.select(sides_of(split, earlier.split) != Side.NEW) for name, split in given.items()}
    if not len(known["train"]):
        raise GatenasError(f"{where} has none of the images that this model was trained on. Give the model's own data.")
    present = np.unique(np.concatenate([split.labels for split in known.values()]))
    renumbered = {name: replace(split, labels=np.searchsorted(present, split.labels)) for name, split in known.items()}
    return renumbered, tuple(classes[label] for label in present)


def _by_row(given: dict[str, Split], values: NDArray[np.int64]) -> dict[str, NDArray[np.int64]]:
    """Spread one value for each image of all the splits over the rows of their pixels, by `Split.array`."""
    by_row, start = {}, 0
    for split in given.values():
        by_row[split.array] = np.full(len(split.pixels), -1)
        by_row[split.array][split.rows] = values[start : start + len(split)]
        start += len(split)
    return by_row


def _families(train: Split, part: Part, copies: Copies) -> NDArray[np.int64]:
    """Return what each training image must stay with: its likely copies, its group, their copies, and so on."""
    if part.groups is None:
        return copies.likely[: len(train)]
    families = np.arange(len(train.pixels))  # By row, since an unreadable file has a place in its group's order too.
    families[train.rows] = train.rows[copies.likely[: len(train)]]
    return splits.with_groups(families, part.groups)[train.rows]


def _without_leaks(
    given: dict[str, Split], sets: dict[str, NDArray[np.int64]], options: DataOptions, earlier: EarlierSplit | None
) -> tuple[dict[str, Split], dict[str, Split]]:
    """Return the data's own splits without the held-out images that training has copies of, and those images."""
    train, kept, leaked = given["train"], {}, {}
    for name, split in given.items():
        leaks = np.zeros(len(split), bool)
        if name != "train" and (earlier.add_new if earlier else options.format != 1):
            leaks = np.isin(sets[split.array][split.rows], sets[train.array][train.rows])
        if name != "train" and earlier:
            leaks |= is_in(split, earlier.split, Side.LEAKED)
            leaks |= is_in(split, earlier.split, Side.TRAIN) & earlier.add_new
        if leaks.any():
            leaked[name] = split.select(leaks)
        if not leaks.all():
            kept[name] = split.select(~leaks)
    return kept, leaked


def _add_missing_splits(
    given: dict[str, Split], families: NDArray[np.int64], options: DataOptions, earlier: EarlierSplit | None, where: str
) -> dict[str, Split]:
    """Take the missing splits from the training images. What an earlier model met stays on its side."""
    train = given["train"]
    missing = [split for split in ("val", "test") if split not in given and (split == "val" or options.test_fraction)]
    sides = sides_of(train, earlier.split) if earlier else np.full(len(train), Side.NEW)
    sides = splits.make_splits(train.labels, families, sides, missing, options)
    made = given | {split: train.select(sides == Side[split.upper()]) for split in ("train", *missing)}
    if not len(made["val"]):
        raise GatenasError(
            f"{where} has too few images for a validation split: a class needs at least two that are neither "
            "copies of each other nor in one group. Add images."
        )
    if "test" in made and not len(made["test"]):
        say("There will be no test score, since there are too few images for a test split.")
    if unused := len(train) - sum(len(made[split]) for split in ("train", *missing)):
        say(f"Left out of training: {plural(unused, 'image')} from the old model's held-out splits, or their copies.")
    return {split: made[split] for split in SPLITS if made.get(split)}


def _list_twins(
    splits: dict[str, Split],
    leaked: dict[str, Split],
    sets: dict[str, NDArray[np.int64]],
    classes: tuple[str, ...],
) -> list[list[Twin]]:
    """Return each set of two or more copies. `sets` has the set of each row of pixels, by `Split.array`."""
    parts = [(name, split, False) for name, split in splits.items()]
    parts += [(name, split, True) for name, split in leaked.items()]
    numbers = [sets[split.array][split.rows] for _, split, _ in parts]
    sizes = np.bincount(np.concatenate(numbers))
    found: dict[int, list[Twin]] = {}
    for (name, split, is_leaked), own in zip(parts, numbers, strict=True):
        for position in np.flatnonzero(sizes[own] > 1).tolist():
            twin = Twin(
                split.name(position), classes[split.labels[position]], name, int(split.rows[position]), is_leaked
            )
            found.setdefault(own[position], []).append(twin)
    return [found[number] for number in sorted(found)]


def _check_skipped(blocks: Collection[Decoded], where: str) -> list[SkippedFile]:
    skipped = [file for block in blocks for file in block.skipped.values()]
    total = sum(len(block.pixels) for block in blocks)
    lines = [f"  {file['path']}: {file['reason']}" for file in skipped[:_MAX_LISTED]]
    listing = "\n".join(lines + [f"  and {len(skipped) - _MAX_LISTED:,} more"] * (len(skipped) > _MAX_LISTED))
    if len(skipped) > total * MAX_SKIPPED_FRACTION:
        raise GatenasError(
            f"{len(skipped):,} of the {total:,} files of {where} cannot be read, over the limit of "
            f"{MAX_SKIPPED_FRACTION:.0%}. Fix or remove them:\n{listing}"
        )
    if skipped:
        say(f"Skipped {plural(len(skipped), 'unreadable file')}:\n{listing}")
    return skipped


def _fingerprint(classes: Sequence[str], made: dict[str, Split]) -> str:
    contents = {
        name: hashlib.sha256(split.image_hashes.tobytes() + split.labels.tobytes()).hexdigest()
        for name, split in made.items()
    }
    return digest(classes, made["train"].pixels.shape[1:], contents)


def _sizes(blocks: Iterable[Decoded]) -> dict[str, list[int]]:
    """Return the height and width of the smallest, median and largest original, by area."""
    sizes = np.concatenate([block.sizes[_readable(block)] for block in blocks])
    by_area = sizes[np.argsort(sizes.prod(axis=1), kind="stable")]
    return dict(zip(("smallest", "median", "largest"), by_area[[0, len(sizes) // 2, -1]].tolist(), strict=True))


def _warn_of_caveats(images: Images) -> None:
    """Say what will colour the results."""
    counts, classes = images.counts, images.classes
    if images.skewed:
        say(
            f"The classes are imbalanced: '{classes[counts.argmax()]}' has {counts.max():,} training images, "
            f"and '{classes[counts.argmin()]}' has {counts.min():,}."
        )
    if unscored := [classes[index] for index in np.setdiff1d(np.arange(len(classes)), images.val.labels)]:
        say(f"No validation images for {_name_classes(unscored)}, so model selection ignores them. Add more images.")
    for split, leaked in images.leaked.items():
        word = SPLIT_WORDS[split]
        say(
            f"Left out of the {word} score: {plural(len(leaked), f'{word} image')} with a copy in training, "
            f"such as {leaked.name(0)}."
        )
    if (conflicts := images.conflicts) and images.options.source != SAMPLE:  # which is not the user's to fix
        one, other = list({twin.label: twin for twin in conflicts[0]}.values())[:2]
        say(
            f"Conflicting labels on copies of {plural(len(conflicts), 'picture')}: {one.path} is '{one.label}' and "
            f"{other.path} is '{other.label}'. `gatenas audit` shows them."
        )


def _name_classes(names: Sequence[str]) -> str:
    listed = ", ".join(f"'{name}'" for name in names[:_MAX_LISTED])
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return f"the class{'es' if len(names) > 1 else ''} {listed}{more}"
