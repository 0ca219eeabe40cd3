"""A torch `Dataset` of (image, label), read through once."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
from PIL import Image

from gatenas.data import sizing
from gatenas.data.arrays import read_arrays
from gatenas.data.decoding import as_picture, fit
from gatenas.data.opening import orientation, upright
from gatenas.data.pixels import as_array, as_pixels, scratch_file
from gatenas.data.source import PixelRule, Size, Source
from gatenas.errors import GatenasError

_WHERE = "the Dataset"
_SAMPLE_SIZE = 16
"""Items that decide the size. They are held at full size meanwhile."""


def read_dataset(dataset: Any, size: Size | None, rule: PixelRule) -> Source:
    """Read pictures, arrays or tensors and their labels, which a `classes` attribute names if there is one."""
    items = _items(dataset)
    if not (first := list(islice(items, _SAMPLE_SIZE))):
        raise GatenasError("The Dataset is empty.")
    if not size:
        sizes = [(picture.height, picture.width) for picture, _ in first]
        size = sizing.size_for_array(sizes[0]) if len(set(sizes)) == 1 else sizing.size_for_photos(sizes)
    labels = []
    with scratch_file() as file:  # The number of items may be unknown, and more than memory holds.
        for picture, label in chain(first, items):
            file.write(fit(picture, (3, *size), rule).tobytes())
            labels.append(label)
        file.flush()
        pixels = np.memmap(file, np.uint8, "r", shape=(len(labels), *size, 3))
    return read_arrays({"x_train": pixels, "y_train": labels, "classes": _classes(dataset)}, _WHERE)


def _items(dataset: Any) -> Iterator[tuple[Image.Image, Any]]:
    from torch.utils.data import IterableDataset

    items = dataset if isinstance(dataset, IterableDataset) else (dataset[index] for index in range(len(dataset)))
    for index, item in enumerate(items):
        where = f"Item {index} of {_WHERE}"
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise GatenasError(f"{where} is not a pair. Make it return (image, label).")
        image, label = item
        if isinstance(image, Image.Image):
            image.load()  # A PNG may keep its EXIF after its pixels.
            picture = upright(image, orientation(image))
        else:
            picture = as_picture(as_pixels(as_array(image, where)[None], where)[0])
        yield picture, as_array(label, where)


def _classes(dataset: Any) -> Any:
    """Look through wrappers such as `Subset` for the class names."""
    if hasattr(dataset, "classes"):
        return dataset.classes
    return _classes(dataset.dataset) if hasattr(dataset, "dataset") else None
