"""Writing a model that runs without gatenas, once it has been checked in its own runtime."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gatenas.data.images import Split
from gatenas.deploy import confidence, latency
from gatenas.deploy.footprint import peak_ram_bytes
from gatenas.deploy.inference import as_native_input, at_native_size, batch_size, score
from gatenas.deploy.int8 import quantize
from gatenas.deploy.model import Model
from gatenas.deploy.runtime import quiet
from gatenas.deploy.stages import cascade, stages_of
from gatenas.deploy.targets import get_target
from gatenas.deploy.targets.base import Exportable, Precision, Runner, Target
from gatenas.errors import GatenasError
from gatenas.files import ensure_ours, output
from gatenas.stats import within_drop
from gatenas.text import percent

MATCH = {"float32": (0.995, 1e-4), "fp16": (0.98, 1e-2)}
"""The share of labels that must be PyTorch's, and the most that the median probability may be off."""
CHECKED_IMAGES = (200, 1000)
"""A float export is checked on as many images as `CHECKED_MACS` buys, within these bounds."""
CHECKED_MACS = 10**10
CHECKED_INT8_IMAGES = 2000
TIMED_IMAGES = 100
"""With early exit, latency depends on the image, so it is a mean over this many."""


@dataclass(frozen=True)
class Checked:
    """A file's content, and how it did on validation images."""

    content: bytes
    figures: dict[str, Any]
    metric: float
    torch_metric: float


@dataclass(frozen=True)
class Exporter:
    """Makes and checks a model's files of one format."""

    model: Model
    format: str = "onnx"
    precision: Precision = "float32"
    native_size: bool = False

    @property
    def target(self) -> Target:
        return get_target(self.format)

    def exportable(self) -> Exportable:
        """Return the model in float, as the target takes it."""
        card, native = self.model.card, self.native_size or self.target.embedded
        network = at_native_size(self.model.network) if native else self.model.network
        channels, height, width = network.shape
        metadata = {
            "classes": list(card.classes),
            **card.preprocessing.to_dict() | {"channels": channels, "height": height, "width": width},
            "input": "float32, N x channels x height x width, in 0..1",
            "output": "probabilities, N x classes",
            "architecture": card.architecture.to_dict(),
            "unsure_below": self.model.unsure_below,
            **({"temperature": float(self.model.confidence.temperature)} if self.model.confidence else {}),
            **({"early_exit_threshold": card.early_exit.threshold} if card.early_exit else {}),
            **({"weights_sha256": self.model.digest()} if self.precision == "float32" and not native else {}),
        }
        stages, threshold = stages_of(network, bool(card.early_exit)), self.model.exit_threshold
        return Exportable(stages, self.model.last_step, network.shape, threshold, self.precision, native, metadata)

    def answers(self, run: Runner, split: Split) -> Tensor:
        """Return a runner's probabilities, for images resized as the file's user would resize them."""
        network = self.model.network
        shape = at_native_size(network).shape if self.native_size or self.target.embedded else network.shape
        cuts = [slice(start, start + batch_size(network)) for start in range(0, len(split), batch_size(network))]
        with torch.no_grad():
            return torch.cat([run(as_native_input(split.take(cut), shape).contiguous()) for cut in cuts])

    def versions(self, val: Split, train: Split | None = None, allow_float: bool = False) -> Iterator[Checked]:
        """Yield the files to try, the quickest to make first. Only int8, which needs `train`, has more than one."""
        target, card, whole = self.target, self.model.card, self.exportable()
        affordable = min(max(CHECKED_IMAGES[0], CHECKED_MACS // max(1, card.metrics.get("macs", 1))), CHECKED_IMAGES[1])
        val = val.subset(CHECKED_INT8_IMAGES if self.precision == "int8" else affordable)
        timed = as_native_input(val.subset(TIMED_IMAGES if card.early_exit else 1).take(slice(None)), whole.shape)
        expected = self.answers(lambda images: whole.last_step(*_outputs(whole, images)), val)
        with exporting(card.architecture.label, self.format):
            candidates = _quantized(whole, train, val, allow_float) if train and self.precision == "int8" else None
        for method, exportable in candidates or [(None, whole)]:
            with exporting(card.architecture.label, self.format):
                content = target.export(exportable)
                answers = self.answers(target.load(content, torch.get_num_threads()), val)
                figures = {
                    "format": self.format,
                    "int8": self.precision == "int8",
                    "precision": self.precision,
                    "int8_method": method,
                    "input_size": list(whole.shape),
                    "agreement": float((answers.argmax(1) == expected.argmax(1)).double().mean()),
                    "median_error": float((answers - expected).abs().amax(1).median()),
                    "accuracy": score(answers, val.labels),
                    "torch_accuracy": score(expected, val.labels),
                    "calibration_error": confidence.calibration_error(answers, val.labels),
                    "unsure_below": exportable.metadata["unsure_below"],
                    "images": len(val),
                    "bytes": len(content),
                    "peak_ram_bytes": peak_ram_bytes(self.model.network, self.precision == "int8"),
                    "latency_ms": target.latency_ms(content, timed.contiguous()),
                    "runtime": target.runtime,
                    **latency.describe(),
                } | target.inspect(content)
            yield Checked(
                content, figures, *(score(one, val.labels, card.recipe.metric) for one in (answers, expected))
            )

    def best(self, val: Split, train: Split | None = None, max_drop: float = 1.0, allow_float: bool = False) -> Checked:
        """Return the first version that loses at most `max_drop` points, or else the one that loses least."""
        tried = []
        for checked in self.versions(val, train, allow_float):
            if self.precision != "int8" and (problem := _mismatch(checked.figures)):
                raise GatenasError(problem)
            tried.append(checked)
            if within_drop(checked.metric, self.reference(checked), max_drop):
                break
        return max(tried, key=lambda checked: checked.metric)

    def reference(self, checked: Checked) -> float:
        """Return the metric that int8 is held to: PyTorch's, or that which an int8 search or prune reported."""
        metrics = self.model.card.metrics
        return min(checked.torch_metric, metrics["val_metric"]) if metrics.get("int8") else checked.torch_metric


@contextmanager
def exporting(label: str, format: str) -> Iterator[None]:
    """Word whatever an exporter or a runtime raises, which for a plugin or a user's module can be anything."""
    try:
        yield
    except GatenasError:
        raise
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise GatenasError(f"{label} cannot be exported to {format}: {cause}") from error


def _outputs(model: Exportable, images: Tensor) -> tuple[Tensor, Tensor]:
    return cascade(model.stages, model.threshold, images)[:2]


def _quantized(whole: Exportable, train: Split, val: Split, allow_float: bool) -> Iterator[tuple[str, Exportable]]:
    """Yield `quantize.versions`, each with a last step that is fitted afresh, since rounding moves the features."""
    stages: Any = whole.stages
    versions = quantize.versions(stages, train, allow_float)
    while True:
        with exporting(stages[0].network.spec.label, "int8"), quiet(), torch.no_grad():
            if (version := next(versions, None)) is None:
                return
            model = replace(whole, stages=version[1])
            if "temperature" in whole.metadata:
                fitted, seen = confidence.fit(partial(_outputs, model), train, val, stages[0].network)
                last_step = quantize.last_step(fitted, *seen)
                (answers,) = last_step(*(values[: min(len(val), confidence.VAL_IMAGES)] for values in seen))
                found = {"temperature": float(fitted.temperature), "unsure_below": confidence.unsure_threshold(answers)}
                model = replace(model, last_step=last_step, metadata=whole.metadata | found)
        yield version[0], model


def export_model(
    model: Model,
    path: Path,
    val: Split,
    format: str = "onnx",
    precision: Precision = "float32",
    train: Split | None = None,
    max_drop: float = 1.0,
    native_size: bool = False,
) -> dict[str, Any]:
    """Export a model, check it against PyTorch on validation images, and only then write it to `path`.

    int8 is calibrated on `train`, and may lose `max_drop` points of the model's metric.
    """
    exporter, limits = Exporter(model, format, precision, native_size), model.card.limits
    _check_options(exporter, Path(path), train, max_drop)
    is_ours = partial(_is_own_export, model)
    ensure_ours(Path(path), is_ours=is_ours)
    checked = exporter.best(val, train, max_drop, not exporter.target.embedded and not (limits and limits.max_ram))
    if precision == "int8" and not within_drop(checked.metric, before := exporter.reference(checked), max_drop):
        raise GatenasError(
            f"int8 loses {100 * (before - checked.metric):.2f} points on {checked.figures['images']} validation images "
            f"({percent(before)} to {percent(checked.metric)}) even after fine-tuning, so it was not written. --fp16 "
            f"halves the file and loses next to nothing; --max-drop, now {max_drop:g}, accepts a loss."
        )
    with output(Path(path), is_ours=is_ours) as file:
        file.write(checked.content)
    return {"path": str(path)} | checked.figures


def _is_own_export(model: Model, path: Path) -> bool:
    """Return whether a file has a name that exports take in the model's own folder."""
    at_home = model.path is not None and path.parent.resolve() == model.path.resolve()
    return at_home and path.name.removesuffix(path.suffix).replace(".native", "") in (
        "model",
        "model.int8",
        "model.fp16",
    )


def _check_options(exporter: Exporter, path: Path, train: Split | None, max_drop: float) -> None:
    target = exporter.target
    if exporter.precision not in target.precisions:
        raise GatenasError(f"--{exporter.precision} needs --format onnx or litert.")
    if exporter.precision == "int8" and not train:
        raise GatenasError("--int8 needs training images to calibrate on. Give them with --data.")
    if target.embedded and exporter.model.card.early_exit:
        raise GatenasError(
            f"{target.runtime} files have no early exit. Export this model to onnx, or prune it without --early-exit."
        )
    if not (math.isfinite(max_drop) and max_drop >= 0):
        raise GatenasError(f"--max-drop is in points of accuracy, from 0 to 100, not {max_drop:g}.")
    if path.is_dir():
        raise GatenasError(f"{path} is a folder. Name the file to write, such as {path / f'model{target.suffix}'}.")
    target.require()


def _mismatch(figures: dict[str, Any]) -> str | None:
    agreement, error = MATCH[figures["precision"]]
    if figures["agreement"] >= agreement and figures["median_error"] < error:
        return None
    return (
        f"The {figures['format']} export does not match PyTorch, so it was not written: the same label for "
        f"{percent(figures['agreement'])} of {figures['images']} validation images ({agreement:.1%} needed), and "
        f"a median probability error of {figures['median_error']:.1e} (under {error:.0e} needed). "
        "The trained model is unchanged; try another --format."
    )
