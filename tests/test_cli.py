import csv
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import gatenas
from gatenas import cli
from gatenas.space.presets import presets

SMALL = ("--set", "architecture.width=4", "--set", "architecture.depth=1")
CLASSES = ["=1+1", "[red]<b>x</b>", "007"]


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run the command line in this process, and return its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["gatenas", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def ask(run):
    def call(*arguments):
        status, out, err = run(*arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    return call


@pytest.fixture(scope="module")
def photos(tmp_path_factory, patterns):
    root = tmp_path_factory.mktemp("photos")
    for number, image in enumerate(patterns(240, 0)[0]):
        Image.fromarray(image[:, :, 0]).save(root / f"{number}.png")
    rows = [("path", "label"), *((f"{number}.png", CLASSES[number % 3]) for number in range(240))]
    with (root / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return root


@pytest.fixture(scope="module")
def model(photos, tmp_path_factory):
    arch = {"width": 4, "depth": 1, "modules": 3}
    return gatenas.train(photos / "labels.csv", arch, epochs=8, out=tmp_path_factory.mktemp("model"))


def test_a_search_ends_in_a_model_and_configs_that_retrain(run, ask, tiny_npz, tmp_path):
    command = "search", tiny_npz, "--trials", 3, "--max-params", "8k", "--set", "recipe.epochs=4"
    status, out, _ = run(*command)
    assert status == 0
    assert "results/tiny/best" in out
    result = ask(*command)
    assert result["trials"] == 3
    assert result["best"]["params"] <= 8000
    for name in ("config.yaml", "study.db", "trials.csv", "report.html", "best/model.onnx"):
        assert (tmp_path / "results/tiny" / name).stat().st_size
    assert ask("inspect", "results/tiny")["best"] == result["best"]
    assert len(ask("export", "results/tiny", "--top", 2, "--out", "top")["files"]) == 2
    again = ask("train", tiny_npz, "--arch", "top/1.yaml")
    assert (again["architecture"], again["params"]) == (result["best"]["architecture"], result["best"]["params"])
    assert again["test_accuracy"] > 0.8


def test_evaluate_and_inspect_agree_with_training(ask, model):
    assert ask("evaluate", model.path)["accuracy"] == model.test_accuracy > 0.8
    found = ask("inspect", model.path)
    assert sum(layer["params"] for layer in found["layers"]) == found["params"] == model.params
    assert sum(layer["macs"] for layer in found["layers"]) == found["macs"]


def test_prune_leaves_its_source_alone(run, ask, model, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in (tmp_path / model.path).iterdir()}

    before = contents()
    smaller = ask("prune", model.path, "--alpha", 1)
    assert smaller["architecture"]["modules"] == 1
    assert gatenas.load(smaller["path"]).card.metrics["macs"] < model.macs / 2.9
    status, out, _ = run("prune", model.path, "--alpha", 0, "--out", "none")
    assert (status, (tmp_path / "none").exists()) == (0, False)
    assert "Mean gate" in out
    assert contents() == before


def test_predict_keeps_labels_as_text_and_passes_over_a_bad_file(run, ask, model, photos, tmp_path):
    (tmp_path / "bad.jpg").touch()
    files = ["bad.jpg", *(photos / f"{number}.png" for number in range(3))]
    found = ask("predict", model.path, *files)
    assert [row["label"] for row in found["predictions"]] == CLASSES
    assert found == gatenas.predict(model, files)
    status, out, err = run("predict", model.path, *files)
    assert (status, "bad.jpg" in err, CLASSES[1] in out) == (0, True, True)
    run("predict", model.path, *files, "--top-k", 2, "--csv", "labels.csv")
    rows = list(csv.DictReader((tmp_path / "labels.csv").read_text().splitlines()))
    assert [row["label"] for row in rows] == ["", "'=1+1", *CLASSES[1:]]
    assert float(rows[1]["probability"]) > float(rows[1]["probability_2"])


def test_changed_data_still_checks_an_export_but_never_guides_a_prune(run, model, photos):
    fewer = photos / "fewer.csv"
    fewer.write_text("\n".join((photos / "labels.csv").read_text().splitlines()[:-1]))
    assert gatenas.export(model, data=fewer, out="elsewhere").agreement == 1
    status, _, err = run("prune", model.path, "--keep", 1, "--data", fewer)
    assert (status, "has changed since" in err) == (2, True)


def test_class_names_stay_text_in_a_terminal_and_a_notebook(run, model):
    assert CLASSES[1] in run("evaluate", model.path)[1]
    assert "&lt;b&gt;x" in gatenas.evaluate(model)._repr_html_()


@pytest.mark.parametrize(("style", "mark"), [("csv", "val_mean"), ("markdown", "| ---"), ("latex", r"$\pm$")])
def test_compare_writes_each_format(run, tiny_npz, tmp_path_factory, style, mark):
    out = tmp_path_factory.getbasetemp() / "comparison"
    arms = "--vary", "architecture.attention=none,se", "--seeds", 2, "--epochs", 1
    status, text, _ = run("compare", tiny_npz, *SMALL, *arms, "--format", style, "--out", out)
    assert status == 0
    assert mark in text
    assert "attention=se" in text


def test_inspect_presets_and_data(ask, tiny_npz):
    assert [row["name"] for row in ask("inspect")["presets"]] == list(presets())
    assert ask("inspect", "resnet32", "--classes", 100)["params"] - ask("inspect", "resnet32")["params"] == 90 * 65
    assert ask("inspect", tiny_npz)["splits"]["test"] == 90


@pytest.mark.parametrize(
    "name", ["mams-a4", "res2-b2-c100", "fine-mams", "wrn28-10-mams", "m2c6-reg", "m2c13", "vea-resnet18"]
)
def test_every_family_trains_reloads_and_exports(tiny_npz, tmp_path, name):
    keys = presets()[name].keys
    stages = len(keys.get("widths", "abc"))
    narrow = {"architecture": {"widths": [8] * stages, "depths": [1] * stages}}
    config = (
        {"architecture": {"pretrained": False, "stages": 3}} if "trunk" in keys and "timm" in keys["trunk"] else narrow
    )
    trained = gatenas.train(tiny_npz, name, epochs=1, config=config, out=tmp_path)
    assert gatenas.evaluate(trained).accuracy == trained.test_accuracy
    assert gatenas.export(trained).agreement == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("search", "--set", "space.atention=dams"), "attention"),
        (("search", "--time", "soon"), "--time: write"),
        (("search", "bad.npz"), "bad.npz"),
        (("search", "--out", "taken"), "taken already holds something else"),
        (("search", "--gpus", 64), "asks for 64"),
        (("train", "--arch", "resnet23"), "Did you mean 'resnet32'"),
        (("train", "--arch", "ams-a8", "--set", "architecture.width=20"), "width 20"),
        (("train", "--arch", "resnet32", "--out", "taken/notes.txt"), "is a file"),
        (("train", "--arch", "resnet32", "--plugin", "missing.py"), "missing.py"),
        (("train", "--set", "architecture.trunk=timm:resnet81"), "no model 'resnet81'"),
        (("prune", "taken"), "not a model folder"),
        (("export", "taken", "--format", "onxx"), "Did you mean 'onnx'"),
    ],
)
def test_a_mistake_exits_2_with_one_message_and_changes_nothing(run, tmp_path, arguments, message):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/notes.txt").write_text("mine")
    np.savez(tmp_path / "bad.npz", x_train=np.zeros((4, 8, 8)))
    before = sorted(tmp_path.rglob("*"))
    status, out, err = run(*arguments)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert message in err
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "command", [command.name or command.callback.__name__ for command in cli.app.registered_commands]
)
def test_help_shows_an_example(run, command):
    assert f"Example: gatenas {command}" in run(command, "--help")[1]


def test_an_interrupt_says_how_to_resume(tiny_npz, tmp_path):
    command = [sys.executable, "-m", "gatenas", "train", tiny_npz, *SMALL, "--epochs", "5000", "--out", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline().startswith("Training")
        process.terminate()
        assert process.stderr.read().strip().endswith("run the same command to resume.")
    assert process.returncode == 130
