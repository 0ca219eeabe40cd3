"""A trained network with its card, and the folder that holds them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from gatenas.deploy.card import CONFIDENCE, WEIGHTS, Card, model_folder
from gatenas.deploy.confidence import Confidence, Softmax
from gatenas.errors import GatenasError
from gatenas.files import write
from gatenas.records import ModelSummary
from gatenas.space.network import Network, build
from gatenas.space.spec import Architecture, Shape

UNCALIBRATED_THRESHOLD = 0.5


def pack(tensors: dict[str, Tensor]) -> bytes:
    """Return tensors in the safetensors format."""
    on_cpu = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    return safetensors.torch.save(on_cpu)


def restore(
    spec: Architecture,
    shape: Shape,
    classes: int,
    weights: bytes,
    own: Sequence[nn.Module] = (),
    name: str = "The weights file",
) -> Network:
    """Build a network on the CPU, in evaluation mode, with packed weights."""
    with torch.random.fork_rng(devices=[]):
        network = build(spec, shape, classes, user_modules=own)
    try:
        network.load_state_dict(safetensors.torch.load(weights))
    except (RuntimeError, safetensors.SafetensorError) as error:
        detail = " ".join(str(error).split())[:200]
        raise GatenasError(f"{name} is damaged, or does not fit {spec.label}: {detail}") from None
    return network.eval()


@dataclass
class Model:
    """A trained model. `network` is an ordinary module on the CPU that maps images in 0..1 to logits."""

    card: Card
    network: Network
    path: Path | None = None
    confidence: Confidence | None = None
    """Turns the logits into calibrated probabilities. A changed network needs a new one."""

    @property
    def last_step(self) -> nn.Module:
        """Maps logits and features to probabilities."""
        return self.confidence or Softmax()

    @property
    def unsure_below(self) -> float:
        """The top probability under which an answer is `unsure`."""
        return float(self.confidence.unsure_below) if self.confidence else UNCALIBRATED_THRESHOLD

    @property
    def exit_threshold(self) -> float:
        """The top probability at which an image skips the later modules."""
        return self.card.early_exit.threshold if self.card.early_exit else 1.0

    def _tensor_files(self) -> dict[str, bytes]:
        parts = {WEIGHTS: self.network, CONFIDENCE: self.confidence}
        return {name: pack(part.state_dict()) for name, part in parts.items() if part is not None}

    def digest(self) -> str:
        """Return the SHA-256 of the tensor files, one after the other, which ties an export to them."""
        return hashlib.sha256(b"".join(self._tensor_files().values())).hexdigest()

    def save(self, folder: Path) -> None:
        """Write the weights and then the card, whose presence marks the folder as whole."""
        for name, content in self._tensor_files().items():
            write(folder / name, content)
        if not self.confidence:  # the card may be another model's, changed
            metrics = {key: value for key, value in self.card.metrics.items() if key != "calibration"}
            self.card = self.card.model_copy(update={"metrics": metrics})
        self.card.write(folder)
        self.path = folder

    def summary(self) -> ModelSummary:
        """Return the model's row of figures, as plain data."""
        return {
            "path": str(self.path) if self.path else None,
            "label": self.card.architecture.label,
            "architecture": self.card.architecture.to_dict(),
            "early_exit": self.card.early_exit.to_dict() if self.card.early_exit else None,
            "metric": self.card.recipe.metric,
            "test_accuracy": None,
            **self.card.metrics,
        }


def load(path: str | Path, modules: Sequence[nn.Module] = ()) -> Model:
    """Open a model folder, or a search's best model.

    For a model made with `gate`, `modules` is the list that was given to it, pruned ones included.
    """
    folder = model_folder(path)
    card = Card.read(folder)
    if not (folder / WEIGHTS).is_file():
        raise GatenasError(f"{folder} has no {WEIGHTS}. Restore it, or run the command that made this model again.")
    if modules and max(card.origins) >= len(modules):
        raise GatenasError(f"{folder} needs the whole list of modules that gate() was given, not {len(modules)}.")
    own = [modules[origin] for origin in card.origins] if modules else []
    weights = (folder / WEIGHTS).read_bytes()
    network = restore(card.architecture, card.shape, len(card.classes), weights, own, str(folder / WEIGHTS))
    network.exit_threshold = card.early_exit.threshold if card.early_exit else None
    return Model(card, network, folder, _confidence(folder / CONFIDENCE) if "calibration" in card.metrics else None)


def _confidence(path: Path) -> Confidence:
    try:
        tensors = safetensors.torch.load(path.read_bytes())
        confidence = Confidence(tensors["sketch.weight"].shape[1], len(tensors["scale.bias"]))
        confidence.load_state_dict(tensors)
    except (OSError, KeyError, RuntimeError, safetensors.SafetensorError):
        raise GatenasError(
            f"{path} is missing or damaged. Restore it, or run the command that made this model again."
        ) from None
    return confidence
