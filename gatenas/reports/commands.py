"""The commands that a page offers to copy, with paths that hold in one named folder."""

import itertools
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from gatenas.deploy.card import CARD, ONNX, model_folder
from gatenas.reports.costs import suits_litert
from gatenas.reports.subject import Subject
from gatenas.runs.folder import CONFIG
from gatenas.space.plugins import BUILT_IN


class Placeholder(str):
    """A word that the user has to replace."""


@dataclass(frozen=True)
class Command:
    """A line for a shell, and what it is for."""

    purpose: str
    words: list[str]
    """Quoted, and apart so that the page never breaks a line inside one."""

    @property
    def placeholders(self) -> list[str]:
        return [word for word in self.words if isinstance(word, Placeholder)]


def _command(purpose: str, *words: object) -> Command:
    return Command(purpose, [word if isinstance(word, Placeholder) else shlex.quote(str(word)) for word in words])


def commands(subject: Subject) -> dict[str, Command]:
    """Return the commands that apply, by name. `cd` goes to the folder in which the others work."""
    search, card, folder = subject.search, subject.card, subject.folder.resolve()
    if not (search or card):
        return {}
    base = Path.cwd() if Path.cwd() in folder.parents else folder.parent
    stored = shlex.split(search["command"] if search else "")
    blocks = {module.attention for module in card.architecture.module_specs} if card else set()
    plugin = ["--plugin", Placeholder("FILE")] * ("--plugin" in stored or not blocks <= set(BUILT_IN))
    timer = ["--latency-command", Placeholder("CMD")] * ("--latency-command" in stored)
    source = card.data.source if card else search and search["data"]["source"]
    found = {}

    def near(path: str | Path) -> str:
        if not Path(path).is_relative_to(base):
            return str(path)
        relative = os.path.relpath(path, base)
        return f"./{relative}" if relative.startswith("-") else relative

    def offer(name: str, purpose: str, *words: object) -> None:
        found[name] = _command(purpose, "gatenas", *words)

    run, model = near(folder), near(model_folder(folder))
    data = near(source) if source else Placeholder("DATA")
    fresh = near(next(path for k in itertools.count(2) if not (path := Path(f"{folder}-{k}")).exists()))
    if card and not card.architecture.user_defined:  # one's own modules load only from Python
        files = subject.images and subject.images.val.paths
        picture = near(files[0]) if files and Path(files[0]).is_file() else Placeholder("IMAGE")
        offer("predict", "Label an image, or a folder", "predict", model, picture, *plugin)
        if suits_litert(subject.limits, card.early_exit):
            offer("export", "Export to LiteRT", "export", model, "--format", "litert", *plugin)
        elif not (model_folder(folder) / ONNX).is_file():
            offer("export", "Export to ONNX", "export", model, "--format", "onnx", *plugin)
        offer("prune", "Prune, losing ≤ 1 point", "prune", model, "--max-drop", 1, *plugin)
        offer("audit", "Check every label", "audit", data)
        offer("continue", "Fine-tune on new images", "train", data, "--from", model, *plugin)
        if not search and not {"imported", "continued", "pruning"} & card.history.keys():
            started = card.history.get("started_as") == card.architecture.to_dict()
            purpose = "Train it again" if started else "Train the pruned network from new weights"
            again = ("--arch", Path(model, CARD), "--seed", card.seed, "--out", fresh)
            offer("repeat", purpose, "train", data, *again, *plugin)
    if search:
        with_config = ("search", "--config", near(folder / CONFIG), *plugin, *timer, "--out")
        if any(job["state"] == "complete" for job in search["jobs"]):
            offer("configs", "Export the best configs", "export", run, "--format", "config", "--top", 3)
        if search["state"] == "running":
            offer("refresh", "Refresh this page", "report", run, *plugin)
        if source:
            offer("repeat", "Repeat the search", *with_config, fresh)
            offer("survey", "Survey each choice", "search", data, "--survey", "--time", "3m")
        if source and search["state"] == "running":
            offer("resume", "Resume, if it has stopped", *with_config, run)
        elif source and any(row["baseline"] and not row["winner"] for row in search["finalists"]):
            offer("compare", "Train the baseline as long", "compare", run, *plugin)
    return found and {"cd": _command("First go to this folder", "cd", base)} | found
