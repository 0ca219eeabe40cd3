"""Whole searches with real Optuna. Most run on a scripted executor."""

import csv
import logging
import sqlite3
import time
from dataclasses import replace
from functools import partial

import optuna
import pytest
import torch

from gatenas.config import gather
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.model import load as load_model
from gatenas.errors import GatenasError
from gatenas.runs import records
from gatenas.runs.folder import read_summary, top_configs
from gatenas.runs.local import LocalExecutor
from gatenas.search import results
from gatenas.search.coordinator import search
from gatenas.space import plugins
from gatenas.space.cost import cost_of
from tests.search.scripted import NO_PAGE, SMALL, Scripted, phase

OWN_WEIGHTS = {"space.trunk": "timm:resnet18", "space.pretrained": "nowhere.bin"}


def choices(summary):
    return [(row["job"], row["val_metric"]) for row in summary["jobs"]]


def test_a_real_search_repeats_exactly_whatever_the_test_labels_are(run, images, tmp_path):
    settings = SMALL | {"search.trials": 3, "search.max_params": "12k", "recipe.epochs": 3}
    first = run(settings, LocalExecutor(images, "cpu"))
    relabelled = replace(images, test=replace(images.test, labels=(images.test.labels + 1) % 3))
    second = run(settings, LocalExecutor(relabelled, "cpu"), "other", relabelled)
    assert choices(first) == choices(second)
    assert first["best"]["test_accuracy"] > 0.8 > 0.2 > second["best"]["test_accuracy"]
    assert all(row["params"] <= 12_000 for row in first["jobs"])
    assert load_model(tmp_path / "run").card.metrics["latency_ms"] == first["best"]["latency_ms"] > 0
    assert (tmp_path / "run/best/model.onnx").is_file()
    assert phase(first, "final")[0]["epochs"] == 3


def test_the_default_search_is_varied_and_its_files_agree(run, tmp_path):
    summary = run({"space.attention": ["none", "se", "res2"]})
    trials = phase(summary, "explore")
    assert summary["trials"] == len({row["label"] for row in trials}) == 8
    assert len({row["architecture"]["attention"] for row in trials}) == 3
    assert [row["proposed_by"] for row in trials] == ["prior", "optuna"] * 4
    assert summary["gated"]["architecture"]["modules"] > 1
    assert summary == read_summary(tmp_path / "run")

    winner, *others = summary["finalists"]
    assert winner["winner"] and phase(summary, "final")[0]["parent"] == winner["jobs"][0]
    assert winner["mean"] > max(other["mean"] for other in others)
    (plain,) = (other for other in others if other["baseline"])
    leaders = sorted(phase(summary, "explore"), key=lambda row: -row["val_metric"])[:2]
    assert 0.5 < plain["macs"] / max(row["macs"] for row in leaders) <= 1.1
    assert summary["leaderboard"][0]["val_metric"] == pytest.approx(winner["mean"])
    assert summary["margin"]["difference"] == pytest.approx(winner["mean"] - plain["mean"])
    assert not {row["seed"] for row in trials} & {row["seed"] for row in phase(summary, "finalist")}

    with (tmp_path / "run/trials.csv").open() as file:
        assert [row["job"] for row in csv.DictReader(file)] == [row["job"] for row in summary["jobs"]]
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/run/study.db")
    assert [trial.values for trial in study.trials] == [[row["val_metric"], row["macs"]] for row in trials]

    configs = [gather(config) for config in top_configs(tmp_path / "run", 4)]
    assert len({config.architecture.identity for config in configs}) == 4
    assert configs[0].architecture.to_dict() == summary["best"]["architecture"]
    assert {config.recipe.epochs for config in configs} == {phase(summary, "final")[0]["epochs"]}
    assert {(config.recipe.sparsity, config.recipe.keep) for config in configs} == {(0, None)}
    assert choices(run({}, out="again", config=tmp_path / "run/config.yaml")) == choices(summary)


def test_a_search_stopped_again_and_again_runs_each_job_once(run, images):
    settings = SMALL | {"search.trials": 8}
    whole = run(settings, out="what? 100% whole")
    ran, summary = [], None
    while not summary:
        executor = Scripted(images, stop_at=3)
        try:
            summary = run(settings, executor)
        except KeyboardInterrupt:
            assert len(executor.jobs) == 3
        ran += [job.key for job in executor.jobs]
    assert ran == [row["job"] for row in whole["jobs"]]
    assert choices(summary) == choices(whole)


def test_a_finished_search_returns_at_once_and_a_larger_budget_extends_it(run, images):
    executor = Scripted(images, slots=3)
    first = run(SMALL | {"search.trials": 3}, executor)
    assert run(SMALL | {"search.trials": 2}, Scripted(images, stop_at=0)) == first
    grown = run(SMALL | {"search.trials": 6}, executor)
    assert grown["trials"] == 6 and grown["seconds"] > first["seconds"]
    assert phase(grown, "explore")[:3] == phase(first, "explore")
    assert len({job.key for job in executor.jobs}) == len(executor.jobs) == len(grown["jobs"])
    assert grown["best"]["val_metric"] >= first["best"]["val_metric"]


@pytest.mark.parametrize("rate", [2e8, 3e10])
def test_time_is_kept_on_slow_and_fast_devices_and_adds_up(run, images, rate):
    settings = SMALL | {"search.max_params": "200k", "space.lr": "0.01..0.1", "search.sampler": "random"}
    summary = run(settings | {"search.time": 80}, Scripted(images, rate=rate))
    assert 80 - 12 < summary["seconds"] < 80  # the script takes no time to export
    assert phase(summary, "final")[0]["seconds"] > 0.4 * 80
    assert bool(phase(summary, "promote")) == (rate > 1e10)
    if rate < 1e10:
        assert "what the budget can train" in summary["rule"]
        assert 200 - 12 < run(settings | {"search.time": 200}, Scripted(images, rate=rate))["seconds"] < 200


@pytest.mark.parametrize(("limit", "key"), [(30_000, "params"), (400_000, "macs")])
def test_limits_bind_and_are_used(run, limit, key):
    summary = run(SMALL | {f"search.max_{key}": limit, "search.trials": 6})
    assert all(limit / 3 < row[key] <= limit for row in summary["jobs"])
    assert any(row["recipe"].get("keep") == 1 and row["architecture"]["modules"] == 2 for row in summary["jobs"])


def test_finalists_are_measured_and_shrunk_to_meet_a_latency_limit(run, monkeypatch):
    def probe(network):  # `se` is slower than its work suggests, so its estimates are too low
        return cost_of(network.spec, network.shape, 3).work / 5e6 * (1.5 if network.spec.attention == "se" else 1)

    monkeypatch.setattr(CostMeter, "latency_ms", lambda _, network: probe(network))
    summary = run(SMALL | {"search.max_latency_ms": 1, "search.trials": 4, "space.modules": 1})
    assert all(0.5 < row["latency_ms"] < 1 for row in summary["finalists"])
    winner = summary["leaderboard"][0]
    tried = phase(summary, "explore")[winner["trial"]]
    assert winner["architecture"]["attention"] == "se"
    assert winner["architecture"]["width"] < tried["architecture"]["width"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search.max_params": 100}, r"meets --max-params 100\. The cheapest candidate, \w+ w2 d1, has [\d.]+k? param"),
        ({"search.time": 2}, r"too short.*Give at least \d+s"),
        ({"space.width": 20, "space.groups": 8, "space.attention": "ams"}, "width 20 does not divide into 8 groups"),
        (OWN_WEIGHTS | {"search.scratch": False}, "nowhere.bin is not a file"),
        ({"space.trunk": ["resnet", "timm:test_vit"]}, "test_vit"),
        ({"architecture.modules": [{"width": 4}, {"width": 8}]}, "a number for modules, not a list"),
        (OWN_WEIGHTS, "--scratch forbids pretrained weights"),
    ],
)
def test_what_cannot_be_done_is_refused_and_leaves_nothing(run, images, tmp_path, settings, message):
    executor = Scripted(images)
    with pytest.raises(GatenasError, match=message):
        run(settings, executor)
    assert not list(tmp_path.iterdir())
    assert len(executor.jobs) == (4 if "search.time" in settings else 0)  # those time the device


def test_an_edited_plugin_never_returns_the_old_search(run, monkeypatch):
    monkeypatch.setitem(plugins.BLOCKS, "mine", plugins.Plugin(lambda channels: torch.nn.Identity(), "1"))
    run(SMALL | {"space.attention": ["none", "mine"], "search.trials": 1})
    monkeypatch.setitem(plugins.BLOCKS, "mine", plugins.Plugin(lambda channels: torch.nn.ReLU(), "2"))
    with pytest.raises(GatenasError, match=r"plugins\.mine"):
        run(SMALL | {"space.attention": ["none", "mine"], "search.trials": 1})


def test_a_folder_with_another_space_is_refused(run):
    run(SMALL | {"search.trials": 1})
    with pytest.raises(GatenasError, match=r"space\.depth"):
        run(SMALL | {"space.depth": 3})


def test_failed_trials_are_recorded_and_never_chosen(run, images):
    summary = run(SMALL, Scripted(images, fails=lambda job: job.architecture.attention == "se"))
    failed = [row for row in summary["jobs"] if row["state"] == "failed"]
    assert {(row["phase"], row["reason"]) for row in failed} == {("explore", "it diverged")}
    assert {row["architecture"]["attention"] for row in summary["leaderboard"]} == {"none"}


def test_a_search_stops_when_its_first_trials_all_fail_alike(run, images):
    executor = Scripted(images, fails=lambda job: True)
    with pytest.raises(GatenasError, match=r"Every trial failed.*it diverged"):
        run(SMALL, executor)
    assert len(executor.jobs) == 4


def test_a_pinned_recipe_key_does_not_make_the_baseline_its_own_rival(run):
    plain = SMALL | {"space.attention": "none", "space.modules": 1, "search.max_params": "20k"}
    finalists = run(plain | {"recipe.lr": 0.05, "search.trials": 2})["finalists"]
    assert len({row["jobs"][0] for row in finalists}) == len(finalists) == 2


def test_a_search_extends_after_its_weights_were_deleted(run, tmp_path):
    run(SMALL | {"search.trials": 2})
    for path in (tmp_path / "run/jobs").glob("*.safetensors"):
        path.unlink()
    assert run(SMALL | {"search.trials": 3})["trials"] == 3


def test_a_final_training_that_collapses_is_not_delivered(run, images):
    class Collapsing(Scripted):
        def outcome(self, job):
            return replace(super().outcome(job), **{"val_metric": 0.3} if job.seed == 100 else {})

    summary = run(SMALL | {"search.trials": 2}, Collapsing(images))
    assert summary["best"]["val_metric"] > 0.7 and summary["final"]["job"] == summary["finalists"][0]["jobs"][0]


def test_the_next_finalist_stands_in_when_the_final_training_fails(run, images):
    executor = Scripted(images, fails=lambda job: job.seed == 100 and job.architecture.attention == "se")
    summary = run(SMALL | {"search.trials": 4}, executor)
    assert (
        summary["best"]["architecture"]["attention"] == summary["finalists"][0]["architecture"]["attention"] == "none"
    )


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid", "gp", "nsga2"])
def test_every_sampler_proposes_distinct_trials_quietly(run, sampler, capfd, recwarn):
    settings = SMALL | {"space.lr": {"low": 0.01, "high": 0.1, "log": True}, "search.max_params": "20k"}
    trials = 7 if sampler == "gp" else 10
    summary = run(settings | {"search.sampler": sampler, "search.trials": trials})
    assert len({(row["label"], row["recipe"]["lr"]) for row in phase(summary, "explore")}) == trials
    assert capfd.readouterr().err == ""
    assert not [warning for warning in recwarn if "optuna" in f"{warning.filename} {warning.category}"]


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
def test_a_small_space_is_exhausted_and_pins_hold(run, sampler):
    pins = {"architecture.width": 4, "architecture.depth": 1, "architecture.attention": "se", "recipe.flip": True}
    summary = run(SMALL | pins | {"search.sampler": sampler, "search.trials": 50})
    assert sorted(row["label"] for row in phase(summary, "explore")) == ["resnet w4 d1 se", "resnet w4 d1 se x2"]
    assert summary["augmentation"]["flip"] and summary["best"]["architecture"]["attention"] == "se"


@pytest.mark.parametrize(("harm", "flip"), [(0.01, True), (0.25, False)])
def test_validation_decides_on_mirroring(run, images, harm, flip):
    executor = Scripted(images, harm=harm)
    summary = run(SMALL | {"search.trials": 2, "recipe.epochs": 30}, executor)
    assert (summary["augmentation"]["flip"], summary["augmentation"]["crop"]) == (flip, True)
    assert (executor.jobs[-1].recipe.flip, executor.jobs[-1].recipe.crop) == (flip, "shift")


@pytest.mark.parametrize(
    "name", ["study.db", "summary.json", "trials.csv", "best/model.yaml", "best/weights.safetensors"]
)
@pytest.mark.parametrize("cut", [False, True])
def test_a_lost_file_is_made_again_without_training(run, images, tmp_path, name, cut):
    settings, path = SMALL | {"search.trials": 2}, tmp_path / "run" / name
    first = run(settings)
    path.write_bytes(path.read_bytes()[:200]) if cut else path.unlink()
    again = run(settings, Scripted(images, stop_at=0))
    assert (choices(again), again["best"]) == (choices(first), first["best"])
    assert path.is_file() and load_model(tmp_path / "run").card.metrics["val_metric"] == first["best"]["val_metric"]


def test_a_search_goes_on_while_its_study_and_its_table_cannot_be_written(run, tmp_path, monkeypatch, caplog):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    def open_elsewhere(*_):
        raise PermissionError

    monkeypatch.setattr(
        optuna.Study,
        "tell",
        lambda study, *args, real=optuna.Study.tell, **options: (
            full if study.study_name == "gatenas" else partial(real, **options)
        )(study, *args),
    )
    monkeypatch.setattr(records, "write", open_elsewhere)
    with caplog.at_level(logging.INFO, "gatenas"):
        summary = run(SMALL | {"search.trials": 4})
    assert [sum(name in line for line in caplog.messages) for name in ("study.db", "trials.csv")] == [1, 1]
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/run/study.db")
    assert [trial.values[0] for trial in study.trials] == [row["val_metric"] for row in phase(summary, "explore")]


def test_the_earlier_model_stays_until_the_new_one_has_been_exported(run, images, tmp_path, monkeypatch):
    first = run(SMALL | {"search.trials": 1, "recipe.epochs": 1})

    def failing(model, images, folder, meter, device):
        model.save(folder)
        raise GatenasError("The export failed.")

    monkeypatch.setattr(results, "deliver", failing)
    config = gather(overrides=SMALL | {"search.trials": 6, "recipe.epochs": 1, "search.scratch": True})
    with pytest.raises(GatenasError, match="still holds the earlier model"):
        search(config, images, Scripted(images), tmp_path / "run", time.monotonic(), NO_PAGE)
    assert read_summary(tmp_path / "run")["best"] == first["best"] == load_model(tmp_path / "run").summary()
