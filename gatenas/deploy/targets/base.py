"""What every export format provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from gatenas.deploy import latency
from gatenas.deploy.footprint import Footprint
from gatenas.deploy.records import FileFacts
from gatenas.deploy.stages import cascade
from gatenas.space.spec import Shape

Precision = Literal["float32", "fp16", "int8"]
BYTES: dict[Precision, int] = {"float32": 4, "fp16": 2, "int8": 1}
Runner = Callable[[Tensor], Tensor]
"""Maps N x C x H x W images in 0..1 to probabilities."""


@dataclass(frozen=True)
class Exportable:
    """A model in the form that targets take."""

    stages: Sequence[nn.Module]
    """Each is a `Stage`, or with int8 its quantised graph."""
    last_step: nn.Module
    """Maps logits and features to probabilities."""
    shape: Shape
    threshold: float = 1.0
    """The top probability at which an image exits early."""
    precision: Precision = "float32"
    one_image: bool = False
    """Whether the batch is fixed at one."""
    metadata: dict[str, Any] = field(default_factory=dict)

    def outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return what the last step reads: logits and features."""
        return cascade(self.stages, self.threshold, images)[:2]


class Target(ABC):
    """A file format, and the runtime that its files are checked and timed in."""

    suffix: str
    runtime: str
    precisions: tuple[Precision, ...] = ("float32", "fp16", "int8")
    embedded = False
    """Whether its files always take one image at the native size, have no early exit, and in int8 no float."""
    bytes_per_operator: tuple[int, int] = (0, 0)
    """In float and in int8."""
    int8_bytes_per_channel = 0
    """A bias and the scales."""

    def require(self) -> None:  # noqa: B027
        """Raise `GatenasError` if something must be installed first."""

    @abstractmethod
    def export(self, model: Exportable) -> bytes:
        """Return the file's content."""

    @abstractmethod
    def load(self, content: bytes, threads: int) -> Runner:
        """Open a file as its user would."""

    def size_bytes(self, footprint: Footprint, precision: Precision) -> int:
        """Estimate the size of a file without its metadata, erring high."""
        per_channel = self.int8_bytes_per_channel if precision == "int8" else 4
        weights = BYTES[precision] * footprint.weights + per_channel * footprint.channels + 4 * footprint.constants
        return weights + self.bytes_per_operator[precision == "int8"] * footprint.operators

    def inspect(self, content: bytes) -> FileFacts:
        """Return the figures that only this format's files can tell, to go into an export's result."""
        return {}

    @torch.no_grad()
    def latency_ms(self, content: bytes, images: Tensor) -> float:
        """Return the mean latency over these images, each run on its own."""
        run, threads = self.load(content, latency.THREADS), torch.get_num_threads()
        torch.set_num_threads(latency.THREADS)
        try:
            return latency.of_calls([partial(run, image[None].contiguous()) for image in images])
        finally:
            torch.set_num_threads(threads)
