from dataclasses import replace

import pytest
import safetensors.torch
import timm
import torch

from gatenas.deploy.model import pack
from gatenas.trainers.batches import DeviceDataset
from gatenas.trainers.frozen import ActivationCache, FrozenStages, Rows
from gatenas.trainers.loop import Trainer

CPU = torch.device("cpu")


@pytest.fixture
def fine_tune(tiny_job, tmp_path, monkeypatch):
    monkeypatch.setattr("gatenas.trainers.loop.has_bf16", lambda _: False)
    torch.manual_seed(0)
    for name in "ab":
        safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), tmp_path / f"{name}.safetensors")

    def make(architecture=None, recipe=None, weights="a", **settings):
        keys = {"trunk": "timm:test_resnet", "pretrained": str(tmp_path / f"{weights}.safetensors"), "stages": 3}
        return tiny_job(keys | (architecture or {}), {"epochs": 2, "freeze": 2} | (recipe or {}), **settings)

    return make


def train(job, dataset):
    """Return the outcome, and how many images went through the first frozen stage."""
    trainer, seen = Trainer(job, dataset), []
    for trunk in trainer.network.trunks():
        trunk[0].register_forward_pre_hook(lambda _, x: seen.append(len(x[0])))
    *_, last = trainer.run()
    return last.outcome, sum(seen[:-1])  # the last is the count of MACs


@pytest.mark.parametrize(
    ("architecture", "recipe"),
    [({"taps": True, "modules": 2}, {"flip": True}), ({"attention": "se"}, {"crop": "photo", "freeze": 9})],
)
def test_frozen_stages_give_the_whole_networks_results(tiny, fine_tune, monkeypatch, architecture, recipe):
    job = fine_tune(architecture, recipe)
    fast, _ = train(job, DeviceDataset(tiny, CPU))
    monkeypatch.setattr(FrozenStages, "of", lambda *_: None)
    whole, _ = train(job, DeviceDataset(tiny, CPU))
    assert [p["loss"] for p in fast.curve] == pytest.approx([p["loss"] for p in whole.curve], abs=1e-3)
    assert fast.confidences == pytest.approx(whole.confidences, abs=1e-3)


def test_frozen_stages_run_once_across_epochs_and_jobs_but_never_for_other_weights_or_sizes(tiny, fine_tune):
    dataset, once = DeviceDataset(tiny, CPU), len(tiny.train) + len(tiny.val)
    first, images = train(fine_tune(), dataset)
    assert once <= images < once + 32
    again, images = train(fine_tune(), dataset)
    assert (images, again.weights) == (0, first.weights)
    assert train(fine_tune({"attention": "se"}, seed=1), dataset)[1] == 0
    for other in (fine_tune(weights="b"), fine_tune({"image_size": 16}), fine_tune({"taps": True})):
        assert train(other, dataset)[1] >= once


def test_a_fine_tune_records_the_optimiser_that_runs(tiny, fine_tune):
    job = fine_tune()
    assert (job.recipe.optimizer, job.recipe.new_layer_lr_scale) == ("adamw", 10)
    stored = replace(job, recipe=job.recipe.changed(optimizer="muon", new_layer_lr_scale=None))  # by format 1
    assert train(stored, DeviceDataset(tiny, CPU))[0].weights == train(job, DeviceDataset(tiny, CPU))[0].weights


def test_a_head_from_a_parent_learns_as_fast_as_a_new_one(tiny, fine_tune):
    def distance(**parent):
        outcome, _ = train(fine_tune({"taps": True}, {"epochs": 0.2}, **parent), DeviceDataset(tiny, CPU))
        return safetensors.torch.load(outcome.weights)["branches.0.head.weight"]

    fresh = distance()
    inherited = distance(parent="probe", parent_weights=pack({"branches.0.head.weight": torch.zeros_like(fresh)}))
    assert fresh.norm() / inherited.norm() == pytest.approx(1, rel=0.3)


def test_the_cache_stays_within_its_limit():
    cache, computed = ActivationCache(limit=2 * 10 * 4), []

    def get(key, total=10):
        def compute(missing):
            computed.append(key)
            return (torch.full((len(missing), 1), float(key)),)

        return cache.get(key, Rows("train", total, torch.tensor([3, 5])), compute, keep=0)[0].tolist()

    assert [get(key) for key in (1, 2, 1, 3, 1, 2)] == [[[key]] * 2 for key in (1, 2, 1, 3, 1, 2)]
    assert get(4, total=100) == get(4, total=100) == [[4], [4]]
    get(2)
    assert computed == [1, 2, 3, 2, 4, 4]
