import copy
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from gatenas.deploy.costs import CostMeter
from gatenas.deploy.inference import as_input, score
from gatenas.deploy.int8 import equalization
from gatenas.deploy.int8.lowering import kind, lower, split_activations
from gatenas.deploy.int8.quantize import quantize
from gatenas.deploy.model import load
from gatenas.deploy.runtime import Session
from gatenas.deploy.stages import Stage, stage_inputs, stages_of
from gatenas.errors import GatenasError
from gatenas.exporting import int8, qat
from gatenas.exporting.delivery import deliver
from gatenas.exporting.exporter import export_model
from gatenas.space.limits import Limits

MOBILENET = {"trunk": "timm:mobilenetv3_small_050", "pretrained": False, "taps": True, "size": 32}


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(qat, "STEPS", 3)


@torch.no_grad()
def test_the_rewrites_before_rounding_keep_the_answers(make, monkeypatch):
    monkeypatch.setattr(equalization, "RESCALED_SHARE", 1)
    with torch.enable_grad():
        model, split = make(calibrate=False, **MOBILENET)
    model.network.branches[0].feature_std.uniform_(0.5, 2)
    stage, inputs = Stage(model.network), (as_input(split.take(slice(None))).contiguous(),)
    graph = lower(stage, inputs)
    equalization.free_scales(graph, inputs)
    equalization.stretch_gates(split_activations(graph), inputs)
    equalization.equalize(graph, inputs)
    torch.testing.assert_close(graph(*inputs)[0], stage(*inputs)[0], atol=1e-3, rtol=1e-3)
    assert not {"batch_norm", "sub", "div", "hardsigmoid"} & set(map(kind, graph.graph.nodes))


@torch.no_grad()
def test_a_faint_channel_that_decides_the_answer_survives_rounding():
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(4, 4, bias=False), nn.ReLU(), nn.Linear(4, 2, bias=False))
    layers[0].weight.copy_(torch.diag(torch.tensor([1e-3, 1, 1, 1])))
    layers[2].weight[:, 0] *= 1e4
    layers.register_forward_hook(lambda _, __, logits: (logits,))
    graph, _ = quantize(layers, (torch.rand(64, 4),))
    (found,), (wanted,) = graph(x := torch.rand(64, 4)), layers(x)
    assert (found - wanted).norm() < 0.03 * wanted.norm()


@pytest.mark.parametrize(
    "keys",
    [
        {"attention": "mams", "channels": 3},
        {"attention": "vea", "trunk": "plain", "views": 3, "modules": 2},
        {"trunk": "plain", "modules": 2, "early_exit": True},
    ],
    ids=["mams", "vea-views-modules", "early-exit"],
)
def test_int8_keeps_the_accuracy(make, keys, tmp_path):
    model, split = make(width=8, steps=20, **keys)
    result = export_model(model, path := tmp_path / "int8.onnx", split, precision="int8", train=split, max_drop=5)
    assert result["agreement"] > 0.9
    assert result["bytes"] <= CostMeter(Limits(int8=True)).estimate(model.network).size_bytes
    weights = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    dense = [values for values in weights if values.dtype == np.int8 and values.shape[1] > 1]
    assert max(abs(values).max() for values in dense) <= 64  # no overflow without VNNI


def test_fine_tuning_brings_every_stage_nearer_to_float_and_keeps_its_weights_on_the_grid(make, monkeypatch):
    monkeypatch.setattr(qat, "STEPS", 30)
    monkeypatch.setattr(qat, "RATE", 0.5)
    model, split = make(trunk="plain", modules=2, early_exit=True, steps=8, calibrate=False)
    stages = stages_of(model.network, early_exit=True)
    inputs = stage_inputs(stages, as_input(split.take(slice(None))))
    graphs = [quantize(*pair)[0] for pair in zip(stages, inputs, strict=True)]
    for graph in graphs:
        graph.layer_conv2d_1.weight *= 0.7

    def errors():
        return np.array(
            [
                float((a(*x)[0] - b(*x)[0]).detach().std(1).mean())
                for a, b, x in zip(graphs, stages, inputs, strict=True)
            ]
        )

    before, mislabelled = errors(), replace(split, labels=np.zeros_like(split.labels))  # only the teacher counts
    qat.fine_tune(graphs, model.network, model.card.classes, mislabelled, 0, "cpu")
    assert (errors() < 0.7 * before).all()
    for layer in (graph.layer_conv2d_1 for graph in graphs):
        torch.testing.assert_close(layer.weight, layer.integers() * layer.per_output(layer.weight_scales))


def test_a_ruinous_int8_is_refused_with_advice(make, tmp_path, monkeypatch):
    model, split = make(trunk="plain", steps=20, calibrate=False)
    monkeypatch.setattr(int8, "IN_FLOAT", 0)
    blank = type(split)(np.zeros_like(split.pixels), split.rows, split.labels)
    with pytest.raises(GatenasError, match=r"not written: it loses .* --fp16"):
        export_model(model, tmp_path / "model.onnx", split, precision="int8", train=blank)
    assert not list(tmp_path.iterdir())


def test_an_int8_delivery_is_within_its_estimate_and_reports_the_files_accuracy(make, images_of, tmp_path):
    model, split = make(width=32, steps=8)
    meter = CostMeter(Limits(max_ram="1MB", int8=True))
    metrics = deliver(copy.copy(model), images_of(split), tmp_path, meter).card.metrics
    content, estimate = (tmp_path / "model.onnx").read_bytes(), meter.estimate(model.network)
    assert 0.85 * estimate.size_bytes < metrics["size_bytes"] == len(content) <= estimate.size_bytes
    assert len(content) < 0.35 * CostMeter(Limits()).estimate(model.network).size_bytes
    session = Session(content)
    answers = torch.cat([session(image[None])[0] for image in as_input(split.take(slice(None)))])
    assert metrics["int8"] and metrics["val_accuracy"] == score(answers, split.labels)
    assert load(tmp_path).card.metrics == metrics
