"""Divides a budget among rungs, and bounds the networks' size. These are pure functions of a few numbers."""

import math
from dataclasses import dataclass

from gatenas.search import constants as c


@dataclass(frozen=True)
class Rung:
    """One step of a search. `run` in the file `rungs/<name>.py` scores the candidates that reach it."""

    name: str
    share: float
    """Of the budget's seconds. What a rung does not use goes to the final training."""
    survivors: int
    """How many candidates go on."""
    runs: int = 1
    """Trials for `explore`, and seeds for `finalist`."""


@dataclass(frozen=True)
class Budget:
    """The time that a search has, and what its devices can do in it."""

    seconds: float
    """For all the rungs."""
    rate: float
    """Work in a second on one device."""
    images: int
    """In the training split."""
    on_gpu: bool = False
    devices: int = 1
    timed: bool = False
    """Whether the clock binds. If not, `seconds` and `rate` only say how much work to do."""
    trials: int | None = None
    final_epochs: float | None = None
    """Like `trials`, set only if the user gave it."""

    @property
    def job_seconds(self) -> float:
        """A job's time apart from its steps."""
        return c.GPU_JOB_SECONDS if self.on_gpu else c.CPU_JOB_SECONDS

    def epochs(self, work: float, share: float = 1.0) -> float:
        """Return the epochs that a share of the budget buys, of a network with this work for each image."""
        return share * self.seconds * self.rate / (work * self.images)


def default_seconds(images: int, work: float, rate: float, on_gpu: bool) -> float:
    """Return the budget when the user gives no time, from the work of a typical network."""
    epochs = (c.DEFAULT_GPU_EPOCHS if on_gpu else c.DEFAULT_CPU_EPOCHS) * max(1, c.DEFAULT_IMAGES / images) ** (1 / 3)
    return min(epochs * images * work / rate, c.DEFAULT_GPU_SECONDS if on_gpu else c.DEFAULT_CPU_SECONDS)


def work_caps(budget: Budget, reference_work: float) -> tuple[float, float]:
    """Return the most work for one image that leaves the final training long enough: from scratch, and pretrained."""
    per_image = (1 - sum(c.SHORT_SHARES.values())) * budget.seconds * budget.rate / budget.images
    spare = max(1, per_image / (c.SCRATCH_EPOCHS * reference_work))
    scratch = per_image / (c.SCRATCH_EPOCHS * spare**c.LENGTH_EXPONENT)
    scratch = max(scratch, min(reference_work, per_image / c.FEWEST_SCRATCH_EPOCHS))
    share = 1 - _screen_share(budget) - sum(c.FINE_TUNING_SHARES.values())
    pretrained = share * _fine_tuning_work(budget)
    most = per_image / budget.final_epochs if budget.final_epochs and budget.timed else math.inf
    return min(scratch, most), min(pretrained, most)


def plan_rungs(budget: Budget, work: float, pretrained: bool = False, cut: bool = False) -> tuple[Rung, ...]:
    """Return the rungs, in order, for candidates of about this work.

    With `pretrained` trunks a screen comes first. With `cut`, those that it likes may be cut down to the limit.
    """
    long = budget.epochs(work) >= c.LONG_EPOCHS and budget.seconds >= c.LONG_JOBS * budget.job_seconds
    shares = c.LONG_SHARES if long else c.FINE_TUNING_SHARES if pretrained else c.SHORT_SHARES
    finalists = 1 if pretrained and not long else 2
    trials = _trials(budget, work, shares["explore"], c.FEWEST_FINE_TUNING_TRIALS if pretrained else c.FEWEST_TRIALS)
    explore = shares["explore"]
    if budget.trials and not budget.timed:  # more trials of the usual length, and nothing less for the other rungs
        explore *= budget.trials / trials
    trials = budget.trials or trials
    promoted = int(trials * c.PROMOTED_SHARE) if long else 0
    rungs = [
        Rung("screen", _screen_share(budget) * (0.5 if long else 1), 3) if pretrained else None,
        Rung("cut", c.CUT_SHARE, 3) if pretrained and cut else None,
        Rung("explore", explore, max(finalists, promoted), trials),
        Rung("promote", shares["promote"], finalists) if promoted > finalists else None,
        Rung("finalist", shares["finalist"], 1, runs=finalists),
        Rung("augment", shares["augment"], 1),
        Rung("prune", 0, 1),
    ]
    used = sum(rung.share for rung in rungs if rung) - explore + shares["explore"]
    return *filter(None, rungs), Rung("final", 1 - used, 1)


def _fine_tuning_work(budget: Budget) -> float:
    """Return the work for one image at which the shortest useful fine-tune takes the whole budget."""
    return budget.seconds * budget.rate / (c.FINE_TUNING_EPOCHS * min(budget.images, c.FINE_TUNING_IMAGES))


def _screen_share(budget: Budget) -> float:
    usual = c.SCREEN_SHARE * min(1, c.SCREEN_SPAN / budget.seconds) ** c.SCREEN_EXPONENT
    spare = 1 - sum(c.FINE_TUNING_SHARES.values()) - c.FINE_TUNING_WORK / _fine_tuning_work(budget)
    return min(usual, max(c.LEAST_SCREEN_SHARE, spare)) if budget.timed else usual


def _trials(budget: Budget, work: float, share: float, fewest: int) -> int:
    if not budget.timed:
        return c.DEFAULT_GPU_TRIALS if budget.on_gpu else fewest
    worthwhile = max(fewest, c.TRIALS_PER_ROOT_EPOCH * math.sqrt(budget.epochs(work, share)))
    affordable = c.SET_UP_SHARE * share * budget.seconds / budget.job_seconds
    return 2 * budget.devices * max(1, round(min(worthwhile, affordable) / 2))
