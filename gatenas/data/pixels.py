"""Arrays of images in whatever layout and type they come, made channels-last bytes, and their hashes."""

import math
import shutil
import tempfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gatenas.data.source import hash64
from gatenas.errors import GatenasError
from gatenas.files import cache_root
from gatenas.text import byte_size

MAX_HEAP_BYTES = 2**30
"""Larger blocks of pixels go in a mapped file."""
_BLOCK_VALUES = 2**22
_ROUNDING = 1e-3
"""How far resampling may have pushed a float outside 0..1."""


def as_pixels(images: Any, where: str) -> NDArray[np.uint8]:
    """Return images as N x H x W x C bytes, without a copy if they are bytes already."""
    return to_bytes(_channels_last(as_array(images, where), where), where)


def as_array(values: Any, where: str) -> NDArray[Any]:
    """Return an array, a tensor on any device, or a list of either, as an array."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if "bfloat" in str(values.dtype) else values
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError):
        raise GatenasError(f"{where} must be one array, with all its items of one size.") from None


def _channels_last(images: NDArray[Any], where: str) -> NDArray[Any]:
    """Return a view of N x H x W, N x H x W x C or N x C x H x W as N x H x W x C."""
    if images.size == 0:
        raise GatenasError(f"{where} is empty: its shape is {images.shape}.")
    if images.ndim == 3:
        return images[..., None]
    if images.ndim == 4:
        for channels in ((1, 3), (4,)):  # 4 may also be a side, so it counts as RGBA only when nothing else fits.
            if images.shape[3] in channels:
                return images
            if images.shape[1] in channels:
                return images.transpose(0, 2, 3, 1)
    raise GatenasError(
        f"{where} has shape {images.shape}. Reshape it to N x H x W, N x H x W x C or N x C x H x W, "
        "with 1, 3 or 4 channels."
    )


def to_bytes(values: NDArray[Any], where: str) -> NDArray[np.uint8]:
    """Return whole numbers in 0..255, or floats in 0..1, as bytes."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "biuf":
        raise GatenasError(f"{where} must hold numbers, not {values.dtype}.")
    top = 255 if values.dtype.kind in "iu" else 1
    low, high = float(values.min()), float(values.max())
    if not (low >= -_ROUNDING and high <= top + _ROUNDING):
        raise GatenasError(
            f"{where} must be whole numbers in 0..255 or floats in 0..1, not {values.dtype} in {low:g}..{high:g}. "
            "Scale the values to one of those, without normalising."
        )
    result = allocate(values.shape)
    step = max(1, _BLOCK_VALUES // values[0].size)
    for start in range(0, len(values), step):
        result[start : start + step] = np.rint(values[start : start + step].astype(np.float32) * (255 // top))
    return result


def is_grey(pixels: NDArray[np.uint8]) -> bool:
    """Whether all channels of a channels-last image are equal."""
    if pixels.shape[-1] == 1:
        return True
    red, green, blue = pixels[len(pixels) // 2, pixels.shape[1] // 2].tolist()  # One pixel settles most photos.
    return red == green == blue and pixels[..., 0].tobytes() == pixels[..., 1].tobytes() == pixels[..., 2].tobytes()


def pixel_hash(pixels: NDArray[np.uint8]) -> int:
    """Hash one image. A grey one hashes the same with one channel or three."""
    return hash64((pixels[..., 0] if is_grey(pixels) else pixels).tobytes())


def allocate(shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Return room for pixels: in memory, or if they are many, in a mapped file that goes with the array."""
    size = math.prod(shape)
    if size <= MAX_HEAP_BYTES:
        return np.empty(shape, np.uint8)
    with scratch_file() as file:
        check_disk_space(cache_root(), size)
        return np.memmap(file, np.uint8, "w+", shape=shape)


def scratch_file() -> IO[bytes]:
    """Open a nameless file beside the cache, since the system's temporary folder is often in memory."""
    cache_root().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=cache_root())


def check_disk_space(folder: Path, size: int) -> None:
    """Refuse to start writing `size` bytes of pixels that the disk cannot hold."""
    if size > (free := shutil.disk_usage(folder).free):
        raise GatenasError(
            f"The decoded images need {byte_size(size)}, but {folder} has {byte_size(free)} free. "
            "Lower data.size, or set GATENAS_CACHE to a folder on a larger disk."
        )
