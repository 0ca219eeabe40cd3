"""What a report is about: a search, a comparison or one model, read from its folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from torch import nn

from gatenas.data import description
from gatenas.data.images import Images
from gatenas.deploy.card import CARD, Card, model_folder
from gatenas.deploy.model import Model, load
from gatenas.deploy.provenance import own_images
from gatenas.errors import GatenasError
from gatenas.records import CutRecord, ModelMetrics, PruningRecord, Settings
from gatenas.reports.layouts.search import with_sentences
from gatenas.runs.folder import read_summary
from gatenas.runs.ledger import Ledger
from gatenas.runs.summary import ComparisonSummary, SearchSummary
from gatenas.text import plural
from gatenas.trainers.job import Outcome


@dataclass
class Subject:
    """A folder's contents. A comparison has no model, and nor has a search that is still running."""

    folder: Path
    search: SearchSummary | None = None
    comparison: ComparisonSummary | None = None
    card: Card | None = None
    model: Model | None = None
    images: Images | None = None
    missing: str | None = None
    """Why there is a card, but no model or no images to go with it."""

    @property
    def summary(self) -> SearchSummary | ComparisonSummary | None:
        """`summary.json`, which a model on its own lacks."""
        return self.search or self.comparison

    @property
    def metric(self) -> str:
        """The name, in words, of the figure by which choices were made."""
        name = self.summary["metric"] if self.summary else self.card and self.card.recipe.metric
        return str(name or "accuracy").replace("_", " ")

    @property
    def data(self) -> description.Description | None:
        """The data set's description."""
        return self.summary["data"] if self.summary else description.describe(self.images) if self.images else None

    @property
    def figures(self) -> ModelMetrics:
        """The model's costs and scores."""
        best = self.search and self.search["best"]
        return cast(ModelMetrics, {**(self.card.metrics if self.card else {}), **(best or {})})

    @property
    def limits(self) -> Settings:
        """The limits that the search or the prune was given."""
        return self.search["limits"] if self.search else dict(self.card.limits or {}) if self.card else {}

    @property
    def pruning(self) -> PruningRecord:
        """The record of the `prune` that made the model, if one did."""
        return self.card.history.get("pruning", {}) if self.card else {}

    @property
    def cut(self) -> CutRecord | None:
        """The record of what `prune` or the search removed from inside the modules."""
        return self.pruning.get("cut") or (self.search.get("pruning") if self.search else None)

    @property
    def model_name(self) -> str:
        """What a figure's source calls the model."""
        name = "The final model" if self.search else "This model"
        return f"{name} before quantisation" if self.figures.get("int8") else name

    @property
    def data_folder(self) -> Path | None:
        """The folder that holds the data's files, if it is files."""
        if not (self.images and self.images.val.files and (source := self.images.options.source)):
            return None
        return Path(source) if Path(source).is_dir() else Path(source).parent

    def within_data(self, name: str) -> str:
        """Return an image's path from that folder."""
        return name.removeprefix(f"{self.data_folder}{os.sep}")

    def count_of(self, split: str) -> str:
        """Return `500 validation images` or `500 test images`."""
        noun = "validation image" if split == "val" else "test image"
        scored = self.figures.get("val_images") if split == "val" else self.figures.get("test_images")
        count = scored or (self.data["splits"].get(split) if self.data else None)
        return plural(count, noun) if count else f"the {noun}s"

    def stored_job(self, key: str) -> tuple[Settings, Outcome] | None:
        """Return one of a search's jobs and its outcome, unless its file is lost."""
        return Ledger(self.folder).stored(key)


def read_subject(folder: Path, images: Images | None = None, modules: Sequence[nn.Module] = ()) -> Subject:
    """Read a folder. Unless `images` are given, a model's data is loaded again."""
    subject = Subject(folder)
    if not (folder / CARD).is_file():
        summary = read_summary(folder, ("search", "compare"))
        if summary["kind"] == "compare":
            return Subject(folder, comparison=summary)
        subject.search = with_sentences(summary)
        if not summary["best"]:
            return subject
    subject.card = Card.read(model_folder(folder))
    try:
        subject.model = load(folder, modules)
        subject.images = own_images(subject.card, images)
    except GatenasError as error:
        gone = "The images have moved or changed since training, or were given from Python."
        subject.missing = gone if subject.model else str(error)
    return subject
