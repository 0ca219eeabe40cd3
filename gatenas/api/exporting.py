"""`export`: a run's configs, or a model that runs without gatenas."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gatenas.api import inputs
from gatenas.api.inputs import Location
from gatenas.deploy.card import CARD
from gatenas.deploy.targets import TARGETS, get_target
from gatenas.errors import GatenasError, suggest
from gatenas.files import ensure_ours, read_yaml, write_yaml
from gatenas.progress import say
from gatenas.records import Settings
from gatenas.reports.layouts.deployment import exported as exported_layout
from gatenas.reports.live import live_view
from gatenas.reports.results import Result

if TYPE_CHECKING:
    from torch import nn

    from gatenas.api.records import ExportedConfigs
    from gatenas.data.loading import Data
    from gatenas.deploy.model import Model
    from gatenas.deploy.records import ExportRecord
    from gatenas.deploy.targets.base import Precision

FORMATS = ("config", *TARGETS)
EXPORTED = "Exported by gatenas. Train it with: gatenas train DATA --arch THIS_FILE"


@live_view()
def export(
    source: Location | Model,
    format: str | None = None,
    *,
    top: int | None = None,
    int8: bool = False,
    fp16: bool = False,
    native_size: bool = False,
    max_drop: float = 1.0,
    data: Data = None,
    modules: Sequence[nn.Module] = (),
    device: str | None = None,
    out: Location | None = None,
) -> Result[ExportRecord] | Result[ExportedConfigs]:
    """Write a run's `top` configs, or a model as `onnx`, `litert` or `pt2`, checked against PyTorch.

    The format defaults to `config` for a run and `onnx` for a model. `int8` may lose `max_drop` points of accuracy,
    and is fine-tuned on `device` if need be. `native_size` fixes the input at one image of the size that the network
    works at. A model that was made under `int8` or `max_ram` is exported as those limits meant.
    """
    run = Path(source) if isinstance(source, str | os.PathLike) and _is_search(Path(source)) else None
    for_model = int8 or fp16 or native_size
    format = (format or ("config" if (run or top) and not for_model else "onnx")).lower()
    format = "litert" if format == "tflite" else format
    if format not in FORMATS:
        raise GatenasError(f"--format {format} is unknown. {suggest(format, FORMATS)}")
    if top is not None and (top < 1 or format != "config"):
        raise GatenasError("--top takes a number of configs, at least 1, and goes with --format config.")
    if int8 and fp16:
        raise GatenasError("Choose one of --int8 and --fp16.")
    if for_model and format in ("config", "pt2"):
        raise GatenasError(
            f"--{'int8' if int8 else 'fp16' if fp16 else 'native-size'} goes with --format onnx or litert."
        )
    if format == "config":
        return _export_configs(source, run, top or 1, out)

    from gatenas.deploy.provenance import own_images

    card = inputs.read_card(source)
    images = own_images(card, data, exact=False)
    model = inputs.open_model(source, modules)
    from gatenas.exporting.exporter import export_model

    target = get_target(format)
    limits, suffix = card.limits if "int8" in target.precisions else None, target.suffix
    precision: Precision = "fp16" if fp16 else "int8" if int8 or (limits is not None and limits.int8) else "float32"
    path = Path(out or model.path or ".")
    if path.suffix != suffix:
        path /= f"model{'.native' * (native_size and not target.embedded)}{'.int8' * int8}{'.fp16' * fp16}{suffix}"
    if (path.parent / CARD).is_file() and not (model.path and path.parent.samefile(model.path)):
        raise GatenasError(f"{path.parent} already holds something else: another model. Choose another --out.")
    native_size = native_size or bool(limits and limits.max_ram)
    figures = export_model(model, path, images.val, format, precision, images.train, max_drop, native_size, device)
    return Result(figures, exported_layout)


def _is_search(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("study.db", "trials.csv", f"best/{CARD}"))


def _export_configs(
    source: Location | Model, run: Path | None, top: int, out: Location | None
) -> Result[ExportedConfigs]:
    if run:
        from gatenas.runs.folder import top_configs

        configs = top_configs(run, top)
    else:
        configs = [inputs.read_card(source).config()]
    home = Path(source) if isinstance(source, str | os.PathLike) else source.path or Path()
    folder = home / "configs" if out is None else Path(out)
    files = [folder / f"{rank}.yaml" for rank in range(1, len(configs) + 1)]
    for file, config in zip(files, configs, strict=True):
        ensure_ours(file, is_ours=partial(_holds_config, config))
    for file, config in zip(files, configs, strict=True):
        write_yaml(file, config, EXPORTED)
    if len(configs) < top:
        say(f"There are only {len(configs)} to export.")
    written: ExportedConfigs = {
        "format": "config",
        "path": str(folder),
        "files": list(map(str, files)),
        "configs": configs,
    }
    return Result(written, exported_layout)


def _holds_config(config: Settings, file: Path) -> bool:
    try:
        return EXPORTED.encode() in file.read_bytes() or read_yaml(file) == config
    except GatenasError:
        return False
