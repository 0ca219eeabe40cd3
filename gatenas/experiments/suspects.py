"""From each image's features: how likely its label is to be wrong, and how far it lies from all the others."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gatenas.data.images import Split
from gatenas.trainers.probe import fit_probe

NOISE_RATES = torch.logspace(-3, -0.5, 21)
"""The shares of randomly drawn labels that are considered, from 0.1% to about a third."""
INVERSE_TEMPERATURES = torch.cat([torch.zeros(1), torch.logspace(-1, 0.7, 24)])
CONTENT = "odd content"
MIN_SPREAD = 0.1
"""Measures are logarithms. Among nearly identical images, a difference of a few percent must not count as large."""


def label_scores(features: Tensor, labels: Tensor, classes: int, families: Tensor) -> tuple[Tensor, Tensor]:
    """Return the class that each image looks like, and the probability that its label is wrong.

    A ridge probe that left out the image's family gives logits z, and p = softmax(s z + log prior). A label is taken
    to be drawn at random with probability e, so P(label) = (1 - e) p + e prior, and s and e are fitted to that by
    maximum likelihood. A probe that knows nothing gets s = 0, and then finds no label likely to be wrong.
    """
    logits = fit_probe(features, labels, classes, families, balanced=True).held_out
    prior = labels.bincount(minlength=classes) / len(labels)
    own = torch.stack(
        [(-F.cross_entropy(s * logits + prior.log(), labels, reduction="none")).exp() for s in INVERSE_TEMPERATURES]
    )
    likelihoods = torch.stack([((1 - rate) * own + rate * prior[labels]).log().sum(1) for rate in NOISE_RATES])
    row, column = divmod(int(likelihoods.argmax()), len(INVERSE_TEMPERATURES))
    p, drawn = own[column], NOISE_RATES[row] * prior[labels]
    wrong = drawn * (1 - p) / ((1 - NOISE_RATES[row]) * p + drawn)
    return logits.argmax(1), wrong


def outlier_scores(splits: Sequence[Split], features: Tensor, early: int, pictures: Tensor) -> dict[str, Tensor]:
    """Return, for each way of being unusual, how many standard deviations each image lies above the median.

    The first `early` features are those of a trunk's first stages. Copies share a number in `pictures` and count
    once, so a placeholder that occurs fifty times still stands out.
    """
    _, first, back = np.unique(pictures.numpy(), return_index=True, return_inverse=True)
    contrast, sharpness = torch.cat([_pixel_statistics(split) for split in splits])[first].log().T
    measures = {"blank or faint": -contrast, "blurred": -sharpness, "noisy": sharpness}
    if early:
        measures["odd colour or texture"] = _log_distance(features[first, :early])
    measures[CONTENT] = _log_distance(features[first])
    return {reason: _standardised(values)[back] for reason, values in measures.items()}


def _pixel_statistics(split: Split) -> Tensor:
    """Return N x 2: the standard deviation of each image's grey levels, and that of its gradient relative to it."""
    rows, size = [], max(1, 2**20 // split.pixels[0].size)
    for start in range(0, len(split), size):
        grey = torch.as_tensor(split.take(slice(start, start + size))).float().mean(3)
        contrast = grey.flatten(1).std(1, correction=0) + 0.5
        gradient = torch.cat([grey.diff(dim=axis).flatten(1) for axis in (1, 2)], 1).square().mean(1).sqrt()
        rows.append(torch.stack([contrast, (gradient + 0.2) / contrast], 1))
    return torch.cat(rows)


def _log_distance(features: Tensor) -> Tensor:
    """Return the log of each row's squared Mahalanobis distance from the other rows: h / (1 - h), for leverage h."""
    std = features.std(0)
    x = (features - features.mean(0)) / (std + 0.01 * std.mean() + 1e-8)
    lower = torch.linalg.cholesky(x.T @ x + x.shape[1] * torch.eye(x.shape[1]))
    leverage = torch.linalg.solve_triangular(lower, x.T, upper=False).square().sum(0)
    return leverage.logit(1e-6)


def _standardised(values: Tensor) -> Tensor:
    """Scale by the distance from the median to the 90th percentile, which is 1.28 deviations of a normal variable."""
    median, high = values.quantile(torch.tensor([0.5, 0.9]))
    return (values - median) / max(float(high - median) / 1.28, MIN_SPREAD)
