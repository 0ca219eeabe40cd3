"""`prune` on a model of one module, and on a user's own."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import gatenas
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.inference import as_input
from gatenas.errors import GatenasError
from gatenas.gates.networks import NetworkPruner, cut_to_limit
from gatenas.pruning import inside
from gatenas.runs.ledger import Ledger
from gatenas.space.cost import measure
from gatenas.space.limits import Limits
from gatenas.space.network import build
from gatenas.space.spec import Architecture
from gatenas.trainers import loop
from gatenas.trainers.batches import DeviceDataset
from gatenas.trainers.start import initial_network

REAL_LATENCY = CostMeter.latency_ms


@pytest.fixture(autouse=True)
def a_millisecond_a_million_macs(monkeypatch, tmp_path):
    monkeypatch.setattr(CostMeter, "latency_ms", lambda _, network: measure(network).macs / 1e6)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model(tiny_npz, tmp_path_factory):
    arch = {"width": 16, "depth": 2, "stages": 2}
    trained = gatenas.train(tiny_npz, arch, epochs=2, out=tmp_path_factory.mktemp("one") / "model")
    assert trained.val_accuracy > 0.95
    return trained


def test_a_limit_is_met_and_the_result_is_an_ordinary_model(model, capsys):
    half = gatenas.prune(model, max_macs=model.macs // 2, out="half")
    assert 0.4 * model.macs < half.macs <= model.macs // 2 and half.test_accuracy > 0.95
    assert half.removed["modules"] == 0 and half.removed["units"] + half.removed["channels"] > 0
    assert json.loads(json.dumps(half)) == half and not Path("half/jobs").exists()
    curve = half.pruning["cut"]["curve"]
    assert len(curve) >= 4 and [row["alpha"] for row in curve] == sorted(row["alpha"] for row in curve)
    assert (curve[0]["macs"], curve[0]["val_metric"]) == (model.macs, model.val_accuracy)
    assert [(row["macs"], row["latency_ms"]) for row in curve if row["chosen"]] == [(half.macs, half.macs / 1e6)]
    half.print()
    assert "chosen" in capsys.readouterr().out
    assert gatenas.evaluate(half).accuracy == half.test_accuracy and gatenas.export(half, "onnx").agreement == 1

    again = gatenas.prune(half, max_params=half.params * 2 // 3, time=0, out="again")
    assert again.params <= half.params * 2 // 3 and again.pruning["recovery"] is None
    assert measure(gatenas.load(again).network).params == again.params


def test_alpha_is_the_default_and_zero_removes_nothing(model):
    assert gatenas.prune(model, time=0).pruning["cut"]["alpha"] < 0.1
    nothing = gatenas.prune(model, alpha=0, out="nothing")
    assert not nothing.changed and not Path("nothing").exists() and "under alpha 0" in nothing.pruning["words"]
    assert nothing.removed == {"modules": 0, "units": 0, "channels": 0} and len(nothing.pruning["cut"]["curve"]) > 2


def test_a_pruned_architecture_retrains_and_takes_other_classes_and_colours(model, patterns):
    small = gatenas.prune(model, max_params=model.params // 8, retrain=True, out="small")
    recovery, widths = small.pruning["recovery"], small.architecture["layout"]["widths"]
    assert recovery["method"] == "retrain" and small.val_metric == pytest.approx(recovery["after"])
    assert small.test_accuracy > 0.9 and {"branches.0.head", "branches.0.trunks.0.0"} <= set(widths)
    (config,), (pixels, labels) = gatenas.export(small, "config").files, patterns(96, 0, channels=3)
    for classes in (2, 5):
        other = gatenas.train((pixels, np.arange(len(labels)) % classes), config, epochs=0.5)
        assert gatenas.load(other).network(torch.rand(1, 3, 12, 12)).shape == (1, classes)


def test_a_layout_keeps_the_pretrained_channels_that_matter(tiny, tiny_job, timm_weights):
    keys = {"trunk": "timm:test_resnet", "pretrained": str(timm_weights("test_resnet")), "stages": 2, "taps": True}
    weights = safetensors.torch.load_file(keys["pretrained"])
    weights["layer1.0.conv2.weight"][:, :16] = 0  # nothing reads the first half of conv1's channels
    safetensors.torch.save_file(weights, "half.safetensors")
    unit = "branches.0.trunks.0.1.0.0"
    widths = {f"{unit}.conv1": (32, 16, 1), f"{unit}.bn1": (16,), f"{unit}.conv2": (16, 32, 1)}
    job = tiny_job(keys | {"pretrained": "half.safetensors", "layout": {"widths": widths}})
    network = initial_network(job, DeviceDataset(tiny, torch.device("cpu")))
    assert network.spec == job.architecture and all(weight.requires_grad for weight in network.parameters())
    assert torch.equal(network.get_parameter(f"{unit}.conv1.weight"), weights["layer1.0.conv1.weight"][16:])


def test_max_drop_holds(model):
    smaller = gatenas.prune(model, max_drop=3, time=0)
    assert smaller.val_accuracy >= model.val_accuracy - 0.03 and smaller.macs < 0.7 * model.macs


def test_an_interrupted_prune_resumes_without_cutting_again(model, monkeypatch):
    unbroken = gatenas.prune(model, max_params=model.params // 3, out="unbroken")
    record = Ledger.record

    def interrupt(ledger, job, update):
        record(ledger, job, update)
        if update.progress > 0.5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Ledger, "record", interrupt)
        gatenas.prune(model, max_params=model.params // 3, out="broken")
    seen = []
    monkeypatch.setattr(inside, "NetworkPruner", None)
    monkeypatch.setattr(Ledger, "record", lambda _, job, update: seen.append(update.progress))
    resumed = gatenas.prune(model, max_params=model.params // 3, out="broken")
    assert min(seen) > 0.5 and resumed.architecture == unbroken.architecture
    assert Path("broken/weights.safetensors").read_bytes() == Path("unbroken/weights.safetensors").read_bytes()


def test_a_cut_that_is_no_faster_is_not_offered(model, monkeypatch):
    monkeypatch.setattr(
        NetworkPruner, "latency_ms", lambda _, one, __: 1.0 if measure(one).macs == model.macs else 0.98
    )
    with pytest.raises(GatenasError, match="--max-latency-ms"):
        gatenas.prune(model, max_latency_ms=0.99, out="out")
    assert not Path("out").exists()


def test_size_and_the_devices_latency_bind_the_exported_file(model, monkeypatch):
    monkeypatch.setattr(CostMeter, "latency_ms", REAL_LATENCY)
    monkeypatch.setattr(inside, "MIN_POINTS", 1)
    command = [sys.executable, "-S", "-c", "import os, sys; print(os.path.getsize(sys.argv[1]) / 1e5, 'ms')"]
    small = gatenas.prune(model, max_size="130kB", max_latency_ms=1.3, latency_command=command, time=0, out="small")
    size = Path("small/model.onnx").stat().st_size
    assert size <= 130_000 and small.pruning["latency"]["command"]
    assert small.pruning["cut"]["curve"][-1]["latency_ms"] == pytest.approx(size / 1e5, rel=0.2)


def test_a_smaller_image_competes_where_it_saves_the_cost(tiny):
    torch.manual_seed(0)
    network = build(Architecture(width=8, depth=1, stages=1, image_size=32), tiny.shape, 3).eval()
    limit = measure(network).macs // 2
    cut = cut_to_limit(network, tiny.train.subset(64), CostMeter(Limits(max_macs=limit)))
    assert cut.network.spec.image_size < 32 and measure(cut.network).macs <= limit
    assert cut.record["image_size"] == [32, cut.network.spec.image_size] and network.spec.image_size == 32


def test_several_modules_are_cut_inside_on_request_or_when_one_is_too_large(tiny_npz):
    two = gatenas.train(tiny_npz, {"width": 16, "depth": 1, "stages": 2, "modules": 2}, epochs=1)
    both = gatenas.prune(two, max_params=two.params * 3 // 4, inside=True, time=0)
    assert both.removed["modules"] == 0 and both.params <= two.params * 3 // 4
    assert gatenas.load(gatenas.prune(both, keep=1, time=0)).network.spec.modules == 1
    one = gatenas.prune(two, max_params=two.params // 4, time=0)
    assert one.removed["modules"] == 1 and one.removed["channels"] and one.params <= two.params // 4


def test_a_users_module_comes_back_smaller_and_reloads(tiny, tiny_npz):
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()]
    module = nn.Sequential(*layers, nn.Linear(128, 3))
    images, optimiser = as_input(tiny.train.take(slice(64))), torch.optim.Adam(module.parameters(), 0.03)
    for _ in range(40):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(images), torch.tensor(tiny.train.labels[:64])).backward()
        optimiser.step()
    result = gatenas.prune(module, data=tiny_npz, max_params=400, time=0.3, out="out")
    assert result.module[0].out_channels == 16 and module[0].out_channels == 32 and module.training
    assert result.test_accuracy > 0.9 and result.pruning["recovery"]["method"] == "distil"
    torch.testing.assert_close(gatenas.load(result, modules=[module]).network(images), result.module(images))
    with pytest.raises(GatenasError, match="needs its images"):
        gatenas.prune(module)
    with pytest.raises(GatenasError, match="not to 2 x 3 logits"):
        gatenas.prune(module[:-1], tiny_npz)
