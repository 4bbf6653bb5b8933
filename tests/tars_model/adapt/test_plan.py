"""The plan as a pure function, and how a step or a kind of task is added from outside."""

from dataclasses import replace

import numpy as np
import pytest

from tars_model.adapt.plan import learn, plan, total_cost
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.state import Facts
from tars_model.adapt.step import Step
from tars_model.adapt.tasks.base import Inferred
from tars_model.adapt.tasks.exclusive import ExclusiveTask
from tests.tars_model.adapt.arrays import ArrayServices

FACTS = Facts(documents=5000, texts=2500, top_level_labels=4, most_choices=4, teacher_passes=4)
CHECK = "Embed AskAboutClusters CheckCorpus"
TAUGHT = f"{CHECK} AskToTeach TryTeachersEncoder Infer"
AGAIN = "Embed Infer FitStudent"
MANY = {"most_choices": 77, "texts": 2310}
EXAMPLES = {"examples": 32, "has_enough_examples": True}


@pytest.mark.parametrize(
    ("facts", "recipe", "steps"),
    [
        ({}, {}, f"{CHECK} Infer FitStudent"),
        ({}, {"tries_coarse_dtypes": True}, f"{CHECK} Infer FitStudent TryCoarseDtypes"),
        ({}, {"trains_encoder": "always"}, f"{CHECK} Infer SelfTrain {AGAIN}"),
        (MANY, {}, f"{CHECK} Infer TrainOnNeighbours {AGAIN}"),
        (MANY, {"trains_encoder": "never"}, f"{CHECK} Infer FitStudent"),
        (MANY | {"texts": 2309}, {}, f"{CHECK} Infer FitStudent"),
        (MANY | {"has_close_neighbours": False}, {}, f"{CHECK} Infer FitStudent"),
        (MANY | EXAMPLES, {}, f"{CHECK} Infer TrainOnExamples {AGAIN}"),
        (EXAMPLES, {}, f"{CHECK} Infer FitStudent"),
        (EXAMPLES | {"examples": 1000}, {}, f"{CHECK} Infer TrainOnExamples {AGAIN}"),
        (EXAMPLES | {"corpus_disagrees": True}, {}, f"{TAUGHT} TrainOnExamples {AGAIN}"),
        (EXAMPLES | {"corpus_disagrees": True, "has_two_encoders": True}, {}, f"{TAUGHT} FitStudent"),
        ({"corpus_disagrees": True}, {}, f"{TAUGHT} FitStudent"),
        ({"follows_clusters": False}, {}, f"{TAUGHT} FitStudent"),
        ({"follows_clusters": False, "teacher_passes": 0}, {}, "Embed Infer FitStudent"),
        ({"corpus_disagrees": True, "must_distil": True}, {}, f"{CHECK} AskAboutSample Distil"),
        ({"documents": 200_000}, {}, f"{CHECK} Infer FitStudent FitStatic"),
        ({}, {"rely_on": "teacher", "static": "only"}, "AskAboutSample Distil FitStatic"),
        ({"documents": 200_000}, {"rely_on": "teacher", "static": "never"}, "AskAboutSample Distil"),
    ],
)
def test_the_facts_and_the_recipe_decide_the_steps(facts, recipe, steps):
    planned = plan(replace(FACTS, **facts), Recipe(**{"tries_coarse_dtypes": False} | recipe))
    assert " ".join(type(step).__name__ for step in planned) == steps


def test_the_cost_is_the_sum_over_the_steps():
    assert total_cost(plan(FACTS, Recipe()), FACTS, Recipe()) == (2500 + 375, 0, 720)


class NearestName(ExclusiveTask):
    def infer(self, embedding, known, recipe):
        nearest = (embedding.vectors_ND @ embedding.names_CD[self.labels].T).argmax(1)
        return Inferred(np.eye(len(self.labels), dtype=np.float32)[nearest])


class SwapLabels(Step):
    def run(self, state, services, recipe):
        swapped = {task: Inferred(own.probabilities_NC[:, ::-1]) for task, own in state.inferred.items()}
        return replace(state, inferred=swapped)


def test_a_step_and_a_kind_of_task_can_be_added_from_outside():
    def swapping_after_inferring(facts, recipe):
        embed, infer, *rest = plan(facts, recipe)
        return [embed, infer, SwapLabels(), *rest]

    services = ArrayServices([100, 100], name_noise=0)
    state = services.first_state(tasks=[NearestName(np.arange(2))], teacher_passes=0)
    plain = learn(state, services, Recipe())
    swapped = learn(state, services, Recipe(), swapping_after_inferring)
    assert set(np.unique(plain.probabilities_NC)) == {0, 1}
    assert services.accuracy(plain) > 0.95
    assert services.accuracy(swapped) < 0.05
    assert list(swapped.seconds) == ["Embed", "Infer", "SwapLabels", "FitStudent", "TryCoarseDtypes"]
