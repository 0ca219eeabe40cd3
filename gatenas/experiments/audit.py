"""What is wrong with a data set: copies, labels that are likely wrong, and pictures unlike the rest."""

from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np
import torch
from torch import Tensor

from gatenas.config import Config
from gatenas.data.copies import find_copies, merge_sets
from gatenas.data.images import Images, Split
from gatenas.data.options import SAMPLE
from gatenas.data.source import SkippedFile
from gatenas.errors import GatenasError
from gatenas.experiments.patches import patch_features
from gatenas.experiments.suspects import CONTENT, label_scores, outlier_scores
from gatenas.progress import Status, say, show
from gatenas.runs.summary import RunSummary
from gatenas.search.default_space import PRETRAINED
from gatenas.search.features import pooled_features
from gatenas.space.pretrained import origin, weights_file
from gatenas.space.spec import Architecture
from gatenas.space.taps import head_columns, stage_count

MAX_SCORES = 100_000_000
"""Images times classes."""
MIN_PER_CLASS = 5
"""With fewer distinct pictures, leaving one out says nothing about its label."""
MIN_PICTURES = 30
"""With fewer, nothing can be called unusual."""
LIKELY_WRONG = 0.5
OUTLIER_Z = 4.0
"""Standard deviations."""
ALWAYS_LISTED = 8
"""So many pictures of the oddest content are listed in any case: in varied photos, a stray one lies at the edge."""
EARLY_STAGES = 3


class Copy(TypedDict):
    """An image. For arrays, `path` is its place, as in `x_train[12]`."""

    path: str
    split: str
    label: str


class Suspect(Copy):
    """An image that looks like another class. `score` estimates the probability that its label is wrong."""

    suggested: str
    score: float
    likely: bool


class Outlier(Copy):
    """An unusual image. `score` is in standard deviations."""

    reason: str
    score: float
    likely: bool


class Findings(TypedDict):
    """An audit, as plain data."""

    images: int
    model: str
    pretrained: dict[str, str | None] | None
    agreement: float | None
    """The share of the checked labels that the out-of-sample predictions agree with."""
    unchecked: list[str]
    """Classes too small for their labels to be judged."""
    twins: list[list[str]]
    copies: list[list[Copy]]
    """The same sets as `twins`, with each image's split and label."""
    leaks: list[list[Copy]]
    conflicts: list[list[Copy]]
    suspects: list[Suspect]
    outliers: list[Outlier]
    skipped: list[SkippedFile]


class AuditSummary(RunSummary, Findings):
    """An audit's `summary.json`."""


class _Part(NamedTuple):
    name: str
    split: Split
    leaked: bool


def _parts(images: Images) -> list[_Part]:
    """Return every image once, with the training images first."""
    kept = [_Part(name, split, False) for name, split in images.splits.items()]
    return kept + [_Part(name, split, True) for name, split in images.leaked.items()]


def audit(images: Images, config: Config, device: torch.device) -> Findings:
    """Examine every image of every split."""
    parts, classes = _parts(images), images.classes
    rows = [
        Copy(path=split.name(position), split=name, label=classes[label])
        for name, split, _ in parts
        for position, label in enumerate(split.labels)
    ]
    if len(rows) * len(classes) > MAX_SCORES:
        raise GatenasError(
            f"An audit takes up to {MAX_SCORES:,} images times classes, and this is {len(rows):,} times "
            f"{len(classes):,}. Audit a part of the classes at a time."
        )
    spec, splits = _trunk(images, config, len(rows), device), [part.split for part in parts]
    features = _trunk_features(spec, images, device) if spec else patch_features(splits, device)
    pictures, families = _copy_groups(images)

    show(Status("Checking labels", 0.0))
    labels = torch.as_tensor(np.concatenate([split.labels for split in splits]))
    checked = torch.stack([labels, families], 1).unique(dim=0)[:, 0].bincount() >= MIN_PER_CLASS
    checked &= checked.sum() > 1
    looks_like, wrong, judged = labels.clone(), torch.zeros(len(rows)), checked[labels]
    if judged.any():
        kept, renumbered = labels[judged].unique(return_inverse=True)
        found, wrong[judged] = label_scores(features[judged], renumbered, len(kept), families[judged])
        looks_like[judged] = kept[found]
    suspects = [
        Suspect(**rows[k], suggested=classes[looks_like[k]], score=score, likely=score >= LIKELY_WRONG)
        for k, score in _worst_first(wrong, looks_like != labels)
    ]

    show(Status("Looking for outliers", 0.0))
    early = head_columns(spec.changed(stages=min(EARLY_STAGES, stage_count(spec)))).stop if spec else 0
    enough = len(pictures.unique()) >= MIN_PICTURES
    outliers = _outliers(rows, outlier_scores(splits, features, early, pictures)) if enough else []

    copies = [[Copy(path=twin.path, split=twin.split, label=twin.label) for twin in twins] for twins in images.twins]
    source = spec and origin(spec)
    return Findings(
        images=len(rows),
        model=spec.changed(taps=False).label if spec else "patch features",
        pretrained={"source": source[0], "licence": source[1]} if source else None,
        agreement=1 - len(suspects) / int(judged.sum()) if judged.any() else None,
        unchecked=[name for name, enough in zip(classes, checked, strict=True) if not enough],
        twins=[[row["path"] for row in same] for same in copies],
        copies=copies,
        leaks=[same for same in copies if len({row["split"] for row in same}) > 1],
        conflicts=[same for same in copies if len({row["label"] for row in same}) > 1],
        suspects=suspects,
        outliers=outliers,
        skipped=images.skipped,
    )


def _trunk(images: Images, config: Config, count: int, device: torch.device) -> Architecture | None:
    """Return the pretrained trunk to use, or None if there is to be none."""
    given = {key: value for key, value in config.architecture.given().items() if value is not None}
    if config.search.scratch or (images.options.source == SAMPLE and "trunk" not in given):
        return None
    size = 160 if min(images.shape[1:]) > 64 and (count <= 20_000 or device.type != "cpu") else 96
    keys = {key: given[key] for key in ("trunk", "pretrained", "image_size") if key in given}
    spec = Architecture.parse({"trunk": PRETRAINED[0], "image_size": size, "taps": True} | keys)
    if not spec.fine_tuned:
        raise GatenasError(f"An audit needs a pretrained trunk, such as {PRETRAINED[0]}, or else --scratch.")
    try:
        weights_file(spec)
    except GatenasError:
        if keys.keys() - {"image_size"}:
            raise
        say("Checking labels with a weaker model, since the pretrained weights could not be downloaded.")
        return None
    return spec


def _trunk_features(spec: Architecture, images: Images, device: torch.device) -> Tensor:
    """Return every image's features. Each chunk goes to the cache, so an audit that was stopped goes on."""
    parts, features = _parts(images), list[Tensor]()
    total = sum(len(part.split) for part in parts)
    for name, split, leaked in parts:
        owner = replace(images, fingerprint=f"{images.fingerprint} {split.image_hashes.sum()}", **{name: split})  # type: ignore[arg-type]
        for chunk in np.array_split(np.arange(len(split)), 1 + len(split) // max(1000, total // 20)):
            show(Status("Computing features", sum(map(len, features)) / total, detail=spec.model_name))
            features.append(pooled_features(spec, owner if leaked else images, name, device, chunk))
    return torch.cat(features)


def _copy_groups(images: Images) -> tuple[Tensor, Tensor]:
    """Return for each image the number that it shares with its copies, and one that it shares with its group too."""
    places = [(name, row) for name, split, _ in _parts(images) for row in split.rows.tolist()]
    position = {place: k for k, place in enumerate(places)}
    pairs = [[position[one.split, one.row] for one in (twins[0], twin)] for twins in images.twins for twin in twins]
    pictures = merge_sets(np.arange(len(places)), *np.array(pairs, np.int64).reshape(-1, 2).T)
    _, first, back = np.unique(images.families, return_index=True, return_inverse=True)
    families = merge_sets(pictures, np.arange(len(back)), first[back])
    # `images.families` covers only training images, and held-out near copies would vouch for each other too.
    likely = find_copies([part.split for part in _parts(images)]).likely
    return torch.as_tensor(pictures), torch.as_tensor(merge_sets(families, np.arange(len(likely)), likely))


def _outliers(rows: list[Copy], scores: dict[str, Tensor]) -> list[Outlier]:
    highest, reasons = torch.stack(list(scores.values())).max(0)
    content, found = scores[CONTENT].masked_fill(highest >= OUTLIER_Z, 0), []
    for k, score in _worst_first(highest, highest >= OUTLIER_Z):
        found.append(Outlier(**rows[k], reason=list(scores)[reasons[k]], score=score, likely=True))
    for k, score in _worst_first(content, content > 0)[:ALWAYS_LISTED]:
        found.append(Outlier(**rows[k], reason=CONTENT, score=score, likely=False))
    return found


def _worst_first(scores: Tensor, chosen: Tensor) -> list[tuple[int, float]]:
    order = scores.argsort(descending=True, stable=True)
    return [(k, round(float(scores[k]), 4)) for k in order[chosen[order]].tolist()]
