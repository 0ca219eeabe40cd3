"""The `summary.json` of each kind of run, which is also what its command returns. `reports` adds the `words`."""

from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict

from gatenas.records import CurvePoint, CutRecord, LatencySource, MarginRecord, ModelSummary, Removed, Settings

if TYPE_CHECKING:
    from gatenas.data.description import Description
    from gatenas.space.recipe import Metric


class RunSummary(TypedDict):
    """What every kind has."""

    format: int
    kind: str
    """`search`, `survey`, `compare` or `audit`."""
    path: str
    data: "Description"
    seconds: float


class Budget(TypedDict):
    """What a search or a survey may spend."""

    trials: int | None
    time: float | None
    epochs: NotRequired[float | None]
    shares: NotRequired[dict[str, float]]
    """Of the time, by rung."""
    words: NotRequired[str]


class _Scored(TypedDict):
    phase: str
    state: Literal["running", "complete", "failed"]
    proposed_by: Literal["optuna", "prior"] | None
    label: str
    architecture: Settings
    params: int
    macs: int
    latency_ms: float | None


class JobRow(_Scored):
    """One of a search's `jobs`."""

    trial: int | None
    job: str
    parent: str | None
    reason: str | None
    recipe: Settings
    epochs: float
    seed: int
    modules_kept: int | None
    scores: list[float]
    val_accuracy: float | None
    val_metric: float | None
    seconds: float | None


class ScreenRow(_Scored):
    """One of a search's `screen`. Costs are estimates, and scores are by leave-one-out on training images."""

    fits: bool
    """False for one that would have to be cut to the limit."""
    images: int
    loss: float
    val_accuracy: float
    val_metric: float


class FinalistRow(TypedDict):
    """A finalist's runs on fresh seeds. Its costs are the highest that pruning left on any of them."""

    label: str
    architecture: Settings
    baseline: bool
    winner: bool
    eligible: bool
    """False for a baseline that lacks an architecture key that the user set."""
    favourite: bool
    error_factor: float
    """Above 1 for a trunk that gains less from fine-tuning. Its errors counted for this much more."""
    fine_tuned: bool
    capped: bool
    values: list[float]
    mean: float
    std: float
    epochs: float
    images: int
    params: int
    macs: int
    latency_ms: float | None
    jobs: list[str]


class AugmentationCheck(TypedDict):
    """Whether the final training may use one kind of augmentation, and why."""

    on: bool
    reason: Literal["set", "too short", "unknown", "measured"]
    change: float | None
    """What it did to the validation metric, if that was measured."""


class Augmentation(TypedDict):
    """What the final training used."""

    flip: bool
    crop: bool
    checks: dict[str, AugmentationCheck]
    words: NotRequired[str]


class FinalTraining(TypedDict):
    """The job that trained the winner."""

    job: str
    recipe: Settings
    shared: Settings
    """The part of the recipe that suits any network."""
    seconds: float


class Baseline(TypedDict):
    """The network that the winner is measured against."""

    architecture: Settings
    recipe: Settings
    parent: str | None
    """The key of its linear probe's weights."""


class SearchSummary(RunSummary):
    """A search so far. Format 1 lacks `screen`, `screened`, `baseline`, `pruning`, `removed`, `pretrained`."""

    state: Literal["running", "finished"]
    command: str
    """Resumes it."""
    seed: int
    hardware: str
    versions: dict[str, str]
    metric: "Metric"
    limits: Settings
    budget: Budget
    latency: LatencySource
    trials: int
    screened: int
    screen: list[ScreenRow]
    jobs: list[JobRow]
    leaderboard: list[JobRow]
    gated: JobRow | None
    """The best trial of several modules."""
    finalists: list[FinalistRow]
    margin: MarginRecord | None
    baseline: Baseline | None
    augmentation: Augmentation
    final: FinalTraining | None
    best: ModelSummary | None
    pruning: CutRecord | None
    removed: Removed | None
    pretrained: list[dict[str, str]] | None
    """The `source` and `licence` of the weights that the winner began from."""
    rule: NotRequired[str]
    """How the winner was picked."""


class Scores(TypedDict, total=False):
    """An arm's metric on one split, then the fields of its `stats.Margin` over the first arm."""

    values: list[float | None]
    """One for each seed, and None where its job failed."""
    mean: float | None
    std: float | None
    difference: float | None
    low: float | None
    high: float | None
    detectable: float | None
    """Half the interval's width: about the smallest difference that would have been significant."""
    seeds: int
    images: int
    candidates: int


class Arm(TypedDict):
    """One of a comparison's `arms`. Costs, epochs and seconds are means over the seeds."""

    name: str
    label: str
    architecture: Settings
    recipe: Settings
    epochs: float | None
    params: int
    macs: int
    seconds: float
    val: Scores
    test: Scores | None
    same_weights_as: str | None
    """An earlier arm that trained to exactly these weights, so that what differs between them has no effect."""
    failed: list[str]
    curves: list[list[CurvePoint]]
    words: NotRequired[str]


class ComparisonSummary(RunSummary):
    """Arms, each measured against the first."""

    run: str | None
    """The search whose baseline and winner they are."""
    metric: str
    seeds: list[int]
    hardware: str
    arms: list[Arm]


class SurveyPlan(TypedDict):
    """What all trials share. It is fixed when a survey begins, so that later trials compare with earlier ones."""

    space: Settings
    recipe: Settings
    val_images: int
    equal: str | None
    """`params` or `macs`, or None where the trunk or the space leaves no width to set."""
    size: int


class SurveyTrial(TypedDict):
    """One of a survey's `jobs`."""

    trial: int
    job: str
    phase: str
    state: str
    reason: str | None
    label: str
    values: Settings
    architecture: Settings
    epochs: float | None
    seed: int
    params: int
    macs: int
    val_accuracy: float | None
    val_metric: float | None
    seconds: float


class SurveyEffect(TypedDict):
    """What a value adds to the metric, over its key's reference value. None while the trials cannot tell."""

    key: str
    value: Any
    trials: int
    effect: float | None
    low: float | None
    high: float | None
    reference: Any
    """The key's first value, whose own effect is 0."""


class SurveySummary(RunSummary):
    """A survey, finished or not."""

    state: Literal["running", "finished"]
    seed: int
    budget: Budget
    hardware: str
    plan: SurveyPlan
    metric: str
    trials: int
    epochs: float
    val_images: int
    effects: list[SurveyEffect]
    jobs: list[SurveyTrial]
