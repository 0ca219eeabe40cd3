import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile

from gatenas.data.decoding import conform, measure, read
from gatenas.data.sizing import size_for_array, size_for_photos
from gatenas.errors import GatenasError

RED, WHITE = (255, 0, 0), (255, 255, 255)


def saved(image, path, **options):
    image.save(path, **options)
    return path


def on_its_side():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_orientation_is_applied(tmp_path, suffix):
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[:32] = 255
    path = saved(Image.fromarray(np.rot90(upright)), tmp_path / f"a.{suffix}", exif=on_its_side())
    assert measure(path) == (64, 32)
    assert np.abs(read(path, (3, 64, 32))[0].astype(int) - upright).max() < 16


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "shown"),
    [
        ("CMYK", (0, 255, 255, 0), "jpg", RED),
        ("CMYK", (0, 255, 255, 0), "tif", RED),
        ("P", RED, "png", RED),
        ("L", 77, "png", (77, 77, 77)),
        ("LA", (77, 255), "png", (77, 77, 77)),
        ("LA", (0, 0), "png", WHITE),
        ("1", 1, "png", WHITE),
        ("RGBA", (0, 0, 0, 0), "png", WHITE),
        ("RGBA", (255, 0, 0, 128), "png", (255, 127, 127)),
        ("F", 0.2, "tif", (51, 51, 51)),
    ],
)
def test_every_mode_gives_what_a_viewer_shows(tmp_path, mode, colour, suffix, shown):
    path = saved(Image.new(mode, (9, 9), colour), tmp_path / f"a.{suffix}")
    assert (read(path, (3, 4, 4))[0] == shown).all()


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_a_transparent_palette_entry_is_white(tmp_path, suffix):
    path = saved(Image.new("P", (4, 4), (0, 0, 0)), tmp_path / f"a.{suffix}", transparency=0)
    assert (read(path, (3, 4, 4))[0] == 255).all()


@pytest.mark.parametrize(("suffix", "dtype"), [("png", "<u2"), ("tif", "<u2"), ("tif", ">u2"), ("pgm", "<u2")])
def test_sixteen_bit_ramps_keep_all_levels(tmp_path, suffix, dtype):
    ramp = np.arange(256).reshape(16, 16)
    path = saved(Image.fromarray((ramp * 257).astype(dtype)), tmp_path / f"a.{suffix}")
    assert (read(path, (1, 16, 16))[0][..., 0] == ramp).all()


@pytest.mark.parametrize("size", [(1, 1), (3000, 20), (20, 3000), (31, 47)])
def test_any_size_fills_the_frame(tmp_path, size):
    pixels = read(saved(Image.new("RGB", size, RED), tmp_path / "a.png"), (3, 12, 16))[0]
    assert pixels.shape == (12, 16, 3)
    assert (pixels == RED).all()


def test_a_mark_at_the_edge_of_a_wide_image_survives(tmp_path):
    image = Image.new("L", (1200, 200))
    image.paste(255, (1180, 90, 1200, 110))
    pixels = read(saved(image, tmp_path / "a.png"), (1, *size_for_photos([(200, 1200)])))[0]
    assert pixels[:, -1].max() == 255


def test_a_big_jpeg_decodes_at_reduced_size(tmp_path, monkeypatch):
    path = saved(Image.new("L", (6000, 4000), 90), tmp_path / "a.jpg")
    resized, resize = [], Image.Image.resize
    monkeypatch.setattr(Image.Image, "resize", lambda image, *rest: resized.append(image.size) or resize(image, *rest))
    assert (read(path, (3, 176, 272))[0] == 90).all()
    assert resized == [(750, 500)]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_over_200_megapixels_is_refused_without_decoding(tmp_path, monkeypatch):
    def claiming(width, height):
        content = bytearray(saved(Image.new("L", (1, 1)), tmp_path / "vast.png").read_bytes())
        content[16:24] = struct.pack(">II", width, height)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        (tmp_path / "vast.png").write_bytes(content)
        return tmp_path / "vast.png"

    monkeypatch.delattr(ImageFile.ImageFile, "load")
    assert measure(claiming(20_000, 10_000)) == (10_000, 20_000)
    with pytest.raises(GatenasError, match=r"vast\.png.*200 megapixels"):
        read(claiming(20_000, 10_001), (3, 8, 8))[0]


@pytest.mark.parametrize(("size", "exif"), [((90, 60), b""), ((1000, 700), b""), ((1000, 700), on_its_side())])
@pytest.mark.parametrize(("mode", "channels"), [("RGB", 3), ("L", 1)])
def test_the_documented_lines_give_the_same_pixels(tmp_path, size, exif, mode, channels):
    page = (Path(__file__).parents[2] / "docs" / "images.md").read_text(encoding="utf-8")
    lines = re.search(r"```python\n(from PIL.*?)```", page, re.DOTALL)[1].replace('"RGB"', f'"{mode}"')
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)).resize(size)
    names = {"path": saved(photo, tmp_path / "a.jpg", exif=exif), "height": 48, "width": 72}
    exec(lines, names)
    assert (np.atleast_3d(names["image"]) == read(names["path"], (channels, 48, 72))[0]).all()


def test_arrays_and_files_follow_one_rule(tmp_path, draw):
    path = draw(tmp_path / "a.png", (20, 30))
    for shape in (3, 8, 12), (1, 8, 12), (3, 20, 30):
        assert (conform(np.asarray(Image.open(path))[None], shape)[0] == read(path, shape)[0]).all()


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(28, 28)] * 3, (28, 28)),
        ([(50, 70)] * 3, (50, 70)),
        ([(3000, 4000)] * 3, (192, 256)),
        ([(100, 150), (90, 135), (120, 180), (1, 1), (4000, 6000)], (96, 144)),
        ([(400, 4000)], (64, 704)),
        ([(1, 1)], (4, 4)),
    ],
)
def test_the_default_size_follows_the_photos(sizes, expected):
    assert size_for_photos(sizes) == expected


def test_arrays_keep_their_size_up_to_256():
    assert [size_for_array((side, side)) for side in (256, 512)] == [(256, 256), (224, 224)]
