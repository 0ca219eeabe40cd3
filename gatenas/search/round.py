"""What the rungs of one round share: it makes their jobs, has them run, and keeps the record and the time."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any, TypedDict, TypeVar

import torch

from gatenas.accel.fast import accelerated
from gatenas.config import Config
from gatenas.data.images import Images
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.inference import batches, collect_votes, score
from gatenas.deploy.model import pack, restore
from gatenas.gates.networks import CutResult
from gatenas.progress import Status, show
from gatenas.records import CutRecord, Settings
from gatenas.runs.ledger import Ledger
from gatenas.runs.records import Records
from gatenas.schema import digest
from gatenas.search import cascades
from gatenas.search import constants as c
from gatenas.search.budget import Clock, Throughput
from gatenas.search.candidate import Candidate, Entrant, Task
from gatenas.search.findings import Findings
from gatenas.search.plan import Plan
from gatenas.search.planner import Rung
from gatenas.search.sizing import Sizer
from gatenas.search.study import Study
from gatenas.space.choices import Space
from gatenas.space.limits import Limits
from gatenas.space.network import Network
from gatenas.space.recipe import Recipe
from gatenas.text import percent
from gatenas.trainers.defaults import economical, resolve
from gatenas.trainers.job import Checkpoint, Executor, Job, Outcome, Update
from gatenas.trainers.schedule import effort

FEWEST_TRAINED, FEWEST_VALIDATED = 128, 300
"""No job is shorter than this many images."""
ERROR_EXPONENTS = {"scratch": 0.2, "fine-tuning": 0.1, "pruned": 0.25}
"""Errors are taken to fall as epochs to the minus these powers.

The first two are chosen: a fine-tune starts nearer to where it ends. A MobileNet pruned to a tenth of its size had a
third of the flowers wrong after 0.06 epochs, and a tenth after 10.
"""

Listener = Callable[[Task, Outcome], None]
Decision = TypeVar("Decision")


class StoredCut(TypedDict):
    """A candidate that the gate cut, and what it lost."""

    candidate: dict[str, Any]
    record: CutRecord


@dataclass
class Round:
    """One round of a search, in progress."""

    config: Config
    images: Images
    executor: Executor
    device: torch.device
    """Where the coordinator itself runs networks, to screen, cut and score them."""
    plan: Plan
    sizer: Sizer
    study: Study
    ledger: Ledger
    records: Records
    clock: Clock
    throughput: Throughput
    findings: Findings = field(default_factory=Findings)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    """Those of the jobs that have ended, by key."""

    @cached_property
    def space(self) -> Space:
        """What may be tried."""
        return Space.parse(self.plan.space)

    @property
    def given_epochs(self) -> float | None:
        """The final training's length, if the user set it."""
        return next(iter(self.space.values("epochs")), None)

    @property
    def job_seconds(self) -> float:
        """A job's time apart from its steps."""
        return c.GPU_JOB_SECONDS if self.executor.on_gpu else c.CPU_JOB_SECONDS

    def decide(self, name: str, make: Callable[[], Decision]) -> Decision:
        """Return a decision of this round, which is made only once, however often the search is resumed."""
        return self.study.decide(f"round {self.plan.round}: {name}", make)

    def decide_tasks(self, name: str, make: Callable[[], Iterable[Task]]) -> list[Task]:
        """Return a rung's tasks, which are chosen only once."""
        return [Task.parse(task) for task in self.decide(f"{name} tasks", lambda: [task.to_dict() for task in make()])]

    def seconds_for(self, rung: Rung) -> float:
        """Return the time that a rung has from now: its share, or as little as half of that if the search is late."""
        own = rung.share * self.plan.span
        if not self.plan.time:
            return own
        ends = self.plan.begins + (1 - self.plan.share_after(rung)) * self.plan.span
        return min(own, max(own / 2, ends - self.clock()))

    def epochs_in(self, seconds: float, candidates: Sequence[Candidate]) -> float:
        """Return the epochs that each of these runs can have in that time, set-up and validation included."""
        devices = min(self.executor.devices, len(candidates)) if self.plan.time else 1
        training = max(seconds - len(candidates) / devices * self.job_seconds * bool(self.plan.time), seconds / 4)
        per_image = [one.work / self.throughput.rate(one.kind) for one in candidates]
        # On several devices, the slowest run may have to share its own with another.
        seen = training / max(sum(per_image) / devices, min(2, devices) * max(per_image))
        forward = fmean(
            c.FINE_TUNING_FORWARD_SHARE if one.kind == "fine-tuning" else c.FORWARD_SHARE for one in candidates
        )
        validated = min(len(self.images.val), max(FEWEST_VALIDATED, seen / 2))
        return max(0, seen - forward * validated) / len(self.images.train)

    def recipe(self, candidate: Candidate, epochs: float) -> Recipe:
        """Return the user's recipe with the candidate's keys, and the rest still open."""
        keys = candidate.recipe | {"epochs": epochs}
        peak = None if "lr" in self.space else keys.pop("lr", None)  # that of a pruned network, for a long run
        return economical(
            self.config.recipe.changed(**keys), candidate.architecture, self.images, self.executor.on_gpu, peak
        )

    def task(self, phase: str, candidate: Candidate, recipe: Recipe, seed: int, **settings: Any) -> Task:
        """Return a task whose job prunes at its end and keeps its weights. `seed` counts from the search's own."""
        spec, settings = candidate.architecture, {"parent": candidate.parent, "keep_weights": True} | settings
        recipe = resolve(recipe, spec, self.images, self.executor.on_gpu)
        return Task(phase, candidate, Job(spec, recipe, self.config.seed + seed, prune=True, **settings))

    def short_task(
        self,
        phase: str,
        candidate: Candidate,
        epochs: float,
        seed: int,
        changes: Settings | None = None,
        **settings: Any,
    ) -> Task:
        """Return a task that is run only to compare, and so validates on no more images than its length repays."""
        count = len(self.images.train)
        epochs = min(float(f"{max(epochs, FEWEST_TRAINED / count):.2g}"), self.given_epochs or math.inf)
        validated = max(FEWEST_VALIDATED, round(epochs * count / 2))
        subset = validated if validated < len(self.images.val) else None
        recipe = self.recipe(candidate, epochs).changed(**changes or {})
        return self.task(phase, candidate, recipe, seed, val_images=subset, **settings)

    def time_limit(self, seconds: float, jobs: int) -> float | None:
        """Return how long each of so many jobs may take, by the clock, if all are to end in that time."""
        return seconds * min(self.executor.slots, jobs) / jobs if self.plan.time else None

    def trained(self, entrant: Entrant) -> Candidate:
        """Return the candidate as its last run left it: with that run's weights, and the modules that the gate kept."""
        task, candidate = entrant.tasks[0], entrant.candidate
        if not self.has_weights(task):
            return candidate
        spec, kept = task.job.architecture, self.outcomes[task.job.key].kept
        return replace(
            candidate,
            architecture=spec.keep(kept),
            recipe={key: value for key, value in candidate.recipe.items() if key != "keep"},
            work=self.sizer.training_work(spec.keep(kept)),
            parent=task.job.key,
        )

    def has_weights(self, task: Task) -> bool:
        """Return whether a task's weights are stored. Run format 1 kept only the final training's."""
        return self.ledger.weights(task.job.key) is not None

    def network(self, task: Task) -> Network:
        """Return the network that a task trained."""
        spec = task.job.architecture.keep(self.outcomes[task.job.key].kept)
        return restore(spec, self.images.shape, len(self.images.classes), self.ledger.parent_weights(task.job.key))

    def store_cut(self, source: Candidate, cut: CutResult, recipe: Settings) -> StoredCut:
        """Store the weights of a network that the gate cut, and score each alpha. `recall_cut` reads the result."""
        spec, val = cut.network.spec, self.images.val.subset(FEWEST_VALIDATED)
        for row, network in zip(cut.record["curve"], cut.curve_networks, strict=True):
            with accelerated(network, self.device):
                logits = collect_votes(network, val).fused()
            row["val_metric"] = score(logits, val.labels, self.records.facts["metric"])
        cut.record["images"] = len(val)
        self.ledger.store_weights(parent := digest("cut", spec.identity), pack(cut.network.state_dict()))
        candidate = self.sizer.describe(spec, spec.to_dict() | recipe, spec.modules)
        return {"candidate": source.continued_as(candidate, parent).to_dict(), "record": cut.record}

    def recall_cut(self, stored: StoredCut) -> Candidate:
        """Return the candidate that was cut, entering what it lost in the findings."""
        candidate = Candidate.parse(stored["candidate"])
        self.findings.cuts[candidate.architecture.identity] = stored["record"]
        return candidate

    def recall(self, task: Task) -> Outcome | None:
        """Return a task's outcome if it has one, entering it in the record."""
        if outcome := self.outcomes.get(task.job.key) or self.ledger.outcome(task.job):
            self.enter(task, outcome)
        return outcome

    def enter(self, task: Task, outcome: Outcome) -> None:
        """Put an outcome on record. Its weights stay on disk."""
        known = task.job.key in self.outcomes
        self.outcomes[task.job.key] = outcome = replace(outcome, weights=None)
        if self.sizer.early_exit and task.phase == "finalist" and len(outcome.kept) > 1 and not known:
            self.outcomes[task.job.key] = outcome = self._exiting_early(task, outcome)
        self.records.note(task.row(outcome))

    def _exiting_early(self, task: Task, outcome: Outcome) -> Outcome:
        """Return a cascade's outcome at its planned mean cost, since running every module would flatter it."""
        val, metric = self.images.val.subset(task.job.val_images), task.job.recipe.metric
        meter = CostMeter(Limits(max_macs=task.candidate.macs))
        network, _ = cascades.calibrated(self.network(task), val, metric, meter)
        with torch.no_grad():
            logits = torch.cat([network(images) for images in batches(network, val)])
        scores = {"val_accuracy": score(logits, val.labels), "val_metric": score(logits, val.labels, metric)}
        return replace(outcome, predictions=logits.argmax(1).tolist(), **scores)  # type: ignore[arg-type]

    def metric(self, task: Task) -> float | None:
        """Return a task's validation metric, or None if it failed or never ran."""
        outcome = self.outcomes.get(task.job.key)
        return outcome.val_metric if outcome and not outcome.error else None

    def mean(self, entrant: Entrant) -> float:
        """Return an entrant's mean validation metric."""
        return fmean(self.outcomes[task.job.key].val_metric for task in entrant.tasks)

    def standard_error(self, entrant: Entrant) -> float:
        """Return the error in that mean that comes of validating on so few images."""
        mean = self.mean(entrant)
        return math.sqrt(mean * (1 - mean) / (entrant.tasks[0].job.val_images or len(self.images.val)))

    def best_first(self, entrants: Iterable[Entrant]) -> list[Entrant]:
        """Return the entrants whose runs all completed, by the error expected of them after the final training.

        That is the order of their validation metric, with a standard error's start for the screen's favourite, and
        allowing for some trunks, and networks from scratch, gaining more than others from a longer run.
        """
        complete = [one for one in entrants if all(self.metric(task) is not None for task in one.tasks)]
        budget = self.plan.rung("final").share * self.plan.span * self.plan.rate / len(self.images.train)
        final_epochs = {
            kind: budget / fmean(one.candidate.work for one in complete if one.candidate.kind == kind)
            for kind in {one.candidate.kind for one in complete}
        }

        def expected_error(one: Entrant) -> tuple[float, int]:
            kind, job = one.candidate.kind, one.tasks[0].job
            error = 1 - self.mean(one) - one.candidate.favourite * self.standard_error(one)
            error *= one.candidate.error_factor
            longer = max(1, final_epochs[kind] / (job.recipe.epochs or 1)) if len(final_epochs) > 1 else 1
            return error / longer ** ERROR_EXPONENTS[kind], self.outcomes[job.key].macs

        return sorted(complete, key=expected_error)

    def until(self, seconds: float, tasks: Sequence[Task], at_least: int) -> Iterator[Task]:
        """Yield the first few tasks, and then the rest unless so many seconds have passed."""
        deadline = self.clock() + seconds if self.plan.time else math.inf
        for place, task in enumerate(tasks):
            if self.recall(task) is None and (place < at_least or self.clock() < deadline):
                yield task

    def run(self, rung: Rung, tasks: Iterable[Task], total: int, on_end: Listener | None = None) -> None:
        """Run the tasks that have no outcome yet. `tasks` is read only as the executor finds room."""
        self.ledger.serve(self.executor, _Queue(self, rung, iter(tasks), total, on_end))

    def show(self, rung: Rung, title: str, done: float, detail: str = "") -> None:
        """Show where the search stands, with `done` of this rung behind it."""
        total, spent = sum(one.share for one in self.plan.rungs), self.clock() - self.plan.begins
        fraction = 1 - (self.plan.share_after(rung) + (1 - min(1, done)) * rung.share) / total
        left = spent / fraction - spent if fraction > 0.1 else None
        if self.plan.time:
            fraction, left = min(1, self.clock() / self.plan.time), max(0.0, self.plan.time - self.clock())
        self.records.refresh()
        show(Status(title, fraction, left, detail))


class _Queue:
    """Hands a rung's tasks to the executor, and times them."""

    TITLES = {  # noqa: RUF012
        "explore": "Training trials",
        "promote": "Training the best trials longer",
        "finalist": "Retraining the finalists and the baseline",
        "augment": "Checking augmentation",
        "final": "Final training",
    }

    def __init__(self, search: Round, rung: Rung, tasks: Iterator[Task], total: int, on_end: Listener | None) -> None:
        self.search, self.rung, self.tasks, self.total, self.on_end = search, rung, tasks, total, on_end
        self.running: dict[str, Task] = {}
        self.progress: dict[str, float] = {}
        self.timed_until = time.monotonic()

    def take(self) -> tuple[Job, Checkpoint | None] | None:
        search, asked = self.search, time.monotonic()
        task = next((task for task in self.tasks if task.job.key not in self.running and not search.recall(task)), None)
        if not self.running:  # proposing took that time, not training
            self.timed_until += time.monotonic() - asked
        if task is None:
            return None
        self.running[task.job.key] = task
        search.records.note(task.row(None))
        self._show(task)
        return search.ledger.with_parent(task.job), search.ledger.checkpoint(task.job)

    def tell(self, update: Update) -> None:
        search, task = self.search, self.running[update.key]
        search.ledger.record(task.job, update)
        self.progress[update.key] = update.progress
        if outcome := update.outcome:
            self._time(task, outcome)
            del self.running[update.key]
            search.enter(task, outcome)
            if self.on_end:
                self.on_end(task, outcome)
        self._show(task)

    def _time(self, task: Task, outcome: Outcome) -> None:
        """Charge a job with the devices' time since the last one ended, which is right on average if they overlap."""
        search, job, now = self.search, task.job, time.monotonic()
        seconds = (now - self.timed_until) * min(search.executor.devices, len(self.running))
        self.timed_until = now
        # Under an epoch, a job with frozen stages spends its time on filling their cache.
        if search.plan.time and not outcome.error and (outcome.epochs >= 1 or not job.recipe.freeze):
            validated = (job.val_images or len(search.images.val)) * job.validations * c.FORWARD_SHARE
            work = task.candidate.work * (outcome.epochs * len(search.images.train) * effort(job.recipe) + validated)
            search.throughput.add(task.candidate.kind, work, max(seconds - search.job_seconds, seconds / 4))

    def _show(self, task: Task) -> None:
        trial = f"trial {task.candidate.trial}: " if task.phase == "explore" else ""
        best = max((outcome.val_metric for outcome in self.search.outcomes.values()), default=0)
        detail = (
            trial
            + task.job.architecture.label
            + (f", best so far {percent(best)}" if best else "") * (task.phase != "final")
        )
        title = self.TITLES.get(task.phase, task.phase.capitalize())
        self.search.show(self.rung, title, sum(self.progress.values()) / max(1, self.total), detail)
