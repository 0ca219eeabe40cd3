"""What a search hands back: the model in `best/`, and the part of the summary that describes it."""

from dataclasses import replace
from pathlib import Path

from gatenas.deploy.model import Model, load
from gatenas.errors import GatenasError
from gatenas.exporting.delivery import deliver, is_whole_onnx
from gatenas.files import keep_users_files, new_folder
from gatenas.progress import Status, show
from gatenas.records import MarginRecord, Removed
from gatenas.runs.folder import module_count
from gatenas.runs.summary import Augmentation, Baseline, FinalTraining
from gatenas.search.candidate import Task
from gatenas.search.cascades import with_early_exit
from gatenas.search.round import Round
from gatenas.trainers.finish import scored, to_model

FINDINGS = ("best", "final", "baseline", "finalists", "margin", "augmentation", "pruning", "removed", "pretrained")
"""The keys of the summary that describe the model in `best/`."""


def holds_model(folder: Path, job: str | None) -> bool:
    """Return whether a folder holds this job's model, whole and with its ONNX file."""
    try:
        card = load(folder).card
    except GatenasError:
        return False
    has_split = card.format == 1 or card.split is not None
    return has_split and card.history.get("job", job) == job and is_whole_onnx(folder / "model.onnx")


def save_best(search: Round, task: Task, folder: Path) -> Model:
    """Score the final model on test images, export it, and only once that has passed put it in place of any earlier."""
    show(Status("Scoring and exporting", 1.0))
    outcome = replace(search.outcomes[task.job.key], weights=search.ledger.weights(task.job.key))
    cascade = search.sizer.early_exit and len(outcome.kept) > 1
    model = to_model(task.job, outcome, search.images, str(search.device), test=not cascade)
    if cascade:
        model = with_early_exit(model, search.images.val, search.sizer.meter)
        model = scored(model, search.images, str(search.device))
    try:
        with new_folder(folder) as partial:
            model = deliver(model, search.images, partial, search.sizer.meter, str(search.device))
            keep_users_files(folder, partial)
    except GatenasError as error:
        message = str(error).replace(str(partial), str(folder))
        if folder.exists():
            raise GatenasError(f"{message} {folder} still holds the earlier model.") from error
        model.save(folder)
        raise GatenasError(f"{message} The trained model is in {folder}.") from error
    return replace(model, path=folder)


def record_finalists(search: Round) -> None:
    """Put the finalists and the winner's margin in the summary."""
    facts, margin = search.records.facts, search.findings.margin
    facts["finalists"] = search.findings.finalists
    facts["margin"] = MarginRecord(**vars(margin), luck=not margin.significant) if margin else None  # type: ignore[typeddict-item]


def record_winner(search: Round, task: Task, model: Model) -> None:
    """Put this round's model in the summary, under the keys of `FINDINGS`."""
    facts, found = search.records.facts, search.findings
    outcome, recipe, baseline = search.outcomes[task.job.key], task.job.recipe, found.baseline
    if task.job.seconds:
        recipe = recipe.changed(epochs=float(f"{outcome.epochs:.3g}"))
    shared = search.config.recipe.given() | {"epochs": recipe.epochs, "flip": recipe.flip}
    cut = found.cuts.get(task.job.architecture.identity)
    removed = cut["removed"] if cut else Removed(modules=0, units=0, channels=0)
    record_finalists(search)
    facts["best"] = model.summary()
    facts["final"] = FinalTraining(job=task.job.key, recipe=recipe.to_dict(), shared=shared, seconds=outcome.seconds)
    facts["baseline"] = (
        Baseline(architecture=baseline.architecture.to_dict(), recipe=baseline.recipe, parent=baseline.parent)
        if baseline
        else None
    )
    facts["augmentation"] = Augmentation(flip=recipe.flip, crop=recipe.crop != "none", checks=found.augmentation)
    facts["pruning"] = cut
    facts["removed"] = removed | {"modules": module_count(found.finalists[0]) - len(outcome.kept)}
    facts["pretrained"] = [model.card.pretrained.to_dict()] if model.card.pretrained else []
