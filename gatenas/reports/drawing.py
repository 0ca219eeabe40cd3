"""What the drawing of a network shows: its modules, their stages, and what pruning took from each."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import nn

from gatenas.deploy.card import Card
from gatenas.deploy.model import Model
from gatenas.records import ModuleRemoval, ModuleRow, Settings
from gatenas.space.network import build, inner_shape
from gatenas.space.spec import Architecture
from gatenas.space.trunks import base
from gatenas.space.trunks.whole import WholeTrunk
from gatenas.text import count, percent
from gatenas.trainers.job import Outcome


@dataclass(frozen=True)
class Part:
    """A `unit`, a `block` or a `host` (a unit with a block inside), with its parameters before and after pruning."""

    role: str
    before: int
    after: int
    lost_block: bool = False
    """Whether it stays, without an attention block that was inside it."""

    @property
    def share(self) -> float:
        return self.after / self.before if self.before else 1.0

    @property
    def words(self) -> str:
        if self.after == self.before:
            return f"{count(self.before)} parameters"
        lost = ", without its attention block" * self.lost_block
        return f"{count(self.after)} of {count(self.before)} parameters left{lost}" if self.after else "removed"


@dataclass(frozen=True)
class Stage:
    """A stage's parts in order, and its output channels before and after pruning."""

    parts: list[Part]
    before: int
    after: int


@dataclass(frozen=True)
class Module:
    """A module that training began with. A user's own has no stages."""

    number: int
    spec: Architecture
    size: tuple[int, ...]
    """The height and width that its trunk sees."""
    score: float | None
    kept: bool
    stages: list[Stage]


def with_earlier_run(card: Card, architecture: Settings, outcome: Outcome) -> Card:
    """Return a card that also has the modules that an earlier run removed, and numbers all as that run did."""
    kept, history = outcome.kept, card.history
    rows = [row | {"module": kept[row["module"]]} for row in history["modules"]]
    cuts = [cut | {"removed": [kept[module] for module in cut["removed"]]} for cut in history["cuts"]]
    history = history | {"started_as": architecture, "modules": outcome.modules + rows, "cuts": cuts}
    return card.model_copy(update={"origins": tuple(kept[module] for module in card.origins), "history": history})


def modules(card: Card, model: Model | None) -> list[Module]:
    """Return each module that training began with, those that were removed too."""
    scored = [*card.history.get("modules", []), *card.history.get("pruning", {}).get("modules", [])]
    scores: dict[int, float | None] = dict.fromkeys(card.origins) | {row["module"]: row["score"] for row in scored}
    first = card.architecture.module_specs[0]
    began = Architecture.parse(card.history["started_as"]).module_specs if "started_as" in card.history else ()
    found = []
    for number in sorted(scores):
        place = card.origins.index(number) if number in card.origins else None
        spec = next(iter(began[number:]), first) if place is None else card.architecture.module_specs[place]
        drawn = []
        if model and not spec.user_defined:
            trunk = None if place is None else model.network.trunks([place])[0]
            source = trunk if trunk is not None and not card.architecture.layout else _unpruned(spec, card)
            drawn = stages(source, source if trunk is None else trunk)
        size = inner_shape(spec, card.shape)[1:]
        found.append(Module(number, spec, size, scores[number], place is not None, drawn))
    return found


def _unpruned(spec: Architecture, card: Card) -> base.Trunk:
    with torch.random.fork_rng(devices=[]):
        return build(spec.changed(layout=None), card.shape, len(card.classes)).trunks()[0]


def stages(source: base.Trunk, pruned: base.Trunk) -> list[Stage]:
    """Return the stages of a trunk, each with what is left of it in `pruned`, where layers keep their paths."""
    paths, left = {layer: path for path, layer in source.named_modules()}, dict(pruned.named_modules())

    def size(layer: nn.Module | None) -> int:
        return 0 if layer is None else sum(weight.numel() for weight in layer.parameters())

    def drawn(role: str, part: nn.Module) -> Part:
        after = size(left.get(paths[part]))
        lost = any(size(inner) and not size(left.get(paths[inner])) for inner in part.modules())
        return Part(role, size(part), after, lost and after > 0)

    found = []
    for stage in _opened(source[0]) if isinstance(source, WholeTrunk) else source.stages():
        parts = [drawn(role, part) for role, part in stage.parts]
        writers = [left.get(paths[conv]) for conv in _convs(*stage.units) if conv.out_channels == stage.channels]
        widths = [conv.out_channels for conv in writers if isinstance(conv, nn.Conv2d)]
        found.append(Stage(parts, stage.channels, widths[-1] if widths else stage.channels))
    return found


def _convs(*layers: nn.Module) -> list[nn.Conv2d]:
    return [inner for layer in layers for inner in layer.modules() if isinstance(inner, nn.Conv2d)]


def _opened(network: nn.Module) -> list[base.Stage]:
    """Return stages for a library's network that is used whole: runs of its units that have one width."""

    def units(layer: nn.Module) -> Iterator[nn.Module]:
        for child in layer.children():
            yield from units(child) if isinstance(child, nn.Sequential) else [child] * bool(_convs(child))

    found: list[base.Stage] = []
    for unit in units(network):
        channels = _convs(unit)[-1].out_channels
        if not found or found[-1].channels != channels:
            found.append(base.Stage(channels, []))
        found[-1].parts.append(("unit", unit))
    return found


def removals(cuts: list[ModuleRemoval], rows: list[ModuleRow], recipe: Settings, gated: bool, metric: str) -> list[str]:
    """Say why each module went in training, and what that cost. `rows` hold each module's last score."""
    scores, sentences = {row["module"]: row["score"] for row in rows}, []
    for cut in cuts:
        reasons = [
            f"Module {module} was removed at epoch {cut['epoch']:.3g} because "
            + (
                f"its gate score, {scores[module]:.2f}, was under alpha {recipe['alpha']:g}."
                if gated and (scores[module] < recipe["alpha"] or not recipe.get("keep"))
                else f"the recipe has keep: {recipe.get('keep')}."
                + gated * f" Its gate was still open, with a score of {scores[module]:.2f}."
            )
            for module in cut["removed"]
        ]
        before, after = percent(cut["before"]), percent(cut["after"])
        loss = f"Validation {metric} " + (
            f"stayed at {after}." if before == after else f"went from {before} to {after}."
        )
        sentences.append(" ".join([*reasons, loss]))
    return sentences
