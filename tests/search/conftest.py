import time

import pytest

from gatenas.config import gather
from gatenas.search import results
from gatenas.search.coordinator import search
from tests.search.scripted import NO_PAGE, Scripted


def save_only(model, images, folder, meter, device):
    model.save(folder)
    return model


@pytest.fixture
def images(tiny):
    return tiny


@pytest.fixture
def run(images, tmp_path, monkeypatch):
    """Runs a search. The export is left out on a scripted executor."""

    def run(settings, executor=None, out="run", data=images, config=None, scratch=True):
        executor = executor or Scripted(data)
        with monkeypatch.context() as patch:
            if isinstance(executor, Scripted):
                patch.setattr(results, "deliver", save_only)
                patch.setattr(results, "is_whole_onnx", lambda path: True)
                if executor.rate:
                    patch.setattr(time, "monotonic", lambda: executor.now)
            config = gather(config=config, overrides={"search.scratch": scratch} | settings)
            return search(config, data, executor, tmp_path / out, time.monotonic(), NO_PAGE)

    return run
