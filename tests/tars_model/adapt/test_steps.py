"""Each step as a function, on vectors whose true labels are known."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tars_model import Catalog, Label
from tars_model.adapt.corpus_steps import Embed, Infer, SelfTrain, TrainOnExamples
from tars_model.adapt.graph import unit
from tars_model.adapt.plan import learn
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.regression import kernel_ridge, ridge
from tars_model.adapt.student_steps import least_cut
from tars_model.adapt.teacher_steps import confident_agreement
from tests.tars_model.adapt.arrays import ArrayServices

RECIPE = Recipe()


def after(services, state, *steps):
    for step in steps:
        state = step.run(state, services, RECIPE)
    return state


def test_a_corpus_that_agrees_with_the_teacher_gives_a_student_better_than_the_names():
    services = ArrayServices([100] * 8)
    by_name = np.mean((services.vectors @ services.names.T).argmax(1) == services.true)
    learnt = learn(services.first_state(), services, RECIPE)
    assert learnt.relied_on == {"names", "corpus", "teacher"}
    assert services.accuracy(learnt) > max(0.95, by_name + 0.1)


@pytest.mark.parametrize(("questions", "asked"), [(None, 600), (300, 300)])
def test_after_a_failed_check_no_more_texts_are_sent_than_allowed_and_no_score_is_asked_for_twice(questions, asked):
    services = ArrayServices([200] * 5, teacher=lambda row, label: 0.99 if label == row % 5 else 0.01)
    learnt = learn(services.first_state(), services, replace(RECIPE, questions=questions))
    assert learnt.relied_on == {"teacher"}
    assert len(services.asked) == asked
    assert all(len(labels) == len(set(labels)) for labels in services.asked.values())
    assert {len(answer.scores) for answer in learnt.answers} == {5}


def test_a_distilled_student_also_learns_the_descriptions_and_the_examples_but_not_the_held_out_texts():
    services = ArrayServices([20, 20], teacher=lambda row, label: float(label == 0))
    state = services.first_state(services.examples([25]), Catalog([Label("a"), Label("b", description="the second")]))
    learnt = learn(state, services, replace(RECIPE, rely_on="teacher"))
    [taught] = services.trainings
    assert [example.text for example in taught if example.labels == [1]] == ["25", "the second"]
    assert [answer.example.text for answer in learnt.held_out] == state.texts[:5]
    assert not {example.text for example in taught} & set(state.texts[:5])


@pytest.mark.parametrize("knows_tone", [True, False])
def test_the_student_starts_from_the_teachers_layers_only_where_those_predict_its_answers_better(knows_tone):
    services = ArrayServices([300, 300], teacher=lambda row, label: 0.3 if label == row % 2 else 0.01)
    services.tone = np.random.default_rng(0).normal(size=(600, 64)).astype(np.float32)
    services.tone[:, :8] += 3 * knows_tone * (np.arange(600) % 2)[:, None]
    services.tone = unit(services.tone)
    learnt = learn(services.first_state(), services, RECIPE)
    assert learnt.model == ("teacher's" if knows_tone else "given")
    # The teacher's scores are all low, yet every text has a tone.
    assert (np.mean(services.guesses(learnt) == np.arange(600) % 2) > 0.95) == knows_tone


def test_only_the_teachers_more_confident_half_judges_the_corpus():
    teachers = np.array([[0.9, 0.1], [0.01, 0.99], [0.6, 0.4], [0.45, 0.55]])
    assert confident_agreement(np.eye(2)[[0, 1, 1, 0]], teachers) == 1
    assert confident_agreement(np.eye(2)[[1, 1, 0, 1]], teachers) == 0.5


def test_a_teachers_answer_of_none_is_no_vote_for_the_first_label():
    teachers = np.array([[0, 1]] * 4 + [[0, 0]] * 6)
    assert confident_agreement(np.eye(2)[[1] * 10], teachers) == 1
    assert confident_agreement(np.eye(2)[[1] * 6], teachers[4:]) is None


def test_training_on_examples_gets_pseudo_labels_for_a_label_that_has_none():
    services = ArrayServices([100] * 3, name_noise=0.5)
    after(
        services, services.first_state(services.examples([0, 1, 2, 100, 101, 102])), Embed(), Infer(), TrainOnExamples()
    )
    [examples] = services.trainings
    assert Counter(example.labels[0] for example in examples) == {0: 3, 1: 3, 2: 6}
    assert all(example.labels == [services.true[int(example.text)]] for example in examples)


def test_self_training_takes_the_confident_share_of_each_label_and_each_example_twice():
    services = ArrayServices([201, 100], name_noise=0.5)
    after(services, services.first_state(services.examples([0])), Embed(), Infer(), SelfTrain())
    [examples] = services.trainings
    assert Counter(example.labels[0] for example in examples) == pytest.approx({0: 132, 1: 65}, abs=2)
    assert [example.text for example in examples].count("0") == 2


@pytest.mark.parametrize(("telling", "has_cascade"), [(2, True), (0, False)])
def test_a_cascade_is_made_only_where_the_words_can_answer_for_many_texts(telling, has_cascade):
    services = ArrayServices([200] * 4, telling=telling)
    student = learn(services.first_state(documents=10**6), services, RECIPE).student
    assert bool(student.static) == has_cascade
    assert student.passed_on < 0.1


def test_the_cut_keeps_the_whole_and_each_label_near_the_dual_student():
    doubts = np.arange(1000) / 1000
    by_dual = np.eye(2, dtype=bool)[(np.arange(1000) % 100 == 50).astype(int)]
    assert least_cut(doubts, np.zeros(1000), by_dual, by_dual, RECIPE) > 1
    assert least_cut(doubts, (doubts >= 0.9) * 1.0, by_dual, by_dual, RECIPE) == 0.906
    never_the_rare_one = np.eye(2, dtype=bool)[[0] * 1000]
    assert least_cut(doubts, np.zeros(1000), by_dual, never_the_rare_one, RECIPE) == 0.349


@pytest.mark.parametrize(("harmful", "kept"), [((), ("int8",)), (("int8",), ("bfloat16",)), (("int8", "bfloat16"), ())])
def test_a_student_records_only_a_coarse_dtype_that_keeps_its_decisions(harmful, kept):
    services = ArrayServices([100] * 3)
    exact = services.embed
    services.embed = lambda encoder, texts, dtype=None: exact(encoder, texts)[:: -1 if dtype in harmful else 1]
    assert learn(services.first_state(), services, RECIPE).student.dtypes == kept


def test_the_regressions_equal_their_closed_forms():
    features, targets = np.split(np.random.default_rng(0).normal(size=(40, 8)).astype(np.float32), [6], axis=1)
    exact = np.linalg.solve(features.T @ features + 2 * np.eye(6), features.T @ targets)
    np.testing.assert_allclose(ridge(features, targets, 2), exact, atol=1e-3)
    left_out = kernel_ridge(features @ features.T, np.arange(40), targets, 2, leaves_out=True)
    np.testing.assert_allclose(left_out[0], features[0] @ ridge(features[1:], targets[1:], 2), atol=2e-3)
