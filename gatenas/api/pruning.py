"""`prune`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from gatenas.accel.eager import eager_mode
from gatenas.api import inputs
from gatenas.api.inputs import Location
from gatenas.errors import GatenasError
from gatenas.pruning.options import PruneOptions
from gatenas.records import ModelSummary
from gatenas.reports.layouts.pruning import pruned as pruned_layout
from gatenas.reports.live import live_view
from gatenas.reports.results import Result
from gatenas.schema import digest
from gatenas.space.limits import Limits
from gatenas.text import parse_seconds

if TYPE_CHECKING:
    from torch import nn

    from gatenas.data.images import Images
    from gatenas.data.loading import Data
    from gatenas.deploy.model import Model


class Pruned(Result[ModelSummary]):
    """What `prune` returns."""

    module: nn.Module | None = None
    """If a module was given: its smaller copy, of the same class. It is no part of the JSON."""


@live_view()
def prune(
    model: Location | Model | nn.Module,
    data: Data = None,
    *,
    alpha: float | None = None,
    keep: int | None = None,
    max_drop: float | None = None,
    max_params: int | str | None = None,
    max_macs: int | str | None = None,
    max_latency_ms: float | None = None,
    max_size: int | str | None = None,
    max_ram: int | str | None = None,
    int8: bool = False,
    latency_command: str | Sequence[str] | None = None,
    time: float | str | None = None,
    inside: bool = False,
    early_exit: bool = False,
    retrain: bool = False,
    modules: Sequence[nn.Module] = (),
    device: str | None = None,
    eager: bool = False,
    out: Location | None = None,
) -> Pruned:
    """Write a smaller copy of a model, or of your own trained classifier. The same call again resumes.

    `max_drop` is in points of accuracy. `time` is for the whole call, and recovery by distillation fills it.
    If nothing can go, nothing is written: `changed` is False, and the figures are those of the model as it is.
    """
    began = monotonic()
    bounds = {"max_params": max_params, "max_macs": max_macs, "max_latency_ms": max_latency_ms}
    given = bounds | {"max_size": max_size, "max_ram": max_ram, "int8": int8}
    limits = Limits.parse(given, flags=given)
    options = PruneOptions(alpha, keep, max_drop, limits, early_exit, retrain, inside, _seconds(time))
    inputs.refuse_early(out, "prune")
    if stored := isinstance(model, str | os.PathLike) or hasattr(model, "card"):
        options.check(inputs.read_card(model).architecture)  # type: ignore[arg-type]
    from gatenas.deploy.costs import CostMeter
    from gatenas.deploy.latency_command import LatencyCommand
    from gatenas.pruning import output
    from gatenas.pruning.journal import Journal
    from gatenas.pruning.recovery import SourceModel
    from gatenas.runs.claims import claim
    from gatenas.runs.local import LocalExecutor

    meter = CostMeter(limits, LatencyCommand(latency_command) if latency_command else None)
    with eager_mode(eager):
        whole, images, modules = _open(model, data, modules, device)
        options.check(whole.card.architecture)
        if out is not None and whole.path and Path(out).resolve().is_relative_to(whole.path.resolve()):
            raise GatenasError(f"--out {out} is within the model's own folder, which is never changed. Choose another.")
        timer = meter.latency_command.identity if meter.latency_command else False
        identity = options.to_dict() | {"model": digest(whole.card.to_dict()), "latency_command": timer}
        origin = whole.path.resolve() if whole.path else Path(images.name)
        name = f"{origin.parent.name if origin.name == 'best' else origin.name}-pruned"
        folder = inputs.output_folder(out, name, "prune", identity)
        with claim(folder, "prune", identity), closing(LocalExecutor(images, device)) as executor:
            if meter.latency_command:
                meter.latency_command.remember_in(folder)
            if smaller := output.finished(folder, whole.card, options, modules):
                record = smaller.card.history["pruning"]
            else:
                source = SourceModel(whole, images, executor, options, meter, Journal(folder), began)
                smaller, record = output.prune_into(folder, source)
    figures = (smaller or whole).summary() | {"changed": bool(smaller), "removed": record["removed"], "pruning": record}
    result = Pruned(figures, pruned_layout)
    result.module = None if stored else (smaller or whole).network.user_modules[0]
    return result


def _seconds(time: float | str | None) -> float | None:
    try:
        return None if time is None else parse_seconds(time)
    except ValueError as error:
        raise GatenasError(f"--time: {error}.") from None


def _open(
    model: Location | Model | nn.Module, data: Data, modules: Sequence[nn.Module], device: str | None
) -> tuple[Model, Images, Sequence[nn.Module]]:
    """Return the model, its images, and the user's modules that loading it takes."""
    from torch import nn

    from gatenas.data.loading import load
    from gatenas.deploy.model import Model
    from gatenas.deploy.provenance import own_images
    from gatenas.pruning.user_module import as_model

    if isinstance(model, nn.Module):
        if data is None:
            raise GatenasError("Pruning your own module needs its images, as in gatenas.prune(module, data='photos').")
        images = load(data)
        return as_model(model, images, device), images, [model]
    if not isinstance(model, str | os.PathLike | Model):
        raise GatenasError(f"prune() takes a model folder, a Model or a torch.nn.Module, not a {type(model).__name__}.")
    images = own_images(inputs.read_card(model), data)
    return inputs.open_model(model, modules), images, modules
