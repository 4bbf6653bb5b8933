"""The draw and the intervals, over many simulated audits."""

import numpy as np
import pytest
from scipy.special import softmax

from pipeline.reports.audit.design import count_strata, draw, stratify
from pipeline.reports.audit.estimates import CheckedRows, estimate
from pipeline.reports.audit.intervals import proportions
from pipeline.reports.shares import Indicators
from tars_model import Catalog, DecisionRule, Scores
from tars_model.decisions.decider import Decider
from tars_model.decisions.tags import Tags

DOCUMENTS = 2000
AUDITS = 300
# The last is that of no label.
SHARES = [0.55, 0.2, 0.1, 0.01, 0.002, 0.138]
DECIDER = Decider(Catalog("abcde"), DecisionRule(threshold=0.5))
INDICATORS = Indicators(DECIDER.catalog)


def corpus(skill):
    """Return the indicators of the truth and of a model's tags, and the candidates for an audit in two parts."""
    generator = np.random.default_rng(0)
    true = np.eye(len(SHARES), dtype=bool)[generator.choice(len(SHARES), DOCUMENTS, p=SHARES)]
    values = softmax(2 * (skill * true + generator.normal(size=true.shape)), 1)[:, :-1].astype(np.float32)
    table = DECIDER.decide(Scores(DECIDER.catalog, values, np.zeros(DOCUMENTS, np.int8)))
    tagged = INDICATORS.of_tags(Tags.of_documents(table, DECIDER)).toarray() > 0
    halves = {start: Tags.of_documents(table.slice(start, 1000), DECIDER) for start in (0, 1000)}
    return true, tagged, [stratify(tags, DECIDER, tagged.sum(0)[:-1], 0, start) for start, tags in halves.items()]


def test_each_document_is_drawn_as_often_as_its_chance_says_and_every_tag_is_in_every_audit():
    _, tagged, parts = corpus(skill=5)
    sizes = count_strata(parts, 5)
    totals = np.zeros(DOCUMENTS)
    for seed in range(AUDITS):
        picks, chances = draw(parts, sizes, 200, seed)
        assert len(set(picks["row"])) == 200
        assert tagged[picks["row"]].any(0).all()
        totals[picks["row"]] += 1 / chances / AUDITS
    assert totals.min() > 0
    assert totals @ tagged / tagged.sum(0) == pytest.approx(1, abs=0.01)
    assert totals.reshape(4, -1).mean(1) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("skill", "knows_tags"), [(1.5, True), (4, True), (2, False)])
def test_the_intervals_cover_the_truth_and_beat_a_simple_sample(skill, knows_tags):
    true, tagged, parts = corpus(skill)
    sizes = count_strata(parts, 5)
    hits = (true & tagged)[:, 0].sum()
    truth = [*true.mean(0), (true == tagged).all(1).mean(), hits / tagged[:, 0].sum(), hits / true[:, 0].sum()]
    bounds = []
    for seed in range(AUDITS):
        picks, chances = draw(parts, sizes, 200, seed)
        rows = CheckedRows(
            true[picks["row"]], tagged[picks["row"]], 1 / chances, tagged.mean(0) if knows_tags else None
        )
        found, _ = estimate(rows, INDICATORS, DECIDER)
        figures = [*found.shares.values(), found.none, found.accuracy, found.precision["a"], found.recall["a"]]
        bounds.append([(each.low, each.high) for each in figures])
    lows, highs = np.transpose(bounds, (2, 0, 1))
    assert ((lows <= truth) & (truth <= highs)).mean(0).min() >= 0.92
    assert (highs - lows)[:, 0].mean() < 2 * 1.96 * np.sqrt(0.55 * 0.45 / 200 * 0.9)


def test_a_stratum_with_no_mistake_in_the_sample_may_still_hold_some():
    """The 100 doubtful documents are all checked and wrong. Of the 1,000 others, 100 are checked and right."""
    is_right = np.repeat([False, True], 100)[:, None]
    found = proportions(is_right, np.ones_like(is_right), np.repeat([1.0, 10.0], 100))
    # With 28 mistakes among those, one sample in twenty has none.
    assert found.low <= (1000 - 28) / 1100 < found.value
