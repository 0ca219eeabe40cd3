"""A run folder's claim and its record of jobs."""

import json
import subprocess
import sys

import pytest

from gatenas.errors import GatenasError
from gatenas.runs.claims import FORMAT, MARKER, check_folder, claim
from gatenas.runs.crashes import ATTEMPTS, CrashGuard
from gatenas.runs.ledger import Ledger
from gatenas.runs.local import LocalExecutor
from gatenas.trainers.job import Update
from tests.runs.test_executors import Script


@pytest.fixture(scope="module")
def executor(tiny):
    return LocalExecutor(tiny, "cpu")


def test_a_folder_serves_one_process_and_one_purpose(tmp_path):
    with claim(tmp_path, "search", {"space": {"width": 8}}):
        (tmp_path / "work").touch()
        with pytest.raises(GatenasError, match="Another gatenas"), claim(tmp_path, "search", {"space": {"width": 8}}):
            pass
    with pytest.raises(GatenasError, match=r"space\.width was 8, and is now 9"):
        check_folder(tmp_path, "search", {"space": {"width": 9}})


def test_a_folder_keeps_its_format_and_matches_newer_settings_that_are_off(tmp_path):
    (tmp_path / MARKER).write_text(json.dumps({"format": 1, "kind": "search", "identity": {"seed": 0}}))
    with pytest.raises(GatenasError, match="int8 was not set, and is now True"):
        check_folder(tmp_path, "search", {"seed": 0, "int8": True})
    with claim(tmp_path, "search", {"seed": 0, "int8": False}), claim(tmp_path / "new", "search", {}):
        formats = [json.loads((folder / MARKER).read_text())["format"] for folder in (tmp_path, tmp_path / "new")]
    assert formats == [1, FORMAT]


def test_a_finished_job_is_not_run_again(executor, tiny_job, tmp_path):
    job = tiny_job(recipe={"epochs": 0.5})
    first = Ledger(tmp_path).run(executor, [job, job])
    assert Ledger(tmp_path).run(None, [job]) == first[:1]


def test_an_outcome_stored_with_fewer_fields_loads(tiny_job, tmp_path):
    job = tiny_job(keep_weights=False)
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / f"{job.key}.json").write_text(json.dumps({"job": {}, "outcome": {"val_metric": 0.5}}))
    outcome = Ledger(tmp_path).outcome(job)
    assert (outcome.val_metric, outcome.predictions) == (0.5, [])


def test_kills_at_different_points_do_not_fail_a_job(tiny_job, tmp_path):
    job = tiny_job()
    for progress in (0.5, 0.1, 0.7, 0.3, 0.3, 0.9, 0.2):
        guard = CrashGuard(Script([(job, None)]), tmp_path)  # never exited, as after a kill
        assert guard.take() == (job, None)
        guard.tell(Update(job.key, progress))


def test_a_job_that_kills_the_command_fails_in_the_end_and_the_others_finish(tiny_npz, tmp_path):
    """The children are forked, to import PyTorch only once."""
    program = f"""
import os, torch
from pathlib import Path
from gatenas.data.loading import load
from gatenas.runs.ledger import Ledger
from gatenas.runs.local import LocalExecutor
from gatenas.space import plugins, recipe, spec
from gatenas.trainers import defaults, job

plugins.register_block("fatal", lambda channels: os._exit(9))
for _ in range({ATTEMPTS + 1}):
    if not os.fork():
        images = load({str(tiny_npz)!r})
        specs = [spec.Architecture(width=4, depth=1, attention=name) for name in ("fatal", "none")]
        jobs = [job.Job(one, defaults.resolve(recipe.Recipe(epochs=0.2), one, images, False), 0) for one in specs]
        outcomes = Ledger(Path({str(tmp_path)!r})).run(LocalExecutor(images, "cpu"), jobs)
        print([one.error for one in outcomes], flush=True)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
    *deaths, errors, last = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert (deaths, last) == (["9"] * ATTEMPTS, "0")
    assert errors == f"['it crashed or ran out of memory {ATTEMPTS} times', None]"
    assert not list(tmp_path.glob("jobs/*.running"))
