"""The input size that suits a set of pictures."""

import math
from collections.abc import Sequence

import numpy as np

from gatenas.data.options import MAX_SIDE, MIN_SIDE
from gatenas.data.source import Size

MAX_AREA = 224 * 224
MAX_ARRAY_SIDE = 256
"""Arrays were sized by their owner, so they stay as they are up to here."""
SAMPLE_SIZE = 200
"""Pictures whose size is looked at: enough for a median."""


def sample_positions(count: int) -> list[int]:
    """Return positions spread evenly over `count` pictures."""
    return np.linspace(0, count - 1, min(count, SAMPLE_SIZE)).round().astype(int).tolist()


def size_for_photos(sizes: Sequence[Size]) -> Size:
    """Return a size near the median aspect ratio, no larger than the median picture or `MAX_AREA`."""
    heights, widths = np.array(sizes, dtype=float).T
    area, aspect = float(np.median(heights * widths)), float(np.median(widths / heights))
    if len(set(sizes)) == 1 and area <= MAX_AREA:
        return _bounded(sizes[0][0]), _bounded(sizes[0][1])
    area = min(area, MAX_AREA)
    return _rounded(math.sqrt(area / aspect)), _rounded(math.sqrt(area * aspect))


def size_for_array(size: Size) -> Size:
    """Return an array's own size, unless it is as large as a photo."""
    return (_bounded(size[0]), _bounded(size[1])) if max(size) <= MAX_ARRAY_SIDE else size_for_photos([size])


def _rounded(side: float) -> int:
    """Round down to a multiple of 8, which strides divide evenly, unless that would cost much of a small side."""
    whole = round(side)
    return _bounded(whole // 8 * 8 if whole >= 32 else whole)


def _bounded(side: int) -> int:
    return min(max(side, MIN_SIDE), MAX_SIDE)
