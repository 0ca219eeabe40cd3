"""Renders the HTML templates, with users' text escaped."""

import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from gatenas import files, text
from gatenas.reports.costs import milliseconds
from gatenas.runs.folder import REPORT

_CONTENTS = "<!-- contents -->"
_OPENING = (
    '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n<meta name="generator" content="gatenas">'
)


def points(difference: float) -> str:
    """Write a difference of -0.0123 as `−1.23`. No two accuracies are over 100 points apart."""
    return f"{100 * max(-1, min(1, difference)):+.2f}".replace("-", "−")


def _render(template: str, content: dict[str, Any]) -> str:
    """Return a page from `reports/templates`, with a link to each of its sections."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gatenas.reports"),
        autoescape=True,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    writers = (text.count, text.duration, text.percent, text.plural, milliseconds, points)
    templates.filters |= {writer.__name__: writer for writer in writers} | {"thousands": "{:,}".format}
    page = templates.get_template(template).render(content)
    sections = re.findall(r'<section id="([\w-]+)"[^>]*>\s*<h2>([^<]*)', page)
    return page.replace(_CONTENTS, "".join(f'<a href="#{name}">{title.strip()}</a>' for name, title in sections), 1)


def write_page(folder: Path, template: str, content: dict[str, Any]) -> Path:
    """Write a folder's `report.html`, unless a page that gatenas did not write is there, and return its path."""
    page = _render(template, content)
    files.ensure_ours(folder / REPORT, "", _is_report)
    files.write(folder / REPORT, page)
    return folder / REPORT


def _is_report(path: Path) -> bool:
    """Return whether a file is one of our pages, even cut short. Those of format 1 are known by their title."""
    start = path.read_bytes()[:4000].decode(errors="replace")
    return _OPENING.startswith(start[: len(_OPENING)]) or " · gatenas</title>" in start


def _printable(value: Any) -> Any:
    is_raw = isinstance(value, str) and not isinstance(value, Markup)
    return text.printable(value) if is_raw and not value.isprintable() else value
