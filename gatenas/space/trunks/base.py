"""What every trunk offers, so that no caller takes one apart by position."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Role = Literal["unit", "block", "host"]
"""One of the trunk's own units, an attention block, or a unit with an attention block inside."""
PixelStatistics = tuple[Sequence[float], Sequence[float]]
"""The mean and standard deviation of each channel, for pixels in 0..1."""


@dataclass(frozen=True)
class Stage:
    """The layers that work at one resolution."""

    channels: int
    """Of its output, before any pruning."""
    parts: list[tuple[Role, nn.Module]]
    """In the order in which they run."""

    @property
    def units(self) -> list[nn.Module]:
        """The trunk's own units."""
        return [part for role, part in self.parts if role != "block"]


class Trunk(nn.Sequential):
    """Maps normalised N x C x H x W images to N x `features`. Its last layer pools."""

    features: int
    """Before any pruning."""
    taps: tuple[int, ...] = ()
    """The layers whose pooled output goes in front of the last layer's."""
    pixel_statistics: PixelStatistics | None = None
    """What its pretrained weights expect."""

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(x, start=0)

    def run(self, x: Tensor, *pooled: Tensor, start: int = 0, stop: int | None = None) -> tuple[Tensor, ...]:
        """Run some of the layers. Return their output and then every tap so far, from which a later call goes on."""
        for position, layer in list(enumerate(self))[start:stop]:
            x = layer(x)
            if position in self.taps:
                pooled += (F.adaptive_avg_pool2d(x, 1).flatten(1),)
        return x, *pooled

    def finish(self, x: Tensor, *pooled: Tensor, start: int) -> Tensor:
        """Return the features, from what `run(stop=start)` returned."""
        x, *taps = self.run(x, *pooled, start=start)
        return torch.cat([*taps, x], 1) if taps else x

    def stages(self) -> list[Stage]:
        """Return the stages in order."""
        raise NotImplementedError

    def pretrained_layers(self, stages: int | None = None) -> list[nn.Module]:
        """Return the layers that came with pretrained weights: those of the first `stages`, or all."""
        return []

    def inherited_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that must change slowly, since they were trained elsewhere."""
        return []
