"""What pruning left of a network, as plain data, so that a pruned model is rebuilt from its spec like any other.

`reshape.apply` gives a built network its layout.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from gatenas.schema import Schema, digest

Widths = tuple[Annotated[int, Field(ge=1)], ...]
WRAPPED = "stage"
"""An attention block that wraps a stage, as Eagle does, holds it under this name. The stage outlives the block."""


class Layout(Schema):
    """The difference between a network as built and as pruned. Paths are those of `named_modules`."""

    removed: tuple[str, ...] = ()
    """The residual units and attention blocks that are gone."""
    widths: dict[str, Widths] = Field(default_factory=dict)
    """For each narrowed layer: a convolution's inputs, outputs and groups, a linear layer's inputs and outputs, or a
    BatchNorm's channels. Any other tensor is listed by its own path, with its shape."""

    def __hash__(self) -> int:
        return hash(digest(self.to_dict()))

    def then(self, later: Layout) -> Layout:
        """Return the layout after a further cut."""
        removed = (*self.removed, *later.removed)
        return Layout(
            removed=tuple(sorted(path for path in removed if not is_inside(path, removed))),
            widths={path: w for path, w in (self.widths | later.widths).items() if not is_inside(path, removed)},
        )

    def of_modules(self, modules: Sequence[int]) -> Layout | None:
        """Return the layout of a network that holds only these modules, in this order, or None if they are whole."""
        prefixes = [(f"branches.{old}.", f"branches.{new}.") for new, old in enumerate(modules)]

        def moved(path: str) -> list[str]:
            return [new + path.removeprefix(old) for old, new in prefixes if path.startswith(old)]

        removed = tuple(sorted(new for path in self.removed for new in moved(path)))
        widths = {new: width for path, width in self.widths.items() for new in moved(path)}
        return Layout(removed=removed, widths=widths) if removed or widths else None


def is_inside(path: str, removed: Sequence[str]) -> bool:
    """Return whether a layer or a tensor is inside one of these units."""
    return any(path.startswith(f"{unit}.") and not path.startswith(f"{unit}.{WRAPPED}.") for unit in removed)
