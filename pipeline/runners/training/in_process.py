"""Runs the loop of one training worker in this process, with no Ray."""

import socket

import torch

from pipeline.runners.training.events import TrainingWatch
from pipeline.runners.training.spec import WorkerConfig
from pipeline.runners.training.worker import Host, train_on_worker
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.errors import TarsError


def train_here(config: WorkerConfig, base: Checkpoint, watch: TrainingWatch) -> TarsError | None:
    """Train in this process, and return the error that stopped it, if any."""
    host = Host(
        base=lambda: base,
        device=torch.device("cuda" if config.pool.gpus else "cpu"),
        node=socket.gethostname(),
        send=lambda event: watch.show([event]),
    )
    # The threads and the random state are those of the caller's program.
    threads = torch.get_num_threads()
    try:
        with torch.random.fork_rng(devices=[0] if config.pool.gpus else []), torch.enable_grad():
            return train_on_worker(config, host)
    finally:
        torch.set_num_threads(threads)
