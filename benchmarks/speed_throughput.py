"""Training images a second once warmed up, ours and a peer's, each in processes of its own."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peers import FINE_TUNING, FORMS, Loop

from gatenas.accel.capture import StepRunner
from gatenas.accel.memory import keep_freed_memory
from gatenas.config import gather
from gatenas.data.loading import load
from gatenas.runs.job_pool import JobPool
from gatenas.trainers.defaults import resolve
from gatenas.trainers.job import Job

OURS, CACHED = "gatenas", "gatenas, flips only"
"""The peers crop as well as flip. Without the crop, our frozen stages' activations are cached."""
ENDLESS = 100_000
"""Epochs. Our trainer compiles only jobs that are long enough to repay it."""
WARM_UP_STEPS = 3
GPU_WARM_UP_STEPS = 320
"""Enough for our trainer to capture, compile and capture again."""
Stepper = tuple[Callable[[], None], int]
"""A function that takes a step, and the images in that step."""


def _ours(form: str, arch: Any, data: Path, device: torch.device) -> Stepper:
    keep_freed_memory()  # as the command line does
    images = load(data)
    keys = {"epochs": ENDLESS, "flip": True, "crop": "none" if form == CACHED else "shift", "progressive": False}
    config = gather(arch, {"recipe": keys | (FINE_TUNING if gather(arch).architecture.fine_tuned else {})})
    recipe = resolve(config.recipe, config.architecture, images, device.type != "cpu")
    pool = JobPool(images, str(device))
    for seed in range(slots := pool.slots):
        pool.add(Job(config.architecture, recipe, seed))

    taken = wanted = 0
    take = StepRunner.__call__

    def counted(*arguments: Any) -> None:
        nonlocal taken
        taken += 1
        take(*arguments)

    StepRunner.__call__ = counted  # type: ignore[method-assign, assignment]

    def step() -> None:
        nonlocal wanted
        wanted += slots
        while taken < wanted:  # the pool's own steps may wait, or only report
            advance()

    def advance() -> None:
        pool.step()
        updates = [pool.updates.popleft() for _ in range(len(pool.updates))]
        if ended := [update.outcome.error for update in updates if update.outcome]:
            raise RuntimeError(f"A job ended while it was being timed: {ended[0]}")
        if pool.slots < slots:
            raise RuntimeError(f"The device has no room for {slots} jobs of {config.architecture.label}.")

    for _ in range(6 * len(images.train) // (recipe.batch_size or 1) if form == CACHED else 0):
        step()  # six epochs show 98% of the images both ways round
    return step, slots * (recipe.batch_size or 0)


def _peer(form: str, arch: Any, data: Path, device: torch.device) -> Stepper:
    loop = Loop(FORMS[form], arch, dict(np.load(data)), device, ENDLESS)
    return loop.step, loop.batch


@cache
def _warmed_up(form: str, arch: Any, data: Path, device: torch.device) -> Stepper:
    step, images = (_peer if form in FORMS else _ours)(form, arch, data, device)
    for _ in range(GPU_WARM_UP_STEPS if form == OURS and device.type == "cuda" else WARM_UP_STEPS):
        step()
    return step, images


def _rate(form: str, arch: Any, data: Path, device: torch.device, seconds: float) -> float:
    def now() -> float:
        if device.type != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()

    step, images = _warmed_up(form, arch, data, device)
    began, steps = now(), 0
    while not steps or time.perf_counter() - began < seconds:
        step()
        steps += 1
    return steps * images / (now() - began)


@contextmanager
def training(form: str, arch: Any, data: Path, device: torch.device) -> Iterator[Callable[[float], float]]:
    """Yield a function that trains for some seconds, and returns the images a second of all trials on the device.

    The processes stay warm between calls, so that several forms can be timed in turn.
    """
    sharing, context = FORMS[form].sharing(device) if form in FORMS else 1, multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in range(sharing)]

        def rate(seconds: float) -> float:
            trials = [worker.submit(_rate, form, arch, data, device, seconds) for worker in workers]
            return sum(trial.result() for trial in trials)

        rate(0)
        yield rate
