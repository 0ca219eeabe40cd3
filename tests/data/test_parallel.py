import itertools
import logging
import re
import subprocess
import sys

import numpy as np
import psutil
import pytest

from gatenas.data import cache, decoding, parallel
from gatenas.data.image_files import ImageFiles
from gatenas.data.parallel import importing_meanwhile, read_many
from gatenas.data.source import PixelRule

SHAPE = (3, 8, 8)


@pytest.fixture
def paths(tmp_path, draw):
    """Small and large files, of which the fourth is missing."""
    paths = [str(draw(tmp_path / f"{index}.png", (side, side))) for index, side in enumerate([8, 100] * 15)]
    return [*paths[:3], str(tmp_path / "gone.png"), *paths[3:]]


def test_files_come_in_order_and_an_error_stops_nothing(paths):
    results = dict(read_many(paths, SHAPE))
    assert list(results) == paths
    assert re.search(r"gone\.png.*No such file", str(results.pop(paths[3])))
    assert all((pixels == decoding.read(path, SHAPE)[0]).all() for path, (pixels, _) in results.items())


def test_only_a_few_files_are_read_ahead(tmp_path, draw):
    _, (pixels, size) = next(read_many(itertools.repeat(draw(tmp_path / "a.png", (100, 100))), SHAPE))
    assert (pixels.shape, size) == ((8, 8, 3), (100, 100))


def test_workers_write_what_one_process_would_while_modules_are_imported(paths, tmp_path, monkeypatch, caplog):
    (tmp_path / "needed_next.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with importing_meanwhile("needed_next"):
        alone = ImageFiles(paths).decode(SHAPE, PixelRule())
        assert "needed_next" not in sys.modules
        cache.clear()
        ImageFiles(paths[20:]).decode(SHAPE, PixelRule())
        here, read = [], decoding.read
        monkeypatch.setattr(decoding, "read", lambda path, *rest: here.append(path) or read(path, *rest))
        monkeypatch.setattr(parallel, "cores", lambda: 2)
        monkeypatch.setattr(parallel, "FILES_PER_PROCESS", 4)
        monkeypatch.setattr("gatenas.data.image_files._SHOW_SECONDS", -1)
        caplog.set_level(logging.DEBUG, "gatenas")
        shared = ImageFiles(paths).decode(SHAPE, PixelRule())
    assert sys.modules.pop("needed_next") and here == [paths[3]]
    assert shared.skipped == alone.skipped and list(shared.skipped) == [3]
    assert all(np.array_equal(getattr(shared, key), getattr(alone, key)) for key in ("pixels", "hashes", "sizes"))
    assert caplog.records[-1].status.detail == "20 of 20"


def test_no_worker_outlives_a_killed_reader():
    code = """if True:
        import time
        from gatenas.data import parallel
        parallel.cores = lambda: 2
        for _ in parallel.in_processes(len, range(2000)):
            print(flush=True)
            time.sleep(60)
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as reader:
        reader.stdout.readline()
        assert psutil.Process(reader.pid).children()
        reader.kill()
        reader.communicate(timeout=30)  # It returns once no process holds the pipe open.
