"""Trials: short training runs, each with a complete schedule. At least every other one is Optuna's proposal."""

from collections.abc import Iterator
from dataclasses import replace

import safetensors.torch

from gatenas.deploy.model import pack
from gatenas.errors import GatenasError
from gatenas.progress import say
from gatenas.schema import digest
from gatenas.search.candidate import Candidate, Entrant, Task
from gatenas.search.constants import TWO_TRIALS_SECONDS
from gatenas.search.planner import Rung
from gatenas.search.proposals import Proposer
from gatenas.search.round import Round
from gatenas.text import count, percent, plural
from gatenas.trainers.job import Outcome

ALIKE_FAILURES = 4
"""If this many trials fail for one reason before any succeeds, so would the rest."""
OVERRUN = 1.3
"""A trial is cut short once it takes this many times its share of the time that is left."""
GRACE = 1.15
"""No trial starts that would end after this multiple of the rung's time."""


def run(search: Round, rung: Rung, entrants: list[Entrant]) -> list[Entrant]:
    """Run trials until their number or their time is reached. Return all that completed, this round or before."""
    study, plan = search.study, search.plan
    tasks = study.tasks()
    for number, task in enumerate(tasks):
        if outcome := search.recall(task):
            study.end(number, outcome)
    unfinished = [task for task in tasks if task.job.key not in search.outcomes]
    earlier = search.decide("earlier trials", lambda: len(tasks))
    wanted = rung.runs + (0 if plan.asked_trials or not plan.round else earlier)

    def ranked() -> list[Entrant]:
        return search.best_first(Entrant(task.candidate, (task,)) for task in tasks)

    def new_tasks() -> Iterator[Task]:
        yield from unfinished
        screened, config = [one.candidate for one in entrants], search.config
        proposer = Proposer(plan, study, search.sizer, config.search.sampler, config.seed, screened)
        began, seconds = search.clock(), search.seconds_for(rung)
        # The third trial sets a network from scratch against the pretrained ones, which on photos it seldom beats.
        hurried = search.images.are_photos and plan.span < TWO_TRIALS_SECONDS
        fewest = 4 if screened and not hurried else 2
        while (number := len(tasks)) < wanted:
            fixed = sum(task.candidate.proposed_by == "prior" for task in tasks)
            spent = search.clock() - began
            late = plan.time and spent * (1 + 1 / max(1, number - earlier)) >= GRACE * seconds
            if late and number >= fewest and (2 * fixed <= number or config.search.sampler == "grid"):
                if plan.asked_trials:
                    say(f"Stopping after {number} of {wanted} trials, to stay within --time.")
                return
            fine_tune = all(one.candidate.architecture.fine_tuned for one in ranked()[:1]) if screened else False
            fixed_turn = 2 * fixed <= number and (not number or number + 1 < wanted)
            if (proposal := proposer.propose(fixed_turn, fine_tune)) is None:
                say(f"Stopping after {plural(number, 'trial')}: no other network in the search space fits the limits.")
                return
            candidate = _with_a_head_for_each_module(search, search.sizer.timed(proposal[1]))
            # Trials are equally long, in every round, so that they can be ranked together.
            epochs = tasks[0].job.recipe.epochs if tasks else search.epochs_in(seconds, [candidate] * wanted)
            fair = max((seconds - search.clock() + began) / (wanted - number), seconds / (wanted - earlier) / 2)
            limit = search.time_limit(OVERRUN * fair * (wanted - earlier), wanted - earlier) if number else None
            tasks.append(
                search.short_task("explore", replace(candidate, trial=number), epochs or 0, 0, max_seconds=limit)
            )
            study.begin(proposal[0], tasks[-1])
            yield tasks[-1]

    def ended(task: Task, outcome: Outcome) -> None:
        assert task.candidate.trial is not None
        study.end(task.candidate.trial, outcome)
        say(f"Trial {task.candidate.trial}, {task.job.architecture.label}: {_result(task, outcome)}")
        if len(search.outcomes) == ALIKE_FAILURES and len({one.error for one in search.outcomes.values()}) == 1:
            _refuse_if_all_failed(search, tasks)

    def run_trials() -> int:
        search.run(rung, new_tasks(), wanted - len(tasks) + len(unfinished), ended)
        _refuse_if_all_failed(search, tasks)
        return len(tasks)

    search.decide("trials", run_trials)
    return ranked()


def _with_a_head_for_each_module(search: Round, candidate: Candidate) -> Candidate:
    """Return the candidate with its probe's head copied to every module, if it repeats one screened network."""
    spec = candidate.architecture
    if not candidate.parent or spec.modules == 1 or spec.modules_differ:
        return candidate
    head = safetensors.torch.load(search.ledger.weights(candidate.parent) or pack({}))
    heads = {name.replace(".0.", f".{k}.", 1): one for k in range(spec.modules) for name, one in head.items()}
    search.ledger.store_weights(parent := digest(candidate.parent, spec.modules), pack(heads))
    return replace(candidate, parent=parent)


def _result(task: Task, outcome: Outcome) -> str:
    if outcome.error:
        return f"failed ({outcome.error})."
    modules = task.job.architecture.modules
    kept = f", {len(outcome.kept)} of {modules} modules kept" if modules > 1 else ""
    return f"{percent(outcome.val_metric)} with {count(outcome.params)} parameters{kept}."


def _refuse_if_all_failed(search: Round, tasks: list[Task]) -> None:
    errors = [search.outcomes[task.job.key].error for task in tasks if task.job.key in search.outcomes]
    if not errors:
        raise GatenasError("Nothing in the search space fits the limits. Raise them, or widen the space.")
    if all(errors):
        raise GatenasError(
            f"Every trial failed ({len(errors)} of them). The last error: {errors[-1]}. "
            "Fix the cause, and search again with another --out."
        )
