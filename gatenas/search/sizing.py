"""Turns a proposal into a candidate that uses the limits, by solving for its width or its image size."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch

from gatenas.deploy.costs import CostMeter
from gatenas.deploy.latency_command import LatencyCommandError
from gatenas.errors import GatenasError
from gatenas.records import Settings
from gatenas.search import cascades
from gatenas.search.budget import work_of
from gatenas.search.candidate import Candidate
from gatenas.search.constants import FROZEN_SHARE
from gatenas.space.choices import split_keys
from gatenas.space.cost import Cost, cost_of
from gatenas.space.limits import Costs, Limits
from gatenas.space.network import Network, build
from gatenas.space.spec import Architecture, Shape
from gatenas.space.taps import stage_count

WORK_SHARE = "size"
"""A proposal's share of the cap on work. It is searched when there is no limit, to trace the front of cost."""
LARGEST_IMAGE = "largest_image"
"""A proposal's bound on the image size that is solved for."""
WIDTHS = (2, 4, 6, *range(8, 48, 4), *range(48, 257, 8))
IMAGE_SIZES = (64, 80, 96, *range(112, 225, 8))
WELL_USED = 0.85
"""Multiples of 4 and 8 run fastest, but a width between them is tried where they use less of a limit than this."""
USEFUL_WIDTH = 8
FEWEST_STAGES = 3
LATENCY_AIM = 0.86
"""Estimates must stay under this share of the latency limit, since the winner is measured again."""
LATENCY_PASS = 0.88
"""The share that a measured finalist may use. A shared machine's speed drifts by the rest within minutes."""
TYPICAL_MS_PER_WORK = 5e-9


def largest_that_fits(ladder: Sequence[int], first: int, loads: Callable[[int], Sequence[float]]) -> int | None:
    """Return the largest size of the ladder at which no load is over 1, from a few calls of `loads`.

    Each load is taken to be a power of the size, which the last two calls reveal.
    """
    fits, fails = -1, len(ladder)
    place = max(0, bisect_right(ladder, first) - 1)
    last: tuple[int, Sequence[float]] | None = None
    while True:
        size = ladder[place]
        now = [max(load, 1e-9) for load in loads(size)]
        fits, fails = (place, fails) if max(now) <= 1 else (fits, place)
        powers = [1.5] * len(now)
        if last:
            powers = [math.log(a / b) / math.log(size / last[0]) for a, b in zip(now, last[1], strict=True)]
        growth = min(-math.log(load) / max(power, 1e-3) for load, power in zip(now, powers, strict=True))
        reach = size * math.exp(min(growth, 10)) * (1.02 if last else 1.1)
        place = min(max(0, bisect_right(ladder, reach) - 1), fails - 1)
        if place <= fits:
            return ladder[fits] if fits >= 0 else None
        last = size, now


@contextmanager
def _unless_it_cannot_be_built() -> Iterator[None]:
    try:
        yield
    except LatencyCommandError:
        raise
    except GatenasError:
        pass


@dataclass
class Sizer:
    """Sizes networks for one data set, under the user's limits and the budget's caps on work."""

    shape: Shape
    classes: int
    meter: CostMeter
    on_gpu: bool = False
    early_exit: bool = False
    """Whether MACs and latency are means over images, with every module kept."""
    scratch_cap: float = math.inf
    pretrained_cap: float = math.inf
    ms_per_work: dict[str, float] = field(default_factory=dict)
    footprints: dict[str, Costs] = field(default_factory=dict)
    latencies: dict[str, float] = field(default_factory=dict)

    @property
    def limits(self) -> Limits:
        """The user's."""
        return self.meter.limits

    def cost(self, spec: Architecture) -> Cost:
        """Return a spec's cost. Of modules that are all alike, no more than two are built."""
        built = spec.modules if spec.modules_differ or spec.layout else min(spec.modules, 2)
        cost = cost_of(spec.keep(range(built)), self.shape, self.classes)
        return Cost(*(count * spec.modules // built for count in vars(cost).values()))

    def training_work(self, spec: Architecture) -> float:
        """Return the work of training on one image. A pretrained trunk has frozen stages, unless it was cut."""
        return work_of(self.cost(spec), self.on_gpu) * (FROZEN_SHARE if spec.fine_tuned and not spec.layout else 1)

    def describe(self, spec: Architecture, keys: Settings, modules: int) -> Candidate:
        """Return the candidate that starts as `spec` and ends with at most `modules`."""
        whole, share = self.cost(spec), modules / spec.modules
        recipe = _split(keys)[1] | ({"keep": modules} if modules < spec.modules else {})
        macs = whole.macs * share
        if self.early_exit and modules > 1:
            recipe, macs = recipe | cascades.RECIPE, macs * self._mean_share(spec, "macs")
        candidate = Candidate(keys, spec, recipe, self.training_work(spec), round(whole.params * share), round(macs))
        if self.limits.max_latency_ms:
            candidate = replace(candidate, latency_ms=self._estimate_latency(candidate))
        if self.limits.max_size or self.limits.max_ram:
            if (name := candidate.largest.identity) not in self.footprints:
                self.footprints[name] = self.meter.estimate(self._build(candidate.largest))
            found = self.footprints[name]
            candidate = replace(candidate, size_bytes=found.size_bytes, peak_ram_bytes=found.peak_ram_bytes)
        return candidate

    def usage(self, costs: Costs) -> dict[str, float]:
        """Return cost over limit for each limit, with room to spare for latency."""
        return self.limits.usage(replace(costs, latency_ms=costs.latency_ms and costs.latency_ms / LATENCY_AIM))

    def fits(self, candidate: Candidate) -> bool:
        """Return whether a candidate's costs are within the limits."""
        return max(self.usage(candidate.costs).values(), default=0) <= 1

    def fit(self, keys: Settings, skip_slow: bool = False) -> Candidate | None:
        """Return the largest candidate with these keys, or None if none can be built within the limits.

        With `skip_slow`, it is None as well where the cap on work leaves too small a network to be worth a trial.
        """
        candidate = self._solve(keys, skip_slow)
        if self.limits.max_latency_ms:
            example = candidate or self.smallest(keys)
            if example and not self._ms_per_work(example.architecture):
                self.measure(example)
                return self._solve(keys, skip_slow)
        return candidate

    def smallest(self, keys: Settings) -> Candidate | None:
        """Return the cheapest candidate with these keys, whether it fits or not. None if none can be built."""
        with _unless_it_cannot_be_built():
            key, ladder, variants = self._freedom(keys)
            return self.describe(_spec(keys | variants[-1] | ({key: ladder[0]} if key else {})), keys, 1)
        return None

    def could_fit(self, keys: Settings) -> bool:
        """Return whether the smallest such network meets the limits that take no timing."""
        if not self.limits.changed(max_latency_ms=None):
            return True
        smallest = self.smallest(keys)
        return bool(smallest and self.fits(replace(smallest, latency_ms=None)))

    def measure(self, candidate: Candidate) -> float:
        """Time the candidate, once, and estimate its like from that from now on."""
        if (spec := candidate.largest).identity not in self.latencies:
            self.latencies[spec.identity] = self.meter.latency_ms(self._build(spec))
        latency = self.latencies[spec.identity] * self._mean_share(spec, "work")
        self.ms_per_work[_family(spec)] = latency / self._inference_work(candidate)
        return latency

    def timed(self, candidate: Candidate) -> Candidate:
        """Return the candidate with an estimated latency, for the record where no limit has called for one."""
        if candidate.latency_ms is None:
            with _unless_it_cannot_be_built():  # a block that does not export can still be searched
                if not self._ms_per_work(candidate.architecture):
                    self.measure(candidate)
                return replace(candidate, latency_ms=self._estimate_latency(candidate))
        return candidate

    def verified(self, candidate: Candidate) -> Candidate | None:
        """Return the candidate with a measured latency, made smaller if its estimate proves too low."""
        if not (limit := self.limits.max_latency_ms):
            return self.timed(candidate)
        for _ in range(3):
            latency = self.measure(candidate)
            if latency <= LATENCY_PASS * limit:
                return replace(candidate, latency_ms=latency)
            if not (smaller := self._solve(candidate.keys, skip_slow=False)):
                break
            # A probe's head still suits a smaller image, but no weights suit a narrower or a shallower network.
            same = smaller.identity_at_any_size == candidate.identity_at_any_size
            candidate = candidate.continued_as(smaller, candidate.parent if same else None)
        return None

    def _build(self, spec: Architecture) -> Network:
        with torch.random.fork_rng(devices=[]):
            return build(spec, self.shape, self.classes).eval()

    def _inference_work(self, candidate: Candidate) -> float:
        spec = candidate.architecture
        kept = (candidate.recipe.get("keep") or spec.modules) / spec.modules
        return self.cost(spec).work * kept * self._mean_share(spec, "work")

    def _mean_share(self, spec: Architecture, cost: str) -> float:
        """Return the share of a network's cost that an image pays on average."""
        if not self.early_exit or spec.modules == 1:
            return 1.0
        costs = [getattr(self.cost(module), cost) for module in spec.module_specs]
        return cascades.mean_cost(costs) / sum(costs)

    def _estimate_latency(self, candidate: Candidate) -> float:
        return self._inference_work(candidate) * (self._ms_per_work(candidate.architecture) or TYPICAL_MS_PER_WORK)

    def _ms_per_work(self, spec: Architecture) -> float | None:
        """Return what was measured for such networks. For a pretrained one with blocks, its plain trunk will do."""
        rates = self.ms_per_work
        return rates.get(_family(spec)) or (rates.get(_family(spec, blocks=False)) if spec.fine_tuned else None)

    def _freedom(self, keys: Settings) -> tuple[str | None, Sequence[int], list[dict[str, int]]]:
        """Return the key to solve for, its ladder, and the variants to fall back on, from the largest."""
        if isinstance(keys.get("modules"), list) or keys.get("layout"):
            return None, (), [{}]
        if not Architecture(trunk=keys.get("trunk", "resnet")).from_library:
            if "width" in keys or "widths" in keys:
                return None, (), [{}]
            step = keys.get("groups", 1)
            return "width", [width for width in WIDTHS if width % step == 0] or [step], [{}]
        stages = 0 if "stages" in keys or LARGEST_IMAGE in keys else stage_count(_spec(keys))
        variants = [{}, *({"stages": count} for count in range(stages - 1, FEWEST_STAGES - 1, -1))]
        sizes = [size for size in IMAGE_SIZES if size <= keys.get(LARGEST_IMAGE, math.inf)]
        return (None, (), variants) if "image_size" in keys else ("image_size", sizes, variants)

    def _solve(self, keys: Settings, skip_slow: bool) -> Candidate | None:
        with _unless_it_cannot_be_built():
            key, ladder, variants = self._freedom(keys)
            for variant in variants:
                if key is None:
                    candidate = self._most_modules(_spec(keys | variant), keys)
                else:
                    candidate = self._climb(keys, variant, key, ladder, skip_slow)
                if candidate:
                    return candidate
        return None

    def _climb(
        self, keys: Settings, variant: dict[str, int], key: str, ladder: Sequence[int], skip_slow: bool
    ) -> Candidate | None:
        cap = self.scratch_cap if key == "width" else self.pretrained_cap
        modules = keys.get("modules", 1)
        useful = next((size for size in ladder if size >= USEFUL_WIDTH), ladder[-1])
        if skip_slow or keys.get(WORK_SHARE, 1) < 1:
            least = modules * self.training_work(_spec(keys | variant | {key: useful, "modules": 1}))
            if least > cap and skip_slow:
                return None
            cap = min(cap, max(cap * keys.get(WORK_SHARE, 1), 1.05 * least))  # a little over, so that `useful` fits
        # A modular network is sized so that half of it fits the limits, and the gate decides which half.
        kept = modules if self.early_exit else min(modules, keys.get("keep") or math.ceil(modules / 2))
        limits = len(self.limits.usage(Costs(1, 1, 1, 1, 1)))

        def loads(size: int) -> list[float]:
            try:
                spec = _spec(keys | variant | {key: size})
            except GatenasError:  # too large to build
                return [2.0] * (1 + limits)
            candidate = self.describe(spec, keys, kept)
            return [candidate.work / cap, *self.usage(candidate.costs).values()]

        size = largest_that_fits(ladder, 12 if key == "width" else keys.get(LARGEST_IMAGE, 160), loads)
        over_cap, *over_limits = loads(size or ladder[0])
        tightest = max(over_limits, default=0)
        if key == "width" and size and over_cap < tightest < WELL_USED and size != ladder[-1]:
            between = size + math.lcm(2, keys.get("groups", 1))
            size = between if max(loads(between)) <= 1 else size
        candidate = self._most_modules(_spec(keys | variant | {key: size or ladder[0]}), keys)
        return candidate and replace(candidate, capped=over_cap > tightest and size != ladder[-1])

    def _most_modules(self, spec: Architecture, keys: Settings) -> Candidate | None:
        most = min(spec.modules, keys.get("keep") or spec.modules)
        counts = [spec.modules] if spec.modules_differ or self.early_exit else range(most, 0, -1)
        return next(filter(self.fits, (self.describe(spec, keys, modules) for modules in counts)), None)


def _split(keys: Settings) -> tuple[Settings, Settings]:
    return split_keys({key: keys[key] for key in keys if key not in (WORK_SHARE, LARGEST_IMAGE)})


def _spec(keys: Settings) -> Architecture:
    return Architecture.parse(_split(keys)[0])


def _family(spec: Architecture, blocks: bool = True) -> str:
    """Networks of one family take about the same time for the same work."""
    trunks = " + ".join(dict.fromkeys(module.trunk for module in spec.module_specs))
    return trunks + " with blocks" * (blocks and spec.placed) + " pruned" * bool(spec.layout)
