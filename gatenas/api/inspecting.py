"""`inspect`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gatenas import files
from gatenas.api import inputs
from gatenas.api.inputs import Location
from gatenas.config import Config, ConfigSource, Overrides, gather
from gatenas.deploy.card import CARD
from gatenas.errors import GatenasError, suggest
from gatenas.reports.layouts.audit import audit as audit_layout
from gatenas.reports.layouts.comparison import comparison as comparison_layout
from gatenas.reports.layouts.data import data as data_layout
from gatenas.reports.layouts.networks import architecture as architecture_layout
from gatenas.reports.layouts.networks import model as model_layout
from gatenas.reports.layouts.networks import preset_list as preset_list_layout
from gatenas.reports.layouts.search import search as search_layout
from gatenas.reports.layouts.survey import survey as survey_layout
from gatenas.reports.live import live_view
from gatenas.reports.results import Layout, Result
from gatenas.space.presets import find_preset, presets

if TYPE_CHECKING:
    from torch import nn

    from gatenas.data.images import Images

MAX_CLASSES = 100_000
RUN_LAYOUTS: dict[str, Layout[Any]] = {
    "search": search_layout,
    "audit": audit_layout,
    "compare": comparison_layout,
    "survey": survey_layout,
}
_TWIN_KEYS = ("path", "label", "split", "leaked")


@live_view()
def inspect(
    target: Any = None,
    *,
    classes: int | None = None,
    config: ConfigSource = None,
    overrides: Overrides = (),
    modules: Sequence[nn.Module] = (),
    csv: Location | None = None,
) -> Result:
    """Say what a preset, config file, model, run or data set is, and what it costs. With nothing, list the presets.

    For a data set, `csv` is a file in which to list every image with its label, its split and its copies.
    """
    if csv is not None:
        files.ensure_ours(Path(csv), "--csv")
        from gatenas.data.loading import load

        return _data(load(target, gather(None, config, overrides).data), csv)
    if target is None and not (config or overrides):
        rows = [{"name": name, "family": p.family, "native_size": p.native_size} for name, p in presets().items()]
        return Result({"presets": rows}, preset_list_layout)
    path = Path(target) if isinstance(target, str | os.PathLike) else None
    if path:
        files.require_no_checkpoint(path)
    if path and (path / "summary.json").is_file():
        from gatenas.runs.folder import read_summary

        summary = read_summary(path, tuple(RUN_LAYOUTS))
        return Result(summary, RUN_LAYOUTS[summary["kind"]])
    if hasattr(target, "card") or (path and (path / CARD).is_file()):
        model = inputs.open_model(target, modules)
        from gatenas.space.cost import profile

        layers = profile(model.network)[1]
        return Result(model.summary() | {"classes": list(model.card.classes), "layers": layers}, model_layout)
    preset = find_preset(target) if isinstance(target, str) and not Path(target).exists() else None
    if preset or target is None or (path and path.suffix.lower() in (".yaml", ".yml")):
        size, usual = (preset.native_size, preset.classes) if preset else (32, 10)
        return _architecture(gather(target, config, overrides), size, usual if classes is None else classes)

    from gatenas.data.loading import load

    options = gather(None, config, overrides).data
    try:
        images = load(target, options)
    except GatenasError:
        if path and not path.exists() and (hint := suggest(str(target), presets())).startswith("Did"):
            raise GatenasError(f"'{target}' is not a preset, a model, a run or data. {hint}") from None
        raise
    return _data(images, None)


def _data(images: Images, csv: Location | None) -> Result:
    from gatenas.data.description import COLUMNS, describe, list_images

    if csv is not None:
        with files.output(Path(csv), "--csv", text=True) as file:
            file.write(files.csv_text(COLUMNS, list_images(images)))
    twins = [[{key: getattr(twin, key) for key in _TWIN_KEYS} for twin in copies] for copies in images.twins]
    return Result({**describe(images), "twins": twins, "csv": csv and os.fspath(csv)}, data_layout)


def _architecture(settings: Config, size: int, classes: int) -> Result:
    if not 2 <= classes <= MAX_CLASSES:
        raise GatenasError(f"--classes must be from 2 to {MAX_CLASSES:,}, not {classes}.")
    from gatenas.accel.device import seeded
    from gatenas.space.cost import profile
    from gatenas.space.network import build

    spec, (height, width) = settings.architecture, settings.data.size or (size, size)
    with seeded(0):
        cost, layers = profile(build(spec, (3, height, width), classes))
    facts = {"architecture": spec.to_dict(), "params": cost.params, "macs": cost.macs}
    return Result(facts | {"shape": [3, height, width], "classes": classes, "layers": layers}, architecture_layout)
