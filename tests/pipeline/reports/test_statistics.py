"""What a page says, from scores that are chosen by hand."""

import numpy as np
import pyarrow as pa
import pytest

from pipeline.reports.page import EvaluationPage
from pipeline.reports.review_choice import DoubtfulChoice
from pipeline.reports.statistics import ScoreStatistics
from tars_model import Catalog, DecisionRule, Scores
from tars_model.decisions.decider import Decider
from tars_model.decisions.tags import Tags
from tests.pages import Page


def decided(values, catalog, status=None, **rule):
    values, decider = np.array(values, np.float32), Decider(Catalog.load(catalog), DecisionRule(**rule))
    return decider, Scores(decider.catalog, values, np.array(status or [0] * len(values), np.int8))


def surveyed(decider, scores, chunk, review_rows=0):
    statistics, table = (
        ScoreStatistics(decider, DoubtfulChoice(review_rows, len(decider.catalog)).picker if review_rows else None),
        decider.decide(scores),
    )
    for start in range(0, len(table), chunk):
        statistics.add(Tags.of_documents(table.slice(start, chunk), decider), start=start)
    return statistics


def test_counts_examples_and_twins_are_those_of_the_scores():
    values = [
        [0.9, 0.85, 0.1, 0],
        [0.7, 0.69, 0.1, 0],
        [0.99, 0.6, 0.2, 0],
        [0.1, 0.1, 0.8, 0.3],
        [0.2, 0, 0, 0],
        [0] * 4,
    ]
    statistics = surveyed(*decided(values, "a,b,c,d", [0, 0, 1, 0, 0, 2], threshold=0.5), chunk=2)
    assert statistics.counts.tolist() == [3, 0, 1, 0]
    assert statistics.unlabelled == 1
    assert np.trim_zeros(statistics.statuses).tolist() == [4, 1, 1]
    assert np.flatnonzero(statistics.histograms[0, 1]).tolist() == [14, 18, 19]
    assert statistics.best_histogram.sum(1).tolist() == [1, 4]
    assert statistics.best_scores.tolist() == pytest.approx([0.99, 0.85, 0.8, 0.3])
    surest, doubtful = statistics.surest.kept, statistics.doubtful.kept
    assert surest["row"][surest["label"] == 0].tolist() == [2, 0, 1]
    assert doubtful["row"][doubtful["label"] == 0].tolist() == [1, 0, 2]
    assert statistics.cooccurrences() == [(0, 1, 3, 3)]


@pytest.mark.parametrize("rule", [{}, {"multi_label": True, "top_k": 3}])
def test_the_division_into_parts_and_the_layout_change_nothing(rule):
    catalog = [{"id": str(number), "task": "ab"[number % 2]} for number in range(8)]
    decider, scores = decided(np.random.default_rng(0).random((600, 8)), catalog, [0, 0, 2] * 200, **rule)
    whole, pieces = (surveyed(decider, scores, chunk, review_rows=8) for chunk in (600, 37))
    for name in ("surest", "doubtful", "for_review"):
        assert getattr(whole, name).kept.tolist() == getattr(pieces, name).kept.tolist()
    assert sorted(whole.for_review.kept["label"][:8]) == list(range(8))
    rows, table = decider.decide_pairs(scores)
    (pairs := ScoreStatistics(decider)).add(Tags.of_pairs(table, np.bincount(rows), decider))
    assert (pairs.counts.tolist(), pairs.statuses.tolist()) == (whole.counts.tolist(), whole.statuses.tolist())
    assert pairs.best_histogram.tolist() == pieces.best_histogram.tolist()


def test_copies_of_one_text_do_not_crowd_out_the_others():
    statistics = surveyed(*decided([[0.51, 0.5]] * 500 + [[0.6, 0.5], [0.7, 0.5]], "a,b"), chunk=100, review_rows=3)
    assert statistics.for_review.kept["row"].tolist() == [0, 500, 501]


def test_an_evaluation_has_the_matrix_the_mistakes_and_the_curve():
    values = [[0.9, 0.1], [0.8, 0.1], [0.7, 0.1], [0.1, 0.6], [0.2, 0.1]]
    decider, scores = decided(values, ["a", "<b>"], threshold=0.5)
    texts = pa.array(["one", "two", "<img src=x onerror=alert(1)>", "four", "five"])
    evaluation = EvaluationPage(decider)
    evaluation.add(Tags.of_documents(decider.decide(scores), decider), [[0], [0], [1], [1], []], texts)
    page = Page(evaluation.render("T", {}, []))
    start = page.rows.index(["", "a", "<b>", "no label"])
    assert page.rows[start + 1 : start + 4] == [["a", "2", "", ""], ["<b>", "1", "1", ""], ["no label", "", "", "1"]]
    assert "<b> taken for a: 1 document <img src=x onerror=alert(1)>" in page.text
    assert ["0.7", "66.7%", "60.0%"] in page.rows
    assert "75.0%precision 80.0%coverage" in page.text
