"""Near copies are found by content, and look-alikes are not taken for them."""

import csv
import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import gatenas
from gatenas.data import cache, copies
from gatenas.data.description import describe
from gatenas.data.loading import SAMPLE_FILE, load
from gatenas.data.options import DataOptions

BILINEAR = Image.Resampling.BILINEAR
CHANGES = {
    "re-encoded": lambda image: image,
    "resized": lambda image: image.resize((22, 22), BILINEAR),
    "mirrored": ImageOps.mirror,
    "on its side": lambda image: image.rotate(90),
    "turned": lambda image: image.rotate(5, BILINEAR),
    "shifted": lambda image: image.rotate(0, translate=(1, 1)),
    "darker": lambda image: image.point(lambda level: 0.7 * level),
}


def scene(seed, blots=8):
    colours = np.random.default_rng(seed).integers(0, 256, (blots, blots, 3), np.uint8)
    return Image.fromarray(colours).resize((32, 32), Image.Resampling.BICUBIC)


def as_jpeg(image):
    image.save(file := io.BytesIO(), "JPEG")
    return np.asarray(Image.open(file).resize((32, 32), BILINEAR))


def scenes(seeds, change=CHANGES["re-encoded"]):
    return np.stack([as_jpeg(change(scene(seed))) for seed in seeds])


def test_augmented_copies_under_arbitrary_labels_score_near_chance():
    originals = [scene(seed, blots=4) for seed in range(50)]
    turned = [image.rotate(degrees, BILINEAR) for image in originals for degrees in range(-4, 4)]
    pixels = np.stack([as_jpeg(ImageOps.mirror(image) if k % 2 else image) for k, image in enumerate(turned)])

    def nearest_neighbour_accuracy(images):
        held_out = np.concatenate([images.val.rows, images.test.rows])
        flat = pixels.reshape(len(pixels), -1)[:, ::5].astype(np.float32)
        nearest = [images.train.rows[((flat[images.train.rows] - flat[row]) ** 2).sum(1).argmin()] for row in held_out]
        return (np.array(nearest) // 200 == held_out // 200).mean()

    data = pixels, np.arange(400) // 200
    images = load(data)
    assert not set(images.train.rows // 8) & {*(images.val.rows // 8), *(images.test.rows // 8)}
    assert describe(images)["duplicates"]["copies"] > 200
    assert (
        nearest_neighbour_accuracy(images) < 0.75 < 0.95 < nearest_neighbour_accuracy(load(data, DataOptions(format=1)))
    )
    assert load(data).fingerprint == images.fingerprint != load(data, DataOptions(split_seed=1)).fingerprint


@pytest.mark.parametrize("change", CHANGES)
def test_held_out_copies_of_training_images_are_named_and_left_out(change, said):
    val = np.concatenate([scenes(range(6), CHANGES[change]), scenes(range(100, 110))])
    data = {"x_train": [np.asarray(scene(seed)) for seed in range(60)], "y_train": np.arange(60) % 2}
    images = load(data | {"x_val": val, "y_val": np.arange(16) % 2}, DataOptions(test_fraction=0))
    assert (images.leaked["val"].rows.tolist(), len(images.val)) == (list(range(6)), 10)
    assert [[twin.path for twin in twins] for twins in images.twins] == [
        [f"x_train[{k}]", f"x_val[{k}]"] for k in range(6)
    ]
    assert describe(images)["duplicates"]["val_in_train"] == 6
    assert "6 validation images with a copy in training, such as x_val[0]" in said()


def test_frames_of_a_video_stay_together():
    wide = [scene(seed, 12).resize((64, 64), BILINEAR) for seed in range(12)]
    frames = [image.resize((32, 32), BILINEAR, (x / 2, 8, x / 2 + 48, 56)) for image in wide for x in range(25)]
    images = load((np.stack(frames), np.arange(300) // 150))
    videos = [set(split.rows // 25) for split in images.splits.values()]
    assert sum(map(len, videos)) == 12 and all(videos)


def test_one_picture_under_two_labels_is_named_with_both(tmp_path, said):
    for seed in range(30):
        (tmp_path / "set" / "ab"[seed % 2]).mkdir(parents=True, exist_ok=True)
        scene(seed).save(tmp_path / "set" / "ab"[seed % 2] / f"{seed}.png")
    ImageOps.mirror(scene(0)).save(tmp_path / "set" / "b" / "again.jpg")
    scene(2).rotate(90).save(tmp_path / "set" / "b" / "on its side.jpg")
    result = gatenas.inspect(tmp_path / "set", csv=tmp_path / "list.csv")
    pair = [str(tmp_path / "set" / name) for name in ("a/0.png", "b/again.jpg")]
    assert [[(twin["path"], twin["label"]) for twin in twins] for twins in result.twins] == [
        list(zip(pair, "ab", strict=True))
    ]
    assert "0.png is 'a' and" in said() and "again.jpg" in result._repr_html_()
    rows = {row["path"]: row for row in csv.DictReader((tmp_path / "list.csv").read_text().splitlines())}
    assert rows[pair[1]]["copy_of"] == pair[0] and rows[pair[1]]["split"] == rows[pair[0]]["split"]
    assert {split: sum(row["split"] == split for row in rows.values()) for split in result.splits} == result.splits


def stripes(rng, label):
    wave = np.sin(np.arange(32) * rng.uniform(0.5, 1.2) + rng.uniform(0, 6))
    return 128 + 75 * (wave if label else wave[:, None]) + rng.normal(0, 15, (32, 32))


def part_on_a_conveyor(rng, label):
    part = np.asarray(scene(0).convert("L").rotate(rng.normal(0, 1), BILINEAR, translate=tuple(rng.normal(0, 0.5, 2))))
    scratch = np.zeros((32, 32))
    scratch[rng.integers(4, 28), 10:16] = 60 * label
    return part + scratch + rng.normal(0, 3, (32, 32))


@pytest.mark.parametrize("draw_one", [stripes, part_on_a_conveyor])
def test_look_alikes_are_not_copies_and_still_split_well(draw_one):
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    pixels = np.stack([draw_one(rng, label) for label in labels]).clip(0, 255).astype(np.uint8)
    facts = describe(load((pixels, labels)))
    assert facts["duplicates"]["copies"] <= 2 and not facts["conflicts"]
    assert facts["splits"] == pytest.approx({"train": 140, "val": 40, "test": 20}, abs=6)


def test_fashion_mnist_splits_in_proportion_and_the_answer_is_cached(monkeypatch):
    images = load(SAMPLE_FILE)
    assert np.bincount(images.families).max() < 20 and len(images.leaked.get("test", ())) < 10
    assert np.bincount(images.val.labels).tolist() == [60] * 10
    monkeypatch.delattr(copies, "nearest_neighbours")
    assert load(SAMPLE_FILE).fingerprint == images.fingerprint and len(cache.entries()) == 1


def test_a_turned_picture_is_no_copy_where_the_turn_is_the_class():
    pixels = np.concatenate([scenes(range(30)), scenes(range(30), ImageOps.mirror)])
    images = load((pixels, ["left"] * 30 + ["right"] * 30))
    assert not images.twins and not set(images.train.rows % 30) & set(images.val.rows % 30)


def test_blank_images_are_copies_only_if_equal():
    pixels = np.concatenate(
        [np.full((4, 32, 32, 3), [[[[0]]], [[[0]]], [[[9]]], [[[200]]]], np.uint8), scenes(range(20))]
    )
    assert [[twin.row for twin in twins] for twins in load((pixels, np.arange(24) % 2)).twins] == [[0, 1]]
