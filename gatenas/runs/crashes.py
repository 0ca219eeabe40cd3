"""Noticing a job that kills the process that runs it, so that resuming does not meet the same end for ever."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from gatenas.errors import GatenasError
from gatenas.trainers.job import Checkpoint, Job, Outcome, Queue, Update

ATTEMPTS = 3
"""A job fails once this many processes have died under it. Its last attempt has a process to itself."""


class DeviceLostError(GatenasError):
    """The GPU can run nothing more in this process."""


@dataclass
class _Attempt:
    """`jobs/<job>.running`. It outlives only a process that died without unwinding."""

    tenth: int = 0
    """How far the job has come, in tenths."""
    deaths: int = 0
    """How many earlier attempts in a row died within `fatal_tenth`."""
    fatal_tenth: int = 0

    def retry(self) -> "_Attempt":
        """Return the next attempt. A job's own crash recurs at one point, and a kill from outside seldom does."""
        deaths = self.deaths + 1 if self.tenth == self.fatal_tenth else 1
        return _Attempt(0, deaths, self.tenth)


class CrashGuard:
    """A `Queue` around another, which keeps a file in `folder` for each job while it runs."""

    def __init__(self, queue: Queue, folder: Path) -> None:
        self.queue, self.folder = queue, folder
        self._running: dict[str, _Attempt] = {}
        self._held: tuple[Job, Checkpoint | None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, DeviceLostError):  # which a job can cause, so it counts as a death
            for key in self._running:
                self._path(key).unlink(missing_ok=True)
            with suppress(OSError):
                self.folder.rmdir()

    def take(self) -> tuple[Job, Checkpoint | None] | None:
        """Return the next job, unless it or one that is running must run alone."""
        if any(attempt.deaths == ATTEMPTS - 1 for attempt in self._running.values()):
            return None
        while taken := self._held or self.queue.take():
            key, self._held = taken[0].key, None
            attempt = self._next_attempt(key)
            if attempt.deaths >= ATTEMPTS:
                reason = f"it crashed or ran out of memory {ATTEMPTS} times"
                self.tell(Update(key, 1.0, outcome=Outcome(error=reason)))
            elif attempt.deaths == ATTEMPTS - 1 and self._running:
                self._held = taken
                break
            else:
                self._running[key] = attempt
                self._store(key)
                return taken
        return None

    def tell(self, update: Update) -> None:
        """Pass an update on, and note how far its job has come."""
        self.queue.tell(update)
        if update.outcome:
            self._running.pop(update.key, None)
            self._path(update.key).unlink(missing_ok=True)
        elif (attempt := self._running[update.key]).tenth != (tenth := int(update.progress * 10)):
            attempt.tenth = tenth
            self._store(update.key)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.running"

    def _store(self, key: str) -> None:
        """Write without waiting for the disk: the file has to outlive the process, not the machine."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._path(key).write_text(json.dumps(asdict(self._running[key])))

    def _next_attempt(self, key: str) -> _Attempt:
        try:
            return _Attempt(**json.loads(self._path(key).read_bytes())).retry()
        except (FileNotFoundError, ValueError, TypeError):
            return _Attempt()
