"""`run_search`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from gatenas.accel.eager import eager_mode
from gatenas.api import inputs
from gatenas.api.inputs import Location
from gatenas.api.surveying import run_survey
from gatenas.config import ConfigSource, Overrides, gather
from gatenas.reports.layouts.search import search as search_layout
from gatenas.reports.layouts.search import with_sentences
from gatenas.reports.live import live_view
from gatenas.reports.results import Result

if TYPE_CHECKING:
    from gatenas.data.loading import Data
    from gatenas.runs.summary import SearchSummary, SurveySummary


@live_view()
def run_search(
    data: Data = None,
    *,
    trials: int | None = None,
    time: float | str | None = None,
    max_params: int | str | None = None,
    max_macs: int | str | None = None,
    max_latency_ms: float | None = None,
    max_size: int | str | None = None,
    max_ram: int | str | None = None,
    int8: bool = False,
    latency_command: str | Sequence[str] | None = None,
    early_exit: bool = False,
    scratch: bool = False,
    survey: bool = False,
    sampler: str | None = None,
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
) -> Result[SearchSummary] | Result[SurveySummary]:
    """Search for the best network that fits the limits, then train, prune and export it to `out/best`.

    `time` (seconds, or as in "8m") covers the whole call. The same call again resumes, or extends a grown budget.
    A `survey` makes no model: it measures the effect of attention level, groups, structure and modules.
    """
    started = monotonic()
    options = {"trials": trials, "time": time, "sampler": sampler}
    options |= {"max_params": max_params, "max_macs": max_macs, "max_latency_ms": max_latency_ms}
    options |= {"max_size": max_size, "max_ram": max_ram}
    options |= {"int8": int8 or None, "early_exit": early_exit or None, "scratch": scratch or None}
    flags = {f"search.{key}": value for key, value in options.items()} | {"recipe.metric": metric, "seed": seed}
    settings = gather(None, config, overrides, flags)
    if survey:
        with eager_mode(eager):
            return run_survey(data, settings, latency_command, (device, backend, address, gpus), out, started)
    inputs.refuse_early(out, "search")
    from gatenas.data.loading import data_name, load
    from gatenas.data.parallel import importing_meanwhile
    from gatenas.deploy.latency_command import LatencyCommand

    folder = inputs.RESULTS / data_name(data, settings.data) if out is None else Path(out)
    command = LatencyCommand(latency_command) if latency_command else None
    with importing_meanwhile("gatenas.search.coordinator", *[] if settings.search.scratch else ["timm"]):
        images = load(data, inputs.options_for_run(folder, settings.data))
    from gatenas.reports.page import write_report
    from gatenas.search.coordinator import Reporter, search

    reporter = Reporter(with_sentences, partial(write_report, images=images))
    with eager_mode(eager), closing(inputs.make_executor(images, device, backend, address, gpus)) as executor:
        return Result(search(settings, images, executor, folder, started, reporter, command), search_layout)
