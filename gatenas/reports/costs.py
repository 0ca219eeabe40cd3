"""How each cost of a network is named and written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gatenas.records import LatencySource, ModelMetrics, Settings
from gatenas.text import byte_size, count, plural


def milliseconds(value: float) -> str:
    """Write 1.234 as `1.23 ms`."""
    return f"{value:.{2 if value < 1 else 3}g} ms" if value < 999.5 else f"{value:,.0f} ms"


@dataclass(frozen=True)
class Cost:
    """One cost's name and format, and the key of its limit."""

    name: str
    write: Callable[[float], str]
    limit: str

    @property
    def heading(self) -> str:
        return self.name[0].upper() + self.name[1:]

    def limit_note(self, limits: Settings) -> str:
        """Return ` (limit 300 kB)`, or nothing if this cost has no limit."""
        return f" (limit {self.write(limit)})" if (limit := limits.get(self.limit)) else ""


COSTS = {
    "params": Cost("parameters", count, "max_params"),
    "macs": Cost("MACs", count, "max_macs"),
    "latency_ms": Cost("latency", milliseconds, "max_latency_ms"),
    "size_bytes": Cost("file size", byte_size, "max_size"),
    "peak_ram_bytes": Cost("peak RAM", byte_size, "max_ram"),
}


def costs_of(rows: Sequence[Mapping[str, Any]], limits: Settings) -> dict[str, Cost]:
    """Return the costs that some of these rows have, with the limited ones first. Parameters stand for file size."""
    limited = {key for key, cost in COSTS.items() if limits.get(cost.limit)}
    limited |= {"params"} if "size_bytes" in limited else set()
    known = [key for key in COSTS if any(row.get(key) for row in rows)]
    return {key: COSTS[key] for key in sorted(known, key=lambda key: key not in limited)}


def runtime_name(latency: LatencySource) -> str:
    """Say what a latency was measured on."""
    if latency.get("command"):
        return "timed by your --latency-command"
    return f"ONNX Runtime, {latency['processor']}, {plural(latency['threads'], 'thread')}"


def precision(model: ModelMetrics) -> str:
    """Return the precision that a model's size and RAM are for."""
    return "int8" if model.get("int8") else "float32"


def suits_litert(limits: Settings, early_exit: object) -> bool:
    """Return whether to suggest LiteRT: limits on memory point to a small device, and its files have no early exit."""
    return bool(limits.get("max_size") or limits.get("max_ram")) and not early_exit
