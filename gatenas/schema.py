"""The base of every spec and setting, and the plain messages for mistakes in them."""

import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, GetPydanticSchema, ValidationError, model_validator

from gatenas.errors import GatenasError, suggest
from gatenas.records import Settings

T = TypeVar("T")
_NUMBERS = (int, float, int | None, float | None)


def _word(value: Any) -> Any:
    if value is False:  # YAML reads `off` and `no` as False
        return "none"
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    return "none" if word == "off" else word


Word = Annotated[T, BeforeValidator(_word)]
"""A choice among names, in any letter case."""
AsStored = Annotated[T, GetPydanticSchema(lambda _, schema_of: schema_of(dict[str, Any]))]
"""A TypedDict that is read and written as it is, since each format has its own set of keys."""


class Schema(BaseModel):
    """Frozen, hashable settings that refuse unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            for key, value in values.items():
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}")
                if isinstance(value, bool) and cls.model_fields[key].annotation in _NUMBERS:
                    raise ValueError(f"{key} takes a number, not yes or no")
        return values

    @classmethod
    def parse(cls, values: Any, where: str = "", flags: Collection[str] = ()) -> Self:
        """Validate `values`, or raise `GatenasError` naming the first bad key: below `where`, or as a flag."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            # Beside the keys, pydantic's path names the members of unions that it tried.
            keys = [part for part in problem["loc"] if isinstance(part, str) and part.isidentifier()]
            message = problem["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
            if isinstance(problem["input"], str | int | float | None):
                message += f" (got {problem['input']!r:.60})"
            place = ".".join(filter(None, [where, *keys]))
            if place in flags:
                place = f"--{keys[-1].replace('_', '-')}"
            raise GatenasError(f"{place}: {message}" if place else message) from None

    def changed(self, **changes: Any) -> Self:
        """Return a validated copy with some keys replaced."""
        return self.parse(self.given() | changes)

    def given(self) -> Settings:
        """Return the keys that were set rather than left to their defaults, as plain data."""
        return self.model_dump(mode="json", exclude_unset=True)

    def to_dict(self) -> Settings:
        """Return every key that has a value, as plain data."""
        return self.model_dump(mode="json", exclude_none=True)


def digest(*parts: Any) -> str:
    """Return a short, stable hash of plain data."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]
