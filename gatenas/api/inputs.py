"""Turning a command's arguments into models, images, folders and executors."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gatenas.deploy.card import Card, model_folder
from gatenas.errors import GatenasError

if TYPE_CHECKING:
    from torch import nn

    from gatenas.data.images import Images
    from gatenas.data.options import DataOptions
    from gatenas.deploy.model import Model
    from gatenas.trainers.job import Executor

Location = str | os.PathLike[str]
RESULTS = Path("results")


def read_card(model: Location | Model) -> Card:
    """Return a model's card, without importing torch."""
    return Card.read(model_folder(Path(model))) if isinstance(model, str | os.PathLike) else model.card


def open_model(model: Location | Model, modules: Sequence[nn.Module]) -> Model:
    """Return the model, loading it if it is a path."""
    read_card(model)
    from gatenas.deploy.model import load

    return load(Path(model), modules) if isinstance(model, str | os.PathLike) else model


def output_folder(out: Location | None, name: str, kind: str, identity: Mapping[str, Any]) -> Path:
    """Return `out`, or else `results/<name>`, numbered if that holds other work."""
    from gatenas.runs.claims import check_folder

    if out is not None:
        check_folder(Path(out), kind, identity)
        return Path(out)
    name = re.sub(r"[^\w.]+", "-", name).strip("-")
    for number in itertools.count(1):
        folder = RESULTS / (name if number == 1 else f"{name}-{number}")
        try:
            check_folder(folder, kind, identity)
        except GatenasError:
            continue
        break
    return folder


def options_for_run(folder: Location | None, options: DataOptions) -> DataOptions:
    """Return `options`, set to read and split as format 1 did if `folder` holds a run of that format."""
    try:
        is_format_1 = folder is not None and json.loads(Path(folder, "run.json").read_bytes())["format"] == 1
    except (OSError, ValueError, KeyError, TypeError):  # Whoever claims the folder says what is wrong with it.
        return options
    return options.changed(format=1) if is_format_1 else options


def refuse_early(out: Location | None, kind: str) -> None:
    """Refuse an `out` that holds something else before any image is read."""
    from gatenas.runs.claims import check_folder

    if out is not None:
        check_folder(Path(out), kind)


def make_executor(
    images: Images, device: str | None, backend: str | None, address: str | None, gpus: int | None
) -> Executor:
    """Return the executor asked for. Several GPUs, or an address, choose Ray."""
    if backend not in (None, "local", "ray"):
        raise GatenasError(f"--backend {backend}: choose local or ray.")
    if backend == "local" and (address or (gpus or 0) > 1):
        raise GatenasError("--address and several --gpus need --backend ray.")
    from gatenas.accel.device import gpu_count, pick_device

    visible = gpu_count()
    if not address and (gpus or 0) > visible:
        pick_device(None)  # says why, if there is a GPU that cannot be used
        raise GatenasError(f"--gpus asks for {gpus}, and this machine has {visible} that PyTorch can use.")
    if gpus == 0:
        device = device or "cpu"
    several = device in (None, "auto") and (visible if gpus is None else gpus) > 1
    if backend == "ray" or (backend is None and (address or several)):
        from gatenas.runs.cluster import RayExecutor

        return RayExecutor(images, device, address, gpus)
    from gatenas.runs.local import LocalExecutor

    return LocalExecutor(images, device)
