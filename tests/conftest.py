import os
from functools import cache

import numpy as np
import pytest

from gatenas import hardware
from gatenas.data.loading import load
from gatenas.space.recipe import Recipe
from gatenas.space.spec import Architecture
from gatenas.trainers.defaults import resolve
from gatenas.trainers.job import Job


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["GATENAS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.setdefault("OMP_NUM_THREADS", str(hardware.cores()))  # or threads, and so rounding, follow the load


def draw_patterns(count, seed, size=12, channels=1):
    """Noisy images of three classes (rows, columns, checks) that a tiny network learns in a few steps."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:size, :size] // 2
    patterns = np.stack([y % 2, x % 2, (x + y) % 2])[..., None]
    labels = np.arange(count) % 3
    noise = rng.normal(90, 50, (count, size, size, channels))
    return (noise + 70 * patterns[labels]).clip(0, 255).astype(np.uint8), labels


@pytest.fixture(scope="session")
def patterns():
    return draw_patterns


@pytest.fixture(scope="session")
def tiny_npz(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "tiny.npz"
    (x_train, y_train), (x_test, y_test) = draw_patterns(360, 0), draw_patterns(90, 1)
    np.savez(
        path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test, classes=["rows", "columns", "checks"]
    )
    return path


@pytest.fixture(scope="session")
def tiny(tiny_npz):
    return load(tiny_npz)


@pytest.fixture(scope="session")
def tiny_job(tiny):
    def make(architecture=None, recipe=None, seed=0, images=tiny, **settings):
        spec = Architecture.parse({"width": 4, "depth": 1} | (architecture or {}))
        resolved = resolve(Recipe.parse({"epochs": 3} | (recipe or {})), spec, images, on_gpu=False)
        return Job(spec, resolved, seed, **{"keep_weights": True} | settings)

    return make


@pytest.fixture(scope="session")
def timm_weights(tmp_path_factory):
    """Return a function that saves a timm model with random weights, and statistics that keep its signal alive."""
    import safetensors.torch
    import timm
    import torch

    from gatenas.accel.device import seeded

    @cache
    @torch.no_grad()
    @seeded(0)
    def save(name):
        path = tmp_path_factory.mktemp("timm") / f"{name}.safetensors"
        model = timm.create_model(name)
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
                layer.weight.fill_(1)
        model(torch.randn(8, 3, 64, 64))
        safetensors.torch.save_file(model.state_dict(), path)
        return path

    return save
