import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support, precision_score

from tars_model import Catalog
from tars_model.decisions.metrics import MetricCounts, measure


def test_metrics_match_scikit_learn_on_plain_labels():
    true, predicted = np.random.default_rng(0).integers(0, 4, (2, 200))
    metrics = measure(true[:, None].tolist(), predicted[:, None].tolist(), list("abcde"))
    assert metrics.accuracy == pytest.approx(accuracy_score(true, predicted))
    assert metrics.macro_f1 == pytest.approx(f1_score(true, predicted, average="macro"))


def test_counts_of_several_batches_match_scikit_learn_on_several_labels():
    truth, guess = np.random.default_rng(0).random((2, 200, 5)) < [0.4, 0.3, 0.1, 0.02, 0]
    counts = MetricCounts(Catalog("abcde"))
    for rows in np.split(np.arange(200), [1, 70]):
        counts.add(*([np.flatnonzero(row).tolist() for row in matrix[rows]] for matrix in (truth, guess)))
    metrics = counts.metrics()
    expected = np.transpose(precision_recall_fscore_support(truth, guess, zero_division=0))
    np.testing.assert_allclose([list(vars(label).values()) for label in metrics.labels.values()], expected)
    assert metrics.accuracy == pytest.approx(accuracy_score(truth, guess))
    assert metrics.micro_f1 == pytest.approx(f1_score(truth, guess, average="micro"))
    assert metrics.precision == pytest.approx(precision_score(truth, guess, average="micro"))
    assert metrics.never_chosen == ["e"]


def test_metrics_of_a_single_label_count_misses_and_false_alarms():
    metrics = measure([[0], [0], [], []], [[0], [], [0], []], ["a"])
    assert (metrics.accuracy, metrics.micro_f1, metrics.labels["a"].support) == (0.5, 0.5, 2)
