"""The obvious choices: the baseline that a search has to beat, and the cheapest that it could try."""

from dataclasses import replace
from itertools import product
from typing import Any

from gatenas.deploy.costs import CostMeter
from gatenas.errors import GatenasError
from gatenas.records import Settings
from gatenas.search.candidate import Candidate
from gatenas.search.sizing import LATENCY_AIM, Sizer
from gatenas.space.choices import Space, split_keys
from gatenas.space.limits import Limits
from gatenas.space.spec import Architecture
from gatenas.text import count

DEEPER_FROM_WIDTH = 16
SAME_COST = 1.1


def largest_resnet(sizer: Sizer) -> Candidate | None:
    """Return the largest ResNet that fits. It has two units in a stage unless that leaves it thin."""
    deeper = sizer.fit({"trunk": "resnet", "depth": 2})
    if deeper and deeper.architecture.width >= DEEPER_FROM_WIDTH:
        return deeper
    return sizer.fit({"trunk": "resnet", "depth": 1})


def resnet_baseline(sizer: Sizer, leader_macs: int) -> Candidate | None:
    """Return the largest ResNet that fits or, with no limit to go by, one that costs about `leader_macs`."""
    if sizer.limits:
        return largest_resnet(sizer)
    matched = replace(sizer, meter=CostMeter(Limits(max_macs=round(leader_macs * SAME_COST))))
    return largest_resnet(matched) or sizer.smallest({"trunk": "resnet", "depth": 1})


def cheapest_keys(space: Space, sizer: Sizer) -> Settings:
    """Return the keys of a cheap candidate that fits, or raise `GatenasError` with the cost of the cheapest."""

    def least(key: str) -> Any:
        values = space.values(key)
        return min(values) if isinstance(values[0], int | float | list) else values[0]

    trunks = sorted(space.values("trunk"), key=lambda trunk: Architecture(trunk=trunk).from_library)
    levels = sorted(space.values("attention"), key=lambda level: level != "none")
    tried: list[Candidate] = []
    keys: Settings = {}
    for level, trunk, structure, groups in product(levels, trunks, space.values("structure"), space.values("groups")):
        corner = {"trunk": trunk, "attention": level, "structure": structure, "groups": groups}
        keys = space.sample(lambda key, _, corner=corner: corner.get(key) or least(key))  # type: ignore[misc]
        if all(keys != other.keys for other in tried) and (candidate := sizer.smallest(keys)):
            if sizer.fit(keys):
                return keys
            if sizer.limits.max_latency_ms:  # a refusal should not rest on an estimate
                candidate = replace(candidate, latency_ms=sizer.measure(candidate))
                if sizer.fit(keys):
                    return keys
            tried.append(candidate)
        if tried and level != "none" and "none" in levels:
            break
    if not tried:
        spec = Architecture.parse(split_keys(keys)[0], "space")
        sizer.cost(spec)
        raise GatenasError("space: none of its networks can be built. Check that width divides into groups.")
    cheapest = min(tried, key=lambda one: sizer.limits.peak_usage(one.costs))
    latency = (
        f", and takes {cheapest.latency_ms:.2g} ms (it must be {1 - LATENCY_AIM:.0%} under the limit)"
        if cheapest.latency_ms
        else ""
    )
    given = sizer.limits.usage(cheapest.costs)
    limits = " and ".join(f"--{key.replace('_', '-')} {getattr(sizer.limits, key):,.10g}" for key in given)
    memory = ""
    if cheapest.size_bytes and cheapest.peak_ram_bytes:
        memory = f", a file of {count(cheapest.size_bytes)}B and {count(cheapest.peak_ram_bytes)}B of RAM"
    raise GatenasError(
        f"Nothing in the search space meets {limits}. The cheapest candidate, {cheapest.largest.label}, has "
        f"{count(cheapest.params)} parameters and {count(cheapest.macs)} MACs{memory}{latency}. "
        "Raise the limit, or widen the space."
    )
