"""A model's answers on its validation images: what it confuses, where it looks, and what its modules add."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gatenas.data.images import Images, Split
from gatenas.deploy.confidence import calibration_error, reliability
from gatenas.deploy.inference import collect_votes
from gatenas.deploy.metrics import Metrics, summarise_labels
from gatenas.deploy.model import Model
from gatenas.deploy.predict import probabilities
from gatenas.gates.early_exit import DEFAULT_MAX_DROP, calibrate
from gatenas.gates.module_ranking import ModuleRanking
from gatenas.progress import Status, show
from gatenas.records import CalibrationRecord, PruningRecord
from gatenas.reports import pictures
from gatenas.trainers.job import Outcome

MAX_MACS, MIN_IMAGES, MAX_IMAGES = 10**10, 60, 3000
"""What may be spent on the votes of a model's modules, which no training keeps."""
CHUNK = 1024
NAMED_CLASSES = 14
"""The most classes that a confusion matrix with names and counts can hold."""
PAIRS, MISTAKES, ATTENDED = 10, 16, 4
SUSPECT = 0.9
"""A wrong answer of at least this probability casts doubt on the label."""


class Cell(NamedTuple):
    """How many `images` of one class were `called` another, and their `share` of the class."""

    actual: int
    called: int
    images: int
    share: float


class Shown(NamedTuple):
    """An image on the page, with its file name and label and, for a mistake, what the model said."""

    name: str
    actual: str
    image: str | None
    called: str | None = None
    probability: float = 0.0

    @property
    def suspect(self) -> bool:
        return self.probability >= SUSPECT


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix, as its cells that are not 0: true class, predicted class and images."""

    classes: int
    entries: Sequence[Sequence[int]]

    @cached_property
    def cells(self) -> dict[tuple[int, int], Cell]:
        """Those cells by true and predicted class, the fullest first."""
        actual, _, counts = np.transpose(self.entries)
        support = np.bincount(actual, counts)
        cells = [Cell(a, c, n, float(n / support[a])) for a, c, n in self.entries]
        return {cell[:2]: cell for cell in sorted(cells, key=lambda cell: (-cell.images, -cell.share))}

    def pairs(self) -> list[Cell]:
        """Return the commonest confusions."""
        return [cell for cell in self.cells.values() if cell.actual != cell.called][:PAIRS]

    def named(self) -> list[int]:
        """Return the classes to show by name: all of them, or those in the commonest confusions."""
        if self.classes <= NAMED_CLASSES:
            return list(range(self.classes))
        involved = dict.fromkeys(side for cell in self.pairs() for side in (cell.actual, cell.called))
        return list(involved)[:NAMED_CLASSES]


@dataclass
class Evidence:
    """What the page shows of the validation images."""

    metrics: Metrics
    confusion: Confusion
    calibration: CalibrationRecord
    mistakes: list[Shown]
    conflicts: list[list[Shown]]
    attended: list[pictures.Attended] = field(default_factory=list)
    cuts: PruningRecord = field(default_factory=PruningRecord)
    """`tradeoff` and `exits` on `cut_images` images, for a modular model that `prune` did not already measure."""
    cut_images: int = 0


def examine(model: Model, images: Images, last_pass: Outcome | None, thumbnails: bool) -> Evidence:
    """Study all the validation images. The model is run over them only if training's `last_pass` does not serve."""
    card, network, val = model.card, model.network, images.val
    kept = last_pass and _kept_answers(model, images, last_pass)
    predicted, confidences = kept or _answers(model, val)
    metrics = summarise_labels(predicted, val.labels, card.classes)
    wrong = val.select(confident_mistakes(predicted, confidences, val.labels))
    evidence = Evidence(
        metrics,
        Confusion(len(card.classes), metrics["confusions"]),
        card.metrics.get("calibration") or calibration(confidences, predicted == val.labels),
        _mistakes(model, wrong, thumbnails) if len(wrong) else [],
        _conflicts(images, thumbnails),
    )
    strongest = 0
    if card.architecture.modules > 1:
        some = val.subset(min(MAX_IMAGES, max(MIN_IMAGES, len(card.classes), MAX_MACS // card.metrics["macs"])))
        cuts = ModuleRanking(network, collect_votes(network, some), some, card.recipe.metric)
        strongest = cuts.order[0]
        if not card.history.get("pruning", {}).get("tradeoff"):
            exits = list({row["mean_macs"]: row for row in calibrate(cuts, DEFAULT_MAX_DROP).curve}.values())
            evidence.cuts, evidence.cut_images = {"tradeoff": cuts.tradeoff(timed=False), "exits": exits}, len(some)
    if thumbnails:
        shown = val.subset(ATTENDED)
        names = [card.classes[label] for label in shown.labels]
        evidence.attended = pictures.attention(network, strongest, shown.take(slice(None)), names)
    return evidence


def _kept_answers(model: Model, images: Images, outcome: Outcome) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the answers of the last validation in training, if they are this model's on these images."""
    card, predicted = model.card, np.array(outcome.predictions)
    if card.early_exit or card.fingerprint != images.fingerprint or len(predicted) != len(images.val):
        return None
    accuracy = card.metrics.get("float_val_accuracy") or card.metrics["val_accuracy"]
    same = math.isclose((predicted == images.val.labels).mean(), accuracy)
    return (predicted, np.array(outcome.confidences)) if same else None


def _answers(model: Model, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's predicted class, and its probability."""
    device = "cuda" if torch.cuda.is_initialized() else "cpu"  # starting a GPU would cost more than it saves
    found = []
    for start in range(0, len(split), CHUNK):
        show(Status("Scoring the validation images", start / len(split)))
        answers = probabilities(model, split.select(np.arange(len(split))[start : start + CHUNK]), device)[0]
        found.append((answers.argmax(1), answers.max(1)))
    return np.concatenate([labels for labels, _ in found]), np.concatenate([top for _, top in found])


def confident_mistakes(predicted: np.ndarray, confidences: np.ndarray, labels: np.ndarray) -> NDArray[np.int64]:
    """Return the positions of the wrong answers that were surest, in that order."""
    wrong = np.flatnonzero(predicted != labels)
    return wrong[np.argsort(-confidences[wrong], kind="stable")][:MISTAKES]


def _mistakes(model: Model, wrong: Split, thumbnails: bool) -> list[Shown]:
    """These few are run again, so that their probabilities are the calibrated ones that `predict` gives."""
    classes = model.card.classes
    rows = [
        Shown(
            wrong.name(k),
            classes[wrong.labels[k]],
            pictures.thumbnail(wrong.pixels[wrong.rows[k]]) if thumbnails else None,
            classes[answers.argmax()],
            float(answers.max()),
        )
        for k, answers in enumerate(probabilities(model, wrong)[0])
        if answers.argmax() != wrong.labels[k]
    ]
    return sorted(rows, key=lambda row: -row.probability)


def _conflicts(images: Images, thumbnails: bool) -> list[list[Shown]]:
    """Return some of the pictures that the data has under several labels, each as one copy for each label."""

    def picture(split: str, row: int, leaked: bool) -> str | None:
        return (
            pictures.thumbnail((images.leaked if leaked else images.splits)[split].pixels[row]) if thumbnails else None
        )

    return [
        [
            Shown(one.path, one.label, picture(one.split, one.row, one.leaked))
            for one in {twin.label: twin for twin in copies}.values()
        ][:2]
        for copies in images.conflicts[: MISTAKES // 2]
    ]


def calibration(confidences: np.ndarray, correct: np.ndarray) -> CalibrationRecord:
    """Return the figures for a model of format 1, whose card has none and which has no temperature."""
    top, labels = torch.as_tensor(confidences)[:, None], np.where(correct, 0, 1)  # class 0 stands for the prediction
    error, bins = calibration_error(top, labels), reliability(top, labels)
    return CalibrationRecord(
        temperature=1, unsure_below=0, error=error, error_before=error, images=len(labels), bins=bins
    )
