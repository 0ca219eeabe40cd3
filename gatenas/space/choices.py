"""The search space: for each key of an architecture or a recipe, the values that a search may try."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gatenas.errors import GatenasError, suggest
from gatenas.records import Settings
from gatenas.schema import Schema
from gatenas.space.recipe import Recipe
from gatenas.space.spec import Architecture

KEYS = (*Architecture.model_fields, *Recipe.model_fields)
LISTS = ("widths", "depths", "strides", "drops")
"""Keys whose single value is itself a list."""
PER_STAGE = ("widths", "depths", "strides")
GATE_KEYS = ("gate", "module_loss", "sparsity", "keep", "alpha")
GRID_POINTS = 4


@dataclass(frozen=True)
class Range:
    """Every number from `low` to `high`, or every whole number if both ends are integers."""

    low: float
    high: float
    log: bool = False

    @property
    def whole(self) -> bool:
        """Whether the key takes only integers."""
        return isinstance(self.low, int) and isinstance(self.high, int)

    @property
    def points(self) -> tuple[float, ...]:
        """The values that a grid takes: every integer, or a few evenly spaced numbers."""
        if self.whole:
            return tuple(range(int(self.low), int(self.high) + 1))
        shares = [point / (GRID_POINTS - 1) for point in range(1, GRID_POINTS - 1)]
        if self.log:
            return self.low, *(self.low * (self.high / self.low) ** share for share in shares), self.high
        return self.low, *(self.low + (self.high - self.low) * share for share in shares), self.high


Choice = tuple[Any, ...] | Range
Picker = Callable[[str, Choice], Any]
"""Given a key and its choices, returns one value."""


class _Ends(Schema):
    low: float
    high: float
    log: bool = False


def _value(key: str, value: Any) -> Any:
    """Check one value, and return it as the spec or the recipe spells it."""
    if key in Recipe.model_fields:
        return Recipe.parse({key: value}, "space").given()[key]
    if key == "modules" and isinstance(value, list | tuple | Mapping):
        raise GatenasError("space.modules takes numbers. To train modules that differ, list them in architecture.")
    # With a trunk that is not sized by the other keys, no rule that spans several keys applies.
    return Architecture.parse({"trunk": "timm:any", key: value}, "space").given()[key]


def _range(key: str, written: Mapping[str, Any]) -> Choice:
    ends = _Ends.parse(written, f"space.{key}")
    low, high = _value(key, ends.low), _value(key, ends.high)
    if key == "views" or isinstance(low, bool):
        raise GatenasError(f"space.{key} takes a value or a list, not a range.")
    if low > high:
        raise GatenasError(f"space.{key}: low ({low}) is above high ({high}).")
    if ends.log and low <= 0:
        raise GatenasError(f"space.{key}: a log range must start above 0.")
    return (low,) if low == high else Range(low, high, ends.log)


def _choice(key: str, written: Any) -> Choice:
    if isinstance(written, str) and ".." in written and key not in ("trunk", "pretrained"):
        written = dict(zip(("low", "high"), (end.strip() for end in written.split("..", 1)), strict=True))
    if isinstance(written, Mapping):
        return _range(key, {str(name).strip().lower(): end for name, end in written.items()})
    several = isinstance(written, list | tuple)
    if several and key in LISTS:
        several = bool(written) and isinstance(written[0], list | tuple)
    values = [_value(key, value) for value in (written if several else [written])]
    if not values:
        raise GatenasError(f"space.{key} is an empty list. Give at least one value.")
    return tuple(value for place, value in enumerate(values) if value not in values[:place])


def matters(key: str, chosen: Mapping[str, Any]) -> bool:
    """Return whether `key` can change anything, given the values of the keys that come before it."""
    spec = Architecture.model_construct(**{name: chosen[name] for name in chosen if name in Architecture.model_fields})
    if key in GATE_KEYS:
        return spec.modules > 1
    return spec.matters(key) and (key != "structure" or spec.from_scratch)


@dataclass(frozen=True)
class Space:
    """The choices for some keys. Keys that it leaves out keep their defaults."""

    choices: Mapping[str, Choice]

    @classmethod
    def parse(cls, written: Mapping[str, Any]) -> "Space":
        """Read a `space:` section, in which each key holds a value, a list or a range."""
        choices: dict[str, Choice] = {}
        for name, value in written.items():
            key = str(name).strip().lower().removeprefix("architecture.").removeprefix("recipe.")
            if key in ("architecture", "recipe") and isinstance(value, Mapping):
                choices |= cls.parse(value).choices
            elif key in KEYS:
                choices[key] = _choice(key, value)
            else:
                raise GatenasError(f"space: unknown key '{name}'. {suggest(key, KEYS)}")
        space = cls(choices)
        if len(space.values("epochs")) > 1:
            raise GatenasError("space.epochs takes one value, the final training's length. The budget sets the others.")
        if any(Architecture(trunk=trunk).user_defined for trunk in space.values("trunk")):
            raise GatenasError("space.trunk: a search builds its own modules, so it cannot use 'own'.")
        return space

    def __or__(self, other: "Space") -> "Space":
        return Space({**self.choices, **other.choices})

    def __contains__(self, key: str) -> bool:
        return key in self.choices

    def values(self, key: str) -> tuple[Any, ...]:
        """Return a key's choices, or the grid points of its range."""
        choice = self.choices.get(key, ())
        return choice.points if isinstance(choice, Range) else choice

    def to_dict(self) -> Settings:
        """Return the space as `parse` reads it."""
        return {key: vars(c).copy() if isinstance(c, Range) else list(c) for key, c in self.choices.items()}

    def sample(self, pick: Picker) -> Settings:
        """Return a value for each key that matters. `pick` is asked only where there is a choice."""
        chosen: Settings = {}
        for key in sorted(self.choices, key=lambda key: (key != "trunk", key not in PER_STAGE, KEYS.index(key))):
            if matters(key, chosen):
                choice = self.choices[key]
                chosen[key] = choice[0] if isinstance(choice, tuple) and len(choice) == 1 else pick(key, choice)
        return chosen


def split_keys(chosen: Mapping[str, Any]) -> tuple[Settings, Settings]:
    """Return the architecture's keys and the recipe's."""
    recipe = {key: value for key, value in chosen.items() if key in Recipe.model_fields}
    return {key: value for key, value in chosen.items() if key not in recipe}, recipe
