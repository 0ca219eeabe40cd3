"""Proposes candidates that are new and that fit. Sampling happens in memory, so what is rejected leaves no trace."""

import json
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Literal

import optuna
from optuna import distributions, samplers
from optuna.trial import FrozenTrial, TrialState

from gatenas.records import Settings
from gatenas.schema import digest
from gatenas.search import default_space
from gatenas.search.candidate import Candidate
from gatenas.search.plan import Plan
from gatenas.search.sizing import WORK_SHARE, Sizer
from gatenas.search.study import Study
from gatenas.space.choices import Choice, Picker, Range, Space, split_keys
from gatenas.space.spec import Architecture

SAMPLERS: dict[str, Callable[[int], samplers.BaseSampler]] = {
    "tpe": lambda seed: samplers.TPESampler(seed=seed, n_startup_trials=6),
    "gp": lambda seed: samplers.GPSampler(seed=seed, n_startup_trials=6),
    "nsga2": lambda seed: samplers.NSGAIISampler(seed=seed, population_size=8),
    "random": lambda seed: samplers.RandomSampler(seed=seed),
}
WORK_SHARES = (1.0, 0.6, 0.3)
GUIDED_ATTEMPTS = 4
"""A sampler that keeps proposing what is known or unfit gives way to Optuna's random sampler after so many attempts."""
MOST_ATTEMPTS, MOST_MISFITS = 400, 100
SLOW_AFTER_MISFITS = 40
"""After so many proposals that do not fit, one that is slow to train will do."""
START = "screened"
"""The parameter that says which of the screen's networks a trial builds on."""
SCREENED_KEYS = ("trunk", "pretrained", "image_size", "stages", "taps", "head_conv")
MEMORY = 100
"""The sampler sees this many of the best trials and of the latest, so that its cost does not grow."""


def preferring(wish: Mapping[str, Any], rng: random.Random) -> Picker:
    """Return a picker that takes the wished value wherever the space has it, and otherwise draws one."""

    def pick(key: str, choice: Choice) -> Any:
        if not isinstance(choice, Range):
            return wish[key] if key in wish and wish[key] in choice else rng.choice(choice)
        if key in wish and choice.low <= wish[key] <= choice.high:
            return wish[key]
        if choice.log:
            value = math.exp(rng.uniform(math.log(choice.low), math.log(choice.high)))
            return round(value) if choice.whole else min(max(value, choice.low), choice.high)
        return rng.randint(int(choice.low), int(choice.high)) if choice.whole else rng.uniform(choice.low, choice.high)

    return pick


def _name(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list) else value


def _distribution(choice: Choice) -> distributions.BaseDistribution:
    if not isinstance(choice, Range):
        return distributions.CategoricalDistribution([_name(value) for value in choice])
    if choice.whole:
        return distributions.IntDistribution(int(choice.low), int(choice.high), log=choice.log)
    return distributions.FloatDistribution(choice.low, choice.high, log=choice.log)


def _suggesting(trial: optuna.Trial, parameter: Callable[[str, Choice], str]) -> Picker:
    def pick(key: str, choice: Choice) -> Any:
        key = parameter(key, choice)
        if not isinstance(choice, Range):
            names = [_name(value) for value in choice]
            return choice[names.index(trial.suggest_categorical(key, names))]
        if choice.whole:
            return trial.suggest_int(key, int(choice.low), int(choice.high), log=choice.log)
        return trial.suggest_float(key, choice.low, choice.high, log=choice.log)

    return pick


@dataclass
class Proposal:
    """A point of the space, and the trial that would record it."""

    by: Literal["optuna", "prior"]
    keys: Settings = field(default_factory=dict)
    start: Candidate | None = None
    """The screened network that it builds on."""
    asked: dict[str, tuple[Choice, Any]] = field(default_factory=dict)
    """Each open parameter's choices, and its value."""
    sampler_notes: dict[str, Any] = field(default_factory=dict)

    def trial(self) -> FrozenTrial:
        """Return a running trial with the keys that were open."""
        return optuna.create_trial(
            state=TrialState.RUNNING,
            params={name: _name(value) for name, (_, value) in self.asked.items()},
            distributions={name: _distribution(choice) for name, (choice, _) in self.asked.items()},
            system_attrs=self.sampler_notes,
        )


class Proposer:
    """Draws from one sampler. A proposal depends on the seed, its trial's number and the trials before it.

    A fine-tuning trial adds to one of the `screened` networks. Any other is drawn from the whole of its space.
    """

    def __init__(
        self, plan: Plan, study: Study, sizer: Sizer, sampler: str, seed: int, screened: Sequence[Candidate] = ()
    ) -> None:
        self.plan, self.study, self.sizer, self.sampler, self.seed = plan, study, sizer, sampler, seed
        self.space = Space.parse(plan.space)
        self.screened = {f"{place}: {one.architecture.label}": one for place, one in enumerate(screened)}
        self.scratch_space = _without_weights(self.space) if screened else self.space
        self._taken = {task.candidate.identity for task in study.tasks()}
        self._seen: set[str] = set()
        self._distributions = {name: one for trial in study.trials for name, one in trial.distributions.items()}
        self._grid = self._grid_points()
        self._mirror: optuna.Study | None = None
        self._mirrored: set[int] = set()

    def propose(self, fixed: bool, fine_tune: bool) -> tuple[FrozenTrial, Candidate] | None:
        """Return a candidate that no trial has had, or None if there seems to be none left.

        With `fixed`, the next of a fixed list comes before Optuna's. `fine_tune` says which kind is in the lead.
        """
        misfits = 0
        for proposal, may_skip in self._proposals(fixed, bool(self.screened) and fine_tune):
            if (point := digest(proposal.keys)) in self._seen:
                continue
            skip_slow = may_skip and misfits < SLOW_AFTER_MISFITS
            candidate = self.sizer.fit(proposal.keys, skip_slow)
            if candidate and candidate.identity not in self._taken:
                return self._accept(proposal, candidate)
            if candidate is None:
                misfits += 1
                if misfits >= MOST_MISFITS and self.sampler != "grid":
                    break
            if candidate or not skip_slow:
                self._seen.add(point)
        if fine_tune and self.screened and self.scratch_space:  # as when the only screened network was pruned
            return self.propose(fixed, fine_tune=False)
        if not self._taken:
            proposal = self._draw(
                "prior", preferring(self.plan.fallback | {WORK_SHARE: 1.0}, random.Random(0)), self.space
            )
            if candidate := self.sizer.fit(proposal.keys):
                return self._accept(proposal, candidate)
        return None

    def _accept(self, proposal: Proposal, candidate: Candidate) -> tuple[FrozenTrial, Candidate]:
        self._taken.add(candidate.identity)
        if (start := proposal.start) and candidate.architecture.views == 1:
            unchanged = candidate.architecture.identity == start.architecture.identity
            candidate = replace(candidate, parent=start.parent, favourite=start.favourite and unchanged)
        return proposal.trial(), replace(candidate, proposed_by=proposal.by)

    def _proposals(self, fixed: bool, fine_tune: bool) -> Iterator[tuple[Proposal, bool]]:
        """Yield proposals for a trial, each with whether it may be passed over for being too slow to train."""
        rng = random.Random(f"{self.seed} {len(self.study.trials)}")
        if self.sampler == "grid":
            for point in self._grid:
                space = None if point.get(START) in self.screened else self.scratch_space
                yield self._draw("prior", preferring(point, random.Random(0)), space), False
            return
        if fixed and (self.sampler != "random" or self.screened):
            for wish in self._fixed_choices(fine_tune):
                space = None if START in wish else self.scratch_space
                yield self._draw("prior", preferring(wish | {WORK_SHARE: 1.0}, random.Random(0)), space), False
        space = None if fine_tune else self.scratch_space
        for attempt in range(GUIDED_ATTEMPTS + MOST_ATTEMPTS):
            yield (
                self._sample(self.sampler if attempt < GUIDED_ATTEMPTS else "random", rng.getrandbits(31), space),
                True,
            )

    def _fixed_choices(self, fine_tune: bool) -> list[Settings]:
        """Return the best of each kind, so that measurement decides between them, and then more of the leading kind."""
        scratch = default_space.fixed_choices(self.plan.depth) if self.scratch_space else []
        screened = [default_space.BASELINE_KEYS | {START: name} for name in self.screened]
        return [*screened[:1], *scratch[:1], *(screened if fine_tune else scratch)[1:]]

    def _parameter(self, key: str, choice: Choice) -> str:
        """Return a key's name in the study. Optuna lets no parameter change its choices, as a later round's may."""
        distribution = _distribution(choice)
        same = self._distributions.setdefault(key, distribution) == distribution
        return key if same else f"{key} ({digest(str(distribution))[:4]})"

    def _draw(self, by: Literal["optuna", "prior"], pick: Picker, space: Space | None) -> Proposal:
        """Draw from a space or, with none, one of the screened networks and what to add to it."""
        proposal = Proposal(by)

        def noted(key: str, choice: Choice) -> Any:
            value = pick(key, choice)
            proposal.asked[self._parameter(key, choice)] = choice, value
            return value

        if space is None:
            proposal.start = self.screened[noted(START, tuple(self.screened))]
            keys = _building_on(proposal.start, self.space, noted)
        else:
            keys = space.sample(noted)
            fixed = {"image_size"} if Architecture(trunk=keys["trunk"]).from_library else {"width", "widths"}
            if not self.sizer.limits and not fixed & keys.keys():
                keys[WORK_SHARE] = noted(WORK_SHARE, WORK_SHARES)
        proposal.keys = {key: value for key, value in keys.items() if key != "epochs"}
        return proposal

    def _sample(self, sampler: str, seed: int, space: Space | None) -> Proposal:
        mirror = optuna.create_study() if sampler == "random" else self._history()
        mirror.sampler = SAMPLERS[sampler](seed)
        trial = mirror.ask()
        proposal = self._draw("optuna", _suggesting(trial, self._parameter), space)
        notes = mirror.tell(trial, state=TrialState.FAIL).system_attrs  # samplers ignore failed trials
        proposal.sampler_notes = {name: value for name, value in notes.items() if name.endswith("generation")}
        return proposal

    def _history(self) -> optuna.Study:
        """Return a study in memory of the finished trials. Those that failed score nothing, to be steered clear of."""
        ended = {number: trial for number, trial in enumerate(self.study.trials) if trial.state.is_finished()}
        if self._mirror is None or len(self._mirror.get_trials(deepcopy=False)) > 6 * MEMORY:
            self._mirror = optuna.create_study(directions=self.study.directions)
            best = sorted(ended, key=lambda number: -(ended[number].values or [0])[0])[:MEMORY]
            self._mirrored = set(list(ended)[:-MEMORY]) - set(best)
        for number in sorted(ended.keys() - self._mirrored):
            trial = ended[number]
            values = trial.values or [0.0, trial.user_attrs["task"]["candidate"]["macs"]][: len(self.study.directions)]
            known: dict[str, Any] = {name: getattr(trial, name) for name in ("params", "distributions", "system_attrs")}
            self._mirror.add_trial(optuna.create_trial(values=values, **known))
            self._mirrored.add(number)
        return self._mirror

    def _grid_points(self) -> Iterator[Settings]:
        """Yield every point of the grid once, in strides long enough that the first few already differ widely."""
        axes = {key: self.space.values(key) for key in self.space.choices} | {WORK_SHARE: WORK_SHARES}
        if self.screened:
            axes = {START: (*self.screened, *[None] * bool(self.scratch_space)), **axes}
        total = math.prod(map(len, axes.values()))
        stride = next(step for step in count(round(total * 0.618)) if math.gcd(step, total) == 1)
        for visit in range(total):
            place, point = (self.seed + visit) * stride % total, {}
            for key, values in axes.items():
                place, index = divmod(place, len(values))
                point[key] = values[index]
            yield point


def _without_weights(space: Space) -> Space | None:
    """Return the part of a space that trains from scratch, if it has one."""
    if False in space.values("pretrained"):
        return space | Space({"pretrained": (False,)})
    trunks = tuple(trunk for trunk in space.values("trunk") if not Architecture(trunk=trunk).from_library)
    return space | Space({"trunk": trunks}) if trunks else None


def _building_on(start: Candidate, space: Space, pick: Picker) -> Settings:
    """Return a screened network's keys, with the others drawn. A pair, or a cut network, takes only a recipe."""
    spec = start.architecture
    others = Space({key: choice for key, choice in space.choices.items() if key not in SCREENED_KEYS})
    others |= Space({"trunk": (spec.module_specs[0].trunk,)})
    if not (spec.modules_differ or spec.layout):
        return others.sample(pick) | start.keys
    # The screen has shown that both of a pair earn their cost, which a loss on images that they have fitted cannot.
    others |= Space({"modules": (spec.modules,), "attention": ("none",), "views": (1,), "sparsity": (0.0,)})
    return split_keys(others.sample(pick))[1] | start.keys
