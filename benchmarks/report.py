"""How long the report of a large search takes to build, and what it weighs.

    python benchmarks/report.py RUN [--trials 2000] [--out DIR]

RUN is a finished search. Its trials are repeated in a copy, with their costs and scores jittered so that no two
coincide. The first build is timed with the imports that a search would not have made already.
"""

import argparse
import random
import shutil
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from gatenas.files import write_json
from gatenas.hardware import processor
from gatenas.runs.folder import SUMMARY, read_summary
from gatenas.runs.summary import JobRow

PROMOTED_SHARE = 0.25
REPEATS = 3


def multiplied(jobs: list[JobRow], trials: int) -> list[JobRow]:
    """Return so many trials like these, a longer run of a quarter of them, and the later phases as they are."""
    rng = random.Random(0)
    rows = []
    explored = [job for job in jobs if job["phase"] == "explore" and job["state"] == "complete"]
    for trial, job in enumerate(islice(cycle(explored), trials)):
        size = rng.lognormvariate(0, 0.5)
        costs = {
            "params": job["params"] * size,
            "macs": job["macs"] * size,
            "latency_ms": (job["latency_ms"] or 1) * size,
        }
        rows.append(job | costs | {"trial": trial, "val_metric": job["val_metric"] * rng.uniform(0.85, 1)})
    later = [job for job in jobs if job["phase"] not in ("explore", "promote")]
    promoted = rows[: int(trials * PROMOTED_SHARE)]
    return rows + [row | {"phase": "promote", "epochs": 3 * row["epochs"]} for row in promoted] + later


def multiply_run(run: Path, copy: Path, trials: int) -> None:
    """Copy a run, with its summary grown to so many trials."""
    summary = read_summary(run)
    shutil.copytree(run, copy, dirs_exist_ok=True)
    write_json(copy / SUMMARY, summary | {"trials": trials, "jobs": multiplied(summary["jobs"], trials)})


def measure(run: Path, copy: Path, trials: int) -> None:
    """Print the time and size of the report of a multiplied copy of `run`."""
    import gatenas.trainers.finish  # noqa: F401 - a search has torch loaded before it writes its report

    multiply_run(run, copy, trials)
    print(f"{trials:,} trials, on {processor()}")
    for build in range(1, REPEATS + 1):
        began = time.perf_counter()
        from gatenas.reports.page import write_report

        page = write_report(copy)
        print(f"build {build}: {time.perf_counter() - began:.2f} s, {page.stat().st_size / 1e6:.2f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--out", type=Path, help="keep the copy and its report here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(options.run, options.out or Path(scratch), options.trials)


if __name__ == "__main__":
    main()
