"""The kinds of task. Each class says how a text gets its labels among the task's own, and nothing else asks."""

import numpy as np

from tars_model.adapt.tasks.base import Task
from tars_model.adapt.tasks.exclusive import ExclusiveTask
from tars_model.adapt.tasks.multi import MultiTask
from tars_model.adapt.tasks.scale import ScaleTask
from tars_model.adapt.tasks.tree import TreeTask
from tars_model.catalog import Catalog

_TYPES: dict[str, type[Task]] = {"single": ExclusiveTask, "multi": MultiTask, "scale": ScaleTask}


def tasks_of(catalog: Catalog, multi_label: bool = False) -> list[Task]:
    """Return the catalog's tasks. `multi_label` decides for those that state no type."""
    if catalog.tree:
        return [TreeTask(catalog.tree)]
    types = catalog.task_types(multi_label)
    return [_TYPES[types[task]](np.array(own), catalog.catch_alls.get(task)) for task, own in catalog.tasks.items()]
