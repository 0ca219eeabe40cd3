"""A folder's record of jobs, so that the same command goes on where it stopped and no job runs twice."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import safetensors

from gatenas.errors import GatenasError
from gatenas.files import write, write_json
from gatenas.progress import say
from gatenas.records import Settings
from gatenas.runs.crashes import CrashGuard
from gatenas.trainers.job import Checkpoint, Executor, Job, Outcome, Queue, Update

Listener = Callable[[Job, Update], None]


class Ledger:
    """Outcomes, weights and checkpoints under `folder/jobs`, by job. A damaged file counts as missing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "jobs"
        self._damaged: set[Path] = set()

    def _path(self, key: str, suffix: str) -> Path:
        return self.folder / f"{key}.{suffix}"

    def _report_damage(self, path: Path) -> None:
        if path not in self._damaged:
            self._damaged.add(path)
            say(f"{path} is damaged, so its work is done again.")

    def _tensors(self, path: Path) -> bytes | None:
        """Return the contents of a safetensors file if it is whole."""
        if not path.is_file():
            return None
        try:
            with safetensors.safe_open(path, "numpy"):  # checks the header against the file's length
                return path.read_bytes()
        except safetensors.SafetensorError:
            self._report_damage(path)
            return None

    def outcome(self, job: Job) -> Outcome | None:
        """Return a finished job's outcome, unless the job needs weights that are no longer here."""
        if not (record := self._path(job.key, "json")).is_file():
            return None
        try:
            outcome = Outcome(**json.loads(record.read_bytes())["outcome"])
        except (ValueError, KeyError, TypeError):
            self._report_damage(record)
            return None
        outcome.weights = self.weights(job.key)
        return None if job.keep_weights and not (outcome.weights or outcome.error) else outcome

    def stored(self, key: str) -> tuple[Settings, Outcome] | None:
        """Return a job's settings and its outcome without weights, unless the file is lost or damaged."""
        try:
            record = json.loads(self._path(key, "json").read_bytes())
            return record["job"], Outcome(**record["outcome"])
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def checkpoint(self, job: Job) -> Checkpoint | None:
        """Return an unfinished job's last checkpoint."""
        return self._tensors(self._path(job.key, "checkpoint"))

    def weights(self, key: str) -> bytes | None:
        """Return the weights stored under a key."""
        return self._tensors(self._path(key, "safetensors"))

    def store_weights(self, key: str, weights: bytes) -> None:
        """Store weights, in the safetensors format, for jobs that name `key` as their parent."""
        write(self._path(key, "safetensors"), weights)

    def with_parent(self, job: Job) -> Job:
        """Return the job with its parent's weights filled in."""
        if job.parent is None or job.parent_weights is not None:
            return job
        return replace(job, parent_weights=self.parent_weights(job.parent))

    def parent_weights(self, key: str) -> bytes:
        """Return the weights stored under a key, which cannot be done without."""
        if (weights := self.weights(key)) is None:
            raise GatenasError(
                f"{self._path(key, 'safetensors')} is missing or damaged, and a job starts from those weights. "
                "Restore it, or choose another --out."
            )
        return weights

    def record(self, job: Job, update: Update) -> None:
        """Store whatever an update brings."""
        if update.outcome:
            if update.outcome.weights:
                self.store_weights(job.key, update.outcome.weights)
            outcome = asdict(update.outcome) | {"weights": None}
            write_json(self._path(job.key, "json"), {"job": job.to_dict(), "outcome": outcome})
            if not update.outcome.error:
                self._path(job.key, "checkpoint").unlink(missing_ok=True)
        elif update.checkpoint:
            write(self._path(job.key, "checkpoint"), update.checkpoint)

    def clear_failure(self, job: Job) -> None:
        """Forget that a job failed, so that it is tried again from its checkpoint. The cause may have passed."""
        if (outcome := self.outcome(job)) and outcome.error:
            self._path(job.key, "json").unlink()

    def serve(self, executor: Executor, queue: Queue) -> None:
        """`executor.run(queue)`, except that a job which has killed this process again and again fails."""
        with CrashGuard(queue, self.folder) as guard:
            executor.run(guard)

    def run(self, executor: Executor, jobs: Sequence[Job], on_update: Listener | None = None) -> list[Outcome]:
        """Return every job's outcome, running those that have none or that failed."""
        for job in jobs:
            self.clear_failure(job)
        return run_jobs(executor, jobs, on_update, self)


class _FixedQueue:
    def __init__(self, jobs: Sequence[Job], on_update: Listener | None, ledger: Ledger | None) -> None:
        self.jobs, self.on_update, self.ledger = {job.key: job for job in jobs}, on_update, ledger
        self.outcomes = {job.key: outcome for job in jobs if ledger and (outcome := ledger.outcome(job))}
        self.pending = iter([job for key, job in self.jobs.items() if key not in self.outcomes])

    def take(self) -> tuple[Job, Checkpoint | None] | None:
        if (job := next(self.pending, None)) is None:
            return None
        return (self.ledger.with_parent(job), self.ledger.checkpoint(job)) if self.ledger else (job, None)

    def tell(self, update: Update) -> None:
        job = self.jobs[update.key]
        if self.ledger:
            self.ledger.record(job, update)
        if update.outcome:
            self.outcomes[job.key] = update.outcome
        if self.on_update:
            self.on_update(job, update)


def run_jobs(
    executor: Executor, jobs: Sequence[Job], on_update: Listener | None = None, ledger: Ledger | None = None
) -> list[Outcome]:
    """Return the jobs' outcomes, in order."""
    queue = _FixedQueue(jobs, on_update, ledger)
    if len(queue.outcomes) < len(queue.jobs):
        if ledger:
            ledger.serve(executor, queue)
        else:
            executor.run(queue)
    return [queue.outcomes[job.key] for job in jobs]
