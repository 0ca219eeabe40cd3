"""Runs a training step as a CUDA graph, or compiled, once that has been checked against the eager step."""

import importlib.util
import os
import random
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gatenas.accel.device import generator_of, seeded
from gatenas.accel.eager import is_eager
from gatenas.accel.kernels import KernelError
from gatenas.accel.verify import StepCheck
from gatenas.progress import say
from gatenas.space.blocks import MultiScaleBlock
from gatenas.space.trunks.scratch import Unit

COMPILE_SECONDS = 240
"""Compiling a network's units takes up to two minutes, so only a job that has this long to go does it."""
WARM_UP_STEPS = 3
"""Eager steps before a capture, in which cuDNN chooses its kernels."""
BACKEND: Any = "inductor"

Step = Callable[[], None]


def can_compile(device: torch.device) -> bool:
    """Return whether `torch.compile` has what it needs, and pays, on this device."""
    if is_eager() or device.type != "cuda" or torch.cuda.get_device_capability(device) < (7, 0):
        return False
    return bool(importlib.util.find_spec("triton") and shutil.which(os.environ.get("CC", "gcc")))


class StepRunner:
    """Calls a step function. On CUDA it runs three times as it is, and from then on as one captured graph.

    `state` is every tensor that a step changes, in groups of like scale. `kind` is what else sets this step apart,
    or None if it runs a user's code, for which no earlier check can vouch.
    """

    def __init__(
        self,
        network: nn.Module,
        state: Sequence[list[Tensor]],
        kind: object,
        device: torch.device,
        capture: bool = True,
    ) -> None:
        self.network, self.device = network, device
        self.capture = capture and device.type == "cuda" and not is_eager()
        self.compiled = False
        self.failures: dict[str, str] = {}
        """Why `capture` or `compile` was given up."""
        self.check = StepCheck(network, state, kind, device)
        self.reset()

    def reset(self) -> None:
        """Forget the graph, because the step has changed."""
        self.graph: torch.cuda.CUDAGraph | None = None
        self.calls = 0

    @property
    def cold_calls(self) -> int:
        """How many more calls will be slowed by tuning kernels or by the capture."""
        return max(0, (WARM_UP_STEPS + 1 if self.capture else 1) - self.calls)

    def compile(self) -> None:
        """Compile each unit from the next step on. Units of one shape share their code, which is cached on disk."""
        for unit in _units(self.network):
            unit.compile(dynamic=False, backend=BACKEND)
        self.compiled = True
        self.reset()

    def uncompiled(self) -> AbstractContextManager[object]:
        """Return a context in which compiled units run eagerly, so that validation compiles nothing."""
        return torch.compiler.set_stance("force_eager") if self.compiled else nullcontext()

    def __call__(self, step: Step, seed: int) -> None:
        """Take the step, whose dropout follows from `seed` alone."""

        def run() -> None:
            with seeded(seed), seeded(seed, self.device), self._compiler_settings():
                before = _python_state(self.network, self.device) if watched else None
                step()
                if watched and _python_state(self.network, self.device) != before:
                    self._give_up("capture", "its forward pass changes Python state, which a graph would not replay")

        def run_eagerly() -> None:
            with self.uncompiled():
                run()

        def replay() -> None:
            assert self.graph is not None
            with seeded(seed, self.device):
                self.graph.replay()

        def capture_and_replay() -> None:
            self._capture(step)
            replay()

        watched = self.capture and self.calls == WARM_UP_STEPS - 1
        if self.graph is not None:
            replay()
        elif self.capture and self.calls == WARM_UP_STEPS:
            self._try("capture", capture_and_replay, run)
        elif self.compiled and self.calls < WARM_UP_STEPS:
            self._try("compile", run, run_eagerly)
        elif self.device.type == "cpu" and not self.calls:  # kernels are compiled as they are first needed
            self.check.retry(run, KernelError)
        else:
            run()
        self.calls += 1

    def _try(self, path: str, fast: Step, eager: Step) -> None:
        if cause := self.check.run(path, self.compiled, fast, eager):
            self._give_up(path, cause)
            eager()

    def _give_up(self, path: str, cause: str) -> None:
        self.failures[path] = cause
        if path == "capture":
            self.graph, self.capture = None, False
            say(f"Training without a CUDA graph, since this network cannot be captured: {cause}.")
        else:
            for unit in _units(self.network):
                unit._compiled_call_impl = None  # `Module.compile` has no public inverse
            self.compiled = False
            say(f"Training without torch.compile, since this network cannot be compiled: {cause}.")

    def _capture(self, step: Step) -> None:
        self.graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        try:
            with (
                self._compiler_settings(),
                torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"),
            ):
                step()
        except BaseException:
            self.graph = None
            torch.cuda.set_stream(stream)
            raise

    @contextmanager
    def _compiler_settings(self) -> Iterator[None]:
        """Let every shape of unit have its code. The usual limit of 8 counts all the units of one class together."""
        with torch._dynamo.config.patch(recompile_limit=256) if self.compiled else nullcontext():
            yield


def _units(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        yield from [child] if isinstance(child, Unit | MultiScaleBlock) else _units(child)


def _python_state(network: nn.Module, device: torch.device) -> list[object]:
    """Return what a replay cannot change: each layer's attributes, and the host's random generators."""

    def snapshot(value: object) -> object:
        if isinstance(value, dict | list | tuple):
            return [snapshot(item) for item in (value.items() if isinstance(value, dict) else value)]
        return repr(value) if isinstance(value, int | float | str | np.generic | np.ndarray) else id(value)

    draws_on_host = generator_of(device) is not torch.default_generator
    _, numpy_key, numpy_position, *_ = np.random.get_state()
    generators = random.getstate(), hash(bytes(numpy_key)), numpy_position  # type: ignore[arg-type]
    return [snapshot(list(map(vars, network.modules()))), generators, draws_on_host and torch.get_rng_state().tolist()]
