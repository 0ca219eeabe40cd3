"""`search` and `prune` under a device's own timing, and in int8."""

import sys
from pathlib import Path

import pytest

import gatenas
from gatenas.errors import GatenasError
from gatenas.exporting import qat

DEVICE = """
import hashlib, sys
content = open(sys.argv[2], "rb").read()
print(hashlib.md5(content).hexdigest(), file=open(sys.argv[1], "a"))
print(10 + 2 * content.count(b'"\\x04Conv') + len(content) / 10_000, "ms")
"""
"""It pays to start, for each convolution and for each byte, and nothing for MACs, which our own timer follows."""


@pytest.fixture
def device(tmp_path):
    return [sys.executable, "-S", "-c", DEVICE, str(tmp_path / "timed")]


def timed(device):
    return Path(device[-1]).read_text().split()


def on_device(file):
    content = file.read_bytes()
    return 10 + 2 * content.count(b'"\x04Conv') + len(content) / 10_000


@pytest.fixture(scope="module")
def model(tiny_npz, tmp_path_factory):
    arch = {"width": 16, "depth": 2, "stages": 2}
    return gatenas.train(tiny_npz, arch, epochs=2, out=tmp_path_factory.mktemp("device") / "model")


def test_a_search_meets_the_devices_limit(tiny_npz, device, tmp_path):
    space = {"space.trunk": "resnet", "space.attention": "none", "space.depth": [1, 2], "space.modules": 1}
    options = {"max_latency_ms": 38, "trials": 3, "overrides": space | {"recipe.epochs": 2}, "out": tmp_path / "run"}
    run = gatenas.run_search(tiny_npz, latency_command=device, **options)
    assert run.best["latency_ms"] == pytest.approx(on_device(tmp_path / "run/best/model.onnx"), abs=0.5)
    assert 28 < run.best["latency_ms"] <= 38 and run.latency["command"]
    assert len(calls := timed(device)) <= 12
    assert gatenas.run_search(tiny_npz, latency_command=device, **options).best == run.best and timed(device) == calls
    assert not any(b"hashlib" in file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file())
    with pytest.raises(GatenasError, match="latency_command"):
        gatenas.run_search(tiny_npz, latency_command=[*device[:-1], str(tmp_path / "another")], **options)


def test_a_prune_meets_the_devices_limit(model, device, tmp_path):
    pruned = gatenas.prune(model, max_latency_ms=30, latency_command=device, time=0, out=tmp_path / "pruned")
    assert pruned.latency_ms == pytest.approx(on_device(tmp_path / "pruned/model.onnx"), abs=0.5)
    assert pruned.latency_ms <= 30 < pruned.pruning["cut"]["curve"][0]["latency_ms"]
    assert pruned.pruning["latency"]["command"] and len(set(calls := timed(device))) == len(calls) <= 12
    with pytest.raises(GatenasError, match="exit status 1: no device"):
        broken = [sys.executable, "-c", "exit('no device')"]
        gatenas.prune(model, max_latency_ms=30, latency_command=broken, out=tmp_path / "broken")


def test_a_prune_in_int8_binds_and_scores_the_quantised_file(model, tmp_path, monkeypatch):
    monkeypatch.setattr(qat, "STEPS", 3)
    pruned = gatenas.prune(model, max_size="45kB", max_ram="1MB", int8=True, out=tmp_path / "pruned")
    assert pruned.size_bytes == (tmp_path / "pruned/model.onnx").stat().st_size <= 45_000 < 4 * pruned.params
    assert pruned.int8 and pruned.params < model.params
    assert min(pruned.test_accuracy, pruned.float_test_accuracy) > 0.9
