import copy
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from gatenas.data.images import Split
from gatenas.data.loading import load as load_images
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.inference import collect_votes
from gatenas.deploy.model import Model, load, pack
from gatenas.errors import GatenasError
from gatenas.gates.early_exit import calibrate
from gatenas.gates.module_ranking import ModuleRanking
from gatenas.pruning.journal import Journal
from gatenas.pruning.options import PruneOptions
from gatenas.pruning.pruner import prune_model
from gatenas.pruning.recovery import SourceModel
from gatenas.runs.ledger import run_jobs
from gatenas.runs.local import LocalExecutor
from gatenas.space.gate import Votes, above
from gatenas.space.limits import Limits
from gatenas.space.network import build
from gatenas.space.recipe import Recipe
from gatenas.space.spec import Architecture
from gatenas.trainers.defaults import resolve
from gatenas.trainers.finish import to_model
from gatenas.trainers.job import Job, Outcome

SPEC = Architecture(width=4, depth=1, stages=2, modules=3)


@pytest.fixture(autouse=True)
def a_millisecond_a_module(monkeypatch):
    monkeypatch.setattr(CostMeter, "latency_ms", lambda _, network: float(network.spec.modules))


@pytest.fixture(scope="module")
def images(tiny_npz):
    return load_images(tiny_npz)


@pytest.fixture(scope="module")
def executor(images):
    return LocalExecutor(images, "cpu")


@pytest.fixture(scope="module")
def trained(images, executor):
    job = Job(SPEC, resolve(Recipe(epochs=8, module_loss="equal"), SPEC, images, False), 0, keep_weights=True)
    model = to_model(job, run_jobs(executor, [job])[0], images)
    assert model.card.metrics["val_accuracy"] > 0.95
    return model


@pytest.fixture
def prune(images, executor, tmp_path_factory):
    def run(model, images=images, **options):
        (rules := PruneOptions(**options)).check(model.card.architecture)
        journal = Journal(tmp_path_factory.mktemp("journal"))
        return prune_model(SourceModel(model, images, executor, rules, CostMeter(rules.limits), journal, 0.0))

    return run


@torch.no_grad()
def altered(model, gates, biases=()):
    """Return a copy with fixed gates, in which each of `biases` pushes a module's answers towards the first class."""
    network = copy.deepcopy(model.network)
    for branch, gate in zip(network.branches, gates, strict=True):
        branch.gate[2].weight.zero_()
        branch.gate[2].bias.fill_(gate)
    for branch, bias in zip(network.branches, biases, strict=False):
        branch.head.bias[0] += bias
    return Model(model.card, network)


@pytest.fixture
def entangled(trained):
    """A model whose strongest module errs unless the second cancels it."""
    return altered(trained, [0.02, 0.01, -1], [3, -3])


def test_a_planted_useless_module_is_the_one_removed(trained, images, executor, prune):
    network = copy.deepcopy(trained.network)
    blind = network.branches[1]
    blind.trunks[0][0].register_forward_pre_hook(lambda _, inputs: inputs[0].roll(1, 0))  # it sees the wrong image
    job = Job(SPEC, trained.card.recipe.changed(module_loss="share"), 0, keep_weights=True, start=network)
    network.load_state_dict(to_model(job, run_jobs(executor, [job])[0], images).network.state_dict())
    smaller, record = prune(Model(trained.card, network), keep=2)
    assert [row["kept"] for row in record["modules"]] == [True, False, True]
    assert sorted(smaller.card.origins) == [0, 2] and smaller.card.metrics["val_accuracy"] > 0.95


def test_without_a_gate_validation_ranks_the_modules(trained, prune):
    spec = SPEC.changed(gate="none")
    network = build(spec, trained.card.shape, 3).eval()
    network.load_state_dict(altered(trained, [0, 0, 0], [50]).network.state_dict(), strict=False)
    model = Model(trained.card.changed(architecture=spec.to_dict()), network)
    smaller, record = prune(model, keep=2)
    assert sorted(smaller.card.origins) == [1, 2] and {row["alpha"] for row in record["tradeoff"]} == {None}
    smaller, record = prune(model)
    assert smaller is None and "equal gates" in record["words"]


def test_the_models_alpha_is_the_default_and_the_tradeoff_is_true(trained, prune, tmp_path):
    model = altered(trained, [-5, 0, 1])
    before = pack(model.network.state_dict())
    smaller, record = prune(model)
    assert smaller.card.origins == (2, 1) and pack(model.network.state_dict()) == before
    mean_w = torch.tensor([-5.0, 0, 1]).sigmoid()
    assert [row["mean_w"] for row in record["modules"]] == pytest.approx(mean_w.tolist())
    scores = [row["score"] for row in record["modules"]]
    assert scores == pytest.approx((mean_w / mean_w.max()).tolist(), rel=1e-4)
    assert [len(above(scores, row["alpha"])) for row in record["tradeoff"]] == [1, 2, 3]
    assert all(record["tradeoff"][1][key] == smaller.card.metrics[key] for key in ("params", "macs"))
    smaller.save(tmp_path)
    assert load(tmp_path).card.history["pruning"] == record == json.loads(json.dumps(record))


def test_a_pruned_model_prunes_again(trained, prune, tmp_path):
    prune(altered(trained, [-5, 0, 1]), keep=2, early_exit=True)[0].save(tmp_path)
    smallest, record = prune(load(tmp_path), alpha=1)
    assert smallest.card.origins == (2,) and smallest.card.early_exit is None
    assert {row["module"]: row["kept"] for row in record["modules"]} == {1: False, 2: True}
    assert "no longer applies" in record["words"]


def test_distilling_recovers_a_costly_cut(entangled, prune):
    smaller, record = prune(entangled, keep=1)
    recovery = record["recovery"]
    assert recovery["method"] == "distil" and recovery["used"]
    assert record["tradeoff"][0]["val_metric"] == recovery["before"] < recovery["after"]
    assert smaller.card.metrics["val_metric"] == pytest.approx(recovery["after"])


@pytest.mark.parametrize("outcome", [Outcome(val_metric=0.1, weights=b"unused"), Outcome(error="diverged")])
def test_max_drop_holds_when_recovery_does_not_help(entangled, prune, monkeypatch, outcome):
    monkeypatch.setattr(Journal, "run", lambda *_: outcome)
    smaller, record = prune(entangled, max_drop=2)
    assert smaller.card.origins == (0, 1)
    assert smaller.card.metrics["val_metric"] >= record["tradeoff"][-1]["val_metric"] - 0.02
    smaller, record = prune(entangled, keep=1)
    assert pack(smaller.network.state_dict()) == pack(entangled.network.keep([0]).state_dict())


def test_max_drop_counts_on_recovery(entangled, prune):
    recovery = prune(entangled, keep=1)[1]["recovery"]
    smaller, record = prune(entangled, max_drop=100 * (1 - recovery["after"]))
    assert smaller.card.origins == (0,) and record["recovery"]["after"] == recovery["after"]


def test_retraining_starts_afresh(trained, prune, monkeypatch):
    jobs = []
    monkeypatch.setattr(Journal, "run", lambda _, executor, job, __: jobs.append(job) or run_jobs(executor, [job])[0])
    smaller, record = prune(trained, keep=1, retrain=True)
    assert [(job.start, job.teacher, job.recipe.epochs) for job in jobs] == [(None, None, 8)]
    assert record["recovery"]["method"] == "retrain" and record["recovery"]["used"]
    assert smaller.card.metrics["val_metric"] == pytest.approx(record["recovery"]["after"])


def test_limits_keep_the_most_that_fit(trained, prune):
    params, macs = (trained.card.metrics[key] for key in ("params", "macs"))
    for limits, kept in [({"max_params": params - 1}, 2), ({"max_macs": macs // 2}, 1), ({"max_latency_ms": 2}, 2)]:
        assert prune(trained, limits=Limits(**limits))[0].card.architecture.modules == kept
    with pytest.raises(GatenasError, match="--max-params cannot be met"):
        prune(trained, limits=Limits(max_params=10))


@pytest.mark.parametrize(
    ("options", "why"),
    [({}, "not under alpha 0.1"), ({"keep": 5}, "only 3 modules"), ({"limits": Limits(max_params="1M")}, "already")],
)
def test_when_nothing_can_go_it_says_why(trained, prune, options, why):
    smaller, record = prune(altered(trained, [0, 0.1, 0.2]), **options)
    assert smaller is None and why in record["words"] and len(record["tradeoff"]) == 3


def test_early_exit_is_calibrated_as_it_runs_and_never_on_test_images(trained, images, prune):
    model = altered(trained, [0.02, 0.01, 0], [3, -5, 2])
    quick, record = prune(model, early_exit=True)
    chosen = next(point for point in record["exits"] if point["threshold"] == quick.card.early_exit.threshold)
    figures = quick.card.metrics
    assert (figures["val_metric"], figures["mean_macs"]) == pytest.approx((chosen["val_metric"], chosen["mean_macs"]))
    assert figures["val_metric"] >= record["tradeoff"][-1]["val_metric"] - 0.002
    assert figures["mean_macs"] < figures["macs"] == trained.card.metrics["macs"]
    expected = collect_votes(model.network, images.val, list(quick.card.origins)).logits
    torch.testing.assert_close(collect_votes(quick.network, images.val).logits, expected)
    assert prune(model, replace(images, test=None), early_exit=True)[1] == record


@pytest.mark.parametrize(("max_drop", "threshold", "modules_run"), [(0, 0.61, 1.25), (25, 0, 1)])
def test_a_worked_threshold(max_drop, threshold, modules_run):
    # The first module is right on three images, and wrong and 60.5% sure on the fourth. The second mends only that.
    first = torch.tensor([[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.395, 0.605]]).log()
    second = torch.tensor([[0.45, 0.55]] * 3 + [[0.99, 0.01]]).log()
    votes = Votes(torch.stack([first, second]), torch.tensor([[1.0] * 4, [0.0] * 4]), "share")
    val = Split(np.zeros((4, 8, 8, 1), np.uint8), np.arange(4), np.zeros(4, np.int64))
    found = calibrate(ModuleRanking(build(SPEC.changed(modules=2), (1, 8, 8), 2), votes, val, "accuracy"), max_drop)
    assert (found.order, found.chosen["threshold"]) == ([0, 1], threshold)
    assert found.chosen["mean_macs"] == modules_run * found.curve[-1]["mean_macs"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 2}, "--alpha .* 0 to 1"),
        ({"alpha": float("nan")}, "--alpha"),
        ({"keep": 0}, "--keep .* at least 1"),
        ({"keep": 1.5}, "--keep"),
        ({"max_drop": -1}, "--max-drop"),
        ({"alpha": 0.5, "keep": 2}, "--alpha and --keep"),
        ({"max_drop": 1, "limits": Limits(max_macs=5)}, "--max-drop and a limit"),
        ({"keep": 1, "early_exit": True}, "at least two modules"),
        ({"keep": 2, "inside": True}, "--inside needs"),
        ({"seconds": 0, "retrain": True}, "needs time"),
        ({"retrain": True, "early_exit": True}, "say which"),
    ],
)
def test_bad_options_are_refused(trained, prune, options, message):
    with pytest.raises(GatenasError, match=message):
        prune(trained, **options)


@pytest.mark.parametrize(("keys", "message"), [({"modules": 1}, "has one module"), ({"trunk": "own"}, "your own")])
def test_models_that_cannot_be_pruned_so_are_refused(trained, prune, keys, message):
    card = trained.card.changed(architecture=SPEC.changed(**keys).to_dict())
    with pytest.raises(GatenasError, match=message):
        prune(Model(card, trained.network), alpha=0.5, retrain=True, early_exit=True)


def test_a_newer_model_format_is_refused(trained, tmp_path):
    Model(trained.card.changed(format=99), trained.network).save(tmp_path)
    with pytest.raises(GatenasError, match="Upgrade gatenas"):
        load(tmp_path)
