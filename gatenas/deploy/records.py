"""What `export` and `predict` return, as plain data."""

from typing import NotRequired, TypedDict

from gatenas.records import LatencySource


class FileFacts(TypedDict, total=False):
    """What only some formats' files can tell."""

    peak_ram_bytes: int
    operators: list[str]
    float_operators: list[str]
    not_on_microcontrollers: list[str]


class ExportRecord(LatencySource, FileFacts):
    """An exported file, and how it compares with PyTorch on validation images."""

    path: NotRequired[str]
    format: str
    precision: str
    int8: bool
    int8_method: str | None
    input_size: list[int]
    images: int
    agreement: float
    """The share of the images that get PyTorch's label."""
    median_error: float
    """Of an image's largest difference in probability."""
    accuracy: float
    torch_accuracy: float
    calibration_error: float
    unsure_below: float
    bytes: int
    latency_ms: float
    runtime: str


class Choice(TypedDict):
    """One of an image's likeliest classes."""

    label: str
    probability: float


class Prediction(TypedDict, total=False):
    """A file's answer. An unreadable file has only `path` and `error`."""

    path: str
    label: str
    probability: float
    unsure: bool
    top: list[Choice]
    macs: int
    error: str
