import time

import pytest
import torch

from gatenas import hardware
from gatenas.deploy import latency
from gatenas.deploy.costs import CostMeter
from gatenas.space.limits import Limits
from gatenas.space.network import build
from gatenas.space.spec import Architecture


def test_a_timing_follows_cost_and_disturbs_nothing():
    small, large = (build(Architecture(width=width, depth=1), (3, 32, 32), 10) for width in (4, 48))
    state, meter = torch.get_rng_state(), CostMeter(Limits())
    assert 0 < 3 * meter.latency_ms(small) < meter.latency_ms(large)
    assert small.training and torch.equal(state, torch.get_rng_state())


def test_time_off_the_processor_is_not_counted():
    def interrupted():
        end = time.thread_time() + 0.02
        while time.thread_time() < end:
            pass
        time.sleep(0.05)

    assert latency.of_calls([interrupted]) == pytest.approx(25, abs=10)


def test_the_hardware_is_named():
    assert latency.describe() == {"processor": hardware.processor(), "threads": 1}
    assert hardware.processor().strip() and hardware.cores() >= 1
