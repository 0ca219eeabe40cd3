"""`--latency-command`: the user's own program times a model file, on whatever device it can reach."""

import json
import math
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from gatenas.deploy.targets import TARGETS
from gatenas.errors import GatenasError
from gatenas.files import write_json
from gatenas.schema import digest

MEMORY = "latencies.json"
TIMEOUT_SECONDS = 120.0
TIMEOUT_VARIABLE = "GATENAS_LATENCY_TIMEOUT"
_MILLISECONDS = re.compile(r"(?:^|[\s:=])(\d+\.?\d*(?:e[+-]?\d+)?)\s*(?:ms)?$", re.IGNORECASE)


class LatencyCommandError(GatenasError):
    """The user's program failed, which says nothing about the network that it was given."""


class LatencyCommand:
    """A program that takes a model file and ends its output with milliseconds. It never runs through a shell.

    The file's path takes the place of `{onnx}` or `{litert}`; without either, an ONNX file is the last argument.
    No network is timed twice.
    """

    def __init__(self, command: str | Sequence[str]) -> None:
        try:
            words = shlex.split(command, posix=os.name != "nt") if isinstance(command, str) else map(str, command)
            self.words = list(words)
            self.timeout = float(os.environ.get(TIMEOUT_VARIABLE, TIMEOUT_SECONDS))
        except ValueError as error:
            raise GatenasError(
                f"--latency-command cannot be read: {error}. Check its quotes, and {TIMEOUT_VARIABLE}."
            ) from None
        if not self.words or not shutil.which(self.words[0]):
            raise GatenasError(
                f"--latency-command: '{''.join(self.words[:1])}' is not a program that can be run. Give its full path."
            )
        named = [name for name in TARGETS if any(f"{{{name}}}" in word for word in self.words)]
        self.format = named[0] if named else "onnx"
        self.words += [] if named else ["{onnx}"]
        self.identity = digest(self.words)
        """Tells this command from another, without giving a stored run anything that it could run."""
        self.memory: Path | None = None
        self.answers: dict[str, float] = {}

    def remember_in(self, folder: Path) -> None:
        """Keep the answers in a run's folder, so that a resumed run has them too."""
        self.memory = folder / MEMORY
        with suppress(OSError, ValueError, TypeError):  # they can all be measured again
            self.answers |= dict(json.loads(self.memory.read_bytes()))
        if self.answers:  # a search times some networks before it has a folder
            write_json(self.memory, self.answers)

    def latency_ms(self, network_key: str, suffix: str, export: Callable[[], bytes]) -> float:
        """Return the latency of the file that `export` makes, unless `network_key` has been timed already."""
        if (key := digest(self.identity, network_key)) not in self.answers:
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder) / f"model{suffix}").write_bytes(export())
                self.answers[key] = self._run([word.replace(f"{{{self.format}}}", str(path)) for word in self.words])
            if self.memory:
                write_json(self.memory, self.answers)
        return self.answers[key]

    def _run(self, words: list[str]) -> float:
        name = f"--latency-command ({words[0]})"
        # Files in place of pipes, which a daemon that the program starts (adb's server) would hold open.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            try:
                process = psutil.Popen(words, stdin=subprocess.DEVNULL, stdout=out, stderr=errors)
            except OSError as error:
                raise LatencyCommandError(f"{name} could not be started: {error.strerror}.") from None
            try:
                status = process.wait(self.timeout)
            except psutil.TimeoutExpired:
                raise LatencyCommandError(
                    f"{name} gave no answer in {self.timeout:g} s, and was stopped. Check that the device can be "
                    f"reached, or set {TIMEOUT_VARIABLE} to more seconds."
                ) from None
            finally:
                _kill_tree(process)
            answer, complaint = _last_line(out.fileno()), _last_line(errors.fileno())
        if status:
            raise LatencyCommandError(f"{name} failed with exit status {status}: {complaint or answer or 'no output'}")
        if not (found := _MILLISECONDS.search(answer)) or not 0 < float(found[1]) < math.inf:
            raise LatencyCommandError(f"{name} must end its output with milliseconds, as in '3.2 ms', not {answer!r}.")
        return float(found[1])


def _last_line(descriptor: int) -> str:
    os.lseek(descriptor, max(0, os.fstat(descriptor).st_size - 300), os.SEEK_SET)
    return os.read(descriptor, 300).decode(errors="replace").strip().rpartition("\n")[2].strip()


def _kill_tree(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
