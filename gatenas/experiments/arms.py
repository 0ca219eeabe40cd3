"""The arms of a comparison: their networks, and the recipe that they share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gatenas.config import Config, ConfigSource, Overrides, gather
from gatenas.errors import GatenasError
from gatenas.files import parse_yaml
from gatenas.schema import digest
from gatenas.space.choices import GATE_KEYS
from gatenas.space.recipe import Recipe
from gatenas.space.spec import Architecture

if TYPE_CHECKING:
    from gatenas.data.images import Images


def make_arms(
    archs: Sequence[Any],
    vary: str | None = None,
    config: ConfigSource = None,
    overrides: Overrides = (),
    flags: Mapping[str, Any] | None = None,
) -> dict[str, Config]:
    """Return each arm's settings by name: every architecture, at every value of `vary` (`KEY=A,B,C`).

    Files can bring settings of their own. All arms take the data and seed of the first, and the recipe of the
    first of their kind, scratch or pretrained.
    """
    key, values = _variation(vary) if vary else ("", [None])
    arms: dict[str, Config] = {}
    recipes: dict[tuple[bool, str], Recipe] = {}
    for arch in archs or [None]:
        for value in values:
            arm = gather(arch, config, overrides, {**(flags or {}), key: value} if key else flags)
            first = next(iter(arms.values()), arm)
            kind = arm.architecture.fine_tuned, repr(value) if key.startswith("recipe.") else ""
            shared = {"recipe": recipes.setdefault(kind, arm.recipe), "data": first.data, "seed": first.seed}
            parts = [_name(arch, arm.architecture)] if len(archs) > 1 or not key else []
            name = " ".join([*parts, f"{key.partition('.')[2]}={value}"] if key else parts)
            arms[f"{name} ({len(arms) + 1})" if name in arms else name] = arm.model_copy(update=shared)
    _require_distinct(arms)
    return arms


def _variation(vary: str) -> tuple[str, list[Any]]:
    key, _, listed = vary.partition("=")
    key = key.strip().lower()
    values = parse_yaml(f"[{listed}]", f"--vary {key}")
    if not key.startswith(("architecture.", "recipe.")) or not values or None in values:
        raise GatenasError(f"--vary {vary}: give an architecture or recipe key and values, as in recipe.lr=0.01,0.1.")
    if key == "recipe.metric":
        raise GatenasError("--vary recipe.metric: all arms are judged by one metric. Run a comparison for each.")
    return key, values


def _name(arch: Any, architecture: Architecture) -> str:
    return Path(arch).stem if isinstance(arch, str | Path) else architecture.label


def _require_distinct(arms: dict[str, Config]) -> None:
    if len(arms) < 2:
        raise GatenasError(
            "A comparison needs at least two networks. Give --arch twice, or --vary architecture.groups=2,4,8."
        )
    names: dict[str, str] = {}
    for name, arm in arms.items():
        if (twin := names.setdefault(_effective_settings(arm), name)) != name:
            raise GatenasError(
                f"The arms '{twin}' and '{name}' are one network ({arm.architecture.label}) under one recipe. "
                "Change a key that matters to it, or compare recipes with --vary recipe.KEY=A,B."
            )


def _effective_settings(arm: Config) -> str:
    """Return a hash of an arm's settings, apart from those that cannot change what it trains."""
    spec, recipe = arm.architecture, arm.recipe.to_dict()
    if spec.modules == 1:
        recipe = {key: value for key, value in recipe.items() if key not in GATE_KEYS}
    return digest({key: value for key, value in spec.to_dict().items() if spec.matters(key)}, recipe)


def shared_recipes(arms: dict[str, Config], images: "Images", on_gpu: bool) -> dict[str, Recipe]:
    """Fill in what each recipe leaves open as for the first arm of its kind, with a batch that suits them all.

    Every arm is judged by the first metric that any of them names.
    """
    from gatenas.trainers.defaults import resolve

    recipes = {}
    metric = next((arm.recipe.metric for arm in arms.values() if arm.recipe.metric), None)
    for name, arm in arms.items():
        kin = [other.architecture for other in arms.values()]
        kin = [spec for spec in kin if spec.fine_tuned == arm.architecture.fine_tuned]
        batch = min(resolve(arm.recipe, spec, images, on_gpu).batch_size or 0 for spec in kin)
        recipes[name] = resolve(arm.recipe.changed(batch_size=batch, metric=metric), kin[0], images, on_gpu)
    return recipes
