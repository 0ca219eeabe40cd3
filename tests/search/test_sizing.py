import random
from pathlib import Path

import pytest

from gatenas.config import gather
from gatenas.deploy.costs import CostMeter
from gatenas.search import default_space
from gatenas.search.proposals import preferring
from gatenas.search.rungs.augment import is_harmless
from gatenas.search.sizing import WIDTHS, Sizer, largest_that_fits
from gatenas.space.choices import Space
from gatenas.space.cost import cost_of
from gatenas.space.limits import Limits

CONFIGS = Path(__file__).parents[2] / "configs"
SHAPE = (1, 12, 12)


@pytest.mark.parametrize("limit", [10, 400, 5_000, 78_000, 500_000, 10**9])
def test_the_largest_width_is_found_in_a_few_calls(limit):
    def params(width):
        return 280 * width**2 + 90 * width

    calls = []
    found = largest_that_fits(WIDTHS, 12, lambda width: calls.append(width) or [params(width) / limit, 0.5])
    assert found == max((width for width in WIDTHS if params(width) <= limit), default=None)
    assert len(calls) <= 3


@pytest.mark.parametrize("seed", range(12))
def test_sampled_candidates_build_and_meet_the_limits(seed):
    rng = random.Random(seed)
    widths = {"width": "4..20"} if seed % 3 == 0 else {}
    space = Space.parse(default_space.DEFAULT | {"trunk": ["resnet", "inverted", "plain"], "depth": [1, 2]} | widths)
    limit = rng.choice([30_000, 100_000])
    sizer = Sizer(SHAPE, 3, CostMeter(Limits(max_params=limit)))
    candidate = next(filter(None, (sizer.fit(space.sample(preferring({}, rng))) for _ in range(20))))
    assert cost_of(candidate.largest, SHAPE, 3).params <= candidate.params <= limit


def test_the_cap_on_work_decides_the_width_unless_the_user_does():
    sizer = Sizer(SHAPE, 3, CostMeter(Limits()), scratch_cap=3e6)
    solved = sizer.fit({"trunk": "resnet", "depth": 1})
    assert solved.capped and solved.work <= 3e6 < sizer.fit({"depth": 1, "width": solved.architecture.width + 4}).work
    assert sizer.fit({"trunk": "resnet", "depth": 3, "modules": 3}, skip_slow=True) is None


@pytest.mark.parametrize(("limit", "width"), [(420_000, 24), (500_000, 26), (550_000, 28)])
def test_a_round_width_is_preferred_unless_it_wastes_the_limit(limit, width):
    assert Sizer(SHAPE, 3, CostMeter(Limits(max_params=limit))).fit({"depth": 2}).architecture.width == width


def test_a_pretrained_trunk_gives_up_image_size_and_then_stages():
    def fitted(**limits):
        return (
            Sizer((3, 64, 64), 5, CostMeter(Limits(**limits))).fit({"trunk": "timm:mobilenetv3_small_100"}).architecture
        )

    assert (fitted(max_macs="22M").image_size, fitted(max_macs="22M").stages) == (128, None)
    assert (fitted(max_params="500k").image_size, fitted(max_params="500k").stages) == (224, 4)


def test_blocks_in_a_pretrained_trunk_need_no_timing_of_their_own():
    sizer, keys = Sizer((3, 64, 64), 5, CostMeter(Limits(max_latency_ms=100))), {"trunk": "timm:lcnet_050"}
    plain, with_blocks = (sizer.fit(keys | {"image_size": 64, "attention": level}) for level in ("none", "ams"))
    assert len(sizer.latencies) == 1 and with_blocks.latency_ms > plain.latency_ms
    assert sizer.verified(with_blocks) and len(sizer.latencies) == 2


def test_the_shipped_configs_say_what_they_claim():
    assert Space.parse(gather(config=CONFIGS / "default-space.yaml").space) == Space.parse(default_space.DEFAULT)
    paper = Space.parse(gather(config=CONFIGS / "paper-axes.yaml").space)
    assert {key for key in paper.choices if paper.values(key)[1:]} == {"groups", "structure", "attention", "modules"}


@pytest.mark.parametrize(
    ("kind", "plain", "probe", "harmless"),
    [
        ("flip", 0.80, 0.78, True),
        ("flip", 0.98, 0.95, False),
        ("crop", 0.80, 0.74, True),
        ("crop", 0.80, 0.60, False),
        ("flip", 0.15, 0.20, False),
    ],
)
def test_an_augmentation_may_cost_a_short_run_only_a_little(kind, plain, probe, harmless):
    assert is_harmless(kind, plain, probe, chance=0.1, noise=0.01) == harmless
