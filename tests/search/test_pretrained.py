"""Searches that screen pretrained trunks. Random weights stand in for the hub's, and serve on these patterns."""

import csv
import logging

import pytest
import torch

import gatenas
from gatenas.deploy.inference import as_input
from gatenas.deploy.model import load
from gatenas.runs.local import LocalExecutor
from gatenas.search import constants, default_space, results
from gatenas.search.rungs import screen
from gatenas.space import pretrained
from gatenas.space.cost import measure
from tests.search.conftest import save_only
from tests.search.scripted import SMALL, Scripted, phase

TRUNKS = ("mobilenetv3_small_050", "lcnet_050")
QUICK = {"space.image_size": [32, 48], "search.trials": 4, "recipe.epochs": 1}


@pytest.fixture
def hub(timm_weights, monkeypatch):
    """Two trunks are at hand. A third would have to be downloaded, and the hub is out of reach."""

    def unreachable(repository):
        raise pretrained.HubUnreachable("no network")

    names = [f"timm:{name}" for name in (TRUNKS[0], "tinynet_e", TRUNKS[1])]
    monkeypatch.setattr(default_space, "PRETRAINED", tuple(names))
    monkeypatch.setattr(pretrained, "_hub", unreachable)
    monkeypatch.setattr(pretrained, "SUPPLIED", {(f"timm:{name}", True): timm_weights(name) for name in TRUNKS})


@pytest.fixture
def real(run, images, hub, monkeypatch):
    monkeypatch.setattr(results, "deliver", save_only)
    return lambda settings: run(settings, LocalExecutor(images, "cpu"), scratch=False)


def test_grey_and_tiny_images_are_screened_and_trials_start_from_the_probes(real, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "gatenas"):
        summary = real(QUICK)
    assert any("the weights of 1 more could not be downloaded" in line for line in caplog.messages)
    assert summary["screened"] == len({str(row["architecture"]) for row in summary["screen"]}) >= 100
    assert {row["proposed_by"] for row in summary["screen"]} == {"optuna", "prior"}
    assert any(isinstance(row["architecture"]["modules"], list) for row in summary["screen"])

    trials = phase(summary, "explore")
    assert 2 * sum(row["proposed_by"] == "optuna" for row in trials) >= len(trials)
    assert trials[0]["parent"] and trials[0]["val_metric"] > 0.8, "a few steps suffice only from the probe's head"
    assert any(row["architecture"].get("trunk") == "resnet" for row in trials), "training from scratch is measured"
    baseline = next(row for row in summary["finalists"] if row["baseline"])["architecture"]
    assert baseline["trunk"].startswith("timm:") and not (baseline.get("taps") or baseline.get("stages"))
    assert all(one["source"].startswith("huggingface.co/timm/") and one["licence"] for one in summary["pretrained"])
    assert summary["pretrained"] and summary["best"]["test_accuracy"] > 0.8
    with (tmp_path / "run/trials.csv").open() as file:
        assert sum(row["phase"] == "screen" for row in csv.DictReader(file)) == summary["screened"]


def screened_trunks(summary):
    return [row["architecture"]["trunk"] for row in summary["screen"] if "trunk" in row["architecture"]]


def test_a_short_screen_leaves_out_the_last_trunks_and_says_so(real, monkeypatch, caplog):
    monkeypatch.setattr(screen, "WIDE_SHARE", 0)
    with caplog.at_level(logging.INFO, "gatenas"):
        summary = real(QUICK | {"search.trials": 1, "space.modules": 1})
    assert set(screened_trunks(summary)) == {f"timm:{TRUNKS[0]}"}
    assert "The budget allows screening only the first 1 of 2 pretrained trunks." in caplog.messages


@pytest.mark.parametrize("poor", TRUNKS)
def test_a_trunk_that_gains_little_from_fine_tuning_needs_a_better_probe(real, monkeypatch, poor):
    monkeypatch.setattr(constants, "ERROR_FACTORS", {poor: 1000})
    monkeypatch.setattr(screen, "CANDIDATES", 20)
    best, *others = screened_trunks(summary := real(QUICK | {"search.trials": 1, "space.modules": 1}))
    assert best != f"timm:{poor}" and f"timm:{poor}" in others
    assert (summary["best"]["architecture"]["trunk"], summary["finalists"][0]["error_factor"]) == (best, 1)


def test_a_network_over_the_limit_is_cut_to_it(real, tmp_path):
    only = {"space.trunk": f"timm:{TRUNKS[1]}", "space.stages": 4, "space.image_size": 32, "space.modules": 1}
    summary = real(only | {"search.max_params": "40k", "search.trials": 2, "recipe.epochs": 2})
    assert not any(row["fits"] for row in summary["screen"] if row["architecture"].get("stages") == 4)
    cut = next(row for row in phase(summary, "explore") if row["architecture"].get("layout"))
    assert 30_000 < cut["params"] <= 40_000
    as_cut = summary["pruning"]["curve"][-1]["val_metric"]
    assert min(cut["val_metric"], summary["best"]["val_metric"]) >= as_cut - 0.05, "a short run must not undo it"
    assert summary["removed"]["channels"] == summary["pruning"]["removed"]["channels"] > 0
    assert measure(load(tmp_path / "run").network).params == summary["best"]["params"] == cut["params"]


def test_offline_it_trains_from_scratch_and_says_so(run, images, hub, monkeypatch, caplog):
    monkeypatch.setattr(pretrained, "SUPPLIED", {})
    with caplog.at_level(logging.INFO, "gatenas"):
        summary = run({"search.trials": 2}, Scripted(images), scratch=False)
    assert "Training from scratch, since the pretrained weights could not be downloaded." in caplog.messages
    assert (summary["screened"], summary["pretrained"]) == (0, [])


def test_scratch_and_the_sample_ask_for_no_weights(run, images, hub):
    assert run({"search.trials": 2}, scratch=True)["screened"] == 0
    sample = gatenas.data.loading.load(None)
    space = default_space.search_space(gatenas.config.gather(), sample, on_gpu=False)
    assert not default_space.pretrained_trunks(space)


def test_pairs_are_screened_as_cascades_under_a_mean_cost(real, monkeypatch):
    monkeypatch.setattr(screen, "CANDIDATES", 30)
    summary = real(QUICK | {"search.max_macs": "1M", "search.early_exit": True, "search.trials": 2})
    pairs = [row for row in summary["screen"] if isinstance(row["architecture"]["modules"], list)]
    assert pairs and all(row["macs"] <= 1e6 for row in pairs)
    assert summary["best"].get("mean_macs", summary["best"]["macs"]) <= 1e6


def test_a_cascade_meets_the_limit_on_average_though_not_at_worst(real, images, tmp_path):
    settings = SMALL | {"architecture.modules": 2, "search.max_macs": "160k", "search.early_exit": True}
    best = real(settings | {"search.trials": 1, "recipe.epochs": 3})["best"]
    assert best["mean_macs"] <= 160_000 < best["macs"]
    with torch.no_grad():
        answers = load(tmp_path / "run").network(as_input(images.test.take(slice(None)))).argmax(1).numpy()
    assert (answers == images.test.labels).mean() == pytest.approx(best["test_accuracy"]) and best["early_exit"]
