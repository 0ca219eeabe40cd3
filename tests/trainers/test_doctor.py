import json
from unittest import mock

import pytest
import torch
from typer.testing import CliRunner

import gatenas
from gatenas import cli
from gatenas.accel.kernels import compiler, winograd
from gatenas.trainers import doctor
from tests.rehearsal.pretend import Graph, pretend_gpu


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(doctor, "THROUGHPUT_SECONDS", 0.1)
    monkeypatch.setattr(doctor, "presets", lambda: {"resnet32": mock.Mock(keys=doctor.SMALL)})


def run(*arguments):
    result = CliRunner().invoke(cli.app, ["doctor", "--device", "cpu", *arguments])
    return result.exit_code, result.stdout


def test_a_sound_cpu_passes():
    status, output = run("--json")
    result = json.loads(output)
    assert (status, result["device"]) == (0, "cpu")
    assert torch.__version__.startswith(result["versions"]["torch"])
    assert all(check["ok"] for check in result["checks"])
    assert {"channels-last", "training"} <= {check["name"] for check in result["checks"] if check["on"]}
    assert result["throughput"]["images_per_second"] > 0


@pytest.mark.skipif(not compiler.available(), reason="needs AVX2")
def test_a_wrong_kernel_fails_and_the_advice_works(monkeypatch):
    convolve = winograd._run
    monkeypatch.setattr(winograd, "_run", lambda *args: [result.roll(1, 1) for result in convolve(*args)])
    status, output = run()
    assert status == 1
    assert next(line.split("  ")[0].strip() for line in output.splitlines() if "FAILED" in line) == "CPU kernels"
    assert "Add --eager" in output
    assert run("--eager")[0] == 0


def test_a_gpus_graphs_are_checked_every_time(monkeypatch):
    monkeypatch.setattr(doctor, "can_compile", lambda _: False)
    monkeypatch.setattr(doctor, "_learns", lambda _: "")

    def graphs():
        return next(check for check in doctor.checks(torch.device("cuda")) if check.name == "CUDA graphs")

    with pretend_gpu():
        assert (graphs().on, graphs().ok) == (True, True)
        with mock.patch.object(Graph, "replay", lambda _: None):
            assert "differs from the eager step" in graphs().detail


@pytest.mark.cuda
def test_a_real_gpu_passes():
    assert [check for check in gatenas.doctor(device="cuda").checks if not check["ok"]] == []
