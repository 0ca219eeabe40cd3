"""The winner goes on from its weights, with all the time that is left."""

from gatenas.errors import GatenasError
from gatenas.progress import say
from gatenas.search.candidate import Entrant, Task
from gatenas.search.constants import CPU_RATE, MARGIN_SHARE
from gatenas.search.planner import Rung
from gatenas.search.preparation import closing_seconds
from gatenas.search.round import Round
from gatenas.text import duration, percent, plural
from gatenas.trainers.defaults import augmented
from gatenas.trainers.schedule import effort

SEED = 100
"""Apart from the seeds of the trials and the finalists."""
MOST_EPOCHS, MOST_UNTIMED_EPOCHS = 100_000, 300
VALIDATIONS = 4
COLLAPSE = 0.05
"""A fall in the validation metric of this much, and of three standard errors, is not noise."""
LEAST_SHARE = 0.08
"""Of `--time`, which the final training gets however late it starts."""


def run(search: Round, rung: Rung, entrants: list[Entrant]) -> list[Entrant]:
    """Train the winner or, should that fail, the next finalist. Return the one that was trained."""
    error, failed = None, []
    for place, winner in enumerate(entrants):
        (task,) = search.decide_tasks(f"final {place}", lambda: [_plan(search, winner)])  # noqa: B023
        job = task.job
        if search.recall(task) is None:
            length = duration(job.seconds) if job.seconds else plural(job.recipe.epochs or 0, "epoch")
            say(f"Training {job.architecture.label} for {length}.")
            search.run(rung, [task], total=1)
        if not (error := search.outcomes[job.key].error):
            for row in search.findings.finalists:
                row["winner"] = row["jobs"][0] == winner.tasks[0].job.key
            search.findings.finalists.sort(key=lambda row: not row["winner"])
            return [Entrant(task.candidate, (_better_of(search, winner, task),))]
        say(f"The final training of {job.architecture.label} failed: {error}.")
        failed.append(job)
    for job in failed:  # so that the same command tries again
        search.ledger.clear_failure(job)
    raise GatenasError(f"The final training failed for every finalist, the last with: {error}.")


def _better_of(search: Round, winner: Entrant, final: Task) -> Task:
    """Return the final training or, if that left the network clearly worse, the finalist run that it went on from."""
    earlier = winner.tasks[0]
    before, after = (search.outcomes[task.job.key].val_metric for task in (earlier, final))
    if after >= before - max(COLLAPSE, 3 * search.standard_error(winner)) or not search.has_weights(earlier):
        return final
    say(
        f"Kept the short run's model: the final training lowered the validation score from {percent(before)} to "
        f"{percent(after)}. Try a lower --set recipe.lr, with another --out."
    )
    return earlier


def affordable_epochs(search: Round, winner: Entrant) -> float:
    """Return how long the final training can be."""
    candidate, seconds = winner.candidate, _seconds_left(search, winner)
    plan = search.plan
    work = (seconds or plan.rung("final").share * plan.span) * search.throughput.rate(candidate.kind)
    epochs = work / (candidate.work * len(search.images.train))
    epochs /= effort(search.recipe(candidate, min(epochs, MOST_EPOCHS)))
    return float(f"{min(epochs, MOST_EPOCHS if seconds else MOST_UNTIMED_EPOCHS):.3g}")


def _seconds_left(search: Round, winner: Entrant) -> float | None:
    if not (time := search.plan.time):
        return None
    cost = search.sizer.cost(winner.candidate.largest)
    cpu_rate: float | None = search.throughput.rate(winner.candidate.kind)
    if search.executor.on_gpu:  # the head of a Ray cluster may have no GPU to score on
        cpu_rate = CPU_RATE if search.device.type == "cpu" else None
    closing = closing_seconds(cost, search.images, cpu_rate, search.sizer.limits.int8)
    return max(LEAST_SHARE * time, (1 - MARGIN_SHARE) * time - search.clock() - closing)


def _plan(search: Round, winner: Entrant) -> Task:
    epochs, seconds = affordable_epochs(search, winner), _seconds_left(search, winner)
    if (given := search.given_epochs) and (seconds is None or given <= epochs):
        epochs, seconds = given, None
    elif given:
        say(f"The time left allows about {epochs:g} of the {plural(given, 'epoch')} that the recipe asks for.")
    candidate, allowed = winner.candidate, {kind: one["on"] for kind, one in search.findings.augmentation.items()}
    recipe = augmented(search.recipe(candidate, epochs), candidate.architecture, **allowed)
    validations = max(1, min(VALIDATIONS, int(epochs / 4)))
    return search.task("final", candidate, recipe, SEED, seconds=seconds, validations=validations)
