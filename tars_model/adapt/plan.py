"""Which steps to take, as a pure function of the facts and the recipe, and the loop that takes them."""

import time
from collections.abc import Callable
from dataclasses import replace

from tars_model.adapt.corpus_steps import Embed, Infer, SelfTrain, TrainOnExamples, TrainOnNeighbours
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.state import Facts, State
from tars_model.adapt.step import Cost, Services, Step
from tars_model.adapt.student_steps import FitStatic, FitStudent, TryCoarseDtypes
from tars_model.adapt.teacher_steps import (
    AskAboutClusters,
    AskAboutSample,
    AskToTeach,
    CheckCorpus,
    Distil,
    TryTeachersEncoder,
)

Planner = Callable[[Facts, Recipe], list[Step]]
# It is told the facts, and the steps that are left, before the first of them runs.
Watcher = Callable[[Facts, list[Step]], None]


def plan(facts: Facts, recipe: Recipe) -> list[Step]:
    """Return all steps from the sample to the student. Until the check has run, it is expected to pass."""
    static: list[Step] = [FitStatic()] if tries_static(facts.documents, recipe) else []
    if recipe.rely_on == "teacher":
        return [AskAboutSample(), Distil(), *static]

    steps: list[Step] = [Embed()]
    if facts.teacher_passes:
        steps += [AskAboutClusters(), CheckCorpus()]
    if facts.teacher_passes and facts.must_distil and recipe.rely_on == "auto" and not facts.has_enough_examples:
        return [*steps, AskAboutSample(), Distil(), *static]
    if facts.teacher_passes and (facts.corpus_disagrees or not facts.follows_clusters):
        steps += [AskToTeach(), TryTeachersEncoder()]
    steps += [Infer()]
    if training := _training(facts, recipe):
        steps += [training, Embed(), Infer()]
    steps += [FitStudent(), *static]
    return [*steps, TryCoarseDtypes()] if recipe.tries_coarse_dtypes and recipe.static != "only" else steps


def _training(facts: Facts, recipe: Recipe) -> Step | None:
    """Return the step that trains the encoder, where that gains more than a word model does."""
    if recipe.trains_encoder == "never" or facts.has_two_encoders:
        return None
    has_many_labels = facts.most_choices > recipe.many_labels
    is_hard = has_many_labels or facts.corpus_disagrees or not facts.teacher_passes
    is_worth_it = (is_hard and facts.follows_clusters) or facts.examples >= recipe.many_examples
    if facts.has_enough_examples and (is_worth_it or recipe.trains_encoder == "always"):
        return TrainOnExamples()
    follows_neighbours = facts.follows_clusters and facts.has_close_neighbours and not facts.corpus_disagrees
    if has_many_labels and follows_neighbours and facts.texts >= recipe.fewest_texts_per_label * facts.most_choices:
        return TrainOnNeighbours()
    return SelfTrain() if recipe.trains_encoder == "always" else None


def tries_static(documents: int, recipe: Recipe) -> bool:
    """Return whether the plan fits a static stage."""
    return recipe.static == "only" or (recipe.static == "auto" and documents >= recipe.large_corpus)


def total_cost(steps: list[Step], facts: Facts, recipe: Recipe) -> Cost:
    """Return the sum of the steps' costs."""
    return Cost(*map(sum, zip(*(step.cost(facts, recipe) for step in steps), strict=True)))


def learn(
    state: State, services: Services, recipe: Recipe, planner: Planner = plan, watcher: Watcher | None = None
) -> State:
    """Take and time the planned steps. The plan is made again after each, since a check may change what follows."""
    taken = 0
    facts = state.facts(recipe)
    while taken < len(steps := planner(facts, recipe)):
        if watcher:
            watcher(facts, steps[taken:])
        began = time.monotonic()
        state = steps[taken].run(state, services, recipe)
        name = type(steps[taken]).__name__
        seconds = state.seconds.get(name, 0) + time.monotonic() - began
        state = replace(state, seconds=state.seconds | {name: round(seconds, 3)})
        facts = state.facts(recipe)
        taken += 1
    return state
