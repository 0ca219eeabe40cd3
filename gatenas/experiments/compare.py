"""A comparison: each arm is trained on the same images and seeds, and measured against the first."""

import json
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from gatenas import stats
from gatenas.data.images import Images, Split
from gatenas.deploy.model import Model
from gatenas.deploy.predict import probabilities
from gatenas.errors import GatenasError
from gatenas.files import write_json
from gatenas.progress import Status, say, show
from gatenas.runs.ledger import Ledger
from gatenas.runs.summary import Arm, Scores
from gatenas.text import percent
from gatenas.trainers.finish import to_model
from gatenas.trainers.job import Executor, Job, Outcome, Update

TEST_SCORES, TEST_PREDICTIONS = "tests.json", "test-predictions.json"


@dataclass(frozen=True)
class Run:
    """One arm on one seed."""

    job: Job
    outcome: Outcome
    test_predictions: list[int] | None


def train(jobs: Mapping[str, Sequence[Job]], images: Images, executor: Executor, out: Path) -> dict[str, list[Run]]:
    """Train each arm's jobs and score them on the test images. What `out` already holds is not done again."""
    names = {job.key: name for name, arm in jobs.items() for job in arm}
    progress = dict.fromkeys(names, 0.0)

    def report(job: Job, update: Update) -> None:
        title, outcome = f"{names[job.key]}, seed {job.seed}", update.outcome
        progress[job.key] = 1.0 if outcome else update.progress
        if outcome:
            say(f"{title}: " + (f"failed ({outcome.error})" if outcome.error else percent(outcome.val_metric)))
        show(Status("Comparing", statistics.fmean(progress.values()), detail=title))

    # Seed by seed, so that an interrupted comparison holds whole pairs.
    queue = [arm[k] for k in range(max(map(len, jobs.values()))) for arm in jobs.values() if k < len(arm)]
    outcomes = dict(zip((job.key for job in queue), Ledger(out).run(executor, queue, report), strict=True))
    if all(outcome.error for outcome in outcomes.values()):
        raise GatenasError(f"Every job of the comparison failed. The first: {outcomes[queue[0].key].error}")
    trained = [(job, outcomes[job.key]) for job in queue if not outcomes[job.key].error]
    tests = _test_predictions(trained, images, executor, out)
    return {name: [Run(job, outcomes[job.key], tests.get(job.key)) for job in arm] for name, arm in jobs.items()}


def predict(model: Model, split: Split, executor: Executor) -> list[int]:
    """Return a model's predicted classes, computed on the device that trains or, for a cluster, on one of its kind."""
    device = getattr(executor, "device", None if executor.on_gpu else "cpu")
    return probabilities(model, split, device)[0].argmax(1).tolist()


def _test_predictions(
    trained: list[tuple[Job, Outcome]], images: Images, executor: Executor, out: Path
) -> dict[str, list[int]]:
    """Return each job's test predictions. They are stored, so that no model is scored twice."""
    if (test := images.test) is None:
        return {}
    stored: dict[str, list[int]] = {}
    with suppress(FileNotFoundError, ValueError, TypeError, AttributeError):  # the weights can rebuild a damaged file
        rows = json.loads((out / TEST_PREDICTIONS).read_bytes()).items()
        stored = {key: [*map(int, row)] for key, row in rows if len(row) == len(test)}
    waiting = [(job, outcome) for job, outcome in trained if job.key not in stored]
    for position, (job, outcome) in enumerate(waiting):
        show(Status("Scoring on the test images", position / len(waiting)))
        stored[job.key] = predict(to_model(job, outcome, images, test=False), test, executor)
        write_json(out / TEST_PREDICTIONS, stored)
    scores = {job.key: stats.metric_of(stored[job.key], test.labels, _metric(job)) for job, _ in trained}
    write_json(out / TEST_SCORES, scores)
    return stored


def _metric(job: Job) -> str:
    return job.recipe.metric or "accuracy"


def measure(arms: Mapping[str, Sequence[Run]], images: Images, chosen_among: int = 1) -> list[Arm]:
    """Return each arm's row. `chosen_among` networks competed on the validation images for the later arms' places."""
    reference, comparisons = next(iter(arms.values())), len(arms) - 1
    metric = _metric(reference[0].job)

    def on_val(runs: Sequence[Run]) -> list[stats.Run | None]:
        return [None if run.outcome.error else run.outcome.predictions or run.outcome.val_metric for run in runs]

    def on_test(runs: Sequence[Run]) -> list[stats.Run | None]:
        return [run.test_predictions for run in runs]

    rows: list[Arm] = []
    first_with: dict[bytes, str] = {}
    for name, runs in arms.items():
        job, weights, against = runs[0].job, runs[0].outcome.weights, reference if rows else []
        trained = [run.outcome for run in runs if not run.outcome.error] or [Outcome()]
        twin = first_with.setdefault(weights, name) if weights else name
        rows.append(
            Arm(
                name=name,
                label=job.architecture.label,
                architecture=job.architecture.to_dict(),
                recipe=job.recipe.to_dict(),
                epochs=statistics.fmean(outcome.epochs for outcome in trained) if job.seconds else job.recipe.epochs,
                params=round(statistics.fmean(outcome.params for outcome in trained)),
                macs=round(statistics.fmean(outcome.macs for outcome in trained)),
                seconds=statistics.fmean(outcome.seconds for outcome in trained),
                val=_scores(on_val(runs), on_val(against), images.val, metric, comparisons * chosen_among),
                test=_scores(on_test(runs), on_test(against), images.test, metric, comparisons)
                if images.test
                else None,
                same_weights_as=None if twin == name else twin,
                failed=[run.outcome.error for run in runs if run.outcome.error],
                curves=[run.outcome.curve for run in runs],
            )
        )
    return rows


def _scores(
    ours: list[stats.Run | None], theirs: list[stats.Run | None], split: Split, metric: str, candidates: int
) -> Scores:
    """Summarise an arm's runs, with their margin over `theirs` on the seeds that both finished."""
    values = [None if run is None else stats.metric_of(run, split.labels, metric) for run in ours]
    known = [value for value in values if value is not None]
    mean, std = statistics.fmean(known) if known else None, statistics.stdev(known) if known[1:] else None
    scores = Scores(values=values, mean=mean, std=std, difference=None, low=None, high=None, detectable=None)
    if pairs := [(a, b) for a, b in zip(ours, theirs, strict=False) if a is not None and b is not None]:
        margin = stats.margin([a for a, _ in pairs], [b for _, b in pairs], split.labels, metric, candidates)
        scores.update(asdict(margin) | {"detectable": (margin.high - margin.low) / 2})  # type: ignore[typeddict-item]
    return scores
