"""What each kind of task learns, on vectors whose true labels are known."""

import numpy as np
import pytest

from tars_model import Catalog, Label
from tars_model.adapt.graph import unit
from tars_model.adapt.plan import learn
from tars_model.adapt.recipe import Recipe
from tests.tars_model.adapt.arrays import ArrayServices, example

RECIPE = Recipe(trains_encoder="never")


def learnt_by(services, *given, **fields):
    return learn(services.first_state(*given, **fields), services, RECIPE)


@pytest.mark.parametrize("labels", [1, 4])
def test_texts_about_something_else_get_no_label(labels):
    services = ArrayServices([150] * 6, labels=labels, name_noise=0.5)
    assert services.accuracy(learnt_by(services)) > 0.93


def test_a_catch_all_takes_them_and_is_never_put_to_the_teacher():
    services = ArrayServices([150] * 6, labels=4, name_noise=0.5)
    learnt = learnt_by(services, (), Catalog([*"abcd", "other"]))
    assert services.chosen(learnt).sum(1).tolist() == [1] * 900
    assert services.accuracy(learnt) > 0.93
    assert not any(4 in labels for labels in services.asked.values())


def test_a_closed_corpus_keeps_its_labels_where_the_teacher_refuses_some_texts_at_random():
    services = ArrayServices([150] * 4, name_noise=0.5)
    services.teacher = lambda row, label: 0.99 if services.true[row] == label and row % 5 < 3 else 0.001
    assert services.accuracy(learnt_by(services)) > 0.97


def test_a_label_that_does_not_occur_stays_nearly_empty_beside_one_that_has_most_texts():
    services = ArrayServices([700, 150, 150, 0])
    services.names[3] = unit(services.names[0] + services.vectors[0])
    assert np.mean(services.guesses(learnt_by(services)) == 3) < 0.02


def test_rare_labels_with_rough_names_do_not_take_the_texts_of_a_common_one():
    services = ArrayServices([700, *[25] * 12], name_noise=2.5)
    assert services.accuracy(learnt_by(services)) > 0.95


def test_examples_teach_none_without_a_teacher():
    services = ArrayServices([150] * 5, labels=3, name_noise=0.5)
    assert services.accuracy(learnt_by(services, teacher_passes=0)) < 0.61
    assert services.accuracy(learnt_by(services, services.examples(range(0, 750, 15)), teacher_passes=0)) > 0.93


def test_corrections_mend_their_own_surroundings_and_switch_nothing_off():
    # The names and the teacher take the last cluster for the first label, and only that cluster is corrected.
    services = ArrayServices([150] * 5, labels=4, name_noise=0.5)
    services.names[0] = unit(services.vectors[:150].mean(0) + services.vectors[600:].mean(0))
    services.teacher = lambda row, label: 0.99 if services.true[row] % 4 == label else 0.01
    before = learnt_by(services)
    after = learnt_by(services, services.examples(range(600, 640)))
    assert not any(inferred.has_fair_examples for inferred in after.inferred.values())
    assert after.relied_on == before.relied_on
    assert services.accuracy(before) < 0.85
    assert services.accuracy(after) > 0.95


def test_a_fair_sample_calibrates_the_best_score():
    services = ArrayServices([400] * 3, name_noise=0.5)
    generator = np.random.default_rng(0)
    noisy = np.where(generator.random(1200) < 0.4, generator.integers(0, 3, 1200), services.true)
    probabilities = services.probabilities(
        learnt_by(services, [example(row, [noisy[row]]) for row in range(0, 1200, 4)])
    )
    assert probabilities.max(1).mean() == pytest.approx(np.mean(probabilities.argmax(1) == noisy), abs=0.06)


def test_several_labels_are_learnt_and_a_text_may_have_none():
    services = ArrayServices([150] * 4, labels=3, name_noise=0.5)
    # The third cluster lies between the first two names, and has both labels.
    services.vectors[300:450] = unit(services.vectors[:150] + services.vectors[150:300])
    services.names = services.names[:2]
    true = np.array([[1, 0], [0, 1], [1, 1], [0, 0]], bool)[services.true]
    services.teacher = lambda row, label: 0.995 if true[row, label] else 0.005
    assert (services.chosen(learnt_by(services, multi_label=True)) == true).all(1).mean() > 0.9


def graded(shares):
    """Services whose texts lie along one direction, and their grades."""
    services = ArrayServices([900], name_noise=0)
    grades = np.repeat(np.arange(len(shares)), np.multiply(shares, 900).round().astype(int))
    services.vectors[:, :16] += 0.1 * grades[:, None]
    return services, grades


SCALE = [Label("low", task_type="scale"), Label("fair"), Label("high")]


def test_a_scale_is_learnt_from_its_ends_and_its_grades_need_not_be_equally_common():
    services, grades = graded([0.7, 0.2, 0.1])
    services.teacher = lambda row, label: [0.95, 0.5, 0.05][abs(grades[row] - label)]
    learnt = learnt_by(services, (), Catalog(SCALE))
    assert {tuple(answer.scores) for answer in learnt.answers} == {(0, 2)}
    assert np.mean(services.guesses(learnt) == grades) > 0.9


def test_a_task_that_the_corpus_cannot_teach_does_not_spoil_another():
    services = ArrayServices([200] * 3, name_noise=0.5)
    right = {"topic": lambda row: services.true[row], "noise": lambda row: 3 + row % 2}
    services.teacher = lambda row, label: 0.99 if label in [own(row) for own in right.values()] else 0.01
    catalog = Catalog([*(Label(id_, task="topic") for id_ in "abc"), *(Label(id_, task="noise") for id_ in "de")])
    learnt = learnt_by(services, (), catalog)
    assert [task.labels.tolist() for task in learnt.disagreeing] == [[3, 4]]
    assert np.mean(services.chosen(learnt)[:, :3].argmax(1) == services.true) > 0.97
