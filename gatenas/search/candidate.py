"""A network that the search considers, the jobs that are planned for it, and what a rung hands to the next."""

from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

from gatenas.records import Settings
from gatenas.runs.summary import JobRow
from gatenas.schema import digest
from gatenas.search import constants as c
from gatenas.space.limits import Costs
from gatenas.space.spec import Architecture
from gatenas.trainers.job import Job, Outcome


@dataclass(frozen=True)
class Candidate:
    """An architecture, with the recipe keys that were searched along with it."""

    keys: Settings
    """As proposed, before the size was solved for."""
    architecture: Architecture
    recipe: Settings
    work: float
    """To train on one image, with every module: see `budget.work_of`."""
    params: int
    """Like the other costs, for the most modules that pruning may leave."""
    macs: int
    latency_ms: float | None = None
    size_bytes: int | None = None
    peak_ram_bytes: int | None = None
    capped: bool = False
    """Whether the budget, rather than a limit, decided the size."""
    parent: str | None = None
    """The key of the stored weights that its training starts from: a probe's head, or a network that was cut."""
    favourite: bool = False
    """Whether the screen ranked it first. Others must lead it clearly, since the screen saw far more images."""
    trial: int | None = field(default=None, compare=False)
    proposed_by: Literal["optuna", "prior"] | None = field(default=None, compare=False)

    @property
    def costs(self) -> Costs:
        """What the limits bind."""
        return Costs(self.params, self.macs, self.latency_ms, self.size_bytes, self.peak_ram_bytes)

    @property
    def identity(self) -> str:
        """A hash that two candidates share exactly when they would train alike."""
        return digest(self.architecture.identity, self.recipe)

    @property
    def identity_at_any_size(self) -> str:
        """The same, whatever the image size: noise in timing can give one network two."""
        return replace(self, architecture=self.architecture.changed(image_size=None)).identity

    @property
    def kind(self) -> str:
        """Jobs of one kind get through work at about one rate, and gain about as much from a longer run."""
        if not self.architecture.fine_tuned:
            return "scratch"
        return "pruned" if self.architecture.layout and self.architecture.layout.widths else "fine-tuning"

    @property
    def error_factor(self) -> float:
        """What its errors before the final training count for, beside those of other networks."""
        modules = self.architecture.module_specs
        return fmean(c.ERROR_FACTORS.get(one.untagged_name, 1) if one.fine_tuned else 1 for one in modules)

    @property
    def largest(self) -> Architecture:
        """The architecture with the most modules that pruning may leave."""
        modules = self.architecture.modules
        return self.architecture.keep(range(min(modules, self.recipe.get("keep") or modules)))

    def continued_as(self, other: "Candidate", parent: str | None) -> "Candidate":
        """Return another candidate that takes this one's place in the search, and starts from `parent`."""
        return replace(other, parent=parent, favourite=self.favourite, trial=self.trial, proposed_by=self.proposed_by)

    def to_dict(self) -> dict[str, Any]:
        """Return the candidate as JSON data."""
        return vars(self) | {"architecture": self.architecture.to_dict()}

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> "Candidate":
        """Undo `to_dict`."""
        return replace(cls(**stored), architecture=Architecture.parse(stored["architecture"]))


@dataclass(frozen=True)
class Task:
    """A job, and why it is run."""

    phase: str
    """The name of its rung."""
    candidate: Candidate
    job: Job

    def row(self, outcome: Outcome | None) -> JobRow:
        """Return the job's row. Its costs are those of the pruned network, or before that the most they can be."""
        candidate, job = self.candidate, self.job
        done = outcome if outcome and not outcome.error else None
        macs, by_the_clock = done.macs if done else candidate.macs, job.seconds or job.max_seconds
        return JobRow(
            trial=candidate.trial,
            job=job.key,
            phase=self.phase,
            state="complete" if done else "failed" if outcome else "running",
            reason=outcome.error if outcome else None,
            proposed_by=candidate.proposed_by,
            parent=job.parent,
            label=job.architecture.label,
            architecture=job.architecture.to_dict(),
            recipe=candidate.recipe,
            epochs=round(done.epochs, 4) if done and by_the_clock else job.recipe.epochs or 0,
            seed=job.seed,
            modules_kept=len(done.kept) if done else None,
            scores=[module["score"] for module in done.modules] if done else [],
            params=done.params if done else candidate.params,
            macs=macs,
            latency_ms=candidate.latency_ms and candidate.latency_ms * macs / candidate.macs,
            val_accuracy=done.val_accuracy if done else None,
            val_metric=done.val_metric if done else None,
            seconds=round(outcome.seconds, 3) if outcome else None,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the task as JSON data."""
        return {"phase": self.phase, "candidate": self.candidate.to_dict(), "job": self.job.to_dict()}

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> "Task":
        """Undo `to_dict`."""
        return cls(stored["phase"], Candidate.parse(stored["candidate"]), Job.parse(stored["job"]))


@dataclass(frozen=True)
class Entrant:
    """A candidate that is still in the search, with its runs in the last rung that trained it."""

    candidate: Candidate
    tasks: tuple[Task, ...] = ()
