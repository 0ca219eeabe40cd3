"""The figures behind the page: fronts, effects, confusions and the drawing."""

import math
import random

import numpy as np
import pytest

from gatenas.reports import drawing
from gatenas.reports.curves import share_lines
from gatenas.reports.effects import Tried, effects
from gatenas.reports.evidence import NAMED_CLASSES, Confusion, calibration, confident_mistakes
from gatenas.reports.fronts import by_length, front_charts
from gatenas.reports.glossary import glossary
from gatenas.reports.templating import points
from gatenas.runs.folder import pareto
from gatenas.space.network import build
from gatenas.space.plugins import BUILT_IN
from gatenas.space.spec import Architecture


def trial(macs, metric, epochs=1, **architecture):
    keys = {"trunk": "resnet", "attention": "none", "modules": 1} | architecture
    row = {"phase": "explore", "state": "complete", "label": f"net {macs}", "architecture": keys, "epochs": epochs}
    return row | {"params": macs / 50, "macs": macs, "latency_ms": None, "val_metric": metric}


def planted(count, gain):
    """Trials whose score follows size and `se` alone, where those with three modules are also larger."""
    rng, trials = random.Random(0), []
    for k in range(count):
        attention, modules = ("none", "se")[k % 2], rng.choice([1, 3])
        macs = modules * 10 ** rng.uniform(6, 7)
        metric = 0.05 * math.log(macs) + gain * (attention == "se") + rng.gauss(0, 0.004)
        trials.append(trial(macs, metric, attention=attention, modules=modules))
    return trials


def test_effects_find_a_planted_gain_and_do_not_credit_size():
    _, attention, modules = effects(planted(80, gain=0.02))
    (se,), (three,) = attention.contrasts, modules.contrasts
    assert (attention.reference, se.value, se.trials) == ("none", "se", 40)
    assert 0.016 < se.low < 0.02 < se.high < 0.024
    assert -0.01 < three.low < 0 < three.high < 0.01  # unadjusted, it would be 0.05 * log(3)


@pytest.mark.parametrize("count", [2, 6])
def test_few_trials_give_their_scores_and_claim_no_effect(count):
    _, attention, _ = effects(trials := planted(count, gain=0.2))
    assert attention.contrasts == ()
    assert attention.tried[0] == Tried("se", count // 2, max(trial["val_metric"] for trial in trials), 1)


def test_effects_ignore_longer_runs():
    longer = [
        row | {"phase": "promote", "epochs": 9, "val_metric": 1.0}
        for row in planted(20, 0)
        if row["architecture"]["attention"] == "se"
    ]
    assert effects(planted(40, 0) + longer) == effects(planted(40, 0))


def test_trials_that_were_cut_short_count_and_their_length_is_allowed_for():
    trials = planted(80, gain=0.02)
    for k, row in enumerate(trials):
        if row["architecture"]["attention"] == "se" and k % 8 != 1:
            row |= {"epochs": 0.25, "val_metric": row["val_metric"] - 0.1}
    (se,) = effects(trials)[1].contrasts
    assert (se.trials, 0.01 < se.low < 0.02 < se.high < 0.03) == (40, True)
    slow = trial(1e6, 0.4, epochs=0.1, attention="dams")
    assert Tried("dams", 1, 0.4, 0.1) in effects([trial(1e6, 0.5), trial(2e6, 0.6), slow])[1].tried


def test_a_choice_that_always_comes_with_one_size_is_not_judged():
    trials = [trial(1e6 * modules, 0.5 + k / 100, modules=modules) for k in range(8) for modules in (1, 3)]
    assert effects(trials)[-1].contrasts == ()


def test_each_length_has_its_own_front():
    jobs = [
        trial(1, 0.5),
        trial(2, 0.5, 0.9),
        trial(3, 0.6),
        trial(1, 0.9, epochs=4),
        trial(2, None) | {"state": "failed"},
    ]
    fronts = {epochs: [row["macs"] for row in pareto(rows, "macs")] for epochs, rows in by_length(jobs).items()}
    assert fronts == {"0.9 to 1 epoch": [1, 3], "4 epochs": [1]}


def test_fronts_mark_finalists_and_limits_and_name_every_trial():
    jobs = [trial(1e6, 0.5) | {"latency_ms": 2, "label": "<$a$>"}, trial(9e7, 0.6, epochs=3) | {"latency_ms": 4}]
    finalists = [row | {"mean": 0.7, "baseline": k == 0, "winner": k == 1} for k, row in enumerate(jobs)]
    summary = {"jobs": jobs, "finalists": finalists, "limits": {"max_latency_ms": 5}}
    latency, _, macs = front_charts(summary, "accuracy", "Short runs.")
    assert [key.name for key in latency.keys] == ["1 epoch", "3 epochs", "winner", "baseline", "limit 5 ms"]
    assert "<title>&lt;$a$&gt;\n50.00% at 1 epoch, 1M MACs</title>" in macs.svg


def test_mistakes_come_surest_first():
    predicted, confidences = np.array([0, 0, 1, 1]), np.array([0.6, 0.99, 0.9, 0.8])
    assert confident_mistakes(predicted, confidences, np.array([1, 0, 0, 1])).tolist() == [2, 0]


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    found = calibration(np.array([1.0, 1.0, 1.0, 1.0, 0.5, 0.5]), np.array([1, 1, 1, 0, 1, 0]))
    assert (found["bins"], found["error"]) == ([[0.5, 0.5, 2], [1.0, 0.75, 4]], pytest.approx(1 / 6))


def test_many_classes_are_named_by_their_worst_confusions():
    entries = [[k, k, 10] for k in range(10_000)] + [[20 + k, 100 + k, 1] for k in range(40)] + [[150, 7, 30]]
    confusion = Confusion(10_000, entries)
    assert confusion.pairs()[0] == (150, 7, 30, 0.75)
    assert confusion.named()[:4] == [150, 7, 20, 100]
    assert len(confusion.named()) == NAMED_CLASSES


def test_a_removed_modules_line_ends_where_it_went():
    curve = [{"epoch": 1, "shares": [0.5, 0.5]}, {"epoch": 2, "shares": [0.59, 0.41]}, {"epoch": 3, "shares": [1, 0]}]
    kept, removed = share_lines(curve, [{"epoch": 2, "removed": [1]}])
    assert (kept[-1], removed[-1]) == ((3, 1), (2, 0.41))


def test_a_gate_that_closed_is_given_as_the_reason():
    cuts, rows = [{"epoch": 2, "removed": [1], "before": 0.9, "after": 0.89}], [{"module": 1, "score": 0.01}]
    assert drawing.removals(cuts, rows, {"alpha": 0.1, "keep": 1}, True, "accuracy") == [
        "Module 1 was removed at epoch 2 because its gate score, 0.01, was under alpha 0.1. "
        "Validation accuracy went from 90.00% to 89.00%."
    ]


def test_every_word_of_a_name_is_explained():
    keys = {"width": 18, "stages": 4, "modules": 3, "attention": "dams", "groups": 2, "image_size": 136, "taps": True}
    found = glossary([label := Architecture(**keys).label], (3, 128, 184))
    assert list(found) == label.split() == ["resnet", "w18", "d2", "s4", "taps", "136px", "dams-A2", "x3"]
    assert found["136px"].endswith("from 128 × 184 to 112 × 164.")
    for attention in BUILT_IN[1:]:
        assert "Your own" not in list(glossary([Architecture(attention=attention).label], None).values())[3]


def test_no_difference_is_over_100_points():
    assert (points(-3.42), points(0.0123)) == ("−100.00", "+1.23")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"attention": "dams"}, ["unit unit", "unit block unit"]),
        ({"attention": "dams", "trunk": "plain", "blocks_at": "ends"}, ["unit unit block"] * 2),
        ({"attention": "ams", "structure": "B", "dropout": 0.1}, ["host host"] * 2),
        ({"attention": "vea"}, ["block unit unit"] * 2),
    ],
)
def test_the_drawing_puts_blocks_where_the_network_has_them(keys, expected):
    (trunk,) = build(Architecture(width=8, stages=2, **keys), (1, 12, 12), 3).trunks()
    assert [" ".join(part.role for part in stage.parts) for stage in drawing.stages(trunk, trunk)] == expected


def test_the_drawing_shows_which_units_went_and_what_is_left_of_the_others():
    stage = "branches.0.trunks.0.2"
    layout = {"removed": [f"{stage}.1"], "widths": {f"{stage}.0.residual.0": [8, 8, 1]}}
    specs = Architecture(width=8, stages=2), Architecture(width=8, stages=2, layout=layout)
    first, second = drawing.stages(*(build(spec, (1, 12, 12), 3).trunks()[0] for spec in specs))
    assert [part.share for part in first.parts] == [1, 1]
    assert [part.before - part.after for part in second.parts] == [8 * 8 * 9, second.parts[1].before]


def test_a_unit_that_lost_only_its_attention_block_is_marked():
    whole = Architecture(trunk="timm:mobilenetv3_small_100", pretrained=False)
    specs = whole, whole.changed(layout={"removed": ["branches.0.trunks.0.3.0.1.se"]})
    drawn = drawing.stages(*(build(spec, (3, 32, 32), 3).trunks()[0] for spec in specs))
    (marked,) = [part for stage in drawn for part in stage.parts if part.lost_block]
    assert 0 < marked.after < marked.before


def test_a_network_that_is_used_whole_is_drawn_by_its_units():
    (trunk,) = build(Architecture(trunk="torchvision:resnet18", pretrained=False), (3, 32, 32), 3).trunks()
    drawn = [(stage.before, len(stage.parts)) for stage in drawing.stages(trunk, trunk)]
    assert drawn == [(64, 3), (128, 2), (256, 2), (512, 2)]
