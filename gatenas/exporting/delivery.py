"""The last step of `search` and `prune`: a model is saved, exported, and held to its limits."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from gatenas.data.images import Images, Split
from gatenas.deploy.card import ONNX
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.inference import score
from gatenas.deploy.model import Model
from gatenas.deploy.predict import Predictor, calibrated
from gatenas.exporting.exporter import Checked, Exporter
from gatenas.files import write
from gatenas.progress import say
from gatenas.records import ModelMetrics
from gatenas.stats import metric_interval


def deliver(model: Model, images: Images, folder: Path, meter: CostMeter, device: str | None = None) -> Model:
    """Save a model with its ONNX file, and return it with its costs on the device among its metrics.

    The file is the one that the limits bind: in int8 if they say so, when its accuracy is the one reported, and at
    the native size if they limit RAM.
    """
    model, limits = model if model.confidence else calibrated(model, images), meter.limits
    model = replace(model, card=model.card.model_copy(update={"limits": limits}))
    model.save(folder)
    exporter = Exporter(model, "onnx", meter.precision, bool(limits.max_ram), device)
    checked = exporter.best(images.val, images.train)
    write(folder / ONNX, checked.content)
    figures, size = checked.figures, len(checked.content)
    metrics: ModelMetrics = {
        **model.card.metrics,
        "latency_ms": _device_latency(model, images.val, meter) if meter.latency_command else figures["latency_ms"],
        "peak_ram_bytes": figures["peak_ram_bytes"],
        "int8": figures["int8"],
        "size_bytes": size,
    }
    if limits.int8:
        metrics |= _int8_scores(exporter, checked, images)
    if limits.max_size and size > limits.max_size:
        say(
            f"{ONNX} has {size:,} bytes, over the --max-size of {limits.max_size:,}. "
            f"To shrink it: gatenas prune MODEL --max-size {int(0.97 * limits.max_size)}{' --int8' * limits.int8}"
        )
    card = model.card.model_copy(update={"metrics": metrics})
    card.write(folder)
    return replace(model, card=card)


def is_whole_onnx(path: Path) -> bool:
    """Return whether a file is an exported model that was not cut short."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return bool(onnx.load(path).metadata_props)  # they come last in the file
    except (OSError, DecodeError):
        return False


def _device_latency(model: Model, val: Split, meter: CostMeter) -> float:
    """Return the latency that the user's command gives. With early exit, it is the mean over these images."""
    if not model.card.early_exit:
        return meter.latency_ms(model.network)
    by_module = [meter.latency_ms(model.network.keep([module])) for module in range(model.network.spec.modules)]
    _, stopped = Predictor(model).run(val)
    return float(np.cumsum(by_module)[stopped.numpy()].mean())


def _int8_scores(exporter: Exporter, checked: Checked, images: Images) -> ModelMetrics:
    """Return the quantised file's scores under the usual keys, and the float model's under `float_...`."""
    card, run = exporter.model.card, exporter.open(checked.content)
    metric, answers = card.recipe.metric or "accuracy", exporter.answers(run, images.val)
    scores: ModelMetrics = {
        "int8_method": str(checked.figures["int8_method"]),
        "float_val_accuracy": card.metrics.get("val_accuracy"),
        "val_accuracy": score(answers, images.val.labels),
        "val_metric": score(answers, images.val.labels, metric),
    }
    if images.test is None or card.metrics.get("test_accuracy") is None:
        return scores
    answers, labels = exporter.answers(run, images.test), images.test.labels
    scores |= {
        "float_test_accuracy": card.metrics["test_accuracy"],
        "test_accuracy": score(answers, labels),
        "test_metric": score(answers, labels, metric),
        "test_interval": list(metric_interval(answers.argmax(1).numpy(), labels)),
        "test_metric_interval": list(metric_interval(answers.argmax(1).numpy(), labels, metric)),
    }
    if twins := images.leaked.get("test"):
        both = torch.cat([answers, exporter.answers(run, twins)])
        scores["test_accuracy_with_twins"] = score(both, np.concatenate([labels, twins.labels]))
    return scores
