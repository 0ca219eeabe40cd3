"""From logits to probabilities that mean something: a temperature, which rises for images unlike the training images.

An image is then `unsure`, for either reason, exactly when its top probability is under one threshold.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from gatenas.data.images import Split
from gatenas.deploy.inference import as_native_input, batch_size, batches
from gatenas.space.network import Network

PASSED = 0.95
"""The share of validation images that are not `unsure`."""
ALWAYS_SURE = 0.9
"""The threshold is never higher, however easy the validation images are."""
TRAIN_IMAGES, VAL_IMAGES, OUTLIERS_OF_A_KIND = 384, 1000, 48
MIN_VAL_IMAGES = 20
"""Fewer cannot tell how far from the training images a new one usually lies."""
SKETCH = 24
"""The Mahalanobis distance is estimated from so many random directions."""
KINDS_OF_OUTLIER = 3
SHRINKAGE = 0.1
"""Added to the eigenvalues of the features' correlation matrix."""
USUAL_DEVIATIONS, SLOPE = 2.3, 2.0
"""A novelty score counts from so many standard deviations over its validation mean, and costs so much trust in each."""
TOWARDS_OUTLIERS = 0.4
"""Where outliers lie far off, the limit moves so far towards them, and fewer good images lose trust."""
LEAST_TRUST = 0.04
"""Above zero, so that the order of the classes stays."""
BINS = 15


class Softmax(nn.Module):
    """The last step of a model that has no `Confidence`."""

    def forward(self, logits: Tensor, features: Tensor) -> Tensor:
        return logits.softmax(1)


class Confidence(nn.Module):
    """softmax(logits * trust / temperature), where trust is 1 for features like those of the training images.

    Trust falls with four novelty scores: a Mahalanobis distance, and a linear discriminant for each kind of made-up
    outlier. All is written as linear layers, ReLU and products, which every runtime has in int8.
    """

    temperature: Tensor
    unsure_below: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        scores = 1 + KINDS_OF_OUTLIER
        with torch.random.fork_rng(devices=[]):
            self.sketch, self.distance = nn.Linear(features, SKETCH), nn.Linear(SKETCH, scores)
            self.discriminants = nn.Linear(features, scores)
            self.trust, self.scale = nn.Linear(scores, 1), nn.Linear(1, classes)
        self.register_buffer("temperature", torch.tensor(1.0))
        self.register_buffer("unsure_below", torch.tensor(0.0))
        self.requires_grad_(False).eval()

    def novelty(self, features: Tensor) -> Tensor:
        """Return N x 4 scores, which are negative for a usual image."""
        sketch = self.sketch(features)
        return self.distance(sketch * sketch) + self.discriminants(features)

    def scaled(self, logits: Tensor, features: Tensor) -> Tensor:
        """Return the calibrated logits."""
        return logits * self.scale(self.trust(self.novelty(features).relu()).relu())

    def forward(self, logits: Tensor, features: Tensor) -> Tensor:
        return self.scaled(logits, features).softmax(1)


def outliers(images: Tensor) -> list[Tensor]:
    """Return three sets of images that no training set is like: badly blurred, grey cut-outs, and marks on paper."""
    generator = torch.Generator().manual_seed(0)
    count, channels, *size = images.shape

    def coarse(x: Tensor, factor: float) -> Tensor:
        small = F.adaptive_avg_pool2d(x, tuple(max(2, round(side / factor)) for side in size))  # type: ignore[arg-type]
        return F.interpolate(small, size, mode="bilinear")

    def varied(x: Tensor, *factors: float) -> Tensor:
        return torch.cat([coarse(part, f) for part, f in zip(x.chunk(len(factors)), factors, strict=False)])

    def noise(*factors: float) -> Tensor:
        field = varied(torch.randn(count, 1, *size, generator=generator), *factors)
        return field / field.square().mean((2, 3), keepdim=True).sqrt()

    paper = 0.7 + 0.3 * torch.rand(count, channels, 1, 1, generator=generator)
    cut_outs = varied((1 - images.mean(1, keepdim=True)) * (noise(24, 48) > 0), 1, 3, 6)
    return [varied(images, 4, 6, 9), cut_outs.repeat(1, channels, 1, 1), paper * (noise(1, 2, 4) < 0.9)]


@torch.no_grad()
def fit(
    run: Callable[[Tensor], tuple[Tensor, ...]], train: Split, val: Split, network: Network
) -> tuple[Confidence, tuple[Tensor, Tensor]]:
    """Fit the last step of `run`, which maps the `network`'s input to logits and features.

    Also return what `run` gave for the validation images and then for the outliers.
    """

    def outputs(images: Split | Tensor) -> tuple[Tensor, Tensor]:
        inputs = images.split(batch_size(network)) if isinstance(images, Tensor) else batches(network, images)
        found = [run(x)[:2] for x in inputs]
        logits, features = (torch.cat(parts).cpu().nan_to_num(0, 0, 0) for parts in zip(*found, strict=True))
        return logits, features

    val = val.subset(VAL_IMAGES)
    seen = [outputs(val)]
    logits, features = seen[0]
    confidence = Confidence(features.shape[1], logits.shape[1])
    # A collapsed network's features hardly vary, so whitening them would only magnify rounding errors.
    if fits_novelty := len(val) >= MIN_VAL_IMAGES and bool(features.std(0).mean() > 1e-3 * features.abs().mean()):
        seen += map(
            outputs, outliers(as_native_input(train.subset(OUTLIERS_OF_A_KIND).take(slice(None)), network.shape))
        )
        _fit_novelty(confidence, outputs(train.subset(TRAIN_IMAGES))[1], features, [found for _, found in seen[1:]])
    confidence.trust.weight.fill_(-SLOPE if fits_novelty else 0)
    confidence.trust.bias.fill_(1 - LEAST_TRUST)
    confidence.scale.weight.fill_(1)
    confidence.scale.bias.fill_(LEAST_TRUST)
    confidence.temperature.fill_(temperature := _temperature(confidence.scaled(logits, features), val.labels))
    for parameter in confidence.scale.parameters():
        parameter.div_(temperature)
    confidence.unsure_below.fill_(unsure_threshold(confidence(logits, features)))
    return confidence, (torch.cat([x for x, _ in seen]), torch.cat([x for _, x in seen]))


def _fit_novelty(confidence: Confidence, train: Tensor, val: Tensor, unlike: list[Tensor]) -> None:
    mean, std = train.mean(0), train.std(0, correction=0)
    std = std + 0.05 * std.mean() + 1e-6  # a nearly dead channel must not be blown up
    _, singular, directions = torch.linalg.svd((train - mean) / std / len(train) ** 0.5, full_matrices=False)
    gains = (singular**2 + SHRINKAGE).rsqrt() - SHRINKAGE**-0.5

    def whiten(rows: Tensor) -> Tensor:  # times (correlations + SHRINKAGE * I)^-1/2
        return rows * SHRINKAGE**-0.5 + (rows @ directions.T * gains) @ directions

    random = torch.randn(SKETCH, len(mean), generator=torch.Generator().manual_seed(0))
    fisher = whiten(whiten(torch.stack([mean, *(kind.mean(0) for kind in unlike)]).sub(mean) / std))
    for layer, weight in ((confidence.sketch, whiten(F.normalize(random))), (confidence.discriminants, fisher)):
        layer.weight.copy_(weight / std)
        layer.bias.copy_(-layer.weight @ mean)
    confidence.distance.weight.zero_()[0] = 1
    confidence.distance.bias.zero_()
    scores = confidence.novelty(val)
    spread = scores.std(0) + 1e-6
    limit = torch.maximum(scores.mean(0) + USUAL_DEVIATIONS * spread, scores.quantile(0.99, 0))
    typical = torch.stack([confidence.novelty(kind).median(0).values for kind in unlike]).amax(0)
    limit = torch.maximum(limit, scores.mean(0).lerp(typical, TOWARDS_OUTLIERS))
    limit[0] = scores[:, 0].max() + spread[0]  # the distance's tail is long
    confidence.discriminants.bias.sub_(limit)
    for layer in (confidence.distance, confidence.discriminants):
        layer.weight.div_(spread[:, None])
        layer.bias.div_(spread)


def _temperature(logits: Tensor, labels: NDArray[np.int64]) -> float:
    """Return the temperature of least cross-entropy. Platt's smoothing keeps it finite when no image is wrong."""
    candidates, targets = torch.logspace(-1.5, 1.5, 151).tolist(), torch.tensor(labels)
    return min(candidates, key=lambda t: float(F.cross_entropy(logits / t, targets, label_smoothing=0.5 / len(labels))))


def unsure_threshold(probabilities: Tensor) -> float:
    """Return the top probability that `PASSED` of these images reach."""
    return min(ALWAYS_SURE, float(probabilities.amax(1).quantile(1 - PASSED, interpolation="lower")))


def reliability(probabilities: Tensor, labels: NDArray[np.int64]) -> list[list[float]]:
    """Return the mean confidence, the accuracy and the images in each equal-width bin that has any."""
    top, predicted = (values.numpy() for values in probabilities.nan_to_num().max(1))
    bins = np.minimum(top * BINS, BINS - 1).astype(int)
    masks = [bins == k for k in np.unique(bins)]
    return [[float(top[mask].mean()), float((predicted == labels)[mask].mean()), int(mask.sum())] for mask in masks]


def calibration_error(probabilities: Tensor, labels: NDArray[np.int64]) -> float:
    """Return the expected calibration error: the mean gap between confidence and accuracy over those bins."""
    return sum(abs(sure - right) * images for sure, right, images in reliability(probabilities, labels)) / len(labels)
