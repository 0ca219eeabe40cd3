"""`compare`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, cast

from gatenas.accel.eager import eager_mode
from gatenas.api import inputs
from gatenas.api.inputs import Location
from gatenas.config import ArchSource, Config, ConfigSource, Overrides
from gatenas.deploy.card import CARD
from gatenas.errors import GatenasError
from gatenas.experiments.arms import make_arms, shared_recipes
from gatenas.files import write_json
from gatenas.progress import say
from gatenas.reports.layouts.comparison import comparison as comparison_layout
from gatenas.reports.layouts.comparison import with_sentences
from gatenas.reports.live import live_view
from gatenas.reports.results import Result
from gatenas.runs.claims import FORMAT, MARKER, claim
from gatenas.runs.folder import BEST, SUMMARY, read_summary
from gatenas.text import plural

if TYPE_CHECKING:
    from gatenas.data.images import Images
    from gatenas.data.loading import Data
    from gatenas.runs.summary import Arm, ComparisonSummary, SearchSummary
    from gatenas.trainers.job import Executor


@live_view()
def compare(
    data: Data = None,
    arch: Sequence[ArchSource] | ArchSource = (),
    *,
    vary: str | None = None,
    seeds: int | None = None,
    run: Location | None = None,
    epochs: float | None = None,
    metric: str | None = None,
    backend: str | None = None,
    address: str | None = None,
    gpus: int | None = None,
    config: ConfigSource = None,
    overrides: Overrides = (),
    seed: int | None = None,
    device: str | None = None,
    eager: bool = False,
    out: Location | None = None,
) -> Result[ComparisonSummary]:
    """Train several architectures under one recipe, split and set of seeds, and measure each against the first.

    `vary`, as in "architecture.groups=2,4,8", makes the arms from one key. `seeds` is 3 by default.

    Given a search's folder in place of the data, it trains that search's baseline for as long as its winner, on one
    seed by default. If the search's images have moved or came from Python, give them as `data` and the folder as `run`.

    The same call again resumes.
    """
    if seeds is not None and seeds < 1:
        raise GatenasError(f"--seeds must be at least 1 (got {seeds}).")
    inputs.refuse_early(out, "compare")
    if (
        run is None
        and isinstance(data, str | os.PathLike)
        and any(Path(data, name).is_file() for name in (MARKER, CARD))
    ):
        run, data = data, None
    if run is None:
        archs = list(arch) if isinstance(arch, list | tuple) else [arch]
        flags = {"recipe.epochs": epochs, "recipe.metric": metric, "seed": seed}
        plan = _between_arms(make_arms(archs, vary, config, overrides, flags), data, seeds or 3, out)
    elif Path(run, CARD).is_file():
        raise GatenasError(
            f"{run} is a model, not a search. Make it an arm: gatenas compare DATA --arch {run} --arch PRESET"
        )
    elif arch or vary or metric or config or overrides or seed is not None:
        raise GatenasError(
            f"{run} sets its own networks and recipe, so it takes no --arch, --vary, --metric, --config, --set or "
            f"--seed. To try others, give the data: gatenas compare DATA --arch {Path(run, BEST)} --arch PRESET"
        )
    else:
        plan = _against_baseline(read_summary(Path(run)), data, seeds or 1, epochs)
    from gatenas.data.description import describe
    from gatenas.reports.page import write_report

    images, began = plan.images, monotonic()
    identity = {"data": images.fingerprint}
    folder = inputs.output_folder(out, plan.name, "compare", identity)
    with (
        eager_mode(eager),
        closing(inputs.make_executor(images, device, backend, address, gpus)) as executor,
        claim(folder, "compare", identity),
    ):
        arms = plan.train(executor, folder)
        facts: dict[str, Any] = {
            "format": FORMAT,
            "kind": "compare",
            "path": str(folder),
            "run": run and os.fspath(run),
        }
        facts |= {"metric": arms[0]["recipe"]["metric"], "seeds": list(plan.seeds), "hardware": executor.hardware}
        facts |= {"data": describe(images), "seconds": monotonic() - began, "arms": arms}
        summary = with_sentences(cast("ComparisonSummary", facts))
        write_json(folder / SUMMARY, summary)
        write_report(folder, images=images)
    return Result(summary, comparison_layout)


@dataclass(frozen=True)
class _Plan:
    name: str
    images: Images
    seeds: range
    train: Callable[[Executor, Path], list[Arm]]


def _between_arms(arms: dict[str, Config], data: Data, seeds: int, out: Location | None) -> _Plan:
    from gatenas.data.loading import load
    from gatenas.experiments.compare import measure, train
    from gatenas.trainers.job import whole_job

    first = next(iter(arms.values()))
    images, numbers = (
        load(data, inputs.options_for_run(Path(out) if out else None, first.data)),
        range(first.seed, first.seed + seeds),
    )

    def train_arms(executor: Executor, folder: Path) -> list[Arm]:
        recipes = shared_recipes(arms, images, executor.on_gpu)
        jobs = {name: [whole_job(arms[name].architecture, recipes[name], seed) for seed in numbers] for name in arms}
        say(f"Comparing {plural(len(arms), 'arm')} on {plural(seeds, 'seed')}, on {executor.hardware}.")
        return measure(train(jobs, images, executor, folder), images)

    return _Plan(f"{images.name}-compare", images, numbers, train_arms)


def _against_baseline(search: SearchSummary, data: Data, seeds: int, epochs: float | None) -> _Plan:
    from gatenas.deploy.provenance import own_images
    from gatenas.experiments.rematch import baseline_of, rematch

    baseline_of(search)
    card = inputs.read_card(Path(search["path"], BEST))
    images, name = own_images(card, data), f"{Path(search['path']).resolve().name}-baseline"
    numbers = range(card.seed, card.seed + seeds)
    return _Plan(name, images, numbers, lambda executor, out: rematch(search, images, executor, out, seeds, epochs))
