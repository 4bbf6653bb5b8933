import numpy as np
import pytest
from scipy.special import expit, logit

from tars_model import Catalog, DecisionRule, Label, Scores
from tars_model.decisions.candidates import Candidates, best_per_task
from tars_model.decisions.decider import Cells, Decider
from tars_model.decisions.metrics import measure
from tars_model.decisions.tags import Tags
from tars_model.decisions.thresholds import cross_validate, fit_thresholds


def simulated(rows, biases, seed, multi_label=True, shares=0.3, gap=3.0):
    """Each label's scores are shifted by its bias, as a wording shifts them."""
    generator, catalog = np.random.default_rng(seed), Catalog(map(str, range(len(biases))))
    truth = generator.random((rows, len(biases))) < shares
    if not multi_label:  # one in five belongs to no label
        truth = generator.integers(0, 1.25 * len(biases), rows)[:, None] == np.arange(len(biases))
    scores = expit(gap * truth + biases + generator.normal(size=truth.shape)).astype(np.float32)
    order = np.argsort(-scores, axis=1)
    cells = Cells(np.repeat(np.arange(rows), len(biases)), order.ravel(), np.take_along_axis(scores, order, 1).ravel())
    true = [np.flatnonzero(row).tolist() for row in truth]
    return Candidates.of(cells, true, catalog, multi_label), true


def judged(thresholds, candidates, true):
    passed = candidates.scores >= np.broadcast_to(thresholds, candidates.label_count)[candidates.labels]
    return measure(true, candidates.chosen(passed, len(true)), list(map(str, range(candidates.label_count))))


def test_thresholds_for_f1_follow_each_labels_bias():
    biases = np.array([-6, -1.5, 2])
    fit, unseen = fit_thresholds(simulated(500, biases, 0)[0], None), simulated(5000, biases, 1)
    # Halfway between the two means, and a little higher since true labels are the rarer.
    np.testing.assert_allclose(logit(fit.thresholds), biases + 1.7, atol=0.6)
    assert judged(fit.thresholds, *unseen).macro_f1 > 0.87 > 0.6 > judged(0.5, *unseen).macro_f1


def test_a_label_with_few_examples_leans_on_the_shared_threshold():
    # The last three would each do best with a cut far below that of the others.
    shares, biases = np.array([0.5, 0.5, 0.5, 0.1, 0.005, 0]), np.array([-4, -4, -4, -12, -12, -12])
    candidates, _ = simulated(400, biases, 0, shares=shares, gap=8)
    assert 0 < candidates.support[4] < 4
    fit = fit_thresholds(candidates, None)
    common, rare, unseen = logit(fit.shared) - logit(fit.thresholds[3:])
    assert common > 4
    assert 0 < rare < 2
    assert unseen == 0


def test_a_label_that_only_soaks_up_unrelated_text_is_restrained():
    labels, generator = np.arange(400) % 4, np.random.default_rng(0)
    scores = np.where(labels == 3, generator.uniform(0.5, 0.8, 400), generator.uniform(0.4, 1, 400)).astype(np.float32)
    true = [[label] * (label < 3) for label in labels.tolist()]
    candidates = Candidates.of(Cells(np.arange(400), labels, scores), true, Catalog("abcd"), multi_label=False)
    assert judged(fit_thresholds(candidates, None).thresholds, candidates, true).accuracy == 1


def test_each_task_has_its_own_candidate_however_low_it_scores():
    catalog = Catalog(Label(str(number), task="ab"[number >= 30]) for number in range(32))
    decider, values = Decider(catalog, DecisionRule()), np.linspace([1] * 2, [0.1] * 2, 32, dtype=np.float32).T.copy()
    results = best_per_task(decider.decide(Scores(catalog, values, np.zeros(2, np.int8))), decider)
    assert [len(scores) for scores in results["scores"].to_pylist()] == [12, 12]
    candidates = Candidates.of(Tags.of_documents(results, decider).scored, [[0, 31], [5]], catalog, multi_label=False)
    assert (candidates.labels.tolist(), candidates.right.tolist()) == ([0, 30, 0], [True, False, False])


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_target_precision_holds_on_unseen_rows(multi_label):
    biases = np.linspace(-2.5, -0.5, 8)
    (candidates, _), unseen = simulated(1000, biases, 0, multi_label), simulated(20_000, biases, 1, multi_label)
    fit = fit_thresholds(candidates, 0.95)
    assert fit.reached
    assert judged(fit.thresholds, *unseen).precision == pytest.approx(0.95, abs=0.02)
    assert judged(fit.thresholds, *unseen).coverage > 0.4
    assert candidates.right[cross_validate(candidates, 0.95)].mean() == pytest.approx(0.95, abs=0.02)


def test_scores_that_say_nothing_cannot_reach_a_target_or_look_good():
    candidates, _ = simulated(300, np.zeros(30), 0, gap=0)
    assert not fit_thresholds(candidates, 0.9).reached
    assert candidates.right[cross_validate(candidates, None)].mean() == pytest.approx(0.3, abs=0.03)


def test_the_catch_all_is_a_right_candidate_for_a_row_with_no_label():
    best = Cells(np.arange(3), np.array([1, 1, 0]), np.float32([0.9, 0.8, 0.7]))
    candidates = Candidates.of(best, [[], [0], []], Catalog(["a", "other"]), multi_label=False)
    assert candidates.right.tolist() == [True, False, False]
