"""The trunk, export target and rung of docs/architecture.md work from one file and one line."""

import re
import sys
from importlib import import_module
from pathlib import Path

import pytest

import gatenas
from gatenas.api import exporting
from gatenas.deploy.targets import TARGETS
from gatenas.search import planner
from gatenas.space.trunks import KINDS, TrunkKind

PAGE = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
EXAMPLES = re.findall(r"Write `(\S+)/(\w+)\.py`, and add `(.*?),`.*?```python\n(.*?)```", PAGE, re.S)


@pytest.fixture
def lines(tmp_path, monkeypatch):
    """Put each example's file on its package's path, and return the registering lines."""
    monkeypatch.chdir(tmp_path)
    for folder, name, _, code in EXAMPLES:
        package = import_module(f"gatenas.{folder.replace('/', '.')}")
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
        (tmp_path / f"{name}.py").write_text(code)
    yield {name: line for _, name, line, _ in EXAMPLES}
    for folder, name, *_ in EXAMPLES:
        sys.modules.pop(f"gatenas.{folder.replace('/', '.')}.{name}", None)


def test_a_new_trunk_trains_and_prunes_and_goes_to_a_new_target(lines, tiny_npz, monkeypatch):
    monkeypatch.setitem(KINDS, *eval(f"{{{lines['tiny']}}}", {"TrunkKind": TrunkKind}).popitem())
    monkeypatch.setitem(TARGETS, *eval(f"{{{lines['gzipped']}}}").popitem())
    monkeypatch.setattr(exporting, "FORMATS", ("config", *TARGETS))  # as it is set on import
    model = gatenas.train(tiny_npz, {"trunk": "tiny", "width": 16}, epochs=2)
    smaller = gatenas.prune(model, max_params=model.params * 2 // 3, time=0)
    exported = gatenas.export(smaller, "gz", fp16=True)
    assert smaller.removed["channels"] == 8 and exported.agreement == 1
    assert Path(exported.path).read_bytes().startswith(b"\x1f\x8b")


def test_a_new_rung_runs_and_is_recorded(lines, tiny_npz, monkeypatch):
    plan_rungs, rung = planner.plan_rungs, eval(lines["retest"], vars(planner))

    def with_retest(*args, **options):
        explore, *others = plan_rungs(*args, **options)
        return explore, rung, *others

    monkeypatch.setattr(planner, "plan_rungs", with_retest)
    space = {"space.trunk": "resnet", "space.width": 4, "space.depth": 1, "space.modules": 1, "recipe.epochs": 1}
    found = gatenas.run_search(tiny_npz, trials=2, scratch=True, overrides=space, eager=True)
    assert [row["state"] for row in found.jobs if row["phase"] == "retest"] == ["complete"] * 2
    assert found.best and "retest" in Path(found.path, "report.html").read_text()
