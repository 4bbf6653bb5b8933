"""Runs the training loop on one worker."""

import json
import math
import shutil
import socket
import tempfile
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.distributed as dist

from pipeline.runners.training import feed
from pipeline.runners.training.checkpoints import ANSWERS_FILE, MODEL_FOLDER, PROGRESS_FILE, STATE_FILE
from pipeline.runners.training.spec import Diverged, WorkerConfig
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.errors import InputError, TarsError
from tars_model.training.examples import Example
from tars_model.training.learner import Learner, explaining_lack_of_memory, mixed_precision_type
from tars_model.training.objective import rank_and_workers
from tars_model.training.validation import answer, summarise

VALIDATION_BATCH = 2048
# Without validation data, the model answers on the latest examples, in at most this many passes.
MOST_FINAL_PASSES = 500
FEWEST_VALIDATIONS = 4
MOST_VALIDATIONS = 20
# Checkpoints are spaced to take a twentieth of the time.
CHECKPOINT_SPACING = 20
FEWEST_SECONDS_BETWEEN = 5
BYTES_WRITTEN_A_SECOND = 300e6


@dataclass
class TrainingState:
    """A run's progress, as each checkpoint records it."""

    step: int = 0
    best: dict[str, float] = field(default_factory=dict)
    validations_without_gain: int = 0
    finished: bool = False
    nodes: list[str] = field(default_factory=list)


class Host(NamedTuple):
    """The process that a loop runs in: where it finds the base model, its device, and its way to the driver."""

    base: Callable[[], Checkpoint]
    device: torch.device
    node: str
    send: Callable[[dict[str, Any]], None]


def train_on_worker(config: WorkerConfig, host: Host) -> TarsError | None:
    """Train, and return any error that a retry would only repeat.

    Such an error is raised instead if other workers would be left waiting for this one.
    """
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with explaining_lack_of_memory():
                TrainingLoop(config, host, Path(scratch)).run()
        except TarsError as error:
            if rank_and_workers()[1] > 1 and not isinstance(error, Diverged):
                raise
            return error
    return None


class TrainingLoop:
    """One worker's steps, validations and checkpoints."""

    def __init__(self, config: WorkerConfig, host: Host, scratch: Path) -> None:
        self.host = host
        self.config = config
        self.hyperparameters = config.hyperparameters
        self.best_model = scratch / MODEL_FOLDER
        self.is_first_worker = rank_and_workers()[0] == 0
        torch.set_num_threads(config.pool.threads)
        half = mixed_precision_type(host.device, config.dtype)
        self.learner = Learner(
            config.method.objective(), host.base(), config.space, self.hyperparameters, host.device, half
        )
        self.state = self._restore()
        steps = self.hyperparameters.steps
        validations = min(MOST_VALIDATIONS, max(FEWEST_VALIDATIONS, self.hyperparameters.epochs, steps // 2000))
        self.validation_steps = {math.ceil(steps * n / validations) for n in range(1, validations + 1)}
        # Weights, and two moments for each.
        state_bytes = 3 * sum(parameter.nbytes for parameter in self.learner.objective.parameters())
        self._schedule_checkpoint(state_bytes / BYTES_WRITTEN_A_SECOND)

    def _restore(self) -> TrainingState:
        folder = self.best_model.parent
        storage = self.config.storage
        if storage.is_local and not storage.exists():
            raise InputError(
                f"The node {socket.gethostname()} does not share {storage}. Give --storage an s3:// or gs:// URI, or "
                "a folder that every node mounts at the same path."
            )
        if not self.config.checkpoints.restore(folder):
            return TrainingState()
        state = TrainingState(**json.loads((folder / PROGRESS_FILE).read_text()))
        if not state.finished:
            self.learner.load_state(folder / STATE_FILE)
        return state

    def _meet_other_workers(self) -> list[str]:
        """Check that all workers are at the same step, and return their nodes."""
        own = (self.host.node, self.state.step)
        everyone = [own] * rank_and_workers()[1]
        if len(everyone) > 1:
            dist.all_gather_object(everyone, own)
        if len({step for _, step in everyone}) > 1:  # a killed run's worker may have stored one more meanwhile
            raise RuntimeError("the workers began from different checkpoints")
        return [node for node, _ in everyone]

    def run(self) -> None:
        """Train to the last step, or until validation stops gaining, and store the final checkpoint."""
        state = self.state
        nodes = self._meet_other_workers()
        if state.finished:
            return
        state.nodes = nodes
        self._send_event(started=state.step)
        passes = self.config.method.passes_per_text(max(map(len, self.config.space.catalogs)))
        latest = deque[Example](maxlen=max(1, MOST_FINAL_PASSES // passes))
        for batch in feed.batches(self.config.train, self.hyperparameters.batch_size, state.step):
            began = time.monotonic()
            loss = self.learner.step(batch, state.step)
            rate = self.hyperparameters.learning_rate * self.learner.rate_factor(state.step)
            state.step += 1
            latest.extend(batch)
            self._check(loss)
            self._send_event(metrics={"loss": loss, "learning_rate": rate}, seconds=time.monotonic() - began)
            if validated := bool(self.config.validation) and state.step in self.validation_steps:
                with self.learner.blended():
                    self._validate()
            if state.step == self.hyperparameters.steps or state.validations_without_gain >= self.config.patience:
                break
            if validated or self._checkpoint_is_due():
                self._checkpoint()
        else:
            raise RuntimeError(f"the examples ran out at step {state.step} of {self.hyperparameters.steps}")
        if not self.config.validation:
            with self.learner.blended():
                answers = answer(self.learner.objective, [list({example.row: example for example in latest}.values())])
                # The last step's loss was taken before its update.
                self._check(summarise(answers, self.config.space)["loss"])
                self._keep_model(answers)
        state.finished = True
        self._checkpoint()

    def _check(self, figure: float) -> None:
        if not math.isfinite(figure):
            raise Diverged(
                f"The loss became NaN at step {self.state.step:,}, so no model was saved or registered. "
                "Lower --learning-rate, or on a GPU try --dtype float32."
            )

    def _send_event(self, **event: Any) -> None:
        if self.is_first_worker:
            self.host.send({"step": self.state.step, **event})

    def _validate(self) -> None:
        state = self.state
        best = self.state.best
        answers = answer(self.learner.objective, feed.batches(self.config.validation, VALIDATION_BATCH))
        figures = summarise(answers, self.config.space)
        self._check(figures["loss"])
        self._send_event(metrics={f"validation_{name}": value for name, value in figures.items()})
        if not best or (figures["score"], -figures["loss"]) > (best["score"], -best["loss"]):
            state.best = figures | {"step": state.step}
            state.validations_without_gain = 0
            self._keep_model(answers)
        else:
            state.validations_without_gain += 1

    def _keep_model(self, answers: pa.Table) -> None:
        if self.is_first_worker:
            shutil.rmtree(self.best_model, ignore_errors=True)
            self.learner.objective.save(self.best_model)
            pq.write_table(answers.drop_null(), self.best_model.parent / ANSWERS_FILE)

    def _schedule_checkpoint(self, cost: float) -> None:
        self.next_checkpoint = time.monotonic() + max(FEWEST_SECONDS_BETWEEN, CHECKPOINT_SPACING * cost)

    def _checkpoint_is_due(self) -> bool:
        if self.config.checkpoint_steps:
            return self.state.step % self.config.checkpoint_steps == 0
        return time.monotonic() > self.next_checkpoint

    def _checkpoint(self) -> None:
        """Store the scratch folder, which holds the best model so far, together with the latest state."""
        if not self.is_first_worker:
            return
        began = time.monotonic()
        folder = self.best_model.parent
        (folder / PROGRESS_FILE).write_text(json.dumps(asdict(self.state)))
        (folder / STATE_FILE).unlink(missing_ok=True)
        if not self.state.finished:
            self.learner.save_state(folder / STATE_FILE)
        self.config.checkpoints.save(folder, self.state.step, self.state.finished)
        self._schedule_checkpoint(time.monotonic() - began)
