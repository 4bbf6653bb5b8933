"""How many workers a cluster takes, and what each reserves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from pipeline.cluster.session import is_embedded
from pipeline.progress import counted
from tars_model.engines.runtime import no_gpu
from tars_model.errors import InputError

Node = Mapping[str, float]

# While one actor reads, tokenises or writes, the other keeps the GPU busy.
ACTORS_PER_GPU = 2
# Beyond this, actors take more cores each and share one copy of the weights between them.
MOST_ACTORS_PER_NODE = 8
MEMORY_PER_WEIGHT_BYTE = 4


@dataclass(frozen=True)
class Pool:
    workers: int
    cpus: float
    gpus: float
    threads: int
    # How many more may join while the job runs, as nodes arrive.
    spare: int = 0

    def at_most(self, workers: int) -> "Pool":
        return replace(self, workers=min(self.workers, workers), spare=max(0, min(self.spare, workers - self.workers)))

    def __str__(self) -> str:
        each = f"{self.gpus:g} GPU" if self.gpus else counted(self.threads, "core")
        return f"{counted(self.workers, 'worker')} with {each}" + (" each" if self.workers > 1 else "")


def live_nodes() -> list[Node]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def cluster_limits() -> Node:
    """The most of each resource that the cluster can have, counting nodes that its autoscaler may add."""
    import ray
    from ray._private.state import state

    known: list[Node] = [ray.cluster_resources(), state.get_max_resources_from_cluster_config() or {}]
    # Only managed platforms tell Ray their limits. `ray up` leaves its config on the head instead.
    if not is_embedded() and (path := Path.home() / "ray_bootstrap_config.yaml").is_file():
        known.append(launchable(yaml.safe_load(path.read_text()) or {}))
    return {name: max(amounts.get(name, 0) for amounts in known) for name in ("CPU", "GPU")}


def launchable(config: Mapping[str, Any]) -> Node:
    """The most that the workers of an autoscaler's config can have of each resource."""
    kinds, limits = config.get("available_node_types", {}).values(), {}
    for name in ("CPU", "GPU"):
        amounts = [kind.get("resources", {}).get(name, 0) for kind in kinds for _ in range(kind.get("max_workers", 0))]
        limits[name] = sum(sorted(amounts, reverse=True)[: config.get("max_workers")])
    return limits


def _uses_gpus(limits: Node, device: str) -> bool:
    return device == "cuda" or (device == "auto" and bool(limits.get("GPU")))


def _cores_each(cores: Sequence[int], workers: int) -> int:
    """The most cores that each of `workers` can reserve on its node; at least one."""
    fits = (each for each in range(max(cores, default=1), 0, -1) if sum(node // each for node in cores) >= workers)
    return next(fits, 1)


def _count(nodes: Sequence[Node], resource: str) -> list[int]:
    return [int(node[resource]) for node in nodes if node.get(resource, 0) >= 1]


def scoring_pool(
    nodes: Sequence[Node], limits: Node, workers: int | None, device: str, weight_bytes: int, threaded: bool = True
) -> Pool:
    """`threaded` is false for a model that cannot keep several cores busy from one process."""
    if _uses_gpus(limits, device):
        gpus = max(1, sum(_count(nodes, "GPU")))
        workers = workers or gpus * ACTORS_PER_GPU
        sharing = math.ceil(workers / max(gpus, min(limits["GPU"], math.ceil(workers / ACTORS_PER_GPU))))
        return Pool(workers, 0, math.floor(100 / sharing) / 100, 2)
    cores = _count(nodes, "CPU") or [1]
    if workers is None:
        smallest = min(cores)
        memory = min((node.get("memory", math.inf) for node in nodes if node.get("CPU")), default=math.inf)
        room = max(1, min(MOST_ACTORS_PER_NODE, memory / (MEMORY_PER_WEIGHT_BYTE * weight_bytes)))
        each = next(n for n in range(1, smallest + 1) if smallest % n == 0 and (smallest / n <= room or not threaded))
        return Pool(sum(node // each for node in cores), each, 0, each)
    if workers > limits["CPU"] > 0:
        return Pool(workers, math.floor(100 / math.ceil(workers / limits["CPU"])) / 100, 0, 1)
    each = _cores_each(cores, workers)
    return Pool(workers, each, 0, each)


def training_pool(nodes: Sequence[Node], limits: Node, workers: int | None, device: str) -> Pool:
    """By default a worker for each GPU, or one for each node with all of its cores."""
    if device == "cuda" and not limits.get("GPU"):
        raise no_gpu()
    resource = "GPU" if _uses_gpus(limits, device) else "CPU"
    present = _count(nodes, resource)
    workers = workers or max(1, sum(present) if resource == "GPU" else len(present))
    if workers > limits.get(resource, 0):
        raise InputError(
            f"Training on {counted(workers, 'worker')} needs a {resource} for each, and this cluster can never have "
            f"more than {limits.get(resource, 0):g}. Lower --workers, or add nodes."
        )
    if resource == "GPU":
        return Pool(workers, 0, 1, 2)
    each = _cores_each(present, workers)
    return Pool(workers, each, 0, each)
