"""Finds the label of a catalog that each group of texts has, by the steps with which `adapt` begins."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tars_model.adapt.corpus_steps import Infer
from tars_model.adapt.groups import Group
from tars_model.adapt.plan import plan
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.state import Facts, State
from tars_model.adapt.step import Step
from tars_model.catalog import Catalog

# A label's further groups must be this near to its name, as a share of its nearest group's cosine.
LEAST_NEARNESS = 0.9
# With more groups than this, a label's own texts fill several.
FEW_GROUPS_PER_LABEL = 2


def plan_to_infer(facts: Facts, recipe: Recipe) -> list[Step]:
    """Return the steps of `adapt` up to the first that infers labels. None of them trains."""
    steps = plan(replace(facts, must_distil=False), recipe)
    return steps[: steps.index(Infer()) + 1]


def main_labels(catalog: Catalog) -> np.ndarray:
    """Return the labels that a group may get: a tree's leaves, or those of the largest task, if possible no scale."""
    choices = max(catalog.choices, key=lambda own: (catalog.labels[own[0]].task not in catalog.scales, len(own)))
    return np.setdiff1d(choices, list(catalog.catch_alls.values()))


def cuts_across_topics(state: State) -> bool:
    """Return whether the main labels do not follow the corpus's clusters, as tones and grades do not."""
    first = main_labels(state.catalog)[0]
    task = next(task for task in state.tasks if first in task.labels)
    return task in state.disagreeing or state.catalog.labels[first].task in state.catalog.scales


def label_groups(groups: Sequence[Group], probabilities_NL: np.ndarray, state: State) -> list[int | None]:
    """Return the position of each group's label, or None where none fits. The probabilities are the main labels'."""
    labels = main_labels(state.catalog)
    shares_KL = np.stack([probabilities_NL[group.rows].mean(0) for group in groups])
    best_K = shares_KL.argmax(1)
    fits_K = shares_KL.sum(1) >= 0.5
    # Among many labels, the teacher accepts a missing label's texts for its neighbour. They then form a second group
    # of that neighbour, which lies further from its name. A label with examples does not go by its name alone.
    has_many_labels = len(labels) > Recipe.many_labels and len(groups) <= FEW_GROUPS_PER_LABEL * len(labels)
    if has_many_labels and not cuts_across_topics(state):
        cosines_KL = np.stack([group.centroid_D for group in groups]) @ state.untrained.centred_names(labels).T
        is_near_K = cosines_KL[np.arange(len(groups)), best_K] >= LEAST_NEARNESS * cosines_KL.max(0)[best_K]
        fits_K &= is_near_K | np.array([bool(state.catalog.labels[label].examples) for label in labels[best_K]])
    return [int(label) if fits else None for label, fits in zip(labels[best_K], fits_K, strict=True)]
