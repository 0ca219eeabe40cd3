"""`study.db`: an ordinary Optuna study of the trials, whose attributes hold the search's other decisions."""

import functools
import sqlite3
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from gatenas.files import PARTIAL, write
from gatenas.progress import say
from gatenas.runs.folder import STUDY
from gatenas.search.candidate import Task
from gatenas.trainers.job import Outcome

NAME = "gatenas"
WRITE_ERRORS = (OSError, SQLAlchemyError, sqlite3.Error, optuna.exceptions.StorageInternalError)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Keep Optuna's log lines and warnings from the user."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="optuna")
            warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _storage(path: Path) -> optuna.storages.RDBStorage:
    # The path goes to SQLite as it is, since a `?` or a `%` in it would mean something else in a URL.
    connect = functools.partial(sqlite3.connect, path, check_same_thread=False)
    return optuna.storages.RDBStorage("sqlite:///study.db", engine_kwargs={"creator": connect})


class Study:
    """The trials and decisions of one search. Without a limit, MACs are a second objective.

    They are held in memory, so that a write that fails loses nothing: the next one writes the file anew.
    """

    def __init__(self, run: Path, limited: bool) -> None:
        self.path, self.spare = run / STUDY, run / "jobs" / STUDY
        self.directions = [StudyDirection.MAXIMIZE, StudyDirection.MINIMIZE][: 1 if limited else 2]
        self.decisions: dict[str, Any] = {}
        self.trials: list[FrozenTrial] = []
        self._study: optuna.Study | None = None
        self._storage: optuna.storages.RDBStorage | None = None
        self._warned = False
        if self._open() or not (self.path.exists() or self.spare.exists()):
            return
        say(f"{self.path} is missing or damaged, so it is made again. No finished job is lost.")
        if self.spare.is_file():
            write(self.path, self.spare.read_bytes())
            self._open()

    def _open(self) -> bool:
        if not (self.path.is_file() and self.path.stat().st_size):
            return False
        try:
            self._storage = _storage(self.path)
            study = optuna.load_study(study_name=NAME, storage=self._storage)
            self.decisions, self.trials = dict(study.user_attrs), study.get_trials()
        except (*WRITE_ERRORS, KeyError, ValueError):
            self._let_go()
            return False
        self._study = study
        return True

    def _let_go(self) -> None:
        if self._storage:
            self._storage.engine.dispose()
        self._study = self._storage = None

    def _rewrite(self) -> None:
        # Optuna makes its tables one by one, and cannot open a file in which that was cut short.
        partial = self.path.with_name(f".{STUDY}{PARTIAL}")
        for leftover in (*partial.parent.glob(f"{partial.name}*"), *partial.parent.glob(f"{STUDY}-*")):
            leftover.unlink()
        self._storage = _storage(partial)
        study = optuna.create_study(storage=self._storage, study_name=NAME, directions=self.directions)
        study.set_metric_names(["val_metric", "macs"][: len(self.directions)])
        study.add_trials(self.trials)
        for name, decision in self.decisions.items():
            study.set_user_attr(name, decision)
        self._let_go()
        partial.replace(self.path)
        self._storage = _storage(self.path)
        self._study = optuna.load_study(study_name=NAME, storage=self._storage)

    def _save(self, change: Callable[[optuna.Study], object]) -> None:
        try:
            change(self._study) if self._study else self._rewrite()
        except WRITE_ERRORS as error:
            self._let_go()
            if not self._warned:
                cause = str(error.__cause__ or error).partition("\n")[0]
                say(f"{self.path} could not be written ({cause}). The search continues, and will try again.")
            self._warned = True

    def close(self) -> None:
        """Let go of the file, and keep a copy from which it can be made again."""
        if self.decisions and not self._study:
            self._save(lambda _: None)
        saved = self._study is not None
        self._let_go()
        if saved:
            with suppress(OSError):
                write(self.spare, self.path.read_bytes())

    def store(self, name: str, decision: Any) -> None:
        """Store JSON data, in place of what had that name."""
        self.decisions[name] = decision
        self._save(lambda study: study.set_user_attr(name, decision))

    def decide(self, name: str, make: Callable[[], Any]) -> Any:
        """Return the stored decision, making and storing it first if there is none."""
        if name not in self.decisions:
            self.store(name, make())
        return self.decisions[name]

    def begin(self, trial: FrozenTrial, task: Task) -> None:
        """Store a running trial, which takes the next number."""
        trial.user_attrs = {"label": task.job.architecture.label, "job": task.job.key, "task": task.to_dict()}
        self.trials.append(trial)
        self._save(lambda study: study.add_trial(trial))

    def end(self, number: int, outcome: Outcome) -> None:
        """Store how a trial ended, unless that is stored already."""
        trial = self.trials[number]
        if trial.state == TrialState.RUNNING:
            trial.state = TrialState.FAIL if outcome.error else TrialState.COMPLETE
            trial.values = None if outcome.error else [outcome.val_metric, outcome.macs][: len(self.directions)]
            trial.datetime_complete = datetime.now()
            self._save(lambda study: study.tell(number, trial.values, state=trial.state))

    def tasks(self) -> list[Task]:
        """Return the task of every trial, in order."""
        return [Task.parse(trial.user_attrs["task"]) for trial in self.trials]
