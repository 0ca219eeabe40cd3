"""`compare RUN`: a search's baseline gets the training that its winner had, and the two meet on the test images."""

from dataclasses import replace
from pathlib import Path

from gatenas.data.images import Images
from gatenas.deploy.model import load
from gatenas.errors import GatenasError
from gatenas.experiments.compare import Run, measure, predict, train
from gatenas.progress import say
from gatenas.runs.folder import BEST
from gatenas.runs.ledger import Ledger
from gatenas.runs.summary import Arm, Baseline, FinalTraining, JobRow, SearchSummary
from gatenas.space.cost import cost_of
from gatenas.space.recipe import Recipe
from gatenas.space.spec import Architecture
from gatenas.stats import metric_of
from gatenas.text import duration, plural
from gatenas.trainers.defaults import augmented, economical, resolve
from gatenas.trainers.job import Executor, Job, Outcome, whole_job


def _final(search: SearchSummary) -> FinalTraining:
    if not (search["best"] and search["final"]):
        raise GatenasError(f"The search in {search['path']} has no model yet. To finish it: {search['command']}")
    return search["final"]


def baseline_of(search: SearchSummary) -> Baseline:
    """Return a finished search's baseline."""
    _final(search)
    if baseline := search.get("baseline"):
        return baseline
    for row in search["finalists"]:
        if row["baseline"]:  # run format 1 has only this
            return Baseline(architecture=row["architecture"], recipe={}, parent=None)
    raise GatenasError(
        f"The search in {search['path']} has no baseline, since no plain network met its settings. "
        f"Choose one: gatenas compare DATA --arch PRESET --arch {Path(search['path'], BEST)}"
    )


def rematch(
    search: SearchSummary, images: Images, executor: Executor, out: Path, seeds: int, epochs: float | None
) -> list[Arm]:
    """Return the baseline's row and the winner's. The winner's first seed is the model that the search delivered."""
    delivered = _delivered(search, images, executor)
    baseline = _baseline_job(search, delivered, images, executor, epochs)
    length = duration(baseline.seconds) if baseline.seconds else plural(baseline.recipe.epochs or 0, "epoch")
    say(f"Training the baseline, {baseline.architecture.label}, for {length}, on {executor.hardware}.")
    numbers = range(delivered.job.seed, delivered.job.seed + seeds)
    jobs = {
        "baseline": [replace(baseline, seed=seed) for seed in numbers],
        "winner": [replace(_final_job(search), seed=seed) for seed in numbers[1:]],
    }
    runs = train(jobs, images, executor, out)
    runs["winner"].insert(0, delivered)
    return measure(runs, images, chosen_among=max(1, search["trials"]))


def _lineage(search: SearchSummary) -> list[JobRow]:
    """Return the winner's final training, and the trials whose weights it went on from."""
    rows, key, found = {row["job"]: row for row in search["jobs"]}, _final(search)["job"], []
    while row := rows.pop(key, None):
        found.append(row)
        key = row.get("parent") or ""
    return found


def _delivered(search: SearchSummary, images: Images, executor: Executor) -> Run:
    model = load(Path(search["path"], BEST))
    card, predictions = model.card, predict(model, images.val, executor)
    outcome = Outcome(
        seconds=sum(row["seconds"] or 0 for row in _lineage(search)),
        val_metric=metric_of(predictions, images.val.labels, card.recipe.metric or "accuracy"),
        params=card.metrics["params"],
        macs=card.metrics["macs"],
        curve=card.history.get("curve", []),
        predictions=predictions,
    )
    test = predict(model, images.test, executor) if images.test else None
    return Run(Job(card.architecture, card.recipe, card.seed), outcome, test)


def _baseline_job(search: SearchSummary, winner: Run, images: Images, executor: Executor, epochs: float | None) -> Job:
    """Return a job of all the winner's seconds or, on other hardware, of its computation. `epochs` overrides both."""
    baseline, final, seconds = baseline_of(search), _final(search), None
    spec = Architecture.parse(baseline["architecture"])
    if epochs is None:
        ours, theirs = (cost_of(one, images.shape, len(images.classes)) for one in (spec, winner.job.architecture))
        trained = (winner.job.recipe.epochs or 1) + sum(row["epochs"] for row in _lineage(search)[1:])
        epochs = float(f"{trained * theirs.work / ours.work:.3g}")
        if executor.hardware == search["hardware"]:
            seconds = winner.outcome.seconds
        else:
            say(f"The search ran on {search['hardware']}, so the baseline gets equal computation and not equal time.")
    given = {key: value for key, value in final["shared"].items() if key != "flip"} | baseline["recipe"]
    recipe = Recipe.parse(given | {"epochs": epochs, "metric": search["metric"]})
    recipe = economical(resolve(recipe, spec, images, executor.on_gpu), spec, images, executor.on_gpu)
    used = search["augmentation"]
    allowed = {"flip": used["flip"], "crop": used["crop"]} | {k: one["on"] for k, one in used.get("checks", {}).items()}
    job = replace(whole_job(spec, augmented(recipe, spec, **allowed), 0), seconds=seconds)
    # A pretrained baseline starts from its linear probe, as the winner did.
    if (parent := baseline["parent"]) and (head := Ledger(Path(search["path"])).weights(parent)):
        return replace(job, parent=parent, parent_weights=head)
    if parent:
        say(f"{search['path']} no longer holds the baseline's linear probe, so its head starts untrained.")
    return job


def _final_job(search: SearchSummary) -> Job:
    """Return the job that trained the winner, with the weights that it started from."""
    ledger, key = Ledger(Path(search["path"])), _final(search)["job"]
    if not (stored := ledger.stored(key)):
        raise GatenasError(f"{ledger.folder / key}.json is missing or damaged, and more seeds need it. Use --seeds 1.")
    return ledger.with_parent(Job.parse(stored[0]))
