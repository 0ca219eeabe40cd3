"""The obvious choices: the plain network that a search has to beat, and the cheapest that it could try."""

from dataclasses import replace
from itertools import product
from typing import Any

from gatenas.errors import GatenasError
from gatenas.search.candidate import Candidate
from gatenas.search.sizing import IMAGE_SIZES, LATENCY_AIM, Sizer
from gatenas.space.choices import Space, split_keys
from gatenas.space.limits import Limits
from gatenas.space.spec import Architecture
from gatenas.text import count

DEEPER_FROM_WIDTH = 16
SHARP_ENOUGH = 144
"""The image size beyond which a larger trunk is worth more than a larger image."""
SAME_COST = 1.1


def plain_trunks(space: Space, sizer: Sizer) -> list[Candidate]:
    """Return each of the space's timm trunks that fits, with nothing added to it."""
    fixed = {key: space.values(key)[-1] for key in ("pretrained", "image_size") if key in space}
    fitted = (sizer.fit(fixed | {"trunk": trunk}) for trunk in space.values("trunk") if trunk.startswith("timm:"))
    return [candidate for candidate in fitted if candidate]


def plain_resnet(sizer: Sizer) -> Candidate | None:
    """Return the largest plain ResNet that fits. It has two units in a stage unless that leaves it thin."""
    deeper = sizer.fit({"trunk": "resnet", "depth": 2})
    if deeper and deeper.architecture.width >= DEEPER_FROM_WIDTH:
        return deeper
    return sizer.fit({"trunk": "resnet", "depth": 1})


def baseline(space: Space, sizer: Sizer, leader_macs: int | None = None) -> Candidate | None:
    """Return a plain fine-tune of the largest trunk that fits or, failing that, a plain ResNet.

    With no limit to go by, the ResNet costs about `leader_macs`.
    """

    def merit(candidate: Candidate) -> tuple[bool, int, int]:
        spec = candidate.architecture
        return not spec.stages, min(spec.image_size or IMAGE_SIZES[-1], SHARP_ENOUGH), candidate.params

    if trunks := plain_trunks(space, sizer):
        return max(trunks, key=merit)
    if leader_macs and not sizer.limits:
        matched = replace(sizer, limits=Limits(max_macs=round(leader_macs * SAME_COST)))
        return plain_resnet(matched) or sizer.smallest({"trunk": "resnet", "depth": 1})
    return plain_resnet(sizer)


def cheapest_keys(space: Space, sizer: Sizer) -> dict[str, Any]:
    """Return the keys of a cheap candidate that fits, or raise `GatenasError` with the cost of the cheapest."""

    def least(key: str) -> Any:
        values = space.values(key)
        return min(values) if isinstance(values[0], int | float | list) else values[0]

    trunks = sorted(space.values("trunk"), key=lambda trunk: trunk.startswith("timm:"))
    levels = sorted(space.values("attention"), key=lambda level: level != "none")
    tried: list[Candidate] = []
    keys: dict[str, Any] = {}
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
        sizer.cost(spec, spec.modules)
        raise GatenasError("space: none of its networks can be built. Check that width divides into groups.")
    cheapest = min(tried, key=lambda one: sizer.limits.load(one.params, one.macs, one.latency_ms))
    latency = (
        f", and takes {cheapest.latency_ms:.2g} ms (a search needs {1 - LATENCY_AIM:.0%} to spare)"
        if cheapest.latency_ms
        else ""
    )
    limits = " and ".join(f"--{key.replace('_', '-')} {value:,g}" for key, value in limit_keys(sizer.limits).items())
    raise GatenasError(
        f"Nothing in the search space meets {limits}. The cheapest candidate, {cheapest.largest.label}, has "
        f"{count(cheapest.params)} parameters and {count(cheapest.macs)} MACs{latency}. "
        "Raise the limit, or widen the space."
    )


def limit_keys(limits: Limits) -> dict[str, float]:
    """Return the limits that are set."""
    return {key: value for key in Limits.model_fields if (value := getattr(limits, key))}
