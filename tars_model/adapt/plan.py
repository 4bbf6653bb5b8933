"""Which steps to take, as a pure function of the facts and the recipe, and the loop that takes them."""

import time
from collections.abc import Callable
from dataclasses import replace

from tars_model.adapt.corpus_steps import (
    Embed,
    Propagate,
    SecondOpinion,
    SelfTrain,
    TrainOnExamples,
    TrainOnNeighbours,
)
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.state import Facts, State
from tars_model.adapt.step import Cost, Services, Step
from tars_model.adapt.student_steps import FitHead, FitStatic
from tars_model.adapt.teacher_steps import AskAboutClusters, AskAboutSample, CheckCorpus, Contest, Distil, TakeAnswers

Planner = Callable[[Facts, Recipe], list[Step]]


def plan(facts: Facts, recipe: Recipe) -> list[Step]:
    """Return all steps from the sample to the student. Until the check has run, it is expected to pass."""
    steps: list[Step] = []
    trusts_corpus = tries_corpus(facts, recipe)
    if trusts_corpus:
        steps += [Embed()]
    if trusts_corpus and facts.teacher_passes:
        steps += [AskAboutClusters(), CheckCorpus()]
    if facts.corpus_agrees is False and recipe.rely_on == "auto":
        if facts.has_enough_examples and recipe.contest:
            steps += [Contest()]
        trusts_corpus = facts.has_enough_examples and not facts.teacher_wins
    if trusts_corpus:
        steps += _learn_from_corpus(facts, recipe)
    elif recipe.trains_encoder == "never":
        steps += [AskAboutSample(), Embed(), TakeAnswers(), FitHead()]
    else:
        steps += [AskAboutSample(), Distil()]
    if tries_static(facts.documents, recipe):
        steps += [FitStatic()]
    return steps


def _learn_from_corpus(facts: Facts, recipe: Recipe) -> list[Step]:
    # Enough examples are surer than any teacher.
    propagate = Propagate(uses_answers=facts.learns_from_answers and not facts.has_enough_examples)
    steps: list[Step] = [propagate]
    for training in _trainings(facts, recipe):
        steps += [*training, Embed(), propagate]
    return [*steps, FitHead()]


def _trainings(facts: Facts, recipe: Recipe) -> list[list[Step]]:
    """Return the steps of each training of the encoder."""
    if recipe.trains_encoder == "never":
        return []
    has_enough_texts = facts.texts >= recipe.fewest_texts_to_self_train
    if facts.has_enough_examples:
        if not has_enough_texts or facts.examples > recipe.most_confident_texts:
            return [[TrainOnExamples()]]
        if facts.corpus_agrees and facts.learns_from_answers and facts.examples <= recipe.second_opinion_examples:
            return [[TrainOnExamples()], [SecondOpinion(), SelfTrain()]]
        return [[TrainOnExamples()], [SelfTrain()]]
    if facts.most_choices <= recipe.many_labels:
        if has_enough_texts:
            return [[SelfTrain()]]
    elif facts.has_close_neighbours and facts.texts >= recipe.fewest_texts_per_label * facts.most_choices:
        return [[TrainOnNeighbours()]]
    return [[SelfTrain()]] if recipe.trains_encoder == "always" else []


def tries_corpus(facts: Facts, recipe: Recipe) -> bool:
    """Return whether the plan looks at the corpus's clusters. Without a teacher there is nothing else to learn from."""
    if recipe.rely_on == "auto":
        return facts.suits_clusters or not facts.teacher_passes
    return recipe.rely_on == "corpus"


def tries_static(documents: int, recipe: Recipe) -> bool:
    """Return whether the plan fits a static student."""
    return recipe.static == "always" or (recipe.static == "auto" and documents >= recipe.large_corpus)


def total_cost(facts: Facts, recipe: Recipe) -> Cost:
    """Return the sum of the planned steps' costs."""
    costs = [step.cost(facts, recipe) for step in plan(facts, recipe)]
    return Cost(*map(sum, zip(*costs, strict=True)))


def learn(state: State, services: Services, recipe: Recipe, planner: Planner = plan) -> State:
    """Take and time the planned steps. The plan is made again after each, since a check may change what follows."""
    taken = 0
    while taken < len(steps := planner(state.facts(recipe), recipe)):
        step = steps[taken]
        began = time.monotonic()
        state = step.run(state, services, recipe)
        name = type(step).__name__
        seconds = state.seconds.get(name, 0) + time.monotonic() - began
        state = replace(state, seconds=state.seconds | {name: round(seconds, 3)})
        taken += 1
    return state
