"""`import`, which Python calls `import_model`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gatenas.accel.eager import eager_mode
from gatenas.api import inputs
from gatenas.api.inputs import Location
from gatenas.config import ConfigSource, Overrides, gather
from gatenas.errors import GatenasError
from gatenas.records import ModelSummary
from gatenas.reports.layouts.importing import imported as imported_layout
from gatenas.reports.live import live_view
from gatenas.reports.results import Result
from gatenas.space.trunks import KINDS, kind_of

if TYPE_CHECKING:
    from gatenas.data.loading import Data

MAX_CLASSES_BYTES = 8 * 2**20
Numbers = str | float | Sequence[float] | None
Classes = Location | Sequence[str] | Mapping[str, int] | None


@live_view()
def import_model(
    checkpoint: Location,
    arch: str,
    data: Data,
    *,
    classes: Classes = None,
    size: int | str | Sequence[int] | None = None,
    resize: int | None = None,
    interpolation: str | None = None,
    mean: Numbers = None,
    std: Numbers = None,
    metric: str | None = None,
    config: ConfigSource = None,
    overrides: Overrides = (),
    device: str | None = None,
    eager: bool = False,
    out: Location | None = None,
) -> Result[ModelSummary]:
    """Make a model folder from the checkpoint of a `timm:NAME` or `torchvision:NAME` classifier, and score it on DATA.

    Nothing is trained. `classes` is the order of the checkpoint's outputs: names, a `class_to_idx`, or a file of
    either. Pictures are scaled to `size`, or with `resize` their shorter side is and `size` is cropped from the centre.
    `mean` and `std` are for pixels in 0..1. What is left out follows the library's own preprocessing for the network.
    """
    if not ((kind := kind_of(str(arch).strip().lower())) and "pretrained" in kind.keys):
        choices = " or ".join(
            f"{name}{str(arch).rpartition(':')[2] or 'NAME'}"
            for name, kind in KINDS.items()
            if "pretrained" in kind.keys
        )
        raise GatenasError(f"--arch {arch}: say which library's network saved it, as {choices}.")
    if not (file := Path(checkpoint).expanduser()).is_file():
        raise GatenasError(f"{checkpoint} is not a file. Give the checkpoint itself, such as model.safetensors.")
    flags = {"classes": _class_order(classes), "size": size, "resize": resize, "interpolation": interpolation}
    flags = {f"data.{key}": value for key, value in flags.items()} | {"recipe.metric": metric}
    if resize and not size:
        raise GatenasError("--resize needs the --size to crop from the centre, as in --resize 256 --size 224.")
    settings = gather({"trunk": arch, "pretrained": str(file.absolute())}, config, overrides, flags)
    if others := sorted(settings.architecture.given().keys() - {"trunk", "pretrained", "image_size"}):
        raise GatenasError(f"architecture.{others[0]}: an imported network stays as it was trained. Leave it out.")
    statistics = _channels(mean, "--mean", -1), _channels(std, "--std", 0)
    inputs.refuse_early(out, "import")
    from gatenas.runs.claims import claim
    from gatenas.runs.imports import identity, imported_model

    with eager_mode(eager):
        model, images = imported_model(settings, data, *statistics, device)
    folder = inputs.output_folder(out, f"{images.name}-{file.stem}", "import", identity(model))
    with claim(folder, "import", identity(model)):
        model.save(folder)
    history = model.card.history
    return Result(model.summary() | {"modules": history["modules"], "imported": history["imported"]}, imported_layout)


def _class_order(classes: Classes) -> list[str] | None:
    if isinstance(classes, str | os.PathLike):
        if not os.path.isfile(classes):  # noqa: PTH113 - a long list of names is too long for a path
            if "," not in str(classes):
                raise GatenasError(f"--classes {classes} is neither a file nor a list such as cat,dog.")
            return [name.strip() for name in str(classes).split(",")]
        classes = _read_classes(Path(classes))
    if not isinstance(classes, Mapping):
        return None if classes is None else [str(name) for name in classes]
    positions = [str(position) for position in range(len(classes))]
    for by_position in ({str(k): name for name, k in classes.items()}, {str(k): name for k, name in classes.items()}):
        if by_position.keys() == set(positions):
            return [str(by_position[position]) for position in positions]
    raise GatenasError(f"--classes must give the names the positions 0 to {len(classes) - 1}, as class_to_idx does.")


def _read_classes(path: Path) -> Any:
    if path.stat().st_size > MAX_CLASSES_BYTES:
        raise GatenasError(f"--classes {path} is over the limit of {MAX_CLASSES_BYTES // 2**20} MiB for such a file.")
    try:
        text = path.read_text("utf-8-sig")
        content = json.loads(text) if path.suffix.lower() == ".json" else list(map(str.strip, text.splitlines()))
    except ValueError as error:
        raise GatenasError(f"--classes {path} is not UTF-8 text with a name on each line, or JSON: {error}") from None
    if not isinstance(content, list | dict):
        raise GatenasError(f"--classes {path} must hold a list of names, or a class_to_idx.")
    return content if isinstance(content, dict) else [name for name in content if name != ""]


def _channels(given: Numbers, flag: str, above: float) -> list[float] | None:
    """Return a number for each of red, green and blue."""
    if given is None:
        return None
    try:
        written: Any = given.strip("[]() ").replace(",", " ").split() if isinstance(given, str) else given
        values = [float(value) for value in (written if hasattr(written, "__len__") else [written])]
    except (TypeError, ValueError):
        values = []
    if len(values) not in (1, 3) or not all(above < value <= 1 for value in values):
        raise GatenasError(
            f"{flag} {given}: give one number or three, as in 0.485,0.456,0.406. They are for pixels in 0..1, "
            "so divide figures for 0..255 by 255."
        )
    return values * (3 // len(values))
