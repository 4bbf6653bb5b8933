"""Holds every use of Ray's private parts, each with the reason why its public ones will not do.

`tests/pipeline/runners/test_ray_internals.py` has a test for each, which fails when Ray changes it.
"""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

# Ray has no switch for these. Without a dashboard, all that the API server does is ask cloud metadata addresses where
# it runs. The autoscaler has nothing to scale, and the log monitor only relays messages.
UNWANTED_PROCESSES = ("start_api_server", "start_monitor")
LOG_MONITOR = "start_log_monitor"
# Otherwise each worker exports metrics that nothing collects.
WITHOUT_METRICS = {"_system_config": {"enable_metrics_collection": False}}


@contextmanager
def _replaced(owner: object, **values: Any) -> Iterator[None]:
    with ExitStack() as undo:
        for name, value in values.items():
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextmanager
def settings_read_at_import(is_embedded: bool) -> Iterator[None]:
    """Override settings that Ray reads only on import, which the calling program may have done already."""
    from ray._private import ray_constants

    loopback_only = {"ENABLE_RAY_CLUSTER": False} if is_embedded else {}
    with _replaced(ray_constants, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False, **loopback_only):
        yield


@contextmanager
def without_unwanted_processes(keep_log_monitor: bool) -> Iterator[None]:
    """Keep a Ray that starts in this block from starting `UNWANTED_PROCESSES`."""
    from ray._private.node import Node

    names = UNWANTED_PROCESSES if keep_log_monitor else (*UNWANTED_PROCESSES, LOG_MONITOR)
    with _replaced(Node, **dict.fromkeys(names, lambda *_, **__: None)):
        yield


def forget_token() -> None:
    """Make Ray read its token again. It reads it once a process, which may use one Ray after another."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


def reported_limits() -> dict[str, int] | None:
    """Return the resources that a managed platform's autoscaler may grow to. No public call tells."""
    from ray._private.state import state

    return state.get_max_resources_from_cluster_config()


def actors_of_this_job() -> list[dict[str, Any]]:
    """Return this job's actors. The public `list_actors` needs the dashboard, which many clusters lack."""
    import ray
    from ray._private.state import actors

    return list(actors(job_id=ray.JobID.from_hex(ray.get_runtime_context().get_job_id())).values())


def watch_executors(dataset: Any) -> list[Any]:
    """Return a list that gets the dataset's executor, the only way to stop it before its first row."""
    executors = []
    create = dataset._create_executor

    def create_and_keep() -> Any:
        executors.append(create())
        return executors[-1]

    dataset._create_executor = create_and_keep
    return executors


def file_rendezvous_config(**options: Any) -> Any:
    """Return a `TorchConfig` whose workers meet through a file.

    Its own stores listen on every interface, and use DNS.
    """
    import ray
    from ray.train.torch import config

    class FileBackend(config._TorchBackend):
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            folder = Path(ray._private.worker.global_worker.node.get_session_dir_path())
            meeting = (folder / f"rendezvous-{uuid.uuid4().hex}").as_uri()
            workers = len(worker_group)
            worker_group.execute(config._set_torch_distributed_env_vars)
            join = config._setup_torch_process_group
            joining = []
            for rank in range(workers):
                arguments = (backend_config.backend, rank, workers, meeting, backend_config.timeout_s)
                joining.append(worker_group.execute_single_async(rank, join, *arguments))
            ray.get(joining)

    class FileRendezvous(config.TorchConfig):
        @property
        def backend_cls(self) -> type[config._TorchBackend]:
            return FileBackend

    return FileRendezvous(**options)


@contextmanager
def without_idle_placement_cleaner() -> Iterator[None]:
    """Leave out Ray Train's cleaner if there is no dashboard, as it then only delays the end by 12 s."""
    import ray
    from ray.train.v2._internal.execution.callback import ControllerCallback
    from ray.train.v2.api import data_parallel_trainer

    with ExitStack() as stack:
        if not ray._private.worker.global_worker.node.webui_url:
            stack.enter_context(_replaced(data_parallel_trainer, PlacementGroupCleanerCallback=ControllerCallback))
        yield
