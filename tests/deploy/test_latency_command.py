import sys
from pathlib import Path

import pytest

from gatenas.deploy.costs import CostMeter
from gatenas.deploy.latency_command import TIMEOUT_VARIABLE, LatencyCommand
from gatenas.errors import GatenasError
from gatenas.space.limits import Limits
from gatenas.space.network import build
from gatenas.space.spec import Architecture

EXAMPLE = Path(__file__).parents[2] / "examples/latency_command.py"


def python(code, *arguments, **options):
    return LatencyCommand([sys.executable, "-c", code, *arguments], **options)


def test_the_devices_ranking_replaces_ours_and_is_remembered(tmp_path):
    """This device is slower the smaller the file is."""
    code = "import os, sys; open(sys.argv[1], 'a').write('x'); print('mean:', 1e6 / os.path.getsize(sys.argv[2]), 'ms')"
    small, large = (build(Architecture(width=width, depth=1, stages=2), (1, 12, 12), 3) for width in (4, 32))
    for _ in range(2):
        command = python(code, tmp_path / "calls")
        command.remember_in(tmp_path)
        meter = CostMeter(Limits(max_latency_ms=20), command)
        assert meter.latency_ms(large) < 20 < meter.latency_ms(small)
    assert (tmp_path / "calls").read_text() == "xx"


def test_no_shell_reads_the_command():
    command = LatencyCommand(f"{sys.executable} -c 'import sys; print(len(sys.argv[1]))' $HOME;*")
    assert command.latency_ms("key", ".onnx", bytes) == len("$HOME;*")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import sys; sys.exit('no device')", "exit status 1: no device"),
        ("print('done')", "must end its output with milliseconds"),
        ("print(0)", "must end its output with milliseconds"),
        ("import time; time.sleep(600)", "gave no answer in 0.2 s"),
    ],
)
def test_failures_are_explained(code, message, monkeypatch):
    monkeypatch.setenv(TIMEOUT_VARIABLE, "0.2" if "sleep" in code else "60")
    with pytest.raises(GatenasError, match=message):
        python(code).latency_ms("key", ".onnx", bytes)


def test_a_missing_program_is_refused_at_once():
    with pytest.raises(GatenasError, match="not a program"):
        LatencyCommand("no-such-program {onnx}")


def test_the_example_times_an_int8_file():
    meter = CostMeter(Limits(int8=True), LatencyCommand([sys.executable, EXAMPLE]))
    assert meter.latency_ms(build(Architecture(trunk="plain", width=4, depth=1, stages=2), (1, 12, 12), 3)) > 0
