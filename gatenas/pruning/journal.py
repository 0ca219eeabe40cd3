"""What an interrupted `prune` has settled, so that the same command resumes there."""

import json
from pathlib import Path
from typing import Any

from gatenas.files import write_json
from gatenas.progress import Status, show
from gatenas.runs.ledger import Ledger
from gatenas.trainers.job import Executor, Job, Outcome


class Journal:
    """Notes, weights and jobs in a folder's ledger."""

    def __init__(self, folder: Path) -> None:
        self.ledger = Ledger(folder)

    def read(self, key: str) -> tuple[Any, bytes | None]:
        """Return a note and its weights. Either is None if it is missing or damaged, and is then worked out again."""
        try:
            return json.loads((self.ledger.folder / f"{key}.note").read_bytes()), self.ledger.weights(key)
        except (FileNotFoundError, ValueError):
            return None, None

    def write(self, key: str, note: Any, weights: bytes | None = None) -> None:
        """Store plain data, after any weights that go with it."""
        if weights:
            self.ledger.store_weights(key, weights)
        write_json(self.ledger.folder / f"{key}.note", note)

    def run(self, executor: Executor, job: Job, phase: str) -> Outcome:
        """Return a job's outcome, going on from its checkpoint if it has one."""
        return self.ledger.run(executor, [job], lambda _, update: show(Status(phase, update.progress)))[0]
