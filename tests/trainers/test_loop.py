from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from gatenas.accel.eager import eager_mode
from gatenas.data.loading import load
from gatenas.deploy.inference import as_input
from gatenas.deploy.model import load as load_model
from gatenas.deploy.model import pack
from gatenas.runs.ledger import Ledger, run_jobs
from gatenas.runs.local import LocalExecutor
from gatenas.space import plugins
from gatenas.space.network import build
from gatenas.trainers import loop
from gatenas.trainers.batches import BatchBuffer, DeviceDataset
from gatenas.trainers.defaults import economical
from gatenas.trainers.finish import to_model
from gatenas.trainers.job import Job
from gatenas.trainers.loop import Trainer

CPU = torch.device("cpu")


def train(images, *jobs, device="cpu"):
    outcomes = run_jobs(LocalExecutor(images, device), jobs)
    return outcomes if len(jobs) > 1 else outcomes[0]


@pytest.mark.parametrize("structure", "AB")
@pytest.mark.parametrize("attention", ["none", "se", "res2", "ams", "dams", "mams", "vea"])
def test_every_level_learns_and_reloads_to_the_same_outputs(tiny, tiny_job, tmp_path, attention, structure):
    job = tiny_job({"attention": attention, "structure": structure, "groups": 2, "stages": 2}, {"epochs": 4})
    model = to_model(job, train(tiny, job), tiny)
    model.save(tmp_path)
    images = as_input(tiny.val.take(slice(None)))
    assert model.card.metrics["test_accuracy"] > 0.8
    assert torch.equal(load_model(tmp_path).network(images), model.network(images))


def test_a_seed_decides_everything(tiny, tiny_job):
    settings = {"modules": 2, "dropout": 0.2}, {"flip": True, "crop": "shift", "cutout": 0.3}
    first, again, other = (train(tiny, tiny_job(*settings, seed=seed)) for seed in (1, 1, 2))
    assert first.weights == again.weights != other.weights


@pytest.mark.parametrize("optimizer", ["muon", "sgd", "adamw"])
def test_a_resumed_job_ends_as_an_unbroken_one(tiny, tiny_job, monkeypatch, optimizer):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    job = tiny_job({"modules": 3, "dropout": 0.2}, {"keep": 2, "crop": "zoom", "optimizer": optimizer, "epochs": 2})
    *updates, last = filter(None, Trainer(job, DeviceDataset(tiny, CPU)).run())
    for update in (updates[1], updates[-2]):  # before a module is dropped, and after
        *_, resumed = Trainer(job, DeviceDataset(tiny, CPU), update.checkpoint).run()
        assert resumed.outcome.weights == last.outcome.weights
        assert resumed.outcome.curve == last.outcome.curve


def test_keep_is_enforced_and_dropped_modules_leave_the_step(tiny, tiny_job):
    trainer = Trainer(tiny_job({"modules": 4}, {"keep": 2}), DeviceDataset(tiny, CPU))
    calls = [0] * 4
    for k, branch in enumerate(trainer.network.branches):
        branch.register_forward_hook(lambda module, *_, k=k: calls.__setitem__(k, calls[k] + module.training))
    *_, last = trainer.run()
    assert len(last.outcome.kept) == 2
    for module, count in enumerate(calls):
        assert count == trainer.steps if module in last.outcome.kept else count < 0.6 * trainer.steps
    assert last.outcome.params == train(tiny, tiny_job({"modules": 2})).params


def test_sparsity_shuts_gates_and_without_it_nothing_goes(tiny, tiny_job):
    sparse, dense = train(tiny, *(tiny_job({"modules": 3}, {"sparsity": s, "epochs": 8, "alpha": 0.9}) for s in (2, 0)))
    assert len(sparse.kept) == 1
    assert sorted(row["score"] for row in sparse.modules)[1] < 0.1
    assert dense.kept == [0, 1, 2]


def test_a_diverging_job_fails_alone(tiny, tiny_job):
    bad, good = train(tiny, tiny_job(recipe={"optimizer": "sgd", "lr": 1e30}), tiny_job())
    assert "diverged" in bad.error
    assert good.error is None


@pytest.mark.parametrize("count", [9, 33])
def test_sets_smaller_than_a_batch_or_just_over_train(patterns, tiny_job, count):
    (x, y), (x_val, y_val) = patterns(count, 0), patterns(30, 1)
    images = load({"x_train": x, "y_train": y, "x_val": x_val, "y_val": y_val, "x_test": x_val, "y_test": y_val})
    assert train(images, tiny_job(recipe={"batch_size": 32, "epochs": 2000 / count}, images=images)).val_accuracy > 0.6


def test_skewed_classes_are_drawn_evenly(patterns, tiny_job):
    images = load((patterns(1010, 0)[0], np.arange(1010) < 10))
    job = tiny_job(images=images, recipe={"batch_size": 50})
    feed = BatchBuffer(DeviceDataset(images, CPU), job.recipe, 0, 20)
    feed.fill(0, [(1, 1)] * 20)
    assert job.recipe.metric == "balanced_accuracy"
    assert feed.labels.float().mean() == pytest.approx(0.5, abs=0.06)


def test_a_mark_at_the_edge_of_a_wide_image_is_learnt(tiny_job):
    x, y = np.random.default_rng(0).integers(0, 80, (400, 12, 48), dtype=np.uint8), np.arange(400) % 2
    x[y == 1, 4:8, -2:] = 255
    images = load((x, y))
    assert train(images, tiny_job(recipe={"epochs": 6}, images=images)).val_accuracy > 0.95


def test_fine_tuning_neither_rescales_nor_thaws(tiny, tiny_job, tmp_path):
    import timm

    source = timm.create_model("test_resnet").state_dict()
    safetensors.torch.save_file(source, tmp_path / "weights.safetensors")
    keys = {"trunk": "timm:test_resnet", "pretrained": str(tmp_path / "weights.safetensors"), "image_size": 32}
    job = tiny_job(keys, {"epochs": 1, "freeze": 2})
    model = to_model(job, train(tiny, job), tiny)
    trunk = model.network.branches[0].trunks[0]
    assert torch.equal(trunk[0][0][0].weight, source["conv1.0.weight"])
    assert 0 < (trunk[4][0][0].conv1.weight - source["layer4.0.conv1.weight"]).abs().max() < 0.02
    assert torch.equal(trunk[4][0][0].bn1.running_var, source["layer4.0.bn1.running_var"])
    model.save(tmp_path / "model")
    (tmp_path / "weights.safetensors").unlink()
    assert load_model(tmp_path / "model").card.metrics == model.card.metrics


class Viewing(torch.nn.Module):
    def __init__(self, reads_back=False):
        super().__init__()
        self.conv, self.head, self.reads_back = torch.nn.Conv2d(1, 4, 3), torch.nn.Linear(400, 3), reads_back

    def forward(self, x):
        x = self.conv(x - (x.mean().item() if self.reads_back else 0.5))
        return self.head(x.view(len(x), -1))


def test_own_modules_get_the_layout_that_they_expect(tiny, tiny_job):
    job = tiny_job({"trunk": "own", "modules": 2}, {"lr": 0.01}, own=(Viewing(), Viewing()))
    assert to_model(job, train(tiny, job), tiny).card.metrics["test_accuracy"] > 0.9


class Awkward(torch.nn.Module):
    """Calls `view`, which channels-last refuses, and has the convolution on which oneDNN corrupts the heap."""

    def __init__(self, channels):
        super().__init__()
        self.conv = torch.nn.Conv2d(channels, channels, 1, stride=2)

    def forward(self, x):
        scale = self.conv(x).view(len(x), -1).mean(1) + x.view(len(x), -1).mean(1)
        return x * scale.sigmoid()[:, None, None, None]


@pytest.mark.parametrize("structure", "AB")
def test_an_awkward_plugin_trains_and_predicts(tiny, tiny_job, monkeypatch, structure):
    monkeypatch.setitem(plugins.BLOCKS, "awkward", plugins.Plugin(Awkward, "1"))
    job = tiny_job({"attention": "awkward", "structure": structure, "stages": 2})
    assert to_model(job, train(tiny, job), tiny).card.metrics["test_accuracy"] > 0.8


@pytest.mark.parametrize("seed", [2, 3])  # under these the useless module starts as the better one
def test_a_useless_modules_gate_closes_in_a_trial_of_thirty_steps(tiny, tiny_job, seed):
    job = tiny_job({"modules": 2, "stages": 1}, {"sparsity": 0.01}, seed, prune=True)
    kept = []
    for recipe in (job.recipe, economical(job.recipe, job.architecture, tiny, on_gpu=False)):
        trainer = Trainer(replace(job, recipe=recipe), DeviceDataset(tiny, CPU))
        trainer.network.branches[1].register_forward_pre_hook(lambda _, x: (x[0].roll(1, 0),))  # the wrong image
        kept.append(list(trainer.run())[-1].outcome.kept)
    assert trainer.steps <= 30
    assert kept == [[0, 1], [0]]


def test_a_teacher_sees_each_image_once_and_teaches_the_same(tiny, tiny_job, monkeypatch):
    monkeypatch.setattr(loop, "has_bf16", lambda _: False)
    job = tiny_job({"stages": 1}, {"flip": True, "epochs": 4})
    job, runs = replace(job, teacher=build(job.architecture, tiny.shape, 3)), []
    for eager in (False, True):
        with eager_mode(eager):
            trainer, seen = Trainer(job, DeviceDataset(tiny, CPU)), []
            trainer.teacher.register_forward_pre_hook(lambda _, x, seen=seen: seen.append(len(x[0])))
            runs.append((losses(list(trainer.run())[-1].outcome), sum(seen)))
    assert runs[0][0] == pytest.approx(runs[1][0], abs=2e-3)
    assert runs[0][1] <= 2 * len(tiny.train) < runs[1][1]


def test_a_passing_failure_costs_only_the_work_since_the_checkpoint(tiny, tiny_job, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    job, real, steps = tiny_job(), Trainer.step, []

    def flaky(trainer):
        steps.append(trainer.state.step)
        if len(steps) == 21:
            raise RuntimeError("the device fell over")
        real(trainer)

    unbroken = train(tiny, job)
    monkeypatch.setattr(Trainer, "step", flaky)
    first, second = (Ledger(tmp_path).run(LocalExecutor(tiny, "cpu"), [job])[0] for _ in range(2))
    assert "fell over" in first.error
    assert (steps[21], second.weights) == (20, unbroken.weights)


@pytest.mark.cuda
def test_a_module_that_cannot_be_captured_trains_anyway_and_spoils_no_later_job(tiny, tiny_job, caplog):
    stubborn = tiny_job({"trunk": "own"}, {"lr": 0.01}, own=(Viewing(reads_back=True),))
    with caplog.at_level("INFO", "gatenas"):
        outcomes = [train(tiny, job, device="cuda") for job in (stubborn, tiny_job())]
    assert min(outcome.val_accuracy for outcome in outcomes) > 0.8
    assert caplog.text.count("cannot be captured") == 1


def losses(outcome):
    return [point["loss"] for point in outcome.curve]


@pytest.fixture
def repeatable(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


@pytest.mark.cuda
@pytest.mark.parametrize("architecture", [{}, {"attention": "mams", "structure": "B", "groups": 2, "modules": 3}])
def test_captured_and_uncaptured_steps_give_the_same_losses(tiny, tiny_job, repeatable, architecture):
    job, store = (
        tiny_job(architecture, {"keep": 2, "flip": True, "crop": "shift"}),
        DeviceDataset(tiny, torch.device("cuda")),
    )
    with torch.cuda.stream(torch.cuda.Stream()):
        trainers = [Trainer(job, store, capture=capture) for capture in (True, False)]
        captured, plain = (list(trainer.run())[-1].outcome for trainer in trainers)
    assert trainers[0].run_step.capture
    assert losses(captured) == pytest.approx(losses(plain), abs=2e-3)


@pytest.mark.cuda
def test_jobs_sharing_a_gpu_do_not_disturb_each_other(tiny, tiny_job, repeatable):
    jobs = [tiny_job({"width": 8}, {"crop": "shift"}, seed) for seed in range(4)]
    for job, shared in zip(jobs, train(tiny, *jobs, device="cuda"), strict=True):
        assert shared.error is None
        assert losses(shared) == pytest.approx(losses(train(tiny, job, device="cuda")), abs=2e-3)


def test_a_job_goes_on_from_its_parent_and_returns_its_validation_answers(tiny, tiny_job):
    first = tiny_job()
    parent, idle = train(tiny, first), {"epochs": 0.1, "lr": 1e-9}
    child = tiny_job(recipe=idle, seed=5, parent=first.key, parent_weights=parent.weights)
    outcome = train(tiny, child)
    assert outcome.val_accuracy == np.mean(outcome.predictions == tiny.val.labels) > 0.8
    assert len(outcome.confidences) == len(tiny.val) and min(outcome.confidences) >= 1 / 3
    assert child.key != tiny_job(recipe=idle, seed=5).key
    assert Job.parse(child.to_dict()).key == child.key


def test_a_parent_may_hold_only_a_head_but_nothing_that_does_not_fit(tiny, tiny_job):
    def outcome(name, *shape):
        weights = pack({name: torch.full(shape, 7.0)})
        return train(tiny, tiny_job(recipe={"epochs": 0.1, "lr": 1e-9}, parent="probe", parent_weights=weights))

    assert safetensors.torch.load(outcome("branches.0.head.bias", 3).weights)["branches.0.head.bias"].mean() == 7
    assert "do not fit" in outcome("branches.0.head.bias", 4).error
    assert "has no branches.1.head.bias" in outcome("branches.1.head.bias", 3).error


def test_a_job_that_would_overrun_shortens_its_schedule(tiny, tiny_job):
    job = tiny_job(recipe={"epochs": 10_000}, max_seconds=0.5)
    assert job.key == tiny_job(recipe={"epochs": 10_000}).key
    assert 0 < train(tiny, job).epochs < 1000
    assert train(tiny, tiny_job(max_seconds=1e6)).epochs == train(tiny, tiny_job()).epochs


def test_a_damaged_checkpoint_costs_only_its_steps(tiny, tiny_job, monkeypatch, caplog):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    job, other = tiny_job(recipe={"epochs": 1}), tiny_job({"width": 6}, {"epochs": 1})
    first, *_, last = filter(None, Trainer(job, DeviceDataset(tiny, CPU)).run())
    foreign = next(filter(None, Trainer(other, DeviceDataset(tiny, CPU)).run())).checkpoint
    for damaged in (first.checkpoint[:-9], b"junk", last.outcome.weights, foreign):
        with caplog.at_level("INFO", "gatenas"):
            *_, resumed = Trainer(job, DeviceDataset(tiny, CPU), damaged).run()
        assert resumed.outcome.weights == last.outcome.weights
    assert caplog.text.count("is damaged") == 4


def test_a_job_can_go_on_with_a_smaller_batch(tiny, tiny_job, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    job = tiny_job(recipe={"batch_size": 32})
    updates = list(filter(None, Trainer(job, DeviceDataset(tiny, CPU)).run()))
    *_, last = Trainer(job, DeviceDataset(tiny, CPU), updates[5].checkpoint, batch_size=16).run()
    assert (last.outcome.batch_size, last.key) == (16, job.key)
    assert last.outcome.epochs == pytest.approx(3, abs=0.1)
    assert last.outcome.val_accuracy > 0.8
