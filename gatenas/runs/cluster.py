"""Running jobs on every GPU of a machine, or on a cluster, through Ray Tune."""

import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from queue import Empty
from typing import TYPE_CHECKING, Any

import numpy as np

from gatenas import hardware
from gatenas.accel.device import gpu_count, pick_device
from gatenas.accel.eager import is_eager
from gatenas.data.images import Images
from gatenas.errors import GatenasError
from gatenas.progress import say
from gatenas.runs.allocation import Allocation, allocate
from gatenas.runs.cluster_start import connected, scratch
from gatenas.runs.crashes import ATTEMPTS
from gatenas.space import plugins
from gatenas.space.spec import Architecture
from gatenas.text import duration, plural
from gatenas.trainers.job import Checkpoint, Job, Outcome, Queue, Update

if TYPE_CHECKING:
    from gatenas.runs.cluster_tune import WeightsFile

STRAGGLER_SECONDS = 20
"""Once one worker is ready, the others are waited for this long. Later ones join in mid-run."""
NO_WORKER_SECONDS = 600
"""How long to go on with no worker at all."""


def _for_object_store(images: Images) -> Images:
    """Return what workers need, as plain arrays, which the object store shares where it would copy a memory map."""
    blocks = {id(split.pixels): np.asarray(split.pixels) for split in (images.train, images.val)}
    train, val = (replace(split, pixels=blocks[id(split.pixels)]) for split in (images.train, images.val))
    return replace(images, train=train, val=val, test=None, skipped=[])


@dataclass
class _Task:
    job: Job
    checkpoint: Checkpoint | None
    deaths: int = 0

    @property
    def last_attempt(self) -> bool:
        """A last attempt has a worker to itself, so that a job that kills workers takes no other with it."""
        return self.deaths == ATTEMPTS - 1


@dataclass
class _Worker:
    actor: Any
    hardware: str
    slots: int
    tasks: dict[str, _Task] = field(default_factory=dict)

    @property
    def has_room(self) -> bool:
        return len(self.tasks) < self.slots and not any(task.last_attempt for task in self.tasks.values())


class RayExecutor:
    """An `Executor` on a Ray of its own, or on the cluster at `address`. It returns once the workers are ready."""

    def __init__(
        self, images: Images, device: str | None = None, address: str | None = None, gpus: int | None = None
    ) -> None:
        device = None if device == "auto" else device
        if device not in (None, "cpu", "cuda"):
            raise GatenasError(f"--device {device}: Ray takes cpu or cuda. Choose GPUs with CUDA_VISIBLE_DEVICES.")
        if gpus is not None and gpus < 0:
            raise GatenasError(f"--gpus cannot be negative (got {gpus}).")
        self._workers: dict[str, _Worker] = {}
        self._killed: set[str] = set()
        self._retries: list[_Task] = []
        self._weights: dict[tuple[str, bool | str], WeightsFile] = {}
        self._failed_starts = 0
        with ExitStack() as stack:
            allocation = self._start(stack, images, device, address, gpus)
            self._await_workers(allocation.workers)
            self._stack = stack.pop_all()
        kinds = Counter(worker.hardware for worker in self._workers.values())
        self.hardware = "Ray Tune on " + " and ".join(f"{count} x {kind}" for kind, count in sorted(kinds.items()))
        self.on_gpu = allocation.device == "cuda"
        self.devices = len(self._workers)
        self.slots = sum(worker.slots for worker in self._workers.values())

    def _start(
        self, stack: ExitStack, images: Images, device: str | None, address: str | None, gpus: int | None
    ) -> Allocation:
        resources = {}
        if address is None:
            pick_device(device)  # says why, if there is a GPU that cannot be used
            machine: dict[str, float] = {"CPU": hardware.cores(), "GPU": gpu_count()}
            allocate([machine], device, gpus)  # refuse before Ray has taken its time to start
            resources = {"num_cpus": machine["CPU"], "num_gpus": machine["GPU"]}
        stack.enter_context(connected(address, **resources))
        import ray

        from gatenas.runs.cluster_tune import workers

        allocation = allocate([node["Resources"] for node in ray.nodes() if node["Alive"]], device, gpus)
        folder = stack.enter_context(scratch())
        self._messages = stack.enter_context(workers(_for_object_store(images), allocation, folder))
        return allocation

    def _await_workers(self, count: int) -> None:
        while not self._workers:
            self._receive()
        deadline = time.monotonic() + STRAGGLER_SECONDS
        while len(self._workers) < count and time.monotonic() < deadline:
            self._receive()

    def run(self, queue: Queue) -> None:
        """Run the queue's jobs until it has none to give and none is running."""
        try:
            while not self._messages.empty():  # workers may have died or joined since the last run
                self._receive()
            while self._dispatch(queue):
                for update in self._receive():
                    queue.tell(update)
        finally:
            self._cancel_jobs()

    def close(self) -> None:
        """Stop the workers, and Ray too if it was started here."""
        self._workers.clear()
        self._weights.clear()
        self._stack.close()

    def _dispatch(self, queue: Queue) -> bool:
        """Fill the workers, emptiest first, and return whether there is anything to wait for."""
        while free := [worker for worker in self._workers.values() if worker.has_room]:
            worker = min(free, key=lambda worker: len(worker.tasks))
            if self._retries:
                if self._retries[0].last_attempt and worker.tasks:
                    break
                task = self._retries.pop(0)
            elif taken := queue.take():
                task = _Task(*taken)
            else:
                break
            try:
                self._send(task, worker)
            except GatenasError as error:
                queue.tell(Update(task.job.key, 1.0, outcome=Outcome(error=str(error))))
        return not self._workers or bool(self._retries) or any(worker.tasks for worker in self._workers.values())

    def _send(self, task: _Task, worker: _Worker) -> None:
        from ray import cloudpickle

        job, key = task.job, task.job.key  # now cached, so the worker needs none of the files that it hashes
        specs = job.architecture.module_specs
        weights = [self._pretrained(spec) for spec in specs if spec.fine_tuned and job.start is None]
        blocks = {spec.attention: plugins.BLOCKS[spec.attention] for spec in specs if spec.attention in plugins.BLOCKS}
        try:
            payload = cloudpickle.dumps((job, blocks, is_eager()))
        except Exception as error:  # a plugin can hold anything
            raise GatenasError(f"the job cannot be sent to a worker: {error}") from error
        worker.tasks[key] = task
        worker.actor.add.remote(key, payload, task.checkpoint, weights)

    def _pretrained(self, spec: Architecture) -> "WeightsFile":
        """Return the trunk's weights file, putting it in the object store the first time."""
        import ray

        from gatenas.runs.cluster_tune import WeightsFile
        from gatenas.space.pretrained import weights_file

        if (source := (spec.trunk, spec.pretrained)) not in self._weights:
            path = weights_file(spec)
            self._weights[source] = WeightsFile(source, path.name, ray.put(path.read_bytes()))
        return self._weights[source]

    def _receive(self) -> list[Update]:
        """Wait for one message, and return the updates in it."""
        from gatenas.runs.cluster_tune import Death

        message = self._next_message()
        if isinstance(message, Exception):
            raise GatenasError(f"Ray Tune stopped: {message}. Run the same command to resume.") from message
        if message.worker in self._killed:
            return []
        if isinstance(message, Death):
            return self._handle_death(message.worker, message.reason)
        if message.worker not in self._workers:
            self._workers[message.worker] = _Worker(message.actor, message.hardware, message.slots)
            self._failed_starts = 0
        worker = self._workers[message.worker]
        worker.slots = message.slots  # fewer while a job is short of memory
        for update in message.updates:
            if update.outcome:
                del worker.tasks[update.key]
            elif update.checkpoint:
                worker.tasks[update.key].checkpoint = update.checkpoint
        return message.updates

    def _next_message(self) -> Any:
        waited = 0
        while waited < NO_WORKER_SECONDS:
            with suppress(Empty):
                return self._messages.get(timeout=60)
            waited += 0 if self._workers else 60
            if waited == 60:
                say("Waiting for the Ray cluster to have room for a worker.")
        raise GatenasError(f"Ray had no room for a worker in {duration(NO_WORKER_SECONDS)}. See `ray status`.")

    def _handle_death(self, name: str, reason: str) -> list[Update]:
        """Put a dead worker's jobs up for another attempt, and return the failures of those that have none left."""
        if (worker := self._workers.pop(name, None)) is None:
            self._failed_starts += 1
            if self._failed_starts >= ATTEMPTS and not self._workers:
                raise GatenasError(f"Ray's workers cannot start: {reason} Every node needs this version of gatenas.")
            return []
        say(f"Lost a worker that had {plural(len(worker.tasks), 'job')}. ({reason})")
        failed = [key for key, task in worker.tasks.items() if task.last_attempt]
        self._retries += [
            replace(task, deaths=task.deaths + 1) for task in worker.tasks.values() if not task.last_attempt
        ]
        return [
            Update(key, 1.0, outcome=Outcome(error=f"its worker died {ATTEMPTS} times: {reason}")) for key in failed
        ]

    def _cancel_jobs(self) -> None:
        """Stop whatever an interrupted run left in flight. Tune replaces the workers that this kills."""
        import ray

        self._retries.clear()
        for name in [name for name, worker in self._workers.items() if worker.tasks]:
            self._killed.add(name)
            ray.kill(self._workers.pop(name).actor)
