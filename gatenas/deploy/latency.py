"""Latency: milliseconds for one image on one thread of this processor."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from gatenas.hardware import processor
from gatenas.records import LatencySource

THREADS = 1
SECONDS = 0.15
MIN_PASSES = 3
BUSY = 1.3
"""The machine counts as busy when the clock runs this many times faster than our own time on a core."""


def describe() -> LatencySource:
    """Return what latencies are measured on."""
    return {"processor": processor(), "threads": THREADS}


def of_calls(calls: Sequence[Callable[[], object]]) -> float:
    """Return the mean milliseconds of some single-threaded calls, less what other processes took from them."""
    calls[0]()
    passes: list[list[float]] = []
    start, own_start = time.perf_counter(), time.thread_time()
    while len(passes) < MIN_PASSES or time.perf_counter() - start < SECONDS:
        passes.append([_seconds(call) for call in calls])
    elapsed, own = time.perf_counter() - start, time.thread_time() - own_start
    seconds = float(np.quantile(passes, 0.25, axis=0).mean())
    if elapsed > BUSY * own > 0:  # a long call is interrupted every time, so no quantile escapes that
        seconds = min(seconds, own / (len(passes) * len(calls)))
    return seconds * 1000


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
