"""Writing a model that runs without gatenas, once it has been checked in its own runtime."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from gatenas.data.images import Split
from gatenas.deploy import confidence, latency
from gatenas.deploy.footprint import footprint
from gatenas.deploy.inference import as_native_input, at_native_size, batches, score
from gatenas.deploy.model import Model
from gatenas.deploy.records import ExportRecord
from gatenas.deploy.runtime import export_errors
from gatenas.deploy.stages import stages_of
from gatenas.deploy.targets import get_target
from gatenas.deploy.targets.base import Exportable, Precision, Runner, Target
from gatenas.errors import GatenasError
from gatenas.exporting import int8
from gatenas.files import ensure_ours, output
from gatenas.progress import Status, show
from gatenas.space.network import Network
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
    figures: ExportRecord
    metric: float
    reference: float
    """The metric that it is held to: PyTorch's, or that which an int8 search or prune reported."""


@dataclass(frozen=True)
class Exporter:
    """Makes and checks a model's files of one format. `device` is where int8 is fine-tuned."""

    model: Model
    format: str = "onnx"
    precision: Precision = "float32"
    native_size: bool = False
    device: str | None = None

    @property
    def target(self) -> Target:
        return get_target(self.format)

    @property
    def native(self) -> bool:
        """Whether the file takes one image, at the size that the trunk sees."""
        return self.native_size or self.target.embedded

    @cached_property
    def network(self) -> Network:
        """The model's network, with the file's input size."""
        return at_native_size(self.model.network) if self.native else self.model.network

    def exportable(self) -> Exportable:
        """Return the model in float, as the target takes it."""
        model, card, shape = self.model, self.model.card, self.network.shape
        metadata = {
            "classes": list(card.classes),
            **card.preprocessing.to_dict() | dict(zip(("channels", "height", "width"), shape, strict=True)),
            "input": "float32, N x channels x height x width, in 0..1",
            "output": "probabilities, N x classes",
            "architecture": card.architecture.to_dict(),
            "unsure_below": model.unsure_below,
            **({"temperature": float(model.confidence.temperature)} if model.confidence else {}),
            **({"early_exit_threshold": card.early_exit.threshold} if card.early_exit else {}),
            **({"weights_sha256": model.digest()} if self.precision == "float32" and not self.native else {}),
        }
        stages = stages_of(self.network, bool(card.early_exit))
        return Exportable(stages, model.last_step, shape, model.exit_threshold, self.precision, self.native, metadata)

    def open(self, content: bytes) -> Runner:
        """Load a file in its runtime."""
        return self.target.load(content, torch.get_num_threads())

    @torch.no_grad()
    def answers(self, run: Runner, split: Split) -> Tensor:
        """Return a runner's probabilities, for images resized as the file's user would resize them."""
        return torch.cat([run(images.contiguous()) for images in batches(self.network, split)])

    def best(self, val: Split, train: Split | None = None, max_drop: float = 1.0, allow_float: bool = False) -> Checked:
        """Return a checked file. Of int8's attempts, it is the first within `max_drop` points, or else the best."""
        card, whole, tried = self.model.card, self.exportable(), []
        affordable = min(max(CHECKED_IMAGES[0], CHECKED_MACS // max(1, card.metrics.get("macs", 1))), CHECKED_IMAGES[1])
        val = val.subset(CHECKED_INT8_IMAGES if self.precision == "int8" else affordable)
        expected = self.answers(lambda images: whole.last_step(*whole.outputs(images)), val)
        attempts: Iterable[tuple[str | None, Exportable]] = [(None, whole)]
        if train and self.precision == "int8":
            attempts = int8.attempts(whole, self.network, train, val, allow_float, self.device)
        with export_errors(card.architecture.label, self.format):
            for method, exportable in attempts:
                tried.append(checked := self._check(exportable, method, val, expected))
                if self.precision in MATCH:
                    _require_match(checked.figures)
                elif within_drop(checked.metric, checked.reference, max_drop):
                    break
        return max(tried, key=lambda checked: checked.metric)

    def _check(self, exportable: Exportable, method: str | None, val: Split, expected: Tensor) -> Checked:
        card, target = self.model.card, self.target
        show(Status(f"Converting for {target.runtime}", 0.5))
        content = target.export(exportable)
        show(Status(f"Checking in {target.runtime}", 0.9))
        answers = self.answers(self.open(content), val)
        timed = as_native_input(val.subset(TIMED_IMAGES if card.early_exit else 1).take(slice(None)), exportable.shape)
        figures: ExportRecord = {
            "format": self.format,
            "int8": self.precision == "int8",
            "precision": self.precision,
            "int8_method": method,
            "input_size": list(exportable.shape),
            "agreement": float((answers.argmax(1) == expected.argmax(1)).double().mean()),
            "median_error": float((answers - expected).abs().amax(1).median()),
            "accuracy": score(answers, val.labels),
            "torch_accuracy": score(expected, val.labels),
            "calibration_error": confidence.calibration_error(answers, val.labels),
            "unsure_below": exportable.metadata["unsure_below"],
            "images": len(val),
            "bytes": len(content),
            "peak_ram_bytes": footprint(self.network, self.precision == "int8").peak_ram_bytes,
            "latency_ms": target.latency_ms(content, timed),
            "runtime": target.runtime,
            **latency.describe(),
            **target.inspect(content),
        }
        metric, reference = (score(one, val.labels, card.recipe.metric) for one in (answers, expected))
        if card.metrics.get("int8"):
            reference = min(reference, card.metrics["val_metric"])
        return Checked(content, figures, metric, reference)


def export_model(
    model: Model,
    path: Path,
    val: Split,
    format: str = "onnx",
    precision: Precision = "float32",
    train: Split | None = None,
    max_drop: float = 1.0,
    native_size: bool = False,
    device: str | None = None,
) -> ExportRecord:
    """Export a model, check it against PyTorch on validation images, and only then write it to `path`.

    int8 is calibrated on `train`, and may lose `max_drop` points of the model's metric.
    """
    exporter, limits = Exporter(model, format, precision, native_size, device), model.card.limits
    _check_options(exporter, path, train, max_drop)
    is_ours = partial(_is_own_export, model)
    ensure_ours(path, is_ours=is_ours)
    checked = exporter.best(val, train, max_drop, not exporter.target.embedded and not (limits and limits.max_ram))
    if precision == "int8" and not within_drop(after := checked.metric, before := checked.reference, max_drop):
        raise GatenasError(
            f"The int8 file was not written: it loses {100 * (before - after):.2f} points ({percent(before)} to "
            f"{percent(after)} on {checked.figures['images']} validation images), even after fine-tuning. Use --fp16, "
            f"which halves the float file, or raise --max-drop (now {max_drop:g}) to accept the loss."
        )
    with output(path, is_ours=is_ours) as file:
        file.write(checked.content)
    return {"path": str(path), **checked.figures}


def _is_own_export(model: Model, path: Path) -> bool:
    """Return whether a file has a name that exports take in the model's own folder."""
    at_home = model.path is not None and path.parent.resolve() == model.path.resolve()
    return at_home and path.stem.replace(".native", "") in ("model", "model.int8", "model.fp16")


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


def _require_match(figures: ExportRecord) -> None:
    agreement, error = MATCH[figures["precision"]]
    if not (figures["agreement"] >= agreement and figures["median_error"] < error):
        raise GatenasError(
            f"The {figures['format']} file was not written: it does not match PyTorch. It gives the same label for "
            f"{percent(figures['agreement'])} of {figures['images']} validation images ({agreement:.1%} needed), with "
            f"a median probability error of {figures['median_error']:.1e} (under {error:.0e} needed). "
            "Try another --format."
        )
