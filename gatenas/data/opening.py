"""Opening a picture file with Pillow, so that bad metadata never costs good pixels and a failure names its cause."""

import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from gatenas.errors import GatenasError

MAX_PIXELS = 200_000_000
EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""What makes a picture upright, by its EXIF orientation. From 5 on, it lies on its side."""

_NOT_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
"""Pillow recognises these, but needs another program to draw them."""
_END_OF_JPEG = b"\xff\xd9"
_IGNORE_PILLOW = ("ignore", None, Warning, re.compile(r"PIL\."), 0)


class Unreadable(GatenasError):
    """A file that gives no picture."""

    def __init__(self, path: str | Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path} cannot be read: {self.reason}."


class _PillowSettings:
    """Our limits in place of Pillow's, and no warnings about metadata, for only as long as some thread is reading."""

    def __init__(self) -> None:
        self._lock, self._readers, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._readers += 1
            if self._readers == 1:
                self._set(Image, "MAX_IMAGE_PIXELS", MAX_PIXELS)
                self._set(PngImagePlugin, "MAX_TEXT_CHUNK", PngImagePlugin.MAX_TEXT_MEMORY)
                filters = cast(list[Any], warnings.filters)  # catch_warnings would undo other threads' changes too.
                filters.insert(0, _IGNORE_PILLOW)
                self._undo.callback(filters.remove, _IGNORE_PILLOW)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                self._undo.close()

    def _set(self, module: object, name: str, value: int) -> None:
        self._undo.callback(setattr, module, name, getattr(module, name))
        setattr(module, name, value)


_SETTINGS = _PillowSettings()


@contextmanager
def readable(path: str | Path) -> Iterator[None]:
    """Apply our limits while the block reads `path`, and turn whatever goes wrong into `Unreadable`."""
    try:
        with _SETTINGS:
            yield
    except Image.DecompressionBombError:
        raise Unreadable(path, f"it is over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        reason = "it is not in a picture format that Pillow reads" if Path(path).stat().st_size else "it is empty"
        raise Unreadable(path, reason) from None
    except Exception as error:  # Decoders raise many types for a damaged file.
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise Unreadable(path, reason.rstrip(".")) from None


@cache
def formats() -> tuple[str, ...]:
    """Return Pillow's names for the picture formats that it reads, the commonest first."""
    Image.init()
    return tuple(dict.fromkeys(name for name in ("JPEG", "PNG", *Image.ID) if name not in _NOT_PICTURES))


@contextmanager
def opened(path: str | Path) -> Iterator[Image.Image]:
    """Open a picture, HEIC included, without decoding it."""
    try:
        image: Image.Image = Image.open(path, formats=formats())
    except UnidentifiedImageError:
        import pillow_heif  # Not registered with Pillow, which would change the user's program.

        if not pillow_heif.is_supported(path):
            raise
        image = pillow_heif.HeifImageFile(path)
    with image:
        check_size(*image.size)
        yield image


def check_size(width: int, height: int) -> None:
    """Refuse a picture that is too large, before it is decoded."""
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def orientation(image: Image.Image) -> int:
    """Return the EXIF orientation that is still to apply: 1, for upright, if it is missing or unreadable."""
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    try:
        tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation)  # A PNG's own getexif decodes the whole file.
    except Exception:  # Damaged EXIF raises many types.
        return 1
    return int(tag) if tag and tag in EXIF_TRANSPOSES else 1


def upright(image: Image.Image, tag: int) -> Image.Image:
    """Apply an EXIF orientation. Pillow's `exif_transpose` writes every tag again, and fails on odd ones."""
    return image.transpose(EXIF_TRANSPOSES[tag]) if tag in EXIF_TRANSPOSES else image


def with_end_marker(path: str | Path) -> Image.Image | None:
    """Return a JPEG that lacks only its end marker, or None if it is no JPEG or lacks pixels too.

    Given a marker, the decoder fills in what is missing without a word. So the file is decoded again with filler
    before the marker: only a whole picture comes out the same.
    """
    content = Path(path).read_bytes()
    if not content.startswith(b"\xff\xd8"):
        return None
    content = content.removesuffix(_END_OF_JPEG[:1])
    ended, filled = (Image.open(io.BytesIO(content + filler + _END_OF_JPEG)) for filler in (b"", b"\x5a\xa5" * 64))
    return Image.open(io.BytesIO(content + _END_OF_JPEG)) if ended.tobytes() == filled.tobytes() else None
