"""Reads a run folder, also while its search goes on. It needs neither torch nor Optuna."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, overload

from gatenas.errors import GatenasError
from gatenas.files import not_found
from gatenas.records import Settings
from gatenas.runs.claims import FORMAT
from gatenas.runs.summary import FinalistRow, JobRow, ScreenRow, SearchSummary
from gatenas.schema import digest
from gatenas.space.choices import GATE_KEYS
from gatenas.space.spec import Architecture

SUMMARY, TRIALS, STUDY, CONFIG, BEST = "summary.json", "trials.csv", "study.db", "config.yaml", "best"
REPORT = "report.html"
PRUNING_KEYS = ("sparsity", "keep")


@overload
def read_summary(run: str | Path) -> SearchSummary: ...
@overload
def read_summary(run: str | Path, kinds: tuple[str, ...]) -> Any: ...
def read_summary(run: str | Path, kinds: tuple[str, ...] = ("search",)) -> Any:
    """Return what a search, or a run of one of these kinds, has found so far."""
    path = Path(run) / SUMMARY
    if not path.is_file():
        raise not_found(Path(run), "the output folder of a gatenas command", SUMMARY)
    try:
        summary = json.loads(path.read_bytes())
        version, kind = int(summary["format"]), summary["kind"]
    except (ValueError, KeyError, TypeError):
        raise GatenasError(f"{path} is damaged. Run the command that wrote it again, to rebuild it.") from None
    if version > FORMAT:
        raise GatenasError(f"{run} has run format {version}, and this gatenas reads {FORMAT}. Upgrade gatenas.")
    if kind not in kinds:
        raise GatenasError(f"{run} holds the results of `{kind}`, not of a search.")
    if summary.get("best"):  # the folder may have moved, or be seen from elsewhere
        summary["best"]["path"] = str(Path(run) / BEST)
    return summary | {"path": str(run)}


def ranked(jobs: list[JobRow], finalists: list[FinalistRow]) -> list[JobRow]:
    """Return one complete job for each candidate, best first.

    Only jobs of one length can be compared. So the finalists lead, each with its mean, then come those
    that were promoted, and then the other trials.
    """
    complete = {row["job"]: row for row in jobs if row["state"] == "complete"}
    rows = [
        _mean_of([complete[job] for job in one["jobs"]])
        for one in finalists
        if all(job in complete for job in one["jobs"])  # the files of an earlier round's may have been deleted
    ]
    trials = [row for row in complete.values() if row["phase"] in ("explore", "promote")]
    rows += sorted(trials, key=lambda row: (row["phase"] != "promote", -(row["val_metric"] or 0), row["macs"]))
    best: dict[int | None, JobRow] = {}
    for row in rows:
        best.setdefault(row["trial"], row)
    return list(best.values())


def _mean_of(seeds: list[JobRow]) -> JobRow:
    return seeds[0] | {
        "val_metric": fmean(row["val_metric"] or 0 for row in seeds),
        "val_accuracy": fmean(row["val_accuracy"] or 0 for row in seeds),
    }


def pareto(trials: Iterable[Mapping[str, Any]], cost: str) -> list[Mapping[str, Any]]:
    """Return, cheapest first, the trials that nothing as cheap equals. They must be of one length."""
    front: list[Mapping[str, Any]] = []
    for trial in sorted(trials, key=lambda trial: (trial[cost], -trial["val_metric"])):
        if not front or trial["val_metric"] > front[-1]["val_metric"]:
            front.append(trial)
    return front


def top_configs(run: str | Path, n: int) -> list[Settings]:
    """Return up to `n` distinct configs, best first: each a pruned architecture, with the final training's recipe.

    After the finalists of a search with no limit comes the rest of its front of accuracy against MACs.
    """
    summary = read_summary(run)
    rows = ranked(summary["jobs"], summary["finalists"])
    if not any(summary["limits"].values()):
        trials = (row for row in summary["jobs"] if row["phase"] == "explore" and row["state"] == "complete")
        leaders, on_front = len(summary["finalists"]), {row["trial"] for row in pareto(trials, "macs")}
        rows[leaders:] = sorted(rows[leaders:], key=lambda row: row["trial"] not in on_front)
    final = summary["final"]
    if final:
        rows[0] = next(row for row in summary["jobs"] if row["job"] == final["job"])
    if not rows:
        raise GatenasError(f"No trial in {run} has finished yet.")
    configs: dict[str, Settings] = {}
    for row in rows:
        architecture = _pruned(row)
        recipe = row["recipe"]
        if final:  # its rate and batch suit only networks of its own kind
            alike = outline(architecture).from_library == outline(rows[0]["architecture"]).from_library
            recipe = (final["recipe"] if alike else final["shared"]) | recipe
        recipe = {key: value for key, value in recipe.items() if key not in PRUNING_KEYS}
        searched = {key: value for key, value in row["recipe"].items() if key not in GATE_KEYS}
        configs.setdefault(digest(architecture, searched), {"architecture": architecture, "recipe": recipe})
    return list(configs.values())[:n]


def module_count(row: JobRow | ScreenRow | FinalistRow) -> int:
    """Return how many modules a job began with."""
    modules = row["architecture"]["modules"]
    return len(modules) if isinstance(modules, list) else modules


def _pruned(row: JobRow) -> Settings:
    """Return the keys of the modules that a job kept. They stay unparsed, since a block's plugin may not be loaded."""
    keys = row["architecture"]
    if not isinstance(keys["modules"], list):
        return keys | {"modules": row["modules_kept"]}
    strongest = sorted(range(module_count(row)), key=lambda module: -row["scores"][module])[: row["modules_kept"]]
    return keys | {"modules": [keys["modules"][module] for module in sorted(strongest)]}


def outline(keys: Settings) -> Architecture:
    """Return the first trunk of a stored architecture, with no blocks, since a block's plugin may not be loaded."""
    first = keys if "trunk" in keys else keys["modules"][0]
    return Architecture(trunk=first["trunk"], pretrained=first.get("pretrained", True))
