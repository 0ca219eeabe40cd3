"""Files of more than 8 bits or of several bands, and files whose metadata is odd."""

import io
import struct
import subprocess
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from gatenas.data.decoding import read
from gatenas.data.loading import load
from gatenas.data.options import DataOptions
from gatenas.data.source import PixelRule
from gatenas.errors import GatenasError

BYTES = np.random.default_rng(0).integers(0, 256, (10, 12, 12)).astype(np.uint8)
BYTES[0] //= 4  # A dim picture stays dim: the scale is the data set's.


@pytest.fixture
def write(tmp_path):
    """Writes `BYTES` through `change` into class folders, and returns their root."""

    def write(change, suffix="tif", **options):
        for number, pixels in enumerate(BYTES):
            (path := tmp_path / "ab"[number // 5] / f"{number}.{suffix}").parent.mkdir(exist_ok=True)
            values = change(pixels.astype(np.float64))
            (tifffile.imwrite if suffix == "tif" else imagecodecs.imwrite)(path, values, **options)
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("uint16", 0, 4095),
        ("uint16", 0, 1023),
        ("uint16", 0, 255),
        ("uint16", 150, 405),
        ("int16", -1000, 1000),
        ("int32", 0, 10**6),
        ("uint32", 0, 4 * 10**9),
        ("float32", -1, 1),
        ("float32", 0, 255),
        ("float64", 0, 1e-3),
    ],
)
def test_levels_are_kept_on_one_scale(write, dtype, low, high):
    root = write(lambda x: (low + x * (high - low) / 255).astype(dtype), compression="lzw")
    images = load(root)
    assert images.options.levels == pytest.approx((low, high))
    assert np.array_equal(images.train.pixels[..., 0], BYTES)
    assert np.array_equal(read(root / "a/0.tif", images.shape, PixelRule.of(images.options))[0][..., 0], BYTES[0])


def test_twelve_bits_in_a_colour_png_are_kept(write):
    images = load(write(lambda x: np.stack([x, x, 255 - x], -1).astype(np.uint16) * 16, "png"))
    assert np.array_equal(images.train.pixels[..., 0], BYTES)


def test_format_1_keeps_its_own_scale(write):
    images = load(write(lambda x: (x * 16).astype(np.uint16)), DataOptions(format=1))
    assert (images.options.levels, images.train.pixels.max()) == (None, 16)


def test_hot_pixels_and_missing_values_do_not_set_the_scale(write):
    root = write(lambda x: np.tile(x, (4, 4)).astype(np.float32))
    values = tifffile.imread(root / "a/1.tif")
    values[0, :2] = 1e6, np.nan
    tifffile.imwrite(root / "a/1.tif", values)
    images = load(root)
    assert images.options.levels[1] < 800 and images.train.pixels[1, 0, :2, 0].tolist() == [255, 0]


def test_a_file_on_another_scale_is_refused_rather_than_blank(write):
    with pytest.raises(GatenasError, match=r"outside the 0\.\.1 that the model takes"):
        read(write(lambda x: x.astype(np.float32) + 9) / "a/1.tif", (1, 12, 12), PixelRule(levels=(0, 1)))[0]


def test_infrared_tagged_as_alpha_is_not_transparency(write, said):
    root = write(
        lambda x: np.stack([x, x, 255 - x, x * 0 + 25], -1).astype(np.uint8), photometric="rgb", extrasamples=[2]
    )
    assert np.array_equal(load(root).train.pixels[..., 0], BYTES) and said().count("is not transparency") == 1
    assert (load(root, DataOptions(bands=[3, 0, 1])).train.pixels[..., 0] == 25).all()


@pytest.mark.parametrize(
    ("axis", "options"), [(-1, {"planarconfig": "contig"}), (0, {"planarconfig": "separate"}), (0, {})]
)
def test_bands_and_stacks_get_one_message_whose_advice_works(write, axis, options):
    root = write(lambda x: np.stack([x * 0] * 12 + [x], axis).astype(np.uint16), photometric="minisblack", **options)
    with pytest.raises(GatenasError, match=r"^[^\n]*has 13 (bands|planes)\. .*data\.bands[^\n]*$"):
        load(root)
    assert np.array_equal(load(root, DataOptions(bands=12)).train.pixels[..., 0], BYTES)


def test_heic_is_read_upright(tmp_path):
    picture = Image.new("RGB", (64, 32))
    picture.paste("white", (0, 0, 32, 32))
    (exif := Image.Exif())[0x0112] = 6
    pillow_heif.from_pillow(picture).save(tmp_path / "a.HEIC", exif=exif.tobytes())
    pixels = read(tmp_path / "a.HEIC", (3, 64, 32))[0]
    assert pixels[:24].min() > 240 and pixels[40:].max() < 15


def test_bad_metadata_never_costs_good_pixels(tmp_path):
    picture, shape = Image.fromarray(BYTES[1]).resize((48, 48)), (1, 48, 48)
    picture.save(file := io.BytesIO(), "JPEG")
    jpeg, pixels = file.getvalue(), np.asarray(Image.open(file))[..., None]
    tags = struct.pack("<HHI4sHHI4s", 274, 3, 1, b"\6", 282, 2, 3, b"72")  # Turned, and text for a resolution.
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    (tmp_path / "odd.jpg").write_bytes(jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:])
    assert np.array_equal(read(tmp_path / "odd.jpg", shape)[0], np.rot90(pixels, -1))
    (tmp_path / "unended.jpg").write_bytes(jpeg[:-2])
    assert np.array_equal(read(tmp_path / "unended.jpg", shape)[0], pixels)
    (text := PngImagePlugin.PngInfo()).add_text("workflow", "x" * 3 * 2**20, zip=True)
    picture.save(tmp_path / "text.png", pnginfo=text)
    assert np.array_equal(read(tmp_path / "text.png", shape)[0][..., 0], picture)


def test_reading_leaves_pillow_as_it_was(folder):
    code = """if True:
        import sys, warnings
        from PIL import Image, ImageFile, PngImagePlugin
        def state():
            return Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, ImageFile.LOAD_TRUNCATED_IMAGES
        before = state()
        from gatenas.data.loading import load
        load(sys.argv[1])
        assert state() == before and "PIL" not in str(warnings.filters)
    """
    subprocess.run([sys.executable, "-c", code, folder({"a": 3, "b": 3})], check=True)


@pytest.mark.parametrize(("size", "expected"), [(224, (224, 224)), ("224", (224, 224)), ("96x128", (96, 128))])
def test_a_size_may_be_one_number(size, expected):
    assert DataOptions.parse({"size": size}).size == expected
