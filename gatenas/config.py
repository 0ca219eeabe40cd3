"""A command's settings, gathered from a preset, a file and overrides, and checked without importing torch."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gatenas.data.options import DataOptions
from gatenas.deploy.card import CARD, Card, model_folder
from gatenas.errors import GatenasError, suggest
from gatenas.files import parse_yaml, read_yaml, require_no_checkpoint
from gatenas.records import Settings
from gatenas.schema import Schema, Word
from gatenas.space.choices import Space
from gatenas.space.limits import Limits
from gatenas.space.presets import find_preset, presets
from gatenas.space.recipe import Recipe
from gatenas.space.spec import Architecture
from gatenas.space.trunks import kind_of
from gatenas.text import parse_seconds

ArchSource = str | Path | Mapping[str, Any] | Architecture
ConfigSource = str | Path | Mapping[str, Any] | None
Overrides = Sequence[str] | Mapping[str, Any]
FLAG_KEYS = ("search.", "data.", "recipe.epochs", "recipe.metric", "seed")
"""Those that have a flag of their own. `compare --vary` sets others."""


class SearchOptions(Limits):
    """The `search:` section: budget, limits and sampler."""

    trials: int | None = Field(None, ge=1, le=100_000)
    time: Annotated[float, BeforeValidator(parse_seconds), Field(gt=0)] | None = None
    sampler: Word[Literal["tpe", "random", "grid", "gp", "nsga2"]] = "tpe"
    scratch: bool = False
    early_exit: bool = False


class Config(Schema):
    """Every setting. A section's `given()` tells what the user set from what is a default."""

    architecture: Architecture = Field(default_factory=Architecture)
    recipe: Recipe = Field(default_factory=Recipe)
    space: Settings = Field(default_factory=dict)
    search: SearchOptions = Field(default_factory=SearchOptions)
    data: DataOptions = Field(default_factory=DataOptions)
    seed: int = Field(0, ge=0, lt=2**31)


def _merge(base: Settings, changes: Mapping[Any, Any]) -> Settings:
    merged = dict(base)
    for name, value in changes.items():
        key = str(name).strip().lower()
        if key not in Config.model_fields:
            homes = [home for home in ("architecture", "recipe", "search", "data") if key in _keys(home)]
            hint = f"Did you mean '{homes[0]}.{key}'?" if homes else suggest(key, Config.model_fields)
            raise GatenasError(f"unknown key '{name}'. {hint}")
        if isinstance(value, Mapping) and isinstance(merged.get(key, {}), dict):
            merged[key] = _merge_section(merged.get(key, {}), {str(k).strip().lower(): v for k, v in value.items()})
        elif value is not None:
            merged[key] = value
    return merged


def _merge_section(base: Settings, changes: Settings) -> Settings:
    """Override some keys, in each entry of an earlier list of modules too."""

    def overridden(entry: Any) -> Any:
        return (
            {k: v for k, v in entry.items() if str(k).lower() not in changes} if isinstance(entry, Mapping) else entry
        )

    listed = {"modules": list(map(overridden, base["modules"]))} if isinstance(base.get("modules"), list) else {}
    return base | listed | changes


def _keys(section: str) -> list[str]:
    return list(type(getattr(Config(), section)).model_fields)


def _nested(overrides: Overrides) -> list[Settings]:
    """Turn `a.b=1` or `{"a.b": 1}` into `{"a": {"b": 1}}`."""
    if not isinstance(overrides, Mapping):
        texts = [overrides] if isinstance(overrides, str) else overrides
        if bad := [text for text in texts if not (isinstance(text, str) and "=" in text)]:
            raise GatenasError(f"--set {bad[0]}: write KEY=VALUE, as in architecture.modules=4.")
        pairs = [text.split("=", 1) for text in texts]
        overrides = {key: parse_yaml(value, f"--set {key}") for key, value in pairs}
    paths = [(str(key).split(".", 1), value) for key, value in overrides.items()]
    return [{path[0]: {path[1]: value} if path[1:] else value} for path, value in paths]


def _architecture_source(arch: ArchSource) -> Settings:
    if isinstance(arch, Architecture):
        return {"architecture": arch.to_dict()}
    if isinstance(arch, str) and (preset := find_preset(arch)):
        return {"architecture": preset.keys}
    if isinstance(arch, str | os.PathLike) and (Path(arch).is_dir() or Path(arch).name == CARD):
        return Card.read(model_folder(arch) if Path(arch).is_dir() else Path(arch).parent).config()
    if isinstance(arch, Mapping):
        content = dict(arch)
    elif not isinstance(arch, str | os.PathLike):
        raise GatenasError(f"arch is a {type(arch).__name__}. Give a preset's name, a config file or a dict of keys.")
    elif Path(arch).is_file():
        require_no_checkpoint(Path(arch))
        content = read_yaml(Path(arch))
    elif kind_of(str(arch).strip().lower()):
        content = {"trunk": arch}
    else:
        hint = re.sub("Choose.*", "`gatenas inspect` lists the presets.", suggest(str(arch), presets()))
        raise GatenasError(f"'{arch}' is neither a preset nor a file. {hint} For a timm model, write timm:{arch}.")
    return content if {str(key).lower() for key in content} & set(Config.model_fields) else {"architecture": content}


def gather(
    arch: ArchSource | None = None,
    config: ConfigSource = None,
    overrides: Overrides = (),
    flags: Mapping[str, Any] | None = None,
) -> Config:
    """Return the settings, each source overriding those before it. `flags` has dotted keys, and None means unset."""
    layers = [] if arch is None else [_architecture_source(arch)]
    if not isinstance(config, str | os.PathLike | Mapping | None):
        raise GatenasError(f"config is a {type(config).__name__}. Give a YAML file's path, or a dict.")
    if config is not None:
        layers.append(dict(config) if isinstance(config, Mapping) else read_yaml(Path(config)))
    layers += _nested(overrides) + _nested({key: value for key, value in (flags or {}).items() if value is not None})
    values: Settings = {}
    for layer in layers:
        values = _merge(values, layer)
    given = [key for key, value in (flags or {}).items() if value is not None and key.startswith(FLAG_KEYS)]
    settings = Config.parse(values, flags=given)
    return _with_one_metric(settings, Space.parse(settings.space))


def _with_one_metric(settings: Config, space: Space) -> Config:
    """Make `space.metric` the recipe's, by which the baseline and the winner are judged as well as the trials."""
    if not (metrics := set(space.values("metric"))):
        return settings
    if len(metrics | {settings.recipe.metric} - {None}) > 1:
        raise GatenasError("space.metric: all candidates are judged by one metric. Give one, as recipe.metric.")
    return settings.model_copy(update={"recipe": settings.recipe.changed(metric=metrics.pop())})
