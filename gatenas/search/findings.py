"""What one round of a search found, as it goes into the summary. `reports` puts it into words."""

from dataclasses import dataclass, field

from gatenas.records import CutRecord
from gatenas.runs.summary import AugmentationCheck, FinalistRow
from gatenas.search.candidate import Candidate
from gatenas.stats import Margin


@dataclass
class Findings:
    """Each rung fills in its part."""

    baseline: Candidate | None = None
    """The strongest standard network that fits."""
    finalists: list[FinalistRow] = field(default_factory=list)
    margin: Margin | None = None
    augmentation: dict[str, AugmentationCheck] = field(default_factory=dict)
    cuts: dict[str, CutRecord] = field(default_factory=dict)
    """What the gate removed inside networks, by the identity of what it left."""
