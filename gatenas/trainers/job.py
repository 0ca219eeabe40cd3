"""A job and its outcome: all that passes between whoever decides and whoever trains."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Protocol

from gatenas.records import CurvePoint, ModuleRemoval, ModuleRow, Settings
from gatenas.schema import digest
from gatenas.space.fingerprints import file_hash, module_hash
from gatenas.space.recipe import Recipe
from gatenas.space.spec import Architecture

if TYPE_CHECKING:
    from torch import nn

    from gatenas.space.network import Network

Checkpoint = bytes


@dataclass(frozen=True)
class Job:
    """One complete training run."""

    architecture: Architecture
    recipe: Recipe
    """With nothing left open: see `defaults.resolve`."""
    seed: int
    seconds: float | None = None
    """Fit the whole schedule into this time by the clock. `recipe.epochs` is then only a first guess."""
    val_images: int | None = None
    """Validate on this many images rather than on all."""
    validations: int = 1
    """How many times to validate, evenly spaced. The last is at the end."""
    prune: bool = False
    """Apply alpha at the end even if the recipe has no sparsity."""
    keep_weights: bool = False
    """Return the weights in the outcome."""
    start: "Network | None" = field(default=None, compare=False)
    """A trained network to go on from, which is copied."""
    teacher: "Network | None" = field(default=None, compare=False)
    own: tuple["nn.Module", ...] = field(default=(), compare=False)
    """The user's modules, for `trunk: own`."""
    parent: str | None = None
    """The key of the job, or of the stored tensors, whose weights this job starts from."""
    parent_weights: bytes | None = field(default=None, compare=False, repr=False)
    """Those weights, as safetensors. They may be only some of the network's, such as its head."""
    max_seconds: float | None = None
    """Shorten the schedule if it would otherwise end later than this. It is no part of the key."""
    quantized: bool = False
    """`start` rounds as int8 would. It learns from the teacher alone, and in float32."""

    @cached_property
    def key(self) -> str:
        """A hash of all that decides the outcome, given the data."""
        weights = sha256()
        for module in filter(None, (self.start, self.teacher, *self.own)):
            for tensor in module.state_dict().values():
                weights.update(tensor.cpu().double().numpy().tobytes())
        settings = (self.seed, self.seconds, self.val_images, self.prune, *([self.parent] if self.parent else []))
        settings += ("quantized",) * self.quantized
        sources: list[str | None] = [
            module_hash(module) for module in (self.start.user_modules if self.start else self.own)
        ]
        sources += [] if self.start else [file_hash(path) for path in self.architecture.weights_files]
        return digest(self.architecture.identity, self.recipe.to_dict(), settings, weights.hexdigest(), *sources)

    def to_dict(self) -> Settings:
        """Return the job as plain data, without any networks that it carries."""
        names = ("seed", "seconds", "val_images", "validations", "prune", "keep_weights")
        settings = {name: getattr(self, name) for name in names}
        settings |= {name: value for name in ("parent", "max_seconds") if (value := getattr(self, name))}
        return {"architecture": self.architecture.to_dict(), "recipe": self.recipe.to_dict(), **settings}

    @classmethod
    def parse(cls, values: Settings) -> "Job":
        """Undo `to_dict`."""
        settings = dict(values)
        return cls(Architecture.parse(settings.pop("architecture")), Recipe.parse(settings.pop("recipe")), **settings)


def whole_job(architecture: Architecture, recipe: Recipe, seed: int, own: Sequence["nn.Module"] = ()) -> Job:
    """Return a job whose model is wanted, validated often enough for a curve but at most every other epoch."""
    validations = max(1, min(10, int((recipe.epochs or 0) / 2)))
    return Job(architecture, recipe, seed, validations=validations, keep_weights=True, own=tuple(own))


@dataclass
class Outcome:
    """What came of a job. Figures are those of the pruned network, and all but `weights` is plain data."""

    error: str | None = None
    """Why the job failed, in which case nothing else but `seconds` is set."""
    seconds: float = 0.0
    """Set-up, training and validation, across resumes."""
    step_seconds: float = 0.0
    """The part of `seconds` spent on training steps."""
    epochs: float = 0.0
    """Epochs actually trained."""
    val_accuracy: float = 0.0
    val_metric: float = 0.0
    """The recipe's metric, by which choices are made."""
    params: int = 0
    macs: int = 0
    modules: list[ModuleRow] = field(default_factory=list)
    """One for each module that the job began with."""
    cuts: list[ModuleRemoval] = field(default_factory=list)
    curve: list[CurvePoint] = field(default_factory=list)
    """Up to 50 points."""
    weights: bytes | None = None
    pace: float | None = None
    """Seconds for one step at full size, once warm."""
    batch_size: int | None = None
    """Set if the recipe's did not fit in memory."""
    predictions: list[int] = field(default_factory=list)
    """The class predicted for each image of `images.val.subset(job.val_images)`, in the last validation."""
    confidences: list[float] = field(default_factory=list)
    """The probability of each of those predictions."""

    @property
    def kept(self) -> list[int]:
        """The modules that survived."""
        return [row["module"] for row in self.modules if row["kept"]]


@dataclass(frozen=True)
class Update:
    """News of a job."""

    key: str
    progress: float
    """From 0 to 1."""
    checkpoint: Checkpoint | None = None
    outcome: Outcome | None = None
    """Set once, in the job's last update."""


class Queue(Protocol):
    """Hands out jobs and hears what becomes of them. It alone decides and stores."""

    def take(self) -> tuple[Job, Checkpoint | None] | None:
        """Return a job to start now, if there is one. It is asked again whenever there is room."""

    def tell(self, update: Update) -> None:
        """Hear of a job that it handed out."""


class Executor(Protocol):
    """Runs jobs on one data set. A job that fails ends in an outcome with an `error`, and the rest go on."""

    slots: int
    """How many jobs run at once."""
    devices: int
    """How many devices they run on."""
    hardware: str
    """The devices, in words."""
    on_gpu: bool
    """Whether jobs run on CUDA. Other devices get a CPU's defaults."""

    def run(self, queue: Queue) -> None:
        """Run the queue's jobs until it has none to give and none is running."""

    def close(self) -> None:
        """Let go of devices and workers."""
