"""`report.html`: one file that opens offline, for a search, a comparison or a model."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from gatenas.data.images import Images
from gatenas.deploy.card import Card
from gatenas.reports import curves, drawing, verdict
from gatenas.reports.commands import commands
from gatenas.reports.costs import costs_of
from gatenas.reports.effects import effects
from gatenas.reports.evidence import Evidence, examine
from gatenas.reports.fronts import front_charts, screen_charts
from gatenas.reports.glossary import glossary
from gatenas.reports.subject import Subject, read_subject
from gatenas.reports.templating import write_page
from gatenas.runs.summary import JobRow, SearchSummary
from gatenas.text import plural
from gatenas.trainers.defaults import with_fitting_optimizer

Content = dict[str, Any]
"""The names that a template reads."""


def write_report(
    folder: Path, *, thumbnails: bool = True, images: Images | None = None, modules: Sequence[nn.Module] = ()
) -> Path:
    """Write `report.html` into the folder of a search, a comparison or a model, and return its path.

    Without `thumbnails` the page holds none of the images. `images` saves loading the model's data again, and
    `modules` are the user's own, for a model made with `gate`.
    """
    subject = read_subject(folder, images, modules)
    search, comparison, card, data = subject.search, subject.comparison, subject.card, subject.data
    labels = [card.architecture.label] if card else []
    content: Content = {
        "subject": subject,
        "summary": subject.summary or {"kind": "model"},
        "card": card,
        "data": data,
        "metric": subject.metric,
        "sentence": verdict.sentence(subject),
        "context": verdict.context(subject),
        "tiles": verdict.tiles(subject),
        "commands": commands(subject),
        "costs_of": partial(costs_of, limits=subject.limits),
    }
    if search:
        labels += [row["label"] for row in search["finalists"]]
        labels += [row["label"] for row in (*search["jobs"], *search.get("screen", ()))]
        content |= _about_the_search(subject, search)
    if comparison:
        labels += [arm["label"] for arm in comparison["arms"]]
        runs = {arm["name"]: arm["curves"] for arm in comparison["arms"]}
        content["learning"] = curves.learning_charts(runs, subject.metric, "Each seed's run", subject.count_of("val"))
    content["glossary"] = glossary(labels, card.shape if card else data["shape"] if data else None)
    if card:
        content |= _about_the_model(subject, card, thumbnails)
    return write_page(folder, "page.html", content)


def _about_the_search(subject: Subject, search: SearchSummary) -> Content:
    failures = defaultdict(list)
    for job in search["jobs"]:
        if job["state"] == "failed":
            failures[job["reason"]].append(job)
    source = f"Short runs, each on up to {subject.count_of('val')}."
    return {
        "screen_charts": screen_charts(search, subject.metric),
        "fronts": front_charts(search, subject.metric, source),
        "effects": effects(search["jobs"]),
        "trials_source": source,
        "failures": failures,
    } | _about_the_gated_trial(subject, search["gated"])


def _about_the_gated_trial(subject: Subject, gated: JobRow | None) -> Content:
    """Return the gate of the best modular trial, unless the model has its own to show."""
    if not gated or (subject.card and len(subject.card.history.get("modules", ())) > 1):
        return {}
    if not (stored := subject.stored_job(gated["job"])):
        return {}
    (job, outcome), gate = stored, gated["architecture"].get("gate", "share")
    chart = curves.gate_chart(outcome.curve, outcome.cuts, gate, job["recipe"]["alpha"], f"Job {gated['job']}")
    removals = drawing.removals(outcome.cuts, outcome.modules, job["recipe"], gate != "none", subject.metric)
    return {"gated_chart": chart, "gated_removals": removals}


def _about_the_model(subject: Subject, card: Card, thumbnails: bool) -> Content:
    model, metric, final = subject.model, subject.metric, subject.search["final"] if subject.search else None
    last_pass = stored[1] if final and (stored := subject.stored_job(final["job"])) else None
    evidence = examine(model, subject.images, last_pass, thumbnails) if model and subject.images else None
    spec, images = card.architecture, subject.count_of("val")
    run = "The final training" if final else "The training before pruning" if subject.pruning else "This training"
    content = _about_the_modules(subject, card, run) | {
        "learning": curves.learning_charts({spec.label: [card.history.get("curve", [])]}, metric, run, images),
        "recipe": with_fitting_optimizer(card.recipe, spec).to_dict(),  # format 1 stored Muon where AdamW ran
        "evidence": evidence,
    }
    if evidence:
        calibration = evidence.calibration
        source = f"{subject.model_name}, on {plural(calibration['images'], 'validation image')}."
        content["reliability"] = curves.reliability_chart(calibration["bins"], source)
    return content | _about_pruning(subject, card, evidence)


def _about_the_modules(subject: Subject, card: Card, run: str) -> Content:
    """Return the drawing and each module's fate. A search's winner can lose modules before its final training."""
    curve, cuts, gate = card.history.get("curve", []), card.history.get("cuts", []), card.architecture.gate
    winner = next((row for row in subject.search["finalists"] if row["winner"]), None) if subject.search else None
    numbers, removals = [], []
    if winner and (stored := subject.stored_job(winner["jobs"][0])):
        job, earlier = stored
        if len(earlier.modules) > len(earlier.kept) == len(card.history["modules"]):
            card, numbers = drawing.with_earlier_run(card, job["architecture"], earlier), earlier.kept
            said = drawing.removals(earlier.cuts, earlier.modules, job["recipe"], gate != "none", subject.metric)
            removals = [f"In the winner's short run, before the final training: {line}" for line in said]
    history, recipe = card.history, dict(card.recipe)
    removals += drawing.removals(
        history.get("cuts", []), history.get("modules", []), recipe, gate != "none", subject.metric
    )
    return {
        "modules": drawing.modules(card, subject.model),
        "removals": removals,
        "gate_chart": curves.gate_chart(curve, cuts, gate, card.recipe.alpha, run, numbers),
    }


def _about_pruning(subject: Subject, card: Card, evidence: Evidence | None) -> Content:
    """Return what was measured of other cuts: by `prune` or the search, or else just now."""
    metric, record, cut, charts = subject.metric, subject.pruning, subject.cut, []
    source = f"Each cut before any fine-tuning, on {subject.count_of('val')}."
    content: Content = {"cut": cut}
    if cut:
        images = f", on {plural(cut['images'], 'validation image')}" if cut.get("images") else ""
        content["cut_source"] = source if record else f"The search's cuts, before any fine-tuning{images}."
        content["alpha_charts"] = curves.alpha_charts(cut, metric, content["cut_source"])
    if evidence and evidence.cuts:
        record = evidence.cuts
        source = f"{subject.model_name}, with no fine-tuning, on {plural(evidence.cut_images, 'validation image')}."
    if record.get("tradeoff"):
        charts.append(curves.tradeoff_chart(record["tradeoff"], card.architecture.modules, metric, source))
    if record.get("exits"):
        charts.append(curves.exit_chart(record["exits"], record.get("threshold"), metric, source))
    return content | {"module_charts": charts, "tradeoff": record.get("tradeoff"), "tradeoff_source": source}
