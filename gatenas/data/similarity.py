"""Each image's nearest neighbours, whichever way up they are, in time that grows about linearly.

An image becomes a grey thumbnail, and that a unit vector of its lowest cosine frequencies. The distance between two
images is 1 - the correlation of their vectors, so brightness, contrast, size and JPEG noise hardly move it.
"""

import math
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]

SIDE = 16
"""Of a thumbnail."""
FREQUENCIES = 9
"""Kept along each axis. More would tell pictures apart better, and tolerate less movement."""
TAPER = 0.25
"""The part of each side over which the window fades out. Turning and shifting fill the border with other pixels."""
NOISE = 0.1
"""The size, in grey levels, of a frequency that holds only rounding."""
PROBES = 4
"""How many cells of the index each image joins."""
BLOCKS = 6
"""A cell is dealt into this many blocks, and an image's neighbours are its nearest in each."""
MAX_CELL = 1536
WARPS = (
    *((0, 1, x, y) for x, y in product((-0.07, -0.035, 0, 0.035, 0.07), repeat=2)),
    *((degrees, 1, 0, 0) for degrees in (-12, -6, 6, 12)),
    *((0, zoom, 0, 0) for zoom in (0.85, 0.92, 1.08, 1.17)),
)
"""The turn in degrees, the zoom, and the shift in sides, of each alignment that is tried on a promising pair."""
PROMISING = 0.75
"""A pair is aligned if its distance is under this share of the mean distance to the image's neighbours."""
ALIGNED = 0.02
"""A pair this close is aligned already."""
REGRESSORS, RIDGE = 16, 0.01
_CHUNK_VALUES = 2**18


class Neighbours(NamedTuple):
    """A row for each image. It has some near neighbours and some further off, and may list one twice."""

    vectors: Floats
    other: Indices
    distance: Floats
    """Infinite where there is no neighbour."""


def thumbnails(pixels: NDArray[np.uint8], rows: Indices) -> NDArray[np.uint8]:
    """Return these rows of N x H x W x C pixels as flat grey thumbnails."""
    pixels = np.asarray(pixels)[:, :: max(1, pixels.shape[1] // (3 * SIDE))]  # Three lines a thumbnail's row suffice.
    _, height, width, channels = pixels.shape
    down, across = _area_means(height), np.repeat(_area_means(width).T, channels, axis=0) / channels
    small = np.empty((len(rows), SIDE * SIDE), np.uint8)
    step = max(1, _CHUNK_VALUES // (height * width * channels))
    for start in range(0, len(rows), step):
        lines = pixels[rows[start : start + step]].astype(np.float32).reshape(-1, width * channels)
        small[start : start + step] = (down @ (lines @ across).reshape(-1, height, SIDE) + 0.5).reshape(-1, SIDE * SIDE)
    return small


def nearest_neighbours(small: NDArray[np.uint8]) -> Neighbours:
    """Return the most similar others of each thumbnail. A blank image has none."""
    spectra = np.concatenate([chunk.astype(np.float32) @ _basis() for chunk in _chunks(small, SIDE * SIDE)])
    power = np.einsum("nf,nf->f", spectra, spectra).reshape(FREQUENCIES, FREQUENCIES) / len(spectra)
    # Whitening makes what all images share count less. It is symmetric, since images may be turned.
    weights = ((power + power.T) / 2 + NOISE**2).ravel() ** -0.5
    textured = np.flatnonzero(np.einsum("nf,nf->n", spectra, spectra) > (FREQUENCIES * NOISE) ** 2)
    vectors, other = _normalised(spectra * weights), np.zeros((len(small), PROBES * BLOCKS), np.int64)
    distance = np.full(other.shape, np.inf, np.float32)
    if len(textured) > 1:
        found, distance[textured] = _search(vectors[textured])
        other[textured] = textured[found]

    best, nearest = distance.argmin(axis=1), distance.min(axis=1)
    promising = np.flatnonzero((nearest > ALIGNED) & (nearest < PROMISING * np.minimum(distance, 1).mean(axis=1)))
    warps = np.concatenate([_basis(*warp) * weights for warp in WARPS], axis=1)
    for chunk in _chunks(promising, warps.shape[1]):
        warped = _normalised((small[chunk].astype(np.float32) @ warps).reshape(len(chunk), len(WARPS), -1))
        partners = _orientations(vectors[other[chunk, best[chunk]]])
        distance[chunk, best[chunk]] = 1 - (warped @ partners.transpose(0, 2, 1)).max(axis=(1, 2))
    return Neighbours(vectors, other, distance)


def residual_variance(vectors: Floats, images: Indices, others: Indices, usable: NDArray[np.bool_]) -> Floats:
    """Return 1 - R² of each image's ridge regression on the `REGRESSORS` most like it, of its row of `others`.

    Each `usable` one of those is a candidate in all 8 orientations.
    """
    shares = [np.empty(0, np.float32)]
    for chunk in _chunks(np.arange(len(images)), others.shape[1] * vectors.shape[1]):
        order = np.argsort(others[chunk] + ~usable[chunk] * len(vectors), axis=1)
        listed, distinct = np.take_along_axis(others[chunk], order, 1), np.take_along_axis(usable[chunk], order, 1)
        distinct[:, 1:] &= listed[:, 1:] != listed[:, :-1]
        candidates = vectors[listed] * distinct[..., None]
        # Turning the image one way matches it with a candidate turned the other way.
        likeness = candidates @ (vectors[images[chunk]] @ _symmetries().transpose(0, 2, 1)).transpose(1, 2, 0)
        slot, orientation = np.divmod(_top_k(np.abs(likeness).reshape(len(chunk), -1), REGRESSORS), 8)
        rows = np.arange(len(chunk))[:, None]
        chosen, products = candidates[rows, slot], likeness[rows, slot, orientation][..., None]
        for number, symmetry in enumerate(_symmetries()):
            chosen[orientation == number] @= symmetry
        gram = chosen @ chosen.transpose(0, 2, 1) + RIDGE * np.eye(REGRESSORS, dtype=np.float32)
        shares.append(1 - (products * np.linalg.solve(gram, products)).sum(axis=(1, 2)))
    return np.concatenate(shares)


def mirrored_and_turned(first: Floats, second: Floats) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Mark the pairs that match only if one is mirrored, and those that match only upside down or on its side."""
    distances = 1 - np.stack([np.einsum("nf,nf->n", first @ symmetry, second) for symmetry in _symmetries()])
    as_it_is, in_a_mirror = distances[:2] <= 2 * distances.min(axis=0) + ALIGNED
    return ~as_it_is & in_a_mirror, ~as_it_is & ~in_a_mirror


def _search(vectors: Floats) -> tuple[Indices, Floats]:
    """Return N x (PROBES * BLOCKS) neighbours and their distances, which are infinite where there is none.

    This is an inverted-file index. Its centres are a sample of the images, each image joins the cells of the centres
    that it best matches in any orientation, and it is compared with the rest of a cell in that orientation.
    """
    # RandomState's stream is frozen, so the same images give the same neighbours under any NumPy.
    shuffled = np.random.RandomState(0).permutation(len(vectors))
    centres = vectors[shuffled[: math.ceil(math.sqrt(len(vectors)) / 2)]]
    inverses = (centres @ _symmetries().transpose(0, 2, 1)).reshape(-1, vectors.shape[1]).T
    matches = np.concatenate([_top_k(chunk @ inverses, PROBES) for chunk in _chunks(vectors, inverses.shape[1])])
    orientation, cell = np.divmod(matches[shuffled].ravel(), len(centres))
    other = np.zeros((len(vectors), PROBES, BLOCKS), np.int64)
    distance = np.full(other.shape, np.inf, np.float32)
    by_cell = np.argsort(cell, kind="stable")
    for entries in np.split(by_cell, np.flatnonzero(np.diff(cell[by_cell])) + 1):
        images, probe = shuffled[entries // PROBES], entries % PROBES
        oriented = vectors[images]
        for number, symmetry in enumerate(_symmetries()):
            oriented[orientation[entries] == number] @= symmetry
        for part in _bisect(oriented, np.arange(len(images))):
            found = _nearest_in_blocks(oriented[part], images[part])
            other[images[part], probe[part]], distance[images[part], probe[part]] = found
    return other.reshape(len(vectors), -1), distance.reshape(len(vectors), -1)


def _bisect(vectors: Floats, members: Indices) -> list[Indices]:
    """Cut a cell at the median along a line between two of its images, until no part is over `MAX_CELL`."""
    if len(members) <= MAX_CELL:
        return [members]
    order = np.argsort(vectors[members] @ (vectors[members[0]] - vectors[members[-1]]), kind="stable")
    return [part for half in np.array_split(members[order], 2) for part in _bisect(vectors, np.sort(half))]


def _nearest_in_blocks(vectors: Floats, images: Indices) -> tuple[Indices, Floats]:
    count = len(vectors)
    width = math.ceil(count / BLOCKS)
    similarity = np.full((count, BLOCKS * width), -np.inf, np.float32)
    np.matmul(vectors, vectors.T.copy(), out=similarity[:, :count])
    rows = np.arange(count)
    for offset in range(1 - PROBES, PROBES):  # An image may be in a cell in several orientations, side by side.
        beside = (rows + offset).clip(0, count - 1)
        itself = images[beside] == images
        similarity[rows[itself], beside[itself]] = -np.inf
    nearest = similarity.reshape(count, BLOCKS, width).argmax(axis=2) + np.arange(BLOCKS) * width
    return images[nearest.clip(max=count - 1)], 1 - np.take_along_axis(similarity, nearest, axis=1)


def _top_k(scores: Floats, count: int) -> Indices:
    """Return the columns of each row's `count` largest scores, which are overwritten. A few passes beat a sort."""
    columns = np.empty((len(scores), count), np.int64)
    for rank in range(count):
        columns[:, rank] = scores.argmax(axis=1)
        scores[np.arange(len(scores)), columns[:, rank]] = -np.inf
    return columns


@cache
def _basis(degrees: float = 0, zoom: float = 1, right: float = 0, down: float = 0) -> Floats:
    """Return the matrix from a flat thumbnail to the windowed cosine transform of it, turned, zoomed and shifted."""
    y, x = (np.indices((SIDE, SIDE)).reshape(2, -1, 1) + 0.5) / SIDE - 0.5
    moved = (x + 1j * y) * zoom * np.exp(1j * np.radians(degrees)) + complex(right + 0.5, down + 0.5)
    along_y, along_x = (
        np.cos(np.pi * np.arange(FREQUENCIES) * t) * np.sin(np.pi / 2 * (np.minimum(t, 1 - t) / TAPER).clip(0, 1)) ** 2
        for t in (moved.imag, moved.real)
    )
    basis = (along_y[:, :, None] * along_x[:, None, :]).reshape(SIDE * SIDE, -1) / SIDE**2
    window = basis[:, :1] / basis[:, 0].sum()
    return (basis - window * basis.sum(axis=0)).astype(np.float32)  # As if the image's mean were taken off first.


@cache
def _symmetries() -> Floats:
    """Return the matrices of the 8 flips and quarter turns. A flip negates odd frequencies; a transpose swaps axes."""
    grid = np.eye(FREQUENCIES**2, dtype=np.float32).reshape(-1, FREQUENCIES, FREQUENCIES)
    signs = np.ones(FREQUENCIES, np.float32), np.resize(np.array([1, -1], np.float32), FREQUENCIES)
    turned = [g * np.outer(y, x) for g in (grid, grid.transpose(0, 2, 1)) for y, x in product(signs, repeat=2)]
    return np.reshape(turned, (8, FREQUENCIES**2, FREQUENCIES**2))


def _orientations(vectors: Floats) -> Floats:
    return (vectors @ _symmetries()).transpose(1, 0, 2)


def _area_means(length: int) -> Floats:
    """Return the SIDE x `length` matrix that resizes a line of pixels by averaging over areas."""
    covered = (np.linspace(0, length, SIDE + 1)[:, None] - np.arange(length)).clip(0, 1)
    return (np.diff(covered, axis=0) * SIDE / length).astype(np.float32)


def _normalised(vectors: Floats) -> Floats:
    vectors /= np.sqrt(np.einsum("...f,...f->...", vectors, vectors) + 1e-12)[..., None]
    return vectors


def _chunks(array: NDArray[Any], values_per_row: int) -> list[NDArray[Any]]:
    step = max(1, _CHUNK_VALUES // values_per_row)
    return [array[start : start + step] for start in range(0, len(array), step)]
