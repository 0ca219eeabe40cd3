"""The command line: parse arguments, call the function of the same name, print."""

import errno
import gc
import io
import os
import signal
import sys
from importlib import import_module

from gatenas.accel.memory import keep_freed_memory
from gatenas.cli.options import app
from gatenas.errors import GatenasError
from gatenas.text import printable

COMMANDS = ("search", "train", "importing", "prune", "deploy", "data", "audit", "compare", "report", "doctor")
"""The modules that add commands, in the order of `--help`."""
YOUNG_OBJECTS = 50_000
"""Between collections. The usual 700 has the collector walk all of PyTorch again and again as it is imported."""


for _module in COMMANDS:
    import_module(f"gatenas.cli.{_module}")


def _interrupt(number: int, _: object) -> None:
    print("\nStopped. Finished work is kept: run the same command to resume.", file=sys.stderr)
    raise KeyboardInterrupt


def main() -> None:
    """Run the command line. A mistake ends in one message and exit status 2."""
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # looking for them reads every installed package
    gc.set_threshold(YOUNG_OBJECTS)
    keep_freed_memory()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a code page may lack a class name's letters
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        app(prog_name="gatenas")
    except (GatenasError, OSError) as error:
        full = isinstance(error, OSError) and error.errno == errno.ENOSPC
        advice = ". Finished work is kept: make room, and run the same command to resume." if full else ""
        print(printable(f"Error: {error}{advice}"), file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # or Python spends a second on its way out, searching PyTorch's objects for cycles
