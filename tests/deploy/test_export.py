import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

from gatenas.deploy import graphs, latency
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.inference import as_input
from gatenas.deploy.predict import predict_files, probabilities
from gatenas.deploy.runtime import Session
from gatenas.errors import GatenasError
from gatenas.exporting import exporter
from gatenas.exporting.exporter import export_model
from gatenas.space.limits import Limits

ROOT = Path(__file__).parents[2]
NETWORKS = [
    *({"attention": level, "structure": s} for level in ("res2", "ams", "dams", "mams") for s in "AB"),
    {"attention": "se", "trunk": "inverted", "channels": 3},
    {"attention": "vea", "trunk": "factorized", "image_size": 16},
    {"trunk": "plain", "views": 3, "modules": 2, "gate": "sum"},
    {"views": 3, "share_views": False, "modules": 2, "gate": "none"},
    {"views": 3, "modules": 2, "gate": "none", "early_exit": True},
    {"views": 3, "modules": 2, "attention": "dams", "early_exit": True},
    {"trunk": "timm:mobilenetv3_small_050", "pretrained": False, "attention": "ams", "stages": 3, "size": 32},
]


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr(latency, "SECONDS", 0)
    monkeypatch.setattr(exporter, "TIMED_IMAGES", 4)


def assert_same_answers(run, model, split):
    """Check a whole batch, and each image alone, against PyTorch."""
    images, expected = as_input(split.take(slice(None))).contiguous(), probabilities(model, split)[0]
    np.testing.assert_allclose(run(images), expected, atol=1e-4)
    np.testing.assert_allclose(torch.cat([run(image[None]) for image in images]), expected, atol=1e-4)


def in_onnx_runtime(path):
    session = Session(path.read_bytes())
    return lambda images: session(images)[0]


def assert_no_local_paths(path):
    assert not any(str(place).encode() in path.read_bytes() for place in (ROOT, sys.prefix, 'File "'))


@pytest.mark.parametrize("keys", NETWORKS, ids=lambda keys: "-".join(map(str, keys.values())))
def test_every_kind_of_network_matches_pytorch(make, keys, tmp_path):
    model, split = make(**keys)
    result = export_model(model, tmp_path / "model.onnx", split)
    assert result["agreement"] == 1 and result["median_error"] < 1e-5
    assert_same_answers(in_onnx_runtime(tmp_path / "model.onnx"), model, split)
    assert result["bytes"] <= CostMeter(Limits()).estimate(model.network).size_bytes


def test_an_export_is_quiet_and_describes_itself(plain, tmp_path, capfd, recwarn):
    model, split = plain
    result = export_model(model, path := tmp_path / "model.onnx", split)
    assert capfd.readouterr() == ("", "") and not recwarn
    assert json.loads(json.dumps(result)) == result
    assert result["accuracy"] == result["torch_accuracy"] > 0.9
    assert (result["bytes"], result["images"]) == (path.stat().st_size, 48) and result["latency_ms"] > 0
    stored = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    assert json.loads(stored["classes"]) == list(model.card.classes)
    assert (stored["height"], stored["resize"]) == ("12", model.card.preprocessing.resize)
    assert list(tmp_path.iterdir()) == [path]
    assert_no_local_paths(path)


def test_early_exit_keeps_each_module_inside_its_own_branch(exiting, tmp_path):
    export_model(exiting[0], path := tmp_path / "model.onnx", exiting[1])
    assert_same_answers(in_onnx_runtime(path), *exiting)
    onnx.checker.check_model(path, full_check=True)
    graph, convolutions = onnx.load(path).graph, []
    while graph:
        weights = [node.input[1] for node in graph.node if node.op_type == "Conv"]
        assert set(weights) <= {tensor.name for tensor in graph.initializer}
        convolutions.append(len(weights))
        graph = next((a.g for node in graph.node for a in node.attribute if a.name == "then_branch"), None)
    assert convolutions == [6, 6, 6]


@pytest.mark.parametrize(
    "modules", [2, [{"trunk": "plain", "width": 4, "depth": 1, "image_size": size} for size in (8, 12)]]
)
def test_pt2_exits_early_whatever_the_batch(make, modules, tmp_path):
    model, split = make(trunk="plain", modules=modules, early_exit=True)
    path = tmp_path / "model.pt2"
    assert export_model(model, path, split, "pt2")["agreement"] == 1
    extra = {"metadata.json": ""}
    program = torch.export.load(path, extra_files=extra)
    assert any(node.target is torch.ops.higher_order.cond for node in program.graph.nodes)
    assert json.loads(extra["metadata.json"])["classes"] == list(model.card.classes)
    with torch.no_grad():
        assert_same_answers(program.module(), model, split)
    assert_no_local_paths(path)


def test_the_newer_exporter_stands_in_for_the_tracer(make, tmp_path, monkeypatch):
    monkeypatch.delattr(graphs, "_traced")
    model, split = make(trunk="plain", modules=2, early_exit=True)
    export_model(model, path := tmp_path / "model.onnx", split)
    assert_same_answers(in_onnx_runtime(path), model, split)
    assert_no_local_paths(path)


@pytest.mark.parametrize("keys", [{}, {"modules": 2, "early_exit": True}])
def test_fp16_halves_the_weights(make, keys, tmp_path):
    model, split = make(width=32, **keys)
    whole, half = (
        export_model(model, tmp_path / f"{name}.onnx", split, precision=name) for name in ("float32", "fp16")
    )
    assert half["bytes"] < 0.55 * whole["bytes"] and 0 < half["median_error"] < 1e-3


def test_the_native_size_takes_one_image_and_does_not_resize(make, tmp_path):
    model, split = make(size=24, image_size=12)
    path = tmp_path / "model.onnx"
    assert export_model(model, path, split, native_size=True)["input_size"] == [1, 12, 12]
    graph = onnx.load(path).graph
    assert [axis.dim_value for axis in graph.input[0].type.tensor_type.shape.dim] == [1, 1, 12, 12]
    assert "Resize" not in {node.op_type for node in graph.node}


class Untraceable(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(144, 3)

    def forward(self, x):
        return self.linear(x.flatten(1)) * (1 if x.sum() > 0 else -1)


def test_a_mismatch_is_an_error_that_leaves_the_old_file(make, tmp_path):
    model, split = make(trunk="own", own=[Untraceable()])
    model.path = tmp_path
    (path := tmp_path / "model.onnx").write_text("old")
    with pytest.raises(GatenasError, match="does not match PyTorch"):
        export_model(model, path, split)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "tflite"}, "tflite is unknown"),
        ({"format": "pt2", "precision": "int8"}, "needs --format onnx"),
        ({"precision": "int8"}, "training images"),
        ({"max_drop": -1}, "--max-drop"),
        ({}, "is a folder"),
    ],
)
def test_refusals(plain, tmp_path, options, message):
    with pytest.raises(GatenasError, match=message):
        export_model(plain[0], tmp_path, plain[1], **options)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_example_in_the_docs_gives_predicts_answer(make, channels, tmp_path, monkeypatch, capsys):
    model, split = make(channels=channels)
    monkeypatch.chdir(tmp_path)
    export_model(model, Path("model.onnx"), split)
    exif = Image.Exif()
    exif[0x0112] = 6  # on its side
    noise = np.random.default_rng(0).integers(0, 256, (9, 12, 3), dtype=np.uint8)
    Image.fromarray(noise).resize((400, 300)).save("photo.jpg", exif=exif)
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1]
    assert len(code.splitlines()) <= 10
    exec(code, {})
    label, probability = capsys.readouterr().out.rsplit(" ", 1)
    (row,) = predict_files(model, ["photo.jpg"], 1, "cpu")
    assert (label, float(probability)) == (row["label"], pytest.approx(row["probability"], abs=1e-5))
