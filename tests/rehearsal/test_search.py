"""Searches, from planning to the export, through the CUDA code."""

import pytest

import gatenas
from gatenas.search import constants, preparation, results
from gatenas.search.rungs import screen
from gatenas.space import pretrained
from gatenas.space.spec import Architecture
from tests.rehearsal.pretend import pretend_gpu
from tests.search.conftest import save_only


@pytest.fixture
def small_budget(monkeypatch):
    """The pretend GPU is slower than a CPU, so the default budget and the networks are made small."""
    monkeypatch.setattr(constants, "DEFAULT_GPU_TRIALS", 4)
    monkeypatch.setattr(constants, "DEFAULT_GPU_EPOCHS", 5)
    monkeypatch.setattr(constants, "GPU_REFERENCE_NETWORK", Architecture(width=4, depth=1))
    monkeypatch.setattr(preparation, "GPU_TIMED_STEPS", 12)


def test_the_default_search_runs_on_a_pretend_gpu(small_budget, tiny_npz, tmp_path):
    with pretend_gpu() as graphs:
        run = gatenas.run_search(tiny_npz, scratch=True, max_params="6k", out=tmp_path)
    assert "a pretend GPU" in run.hardware and graphs.replays > graphs.captures > 0
    assert {row["state"] for row in run.jobs} == {"complete"} and run.trials == 4
    assert run.best["test_accuracy"] > 0.8 and (tmp_path / "best/model.onnx").is_file()


@pytest.mark.parametrize(
    "limit", [{"max_params": "40k"}, {"max_macs": "3M", "early_exit": True}], ids=["pruned", "cascades"]
)
def test_pretrained_trunks_are_screened_on_a_pretend_gpu(
    limit, small_budget, timm_weights, tiny_npz, tmp_path, monkeypatch
):
    monkeypatch.setattr(pretrained, "SUPPLIED", {("timm:lcnet_050", True): timm_weights("lcnet_050")})
    monkeypatch.setattr(screen, "CANDIDATES", 12)
    monkeypatch.setattr(results, "deliver", save_only)
    space = {"trunk": "timm:lcnet_050", "stages": 4, "image_size": 32, "attention": "none", "modules": [1, 2]}
    config = {"space": space, "recipe": {"epochs": 1}}
    with pretend_gpu() as graphs:
        run = gatenas.run_search(tiny_npz, trials=1, config=config, out=tmp_path, **limit)
    assert graphs.replays > 0 and run.screened > 1 and run.pretrained
    assert {row["state"] for row in run.jobs} == {"complete"}
    if "max_params" in limit:
        pruned = [row for row in run.jobs if row["architecture"].get("layout")]  # the baseline may tie with it, and win
        assert {"explore", "finalist"} <= {row["phase"] for row in pruned}
        assert all(row["params"] <= 40_000 for row in (*pruned, run.best))
    else:
        assert any(isinstance(row["architecture"]["modules"], list) for row in run.screen)
