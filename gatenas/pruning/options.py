"""The options of `prune`, whose mistakes are found before torch or any image is loaded."""

from dataclasses import dataclass, field

from gatenas.errors import GatenasError
from gatenas.records import Settings
from gatenas.space.limits import Limits
from gatenas.space.spec import Architecture

MAX_SECONDS = 365 * 24 * 3600


@dataclass(frozen=True)
class PruneOptions:
    """What is to go, and how the rest recovers."""

    alpha: float | None = None
    keep: int | None = None
    max_drop: float | None = None
    """In points of the model's metric. With `early_exit` it is what the threshold may cost."""
    limits: Limits = field(default_factory=Limits)
    early_exit: bool = False
    retrain: bool = False
    inside: bool = False
    """Cut units and channels in a model of several modules too."""
    seconds: float | None = None
    """For the whole command. Recovery takes what the cut leaves, and 0 leaves recovery out."""

    def __post_init__(self) -> None:
        if self.alpha is not None and not 0 <= self.alpha <= 1:
            raise GatenasError(f"--alpha is compared with scores from 0 to 1, so it cannot be {self.alpha:g}. Try 0.1.")
        if self.keep is not None and not (self.keep >= 1 and self.keep % 1 == 0):
            raise GatenasError(f"--keep is a number of modules, at least 1, not {self.keep}.")
        if self.max_drop is not None and not 0 <= self.max_drop <= 100:
            raise GatenasError(f"--max-drop is in points of accuracy, from 0 to 100, not {self.max_drop:g}.")
        if self.seconds is not None and not 0 <= self.seconds <= MAX_SECONDS:
            raise GatenasError("--time must be from 0 to a year, as in 90s or 3m.")
        options = {
            "--alpha": self.alpha is not None,
            "--keep": self.keep is not None,
            "--max-drop": self.max_drop is not None and not self.early_exit,
            "a limit": bool(self.limits),
        }
        if len(given := [name for name, chosen in options.items() if chosen]) > 1:
            raise GatenasError(f"Give only one of {given[0]} and {given[1]}: each sets how much to prune.")
        if self.early_exit and self.keep == 1:
            raise GatenasError("--early-exit needs at least two modules. Raise --keep, or leave out --early-exit.")
        if self.retrain and self.early_exit and not given:
            raise GatenasError("--retrain trains a smaller architecture: say which with --alpha, --keep or a limit.")
        if self.retrain and self.seconds == 0:
            raise GatenasError("--retrain needs time to train. Raise --time, or leave it out.")
        if self.inside and (self.keep is not None or (self.early_exit and not given)):
            raise GatenasError("--inside needs a rule for units and channels: --alpha, --max-drop or a limit.")

    @property
    def exports(self) -> bool:
        """Whether the result is also exported, since a limit is stated on the exported file."""
        limits = self.limits
        return bool(limits.max_latency_ms or limits.max_size or limits.max_ram or limits.int8)

    def check(self, spec: Architecture) -> None:
        """Raise `GatenasError` unless this network can be pruned by these options."""
        if self.early_exit and spec.modules == 1:
            raise GatenasError(
                "This model has one module, so --early-exit has none to skip. To make it faster, give "
                "--max-latency-ms or --max-macs instead."
            )
        if self.retrain and spec.user_defined:
            raise GatenasError("--retrain cannot reinitialise your own modules. Train gate() of new ones instead.")

    def to_dict(self) -> Settings:
        """Return the options as plain data."""
        return {name: value for name, value in vars(self).items() if name != "limits"} | self.limits.to_dict()
