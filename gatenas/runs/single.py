"""One job from start to model folder, resuming if it was interrupted."""

import shutil
from collections.abc import Callable
from pathlib import Path

from gatenas.data import membership
from gatenas.data.images import Images
from gatenas.deploy.card import CARD
from gatenas.deploy.model import Model, load
from gatenas.errors import GatenasError
from gatenas.progress import Status, say, show
from gatenas.runs.claims import claim
from gatenas.runs.ledger import Ledger
from gatenas.runs.local import LocalExecutor
from gatenas.space.cost import cost_of
from gatenas.text import plural
from gatenas.trainers.continuation import with_lineage
from gatenas.trainers.finish import to_model
from gatenas.trainers.job import Job

FitHeads = Callable[[], bytes]


def identity(job: Job, images: Images) -> dict[str, object]:
    """Return what a folder must match to be this job's."""
    return job.to_dict() | {"data": images.fingerprint, "job": job.key}


def train_into(
    folder: Path, job: Job, images: Images, executor: LocalExecutor, heads: FitHeads | None, previous: Model | None
) -> Model:
    """Return the job's model, training and saving it unless `folder` already has it.

    `heads` makes the weights of the job's `parent`, and `previous` is the model that the job goes on from.
    """
    if not (job.own or job.start):
        cost_of(job.architecture, images.shape, len(images.classes))  # refuses what cannot be built or run
    with claim(folder, "train", identity(job, images)):
        ledger = Ledger(folder)
        if not (model := _saved_model(folder, job, images, previous)):
            if heads and job.parent and not ledger.weights(job.parent):
                ledger.store_weights(job.parent, heads())
            model = _train(ledger, job, images, executor, previous)
            model.save(folder)
        shutil.rmtree(ledger.folder, ignore_errors=True)
        return model


def _saved_model(folder: Path, job: Job, images: Images, previous: Model | None) -> Model | None:
    if not (folder / CARD).is_file():
        return None
    modules = list(job.own)
    if previous and modules:  # `load` finds each at the place that it had before any pruning
        by_origin = dict(zip(previous.card.origins, modules, strict=True))
        modules = [by_origin.get(origin, modules[0]) for origin in range(max(by_origin) + 1)]
    try:
        model = load(folder, modules)
    except GatenasError as error:
        say(f"The model in {folder} cannot be opened, so it is trained again. {error}")
        return None
    if model.card.format > 1 and not model.card.split:
        model.card = model.card.changed(split=membership.store(images))
        model.card.write(folder)
    say(f"{folder} already holds this model.")
    return model


def _train(ledger: Ledger, job: Job, images: Images, executor: LocalExecutor, previous: Model | None) -> Model:
    verb = "Resuming" if ledger.checkpoint(job) else "Fine-tuning" if previous else "Training"
    say(f"{verb} {job.architecture.label} for {plural(job.recipe.epochs or 0, 'epoch')} on {executor.hardware}.")
    (outcome,) = ledger.run(executor, [job], lambda _, update: show(Status("Training", update.progress)))
    if outcome.error and not ledger.checkpoint(job):
        shutil.rmtree(ledger.folder)  # there is nothing to go on from; `to_model` says why it failed
    model = to_model(job, outcome, images, str(executor.device))
    return with_lineage(model, previous, images, str(executor.device)) if previous else model
