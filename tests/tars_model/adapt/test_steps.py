"""Each step as a function, on vectors whose true labels are known."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tars_model import Catalog, Label
from tars_model.adapt.corpus_steps import Embed, Propagate, SecondOpinion, SelfTrain, TrainOnExamples
from tars_model.adapt.plan import learn
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.student_steps import compare_students
from tars_model.adapt.teacher_steps import (
    AskAboutClusters,
    CheckCorpus,
    Contest,
    confident_agreement,
    nearest_centroid_accuracy,
)
from tests.tars_model.adapt.arrays import ArrayServices, answer, clusters

RECIPE = Recipe(head_steps=20)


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


@pytest.mark.parametrize(("questions", "asked", "held"), [(None, 2000, 300), (400, 400, 60)])
def test_after_a_failed_check_the_held_out_texts_are_random_and_no_more_are_sent_than_allowed(questions, asked, held):
    services = ArrayServices([1500, 1500], teacher=lambda row: [row % 2])
    state = services.first_state()
    learnt = learn(state, services, replace(RECIPE, questions=questions))
    held_out = [each.example.text for each in learnt.held_out]
    assert learnt.relied_on == {"teacher"}
    assert held_out == state.texts[:held]
    assert len(services.asked) == asked
    assert {example.text for example in services.trainings[0]} == services.asked - set(held_out)


def test_a_student_of_the_teacher_also_learns_the_descriptions_and_the_examples():
    services = ArrayServices([20, 20], teacher=lambda row: [0])
    catalog = Catalog([Label("a"), Label("b", description="the second")])
    learn(services.first_state([25], catalog, multi_label=True), services, RECIPE)
    assert [example.text for example in services.trainings[0] if example.labels == [1]] == ["25", "the second"]


def test_a_lone_label_is_learnt_from_the_teacher_who_may_refuse_it():
    services = ArrayServices([100], teacher=lambda row: [0] * (row < 10))
    learn(services.first_state(), services, RECIPE)
    assert np.mean([bool(example.labels) for example in services.trainings[0]]) < 0.2


def test_only_the_teachers_more_confident_half_judges_the_corpus():
    teachers = np.array([[0.9, 0.1], [0.01, 0.99], [0.6, 0.4], [0.45, 0.55]])
    assert confident_agreement(np.eye(2)[[0, 1, 1, 0]], teachers) == 1
    assert confident_agreement(np.eye(2)[[1, 1, 0, 1]], teachers) == 0.5


def test_a_teachers_answer_of_none_is_no_vote_for_the_first_label():
    teachers = np.array([[0, 1]] * 4 + [[0, 0]] * 6)
    assert confident_agreement(np.eye(2)[[1] * 10], teachers) == 1
    assert confident_agreement(np.eye(2)[[1] * 6], teachers[4:]) is None


def test_an_example_does_not_vouch_for_itself():
    texts, _, true = clusters([10] * 4)
    shuffled = np.random.default_rng(0).permutation(true)
    assert nearest_centroid_accuracy(texts, np.eye(4)[true]) > 0.9
    assert nearest_centroid_accuracy(texts, np.eye(4)[shuffled]) < 0.45


@pytest.mark.parametrize("labels_follow_clusters", [True, False])
def test_the_teacher_wins_the_contest_only_where_the_examples_teach_clearly_less(labels_follow_clusters):
    services = ArrayServices([200, 200])
    if not labels_follow_clusters:
        services.true = np.random.default_rng(0).permutation(services.true)
    state = after(services, services.first_state(range(0, 400, 10)), Embed(), AskAboutClusters(), Contest())
    assert state.teacher_wins is not labels_follow_clusters
    assert len(services.trainings) == (0 if labels_follow_clusters else 2)


def test_training_on_examples_gets_pseudo_labels_for_a_label_that_has_none():
    services = ArrayServices([100] * 3, name_noise=0.5)
    state = services.first_state([0, 1, 2, 100, 101, 102])
    after(services, state, Embed(), Propagate(uses_answers=False), TrainOnExamples())
    [examples] = services.trainings
    assert Counter(example.labels[0] for example in examples) == {0: 3, 1: 3, 2: 6}
    assert all(example.labels == [services.true[int(example.text)]] for example in examples)


def test_self_training_takes_the_confident_share_of_each_label_and_each_example_twice():
    services = ArrayServices([201, 100], name_noise=0.5)
    after(services, services.first_state([0]), Embed(), Propagate(uses_answers=False), SelfTrain())
    [examples] = services.trainings
    assert Counter(example.labels[0] for example in examples) == pytest.approx({0: 132, 1: 65}, abs=2)
    assert [example.text for example in examples].count("0") == 2


def test_the_second_opinion_has_half_the_say():
    services = ArrayServices([100, 100], name_noise=0.5)
    state = after(services, services.first_state(), Embed(), AskAboutClusters(), CheckCorpus())
    all_first = np.eye(2, dtype=np.float32)[[0] * 200]
    mixed = after(services, replace(state, probabilities_NC=all_first), SecondOpinion())
    is_second = services.true[list(map(int, state.texts))] == 1
    assert mixed.probabilities_NC[is_second, 1].mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("rare_found", "agreement", "matches"), [(0, 0.94, False), (3, 0.97, True)])
def test_a_static_student_that_never_chooses_a_rare_label_does_not_match(rare_found, agreement, matches):
    dual = [answer(row, [int(row < 6)], str(row)) for row in range(100)]
    static = [answer(row, [int(row < rare_found)], str(row)) for row in range(100)]
    assert compare_students(dual, static, RECIPE) == (agreement, matches)
