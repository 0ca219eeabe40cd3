"""What a model records of its images, and finding them again."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gatenas.data import membership
from gatenas.data.copies import find_copies
from gatenas.data.decoding import resize_rule
from gatenas.data.images import Images, Split
from gatenas.data.loading import Data, load, load_for_scoring
from gatenas.data.membership import EarlierSplit, Side
from gatenas.data.options import DataOptions, StoredSplit
from gatenas.deploy.card import Card, Preprocessing
from gatenas.errors import GatenasError
from gatenas.progress import say

_SPLIT_KEYS = ("source", "root", "val_fraction", "test_fraction", "split_seed")


def card_fields(images: Images) -> dict[str, Any]:
    """Return the fields of a new model's `Card` that come from its images, the stored split and scale among them."""
    channels, height, width = images.shape
    preprocessing = {"channels": channels, "height": height, "width": width, "resize": resize_rule(images.options)}
    return {
        "classes": images.classes,
        "preprocessing": Preprocessing.parse(preprocessing | {"levels": images.options.levels}),
        "data": images.options,
        "fingerprint": images.fingerprint,
        "split": membership.store(images),
    }


def own_images(card: Card, data: Data = None, exact: bool = True) -> Images:
    """Return the images that a model was trained on, split as they were then. `data` says where they are now.

    If `exact`, images added since are left out. If not, they join the splits, and any of the same classes will do.
    """
    options = card.data.changed(channels=card.shape[0]) if card.split else card.data
    images = _load(card, data, options, EarlierSplit(card.split, add_new=not exact) if card.split else None)
    if images.classes != card.classes:
        raise GatenasError(f"{images.name} does not have this model's classes. Give the model's own data with --data.")
    if images.fingerprint == card.fingerprint:
        return images
    if card.split and not isinstance(data, Images) and not membership.count_missing(images, card.split):
        say(f"{images.name} has changed since training, but it still has all of the model's held-out images.")
    elif exact:
        raise GatenasError(
            f"{images.name} has changed since this model was trained, so its validation images cannot be identified. "
            "Give the original data with --data, or train again."
        )
    elif not card.split:
        say(f"Accuracy may include images that the model has seen: {images.name} has changed since training.")
    return images


def grown_images(card: Card, data: Data, options: DataOptions) -> Images:
    """Return DATA as a model takes it, for training it further. Of `options`, only the keys of the split count.

    What the model trained on stays in training, and what it held out stays held out. New images follow their copies.
    """
    if not (stored := stored_split(card, data)):
        raise GatenasError(
            "This model does not record which images it trained on, and its data has changed or moved since. "
            "Put the original data back where it was, and give the new data from another folder."
        )
    changes = {key: value for key, value in options.given().items() if key in _SPLIT_KEYS}
    options = card.data.changed(size=card.shape[1:], channels=card.shape[0], classes=None, **changes)
    images = _load(card, data, options, EarlierSplit(stored, add_new=True))
    held_out = [split for name, split in images.splits.items() if name != "train"]
    if images.shape != card.shape or any(membership.is_in(split, stored, Side.TRAIN).any() for split in held_out):
        raise GatenasError(
            "These Images have their own split, not the model's. Pass the folder or file they came from."
        )
    if not membership.is_in(images.train, stored, Side.TRAIN).any():
        say(
            f"{images.name} has none of the images that the model trained on. If it has resized or re-encoded "
            "versions of them, scores will be too high."
        )
    return images


def stored_split(card: Card, data: Data = None) -> StoredSplit | None:
    """Return which images a model trained on and held out. A format 1 model's are found from its unchanged data."""
    if card.split:
        return card.split
    for candidate in (None, data) if data is not None else (None,):
        with suppress(GatenasError):
            return membership.store(own_images(card, candidate))
    return None


@dataclass(frozen=True)
class Scored:
    """The images to score a model on, and how they were chosen."""

    images: Split
    split: Literal["train", "val", "test", "all"]
    origin: Literal["model", "data"]
    """Whether the split is the one stored with the model, or the data's own."""
    source: str
    twins: Split | None = None
    """Left out, because the model trained on them or on copies."""
    new_images: int = 0
    """How many of `images` the model has never met, where the rest are its test split."""


def images_to_score(card: Card, data: Data = None) -> Scored:
    """Choose DATA's most held-out images, and of those only the ones that the model has not trained on."""
    if data is None:
        own = own_images(card)
        held_out: Literal["val", "test"] = "test" if own.test else "val"
        return Scored(own.splits[held_out], held_out, "model", card.data.source or own.name, own.leaked.get(held_out))
    name, images, source = load_for_scoring(data, card.classes, card.shape, card.data)
    split: Literal["val", "test", "all"] = "all" if name == "train" else "val" if name == "val" else "test"
    if (not card.split and split != "all") or not (stored := stored_split(card, data)):
        if split == "all" and source == card.data.source:
            raise GatenasError(
                f"{source} has changed since this model trained on it, and the model does not record which images "
                "those were. Give a folder of images that it has not seen."
            )
        return Scored(images, split, "data", source)
    sides = membership.sides_of(images, stored)
    trained = (sides == Side.TRAIN) | (sides == Side.LEAKED)
    if trained.any() and (sides == Side.NEW).any():
        sets = find_copies([images]).certain
        trained |= np.isin(sets, sets[trained]) & (sides == Side.NEW)
    if trained.all():
        return Scored(images, "train", "model", source)
    if split == "all" and trained.any() and np.isin(sides, (Side.VAL, Side.TEST)).any():  # The model's own folder.
        unseen, twins = ~trained & (sides != Side.VAL), images.select(sides == Side.LEAKED) or None
        if unseen.any():
            return Scored(images.select(unseen), "test", "model", source, twins, int((sides[unseen] == Side.NEW).sum()))
        return Scored(images.select(~trained), "val", "model", source, twins)
    return Scored(images.select(~trained), split, "data", source, images.select(trained) or None)


def _load(card: Card, data: Data, options: DataOptions, earlier: EarlierSplit | None) -> Images:
    if data is None and options.source is None:
        raise GatenasError("This model was trained on data given from Python. Give the same again, as data=.")
    try:
        return load(data, options, earlier)
    except GatenasError as error:
        if data is not None:
            raise
        raise GatenasError(f"The model's data could not be read; say where it is with --data. {error}") from None
