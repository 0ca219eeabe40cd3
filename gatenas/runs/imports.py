"""From a checkpoint that was trained elsewhere to a scored model."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from gatenas.accel.device import pick_device
from gatenas.config import Config
from gatenas.data import loading
from gatenas.data.images import Images
from gatenas.data.loading import Data
from gatenas.data.options import DataOptions
from gatenas.deploy.card import Card, Pretrained
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.model import Model
from gatenas.deploy.predict import probabilities
from gatenas.deploy.provenance import card_fields
from gatenas.errors import GatenasError
from gatenas.gates.module_ranking import latency_if_exported
from gatenas.progress import say
from gatenas.space.fingerprints import file_hash
from gatenas.space.imported import import_network
from gatenas.space.limits import Limits
from gatenas.space.recipe import Recipe
from gatenas.space.spec import Architecture
from gatenas.space.trunks.whole import Transform
from gatenas.trainers.finish import scored

CHECKED_IMAGES = 192
"""Training images on which the size and the class order are checked, unless there are too many classes for so few."""
IMAGES_PER_CLASS = 8
SIGMAS = 3
"""Classes change places only if a sign test on their images favours that by this many standard deviations."""
NEAR_CHANCE = 1.5
"""Times the accuracy of guessing."""
MAX_NAMED = 5


def imported_model(
    settings: Config, data: Data, mean: list[float] | None, std: list[float] | None, device: str | None
) -> tuple[Model, Images]:
    """Return the classifier in `settings.architecture.pretrained` as a scored model, and its images."""
    device, spec = str(pick_device(device)), settings.architecture
    library = spec.kind.builder.transform(spec)
    library = replace(library, mean=mean or library.mean, std=std or library.std)
    options, specs = _preprocessing(spec, settings.data, data, library)
    images = loading.load(data, options)
    tried = []
    for candidate in specs:
        # A network of fixed input size fits only the last, whose error is the one to show.
        with suppress(*[GatenasError] * (candidate is not specs[-1])):
            model = _unscored(candidate, settings, images, library)
            tried.append((*_best_order(model, images, device), model))
    accuracy, order, model = max(tried, key=lambda one: one[0])
    if order:
        moved = [f"output {k} is {name}" for k, name in enumerate(order) if name != images.classes[k]]
        found = ", ".join(moved[:MAX_NAMED]) + ", and so on" * (len(moved) > MAX_NAMED)
        if options.classes or isinstance(data, Images):
            raise GatenasError(
                f"The class order is wrong: on the training images, {found}. Correct --classes, or leave it out."
            )
        say(f"The checkpoint's classes are not in the data's order, so its own is used: {found}.")
        images = loading.load(data, options.changed(classes=order))
        model = _unscored(model.card.architecture, settings, images, library)
    if accuracy < NEAR_CHANCE / len(images.classes):
        say("The checkpoint is near chance on the training images. Check --data, --size, --mean and --std.")
    given = {"classes": options.classes, "size": settings.data.size or spec.image_size, "mean": mean, "std": std}
    model.card.history["imported"] = {
        "checkpoint": str(spec.pretrained),
        "sha256": str(file_hash(str(spec.pretrained))),
        "classes": list(images.classes),
        "size": list(images.shape[1:]),
        "resize": images.options.resize,
        "interpolation": images.options.interpolation or "bilinear",
        "mean": list(library.mean),
        "std": list(library.std),
        "assumed": [key for key, value in given.items() if not value],
        "drawn_splits": [name for name in images.splits if name not in ("train", *images.given_splits)],
    }
    model = scored(model, images, device)
    if latency_ms := latency_if_exported(model.network, CostMeter(Limits())):  # to choose a limit for `prune` by
        model.card.metrics["latency_ms"] = latency_ms
    return model, images


def identity(model: Model) -> dict[str, object]:
    """Return what a folder must match to be this import's."""
    record = model.card.history["imported"]
    keys = {key: record[key] for key in ("sha256", "classes", "mean", "std")}
    return keys | {"network": model.card.architecture.label, "data": model.card.fingerprint}


def _preprocessing(
    spec: Architecture, options: DataOptions, data: Data, library: Transform
) -> tuple[DataOptions, list[Architecture]]:
    """Return how to read the images, and the networks that the checkpoint may have been trained as."""
    if options.size or spec.image_size or not (natural := loading.default_size(data, options)):
        return options, [spec]
    if 2 * max(natural) <= min(library.size):  # thumbnails are trained on as they are as often as enlarged
        return options, [spec, spec.changed(image_size=min(library.size))]
    interpolation = options.interpolation or ("bilinear" if library.interpolation == "bilinear" else "bicubic")
    resize = library.resize and max(library.resize, *library.size)
    return options.changed(size=library.size, resize=resize, interpolation=interpolation), [spec]


def _unscored(spec: Architecture, settings: Config, images: Images, library: Transform) -> Model:
    network = import_network(spec, images.shape, len(images.classes))
    network.set_statistics(0, (library.mean, library.std))
    modules = [{"module": 0, "mean_w": 1.0, "score": 1.0, "kept": True}]
    card = Card(
        architecture=network.spec,
        recipe=Recipe(metric=settings.recipe.metric or ("balanced_accuracy" if images.skewed else "accuracy")),
        seed=settings.seed,
        origins=(0,),
        pretrained=Pretrained(source=str(spec.pretrained)),
        history={"started_as": network.spec.to_dict(), "seconds": 0.0, "curve": [], "modules": modules, "cuts": []},
        **card_fields(images),
    )
    return Model(card, network)


def _best_order(model: Model, images: Images, device: str) -> tuple[float, list[str] | None]:
    """Return the training accuracy under the best order of the classes, and that order if it is not the data's."""
    classes = len(images.classes)
    sample = images.train.subset(max(CHECKED_IMAGES, IMAGES_PER_CLASS * min(classes, 1000)))
    predicted = probabilities(model, sample, device)[0].argmax(1)
    accuracy = float((predicted == sample.labels).mean())
    if classes > 1000:  # the assignment takes cubic time
        return accuracy, None
    counts = np.bincount(predicted * classes + sample.labels, minlength=classes**2).reshape(classes, classes)
    order = class_of_each_output(counts)
    names = tuple(images.classes[label] for label in order)
    return float(counts[range(classes), order].sum() / len(sample)), list(names) if names != images.classes else None


def class_of_each_output(counts: NDArray[np.int64]) -> list[int]:
    """Return the best assignment for an outputs x labels confusion matrix, with only the moves that are no accident.

    Each cycle of the permutation is judged on its own images, so that two swapped classes show among hundreds.
    """
    best, order = linear_sum_assignment(counts, maximize=True)[1], list(range(len(counts)))
    for first in range(len(counts)):
        cycle = [first]
        while best[cycle[-1]] > first:  # so each cycle is walked once, from its lowest output
            cycle.append(int(best[cycle[-1]]))
        before, after = counts[cycle, cycle].sum(), counts[cycle, best[cycle]].sum()
        # Some order always flatters a network that only guesses, so it must also be right more often than wrong.
        mostly_right = after > max(2 * before, counts[:, cycle].sum() / 2)
        if best[cycle[-1]] == first and mostly_right and after - before >= SIGMAS * np.sqrt(after + before):
            for output in cycle:
                order[output] = int(best[output])
    return order
