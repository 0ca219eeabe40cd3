"""What a search hands back: the model in `best/`, and the part of the summary that describes it."""

from dataclasses import asdict, replace
from pathlib import Path

from gatenas.deploy.model import Model, is_whole_onnx, load
from gatenas.errors import GatenasError
from gatenas.exporting.delivery import deliver
from gatenas.files import keep_users_files, new_folder
from gatenas.progress import Status, show
from gatenas.runs.folder import Row, module_count
from gatenas.search.candidate import Task
from gatenas.search.cascades import with_early_exit
from gatenas.search.round import Round
from gatenas.trainers.finish import scored, to_model

FINDINGS = ("best", "final", "baseline", "finalists", "margin", "augmentation", "pruning", "removed", "pretrained")
"""The keys of the summary that describe the model in `best/`."""


def holds_model(folder: Path, job: str) -> bool:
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


def evidence(search: Round) -> Row:
    """Return the summary's `finalists` and `margin`."""
    margin = search.findings.margin
    return {
        "finalists": search.findings.finalists,
        "margin": margin and asdict(margin) | {"luck": not margin.significant},
    }


def findings(search: Round, task: Task, model: Model) -> Row:
    """Return the summary's `FINDINGS` for this round's model."""
    outcome, recipe, baseline = search.outcomes[task.job.key], task.job.recipe, search.findings.baseline
    if task.job.seconds:
        recipe = recipe.changed(epochs=float(f"{outcome.epochs:.3g}"))
    shared = search.config.recipe.given() | {"epochs": recipe.epochs, "flip": recipe.flip}
    used = {"flip": recipe.flip, "crop": recipe.crop != "none"}
    cut = search.findings.cuts.get(task.job.architecture.identity)
    began = module_count(search.findings.finalists[0])
    return evidence(search) | {
        "best": model.summary(),
        # `shared` is the part of the recipe that suits any network.
        "final": {"job": task.job.key, "recipe": recipe.to_dict(), "shared": shared, "seconds": outcome.seconds},
        "baseline": baseline
        and {"architecture": baseline.architecture.to_dict(), "recipe": baseline.recipe, "parent": baseline.parent},
        "augmentation": used | {"checks": search.findings.augmentation},
        "pruning": cut,
        "removed": (cut["removed"] if cut else {"units": 0, "channels": 0}) | {"modules": began - len(outcome.kept)},
        "pretrained": [model.card.pretrained.to_dict()] if model.card.pretrained else [],
    }
