"""Several jobs on one device, each at its own pace."""

import gc
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import Context, copy_context
from dataclasses import dataclass, field

import torch

from gatenas.accel.device import describe, is_out_of_memory, pick_device
from gatenas.data.images import Images
from gatenas.errors import GatenasError
from gatenas.progress import say
from gatenas.runs.crashes import DeviceLostError
from gatenas.text import plural
from gatenas.trainers.batches import DeviceDataset
from gatenas.trainers.job import Checkpoint, Job, Outcome, Update
from gatenas.trainers.loop import Trainer

CUDA_SLOTS = 4
"""How many jobs share a GPU. One small network cannot fill a GPU, but it fills a CPU."""
SMALLEST_BATCH = 2
"""BatchNorm needs two images."""
POLL_SECONDS = 1e-4
"""A tenth of a small network's step. The host waits this long for a busy GPU, and a thread for the interpreter."""


@dataclass
class _Task:
    """A job, and what it has given up to fit in memory."""

    job: Job
    checkpoint: Checkpoint | None
    slots: int
    """The most jobs that may run while it does, itself included."""
    capture: bool
    batch_size: int | None = None
    """In place of the recipe's."""
    context: Context = field(default_factory=copy_context)
    """That of whoever added the job, which holds the eager switch."""


@dataclass(eq=False)
class _Attempt:
    task: _Task
    stream: torch.cuda.Stream | None
    began: float
    trainer: Trainer | None = None
    steps: Iterator[Update | None] | None = None


class JobPool:
    """Interleaves jobs, each on a CUDA stream of its own. A job's failure is its outcome, and disturbs no other.

    Only an error after which the GPU can run nothing more is raised, as `DeviceLostError`.
    """

    def __init__(self, images: Images, device: str | None = None) -> None:
        self.device = pick_device(device)
        self.dataset = DeviceDataset(images, self.device)
        self.on_gpu = self.device.type == "cuda"
        self.hardware = describe(self.device)
        if self.device.type == "cpu":
            self.hardware += f", {plural(torch.get_num_threads(), 'thread')}"
        self.max_slots = CUDA_SLOTS if self.on_gpu else 1
        self.updates: deque[Update] = deque()
        """What the jobs have reported, oldest first, for the caller to take."""
        self._waiting: deque[_Task] = deque()
        self._running: list[_Attempt] = []
        self._streams = [torch.cuda.Stream(self.device) for _ in range(self.max_slots) if self.on_gpu]

    def __len__(self) -> int:
        return len(self._waiting) + len(self._running)

    @property
    def slots(self) -> int:
        """How many jobs can run now. A job that ran out of memory lowers it, until that job ends."""
        tasks = (*self._waiting, *(attempt.task for attempt in self._running))
        return min((task.slots for task in tasks), default=self.max_slots)

    def add(self, job: Job, checkpoint: Checkpoint | None = None) -> None:
        """Start a job as soon as there is room."""
        self._waiting.append(_Task(job, checkpoint, self.max_slots, capture=self.on_gpu))

    def clear(self) -> None:
        """Drop every job."""
        self._waiting.clear()
        self.updates.clear()
        for attempt in self._running:
            self._release(attempt)

    def step(self) -> None:
        """Start the jobs that have room, and take a step of each job that is ready for one."""
        while self._waiting and len(self._running) < self.slots:
            stream = self._streams.pop() if self.on_gpu else None
            self._running.append(_Attempt(self._waiting.popleft(), stream, time.monotonic()))
        self._advance_ready(list(self._running))

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Keep the GPU busy during a block that does not touch the pool, such as a search's proposal.

        The thread only replays captured steps. Anything that calls a module waits, since the block may be tracing
        one, and tracers patch `nn.Module` for the whole process.
        """
        if not self._replaying():
            yield
            return
        done, interval = threading.Event(), sys.getswitchinterval()

        def replay() -> None:
            while not done.is_set() and (attempts := self._replaying()):
                self._advance_ready(attempts)

        with ThreadPoolExecutor(1, "gatenas-replay") as thread:
            replaying = thread.submit(replay)
            try:
                sys.setswitchinterval(POLL_SECONDS)
                yield
            finally:
                done.set()
                sys.setswitchinterval(interval)
        replaying.result()

    def _replaying(self) -> list[_Attempt]:
        return [attempt for attempt in self._running if attempt.trainer and attempt.trainer.only_replays]

    def _advance_ready(self, attempts: list[_Attempt]) -> None:
        if not sum(map(self._advance, attempts)):
            time.sleep(POLL_SECONDS)

    def _advance(self, attempt: _Attempt) -> bool:
        """Take a job's next step, unless the GPU is still on its last. Return whether it did."""
        task = attempt.task
        try:
            # Reading the loss waits for the job's stream, and every other job would wait too.
            if attempt.stream and len(self._running) > 1 and not attempt.stream.query():
                return False
            with torch.cuda.stream(attempt.stream) if attempt.stream else nullcontext():
                update = task.context.run(self._next, attempt)
        except Exception as error:
            reason, out_of_memory = _reason(error), is_out_of_memory(error)
        else:
            if update:
                self.updates.append(update)
                task.checkpoint = update.checkpoint or task.checkpoint
                if update.outcome:
                    self._release(attempt)
            return True
        # Out here the traceback no longer holds the job's tensors.
        self._release(attempt)
        self._check_device(reason)
        if out_of_memory and (change := self._shrink(task)):
            say(f"{task.job.architecture.label} ran out of memory. Retrying {change}.")
            self._waiting.appendleft(task)
        else:
            reason = (
                f"it does not fit in memory, even alone and in the smallest batches: {reason}"
                if out_of_memory
                else reason
            )
            self.updates.append(Update(task.job.key, 1.0, outcome=Outcome(reason, time.monotonic() - attempt.began)))
        return True

    def _next(self, attempt: _Attempt) -> Update | None:
        if attempt.steps is None:
            task = attempt.task
            attempt.trainer = Trainer(task.job, self.dataset, task.checkpoint, task.capture, task.batch_size)
            attempt.steps = attempt.trainer.run()
        return next(attempt.steps)

    def _shrink(self, task: _Task) -> str | None:
        """Give up the next thing that takes memory, and say which. The batch changes results, so it goes last."""
        batch_size = task.batch_size or task.job.recipe.batch_size or 0
        task.slots = len(self._running) or 1
        if self._running:
            return "alone" if task.slots == 1 else f"with {plural(task.slots, 'job')} running at a time"
        if task.capture:  # a CUDA graph keeps its activations in a pool of its own, beside those of validation
            task.capture = False
            return "without a CUDA graph"
        if batch_size > SMALLEST_BATCH:
            task.batch_size = max(SMALLEST_BATCH, batch_size // 2)
            return f"in batches of {task.batch_size}"
        return None

    def _release(self, attempt: _Attempt) -> None:
        self._running = [other for other in self._running if other is not attempt]
        attempt.trainer = attempt.steps = None
        if attempt.stream:
            self._streams.append(attempt.stream)

    def _check_device(self, reason: str) -> None:
        """After an illegal access or a device-side assert, every later CUDA call of the process fails."""
        if not self.on_gpu:
            return
        try:
            torch.cuda.synchronize(self.device)
        except RuntimeError:
            raise DeviceLostError(
                f"The GPU failed, and this process cannot use it again ({reason}). Finished work is kept: run the "
                "same command in a new process to resume, with --eager if it fails again."
            ) from None
        gc.collect()  # a failed job's traceback can hold GPU memory in a cycle
        torch.cuda.empty_cache()  # cuBLAS and cuDNN allocate outside PyTorch's cache, and each stream has its own


def _reason(error: Exception) -> str:
    kind = "" if isinstance(error, GatenasError | FloatingPointError) else f"{type(error).__name__}: "
    return kind + " ".join(str(error).split())[:300]
