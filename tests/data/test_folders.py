import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from gatenas.data.decoding import read
from gatenas.data.description import describe
from gatenas.data.folders import image_files
from gatenas.data.loading import load, load_for_scoring
from gatenas.data.options import DataOptions
from gatenas.errors import GatenasError


def total(images):
    return sum(describe(images)["splits"].values())


def test_class_folders_are_split_and_reload_from_their_options(folder, monkeypatch):
    monkeypatch.chdir(folder({"cat": 20, "dog": 30}).parent)
    images = load("photos")
    monkeypatch.chdir("..")
    facts = json.loads(json.dumps(describe(images)))
    assert (images.name, facts["classes"], facts["shape"]) == ("photos", ["cat", "dog"], [3, 8, 8])
    assert facts["counts"] == {"train": [14, 21], "val": [4, 6], "test": [2, 3]}
    assert load(None, images.options).fingerprint == images.fingerprint
    assert load(None, images.options.changed(split_seed=1)).fingerprint != images.fingerprint


@pytest.mark.parametrize(
    "names",
    [
        ("train", "val", "test"),
        ("Train", "Valid", "TEST"),
        ("training", "validation", "testing"),
        ("seg_train/seg_train", "seg_val", "seg_test/seg_test"),
        ("unpacked/train", "unpacked/val", "unpacked/test"),
    ],
)
def test_split_folders_are_recognised(folder, names):
    root = folder({f"{name}/{label}": count for name, count in zip(names, (3, 2, 1), strict=True) for label in "ab"})
    facts = describe(load(root))
    assert (facts["classes"], facts["splits"]) == (["a", "b"], {"train": 6, "val": 4, "test": 2})


@pytest.mark.parametrize("names", [("car", "train"), ("car", "test_tube", "train"), ("bullet_train", "steam_train")])
def test_a_class_may_be_called_train(folder, names):
    assert load(folder(dict.fromkeys(names, 4))).classes == names


def test_folders_without_classes_are_ignored_with_a_line(folder, said):
    root = folder({"train/a": 10, "train/b": 10, "test": 3, "seg_pred": 2})
    assert total(load(root)) == 20
    assert f"Ignoring {root / 'test'}: it has no class folders" in said()
    assert f"Ignoring {root / 'seg_pred'}" in said()


def test_clutter_is_neither_a_class_nor_an_image_nor_an_error(folder, said):
    root = folder({"a": 5, "b": 5, ".ipynb_checkpoints": 1, "a/.ipynb_checkpoints": 1, "__MACOSX/a": 1})
    for name in ("a/._x.jpg", ".DS_Store", "a/Thumbs.db", "README.md", "b/README"):
        (root / name).write_text("clutter")
    images = load(root)
    assert (images.classes, total(images), images.skipped, said()) == (("a", "b"), 10, [], "")
    assert list(image_files([root])) == sorted(root.glob("[ab]/0*.png"))


def test_subfolders_links_and_any_names_are_read(folder, draw, tmp_path):
    root = folder({"cafe\u0301 au lait/deep/er": 3, "猫": 3, "<b>x": 3, "=1+1": 3, "007": 3})
    (root / "猫" / "linked").symlink_to(draw(tmp_path / "elsewhere" / "é 1.png").parent)
    (root / "猫" / "link.png").symlink_to(draw(tmp_path / "one.png"))
    (root / "猫" / "up").symlink_to(root)
    (root / "猫" / "loop").symlink_to(root / "猫" / "loop")
    images = load(root)
    assert (images.classes, total(images)) == (("007", "<b>x", "=1+1", "café au lait", "猫"), 17)


def test_every_picture_format_is_read(folder, draw):
    root = folder({"a": 3})
    for suffix in ("JPG", "jpeg", "webp", "bmp", "tif", "gif", "ppm", "tga"):
        draw(root / "b" / f"x.{suffix}")
    draw(root / "b" / "y.png").rename(root / "b" / "y.jpg")
    assert total(load(root)) == 12


def test_unreadable_files_are_skipped_and_named_until_they_are_too_many(folder, said):
    root = folder({"a": 20, "b": 20})
    Image.effect_noise((64, 64), 50).save(jpeg := io.BytesIO(), "JPEG")
    (root / "a" / "half.jpg").write_bytes(jpeg.getvalue()[: jpeg.tell() // 2])
    (root / "b" / "empty.jpg").touch()
    for _ in ("decoded", "from the cache"):
        half, empty = (images := load(root, DataOptions(size=(8, 8)))).skipped
        assert total(images) == 40
        assert half["path"].endswith("half.jpg") and "truncated" in half["reason"]
        assert empty == {"path": str(root / "b" / "empty.jpg"), "reason": "it is empty"}
    assert "Skipped 2 unreadable files" in said() and "half.jpg" in said()
    (root / "b" / "phone.HEIC").write_bytes(b"not for Pillow")
    with pytest.raises(GatenasError, match=r"(?s)3 of the 43 files.*5%.*phone\.HEIC"):
        load(root)


def test_labels_map_by_name_when_a_class_is_absent(folder):
    root = folder({"train/a": 3, "train/b": 3, "train/c": 3, "val/c": 2})
    images = load(root)
    assert images.val.labels.tolist() == [2, 2]
    assert (images.val.take(slice(1))[0] == read(root / "val/c/000.png", images.shape)[0]).all()
    for data in (root, root / "val"):
        split = load_for_scoring(data, ["z", "c"], (1, 4, 6)).images
        assert split.labels.tolist() == [1, 1]
        assert (split.take(slice(1))[0] == read(root / "val/c/000.png", (1, 4, 6))[0]).all()
    assert len(load_for_scoring(root / "train", images.classes, images.shape).images) == 9
    with pytest.raises(GatenasError, match="does not know the class 'c'"):
        load_for_scoring(root, ["a", "b"], images.shape)


def test_scoring_decodes_only_the_test_split(folder):
    root = folder({"train/a": 1, "val/a": 1, "test/a": 2})
    (root / "train/a/000.png").write_text("broken")
    assert len(load_for_scoring(root, ["a", "b"], (3, 8, 8)).images) == 2


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"train/a": 3, "train/b": 3, "val/zebra": 1}, "val split .* 'zebra'"),
        ({"a": 5}, "Only the class 'a'"),
        ({"a": 1, "b": 1}, "too few images for a validation"),
        ({".": 5}, "no class folders"),
        ({"train": 3, "test": 3}, "train has no class folders"),
        ({"test/a": 3, "test/b": 3}, "no training images"),
        ({"train_1/a": 1, "train_2/a": 1}, "train_1 and .*train_2"),
    ],
)
def test_a_layout_that_cannot_train_names_its_cause(folder, counts, message):
    with pytest.raises(GatenasError, match=message):
        load(folder(counts))


def test_empty_tiny_and_skewed_classes_are_said(folder, said):
    images = load(folder({"common": 100, "empty": 0, "rare": 1}))
    assert (images.classes, images.counts[1], images.skewed) == (("common", "rare"), 1, True)
    assert "no training images: the class 'empty'" in said()
    assert "No validation images for the class 'rare'" in said()
    assert "imbalanced: 'common' has" in said()


def test_two_images_a_class_are_enough(folder, said):
    assert describe(load(folder({"a": 2, "b": 2})))["splits"] == {"train": 2, "val": 2}
    assert "no test score" in said()


def test_copies_shared_by_train_and_test_are_counted(folder, said):
    root = folder({"train/a": 3, "train/b": 3, "val/a": 1, "test/a": 2})
    shutil.copy(root / "train/a/000.png", root / "test/a/again.png")
    duplicates = describe(load(root))["duplicates"]
    assert duplicates == {"copies": 1, "val_in_train": 0, "test_in_train": 1, "test_in_val": 0}
    assert "1 test image with a copy in training" in said()


def test_copies_never_straddle_a_split_that_we_make(folder):
    root = folder({"a": 15, "b": 15})
    for path in list(root.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    duplicates = describe(load(root))["duplicates"]
    assert duplicates == {"copies": 30, "val_in_train": 0, "test_in_train": 0, "test_in_val": 0}


def test_grey_data_has_one_channel_until_one_image_has_colour(folder, draw):
    root = folder({"train/a": 3, "train/b": 3, "val/a": 1}, mode="L")
    first = root / "train/a/000.png"
    Image.open(first).convert("RGB").save(first)
    grey = load(root, DataOptions(size=(5, 6), test_fraction=0))
    assert (grey.train.take(slice(1)) == read(first, (1, 5, 6))[0]).all() and grey.shape == (1, 5, 6)
    draw(root / "val/a/colour.png")
    colour = load(None, grey.options)
    assert np.array_equal(colour.train.take(slice(None)), grey.train.take(slice(None)).repeat(3, axis=-1))


def test_original_sizes_are_described(folder, draw):
    root = folder({"a": 4, "b": 4}, size=(40, 64))
    draw(root / "a/dot.png", (1, 1))
    draw(root / "a/panorama.png", (30, 900))
    facts = describe(load(root))
    assert facts["sizes"] == {"smallest": [1, 1], "median": [40, 64], "largest": [30, 900]}
    assert facts["shape"] == [3, 40, 64]
