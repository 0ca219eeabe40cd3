"""From a job's outcome to a model. This is the one place where test images are scored."""

from dataclasses import replace

import torch

from gatenas.data.images import Images, Split
from gatenas.deploy.card import Card, Pretrained
from gatenas.deploy.inference import score
from gatenas.deploy.metrics import twin_figures
from gatenas.deploy.model import Model, restore
from gatenas.deploy.predict import calibrated, probabilities
from gatenas.deploy.provenance import card_fields
from gatenas.errors import GatenasError
from gatenas.records import ModelMetrics
from gatenas.space.cost import measure
from gatenas.space.pretrained import origin
from gatenas.space.recipe import Recipe
from gatenas.stats import metric_interval
from gatenas.trainers.job import Job, Outcome


def _val_figures(model: Model, val: Split, device: str | None) -> ModelMetrics:
    answers, mean_macs = probabilities(model, val, device)
    return {
        "val_accuracy": score(torch.as_tensor(answers), val.labels),
        "val_metric": score(torch.as_tensor(answers), val.labels, model.card.recipe.metric),
        "val_images": len(val),
        "mean_macs": mean_macs,
    }


def _test_figures(model: Model, images: Images, test: Split, device: str | None) -> ModelMetrics:
    answers, metric = probabilities(model, test, device)[0], model.card.recipe.metric or "accuracy"
    accuracy = score(torch.as_tensor(answers), test.labels)
    return {
        "test_accuracy": accuracy,
        "test_metric": score(torch.as_tensor(answers), test.labels, metric),
        "test_images": len(test),
        "test_interval": list(metric_interval(answers.argmax(1), test.labels)),
        "test_metric_interval": list(metric_interval(answers.argmax(1), test.labels, metric)),
        **twin_figures(model, images, accuracy, device),
    }


def _with_test(model: Model, metrics: ModelMetrics, images: Images, device: str | None) -> Model:
    if images.test is not None:
        metrics = metrics | _test_figures(model, images, images.test, device)
    return calibrated(replace(model, card=model.card.model_copy(update={"metrics": metrics})), images, device)


def scored(model: Model, images: Images, device: str | None = None) -> Model:
    """Return the model with its cost and its validation and test figures measured afresh."""
    cost = measure(model.network)
    metrics = ModelMetrics(params=cost.params, macs=cost.macs) | _val_figures(model, images.val, device)
    return _with_test(model, metrics, images, device)


def _recipe_as_run(job: Job, outcome: Outcome) -> Recipe:
    """Return the job's recipe, with the length that the clock allowed and the batch that fitted in memory."""
    recipe = job.recipe.changed(epochs=outcome.epochs) if job.seconds or job.max_seconds else job.recipe
    return recipe.changed(batch_size=outcome.batch_size) if outcome.batch_size else recipe


def to_model(job: Job, outcome: Outcome, images: Images, device: str | None = None, test: bool = True) -> Model:
    """Return the pruned model that a job trained. Pass `test=False` while it is still only a candidate."""
    if outcome.weights is None:
        raise GatenasError(f"{job.architecture.label} failed: {outcome.error}.")
    spec = job.architecture.keep(outcome.kept)
    own = job.start.user_modules if job.start else job.own
    history = {"started_as": job.architecture.to_dict(), "job": job.key, "seconds": outcome.seconds}
    card = Card(
        architecture=spec,
        recipe=_recipe_as_run(job, outcome),
        seed=job.seed,
        origins=tuple(outcome.kept),
        **card_fields(images),
        pretrained=Pretrained(source=found[0], licence=found[1]) if (found := origin(spec)) else None,
        metrics={key: getattr(outcome, key) for key in ("params", "macs", "val_accuracy", "val_metric")},
        history=history | {key: getattr(outcome, key) for key in ("curve", "modules", "cuts")},
    )
    kept = [own[module] for module in outcome.kept] if own else []
    model = Model(card, restore(spec, images.shape, len(images.classes), outcome.weights, kept))
    return _with_test(model, card.metrics, images, device) if test else model
