"""The papers' networks by name."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

from gatenas.records import Settings


@dataclass(frozen=True)
class Preset:
    """A named architecture, with the image size and classes that its paper used."""

    family: str
    keys: Settings
    native_size: int
    classes: int


@cache
def presets() -> dict[str, Preset]:
    """Return every listed preset."""
    families = yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), yaml.CSafeLoader)
    return {
        name: Preset(family, entry["shared"] | keys, entry["native_size"], entry["classes"])
        for family, entry in families.items()
        for name, keys in entry["presets"].items()
    }


def find_preset(name: str) -> Preset | None:
    """Return the preset called `name`. The modular paper's take any number of modules, as in `m8c6-reg`."""
    name = name.strip().lower()
    if (match := re.fullmatch(r"m(\d+)(c.+)", name)) and (one := presets().get(f"m1{match[2]}")):
        return Preset(one.family, one.keys | {"modules": int(match[1])}, one.native_size, one.classes)
    return presets().get(name)
