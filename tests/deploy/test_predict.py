import json
import subprocess
import sys
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest
import torch

import gatenas
from gatenas.data.decoding import as_picture
from gatenas.deploy import predict
from gatenas.deploy.inference import as_input, collect_votes
from gatenas.deploy.predict import Predictor, predict_files, probabilities
from gatenas.deploy.runtime import Session
from gatenas.errors import GatenasError
from gatenas.exporting.exporter import export_model
from gatenas.space.cost import measure


def save_all(split, folder):
    paths = [folder / f"{k:02}.png" for k in range(len(split))]
    for path, pixels in zip(paths, split.take(slice(None)), strict=True):
        as_picture(pixels).save(path)
    return paths


@pytest.mark.parametrize("gate", ["share", "sum", "none"])
def test_early_exit_skips_modules_and_answers_from_those_that_ran(make, gate):
    model, split = make(modules=3, early_exit=True, gate=gate, calibrate=False)
    votes = collect_votes(model.network, split)
    so_far = [votes.only(range(k)).fused().softmax(1) for k in (1, 2, 3)]
    threshold = model.card.early_exit.threshold
    stops = [next((k for k in (0, 1) if so_far[k][image].max() >= threshold), 2) for image in range(48)]

    answers, mean_macs = probabilities(model, split)
    np.testing.assert_allclose(answers, [so_far[k][image].tolist() for image, k in enumerate(stops)], atol=1e-5)
    assert mean_macs == pytest.approx(measure(model.network).macs * (np.mean(stops) + 1) / 3)

    seen = []
    for branch in model.network.branches:
        branch.register_forward_hook(lambda _, inputs, output: seen.append(len(inputs[0])))
    Predictor(model).run(split)
    assert seen == [reached for k in range(3) if (reached := sum(stop >= k for stop in stops))]
    assert seen[:2] == [48, 24]


def test_an_answer_does_not_depend_on_the_batch(exiting):
    predictor, images = Predictor(exiting[0]), as_input(exiting[1].take(slice(None)))
    together, stopped = predictor(images)
    assert set(stopped.tolist()) >= {0, 2}
    torch.testing.assert_close(torch.cat([predictor(image[None])[0] for image in images]), together)


def test_files_come_in_order_and_a_bad_one_stops_nothing(plain, tmp_path):
    model, split = plain
    paths = save_all(split, tmp_path)
    paths[1].write_bytes(b"")
    rows = list(predict_files(model, [tmp_path, tmp_path / "gone.png"], 10, "cpu"))
    assert [row["path"] for row in rows] == [*map(str, paths), str(tmp_path / "gone.png")]
    assert rows[1] == {"path": str(paths[1]), "error": "it is empty"} and "No such file" in rows[-1]["error"]
    for row, answer in zip(rows[2:-1], probabilities(model, split)[0][2:], strict=True):
        assert [top["label"] for top in row["top"]] == [model.card.classes[k] for k in answer.argsort()[::-1]]
        assert (row["label"], row["probability"]) == (row["top"][0]["label"], pytest.approx(answer.max(), abs=1e-5))
    assert list(predict_files(model, [paths[1]], 1, "cpu")) == [rows[1]]


def test_long_lists_run_in_onnx_runtime_with_the_same_answers(exiting, tmp_path, monkeypatch):
    model, split = exiting
    paths = save_all(split, tmp_path)
    monkeypatch.setattr(predict, "MANY_IMAGES", 10)
    sizes, call = [], Session.__call__
    monkeypatch.setattr(Session, "__call__", lambda self, *x: sizes.append(len(x[0])) or call(self, *x))
    rows = list(predict_files(model, paths, 1, "cpu"))
    answers, mean_macs = probabilities(model, split)
    assert 48 in sizes and 24 in sizes
    assert [row["probability"] for row in rows] == pytest.approx(answers.max(1), abs=1e-5)
    assert np.mean([row["macs"] for row in rows]) == pytest.approx(mean_macs)


def test_prediction_streams(plain, tmp_path):
    path = save_all(plain[1], tmp_path)[0]
    assert len(list(islice(predict_files(plain[0], (path for _ in count()), 1, "cpu"), 3))) == 3


def test_top_k_must_be_positive(plain):
    with pytest.raises(GatenasError, match="--top-k"):
        gatenas.predict(plain[0], [], top_k=0)


def test_batches_that_run_side_by_side_come_in_order(plain, tmp_path, monkeypatch):
    model, split = replace(plain[0]), plain[1]
    model.save(folder := tmp_path / "model")
    export_model(model, folder / "model.onnx", split)
    paths = save_all(split, tmp_path)
    for path in paths[3:9]:  # a whole batch, and parts of two more
        path.write_bytes(b"")
    monkeypatch.setattr("gatenas.deploy.predict_files.BATCH_PIXELS", 1)
    found, expected = (gatenas.predict(one, paths) for one in (folder, model))
    assert found.skipped == expected.skipped and len(found.skipped) == 6
    for row, wanted in zip(found.predictions, expected.predictions, strict=True):
        assert (row["path"], row["probability"]) == (wanted["path"], pytest.approx(wanted["probability"], abs=1e-5))


def test_with_its_onnx_file_a_model_predicts_without_torch(plain, tmp_path):
    model, split = replace(plain[0]), plain[1]
    model.save(folder := tmp_path / "model")
    export_model(model, folder / "model.onnx", split)
    path = save_all(split, tmp_path)[0]
    code = (
        "import gatenas, json, sys; print(json.dumps([gatenas.predict(*sys.argv[1:]).predictions, list(sys.modules)]))"
    )
    (row,), modules = json.loads(subprocess.check_output([sys.executable, "-c", code, folder, path]))
    (expected,) = gatenas.predict(model, path).predictions
    assert "torch" not in modules
    assert row["probability"] == pytest.approx(expected["probability"], abs=1e-5)
    assert all(row[key] == expected[key] for key in ("label", "unsure", "macs"))

    changed = gatenas.load(folder)  # the ONNX file is then out of date
    changed.network.branches[0].head.bias.data[(model.card.classes.index(row["label"]) + 1) % 3] += 100
    changed.save(folder)
    assert gatenas.predict(folder, path).predictions[0]["label"] != row["label"]


@pytest.mark.cuda
def test_a_gpu_gives_the_same_answers_and_leaves_the_model_on_the_cpu(plain):
    np.testing.assert_allclose(probabilities(*plain, "cuda")[0], probabilities(*plain)[0], atol=1e-2)
    assert plain[0].network.mean.device.type == "cpu"
