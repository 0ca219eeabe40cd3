"""Seeded, stratified splits that keep copies and groups on one side."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gatenas.data.copies import merge_sets
from gatenas.data.membership import Side, Sides
from gatenas.data.options import DataOptions
from gatenas.errors import GatenasError

MAX_VAL = 5000
"""More would slow every trial, and change few choices."""
MIN_VAL_PER_CLASS = 10
"""Lifts `MAX_VAL` when classes are many."""
ENOUGH_VAL = 200
SMALL_SET_FRACTION = 0.2
"""The most that a small set gives up to reach `ENOUGH_VAL`."""


def val_size(images: int, classes: int, fraction: float, grow: bool) -> int:
    """Return how many of `images` to validate on. With `grow`, a small set gives more than `fraction`."""
    size = min(images * fraction, max(MAX_VAL, MIN_VAL_PER_CLASS * classes))
    return round(max(size, min(ENOUGH_VAL, images * SMALL_SET_FRACTION)) if grow else size)


def with_groups(families: NDArray[np.int64], groups: Sequence[str]) -> NDArray[np.int64]:
    """Merge the families that share a group. Each image names its family by the lowest position in it."""
    first: dict[str, int] = {}
    partners = [first.setdefault(group, image) if group else image for image, group in enumerate(groups)]
    return merge_sets(families, np.arange(len(groups)), np.array(partners, np.int64))


def make_splits(
    labels: NDArray[np.int64], families: NDArray[np.int64], sides: Sides, missing: Sequence[str], options: DataOptions
) -> Sides:
    """Give a side to each training image that is still `NEW`, filling the `missing` splits and keeping families whole.

    Validation goes first, since no run can do without it.
    """
    sides = _follow_families(families, sides)
    grow = options.val_fraction == DataOptions().val_fraction
    sizes = {
        "val": val_size(len(labels), int(labels.max()) + 1, options.val_fraction, grow),
        "test": round(len(labels) * options.test_fraction),
    }
    if sum(sizes[split] for split in missing) >= len(labels):
        raise GatenasError("data.val_fraction and data.test_fraction leave no images to train on. Lower them.")
    new_share = (sides == Side.NEW).mean()
    for split in missing:
        if len(new := np.flatnonzero(sides == Side.NEW)):
            held = hold_out(labels[new], families[new], round(sizes[split] * new_share), options.split_seed)
            sides[new[held]] = Side[split.upper()]
    sides[sides == Side.NEW] = Side.TRAIN
    return sides


def _follow_families(families: NDArray[np.int64], sides: Sides) -> Sides:
    """Put each new image on the side of its family. One that would link training to held-out images is left out."""
    has = {side: np.isin(families, families[sides == side]) for side in (Side.TRAIN, Side.VAL, Side.TEST)}
    linking = has[Side.TRAIN] & (has[Side.VAL] | has[Side.TEST])
    return np.select([sides != Side.NEW, linking, *has.values()], [sides, Side.LEAKED, *has], Side.NEW)


def hold_out(labels: NDArray[np.int64], families: NDArray[np.int64], size: int, seed: int) -> NDArray[np.bool_]:
    """Mark about `size` images, in whole families, with the classes in proportion and some of each left unmarked.

    None is marked only if no family can be spared.
    """
    counts = np.bincount(labels)
    wanted, left = _quotas(counts, size).tolist(), counts.tolist()
    names, family_of, sizes = np.unique(families, return_inverse=True, return_counts=True)
    # A run of (label, count) for each family in turn: far smaller than a dict for each.
    pairs, amounts = np.unique(family_of * len(counts) + labels, return_counts=True)
    runs = np.stack([pairs % len(counts), amounts], axis=1)
    starts = np.searchsorted(pairs, np.arange(len(names) + 1) * len(counts))
    chosen = np.zeros(len(names), bool)

    def contents(family: int) -> list[list[int]]:
        return runs[starts[family] : starts[family + 1]].tolist()

    def take_if_spare(family: int) -> None:
        if all(count < left[label] for label, count in contents(family)):
            chosen[family] = True
            for label, count in contents(family):
                wanted[label] -= count
                left[label] -= count

    # RandomState's stream is frozen, so a stored seed gives the same split under any NumPy.
    order = np.random.RandomState(seed % 2**32).permutation(len(names))
    for family in order:
        if sum(abs(wanted[label]) - abs(wanted[label] - count) for label, count in contents(family)) > 0:
            take_if_spare(family)
    # A class whose families all overshoot its quota is better scored on its smallest than not at all.
    candidates = np.isin(order, family_of[(counts == left)[labels]])
    for family in sorted(order[candidates], key=sizes.__getitem__):
        if any(left[label] == counts[label] for label, _ in contents(family)):
            take_if_spare(family)
    return chosen[family_of]


def _quotas(counts: NDArray[np.int64], size: int) -> NDArray[np.int64]:
    """Share `size` among the classes in proportion, rounding so that the shares add up."""
    return np.diff(np.cumsum(counts) * size // counts.sum(), prepend=0)
