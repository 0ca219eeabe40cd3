"""Files of more than 8 bits or of several bands, which Pillow would clip, flatten or misread."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gatenas.data import sizing
from gatenas.data.opening import EXIF_TRANSPOSES, Unreadable, check_size, opened, readable
from gatenas.data.source import Size
from gatenas.errors import GatenasError
from gatenas.progress import say

if TYPE_CHECKING:
    from tifffile import TiffFile

Levels = tuple[float, float]
Bands = tuple[int, ...] | None

TAIL = 0.001
OUTLIER_SPANS = 2
"""Between the `TAIL` quantiles lies one span. Values over so many spans beyond, such as hot pixels, are clipped."""
MAX_CLIPPED = 0.98
"""A picture with more of its values off the scale would be blank, and is refused."""
_VALUES_PER_FILE = 2**14
_ALWAYS_8_BITS = (".jpg", ".jpeg", ".webp", ".bmp", ".gif")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_CHOOSE = "Choose one or three with data.bands, counted from 0, as in --set data.bands=[2,1,0]"
_GREY_OR_RGB = (0, 1, 2)
"""TIFF's photometric interpretations whose samples are levels. Pillow converts the rest, such as palettes and CMYK."""


def default_levels(paths: Sequence[str], bands: Bands) -> Levels | None:
    """Return one scale for a data set, from a sample of its files, or None if they all have 8 bits."""
    samples, extremes = [], []
    for values in _sampled_values([path for path in paths if not path.lower().endswith(_ALWAYS_8_BITS)], bands):
        if values.dtype != np.uint8 and len(known := values[np.isfinite(values)]):
            samples.append(known[:: len(known) // _VALUES_PER_FILE | 1].astype(np.float64))
            extremes += [float(known.min()), float(known.max())]
    if not samples or min(extremes) == max(extremes):
        return None
    low, high = np.quantile(np.concatenate(samples), [TAIL, 1 - TAIL]).tolist()
    reach = OUTLIER_SPANS * (high - low) or math.inf
    return max(min(extremes), low - reach), min(max(extremes), high + reach)


def _sampled_values(paths: Sequence[str], bands: Bands) -> Iterator[NDArray[Any]]:
    """Yield the values of some files. What is true of their bands is said once, and not for each file."""
    sampled, refused = [paths[position] for position in sizing.sample_positions(len(paths))], []
    with_extra_band: list[str] = []
    for path in sampled:
        try:
            with readable(path):
                values = read_values(path, bands, with_extra_band)
        except Unreadable as error:  # Decoding will report it.
            refused += [error] if "data.bands" in error.reason else []
            continue
        if values is not None:
            yield values
    if len(refused) > len(sampled) / 2:
        raise GatenasError(str(refused[0]))
    if with_extra_band:
        say(f"The last band of files such as {with_extra_band[0]} is not transparency, and is not used. {_CHOOSE}.")


def read_values(path: str | Path, bands: Bands, with_extra_band: list[str] | None = None) -> NDArray[Any] | None:
    """Return a file's upright values as H x W x C, or None for an ordinary 8-bit picture, which Pillow reads right."""
    start = _header_bytes(path)
    if start.startswith(_TIFF_STARTS):
        return _tiff_values(path, bands, [] if with_extra_band is None else with_extra_band)
    if start.startswith(b"\x89PNG") and start[24:25] == b"\x10":  # The bit depth. Pillow keeps 8 bits of a colour.
        import imagecodecs

        with opened(path):
            return _without_alpha(np.atleast_3d(imagecodecs.png_decode(Path(path).read_bytes())))
    if not start.startswith((b"\xff\xd8", b"\x89PNG")):
        with opened(path) as image:
            if image.mode.startswith(("I", "F")):
                return np.atleast_3d(np.asarray(image))
    return None


def to_8_bits(values: NDArray[Any], levels: Levels | None) -> NDArray[np.uint8]:
    """Map `levels` to 0..255: by default 0..65535 for whole numbers and 0..1 for floats. Missing values are black."""
    if values.dtype == np.uint8:
        return values
    low, high = levels or (0, 1 if values.dtype.kind == "f" else 65535)
    scaled = (values.astype(np.result_type(values, np.float32)) - low) * (255 / (high - low))
    known = scaled[np.isfinite(scaled)]
    if len(known) and np.ptp(known) and ((known < -1) | (known > 256)).mean() > MAX_CLIPPED:
        raise ValueError(
            f"nearly all of its levels lie outside the {low:g}..{high:g} that the model takes. "
            "Rescale it, or train with other data.levels"
        )
    return np.rint(np.nan_to_num(scaled).clip(0, 255)).astype(np.uint8)


def tiff_size(path: str | Path) -> Size | None:
    """Return the upright height and width of a TIFF, whatever its bands, or None for any other file."""
    if not _header_bytes(path).startswith(_TIFF_STARTS):
        return None
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        size = page.imagelength, page.imagewidth
        return size[::-1] if page.tags.valueof("Orientation", 1) > 4 else size


def _header_bytes(path: str | Path) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - building a Path costs more than the call
        return file.read(26)


def _tiff_values(path: str | Path, bands: Bands, with_extra_band: list[str]) -> NDArray[Any] | None:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        check_size(page.imagewidth, page.imagelength)
        pages = _full_pages(tiff)
        count, colours = len(pages) * page.samplesperpixel, 3 if page.photometric == 2 else 1
        if len(pages) == 1 and (page.photometric not in _GREY_OR_RGB or page.bitspersample < 8):
            return None
        if bands and count > 1:
            if max(bands) >= count:
                raise ValueError(f"it has {count} bands, so data.bands must be from 0 to {count - 1}")
            chosen = [divmod(band, page.samplesperpixel) for band in bands]
            decoded = {number: _samples(pages[number]) for number, _ in chosen}
            values = np.stack([decoded[number][..., sample] for number, sample in chosen], axis=-1)
        elif len(pages) > 1 or count > max(3, colours + 1):
            raise ValueError(f"it has {count} {'bands' if len(pages) == 1 else 'planes'}. {_CHOOSE}")
        elif count == colours and page.bitspersample == 8 and page.dtype == np.uint8:
            return None
        else:
            values = _samples(page)
            if count in (2, 4) and not (any(page.extrasamples) and _is_transparency(values[..., -1])):
                with_extra_band.append(str(path))
                values = values[..., :-1]
            elif count in (2, 4) and values.dtype == np.uint8:
                return None
            values = _without_alpha(values)
        if page.photometric == 0 and values.dtype.kind == "u":  # Zero is white.
            values = 2**page.bitspersample - 1 - values
        if "GDAL_NODATA" in page.tags and values.dtype != np.uint8:
            values = np.where(values == page.nodata, np.float32("nan"), values)
        return _upright(values, page.tags.valueof("Orientation", 1))


def _full_pages(tiff: "TiffFile") -> list[Any]:
    """Return the pages of a stack, without thumbnails, masks and the smaller levels of a pyramid."""
    pages = [page.aspage() for page in tiff.pages]
    return [pages[0], *(page for page in pages[1:] if page.shape == pages[0].shape and not page.is_mask)]


def _samples(page: Any) -> NDArray[Any]:
    """Return a page as H x W x samples, whether it stores them interleaved or plane by plane."""
    check_size(page.imagewidth * page.imagedepth * math.ceil(page.samplesperpixel / 4), page.imagelength)
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)


def _opaque(dtype: np.dtype[Any]) -> float:
    return 1.0 if dtype.kind == "f" else np.iinfo(dtype).max


def _is_transparency(band: NDArray[Any]) -> bool:
    """Whether a band is mostly clear or opaque. Cameras tag infrared as alpha too, but its values lie in between."""
    return bool(((band == 0) | (band == _opaque(band.dtype))).mean() >= 0.5)


def _without_alpha(values: NDArray[Any]) -> NDArray[Any]:
    """Drop an alpha channel. What was mostly clear becomes infinite, which is white on any scale."""
    if values.shape[-1] not in (2, 4):
        return values
    return np.where(values[..., -1:] < _opaque(values.dtype) / 2, np.float32("inf"), values[..., :-1])


def _upright(values: NDArray[Any], tag: int) -> NDArray[Any]:
    if tag not in EXIF_TRANSPOSES:
        return values
    positions = Image.fromarray(np.arange(values[..., 0].size, dtype=np.int32).reshape(values.shape[:2]))
    return values.reshape(-1, values.shape[-1])[np.asarray(positions.transpose(EXIF_TRANSPOSES[tag]))]
