"""How well a model does on labelled images."""

import math
from typing import NotRequired, TypedDict, cast

import numpy as np
import torch
from numpy.typing import NDArray

from gatenas.data.images import Images, Split
from gatenas.deploy.model import Model
from gatenas.deploy.predict import Device, probabilities
from gatenas.records import ModelMetrics
from gatenas.space.cost import measure
from gatenas.stats import interval, metric_interval

MAX_MATRIX_CLASSES = 1000
"""With more, the confusion matrix would dwarf the images, so only its cells that are not 0 are given."""
_CHUNK_PROBABILITIES = 2**24


ClassMetrics = TypedDict(
    "ClassMetrics",
    {
        "class": str,
        "support": int,
        "precision": float,
        "sensitivity": float,
        "specificity": float,
        "f1": float,
        "mcc": float,
    },
)
"""One class against the rest. An undefined ratio is 0."""


class Metrics(TypedDict):
    """A model's figures on some images, as plain data. Intervals are at 95%."""

    accuracy: float
    images: int
    top5: float | None
    balanced_accuracy: float
    interval: list[float]
    balanced_interval: list[float]
    classes: list[str]
    confusion: list[list[int]] | None
    """A row for each true class."""
    confusions: list[list[int]]
    """Its cells that are not 0, as [true, predicted, images]."""
    per_class: list[ClassMetrics]
    macro: dict[str, float]
    """Their unweighted means over the classes that are present or predicted."""
    mean_macs: NotRequired[float]
    macs: NotRequired[int]


class Evaluation(Metrics):
    """What `evaluate` returns: the metrics, and which images they are for."""

    split: str
    split_from: str
    source: str
    new_images: int
    twins: int
    accuracy_with_twins: float | None


def evaluate_model(model: Model, split: Split, device: Device = None) -> Metrics:
    """Return every metric of a model on a split, with its mean and worst-case MACs."""
    classes, ranked, total_macs = model.card.classes, [], 0.0
    for positions in np.array_split(np.arange(len(split)), math.ceil(len(split) * len(classes) / _CHUNK_PROBABILITIES)):
        answers, mean_macs = probabilities(model, split.select(positions), device)
        ranked.append(_top5(answers))
        total_macs += mean_macs * len(positions)
    mean_macs = total_macs / len(split)
    macs = measure(model.network).macs if model.card.early_exit else round(mean_macs)
    return _summary(np.concatenate(ranked), split.labels, classes) | {"mean_macs": mean_macs, "macs": macs}


def twin_figures(model: Model, images: Images, accuracy: float, device: Device = None) -> ModelMetrics:
    """Return `test_twins` and `test_accuracy_with_twins`, given the test `accuracy` without them, if there are any.

    Twins are test images of which training has a copy. Published benchmarks count them.
    """
    if not (twins := images.leaked.get("test")) or images.test is None:
        return {}
    with_twins = accuracy_with(model, twins, accuracy, len(images.test), device)
    return {"test_twins": len(twins), "test_accuracy_with_twins": with_twins}


def accuracy_with(model: Model, more: Split, accuracy: float, images: int, device: Device = None) -> float:
    """Return the accuracy over `more` and the `images` that scored `accuracy`."""
    return (accuracy * images + evaluate_model(model, more, device)["accuracy"] * len(more)) / (images + len(more))


def summarise_labels(predicted: NDArray[np.int64], labels: NDArray[np.int64], classes: tuple[str, ...]) -> Metrics:
    """Return the metrics of each image's predicted class alone, and so with no `top5`."""
    return _summary(predicted[:, None], labels, classes) | {"top5": None}


def _top5(answers: NDArray[np.float32]) -> NDArray[np.int64]:
    """Return the predicted class, and then the five likeliest. Ties for the first go as in `argmax`."""
    return np.column_stack([answers.argmax(1), torch.from_numpy(answers).topk(min(5, answers.shape[1])).indices])


def _summary(ranked: NDArray[np.int64], labels: NDArray[np.int64], classes: tuple[str, ...]) -> Metrics:
    count, images, predicted = len(classes), len(labels), ranked[:, 0]
    cells, amounts = np.unique(labels * count + predicted, return_counts=True)
    hits, support, called = (
        np.bincount(chosen, minlength=count).astype(float)
        for chosen in (labels[predicted == labels], labels, predicted)
    )
    rejections = images - support - called + hits
    margins = support * called * (images - support) * (images - called)
    figures = {
        "precision": _ratio(hits, called),
        "sensitivity": _ratio(hits, support),
        "specificity": _ratio(rejections, images - support),
        "f1": _ratio(2 * hits, support + called),
        "mcc": _ratio(hits * images - support * called, np.sqrt(margins)),
    }
    accuracy = float(hits.sum() / images)
    matrix = None
    if count <= MAX_MATRIX_CLASSES:
        matrix = np.bincount(labels * count + predicted, minlength=count**2).reshape(count, count).tolist()
    return {
        "accuracy": accuracy,
        "images": images,
        "top5": float((ranked[:, 1:] == labels[:, None]).any(1).mean()),
        "balanced_accuracy": float(figures["sensitivity"][support > 0].mean()),
        "interval": list(interval(accuracy, images)),
        "balanced_interval": list(metric_interval(predicted, labels, "balanced_accuracy")),
        "classes": list(classes),
        "confusion": matrix,
        "confusions": np.column_stack([*np.divmod(cells, count), amounts]).tolist(),
        "per_class": [
            cast(
                ClassMetrics,
                {"class": name, "support": int(support[k])} | {key: float(figures[key][k]) for key in figures},
            )
            for k, name in enumerate(classes)
        ],
        "macro": {key: float(values[support + called > 0].mean()) for key, values in figures.items()},
    }


def _ratio(top: NDArray[np.float64], bottom: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)
