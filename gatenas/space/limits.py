"""What a network costs on its device, and what it may cost."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator, Field

from gatenas.schema import Schema
from gatenas.text import parse_bytes, parse_count

MAX_LATENCY_MS = 3_600_000


Count = Annotated[int, BeforeValidator(parse_count), Field(gt=0)]
Bytes = Annotated[int, BeforeValidator(parse_bytes), Field(gt=0, le=10**12)]


@dataclass(frozen=True)
class Costs:
    """For one image, with every module run. None stands for a cost that was not measured."""

    params: int
    macs: int
    latency_ms: float | None = None
    size_bytes: int | None = None
    """Of the exported file."""
    peak_ram_bytes: int | None = None
    """Of the activations that are held at once."""


class Limits(Schema):
    """Upper bounds on the pruned network, in its worst case."""

    max_params: Count | None = None
    max_macs: Count | None = None
    max_latency_ms: float | None = Field(None, gt=0, le=MAX_LATENCY_MS)
    max_size: Bytes | None = None
    max_ram: Bytes | None = None
    int8: bool = False
    """Size, RAM and latency are those of the quantised model."""

    def __bool__(self) -> bool:
        return any((self.max_params, self.max_macs, self.max_latency_ms, self.max_size, self.max_ram))

    def usage(self, costs: Costs) -> dict[str, float]:
        """Return cost over limit, by the limit's name, where both are known."""
        limited = {
            "max_params": costs.params,
            "max_macs": costs.macs,
            "max_latency_ms": costs.latency_ms,
            "max_size": costs.size_bytes,
            "max_ram": costs.peak_ram_bytes,
        }
        return {name: cost / limit for name, cost in limited.items() if cost and (limit := getattr(self, name))}

    def peak_usage(self, costs: Costs) -> float:
        """Return the share that these costs use of the tightest limit. Over 1 does not fit."""
        return max(self.usage(costs).values(), default=0.0)
