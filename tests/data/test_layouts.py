"""Data sets as they are downloaded."""

import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from gatenas.data import archives, cache
from gatenas.data.loading import load, load_for_scoring
from gatenas.data.options import DataOptions
from gatenas.errors import GatenasError

TRAIN = [(n, ("cat", "dog")[n % 2]) for n in range(10)]
HELD_OUT = [(n, ("dog", "cat")[n % 2]) for n in range(10, 14)]
SAME_IDS = [(n - 10, label) for n, label in HELD_OUT]

# Each layout has pictures, as (pattern, items, the split they must get), and text files, as (header, pattern, items).
LAYOUTS = {
    "Kaggle: ids, and test images without labels": (
        [("train/{n}.jpg", TRAIN, "train"), ("test/{n}.jpg", SAME_IDS, None)],
        {
            "trainLabels.csv": ("id,label", "{n},{label}", TRAIN),
            "test.csv": ("id", "{n}", SAME_IDS),
            "sample_submission.csv": ("id,label", "{n},cat", SAME_IDS),
        },
    ),
    "Kaggle: an unusual heading, and placeholders for test labels": (
        [("train_images/{n}.png", TRAIN, "train"), ("test_images/{n}.png", HELD_OUT, None)],
        {"train.csv": ("id_code,grade", "{n},{label}", TRAIN), "test.csv": ("id_code,grade", "{n},cat", HELD_OUT)},
    ),
    "Kaggle: one folder for both splits": (
        [("images/{n}.jpg", TRAIN, "train"), ("images/{n}.jpg", HELD_OUT, "test")],
        {"train.csv": ("Image,Id", "{n}.jpg,{label}", TRAIN), "test.csv": ("Image,Id", "{n}.jpg,{label}", HELD_OUT)},
    ),
    "Dogs vs. Cats": ([("train/{label}.{n}.jpg", TRAIN, "train"), ("test1/{n}.jpg", HELD_OUT, None)], {}),
    "Oxford pets": ([("images/{label}_{n}.jpg", TRAIN, "train"), ("annotations/trimaps/{n}.png", TRAIN, None)], {}),
    "HAM10000": (
        [("ham_images_part_1/I{n}.jpg", TRAIN[:5], "train"), ("ham_images_part_2/I{n}.jpg", TRAIN[5:], "train")],
        {"metadata.csv": ("lesion_id,image_id,dx,age", "L{n},I{n},{label},50", TRAIN)},
    ),
    "Hugging Face: a manifest in each split": (
        [("train/{n}.jpg", TRAIN, "train"), ("test/{n}.jpg", SAME_IDS, "test")],
        {
            "train/metadata.csv": ("file_name,label", "{n}.jpg,{label}", TRAIN),
            "test/metadata.csv": ("file_name,label", "{n}.jpg,{label}", SAME_IDS),
        },
    ),
    "Hugging Face: JSON Lines below data/": (
        [("data/train/{n}.jpg", TRAIN, "train"), ("data/test/{n}.jpg", HELD_OUT, None)],
        {
            "data/train/metadata.jsonl": ("", '{{"file_name": "{n}.jpg", "label": "{label}"}}', TRAIN),
            "data/test/metadata.jsonl": ("", '{{"file_name": "{n}.jpg"}}', HELD_OUT),
        },
    ),
    "Hugging Face: one manifest for the split folders": (
        [("train/{n}.jpg", TRAIN, "train"), ("test/{n}.jpg", HELD_OUT, "test")],
        {"metadata.csv": ("file_name,label", "{split}/{n}.jpg,{label}", TRAIN + HELD_OUT)},
    ),
    "Roboflow: one-hot": (
        [("train/{n}.jpg", TRAIN, "train"), ("valid/{n}.jpg", HELD_OUT, "val")],
        {
            "train/_classes.csv": ("filename, cat, dog", "{n}.jpg, {one_hot}", TRAIN),
            "valid/_classes.csv": ("filename, cat, dog", "{n}.jpg, {one_hot}", HELD_OUT),
            "README.roboflow.txt": ("Exported on a Monday, with one image, one label.", "", []),
        },
    ),
    "Tiny ImageNet": (
        [
            ("train/{label}/images/{n}.JPEG", TRAIN, "train"),
            ("val/images/val_{n}.JPEG", HELD_OUT, "val"),
            ("test/images/test_{n}.JPEG", HELD_OUT, None),
        ],
        {"val/val_annotations.txt": ("", "val_{n}.JPEG\t{label}\t0\t32", HELD_OUT), "wnids.txt": ("cat\ndog", "", [])},
    ),
    "GTSRB": (
        [("Train/{label}/{n}.png", TRAIN, "train"), ("Test/{n}.png", HELD_OUT, "test"), ("Meta/{n}.png", TRAIN, None)],
        {"Test.csv": ("Width,ClassId,Path", "8,{label},Test/{n}.png", HELD_OUT)},
    ),
    "Food-101": (
        [("food/images/{label}/{n}.jpg", TRAIN, "train"), ("food/images/{label}/{n}.jpg", HELD_OUT, "test")],
        {"food/meta/train.txt": ("", "{label}/{n}", TRAIN), "food/meta/test.txt": ("", "{label}/{n}", HELD_OUT)},
    ),
    "an outer folder": ([("EuroSAT/2750/{label}/{n}.jpg", TRAIN, "train")], {}),
    "unlabelled images in test/unknown": (
        [("train/{label}/{n}.jpg", TRAIN, "train"), ("test/unknown/{n}.jpg", HELD_OUT, None)],
        {},
    ),
    "unlabelled images in test/test": (
        [("train/train/{label}/{n}.jpg", TRAIN, "train"), ("test/test/{n}.jpg", HELD_OUT, None)],
        {},
    ),
    "unlabelled images beside the classes": (
        [("{label}/{n}.jpg", TRAIN, "train"), ("test/{n}.jpg", HELD_OUT, None)],
        {},
    ),
    "a split beside the classes": ([("{label}/{n}.jpg", TRAIN, "train"), ("val/{label}/{n}.jpg", HELD_OUT, "val")], {}),
}


@pytest.fixture
def lay_out(tmp_path, draw):
    """Writes a layout, and returns its root with the label and split that each picture must get."""

    def lay_out(pictures, texts):
        root, expected = tmp_path / "set", {}
        for pattern, items, split in pictures:
            for n, label in items:
                path = draw(root / pattern.format(n=n, label=label))
                expected |= {str(path): (label, split)} if split else {}
        for name, (header, pattern, items) in texts.items():
            rows = [
                pattern.format(
                    n=n, label=label, one_hot="1, 0" if label == "cat" else "0, 1", split=("train", "test")[n > 9]
                )
                for n, label in items
            ]
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text("\n".join([header, *rows]).strip() + "\n")
        return root, expected

    return lay_out


def found(images):
    return {
        path: (images.classes[label], name if name in images.given_splits else "train")
        for name, split in images.splits.items()
        for path, label in zip(split.paths, split.labels, strict=True)
    }


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_picture_gets_its_label_and_its_split(lay_out, said, name):
    root, expected = lay_out(*LAYOUTS[name])
    assert found(load(root)) == expected
    for pattern, _, split in LAYOUTS[name][0]:
        if split is None and "test" in pattern:
            assert any(line.startswith("Ignoring") and "test" in line.split("set")[-1] for line in said().splitlines())


def test_ids_that_fit_two_folders_need_a_choice(lay_out):
    pictures = [("large/{n}.jpg", TRAIN, "train"), ("small/{n}.jpg", TRAIN, None), ("extra/{n}.jpg", SAME_IDS, None)]
    root, expected = lay_out(pictures, {"labels.csv": ("id,label", "{n},{label}", TRAIN)})
    with pytest.raises(GatenasError, match=r"'0' could be .* or .*data\.image_folder="):
        load(root / "labels.csv")
    assert found(load(root / "labels.csv", DataOptions(image_folder="large"))) == expected
    shutil.rmtree(root / "small")
    assert found(load(root / "labels.csv")) == expected, "only one folder has every id"


def test_two_manifests_must_agree(lay_out):
    texts = {"a.csv": ("id,label", "{n},{label}", TRAIN), "b.csv": ("file,class", "{n}.jpg,{label}", TRAIN)}
    root, expected = lay_out([("train/{n}.jpg", TRAIN, "train")], texts)
    assert found(load(root)) == expected
    (root / "b.csv").write_text("id,label\n0,dog\n1,cat\n")
    with pytest.raises(GatenasError, match=r"Both .*a\.csv and .*b\.csv"):
        load(root)


def test_class_folders_come_before_a_manifest_beside_them(lay_out, said):
    root, expected = lay_out([("{label}/{n}.jpg", TRAIN, "train")], {"x.csv": ("id,label", "{n},{n}", TRAIN)})
    assert found(load(root)) == expected and "x.csv, give that file as DATA" in said()


def test_a_cameras_file_names_are_no_labels(lay_out):
    root, _ = lay_out([("IMG_{n}.jpg", TRAIN, None), ("DSC_{n}.jpg", TRAIN, None)], {})
    with pytest.raises(GatenasError, match="no class folders"):
        load(root)


def test_one_class_with_subfolders_can_be_scored(lay_out):
    root, _ = lay_out([("dog/day{n}/0.jpg", TRAIN, None)], {})
    assert load_for_scoring(root, ["cat", "dog"], (3, 8, 8)).images.labels.tolist() == [1] * 10


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_reads_as_its_folder_and_is_unpacked_once(folder, tmp_path, said, kind):
    root = folder({"a": 5, "猫": 5, "__MACOSX/a": 1})
    archive = shutil.make_archive(str(tmp_path / "download"), kind, tmp_path, root.name)
    before = set(tmp_path.rglob("*"))
    images = load(archive)
    assert (images.name, images.fingerprint) == ("download", load(root).fingerprint)
    assert load(None, images.options).fingerprint == images.fingerprint and said().count("Unpacking") == 1
    Path(images.train.paths[0]).unlink()
    assert load(archive).fingerprint == images.fingerprint
    assert set(tmp_path.rglob("*")) == before
    assert cache.clear() and not Path(images.train.paths[0]).exists()


@pytest.mark.parametrize("name", ["../x.png", "a/../../x.png", "..\\x.png", "{tmp}/x.png"])
def test_an_archive_writes_nothing_outside_the_cache(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "odd.zip", "w") as archive:
        archive.writestr(name.format(tmp=tmp_path), "x")
    with pytest.raises(GatenasError, match="lies outside it"):
        load(tmp_path / "odd.zip")
    assert not cache.entries() and not (tmp_path / "x.png").exists()


def test_links_in_a_tar_are_left_out(folder, tmp_path):
    root = folder({"a": 5, "b": 5})
    (root / "c").symlink_to(root / "a")
    with tarfile.open(tmp_path / "set.tar", "w") as archive:
        archive.add(root, "")
    assert load(tmp_path / "set.tar").classes == ("a", "b")


def test_an_archive_past_a_limit_or_damaged_is_refused_by_name(folder, tmp_path, monkeypatch):
    archive = Path(shutil.make_archive(str(tmp_path / "set"), "zip", folder({"a": 5, "b": 5})))
    with monkeypatch.context() as patch:
        patch.setenv("GATENAS_CACHE_GB", "0.000001")
        with pytest.raises(GatenasError, match=r"set\.zip unpacks to over the cache's 1 kB"):
            load(archive)
        patch.setattr(archives, "MAX_FILES", 9)
        with pytest.raises(GatenasError, match="over 9 files"):
            load(archive)
    archive.write_bytes(archive.read_bytes()[:900])
    with pytest.raises(GatenasError, match=r"set\.zip cannot be unpacked"):
        load(archive)
    assert not cache.entries()


def test_hugging_faces_parquet_is_read_with_its_names_and_splits(tmp_path, draw, said):
    import pyarrow as pa
    from pyarrow.parquet import write_table

    features = {"info": {"features": {"image": {"_type": "Image"}, "label": {"names": ["dog", "cat"]}}}}
    (data := tmp_path / "hub" / "data").mkdir(parents=True)
    for split, labels in {"train": [0, 1, 1] * 3, "validation": [1, 0], "test": [-1, -1]}.items():
        pictures = [{"bytes": draw(tmp_path / "x.png").read_bytes(), "path": None} for _ in labels]
        table = pa.table({"image": pictures, "label": labels}, metadata={"huggingface": json.dumps(features)})
        write_table(table, data / f"{split}-00000-of-00001.parquet")
    images = load(data.parent, DataOptions(test_fraction=0))
    assert (images.classes, images.counts.tolist(), images.val.labels.tolist()) == (("cat", "dog"), [6, 3], [0, 1])
    assert "Ignoring 2 test images with no label" in said()


def test_medmnists_keys_are_read(tmp_path, patterns):
    images, labels = patterns(30, 0)
    np.savez(tmp_path / "med.npz", train_images=images, train_labels=labels[:, None])
    assert load(tmp_path / "med.npz").fingerprint == load({"X_train": images, "y_train": labels}).fingerprint


def test_a_table_of_pixels_is_read(tmp_path, patterns):
    images, labels = patterns(30, 0)
    header = ",".join(["label", *(f"pixel{k}" for k in range(144))])
    np.savetxt(tmp_path / "train.csv", np.c_[labels, images.reshape(30, -1)], "%d", ",", header=header, comments="")
    assert load(tmp_path / "train.csv").fingerprint == load((images, labels)).fingerprint
