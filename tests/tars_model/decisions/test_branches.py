"""Decisions and metrics in a tree, from scores that are given."""

import numpy as np
import pytest

from tars_model import Catalog, DecisionRule, Scores
from tars_model.decisions.branches import promising_nodes
from tars_model.decisions.decider import Decider
from tars_model.decisions.metrics import measure_in
from tars_model.decisions.tags import Tags

TREE = Catalog.load({"arts": {"music": ["jazz", "rock"], "film": None}, "sport": ["golf"]}, tree=True)
SCORES = {"arts": 0.95, "music": 0.7, "jazz": 0.4, "rock": 0.1, "film": 0.05, "sport": 0.01, "golf": 0.45}
VALUES = np.array([[SCORES[id_] for id_ in TREE.ids]], np.float32)


def decided(**rule):
    decider = Decider(TREE, DecisionRule(**rule))
    table = decider.decide(Scores(TREE, VALUES, np.zeros(1, np.int8)))
    chosen = Tags.of_documents(table, decider).chosen
    assert chosen.values.tolist() == VALUES[0, chosen.positions].tolist()
    return table.to_pylist()[0]


@pytest.mark.parametrize(
    ("threshold", "path"),
    [(None, ["arts", "music", "jazz"]), (0.42, ["arts", "music"]), (0.9, ["arts"]), (0.99, [])],
)
def test_the_path_stops_at_the_deepest_node_that_is_sure_enough(threshold, path):
    row = decided(threshold=threshold, top_k=1)
    assert (row["path"], row["labels"], row["score"]) == (
        path,
        path[-1:],
        pytest.approx(SCORES[path[-1]]) if path else None,
    )
    assert [score["label"] for score in row["scores"]] == ["arts", "music", "jazz"]


def test_with_several_labels_each_implies_its_ancestors():
    row = decided(multi_label=True, threshold=0.42, top_k=2)
    assert (row["labels"], row["path"]) == (["music", "golf", "arts", "sport"], ["arts", "music"])


def test_promising_nodes_are_whole_paths_the_best_first():
    nodes = promising_nodes(TREE.tree, VALUES, np.arange(len(TREE)), 4)
    assert [TREE.ids[node] for node in nodes[0]] == ["arts", "music", "jazz", "rock"]


def test_metrics_give_credit_for_the_right_branch():
    def rows(*ids):
        return [[TREE.positions[id_]] for id_ in ids]

    metrics = measure_in(TREE, rows("jazz", "rock", "golf", "arts"), rows("jazz", "jazz", "film", "arts"))
    assert (metrics.accuracy, metrics.level_accuracy) == (0.5, pytest.approx([3 / 4, 2 / 3, 1 / 2]))
    assert (metrics.hierarchical_f1, metrics.labels["music"].recall) == (pytest.approx(6 / 9), 1)
