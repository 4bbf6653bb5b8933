"""Hashes and counts input files on a cluster's nodes, so that a corpus does not pass through the driver."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from pipeline.inputs.base import Input
from pipeline.runners.session import has_cluster, is_embedded, ray_session

# Less than this is read sooner than workers start.
FEWEST_BYTES = 256 << 20
TASK_BYTES = 256 << 20
TASKS_PER_NODE = 4
Outcome = TypeVar("Outcome")


def read_on_cluster(read: Callable[[Input], Outcome], inputs: Sequence[Input]) -> dict[str, Outcome]:
    """Return the outcome of `read` by the name of each input that a cluster's nodes could read.

    The caller reads the others itself, and so meets their errors as it would have anyway.
    """
    files = [each for each in inputs if each.path and not each.snapshot]
    if sum(each.size for each in files) < FEWEST_BYTES or not has_cluster() or is_embedded():
        return {}
    with ray_session():
        import ray

        # With no CPU of its own, a task can run while an autoscaler has only the head.
        task: Any = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_read_all)
        most_running = TASKS_PER_NODE * sum(node["Alive"] for node in ray.nodes())
        started = []
        running: list[ray.ObjectRef] = []
        for group in _groups(files):
            if len(running) >= most_running:
                running = ray.wait(running)[1]
            started.append(task.remote(read, group))
            running.append(started[-1])
        outcomes: dict[str, Outcome] = {}
        for answer in started:
            with suppress(ray.exceptions.RayError):
                outcomes |= ray.get(answer)
        return outcomes


def _groups(files: Sequence[Input]) -> list[list[Input]]:
    groups: dict[int, list[Input]] = {}
    before = 0
    for file in files:
        groups.setdefault(before // TASK_BYTES, []).append(file)
        before += file.size
    return list(groups.values())


def _read_all(read: Callable[[Input], Outcome], files: Sequence[Input]) -> dict[str, Outcome]:
    outcomes = {}
    for file in files:
        with suppress(Exception):
            outcome = read(file)
            file.check_unchanged()  # this node may see another file at that path
            outcomes[file.name] = outcome
    return outcomes
