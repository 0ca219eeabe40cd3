"""`search --survey`: short trials of equal size in a balanced design, to measure what each value is worth."""

import itertools
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from gatenas.config import Config
from gatenas.data.description import describe
from gatenas.data.images import Images
from gatenas.errors import GatenasError
from gatenas.experiments.design import Design, Point, resized
from gatenas.files import csv_text, write, write_json
from gatenas.progress import Status, say, show
from gatenas.records import Settings
from gatenas.runs.claims import FORMAT, claim
from gatenas.runs.folder import SUMMARY, TRIALS
from gatenas.runs.ledger import Ledger, run_jobs
from gatenas.runs.summary import Budget, SurveyPlan, SurveySummary, SurveyTrial
from gatenas.search.default_space import users_space
from gatenas.space.choices import Space, split_keys
from gatenas.space.cost import Cost, cost_of
from gatenas.space.plugins import BLOCKS, BUILT_IN
from gatenas.space.recipe import Recipe
from gatenas.space.spec import Architecture
from gatenas.text import count, duration, percent, plural
from gatenas.trainers.defaults import resolve
from gatenas.trainers.job import Checkpoint, Executor, Job, Outcome, Update

PLAN = "plan.json"
DEFAULT_SECONDS = 180.0
PLANNED_TRIALS = 32
"""A time budget is divided among this many, which leaves 24 if the device turns out a quarter slower."""
MOST_TRIALS = 2000
PILOT_STEPS = 8
CLOSING_SECONDS = 3.0
"""Kept back for the summary and the report."""
REFRESH_SECONDS = 5.0
COST_NAMES = {"params": "parameters", "macs": "MACs"}


@dataclass(frozen=True)
class _Defaults:
    space: Settings
    max_image_size: int
    val_images: int
    trial_images: int
    """How many training images a trial sees when no time budget decides."""


_SMALL = {"width": 12, "depth": 1, "groups": [2, 4], "structure": ["A", "B"], "modules": [1, 2, 3]}
_LARGE = _SMALL | {"width": 32, "depth": 2, "groups": [2, 4, 8], "modules": [1, 2, 3, 4]}
ON_CPU = _Defaults(_SMALL, max_image_size=64, val_images=2000, trial_images=10_000)
ON_GPU = _Defaults(_LARGE, max_image_size=128, val_images=10_000, trial_images=250_000)


def survey(
    config: Config,
    images: Images,
    executor: Executor,
    out: Path,
    started: float,
    on_finish: Callable[[SurveySummary], object],
) -> SurveySummary:
    """Run the survey in `out`, or resume it, and return its summary. `started` is by `time.monotonic()`."""
    with claim(out, "survey", identity(config, images)):
        earlier = _read(out / SUMMARY)
        options = config.search
        seconds = options.time or (None if options.trials else DEFAULT_SECONDS)
        budget = Budget(trials=options.trials, time=seconds)
        origin = started - earlier.get("seconds", 0.0)
        plan = cast(SurveyPlan, _read(out / PLAN) or earlier.get("plan", {}))
        if plan.keys() != SurveyPlan.__required_keys__:
            plan = _plan(config, images, executor, seconds and origin + seconds)
        trials = _Trials(plan, images, config.seed)
        trials.job(len(trials.design.terms))  # these cover every value, so a block that cannot be built is refused now
        write_json(out / PLAN, plan)
        facts = {"format": FORMAT, "kind": "survey", "path": str(out), "seed": config.seed, "budget": budget}
        facts |= {"hardware": executor.hardware, "data": describe(images), "plan": plan}
        queue = _Queue(trials, out, facts, origin, earlier.get("trials", 0))
        if earlier.get("state") == "finished" and not _grew(budget, earlier):
            say(f"The survey in {out} is finished. Raise --trials or --time to extend it.")
            queue.limit, facts["budget"] = earlier["trials"], earlier["budget"]
            queue.origin = time.monotonic() - earlier["seconds"]
        else:
            queue.limit = max(queue.at_least, budget["trials"] or MOST_TRIALS)
            queue.deadline = budget["time"] and origin + budget["time"] - CLOSING_SECONDS
            size = f" at {count(plan['size'])} {COST_NAMES[plan['equal']]}" if plan["equal"] else ""
            length = duration(budget["time"]) if budget["time"] else plural(queue.limit, "trial")
            say(
                f"Surveying {', '.join(trials.design.factors)}{size}, {plural(plan['recipe']['epochs'], 'epoch')} a "
                f"trial. Budget: {length}, on {executor.hardware}."
            )
        try:
            queue.ledger.serve(executor, queue)
        except BaseException:
            queue.write("running")
            raise
        if all(outcome.error for outcome in queue.outcomes.values()):
            raise GatenasError(f"Every trial of the survey failed. The first: {queue.outcomes[0].error}")
        summary = queue.write("finished")
        on_finish(summary)
        return summary


def identity(config: Config, images: Images) -> dict[str, Any]:
    """Return the settings that a survey's folder is tied to."""
    space = _space(config, images, ON_CPU)
    return {
        "data": images.fingerprint,
        "seed": config.seed,
        "space": users_space(config).to_dict(),
        "scratch": config.search.scratch,
        "limits": _size_limit(config),
        "plugins": {name: BLOCKS[name].version for name in space.values("attention") if name in BLOCKS},
    }


def _read(path: Path) -> dict[str, Any]:
    """Return a file's JSON object. Both files can be made again, so a damaged one counts as missing."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _grew(budget: Budget, earlier: dict[str, Any]) -> bool:
    more_trials = (budget["trials"] or 0) > max(earlier["trials"], earlier["budget"]["trials"] or 0)
    return more_trials or (budget["time"] or 0) > (earlier["budget"]["time"] or earlier["seconds"])


def _size_limit(config: Config) -> dict[str, int]:
    """Return the size that the user asked for, by `params` or by `macs`."""
    return {key: size for key in ("params", "macs") if (size := getattr(config.search, f"max_{key}"))}


def _space(config: Config, images: Images, defaults: _Defaults) -> Space:
    blocks = [*(level for level in BUILT_IN if level != "vea"), *sorted(BLOCKS)]
    space = {"trunk": "resnet", "attention": blocks, "sparsity": 0, **defaults.space}
    if min(images.shape[1:]) > defaults.max_image_size:
        space["image_size"] = defaults.max_image_size
    return Space.parse(space) | users_space(config) | Space({"pretrained": (False,)} if config.search.scratch else {})


def _plan(config: Config, images: Images, executor: Executor, deadline: float | None) -> SurveyPlan:
    """Choose the trials' size, and then the length at which enough of them fit the time."""
    defaults = ON_GPU if executor.on_gpu else ON_CPU
    space, limit = _space(config, images, defaults), _size_limit(config)
    design = Design(space)
    keys, recipe_keys = split_keys(design.points[0])
    reference = Architecture.parse(keys | {"attention": "none", "modules": 1})
    resizable = not {"width", "widths"} & design.factors.keys() and all(
        Architecture(trunk=trunk).from_scratch for trunk in space.values("trunk")
    )
    if limit and not resizable:
        raise GatenasError(
            "This survey cannot meet a size, since it has a pretrained trunk or varies width. Leave out the limit."
        )
    cost = cost_of(reference, images.shape, len(images.classes))
    equal, size = next(iter(limit.items()), ("params", cost.params))

    def plan_at(epochs: float, val_images: int = defaults.val_images, **pinned: Any) -> SurveyPlan:
        recipe = Recipe.parse(recipe_keys | pinned | {"epochs": epochs})
        recipe = resolve(recipe, reference, images, executor.on_gpu)
        held = equal if resizable else None
        return SurveyPlan(space=space.to_dict(), recipe=recipe.to_dict(), val_images=val_images, equal=held, size=size)

    def epochs_for(seen: float) -> float:
        usual = resolve(Recipe(), reference, images, executor.on_gpu).epochs or 1
        return float(f"{min(usual, seen / len(images.train)):.2g}")

    untimed = plan_at(epochs_for(defaults.trial_images))
    if given := recipe_keys.get("epochs"):
        return plan_at(given)
    if not deadline:
        return untimed

    show(Status("Timing the device", 0.0))
    batch, wanted = untimed["recipe"]["batch_size"], max(config.search.trials or 0, PLANNED_TRIALS)
    pilot = _Trials(plan_at(PILOT_STEPS * batch / len(images.train), batch, batch_size=batch), images, config.seed)
    sample = sorted(range(min(wanted, PLANNED_TRIALS)), key=lambda number: pilot.cost(number).work)
    timed = [sample[len(sample) * sixth // 6] for sixth in (1, 3, 5)]
    outcomes = run_jobs(executor, [pilot.job(number) for number in timed])
    paces = [(outcome.pace, number) for outcome, number in zip(outcomes, timed, strict=True) if outcome.pace]
    if not paces:
        return untimed
    mean_work = sum(pilot.cost(number).work for number in sample) / len(sample)
    seconds_per_image = mean_work * sum(pace for pace, _ in paces) / sum(pilot.cost(n).work for _, n in paces) / batch
    setup = min(outcome.seconds - outcome.step_seconds for outcome in outcomes if outcome.pace)
    # Jobs that share a device slow each other, so only whole devices count.
    seconds = (deadline - CLOSING_SECONDS - time.monotonic()) * executor.devices / wanted - setup
    validation = min(len(images.val), defaults.val_images) / 3  # a forward pass is a third of a step
    affordable = max(PILOT_STEPS * batch, seconds / seconds_per_image - validation)
    return plan_at(epochs_for(affordable))


class _Trials:
    """The jobs of a plan, by trial number."""

    def __init__(self, plan: SurveyPlan, images: Images, seed: int) -> None:
        self.plan, self.images, self.seed = plan, images, seed
        self.design = Design(Space.parse(plan["space"]))
        self.points: list[Point] = []
        self._jobs: list[Job] = []
        self._sequence = self.design.sequence()

    def _cost(self, spec: Architecture) -> Cost:
        return cost_of(spec, self.images.shape, len(self.images.classes))

    def cost(self, number: int) -> Cost:
        return self._cost(self.job(number).architecture)

    def job(self, number: int) -> Job:
        for point in itertools.islice(self._sequence, max(0, number + 1 - len(self._jobs))):
            keys, recipe_keys = split_keys(point)
            if equal := self.plan["equal"]:
                spec = resized(keys, self.plan["size"], lambda spec: getattr(self._cost(spec), equal))
            else:
                spec = Architecture.parse(keys)
            recipe = Recipe.parse(self.plan["recipe"] | recipe_keys | {"epochs": self.plan["recipe"]["epochs"]})
            # A seed each, so that the trials' errors are independent.
            self._jobs.append(Job(spec, recipe, self.seed + len(self._jobs), val_images=self.plan["val_images"]))
            self.points.append(point)
        return self._jobs[number]


class _Queue:
    """Hands out the trials in order until the budget ends, and keeps the folder's files current."""

    def __init__(self, trials: _Trials, out: Path, facts: dict[str, Any], origin: float, at_least: int) -> None:
        self.trials, self.out, self.facts, self.origin = trials, out, facts, origin
        self.ledger = Ledger(out)
        self.at_least, self.limit = max(1, at_least), MOST_TRIALS
        self.deadline: float | None = None
        self.outcomes: dict[int, Outcome] = {}
        self.numbers: dict[str, int] = {}
        self.written = 0.0

    def take(self) -> tuple[Job, Checkpoint | None] | None:
        while (number := len(self.numbers)) < self.limit:
            job = self.trials.job(number)
            self.ledger.clear_failure(job)
            outcome = self.ledger.outcome(job)
            if not outcome and number >= self.at_least and not self._worth_starting(number):
                self.limit = number
                break
            self.numbers[job.key] = number
            if not outcome:
                return job, self.ledger.checkpoint(job)
            self.outcomes[number] = outcome
        return None

    def _worth_starting(self, number: int) -> bool:
        """Whether a trial would end in time, at the rate so far. None is if the first round's all failed."""
        complete = [done for done, outcome in self.outcomes.items() if not outcome.error]
        if not complete and len(self.outcomes) > len(self.trials.design.terms):
            return False
        work = sum(self.trials.cost(done).work for done in complete)
        rate = sum(self.outcomes[done].seconds for done in complete) / work if work else 0.0
        return not self.deadline or time.monotonic() + rate * self.trials.cost(number).work <= self.deadline

    def tell(self, update: Update) -> None:
        job, now = self.trials.job(number := self.numbers[update.key]), time.monotonic()
        self.ledger.record(job, update)
        if outcome := update.outcome:
            self.outcomes[number] = outcome
            result = f"failed ({outcome.error})" if outcome.error else percent(outcome.val_metric)
            say(f"Trial {number}, {job.architecture.label}: {result}")
            if now >= self.written + REFRESH_SECONDS:
                self.write("running")
        spent = (now - self.origin) / (self.deadline - self.origin) if self.deadline else 0.0
        left = max(0.0, self.deadline - now) if self.deadline else None
        show(Status("Surveying", min(1, max(spent, len(self.outcomes) / self.limit)), left, job.architecture.label))

    def _row(self, number: int) -> SurveyTrial:
        job, outcome, cost = self.trials.job(number), self.outcomes[number], self.trials.cost(number)
        return SurveyTrial(
            trial=number,
            job=job.key,
            phase="survey",
            state="failed" if outcome.error else "complete",
            reason=outcome.error,
            label=job.architecture.label,
            values={
                key: value for key, value in self.trials.points[number].items() if key in self.trials.design.factors
            },
            architecture=job.architecture.to_dict(),
            epochs=job.recipe.epochs,
            seed=job.seed,
            params=cost.params,
            macs=cost.macs,
            val_accuracy=None if outcome.error else outcome.val_accuracy,
            val_metric=None if outcome.error else outcome.val_metric,
            seconds=round(outcome.seconds, 3),
        )

    def write(self, state: str) -> SurveySummary:
        """Write `summary.json` and `trials.csv`, and return the summary."""
        plan, design = self.trials.plan, self.trials.design
        rows = [self._row(number) for number in sorted(self.outcomes)]
        complete = [row["trial"] for row in rows if row["state"] == "complete"]
        labels = self.trials.images.val.subset(plan["val_images"]).labels
        points, runs = [self.trials.points[n] for n in complete], [self.outcomes[n].predictions for n in complete]
        summary = self.facts | {
            "state": state,
            "metric": plan["recipe"]["metric"],
            "trials": len(rows),
            "epochs": plan["recipe"]["epochs"],
            "val_images": len(labels),
            "seconds": round(time.monotonic() - self.origin, 2),
            "effects": design.effects(points, runs, labels, plan["recipe"]["metric"]),
            "jobs": rows,
        }
        write_json(self.out / SUMMARY, summary)
        columns = [name for name in SurveyTrial.__annotations__ if name not in ("values", "architecture")]
        table = csv_text([*columns, *design.factors], (row["values"] | dict(row) for row in rows))
        try:
            write(self.out / TRIALS, table)
        except PermissionError:
            say(f"{self.out / TRIALS} is open in another program, so it was not updated.")
        self.written = time.monotonic()
        return cast(SurveySummary, summary)
