"""The one training loop. It advances a step at a time, so that several jobs can share a GPU."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial

import torch
from torch import Tensor

from gatenas.accel.capture import COMPILE_SECONDS, StepRunner, can_compile
from gatenas.accel.device import has_bf16
from gatenas.accel.eager import is_eager
from gatenas.accel.fast import accelerated, memory_format
from gatenas.accel.threads import free_cores_only
from gatenas.deploy import inference
from gatenas.deploy.model import pack
from gatenas.gates.penalty import distillation_loss
from gatenas.gates.policy import GatePolicy
from gatenas.progress import say
from gatenas.records import CurvePoint, ModuleRemoval
from gatenas.space.cost import measure
from gatenas.space.gate import Votes
from gatenas.space.plugins import BUILT_IN
from gatenas.space.recipe import Recipe
from gatenas.trainers import checkpoint as checkpoints
from gatenas.trainers import schedule, start
from gatenas.trainers.augment import augment, flipped, only_flips
from gatenas.trainers.batches import BatchBuffer, DeviceDataset
from gatenas.trainers.frozen import ActivationCache, FrozenStages, Rows
from gatenas.trainers.job import Checkpoint, Job, Update

CURVE_POINTS = 50
STEPS_PER_SYNC = 64
"""The most steps that run before the host looks at the loss."""
CHECKPOINT_SECONDS = 20.0
SEED_STRIDE = 1_000_003
"""A step draws its dropout from `seed * SEED_STRIDE + step`, so that no two jobs, and no resume, disturb it."""
LOWER_RATE = "Lower the learning rate with --set recipe.lr=RATE"


class Trainer:
    """Trains one job on one device. `batch_size` replaces the recipe's, for a job that ran out of memory."""

    def __init__(
        self,
        job: Job,
        dataset: DeviceDataset,
        checkpoint: Checkpoint | None = None,
        capture: bool = True,
        batch_size: int | None = None,
    ) -> None:
        self.began = time.monotonic()
        self.job, self.device, self.val = job, dataset.device, dataset.images.val.subset(job.val_images)
        self.network, self.teacher = start.initial_network(job, dataset), copy.deepcopy(job.teacher)
        stages = job.recipe.freeze or 0
        self.eval_layers = start.freeze(self.network, stages)
        self.frozen = None if is_eager() else FrozenStages.of(self.network, stages, dataset.activations)
        self.teacher_logits, self.fast_paths = ActivationCache(), ExitStack()
        for network in filter(None, (self.network, self.teacher)):
            self.fast_paths.enter_context(accelerated(network.eval(), self.device))
        self.layout, bf16 = memory_format(self.device), has_bf16(self.device) and not job.quantized
        self.autocast = torch.autocast(self.device.type, torch.bfloat16, enabled=bf16, cache_enabled=False)
        self.optimiser = start.optimiser_for(job, self.network)

        restored = checkpoints.load(checkpoint, self._tensors()) if checkpoint else None
        if checkpoint and not restored:
            say(f"Restarting {job.architecture.label}: the checkpoint of job {job.key} is damaged.")
        self.state = restored or checkpoints.State(list(range(job.architecture.modules)))
        self.recipe = recipe = self._shrink_batch(job.recipe, batch_size)
        assert recipe.epochs and recipe.batch_size, "the recipe must be resolved"
        self.train_images = len(dataset.images.train)
        self.epoch_steps = self.train_images / recipe.batch_size
        self.steps = max(self.state.step + 1, round(recipe.epochs * self.epoch_steps))
        just_pruned = job.parent and job.architecture.layout  # which leaves statistics that fit the data
        for layer in () if just_pruned else self.network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d) and layer.momentum:  # a short run's statistics must keep up
                layer.momentum = max(layer.momentum, min(0.5, 10 / self.steps))
        self.batches = BatchBuffer(dataset, recipe, job.seed, max(2, min(STEPS_PER_SYNC, self.steps // CURVE_POINTS)))
        self.gates = GatePolicy(recipe, self.steps, job.prune)
        self.totals = torch.zeros(1 + job.architecture.modules, device=self.device)  # the loss, then the shares
        self.run_step = self._step_runner(capture)
        self.scale = 1.0
        self.only_replays = False
        """Whether `run` will call no module before it next yields, so that another thread may advance it."""

    def _step_runner(self, capture: bool) -> StepRunner:
        recipe, specs = self.recipe, self.job.architecture.module_specs
        weights, buffers, moments = self.network.parameters(), self.network.buffers(), self.optimiser.state().values()
        changed: list[list[Tensor]] = [
            [w for w in weights if w.requires_grad],
            [*buffers],
            [*moments],
            [self.totals],
            [self.batches.cursor],
        ]
        kind = (
            recipe.optimizer,
            recipe.flip,
            recipe.crop,
            bool(recipe.cutout),
            bool(self.frozen),
            bool(self.teacher),
            bool(recipe.gate_lr),
        )
        users_code = any(spec.user_defined or spec.attention not in BUILT_IN for spec in specs)
        return StepRunner(self.network, changed, None if users_code else kind, self.device, capture)

    def _shrink_batch(self, recipe: Recipe, limit: int | None) -> Recipe:
        """Return the recipe with the batch that will be used, and count the steps so far in such batches."""
        assert recipe.batch_size
        earlier = self.state.outcome.batch_size or recipe.batch_size
        size = min(earlier, limit or earlier)
        if size < recipe.batch_size:
            self.state.step, self.state.outcome.batch_size = self.state.step * earlier // size, size
            if recipe.optimizer == "sgd":  # whose rate is in step with the batch
                self.optimiser.peak_rates *= size / recipe.batch_size
        return recipe.changed(batch_size=size)

    def step(self) -> None:
        """Take one step. On CUDA this is captured whole, so nothing here may read a tensor's value."""
        pixels, labels, positions, draws, (rate, ramp) = self.batches.next()

        @cache
        def images() -> Tensor:  # not needed when the frozen stages' activations are all cached
            with torch.autocast(self.device.type, enabled=False):
                return augment(pixels, draws, self.recipe).contiguous(memory_format=self.layout)

        rows = None
        if self.device.type == "cpu" and only_flips(self.recipe):
            rows = Rows("train", 2 * self.train_images, 2 * positions + flipped(draws, self.recipe))
        self.optimiser.clear()  # a capture that failed may have left gradients
        with self.autocast:
            votes = self._vote(images, self.scale, rows)
            teacher = self._teach(images, rows) if self.teacher else None
        if teacher is not None and self.job.quantized:
            loss = distillation_loss(votes.fused(), teacher)
        else:
            loss = self.gates.loss(votes, labels, ramp, teacher)
        loss.backward()
        self.optimiser.step(rate, ramp)
        with torch.no_grad():
            self.totals[: 1 + len(self.state.active)] += torch.cat([loss[None], votes.shares().mean(1)])

    def _vote(self, images: Callable[[], Tensor], scale: float, rows: Rows | None) -> Votes:
        if self.frozen:
            return self.frozen.vote(images, self.state.active, scale, rows)
        return self.network.vote(images(), self.state.active, scale)

    @torch.no_grad()
    def _teach(self, images: Callable[[], Tensor], rows: Rows | None) -> Tensor:
        def logits(index: Tensor | slice) -> tuple[Tensor]:
            assert self.teacher
            parts = images()[index].split(inference.batch_size(self.teacher))
            return (torch.cat([self.teacher(part) for part in parts]),)

        if rows is None or is_eager():
            return logits(slice(None))[0]
        return self.teacher_logits.get("logits", rows, logits, keep=0)[0]

    def run(self) -> Iterator[Update | None]:
        """Train, yielding after every step: an update after every few steps, and last the outcome."""
        outcome, earlier = self.state.outcome, self.state.outcome.seconds
        with self.fast_paths, free_cores_only(self.device) as set_threads:
            yield from self._train(set_threads)
            yield from self._before_host_work()
            self._record(self._cut(self._validate()))
            self.run_step.reset()
        whole = len(self.state.active) == len(self.network.branches)  # which spares a copy
        network = self.network if whole else self.network.keep(self.state.active)
        cost = measure(network)
        outcome.params, outcome.macs = cost.params, cost.macs
        outcome.weights = pack(network.state_dict()) if self.job.keep_weights else None
        outcome.seconds = earlier + time.monotonic() - self.began
        yield Update(self.job.key, 1.0, outcome=outcome)

    def _train(self, set_threads: Callable[[], None]) -> Iterator[Update | None]:
        state, outcome = self.state, self.state.outcome
        earlier, saved = outcome.seconds, time.monotonic()
        pace = None  # seconds for a step at full size, once warm
        self._training_mode()
        while state.progress < 1:
            began, before = time.monotonic(), state.progress
            steps = self._load_steps(pace)
            if self.run_step.graph is None:
                yield from self._before_host_work()
            warm = not self.run_step.cold_calls
            for step in range(state.step, state.step + steps):
                set_threads()
                self.run_step(self.step, self.job.seed * SEED_STRIDE % 2**62 + step)
                self.only_replays = self.run_step.graph is not None
                yield None
            loss, *shares = (self.totals[: 1 + len(state.active)] / steps).tolist()
            if not math.isfinite(loss):
                raise FloatingPointError(f"training diverged: the loss is not finite. {LOWER_RATE}")
            seconds = time.monotonic() - began
            outcome.step_seconds += seconds
            if warm:
                latest = seconds / steps / self.scale**2
                outcome.pace = pace = (3 * pace + latest) / 4 if pace and latest > pace / 2 else latest
            state.step += steps
            yield from self._review(before, loss, shares)
            if self._worth_compiling(pace):
                yield from self._before_host_work()
                self.run_step.compile()
            if due := time.monotonic() - saved >= CHECKPOINT_SECONDS and state.progress < 1:
                yield from self._before_host_work()
            outcome.seconds = earlier + time.monotonic() - self.began
            yield Update(self.job.key, state.progress, checkpoints.save(state, self._tensors()) if due else None)
            saved = time.monotonic() if due else saved

    def _before_host_work(self) -> Iterator[None]:
        if self.only_replays:
            self.only_replays = False
            yield None

    def _load_steps(self, pace: float | None) -> int:
        """Plan and load the next few steps, and return how many they are."""
        state, recipe = self.state, self.recipe
        if (scale := schedule.scale(recipe, state.progress)) != self.scale:
            self.scale = scale
            self.run_step.reset()
        left, steps = self._steps_within(self.job.seconds, pace) if self.job.seconds else (self.steps - state.step,) * 2
        if self.job.max_seconds:
            allowed, before_next_look = self._steps_within(self.job.max_seconds, pace)
            left, steps = min(left, allowed), min(steps, before_next_look)
        steps = min(steps, left, self.batches.capacity)
        stride = (1 - state.progress) / left
        points = [state.progress + (k + 0.5) * stride for k in range(steps)]
        self.batches.fill(state.step, [(schedule.rate(recipe, point), schedule.ramp(point)) for point in points])
        self.totals.zero_()
        state.progress = 1.0 if steps == left else state.progress + steps * stride
        return steps

    def _steps_within(self, seconds: float, pace: float | None) -> tuple[int, int]:
        """Return how many more steps there is time for, and how many to take before looking at the clock again."""
        state, warm_up = self.state, self.run_step.cold_calls
        if not pace:  # barely advance until a step has been timed
            return max(100, self.steps), warm_up or 2
        validation = min(pace / 2 * len(self.val) / self.batches.batch, seconds / 5)  # a forward pass, in float32
        effort = schedule.effort(self.recipe, state.progress) / (1 - state.progress)
        left = round((seconds - state.outcome.seconds - validation) / pace / effort)
        return max(1, left), warm_up or max(1, int(seconds / CURVE_POINTS / pace))

    def _review(self, before: float, loss: float, shares: list[float]) -> Iterator[None]:
        """Extend the curve, and drop the modules whose gates have shut."""
        state = self.state

        def passed(parts: int) -> bool:
            return int(state.progress * parts) > int(before * parts)

        state.outcome.epochs = round(state.step / self.epoch_steps, 3)
        validate = passed(min(self.job.validations, CURVE_POINTS)) and state.progress < 1
        review_gates = self.gates.review_due(shares, before, state.progress)
        if validate or review_gates:
            yield from self._before_host_work()
            votes = self._validate()
        if passed(CURVE_POINTS) or validate:
            by_module = dict(zip(state.active, shares, strict=True))
            every = [round(by_module.get(module, 0.0), 4) for module in range(self.job.architecture.modules)]
            state.outcome.curve.append(CurvePoint(epoch=state.outcome.epochs, loss=round(loss, 4), shares=every))
        if validate:
            state.outcome.curve[-1]["val_metric"] = self._score(votes)
        if review_gates:
            self._cut(votes)

    def _cut(self, votes: Votes) -> Votes:
        """Drop the modules that the gate's policy does not keep, and return the votes of the rest."""
        state, outcome = self.state, self.state.outcome
        scores, openness = votes.scores(), votes.openness().mean(1).tolist()
        stay = self.gates.survivors(votes, state.progress, self._score)
        rows = {row["module"]: row for row in outcome.modules}
        for k, module in enumerate(state.active):
            rows[module] = {"module": module, "mean_w": openness[k], "score": scores[k], "kept": k in stay}
        outcome.modules = list(rows.values())
        if removed := [module for k, module in enumerate(state.active) if k not in stay]:
            before, after = self._score(votes), self._score(votes.only(stay))
            outcome.cuts.append(ModuleRemoval(epoch=outcome.epochs, removed=removed, before=before, after=after))
            state.active = [state.active[k] for k in stay]
            self.run_step.reset()
        return votes.only(stay)

    @torch.no_grad()
    def _validate(self) -> Votes:
        """Return, on the CPU, the active modules' votes on the validation images, computed in float32."""

        def images(places: Tensor) -> Tensor:
            return inference.as_input(self.val.take(places.numpy()), self.device).contiguous(memory_format=self.layout)

        self.network.eval()
        with self.run_step.uncompiled():
            votes = [
                self._vote(partial(images, places), 1.0, Rows(("val", len(self.val)), len(self.val), places))
                for places in torch.arange(len(self.val)).split(inference.batch_size(self.network))
            ]
        self._training_mode()
        logits, gates = torch.cat([v.logits for v in votes], 1).cpu(), torch.cat([v.gates for v in votes], 1).cpu()
        if not logits.isfinite().all():
            raise FloatingPointError(f"training diverged: the outputs are not finite. {LOWER_RATE}")
        return Votes(logits, gates, self.network.spec.gate)

    def _training_mode(self) -> None:
        self.network.train()
        self.eval_layers.eval()

    def _score(self, votes: Votes) -> float:
        return inference.score(votes.fused(), self.val.labels, self.recipe.metric)

    def _worth_compiling(self, pace: float | None) -> bool:
        runner = self.run_step
        if not pace or runner.compiled or "compile" in runner.failures or runner.calls < 3 * STEPS_PER_SYNC:
            return False
        whole = self.job.seconds or pace * self.steps * schedule.effort(self.recipe)
        sizes = len(schedule.SIZES) if self.recipe.progressive else 1
        left = min(whole, self.job.max_seconds or whole) * (1 - self.state.progress)
        return left > COMPILE_SECONDS * sizes and can_compile(self.device)

    def _record(self, votes: Votes) -> None:
        """Record the last validation of the network that is left."""
        outcome, logits = self.state.outcome, votes.fused()
        outcome.val_accuracy, outcome.val_metric = inference.score(logits, self.val.labels), self._score(votes)
        outcome.curve[-1]["val_metric"] = outcome.val_metric
        confidences, predictions = logits.softmax(1).max(1)
        outcome.predictions, outcome.confidences = predictions.tolist(), [round(p, 4) for p in confidences.tolist()]

    def _tensors(self) -> dict[str, Tensor]:
        return self.network.state_dict() | self.optimiser.state()
