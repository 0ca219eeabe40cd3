"""The networks that a screen may score, and their scores from linear probes on frozen features."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gatenas.data.images import Images
from gatenas.deploy.model import pack
from gatenas.records import Settings
from gatenas.search import cascades
from gatenas.search.candidate import Candidate
from gatenas.search.constants import FROZEN_SHARE
from gatenas.search.features import pooled_features
from gatenas.search.sizing import FEWEST_STAGES, IMAGE_SIZES, Sizer
from gatenas.space.choices import Space
from gatenas.space.limits import Costs
from gatenas.space.spec import Architecture
from gatenas.space.taps import head_columns, stage_count
from gatenas.trainers.probe import Probe, fit_probe

COSTED_AT = 160
"""A trunk is built, counted and timed at this image size. Its costs at another are taken to follow the area."""
SMALLER = 0.68
"""The side of the smaller image that competes with the largest that fits. It costs under half, so that pairs fit."""
MOST_CUT = 12
"""A network may be this many times over a limit on parameters or file size, and be cut to it."""
HEAD_SCALE = 0.4
"""A head starts as its probe times this. With softer logits, a short fine-tune ended with a 5 to 10% lower loss."""
CUTTABLE, TIMED = ("max_params", "max_size"), ("max_macs", "max_latency_ms")


def scaled(candidate: Candidate, size: int) -> Candidate:
    """Return a candidate at another image size, with estimated costs."""
    area = (size / (candidate.architecture.image_size or size)) ** 2
    return replace(
        candidate,
        keys=candidate.keys | {"image_size": size},
        architecture=candidate.architecture.changed(image_size=size),
        work=candidate.work * area,
        macs=round(candidate.macs * area),
        latency_ms=candidate.latency_ms and candidate.latency_ms * area,
        peak_ram_bytes=candidate.peak_ram_bytes and round(candidate.peak_ram_bytes * area),
    )


def joined_costs(first: Candidate, second: Candidate, early_exit: bool) -> Costs:
    """Return the costs of two modules in one network."""
    time = cascades.mean_cost if early_exit else sum
    return Costs(
        first.params + second.params,
        round(time([first.macs, second.macs])),
        first.latency_ms and time([first.latency_ms, second.latency_ms or 0]),
        first.size_bytes and first.size_bytes + (second.size_bytes or 0),
        first.peak_ram_bytes and max(first.peak_ram_bytes, second.peak_ram_bytes or 0),
    )


def joined(first: Candidate, second: Candidate, early_exit: bool) -> Candidate:
    """Return the network of two different modules, the cheaper first."""
    first, second = sorted((first, second), key=lambda one: (one.macs, one.params))
    keys, costs = {"modules": [first.keys, second.keys]}, joined_costs(first, second, early_exit)
    return Candidate(keys, Architecture.parse(keys), {}, first.work + second.work, **vars(costs))


def variants(trunk: Settings, space: Space, sizer: Sizer, cut_cap: float) -> list[Candidate]:
    """Return one trunk at each depth, with and without taps, at a few image sizes.

    One over a limit on size may be cut to it, if the work of training all its stages is within `cut_cap`.
    """
    stages = stage_count(Architecture.parse(trunk))
    counts = sorted({*range(FEWEST_STAGES, stages), *(n for n in space.values("stages") if n < stages)}, reverse=True)
    depths: dict[tuple[int, int], Candidate] = {}
    for depth in ({}, {"head_conv": False}, *({"stages": count} for count in counts)):
        keys = trunk | depth | {"taps": True, "image_size": COSTED_AT}
        columns = head_columns(spec := Architecture.parse(keys))
        if (columns.start, columns.stop) not in depths:  # a ResNet has no head convolution to drop
            if not depths and sizer.limits.max_latency_ms:
                sizer.measure(sizer.describe(spec, keys, 1))
            depths[columns.start, columns.stop] = sizer.describe(spec, keys, 1)

    def admitted(one: Candidate, time: float) -> bool:
        """Return whether it takes at most that share of a limit on MACs or latency, and meets the others."""
        allowed = dict.fromkeys(CUTTABLE, MOST_CUT if cut_cap else 1) | dict.fromkeys(TIMED, time)
        return all(share <= allowed.get(limit, 1) for limit, share in sizer.usage(one.costs).items())

    def largest(one: Candidate, time: float = 1) -> int | None:
        fitting = [size for size in IMAGE_SIZES if admitted(scaled(one, size), time)]
        to_cut = any(sizer.usage(one.costs).get(limit, 0) > 1 for limit in CUTTABLE)
        cap = cut_cap * FROZEN_SHARE if to_cut else sizer.pretrained_cap
        affordable = [size for size in fitting if scaled(one, size).work <= cap]
        return max(affordable or fitting[:1], default=None)

    sizes = list(space.values("image_size"))
    if not sizes and (tops := [size for size in map(largest, depths.values()) if size]):
        smaller = min(IMAGE_SIZES, key=lambda size: abs(size - SMALLER * tops[0]))
        sizes = list(dict.fromkeys([tops[0], smaller, *[size for size in tops if size > tops[0]][:1]]))
        if sizer.early_exit:
            whole = next(iter(depths.values()))
            ends = [largest(whole, cascades.CHEAPER), largest(whole, cascades.COSTLIER)]
            sizes = list(dict.fromkeys([tops[0], *filter(None, ends)]))
    found, most = [], cascades.COSTLIER if sizer.early_exit else 1
    for size in sizes:
        for one in depths.values():
            tapped = scaled(one, size)
            if admitted(tapped, most) if "image_size" in space else size <= (largest(one, most) or 0):
                found += [tapped, _without_taps(tapped, sizer.classes)]
    return found


def _without_taps(candidate: Candidate, classes: int) -> Candidate:
    spec = candidate.architecture.changed(taps=False)
    params = candidate.params - classes * head_columns(spec).start
    return replace(candidate, keys=candidate.keys | {"taps": False}, architecture=spec, params=params)


@dataclass
class Prober:
    """Fits probes on the first `count` of the training images, in an order that keeps the classes in proportion."""

    images: Images
    device: torch.device
    count: int
    balanced: bool
    deepest: dict[tuple[Any, ...], Architecture]
    """For each pass, the spec that runs as far as any of its candidates."""
    features: dict[tuple[Any, ...], Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        labels = self.images.train.labels
        shuffled = np.random.default_rng(0).permutation(len(labels))
        by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
        counts = self.images.counts
        rank = np.arange(len(labels)) - (np.cumsum(counts) - counts)[labels[by_class]]
        turn = rank if self.balanced else rank / counts[labels[by_class]]  # a rare class needs all its images
        self.positions = by_class[np.argsort(turn, kind="stable")][: self.count]
        self.labels = torch.as_tensor(labels[self.positions])

    def probe(self, spec: Architecture, **options: Any) -> Probe:
        """Return the probe of one module, running its trunk if no other candidate has."""
        if (name := pass_of(spec)) not in self.features:
            self.features[name] = pooled_features(self.deepest[name], self.images, "train", self.device, self.positions)
        families = self.images.families
        families_here = None if families is None else torch.as_tensor(families[self.positions])
        features = self.features[name][:, head_columns(spec)]
        return fit_probe(features, self.labels, len(self.images.classes), families_here, self.balanced, **options)


def pass_of(spec: Architecture) -> tuple[Any, ...]:
    """Return what names one run of a trunk over the images, which serves all its depths."""
    return spec.trunk, spec.pretrained, spec.image_size


def head_weights(spec: Architecture, probes: list[Probe]) -> bytes:
    """Return the part of a network's state dict that makes each module's head its probe."""
    tensors: dict[str, Tensor] = {}
    for k, (module, probe) in enumerate(zip(spec.module_specs, probes, strict=True)):
        weight, bias = HEAD_SCALE * probe.weight, HEAD_SCALE * probe.bias
        own = {"head.weight": weight, "head.bias": bias, "feature_mean": probe.mean, "feature_std": probe.std}
        if not module.taps:  # such a head reads the features as they come
            own = {"head.weight": weight / probe.std, "head.bias": bias - (weight / probe.std) @ probe.mean}
        tensors |= {f"branches.{k}.{name}": tensor for name, tensor in own.items()}
    return pack(tensors)
