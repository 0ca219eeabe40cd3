"""Keeps a search's `summary.json` and `trials.csv` current, at a cost that stays a small share of the search."""

import time
from collections.abc import Callable
from pathlib import Path

from gatenas.files import csv_text, write, write_json
from gatenas.progress import say
from gatenas.runs.folder import SUMMARY, TRIALS, module_count, ranked
from gatenas.runs.summary import JobRow, ScreenRow, SearchSummary
from gatenas.space.spec import SEARCHED

LEADERS = 10
QUIET_RATIO = 40
"""After writing, the files are left alone this many times as long as that took."""
STALE_SECONDS = 2.0
"""How often they are rewritten only to note the time spent."""
FIRST_COLUMNS = ("trial", "job", "phase", "state", "epochs", "seed")
FIGURES = ("modules_kept", "params", "macs", "latency_ms", "val_accuracy", "val_metric", "seconds", "reason")

Wording = Callable[[SearchSummary], SearchSummary]
"""Returns a summary with its sentences added."""


class Records:
    """The summary as it stands. `facts` is all of it, but for what follows from the jobs and the clock."""

    def __init__(self, run: Path, clock: Callable[[], float], facts: SearchSummary, wording: Wording) -> None:
        self.run, self.clock, self.facts, self.wording = run, clock, facts, wording
        self.rows: dict[str, JobRow] = {}
        self._changed = self._warned = False
        self._written = self._quiet_until = 0.0

    def note(self, row: JobRow) -> None:
        """Hear that a job has started or ended."""
        self.rows[row["job"]] = row
        self._changed = True

    def summary(self) -> SearchSummary:
        """Return the whole summary, as JSON data."""
        jobs = list(self.rows.values())
        order = ranked(jobs, self.facts["finalists"])
        summary: SearchSummary = {
            **self.facts,
            "trials": sum(row["phase"] == "explore" for row in jobs),
            "screened": len(self.facts["screen"]),
            "seconds": round(self.clock(), 2),
            "leaderboard": order[:LEADERS],
            "gated": next((row for row in order if module_count(row) > 1), None),
            "jobs": jobs,
        }
        return self.wording(summary)

    def refresh(self) -> None:
        """Write the files if that is due."""
        now = time.monotonic()
        if now >= self._quiet_until and (self._changed or now >= self._written + STALE_SECONDS):
            self.write()

    def write(self) -> SearchSummary:
        """Write the files now, and return the summary."""
        began = time.monotonic()
        summary = self.summary()
        self._write_trials([*summary["screen"], *summary["jobs"]])
        write_json(self.run / SUMMARY, summary)
        self._changed, self._written = False, time.monotonic()
        self._quiet_until = self._written + QUIET_RATIO * (self._written - began)
        return summary

    def _write_trials(self, rows: list[JobRow | ScreenRow]) -> None:
        settings = [row["architecture"] | row.get("recipe", {}) | {"modules": module_count(row)} for row in rows]  # type: ignore[operator]
        keys = dict.fromkeys((*SEARCHED, *(key for one in settings for key in one if key != "layout")))
        columns = (*FIRST_COLUMNS, *keys, *FIGURES, "proposed_by", "label")
        try:
            write(
                self.run / TRIALS, csv_text(columns, ({**one, **row} for one, row in zip(settings, rows, strict=True)))
            )
        except PermissionError:  # Windows lets nothing replace a file that a spreadsheet has open
            if not self._warned:
                say(f"{self.run / TRIALS} cannot be updated while another program has it open. The search continues.")
            self._warned = True
