"""The stored plan of one round of a search."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from gatenas.records import Settings
from gatenas.search.planner import Rung


@dataclass(frozen=True)
class Plan:
    """A budget that grows starts another round, which keeps the trials of those before it."""

    round: int
    asked_trials: int | None
    time: float | None
    rungs: tuple[Rung, ...]
    begins: float
    """When the round began, by the `Clock`."""
    span: float
    """The seconds of which the rungs have their shares. Without `time`, only a measure of work."""
    rate: float
    space: Settings
    fallback: Settings
    """The keys of a candidate that is known to fit."""
    scratch_cap: float
    pretrained_cap: float
    """See `planner.work_caps`."""
    ms_per_work: dict[str, float]
    """What planning has learnt about latency."""
    depth: int
    """That of the baseline, with which trials start."""

    def rung(self, name: str) -> Rung:
        """Return the rung of this name."""
        return next(rung for rung in self.rungs if rung.name == name)

    def share_after(self, rung: Rung) -> float:
        """Return the total share of the rungs that follow one."""
        return sum(later.share for later in self.rungs[self.rungs.index(rung) + 1 :])

    def to_dict(self) -> dict[str, Any]:
        """Return the plan as JSON data."""
        return asdict(self)

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> "Plan":
        """Undo `to_dict`, or read the plan of run format 1."""
        rungs = [Rung(**rung) for rung in stored["rungs"]] if "rungs" in stored else _format_1_rungs(stored)
        fields: dict[str, Any] = {name: stored.get(name) for name in cls.__dataclass_fields__}
        return replace(cls(**fields), rungs=tuple(rungs))


def _format_1_rungs(stored: dict[str, Any]) -> list[Rung]:
    explore, promote, evidence, final = stored["shares"]
    trials, finalists = stored["trials"] or 8, stored["finalists"]
    return [
        Rung("explore", explore, max(finalists, trials // 4), trials),
        *([Rung("promote", promote, finalists)] if promote else []),
        Rung("finalist", 0.75 * evidence, 1, stored["seeds"]),
        Rung("augment", 0.25 * evidence, 1),
        Rung("final", final, 1),
    ]
