"""What mattered in a search: each choice's effect on the metric, among trials of the same size, trunk and length."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from gatenas.records import Settings
from gatenas.reports.layouts.survey import KEY_NAMES
from gatenas.runs.folder import outline
from gatenas.runs.summary import JobRow
from gatenas.stats import QUANTILE

MIN_TRIALS = 3
"""A value that fewer trials had is left out."""
MIN_SPARE = 5
"""How many more trials than fitted numbers it takes to judge the noise."""


@dataclass(frozen=True)
class Contrast:
    """One value's difference from the reference value, with its 95% interval."""

    value: Any
    trials: int
    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class Tried:
    """How often a value was tried, and the score and length of its best trial, at whatever size."""

    value: Any
    trials: int
    best: float
    epochs: float


@dataclass(frozen=True)
class Effect:
    """What one choice did. It has contrasts only if the trials can tell it apart from size, trunk and length."""

    choice: str
    tried: Sequence[Tried]
    reference: Any = None
    contrasts: Sequence[Contrast] = ()


def effects(jobs: Sequence[JobRow]) -> list[Effect]:
    """Return what is known of each choice that applied, from every trial's first run, even one that was cut short."""
    trials = [
        job | {"architecture": _choices(job["architecture"])}
        for job in jobs
        if job["phase"] == "explore" and job["state"] == "complete"
    ]
    found = []
    for key, name in {"trunk": "Trunk", **KEY_NAMES}.items():
        scores = defaultdict(list)
        for trial in (relevant := [trial for trial in trials if key in trial["architecture"]]):
            scores[trial["architecture"][key]].append((trial["val_metric"] or 0, trial["epochs"]))
        if scores:
            tried = sorted((Tried(value, len(got), *max(got)) for value, got in scores.items()), key=lambda t: -t.best)
            found.append(Effect(name, tried, *(() if key == "trunk" else _contrasts(key, relevant))))
    return found


def _choices(keys: Settings) -> Settings:
    """Return a trial's choices. Different modules count as one trunk of their own."""
    listed = keys["modules"] if isinstance(keys["modules"], list) else None
    trunk = " + ".join(outline(one).model_name.partition(".")[0] for one in listed or [keys])
    return ({"modules": len(listed)} if listed else keys) | {"trunk": trunk}


def _contrasts(key: str, trials: list[JobRow]) -> tuple[Any, Sequence[Contrast]]:
    """Fit the metric by least squares on the choice, the trunk, and the logarithms of parameters, MACs and epochs.

    Return the reference value, and each other value against it.
    """
    counts = Counter(trial["architecture"][key] for trial in trials)
    values = sorted((value for value in counts if counts[value] >= MIN_TRIALS), key=lambda v: (v != "none", v))
    if len(values) < 2:
        return None, ()
    trials = [trial for trial in trials if trial["architecture"][key] in values]
    others = _covariates(trials)
    design = np.column_stack([others, _indicators(trials, key, values[1:])])
    rank = int(np.linalg.matrix_rank(design))
    if (spare := len(trials) - rank) < MIN_SPARE or rank < np.linalg.matrix_rank(others) + len(values) - 1:
        return None, ()
    scores = np.array([trial["val_metric"] for trial in trials])
    solver = np.linalg.pinv(design, 1e-10)
    fit = solver @ scores
    noise = np.linalg.norm(scores - design @ fit) / np.sqrt(spare)
    margins = stdtrit(spare, QUANTILE) * noise * np.linalg.norm(solver, axis=1)
    own = slice(others.shape[1], None)
    contrasts = [
        Contrast(value, counts[value], difference, difference - margin, difference + margin)
        for value, difference, margin in zip(values[1:], fit[own].tolist(), margins[own].tolist(), strict=True)
    ]
    return values[0], contrasts


def _covariates(trials: list[JobRow]) -> np.ndarray:
    """Return what the choice is adjusted for. The square lets gains from size level off."""
    logs = np.log([[trial["params"], trial["macs"], max(trial["epochs"], 1e-6)] for trial in trials])
    logs -= logs.mean(0)
    trunks = sorted({trial["architecture"]["trunk"] for trial in trials})
    return np.column_stack([_indicators(trials, "trunk", trunks), logs, logs[:, 1] ** 2])


def _indicators(trials: list[JobRow], key: str, values: Sequence[Any]) -> np.ndarray:
    return np.array([[trial["architecture"][key] == value for value in values] for trial in trials], dtype=float)
