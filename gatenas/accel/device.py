"""Choosing a device, and the process-wide settings that work on it needs for a while."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from gatenas import hardware
from gatenas.accel.eager import is_eager
from gatenas.errors import GatenasError
from gatenas.progress import say

CPU = torch.device("cpu")


def _gpus() -> tuple[int, str]:
    """Return how many GPUs work, and why not if some are present and none does."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = torch.cuda.device_count()  # asks the driver, which counts GPUs that this PyTorch cannot use
        if not count or torch.cuda.is_available():
            return count, ""
    cause = f" ({str(caught[0].message).partition('. ')[0]})" if caught else ""
    advice = "Update the NVIDIA driver, or install a PyTorch built for an older CUDA."
    return 0, f"PyTorch {torch.__version__} cannot use this machine's GPU{cause}. {advice}"


def gpu_count() -> int:
    """Return how many CUDA devices PyTorch can use."""
    return _gpus()[0]


def gpu_problem() -> str:
    """Return why this machine's GPUs cannot be used, or nothing if they can or there are none."""
    return _gpus()[1]


_say_once = cache(say)


def pick_device(name: str | None) -> torch.device:
    """Return the named device, or the best that works."""
    kind, _, index = str(name or "auto").lower().partition(":")
    gpus, problem = _gpus() if kind in ("auto", "cuda") else (0, "")
    counts = {"cuda": gpus, "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if kind == "auto":
        if problem:
            _say_once(f"Using the CPU: {problem}")
        return torch.device(next(kind for kind, count in counts.items() if count))
    if kind not in counts or not (index or "0").isdecimal():
        raise GatenasError(f"--device {name}: choose cpu, cuda, cuda:N or mps.")
    if int(index or 0) >= counts[kind]:
        seen = f"{counts[kind]} {kind} device{'s' * (counts[kind] != 1)}"
        raise GatenasError(f"--device {name} is not available: PyTorch sees {seen}. {problem}".strip())
    return torch.device(str(name).lower())


def has_bf16(device: torch.device) -> bool:
    """Return whether training should compute in bfloat16. Emulating it is far slower than float32."""
    if is_eager():
        return False
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether PyTorch, cuBLAS, cuDNN or Metal failed for want of memory."""
    signs = r"out of memory|_ALLOC_FAILED|ALLOCATION_FAILED|can't allocate memory"
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(re.search(signs, str(error), re.IGNORECASE))


def describe(device: torch.device) -> str:
    """Return the name of the hardware."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return "Apple MPS" if device.type == "mps" else hardware.processor()


def generator_of(device: torch.device) -> torch.Generator:
    """Return the generator that random operations on the device draw from."""
    if device.type == "cuda":
        return torch.cuda.default_generators[torch.cuda.current_device() if device.index is None else device.index]
    return torch.mps._get_default_mps_generator() if device.type == "mps" else torch.default_generator


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Draw the device's random numbers from `seed` within the block, and then go on from where they were."""
    generator = generator_of(device)
    state = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(state)


_before: list[tuple[bool, bool]] = []
"""A stack with an entry for each open `cudnn_settings` block, since jobs that share a GPU end in any order."""


@contextmanager
def cudnn_settings() -> Iterator[None]:
    """Have cuDNN time its kernels, and turn off its TF32, whose 10-bit mantissa would make scores differ on export."""
    cudnn: Any = torch.backends.cudnn
    _before.append((had_tf32 := cudnn.conv.fp32_precision == "tf32", cudnn.benchmark))
    cudnn.benchmark = not (is_eager() or cudnn.deterministic)
    if had_tf32:
        cudnn.allow_tf32 = False  # the compiler reads this older switch, and refuses if the two disagree
    try:
        yield
    finally:
        had_tf32, cudnn.benchmark = _before.pop()
        if had_tf32:
            cudnn.allow_tf32 = True
