"""Say what a row's true labels can judge. Measuring, calibrating and training all follow these rules."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from tars_model.catalog import Catalog

# For each document, the catalog positions of its labels.
LabelLists = Sequence[Sequence[int]]


def flattened(lists: LabelLists) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the catalog position of each label in the lists."""
    rows = np.repeat(np.arange(len(lists)), [len(labels) for labels in lists])
    return rows, np.fromiter(chain.from_iterable(lists), np.int64)


def has_label_in_task(catalog: Catalog, lists: LabelLists) -> np.ndarray:
    """Return a mask of rows × tasks that marks where a row has a label."""
    rows, positions = flattened(lists)
    has_label = np.zeros((len(lists), len(catalog.tasks)), bool)
    has_label[rows, catalog.task_numbers[positions]] = True
    return has_label


def judged_tasks(catalog: Catalog, true: LabelLists) -> np.ndarray:
    """Return a mask of rows × tasks that marks where a row's true labels are known.

    A row speaks for the tasks that it has a label in, and for those whose task_type is multi, where having none is an
    answer. A row with no label at all fits no task, but says nothing of a scale beside them.
    """
    types = np.array(list(catalog.task_types().values()))
    has_label = has_label_in_task(catalog, true)
    can_be_empty = (types != "scale") | (types == "scale").all()
    return np.where(has_label.any(1, keepdims=True), has_label | (types == "multi"), can_be_empty)


def in_labelled_tasks(catalog: Catalog, true: LabelLists, predicted: LabelLists) -> LabelLists:
    """Drop the predictions that the true labels cannot judge."""
    if len(catalog.tasks) == 1:
        return predicted
    tasks = catalog.task_numbers.tolist()
    rows = zip(judged_tasks(catalog, true).tolist(), predicted, strict=True)
    return [[label for label in labels if is_judged[tasks[label]]] for is_judged, labels in rows]


def in_true_terms(catalog: Catalog, true: LabelLists, predicted: LabelLists) -> LabelLists:
    """Write "no label fits" as each true row does. Having no label in a task and having its catch-all both say so."""
    if not catalog.catch_alls:
        return predicted
    tasks = catalog.task_numbers.tolist()
    catch_alls = set(catalog.catch_alls.values())
    rows = []
    for truth, guess in zip(true, predicted, strict=True):
        fitting = {tasks[label] for label in chain(truth, guess) if label not in catch_alls}
        agreed = {label for label in catch_alls if tasks[label] not in fitting}
        rows.append([*(label for label in guess if label not in agreed), *agreed.intersection(truth)])
    return rows
