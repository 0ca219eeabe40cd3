"""Leads a search through its rungs. It alone decides, and it alone writes the run folder."""

import shlex
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

from gatenas.accel.device import gpu_count, pick_device
from gatenas.config import Config, SearchOptions
from gatenas.data.description import describe
from gatenas.data.images import Images
from gatenas.data.loading import FROM_PYTHON
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.latency_command import LatencyCommand
from gatenas.errors import GatenasError
from gatenas.files import write_yaml
from gatenas.progress import say
from gatenas.runs import folder
from gatenas.runs.claims import FORMAT, check_folder, claim
from gatenas.runs.ledger import Ledger
from gatenas.runs.records import Records, Wording
from gatenas.runs.summary import SearchSummary
from gatenas.search import results
from gatenas.search.budget import Clock, Throughput
from gatenas.search.candidate import Entrant, Task
from gatenas.search.constants import CPU_RATE, REFERENCE_NETWORK
from gatenas.search.default_space import users_space
from gatenas.search.plan import Plan
from gatenas.search.preparation import make_plan
from gatenas.search.round import Round
from gatenas.search.sizing import Sizer
from gatenas.search.study import Study, quiet_optuna
from gatenas.space.choices import Space
from gatenas.space.limits import Limits
from gatenas.space.plugins import BLOCKS
from gatenas.trainers.defaults import resolve
from gatenas.trainers.job import Executor


@dataclass(frozen=True)
class Reporter:
    """How a search is put into words."""

    wording: Wording
    write_page: Callable[[Path], object]
    """Called last, within the budget."""


def search(
    config: Config,
    images: Images,
    executor: Executor,
    out: Path,
    started: float,
    reporter: Reporter,
    latency_command: LatencyCommand | None = None,
) -> SearchSummary:
    """Search, or go on with the search in `out`, and return its summary.

    `started` is `time.monotonic()` at the start of the command.
    """
    options = config.search
    limits = Limits.parse({key: getattr(options, key) for key in Limits.model_fields})
    identity = {
        "data": images.fingerprint,
        "seed": config.seed,
        "space": users_space(config).to_dict(),
        "limits": dict(limits),
        "plugins": _plugins(config),
        "scratch": options.scratch,
        "early_exit": options.early_exit,
        "latency_command": latency_command.identity if latency_command else False,
    }
    check_folder(out, "search", identity)
    if options.early_exit and not (limits.max_macs or limits.max_latency_ms):
        raise GatenasError("--early-exit needs a limit on the mean cost of an image: --max-macs or --max-latency-ms.")
    meter = CostMeter(limits, latency_command)
    sizer = Sizer(images.shape, len(images.classes), meter, executor.on_gpu, options.early_exit)
    # A new search is planned before its folder exists, so that a refusal leaves nothing behind.
    begun = (out / folder.STUDY).exists() or (out / folder.SUMMARY).exists()
    first = None if begun else make_plan(config, images, executor, sizer, Clock(started))
    with claim(out, "search", identity), quiet_optuna(), closing(Study(out, bool(limits))) as study:
        if latency_command:
            latency_command.remember_in(out)
        earlier = _earlier_summary(out, study)
        clock = Clock(started, earlier.get("seconds", 0.0))
        plan = Plan.parse(study.decisions["plan"]) if "plan" in study.decisions else None
        finished = plan and earlier.get("state") == "finished" and not _grew(options, plan, earlier)
        if finished and "jobs" in earlier and _is_whole(out, earlier):
            say(f"The search in {out} is finished. Raise --trials or --time to extend it.")
            if b"</html>" not in _contents(out / folder.REPORT):
                reporter.write_page(out)
            return reporter.wording(earlier)
        if plan and (finished or (plan.asked_trials, plan.time) == (options.trials, options.time)):
            say(f"Resuming the search in {out}.")
        else:
            plan = first if first and not plan else make_plan(config, images, executor, sizer, clock, plan)
        facts = _empty_summary(config, images, executor, out, plan, sizer)
        facts |= _only(earlier, "screen", *results.FINDINGS)
        records = Records(out, clock, facts, reporter.wording)
        this_round = _resume(config, images, executor, plan, sizer, study, records, clock)
        budget = records.write()["budget"]  # before the plan, or a kill here would leave the new round looking finished
        study.store("plan", plan.to_dict())
        _write_config(config, images, out)
        say(f"Budget: {budget['words']}, on {executor.hardware}.")
        try:
            _run_round(this_round, out / folder.BEST)
            facts["state"] = "finished"
            records.write()
            reporter.write_page(out)
        finally:
            summary = records.write()
        study.store("outcome", _only(summary, "state", "seconds", "trials", *results.FINDINGS))
        return summary


def _run_round(search: Round, best: Path) -> None:
    facts, entrants = search.records.facts, list[Entrant]()
    for rung in search.plan.rungs:
        entrants = import_module(f"gatenas.search.rungs.{rung.name}").run(search, rung, entrants)
        if not facts["best"]:
            results.record_finalists(search)
    task = entrants[0].tasks[0]
    earlier = next((one for one in _stored_tasks(search) if one.job.key == _final_job(facts)), None)
    if earlier and earlier != task and (search.metric(earlier) or 0) > (search.metric(task) or 0):
        say("Kept the earlier model: the new one scored lower on validation images.")
        if not results.holds_model(best, earlier.job.key):
            facts["best"] = results.save_best(search, earlier, best).summary()
    else:
        results.record_winner(search, task, results.save_best(search, task, best))


def _final_job(summary: SearchSummary) -> str | None:
    return summary["final"]["job"] if summary["final"] else None


def _only(summary: Any, *keys: str) -> SearchSummary:
    """Return those of the keys that a summary has."""
    return cast(SearchSummary, {key: summary[key] for key in keys if key in summary})


def _earlier_summary(out: Path, study: Study) -> SearchSummary:
    """Return the summary or, if that is lost, as much of it as the study holds."""
    with suppress(GatenasError):
        return folder.read_summary(out)
    return study.decisions.get("outcome", {}) | {"state": "running"}


def _is_whole(out: Path, summary: SearchSummary) -> bool:
    """Return whether the results are there. A file that was cut short lacks its last entry."""
    last_entries = {folder.TRIALS: summary["jobs"][-1]["job"], folder.CONFIG: "recipe:"}
    written = all(entry.encode() in _contents(out / name) for name, entry in last_entries.items())
    return written and results.holds_model(out / folder.BEST, _final_job(summary))


def _contents(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _resume(
    config: Config,
    images: Images,
    executor: Executor,
    plan: Plan,
    sizer: Sizer,
    study: Study,
    records: Records,
    clock: Clock,
) -> Round:
    """Return the round, with every job that has already ended on record."""
    sizer = replace(sizer, scratch_cap=plan.scratch_cap, pretrained_cap=plan.pretrained_cap)
    sizer.ms_per_work |= plan.ms_per_work
    # Ray's workers have devices of their own, and this process may see none.
    device = getattr(executor, "device", None) or pick_device("cuda" if executor.on_gpu and gpu_count() else "cpu")
    ledger, throughput = Ledger(records.run), Throughput(plan.rate)
    if executor.on_gpu and device.type == "cpu":  # a GPU's prices for a MobileNet are about ten times a CPU's
        throughput.timed["screen"] = 10 * CPU_RATE, 1.0
    search = Round(config, images, executor, device, plan, sizer, study, ledger, records, clock, throughput)
    for task in _stored_tasks(search):
        search.recall(task)
    return search


def _stored_tasks(search: Round) -> list[Task]:
    decisions = search.study.decisions.items()
    later = [Task.parse(task) for name, tasks in decisions if name.endswith(" tasks") for task in tasks]
    order = {rung.name: place for place, rung in enumerate(search.plan.rungs)}
    return search.study.tasks() + sorted(later, key=lambda task: order.get(task.phase, 0))


def _grew(options: SearchOptions, plan: Plan, summary: SearchSummary) -> bool:
    more_trials = (options.trials or 0) > max(plan.asked_trials or 0, summary["trials"])
    return more_trials or (options.time or 0) > (plan.time or summary["seconds"])


def _plugins(config: Config) -> dict[str, str]:
    """Return the version of each of the user's blocks that the search may try."""
    return {name: BLOCKS[name].version for name in BLOCKS if name in users_space(config).values("attention")}


def _empty_summary(
    config: Config, images: Images, executor: Executor, out: Path, plan: Plan, sizer: Sizer
) -> SearchSummary:
    command = ["gatenas", "search", "--config", str(out / folder.CONFIG), "--out", str(out)]
    command += ["--plugin", "FILE"] * bool(_plugins(config))
    command += ["--latency-command", "CMD"] * bool(sizer.meter.latency_command)
    trials = plan.asked_trials if plan.time else plan.rung("explore").runs
    epochs = next(iter(Space.parse(plan.space).values("epochs")), None)
    shares = {rung.name: round(rung.share, 3) for rung in plan.rungs}
    return {
        "format": FORMAT,
        "kind": "search",
        "state": "running",
        "path": str(out),
        "command": shlex.join(command),
        "seed": config.seed,
        "hardware": executor.hardware,
        "versions": {name: version(name) for name in ("gatenas", "torch", "optuna")},
        "data": describe(images),
        "metric": resolve(config.recipe, REFERENCE_NETWORK, images, executor.on_gpu).metric or "accuracy",
        "limits": dict(sizer.limits),
        "budget": {"trials": trials, "time": plan.time, "epochs": epochs, "shares": shares},
        "latency": sizer.meter.describe_latency(),
        "seconds": 0.0,
        "trials": 0,
        "screened": 0,
        "screen": [],
        "jobs": [],
        "leaderboard": [],
        "gated": None,
        "finalists": [],
        "margin": None,
        "baseline": None,
        "final": None,
        "best": None,
        "pruning": None,
        "removed": None,
        "pretrained": None,
        "augmentation": {"flip": False, "crop": False, "checks": {}},
    }


def _write_config(config: Config, images: Images, out: Path) -> None:
    sections = {
        "data": {"source": FROM_PYTHON} | images.options.to_dict(),
        "seed": config.seed,
        "search": config.search.given(),
        "space": Space.parse(config.space).to_dict(),
        "architecture": config.architecture.given(),
        "recipe": config.recipe.given(),
    }
    write_yaml(out / folder.CONFIG, sections, "The settings of this search. `gatenas search --config` runs it again.")
