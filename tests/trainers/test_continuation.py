"""`train --from`: going on from a model when its images or classes change."""

import shutil

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from torch import nn

import gatenas
from gatenas import GatenasError
from gatenas.data.loading import load
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.model import Model
from gatenas.deploy.provenance import own_images
from gatenas.gates.networks import cut_to_limit
from gatenas.space.limits import Limits
from gatenas.space.recipe import Recipe
from gatenas.trainers import defaults
from gatenas.trainers.continuation import continuing_job, recipe_for, with_classes

SMALL = {"width": 6, "depth": 1, "stages": 2}
CLASSES = ("rows", "columns", "checks")
QUICK = {"device": "cpu", "eager": True}


@pytest.fixture(scope="module")
def add_photos(patterns):
    def add(folder, classes, seed, count=180):
        for number, (image, label) in enumerate(zip(*patterns(count, seed), strict=True)):
            if CLASSES[label] in classes:
                (folder / CLASSES[label]).mkdir(parents=True, exist_ok=True)
                Image.fromarray(image[:, :, 0]).save(folder / CLASSES[label] / f"{seed}-{number}.png")
        return folder

    return add


@pytest.fixture(scope="module")
def first(add_photos, tmp_path_factory):
    """A model of rows and columns, whose folder of photos is gone."""
    root = tmp_path_factory.mktemp("first")
    model = gatenas.train(add_photos(root / "photos", CLASSES[:2], 0), SMALL, epochs=25, out=root / "model", **QUICK)
    images = own_images(gatenas.load(model).card)
    shutil.rmtree(root / "photos")
    return model, {name: set(split.image_hashes) for name, split in images.splits.items()}


@pytest.fixture
def grown(add_photos, tmp_path, monkeypatch):
    """The first photos, as many again, and a class that sorts before the others."""
    monkeypatch.chdir(tmp_path)
    return add_photos(add_photos(tmp_path / "grown", CLASSES, 0), CLASSES, 1)


def test_a_class_is_added_and_every_image_keeps_its_side(first, grown, capsys):
    old, sides = first
    new = gatenas.train(grown, start=old, **QUICK)
    card = gatenas.load(new).card
    assert (card.classes, card.recipe.epochs) == (("checks", "columns", "rows"), 3.75)
    for name, split in own_images(card).splits.items():
        assert sides[name] < set(split.image_hashes)
    scores = {row["name"]: row for row in new.continued["classes"]}
    assert (new.continued["added"], new.continued["removed"], scores["checks"]["before"]) == (["checks"], [], None)
    assert min(scores["rows"]["before"], scores["columns"]["before"], *(row["after"] for row in scores.values())) > 0.85
    assert sum(row["images"] for row in scores.values()) == new.test_images
    new.print()
    assert "new class" in capsys.readouterr().out
    assert gatenas.train(grown, start=old, **QUICK) == new


def test_known_classes_keep_their_logits_in_their_new_places(first):
    old, images = gatenas.load(first[0]), torch.rand(4, 1, 12, 12, generator=torch.Generator().manual_seed(0))
    network = with_classes(old, ("rows", "added", "columns"))
    torch.testing.assert_close(network.vote(images).logits[..., [2, 0]], old.network.vote(images).logits)


def test_a_new_class_is_recognised_before_any_training(first, grown):
    new = gatenas.train(grown, start=first[0], epochs=0.01, overrides={"recipe.lr": 1e-9}, **QUICK)
    assert new.continued["classes"][0]["after"] > 0.6
    assert new.continued["after"] == pytest.approx(new.continued["before"], abs=0.03)  # the new class takes no part


def test_a_class_is_removed_and_its_images_keep_their_sides_when_they_return(first, grown, tmp_path):
    (grown / "rows").rename(tmp_path / "rows")
    fewer = gatenas.train(grown, start=first[0], **QUICK)
    assert (gatenas.load(fewer).card.classes, fewer.continued["removed"]) == (("checks", "columns"), ["rows"])
    (tmp_path / "rows").rename(grown / "rows")
    card = gatenas.load(gatenas.train(grown, start=fewer, **QUICK)).card
    assert card.recipe.epochs == 3.75  # a share of the first training, not of the last
    assert all(first[1][name] < set(split.image_hashes) for name, split in own_images(card).splits.items())


def test_a_pruned_model_stays_pruned_and_gains_a_class(first, grown, tmp_path, caplog):
    whole = gatenas.load(first[0])
    meter = CostMeter(Limits(max_params=int(0.6 * first[0].params)))
    network = cut_to_limit(whole.network, load(grown).train, meter).network
    assert "branches.0.head" in network.spec.layout.widths
    limits = Limits(max_params=meter.estimate(network).params)
    Model(whole.card.changed(architecture=network.spec, limits=limits), network).save(tmp_path / "pruned")
    with caplog.at_level("INFO", "gatenas"):
        new = gatenas.train(grown, start=tmp_path / "pruned", **QUICK)
    assert f"over --max-params {limits.max_params}." in caplog.text
    assert new.params < 0.7 * first[0].params
    assert gatenas.evaluate(new).accuracy == new.test_accuracy > 0.85


def test_own_modules_go_on_with_new_images_but_not_new_classes(add_photos, grown, tmp_path):
    modules = [nn.Sequential(nn.Flatten(), nn.Linear(144, 3))]
    old = gatenas.train(add_photos(tmp_path / "few", CLASSES, 0), modules[0], epochs=1, **QUICK)
    new = gatenas.train(grown, start=old, modules=modules, **QUICK)
    assert gatenas.train(grown, start=old, modules=modules, **QUICK) == new
    shutil.rmtree(grown / "rows")
    with pytest.raises(GatenasError, match="outputs of your own modules"):
        gatenas.train(grown, start=old, modules=modules, **QUICK)


def test_the_card_names_the_pretrained_weights_and_keeps_them_when_the_file_is_gone(grown, tmp_path):
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), file := tmp_path / "trunk.safetensors")
    old = gatenas.train(grown, {"trunk": "timm:test_resnet", "pretrained": str(file)}, epochs=0.1, **QUICK)
    file.unlink()
    new = gatenas.train(grown, start=old, **QUICK)
    assert [gatenas.load(one).card.pretrained.source for one in (old, new)] == [str(file)] * 2


def test_a_new_class_rewinds_a_trunk_halfway_but_only_to_its_own_pretrained_weights(grown, tmp_path, caplog):
    def write_weights(seed):
        torch.manual_seed(seed)
        safetensors.torch.save_file(weights := timm.create_model("test_resnet").state_dict(), file)
        return weights["layer4.0.conv1.weight"]

    def start_for(images):
        weights = continuing_job(old, images, old.card.recipe, 0).start.trunks()[0].state_dict()
        return weights[name]

    file, everything = tmp_path / "trunk.safetensors", load(grown)
    pretrained = write_weights(0)
    shutil.rmtree(grown / "rows")
    recipe = {"recipe.flip": True, "recipe.crop": "photo"}
    arch = {"trunk": "timm:test_resnet", "pretrained": str(file)}
    old = gatenas.load(gatenas.train(grown, arch, epochs=0.3, overrides=recipe, **QUICK))
    weights = old.network.trunks()[0].state_dict()
    name = next(key for key, value in weights.items() if value.shape == pretrained.shape)
    assert not weights[name].equal(pretrained)
    torch.testing.assert_close(start_for(everything), (weights[name] + pretrained) / 2, atol=1e-7, rtol=0)
    assert start_for(load(grown)).equal(weights[name])
    write_weights(1)
    assert start_for(everything).equal(weights[name])
    file.unlink()
    with caplog.at_level("INFO", "gatenas"):
        assert start_for(everything).equal(weights[name])
    assert "pretrained weights are missing" in caplog.text
    assert [recipe_for(old.card, Recipe(epochs=epochs)).crop for epochs in (1, 5)] == ["none", "photo"]


@pytest.mark.parametrize("modules", [{}, {"taps": True, "modules": 2}])
def test_train_starts_a_measured_trunk_from_a_probe(grown, tmp_path, monkeypatch, modules):
    torch.manual_seed(0)
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), file := tmp_path / "trunk.safetensors")
    monkeypatch.setitem(defaults.TRUNK_RATES, "test_resnet", 1e-4)
    arch = {"trunk": "timm:test_resnet", "pretrained": str(file)} | modules
    model = gatenas.train(grown, arch, epochs=0.01, overrides={"recipe.lr": 1e-9, "recipe.freeze": 1}, **QUICK)
    assert model.test_accuracy > 0.6


def test_arrays_go_on_too(tiny_npz, tmp_path):
    arrays = dict(np.load(tiny_npz))
    half = arrays | {key: arrays[key][:180] for key in ("x_train", "y_train")}
    old = gatenas.train(half, SMALL, epochs=5, out=tmp_path / "old", **QUICK)
    new = gatenas.train(arrays, start=gatenas.load(old), out=tmp_path / "new", **QUICK)
    assert (new.continued["before"], new.continued["after"]) == pytest.approx((old.test_accuracy, new.test_accuracy))


def test_what_would_lose_the_weights_or_change_the_old_model_is_said_or_refused(first, grown, caplog):
    old = first[0]
    for arch in (old.path, gatenas.load(old).network):
        with caplog.at_level("INFO", "gatenas"):
            gatenas.train(grown, arch, epochs=0.01, **QUICK)
        assert "from new weights" in caplog.text and "--from" in caplog.text
        caplog.clear()
    for settings in ({"arch": "resnet20"}, {"overrides": {"architecture.width": 8}}):
        with pytest.raises(GatenasError, match="--from keeps the model's architecture"):
            gatenas.train(grown, start=old, **settings)
    with pytest.raises(GatenasError, match="old model's folder"):
        gatenas.train(grown, start=old, out=old.path)
