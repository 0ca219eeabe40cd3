"""Progress on stderr, and the figures that a command ends with."""

import pytest

from gatenas.progress import Status, show
from gatenas.reports import live
from gatenas.reports.layouts.parts import model_facts


def test_a_slow_start_is_not_taken_for_the_pace():
    """Compiling takes the first two minutes, and each percent after that takes 3 s."""
    estimate = live.TimeLeft()
    assert estimate.update(0, 0.0) is None
    said = {done: estimate.update(120 + 3 * done, done / 100) for done in range(1, 100)}
    assert [said[done] for done in range(1, 5)] == [None] * 4
    assert [said[done] for done in range(5, 100)] == pytest.approx([3 * (100 - done) for done in range(5, 100)])


def test_the_next_job_of_a_phase_is_timed_afresh():
    estimate = live.TimeLeft()
    for done in range(10):
        estimate.update(100 * done, done / 10)
    assert [estimate.update(1000 + done, done / 10) for done in range(3)] == [None, None, pytest.approx(8)]


def test_a_budgets_own_time_left_is_shown_and_an_estimate_says_that_it_is_one(monkeypatch, capsys):
    clock = iter(range(0, 1000, 20))
    monkeypatch.setattr(live, "monotonic", lambda: next(clock))
    with live.live_view():
        for fraction in (0.0, 0.001, 0.002):
            show(Status("Exploring", fraction, 420 - 1000 * fraction))
        for fraction in (0.0, 0.1, 0.2):
            show(Status("Training", fraction, detail="a\x1b[2J"))
    lines = capsys.readouterr().err.splitlines()
    assert lines[2] == "Exploring: 0%, 6m58s left"
    assert lines[3:] == ["Training: 10%, a\\x1b[2J", "Training: 20%, about 2m40s left, a\\x1b[2J"]


def test_a_models_facts_give_the_result_first_and_name_its_images():
    scores = {"test_accuracy": 0.9, "test_interval": [0.88, 0.92], "test_images": 735, "val_accuracy": 0.91}
    costs = {"params": 4000, "macs": 2e6, "latency_ms": 0.0302, "size_bytes": 16_800, "peak_ram_bytes": 900}
    twins = {"test_twins": 5, "test_accuracy_with_twins": 0.905}
    assert list(
        model_facts(
            {"label": "plain w4 d1", "int8": True, "early_exit": None, "metric": "accuracy"} | scores | costs | twins
        ).rows
    ) == [
        ("Network", "plain w4 d1"),
        ("Test accuracy", "90.00% on 735 images (95% CI 88.00% to 92.00%)"),
        ("  with duplicates", "90.50%, counting 5 test images with a copy in training"),
        ("Validation accuracy", "91.00%"),
        ("Cost", "4k parameters, 2M MACs"),
        ("Latency", "0.03 ms"),
        ("Memory", "16.8 kB file, 900 B peak RAM, in int8"),
    ]
