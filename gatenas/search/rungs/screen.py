"""Scores pretrained networks without training them: a linear probe on frozen features, by leave-one-out.

Each trunk first runs over a few hundred images at the largest size that fits. Optuna then proposes trunks, image sizes,
depths, taps and pairs of modules. The best few are scored again on more images, and their probes become their heads.
"""

import random
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import optuna
from optuna.trial import TrialState
from torch import Tensor

from gatenas.progress import say
from gatenas.runs.summary import ScreenRow
from gatenas.schema import digest
from gatenas.search import cascades
from gatenas.search import constants as c
from gatenas.search.candidate import Candidate, Entrant
from gatenas.search.default_space import pretrained_trunks
from gatenas.search.planner import Rung
from gatenas.search.round import Round
from gatenas.search.screening import Prober, head_weights, joined, joined_costs, pass_of, variants
from gatenas.search.sizing import LARGEST_IMAGE
from gatenas.space.spec import Architecture
from gatenas.space.taps import stage_count
from gatenas.stats import metric_of
from gatenas.text import percent, plural
from gatenas.trainers.probe import Probe, class_weights, cross_entropy

CANDIDATES, MOST_PROPOSALS = 110, 800
FIRST_SHARE, WIDE_SHARE = 0.22, 0.65
"""Of the screen's time: for one pass of each trunk, and for all that comes before the best are scored again."""
FEWEST_IMAGES, FEWEST_PER_CLASS, MOST_FIRST_IMAGES, MOST_IMAGES = 200, 4, 1500, 6000
RESIZED_TRUNKS = 2
"""Another image size costs another pass, so only so many of the leading trunks get one."""
CLOSE_LOSS = 1.1
"""A second trunk whose loss is within this factor of the first's is scored again, even if both then get few images."""
QUICK_PENALTIES = (0.5,)


def run(search: Round, rung: Rung, entrants: list[Entrant]) -> list[Entrant]:
    """Return the best candidates, each with a head to start from, and note the baseline."""
    found = search.decide("screen", lambda: _Screen(search, rung).run())
    search.records.facts["screen"] = found["rows"]
    search.sizer.ms_per_work |= found["ms_per_work"]
    search.findings.baseline = Candidate.parse(found["baseline"]) if found["baseline"] else None
    return [Entrant(Candidate.parse(candidate)) for candidate in found["survivors"]]


class _Screened(TypedDict):
    rows: list[ScreenRow]
    survivors: list[dict[str, Any]]
    baseline: dict[str, Any] | None
    ms_per_work: dict[str, float]


@dataclass(frozen=True)
class _Scored:
    candidate: Candidate
    loss: float
    """By which candidates are ranked: the row's, times the candidate's `error_factor`."""
    row: ScreenRow
    probes: list[Probe]


@dataclass
class _Screen:
    search: Round
    rung: Rung
    scored: dict[str, _Scored] = field(default_factory=dict)
    priced: float = 0.0
    """The seconds that the passes so far should have taken."""

    def run(self) -> _Screened:
        search, sizer = self.search, self.search.sizer
        self.began, self.seconds = search.clock(), search.seconds_for(self.rung)
        search.show(self.rung, "Screening pretrained networks", 0)
        self.cut = any(rung.name == "cut" for rung in search.plan.rungs) and self._allows(modules=1)
        cut_cap = self.cut * min(sizer.pretrained_cap, c.CUT_SHARE * search.plan.span * search.plan.rate / c.CUT_IMAGES)
        usable = search.space.values("pixels") in ((), ("standard",))  # other scaling would change the features
        trunks = pretrained_trunks(search.space) if usable else []
        self.trunks: list[list[Candidate]] = []
        self.deepest: dict[tuple[Any, ...], Candidate] = {}
        for place, trunk in enumerate(trunks):
            if self.trunks and self._spent() + self._first_seconds(FEWEST_IMAGES) > WIDE_SHARE * self.seconds:
                say(f"The budget allows screening only the first {place} of {len(trunks)} pretrained trunks.")
                break
            if found := variants(trunk, search.space, sizer, cut_cap):
                self.trunks.append(found)
                self.deepest |= {pass_of(one.architecture): one for one in reversed(found)}
        if not self.trunks:
            return {"rows": [], "survivors": [], "baseline": None, "ms_per_work": sizer.ms_per_work}
        self._score_widely()
        survivors, baseline = self._score_the_best()
        best = min(self.scored.values(), key=lambda one: (-one.row["images"], one.loss)).row
        say(
            f"Screened {plural(len(self.scored), 'pretrained network')} with linear probes. Best: {best['label']}, "
            f"{percent(best['val_metric'])} (leave-one-out on {best['images']:,} training images)."
        )
        return {
            "rows": [one.row for one in sorted(self.scored.values(), key=lambda one: (-one.row["images"], one.loss))],
            "survivors": [one.to_dict() for one in survivors],
            "baseline": baseline.to_dict() if baseline else None,
            "ms_per_work": sizer.ms_per_work,
        }

    def _spent(self) -> float:
        return self.search.clock() - self.began if self.search.plan.time else self.priced

    def _image_seconds(self, passes: Any) -> float:
        """Return the time that these passes take for one image."""
        return (
            sum(self.deepest[name].work for name in passes)
            * c.FINE_TUNING_FORWARD_SHARE
            / self.search.throughput.rate("screen")
        )

    def _first_seconds(self, images: int) -> float:
        """Return the time that one pass of each trunk takes over so many images."""
        return images * self._image_seconds(pass_of(found[0].architecture) for found in self.trunks)

    def _prober(self, count: float, most: int) -> Prober:
        images = self.search.images
        count = min(max(min(count, most), FEWEST_IMAGES, FEWEST_PER_CLASS * len(images.classes)), len(images.train))
        deepest = {name: one.architecture for name, one in self.deepest.items()}
        balanced = self.search.records.facts["metric"] == "balanced_accuracy"
        return Prober(images, self.search.device, int(count), balanced, deepest)

    def _score_widely(self) -> None:
        self.prober = self._prober(FIRST_SHARE * self.seconds / self._first_seconds(1), MOST_FIRST_IMAGES)
        for found in self.trunks:
            if not self.scored or self._spent() < self.seconds:
                for one in self._fixed_choices(found):
                    self._score(one, "prior")
        self.trunks = [found for found in self.trunks if pass_of(found[0].architecture) in self.prober.features]
        self.allowed = [one for found in self.trunks for one in found if self._in_space(one)]

        study, seeds = optuna.create_study(), random.Random(self.search.config.seed)
        guided = optuna.samplers.TPESampler(seed=seeds.getrandbits(31), n_startup_trials=12)
        unguided, accepted = optuna.samplers.RandomSampler(seed=seeds.getrandbits(31)), True
        for _ in range(MOST_PROPOSALS):
            if len(self.scored) >= CANDIDATES or self._spent() > self.seconds or not (options := self._options()):
                break
            study.sampler = guided if accepted else unguided  # TPE would repeat what was just rejected
            trial = study.ask()
            candidate = self._propose(trial, options)
            if accepted := candidate is not None and candidate.identity not in self.scored:
                assert candidate
                study.tell(trial, self._score(candidate, "optuna").loss)
            else:
                study.tell(trial, state=TrialState.FAIL)

    def _fixed_choices(self, found: list[Candidate]) -> list[Candidate]:
        """Return what is scored whatever Optuna proposes: a trunk at its deepest and, if that is over, as it fits."""
        same_pass = [one for one in found if pass_of(one.architecture) == pass_of(found[0].architecture)]
        fitting = [one for one in same_pass if self.search.sizer.fits(one)]
        return [*same_pass[:4], *fitting[:2], *[one for one in same_pass if self._in_space(one)][:1]]

    def _propose(self, trial: optuna.Trial, options: list[Candidate]) -> Candidate | None:
        """Return one of the options or a pair of them, or None if nothing fits beside the first of a pair."""
        sizer = self.search.sizer
        first = _suggest(trial, "first", options)
        if not (self._allows(modules=2) and trial.suggest_categorical("pair", [False, True])):
            return first

        def fits_beside(one: Candidate) -> bool:
            usage = sizer.usage(joined_costs(first, one, sizer.early_exit)).values()
            return one is not first and max(usage, default=0) <= 1 and first.work + one.work <= sizer.pretrained_cap

        partners = list(filter(fits_beside, options))
        return joined(first, _suggest(trial, "second", partners), sizer.early_exit) if partners else None

    def _options(self) -> list[Candidate]:
        """Return the candidates whose features are at hand, or are worth the time that another pass takes."""
        singles = [one.architecture for one in self._ranked() if not one.architecture.modules_differ]
        leading = list(dict.fromkeys(spec.trunk for spec in singles))[:RESIZED_TRUNKS]
        spare = (WIDE_SHARE * self.seconds - self._spent()) / self.prober.count
        passes = {name for name in self.deepest if name[0] in leading and self._image_seconds([name]) <= spare}
        passes |= self.prober.features.keys()
        return [one for one in self.allowed if pass_of(one.architecture) in passes]

    def _allows(self, modules: int) -> bool:
        """Return whether the space has networks of so many modules with nothing added, as pairs and cuts are."""
        space = self.search.space
        return (
            modules in space.values("modules") and "none" in space.values("attention") and space.values("views") != (3,)
        )

    def _in_space(self, one: Candidate) -> bool:
        space, spec = self.search.space, one.architecture
        keys = {"taps": spec.taps, "head_conv": spec.head_conv, "stages": spec.stages or stage_count(spec)}
        return all(key not in space or value in space.values(key) for key, value in keys.items())

    def _ranked(self) -> list[Candidate]:
        return [one.candidate for one in sorted(self.scored.values(), key=lambda one: one.loss)]

    def _probe(self, spec: Architecture, prober: Prober) -> Probe:
        search, name = self.search, pass_of(spec)
        known = self.scored.get(digest(spec.identity, {}))
        if known and prober is self.prober:
            return known.probes[0]
        began, new = search.clock(), name not in prober.features
        probe = prober.probe(spec, **{"penalties": QUICK_PENALTIES} if prober is self.prober else {})
        if new:
            self.priced += prober.count * self._image_seconds([name])
            if search.plan.time:
                work = prober.count * self.deepest[name].work * c.FINE_TUNING_FORWARD_SHARE
                search.throughput.add("screen", work, search.clock() - began)
        return probe

    def _score(self, candidate: Candidate, proposed_by: Any, prober: Prober | None = None) -> _Scored:
        if prober is None and candidate.identity in self.scored:
            return self.scored[candidate.identity]
        prober, spec, metric = prober or self.prober, candidate.architecture, self.search.records.facts["metric"]
        self.search.show(self.rung, "Screening pretrained networks", self._spent() / self.seconds, spec.label)
        probes = [self._probe(module, prober) for module in spec.module_specs]
        logits: Tensor = sum(probe.held_out for probe in probes) / len(probes)  # type: ignore[assignment]
        if self.search.sizer.early_exit and len(probes) == 2:
            logits = cascades.planned_logits(probes[0].held_out, probes[1].held_out)
        loss = cross_entropy(logits, prober.labels, class_weights(prober.labels, prober.balanced))
        answers, labels = logits.argmax(1).numpy(), prober.labels.numpy()
        row = ScreenRow(
            phase="screen",
            state="complete",
            proposed_by=proposed_by,
            label=spec.label,
            architecture=spec.to_dict(),
            params=candidate.params,
            macs=candidate.macs,
            latency_ms=candidate.latency_ms,
            fits=self.search.sizer.fits(candidate),
            images=prober.count,
            loss=round(loss, 5),
            val_accuracy=metric_of(answers, labels),
            val_metric=metric_of(answers, labels, metric),
        )
        self.scored[candidate.identity] = _Scored(candidate, loss * candidate.error_factor, row, probes)
        return self.scored[candidate.identity]

    def _score_the_best(self) -> tuple[list[Candidate], Candidate | None]:
        """Score the leaders and the baseline on as many images as time allows, and store their heads."""
        sizer = self.search.sizer
        ranked = list({(one.identity_at_any_size, sizer.fits(one)): one for one in reversed(self._ranked())}.values())
        ranked.sort(key=lambda one: self.scored[one.identity].loss)
        fitting = [one for one in ranked if sizer.fits(one)]
        baseline = self._baseline(fitting)
        allowed = [one for one in ranked if one.architecture.modules_differ or self._in_space(one)]
        allowed = [one for one in allowed if self.cut or sizer.fits(one)]
        if not allowed:
            return [], None
        # One that fits as it is goes on in any case, since a cut can fail.
        needed = [*allowed[:1], *[one for one in allowed if sizer.fits(one)][:1], *filter(None, [baseline])]

        def passes(chosen: list[Candidate]) -> set[Any]:
            return {pass_of(module) for one in chosen for module in one.architecture.module_specs}

        def affordable(chosen: list[Candidate]) -> float:
            return self.prober.count + max(0, self.seconds - self._spent()) / self._image_seconds(passes(chosen))

        chosen, wanted = list(needed), min(len(self.search.images.train), MOST_IMAGES) / 2
        trunks = {one.architecture.trunk: one for one in reversed(allowed) if not one.architecture.modules_differ}
        rivals = sorted(trunks.values(), key=allowed.index)[: self.rung.survivors] + allowed[: self.rung.survivors]
        losses = {name: one.loss for name, one in self.scored.items()}
        for one in rivals:  # the best of other trunks, and then whatever else their passes serve
            close = one in rivals[1:2] and losses[one.identity] < CLOSE_LOSS * losses[rivals[0].identity]
            if one not in chosen and (close or passes([one]) <= passes(chosen) or affordable([*chosen, one]) >= wanted):
                chosen.append(one)
        prober = self._prober(affordable(chosen), MOST_IMAGES)
        for one in {one.identity: one for one in chosen}.values():
            self._score(one, self.scored[one.identity].row["proposed_by"], prober)
        order = sorted({one.identity for one in chosen if one in allowed}, key=lambda name: self.scored[name].loss)
        fits = [name for name in order if self.scored[name].row["fits"]]
        kept = dict.fromkeys([*order[: self.rung.survivors], *fits[:1]])
        survivors = list(filter(None, (self._ready(self.scored[name]) for name in kept)))
        survivors[:1] = [replace(one, favourite=True) for one in survivors[:1]]
        return survivors, baseline and self._ready(self.scored[baseline.identity])

    def _baseline(self, fitting: list[Candidate]) -> Candidate | None:
        """Return the best trunk with its usual head: a whole one or, if none fits, one cut at a stage's end."""
        untapped = [one for one in fitting if not one.architecture.taps and not one.architecture.modules_differ]
        whole = [one for one in untapped if one.architecture.head_conv and not one.architecture.stages]
        return next(iter(whole or untapped), None)

    def _ready(self, scored: _Scored) -> Candidate | None:
        """Return a candidate with its exact costs and its head stored, at a smaller image if the estimate was low."""
        search, spec, keys = self.search, scored.candidate.architecture, dict(scored.candidate.keys)
        candidate: Candidate | None = search.sizer.describe(spec, keys, spec.modules)
        if scored.row["fits"]:
            if "image_size" in keys:  # which also stops the sizer from dropping stages that the head reads
                keys[LARGEST_IMAGE] = keys["image_size"] if "image_size" in search.space else keys.pop("image_size")
            candidate = search.sizer.fit(keys)
        parent = digest("probe", spec.identity, scored.row["images"])
        search.ledger.store_weights(parent, head_weights(spec, scored.probes))
        return candidate and replace(candidate, parent=parent)


def _suggest(trial: optuna.Trial, name: str, options: list[Candidate]) -> Candidate:
    """Let Optuna choose a candidate, a key at a time. A parameter's name holds its choices, which cannot change."""
    for key in ("trunk", "pretrained", "image_size", "stages", "head_conv", "taps"):
        values = list(dict.fromkeys(getattr(one.architecture, key) for one in options))
        value = trial.suggest_categorical(f"{name} {key} of {values}", values) if values[1:] else values[0]
        options = [one for one in options if getattr(one.architecture, key) == value]
    return options[0]
