"""The best of many noisy trials is partly luck, so the leaders and a baseline are trained again on fresh seeds."""

from dataclasses import replace
from statistics import stdev
from typing import Any, TypedDict

from gatenas.errors import GatenasError
from gatenas.runs.summary import FinalistRow
from gatenas.schema import digest
from gatenas.search.baseline import resnet_baseline
from gatenas.search.candidate import Candidate, Entrant, Task
from gatenas.search.planner import Rung
from gatenas.search.round import Round
from gatenas.stats import Margin, margin

SPARE_FINALISTS = 4
"""How many more trials are considered when some prove too slow."""


class _Finalists(TypedDict):
    candidates: list[dict[str, Any]]
    baseline: int | None
    """Its place among them."""


def run(search: Round, rung: Rung, entrants: list[Entrant]) -> list[Entrant]:
    """Return the finalists that may win, the winner first, and note how they compare with the baseline."""
    wanted = search.plan.rungs[search.plan.rungs.index(rung) - 1].survivors
    entry = search.decide("finalists", lambda: _choose(search, entrants, wanted))
    candidates = [Candidate.parse(candidate) for candidate in entry["candidates"]]
    seconds = search.seconds_for(rung)

    def plan() -> list[Task]:
        # However late it is, runs shorter than the trials would be worse evidence than the trials themselves.
        trial_epochs = search.study.tasks()[0].job.recipe.epochs or 0
        epochs = max(trial_epochs, search.epochs_in(seconds, candidates * rung.runs))
        seeds = range(1, rung.runs + 1)
        return [search.short_task("finalist", candidate, epochs, seed) for seed in seeds for candidate in candidates]

    tasks = search.decide_tasks("finalist", plan)

    def run_seeds() -> int:
        search.run(rung, search.until(seconds, tasks, at_least=len(candidates)), len(tasks))
        return sum(task.job.key in search.outcomes for task in tasks) // len(candidates)

    seeds = search.decide("seeds", run_seeds)
    search.run(rung, tasks[: seeds * len(candidates)], len(tasks))  # any whose record has been lost since
    every = [Entrant(one, tuple(tasks[k :: len(candidates)][:seeds])) for k, one in enumerate(candidates)]
    baseline = None if entry["baseline"] is None else every[entry["baseline"]]
    finalists = sorted(search.best_first(every), key=lambda one: not _eligible(search, one.candidate))
    if not (eligible := [one for one in finalists if _eligible(search, one.candidate)]):
        reasons = {search.outcomes[task.job.key].error for task in tasks if task.job.key in search.outcomes}
        raise GatenasError(f"Every finalist failed on a fresh seed: {'; '.join(sorted(filter(None, reasons)))}.")
    search.findings.baseline = baseline.candidate if baseline else None
    search.findings.finalists = [_row(search, one, one is baseline, one is eligible[0]) for one in finalists]
    rival = next((one for one in finalists if one is not baseline), None)
    if rival and baseline and baseline in finalists:
        search.findings.margin = _margin(search, rival, baseline)
    return eligible


def _choose(search: Round, entrants: list[Entrant], wanted: int) -> _Finalists:
    """Return the leading trials and the baseline, each with a measured latency."""
    baseline = _baseline(search, entrants[:wanted])
    baseline = baseline and search.sizer.verified(baseline)

    def name(one: Candidate) -> str:
        """Candidates that share this would train alike, whatever image size noise in timing gave each."""
        recipe = search.config.recipe.changed(**one.recipe)
        return digest(one.architecture.changed(image_size=None).identity, recipe.to_dict())

    own_name = baseline and name(baseline)
    chosen: dict[str, Candidate] = {}
    for entrant in entrants[: wanted + SPARE_FINALISTS]:
        new = len(chosen) < wanted and name(entrant.candidate) not in (own_name, *chosen)
        if new and (candidate := search.sizer.verified(entrant.candidate)) and name(candidate) != own_name:
            chosen[name(candidate)] = candidate
    candidates = list(chosen.values())
    if baseline:
        same = next((one.candidate for one in entrants if name(one.candidate) == own_name), baseline)
        candidates.append(replace(baseline, trial=same.trial, proposed_by=same.proposed_by, favourite=same.favourite))
    if not candidates:
        raise GatenasError("No finalist met --max-latency-ms when it was measured. Raise it, with another --out.")
    return {"candidates": [one.to_dict() for one in candidates], "baseline": len(candidates) - 1 if baseline else None}


def _baseline(search: Round, leaders: list[Entrant]) -> Candidate | None:
    """Return the strongest standard network that fits: a fine-tune if fine-tuning leads, and otherwise a ResNet."""
    spec = leaders[0].candidate.architecture.module_specs[-1]
    if spec.fine_tuned:
        return search.findings.baseline or search.sizer.fit({"trunk": spec.trunk, "pretrained": spec.pretrained})
    # Matched to the costliest leader, so that whichever wins cannot owe its margin to size.
    return resnet_baseline(search.sizer, max(search.outcomes[one.tasks[0].job.key].macs for one in leaders))


def _eligible(search: Round, candidate: Candidate) -> bool:
    """Return False for a baseline that goes against a key that the user set under `architecture:`."""
    keys, pins = candidate.architecture.model_dump(mode="json"), search.config.architecture.given()
    return candidate.trial is not None or all(keys.get(key) == value for key, value in pins.items())


def _margin(search: Round, rival: Entrant, baseline: Entrant) -> Margin:
    """Return the lead over the baseline, allowing for the rival being the best of all trials on these very images."""
    outcomes = ([search.outcomes[task.job.key] for task in one.tasks] for one in (rival, baseline))
    ours, theirs = ([outcome.predictions or outcome.val_metric for outcome in runs] for runs in outcomes)
    job = rival.tasks[0].job
    labels = search.images.val.subset(job.val_images).labels
    return margin(ours, theirs, labels, job.recipe.metric or "accuracy", max(1, len(search.study.trials)))


def _row(search: Round, one: Entrant, is_baseline: bool, is_winner: bool) -> FinalistRow:
    outcomes, job = [search.outcomes[task.job.key] for task in one.tasks], one.tasks[0].job
    values = [outcome.val_metric for outcome in outcomes]
    return FinalistRow(
        label=job.architecture.label,
        architecture=job.architecture.to_dict(),
        baseline=is_baseline,
        winner=is_winner,
        eligible=_eligible(search, one.candidate),
        favourite=one.candidate.favourite,
        error_factor=one.candidate.error_factor,
        fine_tuned=job.architecture.fine_tuned,
        capped=one.candidate.capped,
        values=values,
        mean=search.mean(one),
        std=stdev(values) if len(values) > 1 else 0.0,
        epochs=job.recipe.epochs or 0,
        images=job.val_images or len(search.images.val),
        params=max(outcome.params for outcome in outcomes),
        macs=max(outcome.macs for outcome in outcomes),
        latency_ms=one.candidate.latency_ms,
        jobs=[task.job.key for task in one.tasks],
    )
