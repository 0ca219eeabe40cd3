"""A `prune`'s folder: work in progress while it runs, and an ordinary model once it is done."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from torch import nn

from gatenas.deploy.card import ONNX, Card
from gatenas.deploy.model import Model, load
from gatenas.errors import GatenasError
from gatenas.exporting.delivery import deliver, is_whole_onnx
from gatenas.progress import say
from gatenas.pruning.options import PruneOptions
from gatenas.pruning.pruner import prune_model
from gatenas.pruning.recovery import SourceModel
from gatenas.records import PruningRecord
from gatenas.runs.ledger import Ledger


def finished(folder: Path, source: Card, options: PruneOptions, modules: Sequence[nn.Module]) -> Model | None:
    """Return the model that the same command has already written, if every file of it is whole."""
    if Ledger(folder).folder.exists() or (options.exports and not is_whole_onnx(folder / ONNX)):
        return None
    with suppress(GatenasError):
        model = load(folder, modules)
        if "removed" in model.card.history.get("pruning", ()) and model.card.split == source.split:
            say(f"{folder} already holds this model.")
            return model
    return None


def prune_into(folder: Path, source: SourceModel) -> tuple[Model | None, PruningRecord]:
    """Prune and save. The journal goes last, so that an interruption at any point is resumed."""
    smaller, record = prune_model(source)
    work = Ledger(folder).folder
    if smaller:
        work.mkdir(exist_ok=True)
        if source.options.exports:
            smaller = deliver(smaller, source.images, folder, source.meter, source.device)
        else:
            smaller.save(folder)
    shutil.rmtree(work, ignore_errors=True)
    return smaller, record
