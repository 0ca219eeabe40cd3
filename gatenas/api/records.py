"""The results that are not stored. Those of models and runs are in `gatenas.records` and `runs.summary`."""

from typing import TYPE_CHECKING, TypedDict

from gatenas.deploy.records import Prediction
from gatenas.records import Settings

if TYPE_CHECKING:
    from gatenas.data.source import SkippedFile


class Written(TypedDict):
    """A file or a folder that a command wrote."""

    path: str


class ExportedConfigs(Written):
    """A run's best configs, and the file of each."""

    format: str
    files: list[str]
    configs: list[Settings]


class Predictions(TypedDict):
    """A row for each file that was read, and those that were not."""

    predictions: list[Prediction]
    skipped: list["SkippedFile"]
    mean_macs: float
    """Under `macs` if some images exited early."""
    macs: int


class Diagnosis(TypedDict):
    """What `doctor` found."""

    ok: bool
    versions: dict[str, str]
    system: str
    device: str
    hardware: str
    cores: int
    threads: int
    checks: list[dict[str, str | bool]]
    """The fields of each `trainers.doctor.Check`."""
    throughput: dict[str, str | float] | None
    """Those of a `Throughput`, or None if training failed."""
