"""What a report is about: a search, a comparison or one model, read from its folder."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from gatenas.data import loading
from gatenas.data.images import Images
from gatenas.deploy.card import CARD, Card, model_folder
from gatenas.deploy.model import Model, load
from gatenas.deploy.provenance import own_images
from gatenas.errors import GatenasError
from gatenas.records import CutRecord
from gatenas.reports.layouts.search import with_sentences
from gatenas.runs.folder import SUMMARY, Row, read_summary
from gatenas.text import plural
from gatenas.trainers.job import Outcome


@dataclass
class Subject:
    """A folder's contents. A comparison has no model, and nor has a search that is still running."""

    folder: Path
    summary: Row
    """`summary.json`. For a model on its own, its `kind` is `model`."""
    card: Card | None = None
    model: Model | None = None
    images: Images | None = None
    missing: str | None = None
    """Why there is a card, but no model or no images to go with it."""

    @property
    def metric(self) -> str:
        """The name, in words, of the figure by which choices were made."""
        name = self.summary.get("metric") or (self.card and self.card.recipe.metric) or "accuracy"
        return name.replace("_", " ")

    @property
    def data(self) -> Row | None:
        """The data set's description."""
        return self.summary.get("data") or (dict(loading.describe(self.images)) if self.images else None)

    @property
    def figures(self) -> Row:
        """The model's costs and scores."""
        return (self.card.metrics if self.card else {}) | (self.summary.get("best") or {})

    @property
    def limits(self) -> Row:
        """The limits that the search or the prune was given."""
        return self.summary.get("limits") or (dict(self.card.limits) if self.card and self.card.limits else {})

    @property
    def pruning(self) -> Row:
        """The record of the `prune` that made the model, if one did."""
        return (self.card and self.card.history.get("pruning")) or {}

    @property
    def cut(self) -> CutRecord | None:
        """The record of what `prune` or the search removed from inside the modules."""
        return self.pruning.get("cut") or self.summary.get("pruning")

    @property
    def model_name(self) -> str:
        """What a figure's source calls the model."""
        name = "The final model" if self.summary["kind"] == "search" else "This model"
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
        noun = "validation image" if split == "val" else f"{split} image"
        count = self.figures.get(f"{split}_images") or (self.data and self.data["splits"].get(split))
        return plural(count, noun) if count else f"the {noun}s"

    def stored_job(self, key: str) -> tuple[Row, Outcome] | None:
        """Return one of a search's jobs and its outcome, unless its file is lost."""
        try:
            record = json.loads((self.folder / "jobs" / f"{key}.json").read_bytes())
            return record["job"], Outcome(**record["outcome"])
        except (OSError, ValueError, KeyError, TypeError):
            return None


def read_subject(folder: Path, images: Images | None = None, modules: Sequence[nn.Module] = ()) -> Subject:
    """Read a folder. Unless `images` are given, a model's data is loaded again."""
    if not ((folder / CARD).is_file() or (folder / SUMMARY).is_file()):
        raise GatenasError(f"{folder} is not a search, a comparison or a model: it has no {SUMMARY} and no {CARD}.")
    summary = {"kind": "model"} if (folder / CARD).is_file() else read_summary(folder, ("search", "compare"))
    subject = Subject(folder, _worded_afresh(summary) if summary["kind"] == "search" else summary)
    if summary["kind"] == "model" or summary.get("best"):
        subject.card = Card.read(model_folder(folder))
        try:
            subject.model = load(folder, modules)
            subject.images = own_images(subject.card, images)
        except GatenasError as error:
            gone = "The images have moved or changed since training, or were given from Python."
            subject.missing = gone if subject.model else str(error)
    return subject


def _worded_afresh(summary: Row) -> Row:
    """Return a search's summary with its margin and augmentation in today's words, whichever release stored it."""
    checks = {kind: {"on": False, "reason": "set", "change": None} for kind in ("flip", "crop")}
    parts = {"margin": summary["margin"] or {}, "augmentation": {"checks": checks} | summary["augmentation"]}
    bare = {name: {key: part[key] for key in part if key != "words"} for name, part in parts.items()}
    return with_sentences(summary | bare) | {"rule": summary["rule"]}
