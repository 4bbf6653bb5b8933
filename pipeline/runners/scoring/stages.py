"""The actors of a scoring run. Errors travel as rows, so that they reach the driver without Ray's tracebacks.

On CPUs a `UnitScorer` does everything. On GPUs it is given padded batches by a `BatchMaker`, and a `PartWriter` decides
and writes. A pack on which anything goes wrong stays whole with the `UnitScorer`, which finds the document at fault.
"""

import os
import time
import traceback
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import ray

from pipeline.inputs.columns import JOINED_TEXT
from pipeline.runners.datasets import pack, unpack
from pipeline.runners.scoring.actor_config import ActorConfig
from pipeline.runners.scoring.packs import Pack
from pipeline.runners.scoring.work import WorkerId
from pipeline.runners.scoring.worker import ScoringJob, Worker, candidates_of
from tars_model.engines.runtime import Runtime
from tars_model.engines.stand_ins import RecordingEngine, ReplayingEngine
from tars_model.errors import TarsError, first_line
from tars_model.tokens.sequences import Batch


class Padded(NamedTuple):
    """A pack with its network inputs, on the way to a GPU."""

    pack: Pack
    # A list of batches for each call of the engine.
    batches: list[list[Batch]]


class Answered(NamedTuple):
    """A pack with the network's outputs, on the way from a GPU."""

    pack: Pack
    outputs: list[np.ndarray]
    seconds: float
    worker: WorkerId
    runtime: Runtime


def as_tars_error(error: Exception) -> TarsError:
    """Wrap an unexpected error, so that it reaches the driver as one line with its traceback as a note."""
    if isinstance(error, TarsError):
        return error
    failure = TarsError(f"A worker failed ({type(error).__name__}: {first_line(error)}). Finished work is kept.")
    failure.add_note("".join(traceback.format_exception(error)))
    return failure


class Stage(ABC):
    """An actor that processes work of the types in `takes`, and passes on all else unchanged."""

    takes: tuple[type, ...]

    def __init__(self, job: ScoringJob, config: ActorConfig) -> None:
        self.job = job
        self.failure: TarsError | None = None
        try:
            self.start(config)
        except Exception as error:
            self.failure = as_tars_error(error)

    @abstractmethod
    def start(self, config: ActorConfig) -> None:
        """Load what the stage needs."""

    @abstractmethod
    def process(self, work: Any) -> object:
        """Return what one piece of work becomes."""

    def __call__(self, batch: pa.Table) -> pa.Table:
        [work] = unpack(batch)
        if self.failure or not isinstance(work, self.takes):
            return pack(self.failure) if self.failure else batch
        try:
            return pack(self.process(work))
        except Exception as error:
            return pack(as_tars_error(error))


class BatchMaker(Stage):
    """The CPU stage before a GPU, which tokenises and pads."""

    takes = (Pack,)

    def start(self, config: ActorConfig) -> None:
        """Load the tokeniser."""
        self.tagger = config.start_without_network()

    def process(self, work: Pack) -> Padded | Pack:
        """Record the batches that scoring would run. A pack for which that cannot be done passes on as it is."""
        classifier = self.tagger.classifier
        shape = classifier.output_shape(self.tagger.encoded)
        attempts = work.tasks[0].attempts(self.job.attempt_store, "padding")
        if shape is None or not self.job.needs_only_texts(work) or attempts.lost_tries:
            return work
        classifier.engine = recorder = RecordingEngine(classifier.tokeniser.max_length, shape)
        with suppress(Exception), attempts.step("padding"):
            texts = work.documents[JOINED_TEXT]
            deque(classifier.stream(texts, self.tagger.encoded, None, candidates_of(work.documents)), maxlen=0)
        attempts.end()
        return work if attempts.lost_tries else Padded(work, recorder.batches)


class UnitScorer(Stage):
    """The stage that holds the network."""

    takes = (Pack, Padded)

    def start(self, config: ActorConfig) -> None:
        """Load the model."""
        self.worker = Worker(self.job, config.start(), _this_actor(), _end_process)

    def process(self, work: Pack | Padded) -> object:
        """Run the network on padded batches, or else score and commit the whole pack here."""
        if isinstance(work, Pack):
            return self.worker.commit(work)
        return self._answer(work) or self.worker.commit(work.pack)

    def _answer(self, work: Padded) -> Answered | None:
        """Run the network. Return None after an error or a lost try, and where half precision has overflowed."""
        began = time.monotonic()
        classifier: Any = self.worker.tagger.classifier
        attempts = work.pack.tasks[0].attempts(self.job.attempt_store, "network")
        if not attempts.lost_tries:
            with suppress(Exception), attempts.step("on"):
                outputs = [classifier.engine.run_batches(batches) for batches in work.batches]
        if attempts.lost_tries or not all(np.isfinite(output).all() for output in outputs):
            return None
        attempts.end()
        return Answered(work.pack, outputs, time.monotonic() - began, self.worker.id, classifier.runtime)


class PartWriter(Stage):
    """The CPU stage after a GPU, which chooses labels and writes parts."""

    takes = (Answered,)

    def start(self, config: ActorConfig) -> None:
        """Load the tokeniser."""
        self.worker = Worker(self.job, config.start_without_network(), _this_actor(), _end_process)

    def process(self, work: Answered) -> object:
        """Score the pack by replaying the network's outputs, and commit its parts."""
        classifier = self.worker.tagger.classifier
        classifier.engine = ReplayingEngine(classifier.tokeniser.max_length, work.outputs)
        classifier.runtime = work.runtime
        attempts = work.pack.tasks[0].attempts(self.job.attempt_store, "writing")
        with attempts.step("writing"):
            scored = self.worker.score_together(work.pack)
            assert scored, "finite outputs give every document a score"
            report = self.worker.write(scored, time.monotonic() - work.seconds)
        attempts.end()
        return replace(report, worker=work.worker)


def _this_actor() -> WorkerId:
    context = ray.get_runtime_context()
    gpus = context.get_accelerator_ids().get("GPU", ())
    return WorkerId(str(context.get_actor_id()), context.get_node_id(), tuple(gpus))


def _end_process(cause: str) -> NoReturn:
    """End this actor. Ray then starts another, and gives it the same unit."""
    os._exit(1)
