"""Gathers what the planner needs: the space, the weights, the device's rate. It refuses before anything is stored."""

import math
import random
from dataclasses import replace
from statistics import fmean

import torch

from gatenas.config import Config
from gatenas.data.images import Images
from gatenas.deploy import confidence
from gatenas.errors import GatenasError
from gatenas.exporting.exporter import CHECKED_IMAGES
from gatenas.progress import Status, show
from gatenas.runs.ledger import run_jobs
from gatenas.search import constants as c
from gatenas.search import default_space, planner
from gatenas.search.baseline import cheapest_keys, largest_resnet
from gatenas.search.budget import Clock, work_of
from gatenas.search.plan import Plan
from gatenas.search.planner import Budget
from gatenas.search.proposals import preferring
from gatenas.search.screening import CUTTABLE, MOST_CUT
from gatenas.search.sizing import Sizer
from gatenas.space.choices import Space
from gatenas.space.cost import Cost
from gatenas.space.recipe import Recipe
from gatenas.text import duration
from gatenas.trainers.defaults import resolve
from gatenas.trainers.job import Executor, Job, Outcome

GPU_TIMED_STEPS = 100
CPU_BATCH = 32
CPU_TIMED_SECONDS = (0.1, 0.2, 0.2, 0.2)
"""The first run warms up. The fastest counts, since a moment's load on the machine would shrink the whole plan."""
OUTLIER_IMAGES = 3 * confidence.OUTLIERS_OF_A_KIND


def make_plan(
    config: Config, images: Images, executor: Executor, sizer: Sizer, clock: Clock, earlier: Plan | None = None
) -> Plan:
    """Return the plan of the first round, or of the one after `earlier`."""
    show(Status("Planning", 0.0))
    options, on_gpu, count = config.search, executor.on_gpu, len(images.train)
    space = Space.parse(earlier.space) if earlier else default_space.search_space(config, images, on_gpu)
    fallback = cheapest_keys(space, _allowing_cuts(sizer, space))
    if not earlier:
        space = default_space.with_weights(space, config, sizer)
        fallback = cheapest_keys(space, _allowing_cuts(sizer, space))
    pretrained = bool(default_space.pretrained_trunks(space))

    reference = sizer.cost(c.REFERENCE_NETWORK)
    reference_work = work_of(reference, on_gpu)
    rate = _measure_rate(images, executor, sizer) if options.time or on_gpu else c.CPU_RATE
    epochs = next(iter(space.values("epochs")), None)
    budget = Budget(0, rate, count, on_gpu, executor.devices, bool(options.time), options.trials, epochs)
    if options.time:
        spoken_for = clock() + closing_seconds(reference, images, None if on_gpu else rate, options.int8)
        least = c.FEWEST_JOBS * budget.job_seconds + c.FEWEST_IMAGES * reference_work / rate
        _refuse_if_short(options.time, spoken_for + least, clock)
        budget = replace(budget, seconds=options.time - spoken_for)
    else:
        usual = reference_work * (c.PRETRAINED_WORK if pretrained else 1)
        budget = replace(budget, seconds=planner.default_seconds(count, usual, rate, on_gpu))

    scratch_cap, pretrained_cap = planner.work_caps(budget, reference_work)
    sizer = replace(sizer, scratch_cap=scratch_cap, pretrained_cap=pretrained_cap)
    baseline = largest_resnet(sizer) or _allowing_cuts(sizer, space).fit(fallback)
    assert baseline
    work, depth = baseline.work, baseline.architecture.depth
    if pretrained:
        work = min(pretrained_cap, c.PRETRAINED_WORK * reference_work) if on_gpu else pretrained_cap
    elif "width" in space or "widths" in space:  # no cap holds these networks, so see what they cost
        keys = [space.sample(preferring(wish, random.Random(0))) for wish in default_space.fixed_choices(depth)]
        work = fmean([one.work for one in map(sizer.fit, keys) if one] or [work])
        if not options.time:
            longer = planner.default_seconds(count, reference_work * work / scratch_cap, rate, on_gpu)
            budget = replace(budget, seconds=max(budget.seconds, longer))
    return Plan(
        round=earlier.round + 1 if earlier else 0,
        asked_trials=options.trials,
        time=options.time,
        rungs=planner.plan_rungs(budget, work, pretrained, cut=bool(options.max_params or options.max_size)),
        begins=clock(),
        span=budget.seconds,
        rate=rate,
        space=space.to_dict(),
        fallback=fallback,
        scratch_cap=scratch_cap,
        pretrained_cap=pretrained_cap,
        ms_per_work=sizer.ms_per_work,
        depth=depth,
    )


def closing_seconds(cost: Cost, images: Images, cpu_rate: float | None, int8: bool) -> float:
    """Return the time to keep for scoring such a network on test images, exporting it, and writing the report.

    `cpu_rate` is None after training on a GPU, where only the export's check runs on the CPU.
    """
    calibration = min(len(images.val), confidence.VAL_IMAGES) + min(len(images.train), confidence.TRAIN_IMAGES)
    on_device = len(images.test or ()) + calibration + OUTLIER_IMAGES
    scored = 2 * min(len(images.val), CHECKED_IMAGES[0]) + on_device * bool(cpu_rate)  # the check runs both forms
    rate = cpu_rate or c.CPU_RATE * min(torch.get_num_threads(), 8) / 2
    fixed = c.EXIT_SECONDS + c.REPORT_SECONDS + c.EXPORT_SECONDS + c.EXPORT_SECONDS_PER_LAYER * cost.layers
    fixed += (c.INT8_SECONDS + c.INT8_IMAGES * cost.work / rate) * int8
    return fixed + scored * cost.work * c.FORWARD_SHARE / rate


def _allowing_cuts(sizer: Sizer, space: Space) -> Sizer:
    """Return the sizer, with room for what the gate will cut if the space has only pretrained trunks."""
    if len(default_space.pretrained_trunks(space)) < len(space.values("trunk")):
        return sizer
    limits = {name: MOST_CUT * limit for name in CUTTABLE if (limit := getattr(sizer.limits, name))}
    return replace(sizer, meter=replace(sizer.meter, limits=sizer.limits.changed(**limits)))


def _refuse_if_short(time: float, least: float, clock: Clock) -> None:
    if time < least:
        used = f", {duration(clock.before)} of which this search has used already" if clock.before else ""
        enough = clock.before + 1.25 * (least - clock.before)  # with room for the next start to be slower
        raise GatenasError(
            f"--time {duration(time)} is too short to train and export anything here. "
            f"Give at least {duration(math.ceil(enough))}{used}."
        )


def _measure_rate(images: Images, executor: Executor, sizer: Sizer) -> float:
    """Return the work that one device does in a second, from the steps of a ResNet once it is warm."""
    spec = c.GPU_REFERENCE_NETWORK if executor.on_gpu else c.REFERENCE_NETWORK
    work, count = work_of(sizer.cost(spec), executor.on_gpu), len(images.train)

    def run(recipe: Recipe) -> Outcome:
        job = Job(spec, resolve(recipe, spec, images, executor.on_gpu), seed=0, val_images=32)
        (outcome,) = run_jobs(executor, [job])
        if outcome.error:
            raise GatenasError(f"Even {spec.label} could not be trained: {outcome.error}.")
        return outcome

    if executor.on_gpu:
        batch = min(c.GPU_BATCH, resolve(Recipe(), spec, images, True).batch_size or c.GPU_BATCH)
        outcome = run(Recipe(epochs=GPU_TIMED_STEPS * batch / count, batch_size=batch))
        return batch * work / (outcome.pace or outcome.step_seconds / GPU_TIMED_STEPS)
    rates: list[float] = []
    for seconds in CPU_TIMED_SECONDS:
        steps = max(2, round(seconds * max(rates, default=c.CPU_RATE) / work / CPU_BATCH))
        outcome = run(Recipe(epochs=steps * (batch := min(CPU_BATCH, count)) / count, batch_size=batch))
        rates.append(steps * batch * work / max(outcome.step_seconds, 1e-3))
    return max(rates)
