"""`predict`, whole or as a stream."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gatenas.accel.eager import eager_mode, is_eager
from gatenas.api import inputs
from gatenas.api.inputs import Location
from gatenas.deploy.card import model_folder
from gatenas.deploy.records import Prediction
from gatenas.errors import GatenasError
from gatenas.progress import say
from gatenas.reports.layouts.deployment import predictions as predictions_layout
from gatenas.reports.live import live_view
from gatenas.reports.results import Result

if TYPE_CHECKING:
    from torch import nn

    from gatenas.api.records import Predictions
    from gatenas.data.source import SkippedFile
    from gatenas.deploy.model import Model


def _rows(
    model: Location | Model, files: Iterable[Path], top_k: int, modules: Sequence[nn.Module], device: str | None
) -> Iterator[Prediction]:
    """Predict with the model's ONNX file where it will do, which saves importing torch."""
    from gatenas.data.folders import image_files
    from gatenas.deploy.predict_files import from_onnx_file, predictions

    card = inputs.read_card(model)
    on_disk = (
        isinstance(model, str | os.PathLike) and device in (None, "auto", "cpu") and not modules and not is_eager()
    )
    if on_disk and (classifier := from_onnx_file(model_folder(str(model)), card)):
        return predictions(classifier, card, image_files(files), top_k)
    loaded = inputs.open_model(model, modules)
    from gatenas.accel.device import pick_device
    from gatenas.deploy.predict import predict_files

    return predict_files(loaded, files, top_k, pick_device(device))


def stream_predictions(
    model: Location | Model,
    paths: Location | Iterable[Location],
    *,
    top_k: int = 1,
    modules: Sequence[nn.Module] = (),
    device: str | None = None,
) -> Iterator[Prediction]:
    """Yield `predict`'s rows one by one, in constant memory. An unreadable file's row has `path` and `error`."""
    files = [Path(paths)] if isinstance(paths, str | os.PathLike) else map(Path, paths)
    if top_k < 1:
        raise GatenasError(f"--top-k must be at least 1, not {top_k}.")
    answered, failed = False, None
    for row in _rows(model, files, top_k, modules, device):
        if "error" in row:
            failed = row
            say(f"Skipped {row['path']}: {row['error']}")
        else:
            answered = True
        yield row
    if not answered:
        raise GatenasError(
            "None of the files could be read."
            if failed
            else "No pictures were found. Give image files, or folders of them."
        )


@live_view()
def predict(
    model: Location | Model,
    paths: Location | Iterable[Location],
    *,
    top_k: int = 1,
    modules: Sequence[nn.Module] = (),
    device: str | None = None,
    eager: bool = False,
) -> Result[Predictions]:
    """Label picture files, and the pictures in folders. Files that cannot be read are listed under `skipped`."""
    with eager_mode(eager):
        rows = list(stream_predictions(model, paths, top_k=top_k, modules=modules, device=device))
    answers = [row for row in rows if "error" not in row]
    skipped: list[SkippedFile] = [{"path": row["path"], "reason": row["error"]} for row in rows if "error" in row]
    found: Predictions = {
        "predictions": answers,
        "skipped": skipped,
        "mean_macs": sum(row["macs"] for row in answers) / len(answers),
        "macs": inputs.read_card(model).metrics["macs"],
    }
    return Result(found, predictions_layout)
