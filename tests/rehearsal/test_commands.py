"""The commands that train, other than `search`, run from end to end on the pretend GPU."""

from itertools import islice
from unittest import mock

import numpy as np
import torch

import gatenas
from gatenas.data.loading import load
from gatenas.deploy.predict import Predictor
from gatenas.exporting import int8, qat
from gatenas.search import probe_start
from gatenas.space import pretrained
from gatenas.trainers import continuation, start
from tests.rehearsal.pretend import pretend_gpu


def test_train_then_go_on_then_prune_inside_then_quantise(patterns, tmp_path, monkeypatch):
    attempts = int8.attempts
    monkeypatch.setattr(int8, "attempts", lambda *given: islice(attempts(*given), 1, None))  # as if calibrating failed
    monkeypatch.setattr(qat, "STEPS", 6)
    (x, y), (x_val, y_val) = patterns(64, 0, 8), patterns(24, 1, 8)
    data = {"x_train": x, "y_train": y, "x_val": x_val, "y_val": y_val}
    keys, batch = {"width": 16, "depth": 1, "stages": 1}, {"recipe.batch_size": 32}
    with pretend_gpu() as graphs:
        first = gatenas.train(data, keys, epochs=3, overrides=batch, out=tmp_path / "first")
        assert graphs.captures == 1
        second = gatenas.train(data, start=first, epochs=12, out=tmp_path / "second")
        assert graphs.captures == 2
        pruned = gatenas.prune(second, data=data, max_params=second.params * 3 // 4, out=tmp_path / "pruned")
        assert (captures := graphs.captures) > 2
        assert gatenas.export(pruned, int8=True, max_drop=10, data=data).int8_method == "fine-tuned"
        assert graphs.captures == captures + 1
        model, tf32 = gatenas.load(pruned), []
        model.network.branches[0].head.register_forward_hook(lambda *_: tf32.append(torch.backends.cudnn.allow_tf32))
        Predictor(model, "cuda").run(load(data).val)
    assert pruned.params <= second.params * 3 // 4
    assert tf32 == [False]


def test_fine_tune_from_a_probe_then_go_on_then_train_its_pruned_config(patterns, timm_weights, tmp_path, monkeypatch):
    name = "mobilenetv3_small_100"
    monkeypatch.setattr(pretrained, "SUPPLIED", {(f"timm:{name}", True): timm_weights(name)})
    watched = (probe_start, "head_weights"), (continuation, "_rewind"), (start, "cut_to_layout")
    for module, function in watched:
        monkeypatch.setattr(module, function, mock.Mock(wraps=getattr(module, function)))
    (x, y), (x_val, y_val) = patterns(48, 0, 64), patterns(12, 1, 64)
    x, x_val = (np.stack([grey, grey // 2, 255 - grey], -1).reshape(-1, 64, 64, 3) for grey in (x, x_val))
    data = {"x_train": x, "y_train": y, "x_val": x_val, "y_val": y_val}
    two_classes = {"x_train": x[y < 2], "y_train": y[y < 2], "x_val": x_val[y_val < 2], "y_val": y_val[y_val < 2]}
    keys, short = {"trunk": f"timm:{name}", "stages": 4}, {"epochs": 1, "overrides": {"recipe.batch_size": 8}}
    with pretend_gpu() as graphs:
        first = gatenas.train(two_classes, keys, **short, out=tmp_path / "first")
        second = gatenas.train(data, start=first, **short, out=tmp_path / "second")
        assert graphs.captures == 2
        pruned = gatenas.prune(second, data=data, max_params=second.params * 3 // 4, out=tmp_path / "pruned")
        captures = graphs.captures
        again = gatenas.train(data, pruned.architecture, **short, out=tmp_path / "again")
    assert graphs.captures == captures + 1 and again.params == pruned.params
    assert not [function for module, function in watched if not getattr(module, function).called]
