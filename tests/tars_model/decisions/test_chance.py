"""Intervals, and the paired test between two models."""

import numpy as np
import pytest
from scipy.stats import binomtest, bootstrap

from tars_model import Catalog, Label
from tars_model.decisions.chance import BUCKETS, intervals, p_value
from tars_model.decisions.metrics import MetricCounts

GRADES = Catalog(Label(id_, task_type="scale") for id_ in "abcde")


def counted(true, predicted, catalog=GRADES):
    counts = MetricCounts(catalog, buckets=BUCKETS)
    counts.add(np.c_[true].tolist(), np.c_[predicted].tolist())
    return counts


def macro_f1(true, predicted):
    return np.mean(2 * np.bincount(true[true == predicted], minlength=5) / np.bincount(np.r_[true, predicted]))


@pytest.mark.parametrize("rows", [150, 5000])
def test_intervals_match_scipys_also_on_sorted_rows(rows):
    generator = np.random.default_rng(0)
    true = np.sort(generator.integers(5, size=rows))
    predicted = np.where(generator.random(rows) < true / 4, true, generator.integers(5, size=rows))
    found = intervals(counted(true, predicted))
    exact = binomtest(int((true == predicted).sum()), rows).proportion_ci(method="wilson")
    assert (found["accuracy"].low, found["accuracy"].high) == pytest.approx(exact)
    statistics = {"mean_absolute_error": lambda a, b: np.abs(a - b).mean(), "macro_f1": macro_f1}
    for name, statistic in statistics.items():
        options = {"paired": True, "method": "percentile", "n_resamples": 400, "rng": generator}
        low, high = bootstrap((true, predicted), statistic, **options).confidence_interval
        assert (found[name].low, found[name].high) == pytest.approx((low, high), abs=0.15 * (high - low))


def test_a_few_rows_with_no_mistake_still_leave_doubt():
    found = intervals(counted(np.arange(20) % 5, np.arange(20) % 5))
    assert all(0.8 < found[name].low < 0.9 for name in ("accuracy", "micro_f1", "macro_f1"))
    assert found["mean_absolute_error"].high > 0.1


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (4, 0), (8, 0), (14, 6), (5, 20)])
def test_on_accuracy_the_paired_test_is_mcnemars(wins, losses):
    shared = np.arange(300) % 2
    first = np.r_[[0] * wins, [1] * losses, shared].astype(int)
    second = np.r_[[1] * wins, [0] * losses, shared].astype(int)
    true = np.zeros_like(first)
    expected = binomtest(wins, wins + losses).pvalue if wins + losses else 1
    assert p_value(counted(true, first), counted(true, second), "accuracy") == pytest.approx(expected, abs=0.02)
