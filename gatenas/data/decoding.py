"""The one rule that turns a picture into a model's input, in training, `evaluate` and `predict` alike."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from gatenas.data import levels
from gatenas.data.opening import Unreadable as Unreadable
from gatenas.data.opening import check_size, formats, opened, orientation, readable, upright, with_end_marker
from gatenas.data.pixels import allocate, as_pixels, to_bytes
from gatenas.data.source import PixelRule, Shape, Size

if TYPE_CHECKING:
    from gatenas.data.options import DataOptions

RESIZE_RULE = (
    "With Pillow: draft a JPEG at the longer of height and width, turn the picture upright by its EXIF tag, put any "
    "transparency on white, convert to RGB (L for one channel), and resize the whole frame bilinearly to width x "
    "height, with no crop or padding."
)
_CROP_RULE = (
    "With Pillow: turn the picture upright by its EXIF tag, put any transparency on white, convert to RGB (L for one "
    "channel), resize the shorter side to {} with bilinear interpolation, and crop width x height from the centre."
)
Picture = tuple[NDArray[np.uint8], Size]
_DEFAULT_RULE = PixelRule()


def resize_rule(options: "DataOptions") -> str:
    """Return the sentences that tell another program how to make a model's input."""
    steps = []
    if options.bands:
        steps.append(f"Of a TIFF with several bands or pages, take {list(options.bands)}, counted from 0.")
    if options.levels:
        low, high = options.levels
        steps.append(f"Map the levels of a file of more than 8 bits linearly from {low}..{high} to 0..255, and clip.")
    rule = RESIZE_RULE if not options.resize else _CROP_RULE.format(options.resize)
    return " ".join([*steps, rule.replace("bilinear", options.interpolation or "bilinear")])


def conform(
    images: Any, shape: Shape, where: str = "The images", options: "DataOptions | PixelRule | None" = None
) -> NDArray[np.uint8]:
    """Bring an array of images to N x H x W x C for a model of `shape`, without a copy if it already fits.

    It may be N x H x W, N x H x W x C or N x C x H x W, of whole numbers in 0..255 or floats in 0..1.
    """
    pixels = as_pixels(images, where)
    channels, height, width = shape
    if pixels.shape[1:] == (height, width, channels):
        return pixels
    fitted = allocate((len(pixels), height, width, channels))
    rule = PixelRule.of(None if pixels.shape[1:3] == (height, width) else options)  # Those are cropped already.
    for row, image in enumerate(pixels):
        fitted[row] = fit(as_picture(image), shape, rule)
    return fitted


def as_picture(pixels: NDArray[np.uint8]) -> Image.Image:
    """Wrap H x W x C pixels for Pillow."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def fit(image: Image.Image, shape: Shape, rule: PixelRule = _DEFAULT_RULE) -> NDArray[np.uint8]:
    """Bring an upright picture of any mode to H x W x C."""
    channels, height, width = shape
    mode = "L" if channels == 1 else "RGB"
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255.
        values = np.asarray(image)
        image = Image.fromarray(to_bytes(values if image.mode == "F" else values / np.float32(65535), "its levels"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != mode:
        image = image.convert(mode)
    resample = Image.Resampling[(rule.interpolation or "bilinear").upper()]
    box = _centre_box(image.size, (width, height), rule.resize) if rule.resize else None
    return np.array(image.resize((width, height), resample, box)).reshape(height, width, channels)


def _centre_box(size: tuple[int, int], crop: tuple[int, int], shorter: int) -> tuple[float, float, float, float]:
    """Return the part of a picture that torchvision's `Resize(shorter)` and `CenterCrop` keep, with their rounding."""
    scaled = np.array(size) * shorter // min(size)
    start = np.rint((scaled - crop) / 2)
    (left, top), (right, bottom) = start * size / scaled, (start + crop) * size / scaled
    return left, top, right, bottom


def measure(path: str | Path) -> Size:
    """Return the height and width of a file's upright picture, from its header alone."""
    with readable(path):
        if size := levels.tiff_size(path):
            return size
        with opened(path) as image:
            return _upright_size(image)


def read(path: str | Path, shape: Shape, rule: PixelRule = _DEFAULT_RULE) -> Picture:
    """Return a file as H x W x C for a model of `shape` (C, H, W), and its original size, or raise `Unreadable`."""
    with readable(path):
        if rule.format == 1:
            return _read_format_1(path, shape)
        if (values := levels.read_values(path, rule.bands)) is not None:
            return fit(as_picture(levels.to_8_bits(values, rule.levels)), shape, rule), values.shape[:2]
        try:
            with opened(path) as image:
                return _upright_and_fitted(image, shape, rule)
        except OSError:
            if (repaired := with_end_marker(path)) is None:
                raise
            return _upright_and_fitted(repaired, shape, rule)


def _upright_and_fitted(image: Image.Image, shape: Shape, rule: PixelRule) -> Picture:
    size = image.size
    if not rule.resize:
        image.draft(None, (max(shape[1:]),) * 2)  # A square, since the picture may yet be turned.
    image.load()  # A PNG may keep its EXIF after its pixels.
    tag = orientation(image)
    return fit(upright(image, tag), shape, rule), size if tag > 4 else size[::-1]


def _read_format_1(path: str | Path, shape: Shape) -> Picture:
    """Read with Pillow alone. A format 1 split is found again only if the same files give the same pixels, or none."""
    with Image.open(path, formats=formats()) as image:
        check_size(*image.size)
        size = _upright_size(image)
        image.draft(None, (max(shape[1:]),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        return fit(image, shape), size


def _upright_size(image: Image.Image) -> Size:
    return image.size if orientation(image) > 4 else image.size[::-1]
