"""The page of real, tiny runs, read as text."""

import json
import re
import shutil
from pathlib import Path

import pytest
from torch import nn

import gatenas
from gatenas.deploy.card import Card
from gatenas.errors import GatenasError
from gatenas.reports import evidence
from gatenas.reports.page import write_report
from gatenas.runs.folder import read_summary
from gatenas.text import byte_size

HEADER = None


def test_a_search_opens_with_its_result_and_costs(search, words):
    page, best = search / "report.html", read_summary(search)["best"]
    assert words(page, "verdict").startswith(f"{best['label']} reaches {best['test_accuracy']:.2%} test accuracy with ")
    assert "MACs (limit 200k)" in words(page, "verdict")
    assert re.search(r"on 30 test images .* File size [\d.]+ kB .* Peak RAM [\d.]+ kB", words(page, HEADER), re.I)
    assert f"{best['macs'] / 200_000:.0%} of the 200k limit" in words(page, HEADER)


def test_a_short_runs_margin_is_not_credited_to_the_final_model(search, altered, words):
    margin = {"difference": 0.012, "low": -3.42, "high": 2.92, "seeds": 2, "images": 30, "words": "Stored words."}
    page = write_report(altered(margin=margin))
    assert "baseline" not in words(page, "verdict")
    assert re.search(
        r"no significant lead .*: \+1.20 points .* after [\d.]+ epochs .*-100.00 to \+100.00", words(page, HEADER)
    )


def test_a_winner_that_trailed_the_baseline_says_so_and_why(search, altered, words):
    summary = read_summary(search)
    winner, *others = summary["finalists"]
    pruned = winner | {"mean": 0.0, "architecture": winner["architecture"] | {"layout": {"removed": []}}}
    margin = summary["margin"] | {"difference": -0.2, "low": -0.3, "high": -0.1}
    page = write_report(altered(margin=margin, finalists=[pruned, *(row | {"eligible": True} for row in others)]))
    assert re.search("it trailed the baseline, .*: -20.00 points .* a pruned network is expected", words(page, HEADER))


def test_the_winners_two_accuracies_and_latencies_are_explained(search, altered, words):
    summary = read_summary(search)
    finalists = [row | {"mean": 0.728, "latency_ms": 4.16} for row in summary["finalists"]]
    best = summary["best"] | {"val_metric": 0.898, "latency_ms": 3.89}
    said = words(write_report(altered(finalists=finalists, best=best)), "finalists")
    assert re.search("72.80% here, from those short runs. Its final training, .* gave 89.80% on 30 validation", said)
    assert "4.16 ms, is the search's estimate. The 3.89 ms at the top is the exported file" in said


def test_accuracy_with_duplicates_stands_beside_the_test_figure(search, altered, words):
    best = read_summary(search)["best"] | {"test_twins": 7, "test_accuracy_with_twins": 0.5}
    assert "50.00%, counting 7 test images with a copy in training" in words(write_report(altered(best=best)), HEADER)


def test_size_ram_and_calibration_are_those_that_the_export_measured(search, altered, words):
    best = read_summary(search)["best"] | {"int8": True, "float_test_accuracy": 0.5}
    page, fitted = write_report(altered(best=best)), best["calibration"]
    assert f"{byte_size((search / 'best/model.onnx').stat().st_size)} exported, in int8" in words(page, HEADER)
    assert "In float32, accuracy is 50.00% on the same 30 test images." in words(page, HEADER)
    assert words(page, "confusion").startswith("Confusions The final model before quantisation, on all 30")
    assert f"error is {100 * fitted['error']:.1f} points" in words(page, "calibration")
    assert f"T = {fitted['temperature']:.2f}" in words(page, "calibration")


def test_confusions_use_the_last_pass_over_every_validation_image(search, altered, words, monkeypatch):
    seen, run = [], evidence.probabilities
    monkeypatch.setattr(evidence, "probabilities", lambda *given: seen.append(len(given[1])) or run(*given))
    expected = f"on all 30 validation images, where accuracy is {read_summary(search)['best']['val_accuracy']:.2%}"
    folder = altered()
    assert expected in words(write_report(folder), "confusion")
    assert max(seen) <= evidence.MISTAKES
    shutil.rmtree(folder / "jobs")
    assert expected in words(write_report(folder), "confusion")
    assert max(seen) == 30


def test_mistakes_and_suspect_labels_have_their_file_names(search, photos, altered, words, monkeypatch):
    monkeypatch.setattr(evidence, "SUSPECT", 0.4)
    page = write_report(altered())
    assert re.search(r"b predicted a , \d+% val/b/<i>wrong.png", words(page, "mistakes"))
    assert f"within {photos}." in words(page, "mistakes")
    assert "val/b/<i>wrong.png b a" in words(page, "suspects")
    assert "a train/a/0.png c train/c/copy.png" in words(page, "suspects")


def test_few_trials_still_say_what_is_known_and_how_to_find_out(search, words):
    said, trials = words(search / "report.html", "effects"), read_summary(search)["jobs"]
    assert "Trunk Only plain was tried. Attention level Only none was tried." in said
    assert "--survey --time 3m" in said
    assert all(row["job"] in words(search / "report.html", "trials") for row in trials)


def test_screened_candidates_are_listed_and_charted(search, altered, words):
    listed = {"modules": [{"trunk": "timm:resnet18"}, {"trunk": "plain"}]}
    row = {"params": 1000, "macs": 9e6, "latency_ms": None, "images": 200, "loss": 0.31, "proposed_by": "optuna"}
    screen = [
        row | {"label": "resnet18 s4 136px", "architecture": {"trunk": "timm:resnet18"}, "fits": False},
        row | {"label": "resnet18 + plain w18 d2", "architecture": listed, "fits": True},
    ]
    jobs = [job | {"architecture": listed} for job in read_summary(search)["jobs"]]
    page = write_report(altered(screen=[row | {"val_metric": 0.88} for row in screen], jobs=jobs))
    assert "resnet18 s4 136px over the limit 88.00% 9M 1k 0.310 200 optuna" in words(page, "screen")
    assert "by leave-one-out on 200 training images" in words(page, "screen")
    assert "Only resnet18 + plain was tried" in words(page, "effects")
    assert "136px The network resizes" in words(page, "names")


def test_a_running_search_shows_what_it_has(search, altered, words):
    summary = read_summary(search)
    data = summary["data"] | {"skipped": [{"path": "a/<i>\udcff.jpg", "reason": "empty file"}]}
    first = summary["jobs"][0]
    page = write_report(altered(state="running", best=None, finalists=[], margin=None, jobs=[first], data=data))
    assert f"the highest validation accuracy is {first['val_metric']:.2%}" in words(page, "verdict")
    assert r"a/<i>\udcff.jpg empty file" in words(page, "skipped")
    assert "Resume" in words(page, "next")


def test_a_search_that_has_only_begun(altered, words):
    run = altered(state="running", best=None, finalists=[], margin=None, jobs=[], gated=None)
    assert words(write_report(run), "verdict") == "The search has not finished, and no trial has completed."


def test_a_module_that_keep_forced_out_is_not_called_a_closed_gate(model, words):
    page, (cut,) = write_report(model), Card.read(model).history["cuts"]
    said = words(page, "network")
    assert f"Module {cut['removed'][0]} was removed at epoch {cut['epoch']:.3g} because the recipe has keep: 2." in said
    assert re.search(f"Validation accuracy (went from {cut['before']:.2%} to|stayed at) {cut['after']:.2%}", said)
    assert re.search(r"removed with a share of [1-9]\d%", words(page, "gate"))


def test_modules_that_went_before_the_final_training_are_drawn(search, altered, words):
    folder, winner = altered(), read_summary(search)["finalists"][0]
    record = json.loads((path := folder / f"jobs/{winner['jobs'][0]}.json").read_text())
    record["job"]["architecture"]["modules"], record["job"]["recipe"]["alpha"] = 3, 0.1
    record["outcome"]["modules"] = [{"module": k, "score": k / 2, "kept": k > 0} for k in range(3)]
    record["outcome"]["cuts"] = [{"epoch": 1, "removed": [0], "before": 0.9, "after": 0.9}]
    path.write_text(json.dumps(record))
    page = write_report(folder)
    assert "2 of its 3 modules kept" in words(page, "network")
    assert "before the final training: Module 0 was removed at epoch 1 because its gate score" in words(page, "network")
    assert re.findall(r"module (\d) ended", words(page, "gate")) == ["1", "2"]


def test_a_modular_model_shows_each_cut_and_where_it_looks(model, words):
    page, metrics = write_report(model), Card.read(model).metrics
    assert f"2 modules {metrics['val_metric']:.2%}" in words(page, "gate")
    assert "with early exit" in words(page, "gate")
    assert page.read_text().count('alt="Attention map') == 4
    assert re.search(r"x_train\[\d+\]", words(page, "mistakes"))
    assert re.search(r"expected calibration error is \d", words(page, "calibration"))


def test_early_exit_is_shown_as_it_runs(model, tmp_path, words):
    gatenas.prune(model, early_exit=True, device="cpu", out=tmp_path / "pruned")
    page, card = write_report(tmp_path / "pruned"), Card.read(tmp_path / "pruned")
    assert "2 of its 3 modules kept" in words(page, "network")
    assert page.read_text().count('class="module pruned"') == 1
    assert "mean MACs" in words(page, HEADER)
    assert f"where accuracy is {card.metrics['val_accuracy']:.2%}" in words(page, "confusion")


def test_a_cut_inside_the_network_is_drawn_and_charted(arrays, tmp_path, words):
    whole = gatenas.train(arrays, {"width": 16, "stages": 2}, epochs=1, device="cpu", out=tmp_path / "whole")
    pruned = gatenas.prune(whole, max_params=whole.params // 3, device="cpu", out=tmp_path / "pruned")
    page, cut = write_report(tmp_path / "pruned"), pruned.pruning["cut"]
    assert page.read_text().count('class="unit gone" style') == cut["removed"]["units"]
    assert re.search(rf"the gate removed .*{cut['removed']['channels']} channels\.", words(page, "network"))
    assert "Validation accuracy against parameters" in words(page, "alpha")
    assert all(f"{row['val_metric']:.2%}" in words(page, "alpha") for row in cut["curve"])


def test_a_searchs_cut_that_was_not_scored_gives_its_costs_against_alpha(altered, words):
    row = {"image_size": 12, "units": 0, "chosen": False}
    curve = [
        row | {"alpha": k / 10, "params": 9000 // (k + 1), "macs": 8e5 / (k + 1), "channels": 8 * k} for k in range(3)
    ]
    curve[-1]["chosen"] = True
    cut = {
        "alpha": 0.2,
        "removed": {"units": 0, "channels": 16},
        "image_size": [12, 12],
        "left_whole": {},
        "curve": curve,
    }
    page = write_report(altered(pruning=cut))
    assert "At alpha 0.2 the gate removed 16 channels." in words(page, "network")
    assert "Parameters as alpha rises" in words(page, "alpha")
    assert "0.2 (chosen) 267k 3k 0 16 12px" in words(page, "alpha")


def test_modules_that_differ_are_each_drawn_as_they_are(arrays, tmp_path, words):
    listed = [{"trunk": "plain", "width": 4, "stages": 1}, {"width": 6, "stages": 2, "depth": 1, "image_size": 8}]
    config = {"architecture": {"modules": listed}, "recipe": {"keep": 1}}
    gatenas.train(arrays, config=config, epochs=1, device="cpu", out=tmp_path)
    said = words(write_report(tmp_path), "network")
    assert re.search("plain w4 d2 s1, at 12 × 12 4 score .* resnet w6 d1 s2 8px, at 8 × 8 6 12 score", said)


def test_a_users_own_modules_are_reported_with_or_without_them(arrays, tmp_path, words):
    own = [nn.Sequential(nn.Flatten(), nn.Linear(144, 4)) for _ in range(2)]
    gatenas.train(arrays, gatenas.gate(own), epochs=1, device="cpu", out=tmp_path)
    assert "on all 48 validation images" in words(write_report(tmp_path, modules=own), "confusion")
    page = write_report(tmp_path)
    assert "your own module" in words(page, "network")
    assert "from Python, as in" in words(page, "confusion")


def test_thumbnails_can_be_left_out(altered, words):
    page = write_report(altered(), thumbnails=False)
    assert "data:image" not in page.read_text()
    assert "wrong.png" in words(page, "mistakes")


@pytest.mark.parametrize("why", ["gone", "changed", "from Python"])
def test_without_its_images_the_rest_is_shown(model, tiny_npz, tmp_path, why, words):
    source = {"gone": str(tmp_path / "gone.npz"), "changed": str(tiny_npz), "from Python": None}[why]
    folder = shutil.copytree(model, tmp_path / "model")
    Card.read(folder).changed(data={"source": source}).write(folder)
    page = write_report(folder)
    assert "The images have moved or changed" in words(page, "confusion")
    assert "Training loss" in words(page, "learning")


def test_a_comparison_gives_each_arm_and_its_difference(comparison, words):
    _, arm = json.loads((comparison / "summary.json").read_text())["arms"]
    page = comparison / "report.html"
    assert words(page, "verdict").endswith(arm["words"])
    assert f"{arm['val']['mean']:.2%}" in words(page, "val")
    assert f"{arm['test']['mean']:.2%}" in words(page, "test")


def test_folders_of_format_1_are_reported_in_todays_words(tmp_path, words):
    stored = shutil.copytree(Path(__file__).parents[1] / "released/format1", tmp_path / "stored")
    page = write_report(stored / "search")
    assert "Horizontal flips and random crops off." in words(page, "record")
    assert "no significant lead over the baseline, resnet w2 d1: +15.28 points on validation images" in words(
        page, HEADER
    )
    assert Card.read(stored / "fine-tune").recipe.optimizer == "muon"
    assert "optimizer: adamw" in words(write_report(stored / "fine-tune"), "record")


def test_an_audit_is_reported_again_with_or_without_its_images(photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "photos")
    page = Path(gatenas.audit(data, scratch=True, device="cpu", out=tmp_path / "audit")) / "report.html"
    first = page.read_text()
    assert "data:image" not in Path(gatenas.report(page.parent, thumbnails=False)).read_text()
    assert "data:image" in first == Path(gatenas.report(page.parent)).read_text()
    shutil.rmtree(data)
    assert "copy.png" in Path(gatenas.report(page.parent)).read_text()


def test_a_search_ends_with_one_screen(search, capsys):
    gatenas.inspect(search).print()
    lines = capsys.readouterr().out.splitlines()
    assert sum(1 + len(line) // 100 for line in lines) <= 24
    assert re.search(r"Test accuracy .*MACs \(limit 200k\).* the baseline, .*Next: +gatenas predict '", " ".join(lines))


@pytest.mark.parametrize("summary", [None, "not json", "[]", '{"kind": "other", "format": 1}'])
def test_other_folders_are_refused(tmp_path, summary):
    if summary:
        (tmp_path / "summary.json").write_text(summary)
    with pytest.raises(GatenasError, match=r"is damaged|not of a search|no summary.json"):
        write_report(tmp_path)
    assert not (tmp_path / "report.html").exists()


def test_a_users_own_page_is_never_replaced(altered):
    (page := altered(best=None) / "report.html").write_text("<!doctype html>\n<title>Mine</title>")
    with pytest.raises(GatenasError, match="already holds something else"):
        write_report(page.parent)
    assert "Mine" in page.read_text()
