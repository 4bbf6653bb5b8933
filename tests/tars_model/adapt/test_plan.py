"""The plan as a pure function, and how a step or a kind of task is added from outside."""

from dataclasses import replace

import numpy as np
import pytest

from tars_model.adapt.plan import learn, plan, total_cost
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.state import Facts
from tars_model.adapt.step import Step
from tars_model.adapt.tasks import Task
from tests.tars_model.adapt.arrays import ArrayServices

FACTS = Facts(documents=5000, texts=4000, top_level_labels=4, most_choices=4, teacher_passes=4)
CHECK = "Embed AskAboutClusters CheckCorpus"
AGAIN = "Embed Propagate"
MANY = {"most_choices": 77, "texts": 2310}
EXAMPLES = {"examples": 32, "has_enough_examples": True}
ON_EXAMPLES = f"Propagate TrainOnExamples {AGAIN}"


@pytest.mark.parametrize(
    ("facts", "recipe", "steps"),
    [
        ({}, {}, f"{CHECK} Propagate SelfTrain {AGAIN} FitHead"),
        ({"texts": 999}, {}, f"{CHECK} Propagate FitHead"),
        ({"texts": 999}, {"trains_encoder": "always"}, f"{CHECK} Propagate SelfTrain {AGAIN} FitHead"),
        ({}, {"trains_encoder": "never"}, f"{CHECK} Propagate FitHead"),
        (MANY, {}, f"{CHECK} Propagate TrainOnNeighbours {AGAIN} FitHead"),
        (MANY | {"texts": 2309}, {}, f"{CHECK} Propagate FitHead"),
        (MANY | {"has_close_neighbours": False}, {}, f"{CHECK} Propagate FitHead"),
        (MANY | EXAMPLES, {}, f"{CHECK} {ON_EXAMPLES} SelfTrain {AGAIN} FitHead"),
        (EXAMPLES | {"examples": 2001}, {}, f"{CHECK} {ON_EXAMPLES} FitHead"),
        (EXAMPLES | {"corpus_agrees": True}, {}, f"{CHECK} {ON_EXAMPLES} SecondOpinion SelfTrain {AGAIN} FitHead"),
        (EXAMPLES | {"corpus_agrees": False}, {}, f"{CHECK} Contest {ON_EXAMPLES} SelfTrain {AGAIN} FitHead"),
        (EXAMPLES | {"corpus_agrees": False, "teacher_wins": True}, {}, f"{CHECK} Contest AskAboutSample Distil"),
        ({"corpus_agrees": False}, {}, f"{CHECK} AskAboutSample Distil"),
        ({"corpus_agrees": False, "texts": 999}, {"rely_on": "corpus"}, f"{CHECK} Propagate FitHead"),
        ({"suits_clusters": False}, {}, "AskAboutSample Distil"),
        ({"suits_clusters": False, "teacher_passes": 0, "texts": 999}, {}, "Embed Propagate FitHead"),
        ({}, {"rely_on": "teacher", "static": "always"}, "AskAboutSample Distil FitStatic"),
        ({"documents": 200_000}, {"rely_on": "teacher"}, "AskAboutSample Distil FitStatic"),
        ({"documents": 200_000}, {"rely_on": "teacher", "static": "never"}, "AskAboutSample Distil"),
    ],
)
def test_the_facts_and_the_recipe_decide_the_steps(facts, recipe, steps):
    planned = plan(replace(FACTS, **facts), Recipe(**recipe))
    assert " ".join(type(step).__name__ for step in planned) == steps


def test_the_cost_is_the_sum_over_the_steps():
    assert total_cost(FACTS, Recipe()) == (8000, 2000, 1200)
    assert total_cost(replace(FACTS, documents=200_000, further_texts=500), Recipe(rely_on="teacher")) == (
        500,
        4000,
        8000,
    )


class NearestName(Task):
    def infer(self, embedding, examples, answers, recipe):
        nearest = (embedding.vectors_ND @ embedding.names_CD[self.labels].T).argmax(1)
        return np.eye(len(self.labels), dtype=np.float32)[nearest]


class SwapLabels(Step):
    def run(self, state, services, recipe):
        return replace(state, probabilities_NC=state.probabilities_NC[:, ::-1].copy())


def test_a_step_and_a_kind_of_task_can_be_added_from_outside():
    def swapping_before_the_head(facts, recipe):
        *before, fit_head = plan(facts, recipe)
        return [*before, SwapLabels(), fit_head]

    services = ArrayServices([100, 100], name_noise=0)
    state = services.first_state(tasks=[NearestName(np.arange(2))], teacher_passes=0)
    plain = learn(state, services, Recipe())
    swapped = learn(state, services, Recipe(), swapping_before_the_head)
    assert set(np.unique(plain.probabilities_NC)) == {0, 1}
    assert services.accuracy(plain) > 0.95
    assert services.accuracy(swapped) < 0.05
    assert list(swapped.seconds) == ["Embed", "Propagate", "SwapLabels", "FitHead"]
