"""Winning back what a cut cost: distilling from the whole model, or training the smaller one afresh."""

import copy
import time
from dataclasses import dataclass, replace

import safetensors.torch

from gatenas.data.images import Images
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.inference import collect_votes
from gatenas.deploy.model import Model
from gatenas.errors import GatenasError
from gatenas.gates.module_ranking import ModuleRanking
from gatenas.progress import say
from gatenas.pruning.journal import Journal
from gatenas.pruning.options import PruneOptions
from gatenas.records import CutRecord, Recovery
from gatenas.runs.local import LocalExecutor
from gatenas.space.cost import measure
from gatenas.space.network import Network
from gatenas.space.recipe import Recipe
from gatenas.stats import within_drop
from gatenas.text import duration, plural
from gatenas.trainers.defaults import recovery_rate, resolve
from gatenas.trainers.job import Job

RECOVERY_SHARE = 0.25
"""Without `--time`, distilling takes this share of the model's own training."""
EPOCHS_TO_CROP = 20
"""A shorter recovery only mirrors its images, so that the teacher's answers can be cached."""
MIN_TIME_SHARE = 0.25
"""Recovery gets this share of `--time` even if the cut has used it up."""
EXPORT_SECONDS, INT8_SECONDS = 5.0, 40.0
"""Kept back from `--time` for the export that a limit needs, and for quantising it."""


@dataclass(frozen=True)
class PrunedNetwork:
    """Some of a model's modules, perhaps cut inside."""

    modules: list[int]
    network: Network
    metric: float
    inside: bool = False
    """Whether units or channels went, or the image shrank."""
    cut: CutRecord | None = None
    recovery: Recovery | None = None


class SourceModel:
    """The model being pruned, which is never changed, with all that scoring and training its parts needs."""

    def __init__(
        self,
        model: Model,
        images: Images,
        executor: LocalExecutor,
        options: PruneOptions,
        meter: CostMeter,
        journal: Journal,
        began: float,
    ) -> None:
        self.began = began
        self.card, self.images, self.executor = model.card, images, executor
        self.options, self.meter, self.journal = options, meter, journal
        self.device = str(executor.device)
        self.network = model.network.keep(range(model.card.architecture.modules)).eval()  # with no early exit
        self.recipe = resolve(model.card.recipe, model.card.architecture, images, executor.on_gpu)
        start = time.monotonic()
        self.ranking = self.rank(self.network)
        self.seconds_per_image = (time.monotonic() - start) / len(images.val)
        self.metric = self.ranking.val_metric(self.ranking.order)

    def rank(self, network: Network) -> ModuleRanking:
        """Run a network over the validation images."""
        votes = collect_votes(copy.deepcopy(network).to(self.device), self.images.val)
        return ModuleRanking(network, votes, self.images.val, self.recipe.metric, self.meter)

    def val_metric(self, network: Network) -> float:
        """Return a network's validation metric."""
        return self.rank(network).val_metric(range(network.spec.modules))

    def keep(self, modules: list[int]) -> PrunedNetwork:
        """Return these modules as they are."""
        return PrunedNetwork(modules, self.network.keep(modules), self.ranking.val_metric(modules))

    def recover(self, cut: PrunedNetwork, at_least: float | None = None, time_share: float = 1.0) -> PrunedNetwork:
        """Return a cut network distilled from the whole if that helps, or retrained.

        A retrained network is used whatever it scores, unless that is under `at_least`.
        """
        retrain = self.options.retrain
        lost_nothing = len(cut.modules) == len(self.ranking.order) or (cut.metric >= self.metric and not retrain)
        if self.options.seconds == 0 or (lost_nothing and not cut.inside):
            return cut
        job, action = self.job(cut, time_share), "Retraining" if retrain else "Distilling"
        what = f"{measure(cut.network).params:,} parameters" if cut.inside else plural(len(cut.modules), "module")
        length = duration(job.seconds) if job.seconds else plural(round(job.recipe.epochs or 0, 2), "epoch")
        say(f"{action}{'' if retrain else ' into'} {what} for {length}.")
        outcome = self.journal.run(self.executor, job, action)
        after = outcome.val_metric
        if outcome.weights is None:
            if retrain:
                raise GatenasError(f"Retraining failed: {outcome.error}")
            say(f"Distillation failed, so the pruned network was not fine-tuned: {outcome.error}")
            return cut
        helps = after > cut.metric or (cut.inside and after == cut.metric)
        used = (at_least is None or within_drop(after, at_least, 0)) if retrain else helps
        method = "retrain" if retrain else "distil"
        recovery = Recovery(
            method=method, before=cut.metric, after=after, used=used, seconds=outcome.seconds, epochs=outcome.epochs
        )
        if not used:
            return replace(cut, recovery=recovery)
        network = copy.deepcopy(cut.network).eval()
        network.load_state_dict(safetensors.torch.load(outcome.weights))
        return replace(cut, network=network, metric=after, recovery=recovery)

    def job(self, cut: PrunedNetwork, time_share: float = 1.0) -> Job:
        """Return the job that recovers a cut, in a share of the time that is left if there is a `--time`."""
        network, recipe = cut.network, self.recipe.changed(sparsity=0.0, keep=None)
        job = Job(network.spec, recipe, self.card.seed, keep_weights=True)
        if not self.options.retrain:
            job = replace(job, start=network, teacher=self.network, own=tuple(network.user_modules))
        # What follows from the clock is noted, so that a resume finds the same job.
        note, _ = self.journal.read(job.key)
        if not note:
            left = measure(network).macs / measure(self.network).macs
            seconds = self._seconds_left(left) * time_share if self.options.seconds else None
            note = {"seconds": seconds, "recipe": self._recipe(recipe, cut, left, seconds).to_dict()}
            self.journal.write(job.key, note)
        return replace(job, recipe=Recipe.parse(note["recipe"]), seconds=note["seconds"])

    def _seconds_left(self, macs_left: float) -> float:
        assert self.options.seconds
        held_out = len(self.images.val) + len(self.images.test or ())
        afterwards = self.seconds_per_image * macs_left**0.5 * held_out
        afterwards += EXPORT_SECONDS * self.options.exports + INT8_SECONDS * self.options.limits.int8
        left = self.began + self.options.seconds - time.monotonic() - afterwards
        return max(left, MIN_TIME_SHARE * self.options.seconds)

    def _recipe(self, recipe: Recipe, cut: PrunedNetwork, macs_left: float, seconds: float | None) -> Recipe:
        if self.options.retrain:
            return recipe.changed(freeze=0) if cut.inside else recipe
        # The job is brief, so it anneals whatever the model's own schedule was, and stays at full image size.
        trained_for, spec = recipe.epochs or 1, cut.network.spec
        recipe = recipe.changed(epochs=trained_for * RECOVERY_SHARE, schedule="linear", progressive=False)
        if seconds:  # a first guess: a training step costs about three forward passes
            epoch_seconds = 3 * self.seconds_per_image * macs_left * len(self.images.train)
            recipe = recipe.changed(epochs=round(min(max(seconds / epoch_seconds, 0.1), 1000), 2))
        elif cut.inside:
            recipe = recipe.changed(epochs=round(trained_for * min(1, RECOVERY_SHARE / macs_left), 3) or recipe.epochs)
        if not cut.inside:
            return recipe
        recipe = recipe.changed(freeze=0, batch_size=None)  # BatchNorm must adapt to the cut
        if (recipe.epochs or 0) < EPOCHS_TO_CROP:
            recipe = recipe.changed(crop="none", cutout=0.0)
        if not spec.from_scratch:
            rate = recovery_rate(cut.network, macs_left)
            recipe = recipe.changed(optimizer="adamw", lr=rate, new_layer_lr_scale=None, weight_decay=None)
        return resolve(recipe, spec, self.images, self.executor.on_gpu)
