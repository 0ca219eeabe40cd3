"""Predictions for a stream of files, in any runtime. With a model's ONNX file they need no torch."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gatenas.data.decoding import Picture, Unreadable
from gatenas.data.parallel import ahead, read_many
from gatenas.deploy.card import CONFIDENCE, ONNX, WEIGHTS, Card
from gatenas.deploy.records import Choice, Prediction
from gatenas.deploy.runtime import Session
from gatenas.hardware import cores

BATCH_PIXELS = 2**16


@dataclass(frozen=True)
class Classifier:
    """A model in some runtime."""

    run: Callable[[NDArray[np.uint8]], tuple[NDArray[np.float32], Sequence[int]]]
    """Maps N x H x W x C bytes to probabilities, and to the MACs spent on each image."""
    unsure_below: float
    batch_size: int
    threads: int = 0
    """How many threads run a batch each while the next files are decoded. With none, batches run in turn."""


def from_onnx_file(folder: Path, card: Card) -> Classifier | None:
    """Return the folder's ONNX file, if it is whole and is a float export of the weights beside it.

    With early exit it would not tell what each image cost.
    """
    if card.early_exit or "macs" not in card.metrics or not (folder / ONNX).is_file():
        return None
    try:
        session = Session((folder / ONNX).read_bytes()).session
        weights = (folder / WEIGHTS).read_bytes()
        weights += (folder / CONFIDENCE).read_bytes() if "calibration" in card.metrics else b""
    except Exception:  # ONNX Runtime's errors have no common class, and loading the model names what is damaged
        return None
    stored = session.get_modelmeta().custom_metadata_map
    if stored.get("weights_sha256") != hashlib.sha256(weights).hexdigest():
        return None

    def run(pixels: NDArray[np.uint8]) -> tuple[NDArray[np.float32], list[int]]:
        images = np.divide(pixels.transpose(0, 3, 1, 2), np.float32(255), order="C")
        return session.run(None, {"images": images})[0], [card.metrics["macs"]] * len(pixels)

    batch_size = max(4, BATCH_PIXELS // (card.shape[1] * card.shape[2]))
    return Classifier(run, float(stored["unsure_below"]), batch_size, cores())


def predictions(classifier: Classifier, card: Card, files: Iterable[Path], top_k: int) -> Iterator[Prediction]:
    """Yield a row for each file, in order and a batch at a time."""

    def answers(pixels: list[NDArray[np.uint8]]) -> Iterator[Prediction]:
        found, macs = classifier.run(np.stack(pixels))
        ranked = np.argsort(-found, axis=1, kind="stable")[:, :top_k]
        for row, positions, cost in zip(found, ranked, macs, strict=True):
            top = [Choice(label=card.classes[k], probability=float(row[k])) for k in positions]
            yield {**top[0], "unsure": bool(row[positions[0]] < classifier.unsure_below), "top": top, "macs": cost}

    def rows(batch: list[tuple[Path, Picture | Unreadable]]) -> list[Prediction]:
        found = answers([result[0] for _, result in batch if not isinstance(result, Unreadable)])
        return [
            {"path": str(path), **(Prediction(error=result.reason) if isinstance(result, Unreadable) else next(found))}
            for path, result in batch
        ]

    decoded, threads = read_many(files, card.shape, options=card.data), classifier.threads
    batches = iter(lambda: list(islice(decoded, classifier.batch_size)), [])
    with ThreadPoolExecutor(threads or 1) as pool:
        calls = (pool.submit(rows, batch).result if threads else partial(rows, batch) for batch in batches)
        for answered in ahead(calls, 2 * threads):
            yield from answered
