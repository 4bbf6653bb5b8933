import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score

from tars_model.decisions.metrics import measure


def test_metrics_match_scikit_learn_on_plain_labels():
    true, predicted = np.random.default_rng(0).integers(0, 4, (2, 200))
    metrics = measure(true[:, None].tolist(), predicted[:, None].tolist(), list("abcde"))
    assert metrics.accuracy == pytest.approx(accuracy_score(true, predicted))
    assert metrics.macro_f1 == pytest.approx(f1_score(true, predicted, average="macro"))


def test_metrics_of_a_single_label_count_misses_and_false_alarms():
    metrics = measure([[0], [0], [], []], [[0], [], [0], []], ["a"])
    assert (metrics.accuracy, metrics.micro_f1, metrics.labels["a"].support) == (0.5, 0.5, 2)
