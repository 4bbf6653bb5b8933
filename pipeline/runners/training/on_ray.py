"""Runs Ray Train from the driver, which alone talks to the terminal and to MLflow."""

import logging
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
import ray.train
from ray.util.queue import Queue

from pipeline.environment import environment
from pipeline.runners.pools import Pool, live_nodes
from pipeline.runners.ray_internals import file_rendezvous_config, without_idle_placement_cleaner
from pipeline.runners.session import beside_driver, is_on_loopback
from pipeline.runners.shipping import ShippedModel
from pipeline.runners.training.events import TrainingWatch
from pipeline.runners.training.spec import WorkerConfig
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.errors import TarsError, first_line

WORKER_RESTARTS = 3
# Each try to start the workers waits a minute for resources, which an autoscaler may still be adding.
TRIES_TO_START = 30
COLLECTIVE_SECONDS = 1800

log = logging.getLogger("tars")


def train_on_ray(config: WorkerConfig, base: Checkpoint, watch: TrainingWatch, scratch: Path) -> TarsError | None:
    """Train on Ray's workers, and return their error if it is one that another try would only repeat."""
    if shortfall := config.pool.shortfall(live_nodes()):
        log.warning("%s Waiting up to %s minutes for nodes to join.", shortfall, TRIES_TO_START)
    events = Queue(actor_options=beside_driver())
    shipped = ShippedModel.send(base)
    # The end of a run, or a lost worker, is noticed only when the controller next looks.
    variables = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5"}
    if is_on_loopback():
        variables["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"
    try:
        with environment(variables), without_idle_placement_cleaner():
            trainer = _trainer(lambda: _train_on_worker(config, shipped, events), config.pool, scratch)
            fitting = _in_background(trainer.fit)
            is_last_round = False
            while not is_last_round:
                is_last_round = bool(wait([fitting], timeout=0.5).done)
                watch.show(events.get_nowait_batch(events.size()))
            return fitting.result().return_value
    except (ray.train.TrainingFailedError, ray.exceptions.RayError) as error:
        raise _explain(error, config.pool) from error
    finally:
        with suppress(ray.exceptions.RayError):
            events.shutdown(force=True)


def _train_on_worker(config: WorkerConfig, base: ShippedModel, events: Queue) -> TarsError | None:
    from ray.train.torch import get_device

    from pipeline.runners.training.worker import Host, train_on_worker  # only the workers import transformers

    node = ray.get_runtime_context().get_node_id()
    return train_on_worker(config, Host(base.receive, get_device(), node, events.put))


def _explain(error: Exception, pool: Pool) -> TarsError:
    failures = list(getattr(error, "worker_failures", {}).values())
    if ours := [failure for failure in failures if isinstance(failure, TarsError)]:
        return ours[0]
    if shortfall := pool.shortfall(live_nodes()):
        return TarsError(f"{shortfall} No more nodes came. Add some, or change --workers or --device.")
    return TarsError(
        f"Training failed: {first_line(failures[0] if failures else error)} On a cluster, check that all nodes "
        "share --storage. Checkpoints are kept: run the same command to carry on, with --verbose for more."
    )


def _trainer(loop: Callable[[], object], pool: Pool, scratch: Path) -> Any:
    from ray.train import ScalingConfig
    from ray.train.torch import TorchConfig, TorchTrainer
    from ray.train.v2.api.config import FailureConfig, RunConfig

    # By default idle threads spin for so long that training crawls when anything else wants a core.
    variables = {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "10000")}
    torch_config: Any = TorchConfig
    if is_on_loopback():
        torch_config = file_rendezvous_config
        variables |= dict.fromkeys(
            ["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], "lo0" if sys.platform == "darwin" else "lo"
        )
    # Its annotations are those of the older Train API, which the same name stands for.
    trainer: Any = TorchTrainer
    return trainer(
        loop,
        torch_config=torch_config(backend="nccl" if pool.gpus else "gloo", timeout_s=COLLECTIVE_SECONDS),
        scaling_config=ScalingConfig(
            num_workers=pool.workers, use_gpu=bool(pool.gpus), resources_per_worker={pool.resource: pool.each}
        ),
        run_config=RunConfig(
            name="ray-train",
            storage_path=str(scratch),  # for its bookkeeping alone
            worker_runtime_env={"env_vars": variables},
            failure_config=FailureConfig(max_failures=WORKER_RESTARTS, controller_failure_limit=TRIES_TO_START),
        ),
    )


def _in_background(work: Any) -> Future[Any]:
    """Call `work` in another thread. On the main one, `fit` would take over Ctrl-C and exit with 0."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
