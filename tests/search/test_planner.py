from importlib import import_module

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatenas.search.planner import Budget, plan_rungs, work_caps

WORK = 2e7
budgets = st.builds(
    Budget,
    seconds=st.floats(5, 1e5),
    rate=st.floats(1e9, 1e14),
    images=st.integers(10, 10**6),
    on_gpu=st.booleans(),
    devices=st.integers(1, 8),
    timed=st.just(True),
    trials=st.none() | st.integers(1, 500),
)


@settings(derandomize=True, deadline=None)
@given(budgets, st.booleans(), st.booleans())
def test_the_rungs_share_out_the_whole_budget_and_the_final_training_gets_most(budget, pretrained, cut):
    rungs = plan_rungs(budget, WORK, pretrained, cut)
    names = [rung.name for rung in rungs]
    assert all(import_module(f"gatenas.search.rungs.{name}").run for name in names) and names[-1] == "final"
    assert ("screen" in names) == pretrained
    assert sum(rung.share for rung in rungs) == pytest.approx(1)
    assert rungs[-1].share == max(rung.share for rung in rungs) > (0.35 if pretrained else 0.6)


@settings(derandomize=True, deadline=None)
@given(budgets)
def test_more_time_never_means_a_smaller_network(budget):
    longer = Budget(**vars(budget) | {"seconds": 2 * budget.seconds})
    assert all(a <= b for a, b in zip(work_caps(budget, WORK), work_caps(longer, WORK), strict=True))


def test_the_screen_gives_way_until_the_final_training_can_afford_a_fine_tune():
    def screen_share(seconds, rate=4e10):
        return plan_rungs(Budget(seconds, rate, 2600, timed=True), 2e8, pretrained=True)[0].share

    assert screen_share(30) == 0.12 < screen_share(65) < screen_share(100) == 0.3
    assert screen_share(30, rate=4e11) == 0.3
