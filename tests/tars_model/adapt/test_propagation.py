"""Label propagation and the choice of texts, on vectors whose true labels are known."""

import numpy as np
import pytest

from tars_model.adapt.graph import centred, nearest_texts, neighbour_graph
from tars_model.adapt.propagation import example_evidence, propagate
from tars_model.adapt.recipe import Recipe
from tests.tars_model.adapt.arrays import clusters


def inferred(texts, names, known=None):
    nothing = example_evidence(np.zeros(0, int), np.zeros((0, len(names)), np.float32), Recipe())
    graph = neighbour_graph(centred(texts), len(names), Recipe.neighbours)
    probabilities = propagate(texts, names, graph, known or nothing, Recipe())
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-4)
    return probabilities.argmax(1)


@pytest.mark.parametrize(
    "sizes", [[100] * 8, [600, 300, 150, 80, 40, 20, 0, 0], [7] * 7], ids=["even", "uneven and absent", "tiny"]
)
def test_the_corpus_corrects_rough_names(sizes):
    texts, names, true = clusters(sizes)
    by_name = np.mean((texts @ names.T).argmax(1) == true)
    assert np.mean(inferred(texts, names) == true) > max(0.85, by_name + 0.05)


def test_a_few_labels_that_are_a_little_uneven_are_not_made_even():
    texts, names, _ = clusters([720, 280], name_noise=0.5)
    assert np.mean(inferred(texts, names) == 1) == pytest.approx(0.28, abs=0.03)


def test_examples_correct_names_that_say_nothing_and_other_labels_keep_theirs():
    texts, names, true = clusters([100] * 6)
    names[:2] = names[:2].mean(0)
    rows = np.array([0, 1, 2, 100, 101, 102])
    known = example_evidence(rows, np.eye(6, dtype=np.float32)[true[rows]], Recipe())
    assert np.mean(inferred(texts, names)[:200] == true[:200]) < 0.7
    assert (inferred(texts, names, known) == true).reshape(6, 100).mean(1).min() > 0.9


def test_neighbours_count_both_ways_and_nearer_ones_count_more():
    angles = np.arange(100) ** 1.2 / 100
    texts = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    assert nearest_texts(texts, 3)[[0, 50]].tolist() == [[0, 1, 2], [50, 49, 51]]
    # The second text has the first as its nearest too. The third does not have it at all.
    weights = np.array([2, 2 / np.sqrt(2), 1 / np.sqrt(3), 0])
    np.testing.assert_allclose(neighbour_graph(texts, 1, 15).toarray()[0, :4], weights / weights.sum(), rtol=1e-5)
