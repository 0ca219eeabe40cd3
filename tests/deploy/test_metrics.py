import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from gatenas.deploy.metrics import _summary, _top5, evaluate_model
from gatenas.space.cost import measure
from gatenas.stats import interval


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.choice(7, 400, p=[0.4, 0.2, 0.1, 0.1, 0.1, 0.1, 0])  # class 6 is predicted but absent
    answers = (rng.random((400, 8)) + 0.5 * np.eye(8)[labels]).astype(np.float32)
    answers[:, 5], answers[:, 7] = -1, -2  # 5 is present but never predicted, and 7 is neither
    found, called = _summary(_top5(answers), labels, tuple("abcdefgh")), answers.argmax(1)

    assert found["accuracy"] == metrics.accuracy_score(labels, called)
    assert found["top5"] == metrics.top_k_accuracy_score(labels, answers, k=5, labels=range(8))
    assert found["balanced_accuracy"] == pytest.approx(
        metrics.recall_score(labels, called, labels=range(6), average="macro")
    )
    assert found["confusion"] == metrics.confusion_matrix(labels, called, labels=range(8)).tolist()
    by_class = metrics.precision_recall_fscore_support(labels, called, labels=range(8), zero_division=0)
    macro = metrics.precision_recall_fscore_support(labels, called, average="macro", zero_division=0)
    for position, key in enumerate(["precision", "sensitivity", "f1"]):
        assert [row[key] for row in found["per_class"]] == pytest.approx(by_class[position])
        assert found["macro"][key] == pytest.approx(macro[position])
    for k, row in enumerate(found["per_class"][:7]):
        assert row["support"] == by_class[3][k]
        assert row["specificity"] == pytest.approx(metrics.recall_score(labels != k, called != k))
        assert row["mcc"] == pytest.approx(metrics.matthews_corrcoef(labels == k, called == k))


def test_evaluation_is_plain_data_with_mean_and_worst_cost(plain, exiting):
    found = evaluate_model(*plain, "cpu")
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    assert found["accuracy"] > 0.9 and found["top5"] == 1 and found["images"] == 48
    assert found["mean_macs"] == found["macs"] == measure(plain[0].network).macs
    found = evaluate_model(*exiting, "cpu")
    assert found["macs"] / 3 < found["mean_macs"] < found["macs"] == measure(exiting[0].network).macs


@pytest.mark.parametrize("correct", [0, 1, 45, 50])
def test_interval_is_wilsons(correct):
    assert interval(correct / 50, 50) == pytest.approx(
        tuple(stats.binomtest(correct, 50).proportion_ci(0.95, "wilson"))
    )


def test_statistics_and_option_checks_need_no_torch():
    code = "import sys, gatenas.stats, gatenas.pruning.options; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
