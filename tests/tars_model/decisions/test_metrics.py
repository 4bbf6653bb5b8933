import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support, precision_score

from tars_model import Catalog
from tars_model.decisions.metrics import MetricCounts, TaskMetrics, measure, measure_in
from tests.tars_model.decisions.test_rule import MIXED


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


def measured(catalog, true, predicted):
    lists = ([[catalog.positions[id_] for id_ in row.split()] for row in rows] for rows in (true, predicted))
    return measure_in(catalog, *lists)


def test_no_label_and_the_catch_all_are_the_same_answer_but_only_one_is_a_label_given():
    metrics = measured(Catalog(["a", "other"]), ["", "other", "", "a", "a", ""], ["other", "", "", "other", "a", "a"])
    assert metrics.accuracy == 4 / 6
    assert (metrics.no_label, metrics.no_label_right) == (3, 2)
    assert (metrics.coverage, metrics.precision) == (4 / 6, 2 / 4)
    assert (metrics.labels["other"].recall, metrics.labels["other"].support) == (1, 1)


def test_each_task_is_measured_by_its_type_on_the_rows_that_speak_for_it():
    true = ["billing price low", "delivery high", "medium", ""]
    predicted = ["billing price speed high", "billing price high", "billing", "low"]
    metrics = measured(MIXED, true, predicted)
    # A missing grade is as far off as a grade could be, and a row with no label says nothing of the scale.
    assert metrics.tasks == {
        "queue": TaskMetrics("accuracy", 2 / 3, 3),
        "topic": TaskMetrics("micro_f1", 2 / 4, 4),
        "urgency": TaskMetrics("mean_absolute_error", (2 + 0 + 1) / 3, 3),
    }
    assert metrics.mean_absolute_error == 1
    assert metrics.mean_task_score == pytest.approx((2 / 3 + 1 / 2 + 1 / 2) / 3)
    assert measured(MIXED, ["billing"], ["billing low"]).mean_absolute_error is None
