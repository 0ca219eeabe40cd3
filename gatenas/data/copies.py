"""Which images are copies of one picture: resized, re-encoded, mirrored, slightly moved, or frames of one video.

No fixed distance separates copies from look-alikes, since two of Fashion-MNIST's shirts are closer than a photo is to
itself turned by five degrees. But copies are far closer to each other than to anything else, and look-alikes are not.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from gatenas import files
from gatenas.data import cache
from gatenas.data.images import Split
from gatenas.data.similarity import (
    SIDE,
    Indices,
    Neighbours,
    mirrored_and_turned,
    nearest_neighbours,
    residual_variance,
    thumbnails,
)
from gatenas.data.source import hash64
from gatenas.errors import GatenasError

DISTANCES = (0.0002, 0.001, 0.003, 0.01, 0.02, 0.04, 0.07, 0.1, 0.14, 0.18, 0.22, 0.26, 0.3)
"""Images are linked into clusters at each of these in turn."""
MAX_CLASS_SHARE = 1 / 3
"""A cluster with more of a class's training images is what the class looks like, as with one part on a conveyor."""
ALWAYS_PLAUSIBLE = 3
"""So many training images may be copies, however small their class."""
MAX_OF_RESIDUAL = 0.25
"""A certain copy's distance is at most this times 1 - R² of its original, regressed on other pictures."""
IDENTICAL = 0.002
"""Closer images differ by little more than rounding."""
MAX_MIRRORED_SHARE = 0.1
"""If more images have a mirror image in another class, that is what the classes mean, as with left and right."""
MIN_SIDE = 8
"""Smaller images match by chance."""
CACHED_FROM = 2000
"""The answer is stored for data sets of this many images."""
_VERSION = b"3"


class Gap(NamedTuple):
    """A cluster linked at distance d passes if its outside neighbours average min(slope * d + offset, 40 * d) away."""

    slope: float
    offset: float
    max_distance: float
    max_images: float

    def needed(self, distance: float) -> float:
        return min(self.slope * distance + self.offset, 40 * distance)


# Both were set on flowers, CIFAR-10 and Fashion-MNIST with planted copies, which benchmarks/copies.py measures.
CERTAIN = Gap(slope=2.0, offset=0.15, max_distance=0.14, max_images=np.inf)
"""Strict, since these are named, and left out of the user's own validation and test splits."""
LIKELY = Gap(slope=1.5, offset=0.08, max_distance=0.3, max_images=32)
"""Lenient, since these only stay on one side of a split, where a false match costs nothing."""


class Copies(NamedTuple):
    """For each image, the position of the first one in its set."""

    certain: Indices
    likely: Indices


def find_copies(parts: Sequence[Split], near: bool = True) -> Copies:
    """Find exact and `near` copies among the images of all the parts in turn. The first part is for training."""
    hashes = np.concatenate([part.image_hashes for part in parts])
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    exact = first[inverse]
    if not near or min(parts[0].pixels.shape[1:3]) < MIN_SIDE:
        return Copies(exact, exact)
    labels, in_training = np.concatenate([part.labels for part in parts]), np.arange(len(hashes)) < len(parts[0])
    folder = cache.entry(
        (1, SIDE, SIDE), hash64(_VERSION + hashes.tobytes() + labels.tobytes() + in_training.tobytes())
    )
    with suppress(OSError, EOFError, ValueError, KeyError, BadZipFile), np.load(folder / "copies.npz") as stored:
        cache.mark_used(folder)
        return Copies(stored["certain"], stored["likely"])
    neighbours = nearest_neighbours(np.concatenate([thumbnails(part.pixels, part.rows) for part in parts]))
    tight, loose = _cluster(neighbours, labels, in_training, exact)
    copies = Copies(_confirmed(neighbours, tight, labels, exact), merge_sets(loose, np.arange(len(tight)), tight))
    if len(hashes) >= CACHED_FROM:
        with suppress(GatenasError), cache.locked(), files.new_folder(folder) as partial:  # Arrays need no cache.
            np.savez(partial / "copies.npz", certain=copies.certain, likely=copies.likely)
    return copies


def _cluster(neighbours: Neighbours, labels: Indices, in_training: NDArray[np.bool_], exact: Indices) -> Copies:
    """Link images at growing distances, and keep the largest clusters that stand apart."""
    count, listed = len(labels), np.isfinite(neighbours.distance)
    image, other, distance = np.nonzero(listed)[0], neighbours.other[listed], neighbours.distance[listed]
    class_share = in_training / np.bincount(labels, in_training).clip(min=1)[labels]
    clusters, found = exact, {CERTAIN: exact, LIKELY: exact}
    for limit in DISTANCES:
        near = np.flatnonzero(distance <= limit)
        clusters = merge_sets(clusters, image[near], other[near])
        own = clusters[image]
        outside = own != clusters[other]
        edges, total = np.bincount(own, outside, count), np.bincount(own, distance * outside, count)
        plausible = np.bincount(clusters, class_share, count) <= MAX_CLASS_SHARE
        plausible |= np.bincount(clusters, in_training, count) <= ALWAYS_PLAUSIBLE
        sizes = np.bincount(clusters, minlength=count)
        for gap in found:
            passes = (total >= edges * gap.needed(limit)) & (sizes <= gap.max_images) & (limit <= gap.max_distance)
            found[gap] = np.where((passes & plausible)[clusters], clusters, found[gap])
    return Copies(found[CERTAIN], found[LIKELY])


def _confirmed(neighbours: Neighbours, clusters: Indices, labels: Indices, exact: Indices) -> Indices:
    """Keep the links within `clusters` that neither a plain composition nor the classes' orientation accounts for.

    Two bright spots on dark grounds are close, but a few other pictures add up to either. None adds up to a copy.
    """
    vectors, other, distance = neighbours
    inside = clusters[other] == clusters[:, None]
    image, slot = np.nonzero(inside & (distance <= CERTAIN.max_distance))
    partner, apart = other[image, slot], distance[image, slot]
    leaders = np.unique(clusters[image[apart > IDENTICAL]])
    room = np.ones(len(clusters), np.float32)
    room[leaders] = residual_variance(
        vectors, leaders, other[leaders], ~inside[leaders] & np.isfinite(distance[leaders])
    )
    kept = apart <= np.maximum(MAX_OF_RESIDUAL * room[clusters[image]], IDENTICAL)
    across = np.flatnonzero(kept & (labels[image] != labels[partner]))
    mirrored, turned = mirrored_and_turned(vectors[image[across]], vectors[partner[across]])
    # A 6 upside down is a 9, and no mislabelled copy. Mirroring is so common an augmentation that it needs a count.
    mirroring_is_class = len(np.unique(image[across[mirrored]])) > MAX_MIRRORED_SHARE * len(labels)
    kept[across[turned | (mirrored & mirroring_is_class)]] = False
    return merge_sets(exact, image[kept], partner[kept])


def merge_sets(leaders: Indices, first: Indices, second: Indices) -> Indices:
    """Merge the sets that these pairs join. Each item names its set by the lowest position in it."""
    leaders = leaders.copy()
    while (apart := leaders[first] != leaders[second]).any():
        first, second = leaders[first[apart]], leaders[second[apart]]
        np.minimum.at(leaders, np.maximum(first, second), np.minimum(first, second))
        while ((jumped := leaders[leaders]) != leaders).any():
            leaders = jumped
    return leaders
