"""`report`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gatenas.api.inputs import Location
from gatenas.api.records import Written
from gatenas.deploy.card import CARD
from gatenas.files import not_found
from gatenas.reports.layouts.parts import path as path_layout
from gatenas.reports.live import live_view
from gatenas.reports.results import Result
from gatenas.runs.folder import SUMMARY, read_summary

if TYPE_CHECKING:
    from torch import nn


@live_view()
def report(folder: Location, *, thumbnails: bool = True, modules: Sequence[nn.Module] = ()) -> Result[Written]:
    """Write `report.html` for a search (even one still running), a survey, a comparison, an audit or a model.

    Without `thumbnails` the page holds none of your images.
    """
    folder, kinds = Path(folder), ("search", "compare", "survey", "audit")
    if not ((folder / CARD).is_file() or (folder / SUMMARY).is_file()):
        raise not_found(folder, "a run or a model", f"{SUMMARY} and no {CARD}")
    summary: Any = {} if (folder / CARD).is_file() else read_summary(folder, kinds)
    from gatenas.reports.audit_page import audited_images, write_audit_page
    from gatenas.reports.page import write_report
    from gatenas.reports.survey_page import write_survey_page

    match summary.get("kind"):
        case "survey":
            page = write_survey_page(summary)
        case "audit":
            page = write_audit_page(summary, audited_images(summary) if thumbnails else None)
        case _:
            page = write_report(folder, thumbnails=thumbnails, modules=modules)
    return Result({"path": str(page)}, path_layout)
