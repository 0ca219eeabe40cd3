"""Decoding many files on every core."""

import multiprocessing
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from gatenas.data import decoding
from gatenas.data.decoding import Picture, Unreadable
from gatenas.data.source import PixelRule, Shape
from gatenas.hardware import cores

if TYPE_CHECKING:
    from gatenas.data.options import DataOptions

THREADED_BYTES = 16_000
"""Smaller files spend their time in Python, where threads only queue for the GIL."""
FILES_PER_PROCESS = 1000
"""So many repay the start of a process."""
CHUNKS_PER_PROCESS, MAX_CHUNK = 16, 512
_NEEDED_NEXT: ContextVar[Sequence[str]] = ContextVar("modules", default=())

File = TypeVar("File", bound=str | Path)
Item = TypeVar("Item")
Result = TypeVar("Result")


def read_many(
    paths: Iterable[File], shape: Shape, options: "DataOptions | PixelRule | None" = None
) -> Iterator[tuple[File, Picture | Unreadable]]:
    """Yield each file with its picture or its error, in order. Threads read a few ahead."""
    rule = PixelRule.of(options)

    def start(path: File) -> Callable[[], tuple[File, Picture | Unreadable]]:
        read = partial(try_read, path, shape, rule)
        return pool.submit(read).result if _is_large(path) else read

    with ThreadPoolExecutor(threads := cores()) as pool:
        yield from ahead(map(start, paths), 4 * threads)


def ahead(calls: Iterable[Callable[[], Result]], count: int) -> Iterator[Result]:
    """Yield each call's result in order, once `count` later calls have been drawn, which may set them going."""
    waiting = deque[Callable[[], Result]]()
    for call in calls:
        waiting.append(call)
        if len(waiting) > count:
            yield waiting.popleft()()
    yield from (call() for call in waiting)


def try_read(path: File, shape: Shape, rule: PixelRule) -> tuple[File, Picture | Unreadable]:
    """Return a file with its picture or its error."""
    try:
        return path, decoding.read(path, shape, rule)
    except Unreadable as error:
        return path, Unreadable(path, error.reason)  # A fresh one, whose traceback holds on to no pixels.


@contextmanager
def importing_meanwhile(*modules: str) -> Iterator[None]:
    """Import these modules if the block has to wait for `in_processes`. PyTorch and timm take seconds.

    The waiting thread imports them, since another thread could not be interrupted.
    """
    token = _NEEDED_NEXT.set(modules)
    try:
        yield
    finally:
        _NEEDED_NEXT.reset(token)


def in_processes(work: Callable[[Sequence[Item]], Result], files: Sequence[Item]) -> Iterator[list[Result]]:
    """Run `work` on chunks of `files`, and yield the results that are new each time that some are ready.

    It does nothing if the files are too few to repay the processes.
    """
    processes = min(cores(), len(files) // FILES_PER_PROCESS)
    if processes < 2 or multiprocessing.current_process().daemon:  # which may not have children
        return
    import loky  # its workers, unlike the standard library's, do not run the user's script again

    size = min(MAX_CHUNK, 1 + len(files) // (CHUNKS_PER_PROCESS * processes))
    pool = loky.ProcessPoolExecutor(processes, initializer=_exit_with_parent, initargs=(os.getpid(),))
    try:
        running = {pool.submit(work, files[start : start + size]) for start in range(0, len(files), size)}
        for module in _NEEDED_NEXT.get():
            import_module(module)
        while running:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield [future.result() for future in done]
    finally:
        pool.shutdown(kill_workers=True)


def _exit_with_parent(parent: int) -> None:
    """Make this worker exit when its parent does, even by `kill -9`. It would hold the parent's output pipe open."""
    import psutil

    def watch() -> None:
        with suppress(psutil.Error):
            process = psutil.Process(parent)
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _is_large(path: str | Path) -> bool:
    try:
        return os.stat(path).st_size >= THREADED_BYTES  # noqa: PTH116 - building a Path costs more than the call
    except (OSError, ValueError):
        return False
