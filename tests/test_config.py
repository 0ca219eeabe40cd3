import subprocess
import sys
from pathlib import Path

import pytest

from gatenas.config import gather
from gatenas.errors import GatenasError
from gatenas.space.spec import Architecture
from gatenas.text import count, csv_cell, parse_count, parse_seconds, printable

CONFIGS = sorted((Path(__file__).parents[1] / "configs").glob("*.yaml"))


def read(tmp_path, text):
    (tmp_path / "config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return gather(config=tmp_path / "config.yaml")


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_shipped_configs_are_valid_and_set_something(path):
    assert gather(config=path).given()


def test_values_as_people_type_them(tmp_path):
    config = read(tmp_path, "\ufeffRecipe: {LR: 1e-3}\r\narchitecture: {attention: DAMS, structure: b, views: '3'}\r\n")
    assert (config.recipe.lr, config.architecture.label) == (0.001, "resnet w16 d2 dams-B4 3 views")
    assert read(tmp_path, "architecture: {attention: off}").architecture.attention == "none"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("architecture: {atention: dams}", "'atention'. Did you mean 'attention'"),
        ("epochs: 3", "Did you mean 'recipe.epochs'"),
        ("recipe:\n  lr: 1\n  lr: 2", "line 3.*'lr' is given twice"),
        ("architecture: {width: 20, groups: 8, attention: ams}", "width 20 does not divide into 8 groups"),
        ("architecture: {width: 1000000}", "architecture.width.*2048"),
        ("architecture: {width: 512, depth: 64}", "limit of 500,000,000 parameters"),
        ("search: {max_latency_ms: 1e300}", "search.max_latency_ms.*less than"),
        ("search: {time: 1:30}", "such as 90s"),
        ("space: {metric: [accuracy, balanced_accuracy]}", "one metric"),
        ("{space: {recipe: {metric: accuracy}}, recipe: {metric: balanced_accuracy}}", "one metric"),
        ("recipe: {lr: .nan}", "recipe.lr"),
        ("recipe: {epochs: yes}", "epochs takes a number"),
        ("a: &a [1]\nb: [*a, *a]", "no aliases"),
        ("# caf\xe9\nseed: 1".encode("latin-1"), "Save it as UTF-8"),
        pytest.param("#" * 2**21, "over the limit", id="huge"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(GatenasError, match=message):
        read(tmp_path, text)


def test_later_sources_win():
    config = gather("dams-a4", {"architecture": {"depth": 2}, "seed": 1}, ["architecture.groups=2"], {"seed": 5})
    assert (config.architecture.label, config.seed) == ("resnet w16 d2 dams-A2", 5)


def test_a_later_key_wins_over_the_entries_of_an_earlier_list_of_modules():
    stored = Architecture(modules=[{"width": 8}, {"width": 32}])
    assert gather(stored, overrides=["architecture.depth=1"]).architecture.label == "resnet w8 d1 + resnet w32 d1"


def test_numbers_are_decimal_and_names_stay_as_typed():
    config = gather(overrides=["seed=010", "recipe.lr=00.5", "data.classes=[007, 8]", "data.source=2024-01-02"])
    assert (config.seed, config.recipe.lr) == (10, 0.5)
    assert (config.data.classes, config.data.source) == (("007", "8"), "2024-01-02")


def test_a_metric_in_the_space_is_the_metric_of_the_whole_search():
    assert gather(config={"space": {"metric": "balanced_accuracy"}}).recipe.metric == "balanced_accuracy"


def test_a_trunks_name_is_an_architecture():
    assert gather("timm:resnet18").architecture.identity == Architecture(trunk="timm:resnet18").identity


@pytest.mark.parametrize("given", [{"arch": 18}, {"arch": ["resnet32"]}, {"config": 3}, {"overrides": [("seed", 1)]}])
def test_an_argument_of_the_wrong_type_gets_a_message(given):
    with pytest.raises(GatenasError, match=r"Give|write"):
        gather(**given)


def test_a_mistake_is_found_without_torch():
    code = "import gatenas, sys\ntry: gatenas.train(arch='x')\nexcept gatenas.GatenasError: print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "gatenas.config" in loaded
    assert not {"torch", "numpy", "optuna"} & set(loaded)


def test_quantities():
    assert [parse_count(text) for text in ("500k", "1.5M", 20000, "5e5")] == [500_000, 1_500_000, 20_000, 500_000]
    assert [parse_seconds(text) for text in ("8m", "1h30m", 90)] == [480, 5400, 90]
    assert [count(value) for value in (950, 467_946, 999_900)] == ["950", "468k", "1M"]


def test_text_stays_text():
    assert [csv_cell(text) for text in ("=1+1", "@x", "-1", "007")] == ["'=1+1", "'@x", "-1", "007"]
    assert printable("a\x1b[2Jé") == "a\\x1b[2Jé"


def test_a_bad_value_is_named_as_it_was_given():
    with pytest.raises(GatenasError, match=r"^--max-latency-ms: must be greater than 0"):
        gather(flags={"search.max_latency_ms": 0})
    with pytest.raises(GatenasError, match=r"^search\.max_latency_ms: must be"):
        gather(overrides=["search.max_latency_ms=0"], flags={"search.max_latency_ms": None})
