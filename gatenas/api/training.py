"""`train`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gatenas.accel.eager import eager_mode
from gatenas.api import inputs
from gatenas.api.inputs import Location
from gatenas.config import ArchSource, Config, ConfigSource, Overrides, gather
from gatenas.deploy.card import CARD, Card
from gatenas.errors import GatenasError
from gatenas.progress import say
from gatenas.records import ModelSummary
from gatenas.reports.layouts.training import trained as trained_layout
from gatenas.reports.live import live_view
from gatenas.reports.results import Result
from gatenas.space.presets import find_preset
from gatenas.space.spec import Architecture

if TYPE_CHECKING:
    from torch import nn

    from gatenas.data.images import Images
    from gatenas.data.loading import Data
    from gatenas.deploy.model import Model
    from gatenas.runs.local import LocalExecutor
    from gatenas.runs.single import FitHeads
    from gatenas.trainers.job import Job


@live_view()
def train(
    data: Data = None,
    arch: ArchSource | nn.Module | None = None,
    *,
    start: Location | Model | None = None,
    epochs: float | None = None,
    metric: str | None = None,
    config: ConfigSource = None,
    overrides: Overrides = (),
    seed: int | None = None,
    modules: Sequence[nn.Module] = (),
    device: str | None = None,
    eager: bool = False,
    out: Location | None = None,
) -> Result[ModelSummary]:
    """Train one architecture, or go on from the model `start`, and save it to `out`. The same call again resumes.

    `arch` is a preset's name, a config file, a dict of keys, a classifier of your own, or what `gate` returned.
    With `start`, classes match by name, and the result's `continued` compares the old model with the new.
    `modules` are those of a `start` that was made with `gate`.
    """
    if start is not None and arch is not None:
        raise GatenasError("--from keeps the model's architecture. Give only one of --from and --arch.")
    source, own = _architecture(arch)
    settings = gather(source, config, overrides, {"recipe.epochs": epochs, "recipe.metric": metric, "seed": seed})
    card = None if start is None else inputs.read_card(start)
    _check_architecture(settings, card)
    inputs.refuse_early(out, "train")
    from gatenas.data.loading import load
    from gatenas.data.parallel import importing_meanwhile
    from gatenas.deploy.provenance import grown_images

    spec = card.architecture if card else settings.architecture
    with importing_meanwhile("gatenas.runs.single", *["timm"] * spec.from_library):
        if card:
            images = grown_images(card, data, settings.data)
        else:
            images = load(data, inputs.options_for_run(os.fspath(out) if out else None, settings.data))
    previous = None if start is None else inputs.open_model(start, modules)
    if previous and previous.path and out is not None and Path(out).resolve().is_relative_to(previous.path.resolve()):
        raise GatenasError(f"--out {out} is within the old model's folder, which is never changed. Choose another.")
    from gatenas.runs import single
    from gatenas.runs.local import LocalExecutor

    with eager_mode(eager), closing(LocalExecutor(images, device)) as executor:
        if previous:
            job, heads = _continuing(previous, settings, images, executor)
        else:
            job, heads = _fresh(settings, own, images, executor)
        name = "continued" if previous else Path(arch).stem if isinstance(arch, str | Path) else spec.label
        folder = inputs.output_folder(out, f"{images.name}-{name}", "train", single.identity(job, images))
        model = single.train_into(folder, job, images, executor, heads, previous)
    history = model.card.history
    summary = model.summary() | {"modules": history["modules"]}
    return Result(summary | {"continued": history["continued"]} if previous else summary, trained_layout)


def _fresh(
    settings: Config, own: Sequence[nn.Module], images: Images, executor: LocalExecutor
) -> tuple[Job, FitHeads | None]:
    from gatenas.search import probe_start
    from gatenas.trainers import defaults
    from gatenas.trainers.continuation import HEADS
    from gatenas.trainers.job import whole_job

    spec, context = settings.architecture, (settings.architecture, images, executor.on_gpu)
    recipe = defaults.resolve(settings.recipe, *context)
    if not probe_start.suits(spec, recipe):
        return whole_job(spec, recipe, settings.seed, own), None
    recipe = defaults.resolve(defaults.economical(settings.recipe, *context), *context)
    job = replace(whole_job(spec, recipe, settings.seed), parent=HEADS)
    return job, partial(probe_start.probe_heads, spec, recipe, images, executor.device)


def _continuing(
    previous: Model, settings: Config, images: Images, executor: LocalExecutor
) -> tuple[Job, FitHeads | None]:
    from gatenas.trainers import continuation, defaults

    card = previous.card
    recipe = defaults.resolve(
        continuation.recipe_for(card, settings.recipe), card.architecture, images, executor.on_gpu
    )
    job = continuation.continuing_job(previous, images, recipe, settings.seed)
    if not (job.start and job.parent):
        return job, None
    return job, partial(continuation.fit_new_classes, job.start, card.classes, images, executor.device)


def _architecture(arch: ArchSource | nn.Module | None) -> tuple[ArchSource | None, Sequence[nn.Module]]:
    """Return what `gather` reads for `arch`, and the user's own modules. Say so if trained weights are left behind."""
    if isinstance(arch, str | os.PathLike):
        if not (isinstance(arch, str) and find_preset(arch)) and (Path(arch).is_dir() or Path(arch).name == CARD):
            folder = Path(arch) if Path(arch).is_dir() else Path(arch).parent
            inputs.read_card(folder)
            say(f"Training from new weights, since --arch takes no weights. To keep them, use --from {folder}.")
        return arch, ()
    if arch is None or isinstance(arch, Mapping | Architecture):
        return arch, ()
    from gatenas.deploy.model import Model
    from gatenas.space.network import Network, gate

    given: object = arch.network if isinstance(arch, Model) else arch
    network = given if isinstance(given, Network) else gate(arch)
    if not network.spec.user_defined:
        say("Training from new weights, since arch= takes no weights. To keep them, use start=MODEL (--from).")
    return network.spec, network.user_modules


def _check_architecture(settings: Config, card: Card | None) -> None:
    given = settings.architecture.given()
    if not (given or card):
        raise GatenasError(
            "Say what to train, as in --arch resnet32 or --from MODEL. `gatenas inspect` lists the presets."
        )
    if card and card.architecture.changed(**given).identity != card.architecture.identity:
        raise GatenasError("--from keeps the model's architecture. Leave out the architecture keys, or use --arch.")
    if card and card.early_exit:
        say("The old model's early exit does not carry over. Set it again with `gatenas prune --early-exit`.")
