"""What a model's card stores about its training, pruning and scores. Each record is plain YAML or JSON data."""

from typing import Any, NotRequired, Required, TypedDict

Settings = dict[str, Any]
"""Keys of an `Architecture`, a `Recipe`, a search space or a config, as plain data. Their `parse` checks them."""


class CurvePoint(TypedDict):
    """A point of a learning curve."""

    epoch: float
    loss: float
    shares: list[float]
    """Each starting module's share of the gate."""
    val_metric: NotRequired[float]


class ModuleRemoval(TypedDict):
    """Modules that the gate dropped during training."""

    epoch: float
    removed: list[int]
    before: float
    after: float
    """The validation metric."""


class ModuleRow(TypedDict):
    """A module's gate, and its fate."""

    module: int
    mean_w: float
    score: float
    kept: bool


class Removed(TypedDict):
    """How many parts went, at each grain."""

    modules: int
    units: int
    """Residual units and attention blocks."""
    channels: int
    """In the units that stay. Channels that layers share count once."""


class PartRow(TypedDict):
    """A unit, or some coupled channels, named by the first layer that writes them."""

    path: str
    kind: str
    """`unit` or `channels`."""
    before: int
    after: int
    """Channels, or for a unit 1 if it stays and 0 if it went."""


class AlphaRow(TypedDict):
    """The network at one alpha, as cut and before any recovery."""

    alpha: float
    params: int
    macs: int
    image_size: int | None
    units: int
    channels: int
    """Units and channels removed."""
    chosen: bool
    latency_ms: NotRequired[float | None]
    val_metric: NotRequired[float]


class CutRecord(TypedDict):
    """A cut inside the modules."""

    alpha: float
    cost: str
    """What scores were divided by: `params`, `macs`, `latency` or `ram`."""
    removed: Removed
    image_size: list[int]
    """Before and after."""
    parts: list[PartRow]
    """Everything that could have gone."""
    left_whole: dict[str, str]
    """Layers that cannot be cut safely, each with the operation that is the cause, or `forward` for a fixed width."""
    curve: list[AlphaRow]
    """From the source, at alpha 0, upwards."""
    images: NotRequired[int]
    """How many validation images the curve was scored on, if not all."""


class ModulesRow(TypedDict):
    """The network with only its strongest modules, before any recovery."""

    kept: int
    alpha: float | None
    val_accuracy: float
    val_metric: float
    params: int
    macs: int
    latency_ms: float | None


class ExitRow(TypedDict):
    """Early exit at one threshold."""

    threshold: float
    val_metric: float
    expected_drop: float
    mean_macs: float
    mean_latency_ms: NotRequired[float]


class Recovery(TypedDict):
    """The training that followed a cut."""

    method: str
    """`distil` or `retrain`."""
    before: float
    after: float
    """The validation metric."""
    used: bool
    seconds: float
    epochs: float


class LatencySource(TypedDict):
    """What latencies were measured on."""

    processor: str
    threads: int
    command: NotRequired[bool]
    """Set if `--latency-command` timed them."""


class PruningRecord(TypedDict, total=False):
    """What `prune` did. Format 1 lacks `removed` and `cut`."""

    modules: list[ModuleRow]
    tradeoff: list[ModulesRow]
    removed: Removed
    cut: CutRecord | None
    latency: LatencySource
    recovery: Recovery | None
    exits: list[ExitRow]
    threshold: float
    words: str


class ImportRecord(TypedDict):
    """Where an imported model came from, and how its images are preprocessed."""

    checkpoint: str
    sha256: str
    classes: list[str]
    size: list[int]
    resize: int | None
    interpolation: str
    mean: list[float]
    std: list[float]
    assumed: list[str]
    """Those of `classes`, `size`, `mean` and `std` that the user did not give."""
    drawn_splits: list[str]
    """Held-out splits that gatenas drew, and that the checkpoint may therefore have trained on."""


class MarginRecord(TypedDict):
    """A `stats.Margin`. A search adds `luck`, which is true if it is not significant, and `words`."""

    difference: float
    low: float
    high: float
    seeds: int
    images: int
    candidates: int
    luck: NotRequired[bool]
    words: NotRequired[str]


class ClassScore(TypedDict):
    """One class's recall before and after `train --from`."""

    name: str
    images: int
    before: float | None
    """None for a class that is new, or has no images."""
    after: float | None


class ContinuedRecord(TypedDict):
    """A model against the one that it was fine-tuned from, on images that neither trained on."""

    model: str | None
    """The earlier model's folder."""
    first_recipe: NotRequired[Settings]
    """That of the training that the line of models began with."""
    added: list[str]
    removed: list[str]
    split: str
    classes: list[ClassScore]
    before: float | None
    after: float | None
    margin: MarginRecord | None
    """These three are in the new model's metric, with images and answers limited to the classes that both know."""


class History(TypedDict, total=False):
    """A card's `history`: how the model was made."""

    started_as: Settings
    """The architecture before any module was dropped."""
    job: str
    seconds: float
    curve: list[CurvePoint]
    modules: list[ModuleRow]
    cuts: list[ModuleRemoval]
    pruning: PruningRecord
    imported: ImportRecord
    continued: ContinuedRecord


class CalibrationRecord(TypedDict):
    """Temperature scaling, fitted and scored on validation images."""

    temperature: float
    unsure_below: float
    error: float
    error_before: float
    """Expected calibration error."""
    images: int
    bins: list[list[float]]
    """Mean confidence, accuracy and images."""


class ModelMetrics(TypedDict, total=False):
    """A card's `metrics`. With `int8`, scores are the quantised file's, and `float_...` are the float model's."""

    params: int
    macs: int
    mean_macs: float
    """Lower than `macs` under early exit."""
    val_accuracy: float
    val_metric: float
    val_images: int
    test_accuracy: float | None
    test_metric: float
    test_images: int
    test_interval: list[float]
    test_metric_interval: list[float]
    test_twins: int
    """Test images with a copy in training, which only `test_accuracy_with_twins` counts."""
    test_accuracy_with_twins: float
    calibration: CalibrationRecord
    latency_ms: float
    size_bytes: int
    peak_ram_bytes: int
    int8: bool
    int8_method: str
    float_val_accuracy: float | None
    float_test_accuracy: float | None


class LayerRow(TypedDict):
    """A layer that has weights."""

    layer: str
    type: str
    output: list[int]
    params: int
    macs: int


class ModelSummary(ModelMetrics, total=False):
    """A search's `best`, and what `train`, `import`, `prune` and `inspect` return of a model."""

    path: Required[str | None]
    label: Required[str]
    architecture: Required[Settings]
    early_exit: Required[dict[str, float] | None]
    metric: Required[str | None]
    modules: list[ModuleRow]
    """From `train` and `import`."""
    continued: ContinuedRecord
    imported: ImportRecord
    changed: bool
    removed: Removed
    pruning: PruningRecord
    """These three are from `prune`."""
    classes: list[str]
    layers: list[LayerRow]
    """These two are from `inspect`."""
