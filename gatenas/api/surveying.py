"""`run_search(survey=True)`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from gatenas.api import inputs
from gatenas.api.inputs import Location
from gatenas.config import Config
from gatenas.errors import GatenasError
from gatenas.reports.layouts.survey import survey as survey_layout
from gatenas.reports.results import Result
from gatenas.runs.summary import SurveySummary

if TYPE_CHECKING:
    from gatenas.data.loading import Data

OPTIONS = ("trials", "time", "max_params", "max_macs", "scratch")


def run_survey(
    data: Data,
    settings: Config,
    latency_command: str | Sequence[str] | None,
    hardware: tuple[str | None, str | None, str | None, int | None],
    out: Location | None,
    started: float,
) -> Result[SurveySummary]:
    """Survey into `out`, or else `results/<name>-survey`. `hardware` is device, backend, address and GPUs."""
    options = settings.search.given() | {"latency_command": latency_command}
    if unused := [key for key, value in options.items() if value and key not in OPTIONS]:
        raise GatenasError(
            f"A survey takes no --{unused[0].replace('_', '-')}: it trains a fixed design at one size, "
            "which --max-params or --max-macs can set."
        )
    if settings.search.max_params and settings.search.max_macs:
        raise GatenasError("A survey holds one size equal. Give --max-params or --max-macs, but not both.")
    inputs.refuse_early(out, "survey")
    from gatenas.data.loading import data_name, load
    from gatenas.data.parallel import importing_meanwhile

    folder = inputs.RESULTS / f"{data_name(data, settings.data)}-survey" if out is None else Path(out)
    with importing_meanwhile("gatenas.experiments.survey"):
        images = load(data, settings.data)
    from gatenas.experiments.survey import survey
    from gatenas.reports.survey_page import write_survey_page

    with closing(inputs.make_executor(images, *hardware)) as executor:
        summary = survey(settings, images, executor, folder, started, write_survey_page)
    return Result(summary, survey_layout)
