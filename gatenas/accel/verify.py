"""Compares a captured or compiled step with the eager one, the first time that a machine meets its kind."""

import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import torch
from torch import Tensor, nn

from gatenas.accel.device import describe, has_bf16, is_out_of_memory
from gatenas.files import cache_root
from gatenas.schema import digest

TOLERANCES = {"capture": 0.3, "compile": 0.6}
"""The most that two updates may differ, as a share of the eager one's norm. A wrong gradient gives about 1.

Compiled code rounds at other places, and rounding to bfloat16 alone moves a deep network's gradient by up to 0.3.
"""

Groups = Sequence[list[Tensor]]


class StepCheck:
    """Takes a step in its fast form, and undoes it if that fails or differs from the eager form."""

    def __init__(self, network: nn.Module, state: Groups, kind: object, device: torch.device) -> None:
        self._network, self._state, self.kind, self._device = network, state, kind, device

    def run(self, path: str, compiled: bool, fast: Callable[[], None], eager: Callable[[], None]) -> str | None:
        """Take the step and return None, or leave the state as it was and return what went wrong."""
        before, expected, record = self._snapshot(), None, self._record(f"{path}, compiled: {compiled}")
        if not (record and record.exists()):
            eager()
            expected = self._snapshot()
            self._restore(before)
        try:
            fast()
        except Exception as error:  # a compiler, or a user's module, can fail in any way
            if is_out_of_memory(error) or is_out_of_memory(error.__context__ or error):
                raise
            self._restore(before)
            return str(error.__context__ or error).strip().partition("\n")[0][:200] or type(error).__name__
        if expected is None:
            return None
        if not (difference := _difference(before, expected, self._state)) <= TOLERANCES[path]:  # NaN fails too
            self._restore(before)
            return f"its step differs from the eager step by {difference:.0%}"
        if record:
            with suppress(OSError):  # a cache that cannot be written only means checking again
                record.parent.mkdir(parents=True, exist_ok=True)
                record.touch()
        return None

    def retry(self, step: Callable[[], None], passing: type[Exception]) -> None:
        """Take the step. If it raises an error that does not happen twice, undo it and take it again."""
        before = self._snapshot()
        try:
            step()
        except passing:
            self._restore(before)
            step()

    def _record(self, name: str) -> Path | None:
        """Return the file whose presence says that this has passed here. With no `kind`, it is checked every time."""
        if self.kind is None:
            return None
        layers = sorted({f"{type(layer).__module__}.{type(layer).__name__}" for layer in self._network.modules()})
        machine = platform.node(), describe(self._device), has_bf16(self._device), torch.__version__, version("gatenas")
        return cache_root() / "checks" / digest(name, self.kind, layers, machine)

    def _snapshot(self) -> Groups:
        return [[tensor.detach().clone() for tensor in group] for group in self._state]

    @torch.no_grad()
    def _restore(self, snapshot: Groups) -> None:
        for group, saved in zip(self._state, snapshot, strict=True):
            for tensor, value in zip(group, saved, strict=True):
                tensor.copy_(value)


@torch.no_grad()
def _difference(before: Groups, expected: Groups, found: Groups) -> float:
    """Return |found - expected| / |expected - before|, for the group where it is largest.

    It is taken over the whole group, and for its median tensor, since a few large tensors can hide all the others.
    """

    def distances(first: list[Tensor], second: list[Tensor]) -> Tensor:
        return torch.stack([(a.float() - b.float()).norm() for a, b in zip(first, second, strict=True)])

    ratios = []
    for start, wanted, got in zip(before, expected, found, strict=True):
        if start:
            errors, moves = distances(got, wanted), distances(wanted, start) + 1e-12
            ratios += [errors.norm() / moves.norm(), (errors / moves).median()]
    return torch.stack(ratios).max().item()
