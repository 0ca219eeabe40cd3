"""Lets validation decide whether mirroring and cropping keep the labels true.

In a short run any augmentation costs a little, though it pays in a long one. So each is allowed unless it costs
clearly more than that.
"""

from typing import Any

from gatenas.search.candidate import Task
from gatenas.search.evidence import Finalist, sampling_error
from gatenas.search.runner import Runner
from gatenas.trainers.defaults import augmented

NAMES = {"flip": "mirroring", "crop": "cropping"}
ORDINARY_LOSS = {"flip": 0.03, "crop": 0.10}
"""What a harmless augmentation may cost a short run, as a share of its lead over chance."""
ORDINARY_ERRORS = {"flip": 0.3, "crop": 1.0}
"""And as a share of its errors, which is the tighter bound for a run that is nearly always right."""
NEAR_CHANCE = 0.15


def has_learnt(plain: float, chance: float) -> bool:
    """Return whether a run is far enough above chance to show harm."""
    return plain - chance >= NEAR_CHANCE * (1 - chance)


def is_harmless(kind: str, plain: float, probe: float, chance: float, noise: float) -> bool:
    """Return whether a probe's metric is as near that of the plain run as a harmless augmentation leaves it."""
    ordinary = min(ORDINARY_LOSS[kind] * (plain - chance), ORDINARY_ERRORS[kind] * (1 - plain))
    return has_learnt(plain, chance) and plain - probe <= ordinary + noise


def allowed(runner: Runner, winner: Finalist, final_epochs: float) -> dict[str, Any]:
    """Return whether the final training may use `flip` and `crop`, and why in `words`."""
    given = runner.recipe(winner.candidate, final_epochs)
    wanted = augmented(given, winner.candidate.architecture, flip=True, crop=True)
    open_kinds = [kind for kind in NAMES if getattr(wanted, kind) != getattr(given, kind)]
    job, images = winner.tasks[0].job, runner.images
    balanced = job.recipe.metric == "balanced_accuracy"
    chance = 1 / len(images.classes) if balanced else float(images.counts.max() / images.counts.sum())

    def choose() -> list[Task]:
        kinds = open_kinds if has_learnt(winner.mean, chance) else []
        epochs = job.recipe.epochs or 0
        return [runner.short_task("augment", winner.candidate, epochs, 1, **{k: getattr(wanted, k)}) for k in kinds]

    tasks = runner.decide_tasks("augment", choose)
    runner.run(runner.until("evidence", tasks, at_least=0, slack=0.1), len(tasks))
    verdicts: dict[str, Any] = {}
    sentences = []
    for kind, name in NAMES.items():
        probe = next((runner.metric(task) for k, task in zip(open_kinds, tasks, strict=False) if k == kind), None)
        verdicts[kind] = getattr(given, kind) not in (False, "none")
        if kind in given.given():
            why = "as set"
        elif kind not in open_kinds:
            why = "since the final training is too short to gain from it"
        elif probe is None:
            why = "to be safe, since the short runs could not tell whether it does harm"
        else:
            verdicts[kind] = is_harmless(
                kind, winner.mean, probe, chance, max(sampling_error(runner, winner), winner.std)
            )
            why = f"since it moved a short run by {(probe - winner.mean) * 100:+.1f} points"
            why += ", which is ordinary" if verdicts[kind] else ", which is harm"
        sentences.append(f"{name.capitalize()} is {'on' if verdicts[kind] else 'off'}, {why}.")
    return verdicts | {"words": " ".join(sentences)}
