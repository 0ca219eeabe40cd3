import csv
import itertools
import json
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import gatenas
from gatenas.cli import app
from gatenas.errors import GatenasError
from gatenas.experiments.design import Design, resized
from gatenas.runs.job_pool import JobPool
from gatenas.space import plugins
from gatenas.space.choices import Space
from gatenas.space.cost import cost_of

AXES = {
    "attention": ["none", "se", "res2", "ams", "dams", "mams"],
    "groups": [2, 4],
    "structure": ["A", "B"],
    "modules": [1, 2, 3],
}
TINY = {"width": 4, "stages": 2, "attention": ["none", "se"], "modules": [1, 2], "epochs": 0.5}


@pytest.fixture(scope="module")
def design():
    return Design(Space.parse(AXES))


@pytest.fixture
def survey(tiny_npz, tmp_path):
    def run(space=TINY, data=tiny_npz, **options):
        return gatenas.run_search(data, survey=True, config={"space": space}, device="cpu", out=tmp_path, **options)

    return run


@pytest.fixture
def seeds_trained(monkeypatch):
    seeds, add = [], JobPool.add
    monkeypatch.setattr(JobPool, "add", lambda pool, job, saved: seeds.append(job.seed) or add(pool, job, saved))
    return seeds


def test_the_design_is_balanced_wherever_it_stops(design):
    counts = Counter()
    for trials, point in enumerate(itertools.islice(design.sequence(), 60), 1):
        counts.update(point.items())
        for key, values in AXES.items():
            used = [counts[key, value] for value in values]
            assert max(used) - min(used) <= 1
            assert trials < 12 or min(used) >= 2


def test_effects_are_recovered_and_idle_values_are_rarely_significant(design):
    rng, labels = np.random.default_rng(0), np.zeros(1000, int)
    points, truth = list(itertools.islice(design.sequence(), 24)), {("attention", "se"): 0.08, ("modules", 3): -0.06}
    accuracies = np.array([0.8 + sum(truth.get(item, 0) for item in point.items()) for point in points])
    found = []
    for _ in range(100):
        wrong = rng.random((24, 1000)) > (accuracies + rng.normal(0, 0.01, 24))[:, None]
        found += design.effects(points, list(wrong.astype(int)), labels, "accuracy")
    for key, value in design.terms:
        rows, true = [row for row in found if (row["key"], row["value"]) == (key, value)], truth.get((key, value), 0)
        assert np.mean([row["effect"] for row in rows]) == pytest.approx(true, abs=0.005)
        assert np.mean([row["low"] <= true <= row["high"] for row in rows]) >= 0.92
        assert not true or np.mean([row["low"] > 0 or row["high"] < 0 for row in rows]) >= 0.9


@pytest.mark.parametrize("trials", [0, 1, 5])
def test_too_few_trials_give_no_effects(design, trials):
    points = list(itertools.islice(design.sequence(), trials))
    effects = design.effects(points, [[0, 1]] * trials, [0, 0], "accuracy")
    assert {row["effect"] for row in effects if row["value"] != row["reference"]} == {None}


@pytest.mark.parametrize(
    "keys", [{"attention": "se", "modules": 3}, {"attention": "dams", "structure": "B", "groups": 4, "modules": 2}]
)
def test_networks_are_brought_to_one_size(keys):
    def params(spec):
        return cost_of(spec, (1, 12, 12), 3).params

    assert params(resized({"width": 12, "depth": 1} | keys, 44_000, params)) == pytest.approx(44_000, rel=0.05)


class Ramp(nn.Module):
    """Tells a convolutional network where it is, from left to right."""

    def forward(self, x):
        return x * torch.linspace(-2, 4, x.shape[3])


def test_a_useful_block_is_told_from_a_useless_one(survey, monkeypatch, tmp_path):
    """The class is the side on which a dot lies, too far from the border for convolutions to tell."""
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    pixels = rng.integers(0, 20, (400, 8, 48, 1), np.uint8)
    pixels[np.arange(400), 3:5, 14 + 16 * labels + rng.integers(0, 4, 400)] = 255
    monkeypatch.setitem(plugins.BLOCKS, "ramp", plugins.Plugin(lambda channels: Ramp(), "1"))
    monkeypatch.setitem(plugins.BLOCKS, "idle", plugins.Plugin(lambda channels: nn.Identity(), "1"))
    space = {"trunk": "plain", "attention": ["none", "ramp", "idle"], "structure": "A", "modules": 1, "epochs": 3}
    result = survey(TINY | space, (pixels, labels), trials=9)
    none, ramp, idle = result.effects
    assert [row["trials"] for row in result.effects] == [3, 3, 3]
    assert (none["effect"], ramp["value"], ramp["reference"]) == (0, "ramp", "none")
    assert ramp["low"] > 0
    assert idle["low"] < 0 < idle["high"] < ramp["effect"]
    for text in (result._repr_html_(), (tmp_path / "report.html").read_text()):
        assert "Significantly better: attention=ramp" in text
        assert "9 trials of 3 epochs each" in text
    assert not (tmp_path / "best").exists()


def test_it_resumes_extends_and_trains_nothing_twice(survey, seeds_trained, monkeypatch, tmp_path):
    def stop_at_the_third(pool, job, saved, add=JobPool.add):
        if job.seed == 2:
            raise KeyboardInterrupt
        add(pool, job, saved)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(JobPool, "add", stop_at_the_third)
        survey(trials=4)
    assert "The same command resumes it" in gatenas.inspect(tmp_path)._repr_html_()
    first = survey(trials=4)
    assert survey(trials=4).effects == first.effects
    more = survey(trials=6)
    assert (more.trials, more.jobs[:4], seeds_trained) == (6, first.jobs, list(range(6)))
    with (tmp_path / "trials.csv").open() as file:
        assert Counter(row["attention"] for row in csv.DictReader(file)) == {"none": 3, "se": 3}
    (tmp_path / "report.html").unlink()
    gatenas.report(tmp_path)
    assert "6 trials of 0.5 epochs each" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", ["summary.json", "plan.json", "trials.csv"])
def test_a_damaged_file_is_rebuilt_without_training(survey, seeds_trained, tmp_path, name):
    before = survey(trials=2)
    (tmp_path / name).write_text('{"a')
    assert (survey(trials=2).jobs, seeds_trained) == (before.jobs, [0, 1])
    assert (tmp_path / name).read_text() != '{"a'


def test_a_time_budget_sets_the_length_of_trials(survey):
    untimed = {key: value for key, value in TINY.items() if key != "epochs"}
    result = survey(untimed, time=0.1)
    assert (result.trials, result.state) == (1, "finished")
    assert result.epochs < 1


def test_the_command_prints_json(tiny_npz, tmp_path):
    arguments = ["search", str(tiny_npz), "--survey", "--trials", "1", "--max-params", "9k", "--out", str(tmp_path)]
    result = json.loads(CliRunner().invoke(app, [*arguments, "--set", "recipe.epochs=0.2", "--json"]).stdout)
    assert [(row["key"], row["value"]) for row in result["effects"]][:13] == [
        (key, value) for key, values in AXES.items() for value in values
    ]
    assert result["effects"][0].keys() >= {"key", "value", "trials", "effect", "low", "high"}
    assert result["jobs"][0]["params"] == pytest.approx(9000, rel=0.1)


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (TINY, {"max_latency_ms": 5}, "takes no --max-latency-ms"),
        (TINY, {"sampler": "grid"}, "takes no --sampler"),
        (TINY, {"latency_command": "true"}, "takes no --latency-command"),
        (TINY, {"max_params": "9k", "max_macs": "1M"}, "not both"),
        (TINY | {"width": [4, 8]}, {"max_params": "9k"}, "cannot meet a size"),
        ({"attention": "none", "modules": 1}, {}, "two values or more"),
    ],
)
def test_what_cannot_be_surveyed_is_refused(survey, tmp_path, space, options, message):
    with pytest.raises(GatenasError, match=message):
        survey(space, **options)
    assert not list(tmp_path.iterdir())
