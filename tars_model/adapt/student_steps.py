"""The steps that turn what has been learnt into a student: a dual one, and from that a static one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tars_model.adapt.recipe import Recipe
from tars_model.adapt.state import Answer, Facts, State, examples_of
from tars_model.adapt.step import Cost, Services, Step
from tars_model.training.examples import Example


class FitHead(Step):
    """Fit a vector for each label to the texts' probabilities, which makes the encoder a dual student."""

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Fit and save the head. A text whose probabilities are NaN plays no part."""
        from tars_model.adapt.head import fit_head  # it needs torch

        weights_N = 1.0 - np.isnan(state.probabilities_NC).any(1)
        weights_N[state.unlabelled :] *= recipe.example_weight
        targets_NC = np.nan_to_num(state.probabilities_NC)
        start_CD = np.zeros_like(state.embedding.names_CD)
        for task in state.tasks:
            start_CD[task.labels] = task.label_vectors(state.embedding, targets_NC, recipe)
        moves_labels = all(task.moves_label_vectors for task in state.tasks)
        head = fit_head(state.embedding.vectors_ND, targets_NC, weights_N, start_CD, moves_labels, recipe)

        taught = []
        for row in np.flatnonzero(weights_N).tolist():
            labels = np.flatnonzero(targets_NC[row] >= recipe.smallest_target)
            taught.append(Example(row, 0, state.texts[row], labels.tolist(), targets_NC[row, labels].tolist()))
        return replace(state, model=services.save_head(state.model, head), taught=taught)


class FitStatic(Step):
    """Distil the dual student into a static one, on what that learnt from and on further texts."""

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Take the static student if the recipe asks for one, or if it matches the dual one on held-out texts."""
        answers = services.score(state.model, state.further_texts)
        if recipe.static == "always":
            return replace(state, model=services.fit_static(state.model, [*state.taught, *examples_of(answers)]))
        held = min(recipe.static_held_out, len(answers) // 5)
        if not held:
            return state
        static = services.fit_static(state.model, [*state.taught, *examples_of(answers[held:])])
        static_answers = services.score(static, [answer.example.text for answer in answers[:held]])
        agreement, matches = compare_students(answers[:held], static_answers, recipe)
        return replace(state, model=static if matches else state.model, static_agreement=agreement)

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Count the further texts that the dual student scores."""
        return Cost(embedded=facts.further_texts)


def compare_students(dual: Sequence[Answer], static: Sequence[Answer], recipe: Recipe) -> tuple[float, bool]:
    """Return the share of texts on which both choose the same labels, and whether the static student matches.

    Each label counts too. Otherwise, where one label holds most texts, a student could pass without the rare ones.
    """
    static_choices = {answer.example.text: set(answer.chosen) for answer in static}
    same = 0
    chosen = Counter[int]()
    repeated = Counter[int]()
    for example, labels in dual:
        static_labels = static_choices.get(example.text, set())
        same += static_labels == set(labels)
        chosen.update(labels)
        repeated.update(static_labels.intersection(labels))
    agreement = same / len(dual)
    recalls = [repeated[label] / count for label, count in chosen.items() if count >= recipe.static_label_texts]
    return agreement, agreement >= recipe.static_agreement and min(recalls, default=1) >= recipe.static_label_agreement
