"""Ray Train's settings for a cluster that is only this machine: nothing on the network, and no needless waiting."""

import ipaddress
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray.train.torch.config import (
    TorchConfig,
    _set_torch_distributed_env_vars,
    _setup_torch_process_group,
    _TorchBackend,
)
from ray.train.v2._internal.execution.callback import ControllerCallback

from pipeline.environment import environment


def is_on_loopback() -> bool:
    try:
        return ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback
    except ValueError:  # a host name
        return False


def loopback_variables() -> dict[str, str]:
    interface = "lo0" if sys.platform == "darwin" else "lo"
    return {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}


class _FileRendezvousBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        workers, folder = len(worker_group), Path(ray._private.worker.global_worker.node.get_session_dir_path())
        meeting = (folder / f"rendezvous-{uuid.uuid4().hex}").as_uri()
        worker_group.execute(_set_torch_distributed_env_vars)
        ray.get(
            [
                worker_group.execute_single_async(
                    rank,
                    _setup_torch_process_group,
                    backend_config.backend,
                    rank,
                    workers,
                    meeting,
                    backend_config.timeout_s,
                )
                for rank in range(workers)
            ]
        )


@dataclass
class FileRendezvous(TorchConfig):
    """Workers meet through a file. torch's usual store listens on every interface, and looks its peers up in DNS."""

    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _FileRendezvousBackend


@contextmanager
def brisk_controller() -> Iterator[None]:
    # The end of a run, or a lost worker, is noticed only when the controller next looks.
    variables = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5"}
    if is_on_loopback():
        variables["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"
    with environment(variables), ExitStack() as stack:
        if not ray._private.worker.global_worker.node.webui_url:
            # The cleaner works through the dashboard. Without one it only holds up the end of each run by 12 s.
            cleaner = "ray.train.v2.api.data_parallel_trainer.PlacementGroupCleanerCallback"
            stack.enter_context(patch(cleaner, ControllerCallback))
        yield
