"""The scoring actor: what it starts from, and how it turns a unit's documents into a part."""

from __future__ import annotations

import os
import time
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import ray

from pipeline.inputs.columns import JOINED_TEXT
from pipeline.models.scorer import Scorer
from pipeline.output.manifest import ScoringRecipe
from pipeline.output.parts import Footer, OutputRows, encode_part, output_rows, part_name
from pipeline.output.reuse import StoredScoreReader
from pipeline.output.staging import Staging
from pipeline.output.units import Unit
from pipeline.runners.pools import Pool
from pipeline.runners.scoring.attempt_stores import AttemptStore
from pipeline.runners.scoring.failures import AttemptCounter, Failure, FailureIsolator
from pipeline.runners.scoring.work import UnitReport
from pipeline.runners.shipping import ShippedModel
from pipeline.storage.path import StoragePath
from tars_model import EncodedCatalog, Status, TarsError
from tars_model.classifiers.tagger import Tagger, decide_chunk
from tars_model.engines.runtime import Device

MOST_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class ActorConfig:
    scorer: Scorer
    encoded: EncodedCatalog
    models: list[ShippedModel]
    pool: Pool

    @classmethod
    def pack(cls, scorer: Scorer, encoded: EncodedCatalog, pool: Pool) -> ActorConfig:
        return cls(scorer, encoded, [ShippedModel.send(model) for model in scorer.checkpoints], pool)

    def start(self) -> Tagger:
        # Or each actor's tokenizer would start a thread for every core of the node.
        os.environ["RAYON_NUM_THREADS"] = str(self.pool.threads)
        # Not "auto": an actor that cannot use the GPU it holds must say so, and not crawl along on two threads.
        device: Device = "cuda" if self.pool.gpus else "cpu"
        classifier = self.scorer.classifier(device, self.pool.threads, [model.receive() for model in self.models])
        classifier.warm_up()
        return Tagger(classifier, self.encoded, self.scorer.rule)


@dataclass(frozen=True)
class ScoringJob:
    """What all units of a run share."""

    actor_config: ActorConfig
    staging: Staging
    recipe: ScoringRecipe
    # Those whose stored scores still hold, by fingerprint.
    reusable: dict[str, ScoringRecipe]
    most_failures: int
    attempt_store: AttemptStore


@dataclass(frozen=True)
class UnitTask:
    unit: Unit
    input: str
    content: str
    # Stored parts that may spare some of the scoring.
    sources: list[StoragePath]

    def describe(self, failure: Failure) -> str:
        return f"Row {self.unit.start + failure.row:,} of {self.input} failed: {failure.cause.rstrip('.')}."

    def attempts(self, store: AttemptStore, role: str) -> AttemptCounter:
        subject = f"rows {self.unit.start:,} to {self.unit.stop - 1:,} of {self.input}"
        return AttemptCounter(store, f"{part_name(self.unit)}-{role}", subject)


class TooManyFailures(TarsError):
    def __init__(self, most: int, example: str) -> None:
        self.most = most
        self.example = example
        super().__init__(most, example)

    def __str__(self) -> str:
        return (
            f"The model failed on more than {self.most:,} documents, so the run was stopped. {self.example} "
            "Try it with `tars predict`, or allow more with --max-failures. Finished work is kept, and failures are "
            "tried again."
        )


class Worker:
    def __init__(self, job: ScoringJob) -> None:
        self.job = job
        self.layout = job.recipe.settings["layout"]
        self.schema = job.recipe.output_schema
        self.tagger = job.actor_config.start()
        self.score_reader = StoredScoreReader(job.reusable, job.recipe, self.tagger.decider)

    def commit(self, task: UnitTask, documents: pa.Table) -> UnitReport:
        began = time.monotonic()
        attempts = task.attempts(self.job.attempt_store, "scoring")
        rows, failures = self._score(task, documents, attempts)
        with attempts.step("writing"):
            footer = Footer(recipe=self.job.recipe.fingerprint, content=task.content, input=task.input)
            data, tally = encode_part(self.schema, rows, footer)
            self.job.staging.commit(part_name(task.unit), data)
        attempts.end()
        runtime = self.tagger.classifier.runtime
        context = ray.get_runtime_context()
        return UnitReport(
            tally,
            time.monotonic() - began,
            {"device": runtime.device, "dtype": runtime.dtype},
            str(context.get_actor_id()),
            context.get_node_id(),
            tuple(context.get_accelerator_ids().get("GPU", ())),
            [(task.describe(failure), failure.details) for failure in sorted(failures)[:MOST_FAILURES_SHOWN]],
        )

    def _score(
        self, task: UnitTask, documents: pa.Table, attempts: AttemptCounter
    ) -> tuple[list[OutputRows], set[Failure]]:
        with attempts.step("on the stored scores of") if task.sources else nullcontext():
            reusable = self.score_reader.read(task.unit, task.content, task.sources)
        carried = documents.drop_columns(JOINED_TEXT)
        failures: set[Failure] = set()

        def score(start: int, stop: int) -> list[OutputRows]:
            rows = []
            for chunk in self.tagger.tag(
                documents[JOINED_TEXT][start:stop], self.layout, reusable and reusable.skip(start)
            ):
                rows.append(output_rows(carried[start:stop], chunk))
                failed = start + chunk.text_rows[0] + np.flatnonzero(chunk.scores.status == Status.FAILED)
                failures.update(Failure(int(row), "its score is not a number") for row in failed)
            return rows

        def fail(failure: Failure) -> OutputRows:
            failures.add(failure)
            if len({each.row for each in failures}) > self.job.most_failures:
                raise TooManyFailures(self.job.most_failures, task.describe(failure))
            scores = self.tagger.classifier.failed(self.tagger.encoded.catalog)
            return output_rows(carried.slice(failure.row, 1), decide_chunk(self.tagger.decider, scores, self.layout))

        isolator = FailureIsolator(attempts, score, fail, check=lambda: list(self.tagger.tag("example")))
        return isolator.run(0, len(carried)), failures
