"""Going on from a trained model when its images or classes have changed."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatenas.accel.device import seeded
from gatenas.accel.fast import accelerated
from gatenas.data.images import Images
from gatenas.deploy.card import Card
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.inference import collect_votes
from gatenas.deploy.model import Model, pack
from gatenas.deploy.predict import probabilities
from gatenas.errors import GatenasError
from gatenas.progress import say
from gatenas.records import ClassScore, ContinuedRecord, MarginRecord
from gatenas.space.network import Network, build
from gatenas.space.recipe import Recipe
from gatenas.stats import margin, metric_of
from gatenas.trainers.defaults import augmented
from gatenas.trainers.job import Job, whole_job

HEADS = "heads"
"""The `Job.parent` under which the fitted heads are stored. They stay out of the job's key, since their last bits
vary with the machine."""
EPOCH_SHARE = 0.15
"""Of the first training's epochs, and at least one. With more images and scoring, that is a quarter of its time."""
MAX_REWIND, REWIND_PER_NEW_SHARE = 0.5, 2.5
"""How far a trunk goes back to its pretrained weights: halfway once a fifth of the images are of new classes."""
MIN_COSINE = 0.5
"""Weights that were fine-tuned from others stay near 1, and those of separate trainings are near 0."""
FIT_IMAGES_PER_CLASS = 60
FIT_PENALTY = 0.1
"""On the squared weights of a new class, over standardised features."""


def _first_recipe(card: Card) -> Recipe:
    continued = card.history.get("continued")
    return Recipe.parse(continued["first_recipe"]) if continued and "first_recipe" in continued else card.recipe


def recipe_for(card: Card, given: Recipe) -> Recipe:
    """Return the recipe of the model's first training, shortened, with the keys that the user has `given`."""
    first = _first_recipe(card)
    epochs = given.epochs or (first.epochs and max(1, round(first.epochs * EPOCH_SHARE, 3)))
    # A short run anneals whatever the model's schedule was, at full image size, and prunes nothing more.
    brief = first.changed(epochs=epochs, schedule="linear", progressive=False, sparsity=0.0, keep=None, metric=None)
    if card.architecture.fine_tuned and epochs:  # without crops, frozen stages run once for each image
        pays = augmented(Recipe(epochs=epochs), card.architecture, flip=True, crop=True)
        brief = brief.changed(flip=first.flip and pays.flip, crop="none" if pays.crop == "none" else first.crop)
    return brief.changed(**given.given())


def continuing_job(previous: Model, images: Images, recipe: Recipe, seed: int) -> Job:
    """Return the job that goes on from `previous`. If it has a `parent`, store `fit_new_classes` under that key."""
    network = with_classes(previous, images.classes)
    added = np.isin(images.classes, previous.card.classes, invert=True)
    if added.any() and network.spec.fine_tuned and not network.spec.layout:
        _rewind(network, min(MAX_REWIND, REWIND_PER_NEW_SHARE * float(added[images.train.labels].mean())))
    job = whole_job(network.spec, recipe, seed, network.user_modules)
    return replace(job, start=network, parent=HEADS if added.any() else None)


@torch.no_grad()
def _rewind(network: Network, share: float) -> None:
    """Interpolate the trunks towards their pretrained weights, as WiSE-FT does (Wortsman et al., 2022).

    Fine-tuning wears away the features that the old classes did not need, and a new class may need them.
    """
    try:
        with seeded(0):
            pretrained = build(network.spec, network.shape, 2, weights=True)
    except GatenasError as error:
        say(f"The new classes may score lower, since the trunk's pretrained weights are missing. {error}")
        return
    ours, theirs = (nn.ModuleList(one.pretrained_layers()).state_dict().values() for one in (network, pretrained))
    now, then = (torch.cat([tensor.flatten() for tensor in tensors if tensor.ndim > 1]) for tensors in (ours, theirs))
    if F.cosine_similarity(now, then, dim=0) < MIN_COSINE:  # the weights file has been replaced by another
        return
    for tuned, original in zip(ours, theirs, strict=True):
        if tuned.is_floating_point():
            tuned += share * (original - tuned)


def _heads(network: Network) -> dict[str, nn.Linear]:
    return {f"branches.{k}.head": branch.head for k, branch in enumerate(network.branches)}  # type: ignore[misc]


def with_classes(previous: Model, classes: Sequence[str]) -> Network:
    """Return a copy of the network with an output for each class: its own if the name is known, else zeros."""
    network, known = copy.deepcopy(previous.network), previous.card.classes
    if tuple(classes) == known:
        return network
    if network.spec.user_defined:
        raise GatenasError(
            f"The data's classes are not the model's ({', '.join(known):.200}), and the outputs of your own modules "
            "cannot be changed. Resize their last layers, and train them with train(arch=gate([...]))."
        )
    row_of = {name: row for row, name in enumerate(known)}
    rows = [row_of.get(name, len(known)) for name in classes]
    for head in _heads(network).values():
        head.weight = nn.Parameter(F.pad(head.weight.detach(), (0, 0, 0, 1))[rows])
        head.bias = nn.Parameter(F.pad(head.bias.detach(), (0, 1))[rows])
        head.out_features = len(classes)
    if layout := network.spec.layout:  # which lists the outputs of a head whose inputs were cut
        heads = {path: (head.in_features, len(classes)) for path, head in _heads(network).items()}
        widths = {path: heads.get(path, old) for path, old in layout.widths.items()}
        network.spec = network.spec.changed(layout=layout.changed(widths=widths))
    return network


def fit_new_classes(network: Network, known: Sequence[str], images: Images, device: torch.device) -> bytes:
    """Return every head's weights, with the rows of the classes that are not `known` fitted and the rest untouched.

    Starting from zeros, a new class's first gradients would be large, and would disturb features that are good.
    """
    labels = images.train.labels
    by_class = [np.flatnonzero(labels == label) for label in range(len(images.classes))]
    rng = np.random.default_rng(0)
    sample = images.train.select(
        np.sort(np.concatenate([rng.permutation(one)[:FIT_IMAGES_PER_CLASS] for one in by_class]))
    )
    network = copy.deepcopy(network).eval()
    features: dict[nn.Module, list[Tensor]] = {head: [] for head in _heads(network).values()}
    for head in features:
        head.register_forward_pre_hook(lambda head, inputs: features[head].append(inputs[0].float().cpu()))
    with accelerated(network, device):
        collect_votes(network, sample)
    new = torch.tensor([row for row, name in enumerate(images.classes) if name not in known])
    for head in _heads(network).values():
        _fit_rows(head, new, torch.cat(features[head]), torch.from_numpy(sample.labels))
    return pack(
        {f"{name}.{key}": value for name, head in _heads(network).items() for key, value in head.state_dict().items()}
    )


def _fit_rows(head: nn.Linear, rows: Tensor, features: Tensor, labels: Tensor) -> None:
    """Fit these rows of a head, which hold zeros, by logistic regression against the logits of the others."""
    mean, std = features.mean(0), features.std(0)
    std = std + 0.1 * std.mean() + 1e-8  # a nearly dead channel must not be blown up
    standardised, logits = (features - mean) / std, head(features).detach()
    weight = torch.zeros(len(rows), head.in_features, requires_grad=True)
    bias = torch.zeros(len(rows), requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=50, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        fitted = logits.index_add(1, rows, F.linear(standardised, weight, bias))
        loss = F.cross_entropy(fitted, labels) + FIT_PENALTY * weight.square().sum() / logits.shape[1]
        loss.backward()
        return loss

    optimizer.step(closure)
    with torch.no_grad():
        head.weight[rows], head.bias[rows] = weight / std, bias - (weight / std) @ mean


def with_lineage(model: Model, previous: Model, images: Images, device: str | None) -> Model:
    """Return the model with what its card inherits from `previous`, and with their comparison in its history."""
    old, history = previous.card, model.card.history.copy()
    card = model.card.changed(pretrained=old.pretrained or model.card.pretrained, limits=old.limits)
    if old.architecture.user_defined:  # it is opened with the list that `gate` was first given, which these number
        card, history = card.changed(origins=old.origins), old.history.copy()
        history["seconds"] = model.card.history["seconds"]
    if old.limits and len(card.classes) > len(old.classes):
        for limit, usage in old.limits.usage(CostMeter(old.limits).estimate(model.network)).items():
            if usage > 1:
                flag = f"--{limit.replace('_', '-')} {getattr(old.limits, limit)}"
                say(
                    f"The new classes put the model {usage - 1:.2%} over {flag}. To meet it: gatenas prune MODEL {flag}"
                )
    history["continued"] = _compare(model, previous, images, device)
    return replace(model, card=card.changed(history=history))


def _compare(model: Model, previous: Model, images: Images, device: str | None) -> ContinuedRecord:
    old, split = previous.card, images.test or images.val
    label_of = {name: label for label, name in enumerate(images.classes)}
    # Each output's label in the new data. A removed class has -1, which is never right.
    outputs = np.array([label_of.get(name, -1) for name in old.classes]), np.arange(len(label_of))
    answers = [probabilities(one, split, device)[0] for one in (previous, model)]
    before, after = (labels[found.argmax(1)] for labels, found in zip(outputs, answers, strict=True))

    def recall(answers: np.ndarray, label: int) -> float | None:
        given = answers[split.labels == label]
        return float((given == label).mean()) if len(given) else None

    counts = np.bincount(split.labels, minlength=len(label_of))
    classes = [
        ClassScore(
            name=name,
            images=int(counts[k]),
            before=recall(before, k) if name in old.classes else None,
            after=recall(after, k),
        )
        for name, k in label_of.items()
    ]
    known, metric = np.isin(split.labels, outputs[0]), model.card.recipe.metric or "accuracy"
    truth, shared = split.labels[known], np.intersect1d(*outputs)
    then, now = (
        labels[np.where(np.isin(labels, shared), found[known], -1).argmax(1)]
        for labels, found in zip(outputs, answers, strict=True)
    )
    return ContinuedRecord(
        model=str(previous.path) if previous.path else None,
        first_recipe=_first_recipe(old).to_dict(),
        added=[name for name in images.classes if name not in old.classes],
        removed=[name for name in old.classes if name not in label_of],
        split="test" if images.test else "validation",
        classes=classes,
        before=metric_of(then, truth, metric) if len(truth) else None,
        after=metric_of(now, truth, metric) if len(truth) else None,
        margin=cast(MarginRecord, asdict(margin([now], [then], truth, metric))) if len(truth) else None,
    )
