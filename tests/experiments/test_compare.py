import json
import statistics
from dataclasses import asdict

import pytest
import torch
import yaml
from torch import nn

import gatenas
from gatenas.data.loading import load
from gatenas.errors import GatenasError
from gatenas.experiments import compare as ablation
from gatenas.experiments.arms import make_arms, shared_recipes
from gatenas.reports.layouts.comparison import margin_sentence
from gatenas.runs.job_pool import JobPool
from gatenas.space import plugins
from gatenas.stats import Margin

TINY = {"architecture": {"width": 4, "depth": 1, "stages": 2}, "recipe": {"epochs": 1}}
BALANCED = {"metric": "balanced_accuracy"}


@pytest.fixture
def trained(monkeypatch):
    """Collects the width and seed of each job that starts."""
    started, add = [], JobPool.add
    monkeypatch.setattr(
        JobPool,
        "add",
        lambda pool, job, saved: started.append((job.architecture.width, job.seed)) or add(pool, job, saved),
    )
    return started


@pytest.fixture
def compare(tiny_npz, tmp_path):
    def run(vary, seeds=1, data=tiny_npz, **options):
        return gatenas.compare(data, vary=vary, seeds=seeds, config=TINY, device="cpu", out=tmp_path, **options)

    return run


@pytest.fixture(scope="module")
def images(tiny_npz):
    return load(tiny_npz)


def test_vary_makes_an_arm_for_each_value_of_each_architecture():
    assert {name: arm.recipe.lr for name, arm in make_arms([], "recipe.lr=1e-3, 0.1").items()} == {
        "lr=1e-3": 0.001,
        "lr=0.1": 0.1,
    }
    arms = make_arms(["ams-a4", "dams-a4"], "architecture.groups=2,8", overrides=["architecture.groups=4"])
    assert {name: arm.architecture.label for name, arm in arms.items()} == {
        "ams-a4 groups=2": "resnet w16 d5 ams-A2",
        "ams-a4 groups=8": "resnet w16 d5 ams-A8",
        "dams-a4 groups=2": "resnet w16 d5 dams-A2",
        "dams-a4 groups=8": "resnet w16 d5 dams-A8",
    }


def test_the_first_arm_of_each_kind_sets_the_recipe(tmp_path):
    paths = [tmp_path / folder / "1.yaml" for folder in "ab"]
    for path, width, rate in zip(paths, (8, 16), (0.5, 0.25), strict=True):
        path.parent.mkdir()
        path.write_text(yaml.dump({"architecture": {"width": width}, "recipe": {"lr": rate}, "seed": width}))
    arms = make_arms([*paths, "resnet18"], flags={"recipe.epochs": 2})
    found = {name: (arm.recipe.lr, arm.recipe.epochs, arm.seed) for name, arm in arms.items()}
    assert found == {"1": (0.5, 2, 8), "1 (2)": (0.5, 2, 8), "resnet18": (None, 2, 8)}


def test_arms_share_the_batch_that_suits_the_largest(images):
    arms = make_arms([{"width": 4}, {"width": 4, "image_size": 512}], flags={"recipe.epochs": 200})
    first, second = shared_recipes(arms, images, on_gpu=False).values()
    assert first == second
    assert first.batch_size == 16


@pytest.mark.parametrize(
    ("archs", "vary", "message"),
    [
        (["resnet32"], None, "needs at least two networks"),
        (["resnet32", "resnet32"], None, "one network"),
        (["resnet32"], "architecture.groups=2,4", "'groups=2' and 'groups=4' are one network"),
        ([{"trunk": "timm:resnet18"}], "architecture.dropout=0,0.2", "one network"),
        (["resnet32"], "recipe.sparsity=0,0.01", "one network"),
        ([], "architecture.grops=2,4", "Did you mean 'groups'"),
        ([], "seed=1,2", "architecture or recipe key"),
        ([], "recipe.lr", "architecture or recipe key"),
        ([], "recipe.metric=accuracy,balanced_accuracy", "one metric"),
    ],
)
def test_a_comparison_that_would_show_nothing_is_refused(archs, vary, message):
    with pytest.raises(GatenasError, match=message):
        make_arms(archs, vary)


def test_the_summary_pairs_each_arm_with_the_first(compare, tmp_path):
    summary = compare("recipe.lr=1e-6,0.05", 3)
    assert json.loads((tmp_path / "summary.json").read_text()) == json.loads(json.dumps(summary))
    assert (summary["kind"], summary["metric"], summary["seeds"]) == ("compare", "accuracy", [0, 1, 2])
    idle, trained = summary["arms"]
    for split in ("val", "test"):
        assert idle[split]["difference"] is None
        assert trained[split]["std"] == statistics.stdev(trained[split]["values"])
        assert trained[split]["difference"] == pytest.approx(trained[split]["mean"] - idle[split]["mean"])
        assert trained[split]["difference"] > 0.2
    assert [curve[-1]["val_metric"] for curve in trained["curves"]] == trained["val"]["values"]


def test_more_seeds_and_arms_run_and_score_only_what_is_new(compare, trained, monkeypatch):
    before = compare("architecture.width=4,6", 1)
    scored, predict = [], ablation.predict
    monkeypatch.setattr(ablation, "predict", lambda *given: scored.append(given) or predict(*given))
    after = compare("architecture.width=4,6,8", 2)
    assert trained[2:] == [(8, 0), (4, 1), (6, 1), (8, 1)]
    assert len(scored) == 4
    assert after["arms"][1]["test"]["values"][:1] == before["arms"][1]["test"]["values"]


def test_other_data_is_refused(compare, patterns):
    compare("architecture.width=4,6")
    with pytest.raises(GatenasError, match="other data"):
        compare("architecture.width=4,6", data=patterns(90, 5))


def test_a_failed_arm_is_reported_and_the_rest_stand(compare, monkeypatch):
    monkeypatch.setitem(plugins.BLOCKS, "narrow", plugins.Plugin(lambda channels: nn.Conv2d(1, 1, 1), "1"))
    sound, failed = compare("architecture.attention=none,narrow")["arms"]
    assert (sound["failed"], len(failed["failed"])) == ([], 1)
    assert (failed["val"]["values"], failed["test"]["mean"]) == ([None], None)
    assert failed["words"] == "attention=narrow failed on every seed."


def test_arms_of_both_kinds_share_one_metric(images):
    arms = make_arms([{"width": 4}, {"architecture": {"trunk": "timm:resnet18"}, "recipe": BALANCED}])
    assert [recipe.metric for recipe in shared_recipes(arms, images, False).values()] == ["balanced_accuracy"] * 2


def test_a_setting_that_changes_no_weight_is_named(compare):
    assert "exactly the weights of drop_factor=0.1" in compare("recipe.drop_factor=0.1,0.5")["arms"][1]["words"]


def test_one_seed_gives_an_interval_that_allows_for_the_other_arms(compare):
    scores = compare("architecture.width=4,6,8")["arms"][1]["val"]
    assert (scores["seeds"], scores["candidates"]) == (1, 2)
    assert -1 <= scores["low"] < scores["difference"] < scores["high"] <= 1


@pytest.mark.parametrize("damage", [b"", b'{"a', b"[1]", b'{"a": 1}', b"\xff"])
def test_damaged_files_are_rebuilt_without_training(compare, trained, tmp_path, damage):
    before, names = compare("architecture.width=4,6"), ("tests.json", "test-predictions.json")
    stored = [(tmp_path / name).read_bytes() for name in names]
    for name in (*names, "summary.json"):
        (tmp_path / name).write_bytes(damage)
    assert compare("architecture.width=4,6")["arms"] == before["arms"] == gatenas.inspect(tmp_path)["arms"]
    assert [(tmp_path / name).read_bytes() for name in names] == stored
    assert len(trained) == 2


def test_outcomes_of_format_1_are_compared_without_their_predictions(compare, trained, tmp_path):
    paired = compare("recipe.lr=0.01,0.02", 2)["arms"][1]["val"]
    for path in (tmp_path / "jobs").glob("*.json"):
        record = json.loads(path.read_text())
        del record["outcome"]["predictions"], record["outcome"]["confidences"]
        path.write_text(json.dumps(record))
    unpaired = compare("recipe.lr=0.01,0.02", 2)["arms"][1]["val"]
    assert (len(trained), unpaired["values"]) == (4, paired["values"])
    assert unpaired["low"] < unpaired["difference"] < unpaired["high"]


def test_test_images_are_scored_on_the_device_that_trained(compare, monkeypatch):
    devices, probabilities = [], ablation.probabilities
    monkeypatch.setattr(ablation, "probabilities", lambda *given: devices.append(given[2]) or probabilities(*given))
    compare("architecture.width=4,6", eager=True)
    assert devices == [torch.device("cpu")] * 2


@pytest.mark.parametrize(
    ("margin", "words"),
    [
        (
            asdict(Margin(0.06, 0.0352, 0.0848, 3, 1500)),
            "b is 6.00 points above a on 1,500 validation images: significant "
            "(95% confidence interval +3.52 to +8.48; 3 seeds).",
        ),
        (
            asdict(Margin(-0.01, -0.04, 0.02, 1, 200, 6)),
            "b is 1.00 points below a on 200 validation images: not significant "
            "(95% confidence interval -4.00 to +2.00; 1 seed; corrected for 6 comparisons).",
        ),
        ({"difference": 0.0, "low": None, "high": None}, "b is level with a on validation images: too few seeds"),
        ({"difference": -0.25, "low": -3.42, "high": 2.92, "seeds": 2}, "interval -100.00 to +100.00"),
        ({"difference": 0.49, "low": 0.4, "high": 0.58, "seeds": 2}, "2 seeds; other images could differ"),
    ],
)
def test_a_margin_is_worded_result_first(margin, words):
    assert words in margin_sentence(margin, "b", "a")
