"""The model's own rule, catch-all labels, and the three types of task."""

import numpy as np
import pytest

from tars_model import Catalog, DecisionRule, InputError, Label, Scores
from tars_model.checkpoints.card import ModelCard, PairHead, StudentHead, TaughtLabel
from tars_model.decisions.decider import Decider

PAIR = ModelCard(kind="pair", pair=PairHead(layer="classifier", label_first=False, true_index=0, false_index=1))
DUAL = ModelCard(kind="dual")
MIXED = Catalog(
    [
        {"id": "billing", "task": "queue"},
        {"id": "delivery", "task": "queue"},
        {"id": "price", "task": "topic", "task_type": "Multi"},
        {"id": "speed", "task": "topic"},
        {"id": "low", "task": "urgency", "task_type": "scale"},
        {"id": "medium", "task": "urgency"},
        {"id": "high", "task": "urgency"},
    ]
)


def decided(catalog, values, card=PAIR, **rule):
    catalog = Catalog.load(catalog)
    scores = Scores(catalog, np.array(values, np.float32), np.zeros(len(values), np.int8))
    return Decider(catalog, DecisionRule(**rule).for_model(card, catalog, "{}")).decide(scores).to_pydict()


def test_a_pair_model_gives_no_label_where_it_refuses_all_and_the_row_keeps_its_scores():
    rows = decided("a,b", [[0.001, 0.002], [0.001, 0.2]])
    assert rows["label"] == [None, "b"]
    assert [score["label"] for score in rows["scores"][0]] == ["b", "a"]


@pytest.mark.parametrize(("card", "rule"), [(PAIR, {"force_label": True}), (PAIR, {"threshold": 0}), (DUAL, {})])
def test_forcing_or_a_threshold_replaces_that_rule_and_a_plain_dual_model_has_none(card, rule):
    assert decided("a,b", [[0.001, 0.002]], card, **rule)["label"] == ["b"]


def test_a_catch_all_takes_the_rows_that_fit_no_label_but_not_those_under_the_users_threshold():
    values = [[0.002, 0.001], [0.3, 0.001], [0.3, 0.6]]
    assert decided("a,Other", values)["label"] == ["Other", "a", "Other"]
    assert decided("a,Other", values, threshold=0.5)["label"] == [None, None, "Other"]
    assert decided("a,Other", [[0.4, 0.1], [0.9, 0.8]], multi_label=True)["labels"] == [["Other"], ["a"]]


def test_the_catalog_says_which_label_is_the_catch_all():
    assert Catalog([{"id": "other", "catch_all": "no"}, {"id": "rest", "catch_all": "TRUE"}]).catch_alls == {None: 1}
    assert Catalog(["a", "None of these"]).catch_alls == {None: 1}
    assert not Catalog(["a", "other banks"]).catch_alls
    assert not Catalog([Label("a"), Label("other", parent="a")]).catch_alls


def test_a_students_thresholds_apply_only_to_the_type_of_task_that_it_learnt():
    taught = tuple(TaughtLabel(wording=name, task=None, task_type="single", threshold=0.3) for name in "ab")
    student = ModelCard(kind="dual", head=StudentHead(labels=taught))
    values = [[0.1, 0.2], [0.1, 0.4]]
    assert decided("a,b", values, student)["label"] == [None, "b"]
    assert decided("a,b", values, student, force_label=True)["label"] == ["b", "b"]
    assert decided("a,b", values, student, multi_label=True)["label"] == [None, None]


@pytest.mark.parametrize("multi_label", [False, True])
def test_each_task_chooses_by_its_own_type(multi_label):
    rows = decided(MIXED, [[0.1, 0.2, 0.9, 0.8, 0.002, 0.001, 0.002]], multi_label=multi_label)
    assert rows["labels"] == [["price", "speed", *([] if multi_label else ["delivery"]), "medium"]]
    assert rows["label_urgency"] == ["medium"]
    assert rows["value_urgency"] == [pytest.approx(2)]


def test_a_scale_without_tasks_has_the_column_value():
    rows = decided([Label("bad", task_type="scale"), Label("fair"), Label("good")], [[0.1, 0.2, 0.7], [0, 0, 0]])
    assert rows["label"] == ["good", "fair"]
    assert rows["value"] == pytest.approx([2.6, 2])


def test_reordering_changes_a_catalog_only_among_grades():
    labels = list(MIXED)
    assert Catalog([labels[1], labels[0], *labels[2:]]).fingerprint == MIXED.fingerprint
    assert Catalog([*labels[:5], labels[6], labels[5]]).fingerprint != MIXED.fingerprint


def test_a_task_keeps_its_type_without_the_label_that_stated_it():
    assert MIXED.without(["low"]).task_types()["urgency"] == "scale"


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([{"id": "a", "task_type": "many"}], "entry 1: the task_type 'many' is unknown"),
        ([{"id": "a", "task_type": "multi"}, {"id": "b", "task_type": "scale"}], "'multi', 'scale'"),
        ([{"id": "a", "catch_all": "perhaps"}], "not true or false"),
        ([{"id": "a", "catch_all": 1}, {"id": "b", "catch_all": True}], "A task can have one"),
        ([{"id": "a", "task": "x"}, {"id": "b", "task": "X", "catch_all": True}], "Spell them alike"),
    ],
)
def test_an_unclear_catalog_is_refused(labels, message):
    with pytest.raises(InputError, match=message):
        Catalog(labels)
