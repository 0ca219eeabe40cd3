"""`model.yaml`: everything about a trained model but its weights."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field

from gatenas.data.options import DataOptions, StoredSplit
from gatenas.errors import GatenasError
from gatenas.files import not_found, read_yaml, write_json, write_yaml
from gatenas.records import History, ModelMetrics, Settings
from gatenas.schema import AsStored, Schema
from gatenas.space.limits import Limits
from gatenas.space.recipe import Recipe
from gatenas.space.spec import Architecture, Shape

FORMAT = 2
CARD, WEIGHTS, SPLIT = "model.yaml", "weights.safetensors", "split.json"
CONFIDENCE, ONNX = "confidence.safetensors", "model.onnx"


class Preprocessing(Schema):
    """How a picture becomes the model's input."""

    channels: int
    height: int
    width: int
    resize: str
    levels: tuple[float, float] | None = None
    """The values that become 0 and 255 in a file of more than 8 bits."""


class Pretrained(Schema):
    """The published weights that training began from."""

    source: str
    licence: str | None = None


class EarlyExit(Schema):
    """Modules run in their stored order, and an image stops once its top probability reaches `threshold`."""

    threshold: float = Field(ge=0, le=1)


class Card(Schema):
    """A model's description."""

    format: int = FORMAT
    architecture: Architecture
    recipe: Recipe
    seed: int
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    early_exit: EarlyExit | None = None
    origins: tuple[int, ...]
    """Each module's number in the network that training began with."""
    data: DataOptions
    fingerprint: str
    split: StoredSplit | None = Field(None, exclude=True, repr=False)
    """Which images it trained on and held out. It is stored beside the card, in `split.json`."""
    pretrained: Pretrained | None = None
    limits: Limits | None = None
    """Those that it was searched or pruned under, which exports follow."""
    metrics: AsStored[ModelMetrics] = Field(default_factory=ModelMetrics)
    history: AsStored[History] = Field(default_factory=History)

    @property
    def shape(self) -> Shape:
        """Channels, height and width of the input."""
        return self.preprocessing.channels, self.preprocessing.height, self.preprocessing.width

    def changed(self, **changes: Any) -> Self:
        """Return a validated copy with some keys replaced."""
        return super().changed(**{"split": self.split} | changes)

    def config(self) -> Settings:
        """Return the settings that train this architecture again, with none of its modules pruned."""
        recipe = self.recipe.changed(sparsity=0, keep=None)
        return {"architecture": self.architecture.to_dict(), "recipe": recipe.to_dict()}

    def write(self, folder: Path) -> None:
        """Write the card into `folder`."""
        if self.split:
            write_json(folder / SPLIT, self.split.to_dict())
        content = self.to_dict() | {"architecture": self.architecture.to_dict()}
        # Half a YAML file still parses, so a required key goes last.
        content["fingerprint"] = content.pop("fingerprint")
        write_yaml(folder / CARD, content)

    @classmethod
    def read(cls, folder: Path) -> "Card":
        """Read a model folder's card."""
        path = folder / CARD
        if not path.is_file():
            raise not_found(folder, "a model folder", CARD)
        content = read_yaml(path, max_bytes=16 * 2**20)
        if isinstance(version := content.get("format"), int) and version > FORMAT:
            raise GatenasError(
                f"{folder} has model format {version}, and this gatenas reads {FORMAT}. Upgrade gatenas."
            )
        if version == 1 and isinstance(content.get("data"), dict):
            content["data"]["format"] = 1  # read, scale and split its images as format 1 did
        if (folder / SPLIT).is_file():
            try:
                content["split"] = StoredSplit.model_validate_json((folder / SPLIT).read_bytes())
            except ValueError:
                raise GatenasError(
                    f"{folder / SPLIT} is damaged. Restore it, or delete it: the split is then found from the "
                    "unchanged data."
                ) from None
        try:
            return cls.parse(content)
        except GatenasError as error:
            raise GatenasError(f"{path} is damaged or needs a plugin: {error}") from None


def model_folder(path: str | Path) -> Path:
    """Return the model folder at `path`, or a search's `best/` if `path` is a run."""
    return Path(path) / "best" if (Path(path) / "best" / CARD).is_file() else Path(path)
