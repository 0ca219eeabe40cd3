"""Lets validation decide whether flips and crops keep the labels true. A late search checks them all the same.

A fine-tuned winner is scored on augmented validation images, since pretrained features hardly change unless the label
does. One from scratch has learnt no such thing, so it is trained again with each. That costs a short run a little,
though it pays in a long one, so each is allowed unless it costs clearly more than that.
"""

import torch

from gatenas.accel.fast import accelerated
from gatenas.deploy.inference import batch_size, score
from gatenas.records import Settings
from gatenas.runs.summary import AugmentationCheck
from gatenas.search.candidate import Entrant, Task
from gatenas.search.planner import Rung
from gatenas.search.round import Round
from gatenas.search.rungs.final import affordable_epochs
from gatenas.space.recipe import Recipe
from gatenas.trainers.augment import DRAWS, augment
from gatenas.trainers.defaults import augmented

KINDS = ("flip", "crop")
ORDINARY_LOSS = {"flip": 0.03, "crop": 0.10}
"""What a harmless augmentation may cost a short run, as a share of its lead over chance."""
ORDINARY_ERRORS = {"flip": 0.3, "crop": 1.0}
"""And as a share of its errors, which is the tighter bound for a run that is nearly always right."""
NEAR_CHANCE = 0.15


def has_learnt(without: float, chance: float) -> bool:
    """Return whether a run is far enough above chance to show harm."""
    return without - chance >= NEAR_CHANCE * (1 - chance)


def is_harmless(kind: str, without: float, with_it: float, chance: float, noise: float) -> bool:
    """Return whether the metric stays as near that without augmentation as a harmless one leaves it."""
    ordinary = min(ORDINARY_LOSS[kind] * (without - chance), ORDINARY_ERRORS[kind] * (1 - without))
    return has_learnt(without, chance) and without - with_it <= ordinary + noise


def run(search: Round, rung: Rung, entrants: list[Entrant]) -> list[Entrant]:
    """Note which augmentation the final training may use, and pass every entrant on."""
    decided = search.decide("augmentation", lambda: _check(search, rung, entrants[0]))
    for kind in KINDS:  # run format 1 stored only the answer
        answer = decided[kind]
        check = answer if isinstance(answer, dict) else {"on": answer, "reason": "measured", "change": None}
        search.findings.augmentation[kind] = AugmentationCheck(**check)
    return entrants


def _check(search: Round, rung: Rung, winner: Entrant) -> dict[str, AugmentationCheck]:
    given = search.recipe(winner.candidate, search.given_epochs or affordable_epochs(search, winner))
    wanted = augmented(given, winner.candidate.architecture, flip=True, crop=True)
    changes = {kind: {kind: getattr(wanted, kind)} for kind in KINDS if getattr(wanted, kind) != getattr(given, kind)}
    job, images, without = winner.tasks[0].job, search.images, search.mean(winner)
    balanced = job.recipe.metric == "balanced_accuracy"
    chance = 1 / len(images.classes) if balanced else float(images.counts.max() / images.counts.sum())
    measured: dict[str, float | None] = {}
    if has_learnt(without, chance) and job.architecture.fine_tuned and search.has_weights(winner.tasks[0]):
        measured = {kind: _score_augmented(search, winner.tasks[0], change) for kind, change in changes.items()}
    elif has_learnt(without, chance):
        epochs = job.recipe.epochs or 0
        tasks = search.decide_tasks(
            "augment",
            lambda: [search.short_task("augment", winner.candidate, epochs, 1, one) for one in changes.values()],
        )
        search.run(rung, tasks, len(tasks))
        measured = {
            kind: search.metric(task) for task in tasks for kind in KINDS if _differ(task.job.recipe, given, kind)
        }

    def check(kind: str) -> AugmentationCheck:
        if kind in given.given():
            return AugmentationCheck(on=getattr(given, kind) not in (False, "none"), reason="set", change=None)
        if (with_it := measured.get(kind)) is None:
            return AugmentationCheck(on=False, reason="unknown" if kind in changes else "too short", change=None)
        noise = max(search.standard_error(winner), search.findings.finalists[0]["std"])
        harmless = is_harmless(kind, without, with_it, chance, noise)
        return AugmentationCheck(on=harmless, reason="measured", change=with_it - without)

    return {kind: check(kind) for kind in KINDS}


def _differ(first: Recipe, second: Recipe, key: str) -> bool:
    return getattr(first, key) != getattr(second, key)


@torch.no_grad()
def _score_augmented(search: Round, task: Task, change: Settings) -> float:
    """Return a trained network's metric on its validation images, augmented as they would be in training."""
    network, val, device = search.network(task), search.images.val.subset(task.job.val_images), search.device
    draws = torch.rand(len(val), DRAWS, generator=torch.Generator().manual_seed(0))
    logits = []
    with accelerated(network, device):
        for rows in torch.arange(len(val)).split(batch_size(network)):
            pixels = torch.from_numpy(val.take(rows.numpy())).to(device)
            logits.append(network(augment(pixels, draws[rows].to(device), Recipe.parse(change))).cpu())
    return score(torch.cat(logits), val.labels, task.job.recipe.metric)
