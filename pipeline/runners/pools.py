"""Decides how many workers a cluster takes, and what each reserves."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from pipeline.messages import counted, duration
from pipeline.runners.ray_internals import reported_limits
from pipeline.runners.session import is_embedded
from tars_model.engines.runtime import Device, Runtime, no_gpu, usable_cores
from tars_model.errors import InputError, TarsError

Node = Mapping[str, float]

# While one actor reads, tokenises or writes, the other keeps the GPU busy.
ACTORS_PER_GPU = 2
# Beyond this, actors take more cores each and share one copy of the weights between them.
MOST_ACTORS_PER_NODE = 8
MEMORY_PER_WEIGHT_BYTE = 4
# Ray's finest share of a resource.
SMALLEST_SHARE = 0.0001
# With fewer of a batch's texts, a worker's part in the exchange of gradients costs more than it saves.
FEWEST_TEXTS_PER_WORKER = {"GPU": 8, "CPU": 1}
FIRST_NODE_SECONDS = 1800

log = logging.getLogger("tars")


@dataclass(frozen=True)
class Pool:
    """A number of workers, and the resources and threads of each."""

    workers: int
    cpus: float
    gpus: float
    threads: int
    # How many more may join while the job runs, as nodes arrive.
    spare: int = 0

    @property
    def resource(self) -> str:
        """Return the name of the resource that its workers reserve."""
        return "GPU" if self.gpus else "CPU"

    @property
    def each(self) -> float:
        """Return how much of that resource each worker reserves."""
        return self.gpus or self.cpus

    def at_most(self, workers: int) -> "Pool":
        """Return this pool with no more than `workers`, spare ones included."""
        return replace(self, workers=min(self.workers, workers), spare=max(0, min(self.spare, workers - self.workers)))

    def shortfall(self, nodes: Sequence[Node]) -> str | None:
        """Return a sentence on what is lacking, or None if these nodes can hold all workers."""
        needed = self.workers * self.each
        present = totals(nodes)[self.resource]
        if needed <= present:
            return None
        return f"The workers need {needed:g} {self.resource}, and the cluster has {present:g}."

    def __str__(self) -> str:
        each = f"{self.gpus:g} GPU" if self.gpus else counted(self.threads, "core")
        return f"{counted(self.workers, 'worker')} with {each}" + (" each" if self.workers > 1 else "")


def this_machine(device: Device) -> Node:
    """Return this machine's resources as one process can use them, which is one GPU at most."""
    return {"CPU": usable_cores(), "GPU": int(Runtime.choose(device).device == "cuda")}


def live_nodes() -> list[Node]:
    """Return the resources of each node that is up."""
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def pool_on_cluster(size: Callable[[list[Node]], Pool], most_wait: float = FIRST_NODE_SECONDS) -> Pool:
    """Return the pool that `size` gives for the cluster's nodes, once there is a node that shows how large they are."""
    import ray

    pool = size(live_nodes())
    if totals(live_nodes())[pool.resource]:
        return pool
    log.info("Waiting up to %s for a node with a %s to join the cluster.", duration(most_wait), pool.resource)
    demand = ray.util.placement_group([{pool.resource: 1}])  # which makes an autoscaler start one
    try:
        has_joined, _ = ray.wait([demand.ready()], timeout=most_wait)
    finally:
        ray.util.remove_placement_group(demand)
    if not has_joined:
        raise TarsError(
            f"Gave up after {duration(most_wait)} with no worker: the cluster has no {pool.resource} to offer. "
            "Add nodes, or see `ray status` for why none come."
        )
    return size(live_nodes())


def cluster_limits() -> Node | None:
    """Return the most that the cluster can have of each resource, or None if that is not known."""
    import ray

    if is_embedded():
        return totals(live_nodes())
    # Only managed platforms tell Ray their limits. `ray up` leaves its config on the head instead.
    limits: Node | None = reported_limits()
    if not limits and (path := Path.home() / "ray_bootstrap_config.yaml").is_file():
        config = yaml.safe_load(path.read_text()) or {}
        limits = launchable(config) if "available_node_types" in config else None
    if not limits:
        return None
    present = ray.cluster_resources()
    return {name: max(present.get(name, 0), limits.get(name, 0)) for name in ("CPU", "GPU")}


def totals(nodes: Sequence[Node]) -> Node:
    """Return the CPUs and GPUs of all nodes together."""
    return {name: sum(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU")}


def launchable(config: Mapping[str, Any]) -> Node:
    """Return the most that the workers of an autoscaler's config can have of each resource."""
    kinds = config.get("available_node_types", {}).values()
    limits = {}
    for name in ("CPU", "GPU"):
        amounts = [kind.get("resources", {}).get(name, 0) for kind in kinds for _ in range(kind.get("max_workers", 0))]
        limits[name] = sum(sorted(amounts, reverse=True)[: config.get("max_workers")])
    return limits


def _uses_gpus(nodes: Sequence[Node], limits: Node | None, device: str) -> bool:
    return device == "cuda" or (device == "auto" and bool((limits or totals(nodes)).get("GPU")))


def _cores_each(cores: Sequence[int], workers: int) -> int:
    """Return the most cores that each of `workers` can reserve on its node, and at least one."""
    fits = (each for each in range(max(cores, default=1), 0, -1) if sum(node // each for node in cores) >= workers)
    return next(fits, 1)


def _count(nodes: Sequence[Node], resource: str) -> list[int]:
    return [int(node[resource]) for node in nodes if node.get(resource, 0) >= 1]


def _share(sharers: int) -> float:
    """Return each sharer's part of one resource, rounded down but never to nothing."""
    return math.floor(100 / sharers) / 100 or max(SMALLEST_SHARE, math.floor(10_000 / sharers) / 10_000)


def _actor_width(nodes: Sequence[Node], weight_bytes: int) -> int:
    """Return the cores for each actor that put most cores to work, within each node's room for actors."""
    cores = _count(nodes, "CPU") or [1]
    memories = [node.get("memory", math.inf) for node in nodes if node.get("CPU", 0) >= 1] or [math.inf]
    rooms = [max(1, min(MOST_ACTORS_PER_NODE, memory / (MEMORY_PER_WEIGHT_BYTE * weight_bytes))) for memory in memories]

    def fits(width: int) -> bool:
        return all(node // width <= room for node, room in zip(cores, rooms, strict=True))

    def cores_at_work(width: int) -> int:
        return sum(node // width * width for node in cores)

    return max(filter(fits, range(1, max(cores) + 1)), key=cores_at_work)


def scoring_pool(
    nodes: Sequence[Node],
    limits: Node | None,
    workers: int | None,
    device: str,
    weight_bytes: int,
    threaded: bool = True,
) -> Pool:
    """Return the pool that scores on these nodes.

    `threaded` is false for a model that cannot keep several cores busy from one process. Workers crowd onto a GPU or a
    core only where `limits` shows that no more can come.
    """
    if _uses_gpus(nodes, limits, device):
        present = max(1, sum(_count(nodes, "GPU")))
        workers = workers or present * ACTORS_PER_GPU
        wanted = math.ceil(workers / ACTORS_PER_GPU)
        gpus = max(present, min(wanted, limits["GPU"]) if limits else wanted)
        return Pool(workers, 0, _share(math.ceil(workers / gpus)), 2)
    cores = _count(nodes, "CPU") or [1]
    if workers is None:
        each = _actor_width(nodes, weight_bytes) if threaded else 1
        return Pool(sum(node // each for node in cores), each, 0, each)
    if limits and workers > limits["CPU"] > 0:
        return Pool(workers, _share(math.ceil(workers / limits["CPU"])), 0, 1)
    each = _cores_each(cores, workers)
    return Pool(workers, each, 0, each)


def training_pool(
    nodes: Sequence[Node], limits: Node | None, workers: int | None, device: str, batch_size: float = math.inf
) -> Pool:
    """Return the pool that trains on these nodes.

    By default it has a worker for each GPU, or one for each node with all of its cores, as far as a batch fills them.
    """
    if device == "cuda" and limits and not limits.get("GPU"):
        raise no_gpu()
    resource = "GPU" if _uses_gpus(nodes, limits, device) else "CPU"
    present = _count(nodes, resource)
    if workers is None:
        available = sum(present) if resource == "GPU" else len(present)
        workers = max(1, int(min(available, batch_size / FEWEST_TEXTS_PER_WORKER[resource])))
    if limits and workers > limits.get(resource, 0):
        raise InputError(
            f"Training on {counted(workers, 'worker')} needs a {resource} for each, and this cluster can never have "
            f"more than {limits.get(resource, 0):g}. Lower --workers, or add nodes."
        )
    if resource == "GPU":
        return Pool(workers, 0, 1, 2)
    each = _cores_each(present, workers)
    return Pool(workers, each, 0, each)
