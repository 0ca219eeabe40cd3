"""Confidence intervals for an accuracy, and for the margin between two networks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

QUANTILE = 0.975
Z = NormalDist().inv_cdf(QUANTILE)
SEED_NOISE = 0.05
"""The least that a metric is taken to vary between seeds: its standard deviation, as a share of the error rate.

One seed cannot measure it, and two or three often agree by chance.
"""

Run = Sequence[int] | NDArray[np.integer[Any]] | float
"""One trained network: the class that it predicts for each image or, if those were not stored, just its metric."""
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Margin:
    """How far one network is ahead of another, from -1 to 1, with a 95% confidence interval."""

    difference: float
    low: float
    high: float
    seeds: int
    images: int
    candidates: int = 1
    """How many comparisons the interval is corrected for, such as the networks that the first was the best of."""

    @property
    def significant(self) -> bool:
        """Whether the interval leaves out zero."""
        return self.low > 0 or self.high < 0


def interval(accuracy: float, n: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for an accuracy measured on `n` images."""
    if n < 1:
        return 0.0, 1.0
    centre = (accuracy * n + Z * Z / 2) / (n + Z * Z)
    half_width = Z * math.sqrt(n * accuracy * (1 - accuracy) + Z * Z / 4) / (n + Z * Z)
    return max(0.0, centre - half_width), min(1.0, centre + half_width)


def metric_of(run: Run, labels: ArrayLike, metric: str = "accuracy") -> float:
    """Return a run's accuracy or balanced accuracy."""
    return _Sample(labels, metric).score(run)


def metric_interval(predictions: ArrayLike, labels: ArrayLike, metric: str = "accuracy") -> tuple[float, float]:
    """Return the 95% interval of an accuracy or a balanced accuracy. The rarest classes decide the latter's width."""
    correct = np.equal(predictions, labels).astype(float)
    if metric == "accuracy":
        return interval(float(correct.mean()), len(correct))
    sample = _Sample(labels, metric)
    centre, variance = sample.estimate(correct, extremes=(0, 1), added=Z * Z / 2)
    return _bounds(sample.score(np.asarray(predictions)), centre, Z * math.sqrt(variance), lowest=0)


def margin(
    ours: Sequence[Run], theirs: Sequence[Run], labels: ArrayLike, metric: str = "accuracy", candidates: int = 1
) -> Margin:
    """Return the lead of `ours` over `theirs`. Each has one run for each seed, scored on the images with `labels`.

    The interval covers both the draw of the images and the draw of the seeds. If `ours` was picked as the best of
    several on these same images, give their number as `candidates`, and it is widened to allow for that (Bonferroni).
    """
    sample, seeds = _Sample(labels, metric), len(ours)
    scores = np.array([[sample.score(run) for run in pair] for pair in zip(ours, theirs, strict=True)])
    leads = scores[:, 0] - scores[:, 1]
    weights = np.repeat([1 / seeds, -1 / seeds], seeds)
    measured = leads.var(ddof=1) / seeds if seeds > 1 else 0.0
    found = contrast(weights, [*ours, *theirs], labels, metric, (measured, seeds - 1), candidates)
    return Margin(*found, seeds, len(sample.weights), candidates)


def contrast(
    weights: Floats, runs: Sequence[Run], labels: ArrayLike, metric: str, noise: tuple[float, int], comparisons: int
) -> tuple[float, float, float]:
    """Return a weighted sum of the runs' metrics, whose weights add up to zero, and the ends of its 95% interval.

    `noise` is the sum's variance between seeds as far as it could be measured, and the degrees of freedom behind that.
    """
    from scipy.special import stdtrit

    sample, (measured, freedom) = _Sample(labels, metric), noise
    scores = np.array([sample.score(run) for run in runs])
    difference, error_rate = float(np.clip(weights @ scores, -1, 1).round(12)), 1 - scores.mean()
    if all(np.ndim(run) for run in runs):
        centre, image_variance = sample.estimate(weights @ np.equal(np.array(runs), labels), extremes=(-1, 1), added=1)
    else:
        # At worst the two sides never err, or are never right, on the same image, and differ on those that weigh most.
        heaviest = float(sample.weights.max())
        disagreement = 2 * min(error_rate, 1 - error_rate) + 2 * heaviest
        centre, image_variance = difference, min(heaviest * disagreement, float(sample.weights @ sample.weights))
    variance = image_variance + max(measured, (SEED_NOISE * error_rate) ** 2 * (weights @ weights))
    # Welch-Satterthwaite: only the part that was measured from the seeds has few degrees of freedom.
    combined = freedom * (variance / measured) ** 2 if measured > 1e-18 else math.inf
    quantile = stdtrit(min(combined, 1e9), 1 - (1 - QUANTILE) / comparisons)
    return difference, *_bounds(difference, centre, quantile * math.sqrt(variance), lowest=-1)


class _Sample:
    """Labelled images, in strata that count alike: the classes for balanced accuracy, and one for accuracy."""

    def __init__(self, labels: ArrayLike, metric: str) -> None:
        self.labels = np.asarray(labels)
        strata = self.labels if metric == "balanced_accuracy" else np.zeros_like(self.labels)
        _, self.strata, self.counts = np.unique(strata, return_inverse=True, return_counts=True)
        self.weights: Floats = 1 / (len(self.counts) * self.counts[self.strata])

    def score(self, run: Run) -> float:
        if not np.ndim(run):
            return float(np.asarray(run))
        return float((np.bincount(self.strata, np.equal(run, self.labels)) / self.counts).mean())

    def estimate(self, values: Floats, extremes: tuple[int, int], added: float) -> tuple[float, float]:
        """Return the weighted mean of a value for each image, and its variance, after adding pseudo-observations.

        Two images that agree show no variance. So `added` observations of each extreme are shared among the strata,
        most going to the smallest. With one stratum this is Agresti and Coull's interval for a proportion, or Bonett
        and Price's for a paired difference.
        """
        pseudo = added / self.counts / (1 / self.counts).sum()
        weight = 1 / (len(self.counts) * (self.counts + 2 * pseudo))
        mean = weight[self.strata] @ values + weight @ pseudo * sum(extremes)
        squares = np.bincount(self.strata, (values - mean) ** 2) + pseudo * sum((x - mean) ** 2 for x in extremes)
        return float(mean), float(weight**2 @ squares)


def _bounds(observed: float, centre: float, half_width: float, lowest: float) -> tuple[float, float]:
    """Return an interval that holds the observed value and nothing impossible."""
    low, high = min(observed, centre - half_width), max(observed, centre + half_width)
    return float(max(lowest, low)), float(min(1, high))


def within_drop(metric: float, whole: float, max_drop: float) -> bool:
    """Whether a metric is within `max_drop` points of the whole model's."""
    return 100 * (whole - metric) <= max_drop + 1e-9
