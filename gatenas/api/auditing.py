"""`audit`."""

from __future__ import annotations

from time import monotonic
from typing import TYPE_CHECKING, cast

from gatenas.accel.eager import eager_mode
from gatenas.api import inputs
from gatenas.api.inputs import Location
from gatenas.config import ConfigSource, Overrides, gather
from gatenas.files import ensure_ours, output, write_json
from gatenas.reports.layouts.audit import CSV, findings_table
from gatenas.reports.layouts.audit import audit as audit_layout
from gatenas.reports.live import live_view
from gatenas.reports.results import Result
from gatenas.runs.claims import FORMAT, claim
from gatenas.runs.folder import SUMMARY

if TYPE_CHECKING:
    from gatenas.data.loading import Data
    from gatenas.experiments.audit import AuditSummary


@live_view()
def audit(
    data: Data = None,
    *,
    scratch: bool = False,
    thumbnails: bool = True,
    config: ConfigSource = None,
    overrides: Overrides = (),
    device: str | None = None,
    eager: bool = False,
    out: Location | None = None,
) -> Result[AuditSummary]:
    """Find copies across splits, pictures under two labels, likely wrong labels and outliers. The data is not changed.

    It writes `audit.csv` and `report.html` into `out`. With `scratch`, or offline, it uses a weaker model.
    """
    started = monotonic()
    settings = gather(None, config, overrides, {"search.scratch": scratch or None})
    inputs.refuse_early(out, "audit")
    from gatenas.data.description import describe
    from gatenas.data.loading import load
    from gatenas.data.parallel import importing_meanwhile

    with importing_meanwhile("gatenas.experiments.audit", *[] if settings.search.scratch else ["timm"]):
        images = load(data, settings.data)
    from gatenas.accel.device import pick_device
    from gatenas.experiments.audit import audit as examine
    from gatenas.reports.audit_page import write_audit_page

    chosen = pick_device(device)
    identity = {"source": images.options.source}  # and not its contents, so that corrected data is audited in place
    folder = inputs.output_folder(out, f"{images.name}-audit", "audit", identity)
    with eager_mode(eager), claim(folder, "audit", identity):
        ensure_ours(folder / CSV)
        facts = {"format": FORMAT, "kind": "audit", "path": str(folder), "data": describe(images)}
        findings = examine(images, settings, chosen)
        summary = cast("AuditSummary", {**facts, **findings, "seconds": round(monotonic() - started, 2)})
        with output(folder / CSV, text=True) as file:
            file.write(findings_table(summary).text("csv"))
        write_json(folder / SUMMARY, summary)
        write_audit_page(summary, images if thumbnails else None)
    return Result(summary, audit_layout)
