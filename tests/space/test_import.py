import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision import transforms

import gatenas
from gatenas import GatenasError, cli
from gatenas.runs.imports import class_of_each_output

ARCH = "timm:test_resnet"
COLOURS = {"2": (200, 60, 60), "10": (60, 200, 60), "1": (60, 60, 200)}
ORDER = ["10", "2", "1"]
MEAN, STD = (0.3, 0.4, 0.5), (0.2, 0.3, 0.4)
GIVEN = {"classes": ORDER, "size": 32, "resize": 40, "mean": MEAN, "std": STD}
PREPARE = transforms.Compose(
    [transforms.Resize(40), transforms.CenterCrop(32), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for name, colour in COLOURS.items():
        for number, split in enumerate(["train"] * 12 + ["test"] * 4):
            (folder / split / name).mkdir(parents=True, exist_ok=True)
            blotches = Image.fromarray(rng.normal(colour, 40, (9, 12, 3)).clip(0, 255).astype(np.uint8))
            blotches.resize((120, 90), Image.Resampling.BICUBIC).save(folder / split / name / f"{number}.png")
    return folder


@torch.no_grad()
def fitted(images, labels):
    """A timm classifier whose last layer is solved for these images."""
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=3).eval()
    features = model.forward_head(model.forward_features(images), pre_logits=True)
    centres = torch.stack([features[labels == label].mean(0) for label in range(3)])
    model.fc.load_state_dict({"weight": 2 * centres, "bias": -centres.square().sum(1)})
    return model


def pictures(photos, split, order=ORDER):
    files = sorted((photos / split).glob("*/*.png"))
    labels = torch.tensor([order.index(file.parent.name) for file in files])
    return files, torch.stack([PREPARE(Image.open(file)) for file in files]), labels


@pytest.fixture(scope="module")
def original(photos):
    return fitted(*pictures(photos, "train")[1:])


@pytest.fixture
def checkpoint(original, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"epoch": 9, "state_dict": original.state_dict()}, "best.pth")
    return Path("best.pth")


@torch.no_grad()
def test_an_imported_model_answers_as_the_checkpoint_did_and_is_an_ordinary_model(checkpoint, original, photos):
    result = gatenas.import_model(checkpoint, ARCH, photos, **GIVEN)
    checkpoint.unlink()
    files, images, labels = pictures(photos, "test")
    expected = original(images)
    assert result.test_accuracy == (expected.argmax(1) == labels).float().mean() == 1
    assert result.imported["assumed"] == [] and gatenas.inspect(result).latency_ms == result.latency_ms > 0
    assert result.imported["drawn_splits"] == ["val"]
    raw = images * torch.tensor(STD)[:, None, None] + torch.tensor(MEAN)[:, None, None]
    torch.testing.assert_close(gatenas.load(result).network(raw), expected, rtol=1e-4, atol=1e-4)
    assert [row["label"] for row in gatenas.predict(result, files).predictions] == [f.parent.name for f in files]
    assert gatenas.evaluate(result).accuracy == 1
    assert gatenas.export(result, "onnx").agreement == 1


def test_an_imported_model_is_pruned_reported_and_trained_on_without_its_checkpoint(checkpoint, photos):
    result = gatenas.import_model(checkpoint, ARCH, photos, **GIVEN)
    checkpoint.unlink()
    assert "test_resnet" in Path(gatenas.report(result).path).read_text()
    pruned = gatenas.prune(result, max_macs=result.macs * 9 // 10, eager=True)
    assert pruned.macs <= result.macs * 9 // 10 and "at alpha 1e-06" in pruned.pruning["words"]  # only dead channels
    continued = gatenas.load(gatenas.train(photos, start=result, epochs=1, eager=True))
    assert continued.network.std.flatten().tolist() == pytest.approx(STD)
    assert (continued.card.data.resize, set(continued.card.classes)) == (40, set(ORDER))


def test_the_command_reads_a_file_of_classes_and_can_be_repeated(checkpoint, photos, capsys):
    Path("classes.txt").write_bytes("\ufeff10\r\n2\r\n1\r\n\r\n".encode())
    Path("classes.json").write_text(json.dumps({"1": 2, "10": 0, "2": 1}))
    flags = ["--size", "32", "--resize", "40", "--mean", "0.3,0.4,0.5", "--std", "[0.2, 0.3, 0.4]", "--out", "model"]
    for classes in ("classes.txt", "classes.json", "10, 2, 1"):
        command = ["import", "best.pth", "--arch", ARCH, "--data", str(photos), "--classes", classes, *flags]
        cli.app(command, standalone_mode=False)
        assert "100.00%" in capsys.readouterr().out
    with pytest.raises(GatenasError, match="other data or settings: mean"):
        gatenas.import_model(checkpoint, ARCH, photos, **GIVEN | {"mean": 0.5}, out="model")


def test_other_commands_point_a_checkpoint_to_import(checkpoint, photos):
    for command in (gatenas.prune, gatenas.export, gatenas.evaluate, gatenas.inspect, partial(gatenas.train, photos)):
        with pytest.raises(GatenasError, match=r"Import it first: gatenas import best\.pth"):
            command(checkpoint)
    with pytest.raises(GatenasError, match="does not exist"):
        gatenas.prune("other.pth")


def test_the_class_order_is_found_if_it_is_not_given(checkpoint, photos, caplog):
    with caplog.at_level("INFO", "gatenas"):
        result = gatenas.import_model(checkpoint, ARCH, photos, **GIVEN | {"classes": None})
    assert (result.imported["classes"], result.test_accuracy) == (ORDER, 1) and "output 0 is 10" in caplog.text


def test_two_swapped_classes_show_among_many_and_guesses_move_nothing():
    swapped = [*range(98), 99, 98]
    assert class_of_each_output(8 * np.eye(100, dtype=int)[swapped]) == swapped
    for classes in (2, 3, 10, 100):
        guesses = np.random.default_rng(0).multinomial(max(192, 8 * classes), [classes**-2] * classes**2, 20)
        assert all(class_of_each_output(one.reshape(classes, -1)) == list(range(classes)) for one in guesses)


def test_numbered_folders_may_be_in_image_folders_order(checkpoint, photos):
    torch.save(fitted(*pictures(photos, "train", sorted(ORDER))[1:]).state_dict(), checkpoint)
    result = gatenas.import_model(checkpoint, ARCH, photos, **GIVEN | {"classes": None})
    assert (result.imported["classes"], result.test_accuracy) == (["1", "10", "2"], 1)


def test_what_is_not_given_is_the_librarys(checkpoint, photos):
    record, config = gatenas.import_model(checkpoint, ARCH, photos).imported, timm.get_pretrained_cfg("test_resnet")
    assert (record["size"], record["resize"], record["mean"]) == ([160, 160], 168, list(config.mean))
    assert record["assumed"] == ["classes", "size", "mean", "std"]


@pytest.mark.parametrize("side", [None, 160])
def test_thumbnails_are_enlarged_only_if_the_checkpoint_was_trained_so(checkpoint, patterns, side):
    pixels, labels = patterns(60, 0, size=16, channels=3)
    images = torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1
    images = torch.nn.functional.interpolate(images, side or 16, mode="bilinear")
    torch.save(fitted(images, torch.tensor(labels)).state_dict(), checkpoint)
    result = gatenas.import_model(checkpoint, ARCH, (pixels, labels), mean=0.5, std=0.5)
    assert (result.architecture.get("image_size"), result.imported["size"]) == (side, [16, 16])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"arch": "resnet18"}, "as timm:resnet18 or torchvision:resnet18"),
        ({"arch": "timm:test_efficientnet"}, "does not fit timm:test_efficientnet: it lacks"),
        ({"arch": "torchvision:resnet-18"}, "Did you mean 'resnet18'"),
        ({"checkpoint": "."}, "is not a file"),
        ({"classes": "clases.txt"}, "neither a file nor a list"),
        ({"classes": ["1", "2", "10"]}, "order is wrong: on the training images, output 0 is 10, output 2 is 1"),
        ({"classes": ["1", "2", "3"]}, "differ in"),
        ({"classes": {"1": 0, "2": 0, "10": 1}}, "positions 0 to 2"),
        ({"mean": "123.7,116.3,103.5"}, "divide"),
        ({"std": 0}, "--std"),
        ({"size": None}, "--resize needs"),
        ({"overrides": ["architecture.attention=se"]}, "stays as it was trained"),
        ({"data": None, "classes": None}, "3 outputs, and there are 10 classes.*architecture.pretrained"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(checkpoint, photos, changes, message):
    with pytest.raises(GatenasError, match=message):
        gatenas.import_model(**{"checkpoint": checkpoint, "arch": ARCH, "data": photos} | GIVEN | changes)
    assert list(Path().iterdir()) == [checkpoint]
