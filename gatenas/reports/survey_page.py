"""A survey's `report.html`."""

from pathlib import Path

from gatenas.reports.glossary import glossary
from gatenas.reports.layouts.survey import KEY_NAMES, conditions, findings, verdict_of
from gatenas.reports.templating import write_page
from gatenas.runs.summary import SurveySummary


def write_survey_page(summary: SurveySummary) -> Path:
    """Write the page into the survey's folder, and return its path."""
    effects = [{**row, "difference": row["effect"], "verdict": verdict_of(row)} for row in summary["effects"]]
    content = {
        "heading": f"Survey on {summary['data']['name']}",
        "sentence": findings(summary),
        "conditions": conditions(summary),
        "summary": summary,
        "effects": effects,
        "names": KEY_NAMES,
        "glossary": glossary((row["label"] for row in summary["jobs"]), summary["data"]["shape"]),
        "reach": max(abs(end or 0) for row in summary["effects"] for end in (row["low"], row["high"])),
    }
    return write_page(Path(summary["path"]), "survey.html", content)
