"""The jobs that every rehearsal runs. A new trunk, block, optimiser or recipe feature adds a case here."""

import pytest
import safetensors.torch
import torch

from gatenas.data.loading import load
from gatenas.deploy.inference import as_input
from gatenas.deploy.int8.quantize import quantize
from gatenas.deploy.model import pack
from gatenas.deploy.stages import Stage
from gatenas.exporting import qat
from gatenas.space import plugins
from gatenas.space.network import build
from gatenas.space.spec import Architecture

SMALL = {"width": 4, "depth": 1, "stages": 2}
TIMM = {"trunk": "timm:test_efficientnet", "pretrained": "a file", "stages": 3, "image_size": 16}
UNIT = "branches.0.trunks.0.1.1"
CASES = {
    "resnet": ({}, {"flip": True, "crop": "shift", "cutout": 0.3, "metric": "balanced_accuracy"}),
    "plain-res2": ({"trunk": "plain", "attention": "res2", "groups": 2}, {"optimizer": "adam", "pixels": "raw"}),
    "inverted-se": ({"trunk": "inverted", "attention": "se", "taps": True}, {"optimizer": "adamw", "crop": "photo"}),
    "factorized-views": (
        {"trunk": "factorized", "views": 3},
        {"optimizer": "sgd", "schedule": "steps", "drops": [0.5]},
    ),
    "ams": ({"attention": "ams", "groups": 2}, {"pixels": "unit"}),
    "dams": ({"attention": "dams", "groups": 2}, {}),
    "mams": ({"attention": "mams", "structure": "B", "groups": 2, "stages": 1}, {}),
    "eagle": ({"attention": "vea", "stages": 1}, {"crop": "zoom"}),
    "dropout": ({"dropout": 0.3, "depth": 3, "stages": 1}, {}),
    "cut": ({"modules": 2, "stages": 1}, {"keep": 1, "sparsity": 0.01, "gate_lr": 0.5, "epochs": 3}),
    "progressive": ({"stages": 1}, {"progressive": True, "epochs": 4}),
    "timm": (TIMM | {"pretrained": False}, {}),
    "timm-frozen": (TIMM | {"modules": 2, "taps": True}, {"freeze": 2, "flip": True}),
    "torchvision": (
        {
            "trunk": "torchvision:squeezenet1_1",
            "pretrained": False,
            "image_size": 20,
            "classifier_outputs": 3,
            "stages": None,
        },
        {"epochs": 1.5},
    ),
    "modules-differ": ({"modules": [{"stages": 1}, {"trunk": "plain", "image_size": 12}]}, {"module_loss": "equal"}),
    "sum-gate": (
        {"modules": 2, "stages": 1, "gate": "sum"},
        {"module_loss": "none", "schedule": "constant", "shuffle": False},
    ),
    "plugin": ({"attention": "rehearsed"}, {}),
    "pruned-and-distilled": ({"layout": {"removed": [UNIT]}, "depth": 2, "stages": 1}, {"flip": True}),
    "parent": ({"stages": 1}, {}),
    "own": ({"trunk": "own", "modules": 2}, {}),
    "int8": ({"attention": "dams", "groups": 2, "image_size": 12}, {}),
}


@pytest.fixture(scope="session")
def colour(patterns):
    (x, y), (x_val, y_val) = patterns(32, 0, 8, 3), patterns(12, 1, 8, 3)
    return load({"x_train": x, "y_train": y, "x_val": x_val, "y_val": y_val, "x_test": x_val, "y_test": y_val})


@pytest.fixture(scope="session")
def make_job(tiny_job, colour, tmp_path_factory):
    def make(architecture=None, recipe=None, **settings):
        keys = SMALL | (architecture or {})
        if keys.get("pretrained") == "a file":
            import timm

            keys["pretrained"] = str(tmp_path_factory.mktemp("weights") / "model.safetensors")
            safetensors.torch.save_file(timm.create_model("test_efficientnet").state_dict(), keys["pretrained"])
        return tiny_job(keys, {"epochs": 2, "batch_size": 8} | (recipe or {}), images=colour, **settings)

    return make


@pytest.fixture(params=CASES)
def job(request, make_job, colour, monkeypatch):
    if request.param == "int8":
        monkeypatch.setattr(qat, "STEPS", 8)
        network = build(Architecture.parse(SMALL | CASES["int8"][0]), colour.shape, 3)
        graph, _ = quantize(Stage(network), (as_input(colour.train.take(slice(8))),))
        return qat.qat_job([graph], network, 3, len(colour.train), seed=0)
    settings = {"validations": 2}
    if request.param == "pruned-and-distilled":
        settings["teacher"] = build(Architecture.parse(SMALL), colour.shape, 3)
        settings["start"] = build(Architecture.parse(SMALL | CASES[request.param][0]), colour.shape, 3)
    monkeypatch.setitem(plugins.BLOCKS, "rehearsed", plugins.Plugin(lambda c: torch.nn.Conv2d(c, c, 3, padding=1), "1"))
    if request.param == "parent":
        settings |= {"parent": "probe", "parent_weights": pack({"branches.0.head.bias": torch.arange(3.0)})}
    if request.param == "own":
        settings["own"] = (torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3)),) * 2
    return make_job(*CASES[request.param], **settings)
