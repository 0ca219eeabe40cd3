"""`doctor`."""

import platform
from dataclasses import asdict
from importlib.metadata import distributions

from gatenas import hardware
from gatenas.accel.eager import eager_mode
from gatenas.api.records import Diagnosis
from gatenas.reports.layouts.doctor import diagnosis
from gatenas.reports.live import live_view
from gatenas.reports.results import Result

PACKAGES = ("gatenas", "torch", "torchvision", "timm", "triton", "llvmlite", "numpy", "onnxruntime", "optuna", "ray")


@live_view()
def doctor(*, device: str | None = None, eager: bool = False) -> Result[Diagnosis]:
    """Return versions, the device, a check of each fast path, and a few seconds' training throughput.

    `ok` says whether every check passed. The result holds no path, host name or image, so it can go in a bug report.
    """
    import torch

    from gatenas.accel.device import describe, gpu_problem, pick_device
    from gatenas.trainers.doctor import Check, checks, throughput

    chosen = pick_device(device)
    with eager_mode(eager):
        found = [Check("GPU driver", True, False, problem)] if (problem := gpu_problem()) else []
        found += checks(chosen)
        speed = asdict(throughput(chosen)) if found[-1].ok else None
    versions = {name: one.version for name in PACKAGES for one in distributions(name=name)}
    if chosen.type == "cuda":
        versions |= {"CUDA": str(torch.version.cuda), "cuDNN": str(torch.backends.cudnn.version())}
    values: Diagnosis = {
        "ok": all(check.ok for check in found),
        "versions": {"Python": platform.python_version()} | versions,
        "system": platform.platform(),
        "device": str(chosen),
        "hardware": describe(chosen),
        "cores": hardware.cores(),
        "threads": torch.get_num_threads(),
        "checks": [asdict(check) for check in found],
        "throughput": speed,
    }
    return Result(values, diagnosis)
