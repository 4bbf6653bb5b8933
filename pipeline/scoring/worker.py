"""The scoring actor: what it starts from, and how it turns a unit's documents into a part."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import ray

from pipeline.cluster.pools import Pool
from pipeline.cluster.shipping import ShippedModel
from pipeline.corpus.columns import TEXT
from pipeline.corpus.units import Unit
from pipeline.output.manifest import Recipe
from pipeline.output.parts import Footer, Piece, Tally, encode_part, output_rows, output_schema, part_name
from pipeline.output.staging import Staging
from pipeline.scoring.narrowing import Failure, Narrower, Trail
from pipeline.scoring.reuse import Recaller
from pipeline.scoring.scorer import Scorer
from pipeline.storage.place import Place
from tars_model import Classifier, EncodedCatalog, Status, TarsError
from tars_model.decisions import Decider
from tars_model.engines.runtime import Device

MOST_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class WorkerKit:
    scorer: Scorer
    encoded: EncodedCatalog
    models: list[ShippedModel]
    pool: Pool

    @classmethod
    def pack(cls, scorer: Scorer, encoded: EncodedCatalog, pool: Pool) -> WorkerKit:
        return cls(scorer, encoded, [ShippedModel.send(model) for model in scorer.checkpoints], pool)

    def start(self) -> tuple[Classifier, Decider]:
        # Or each actor's tokenizer would start a thread for every core of the node.
        os.environ["RAYON_NUM_THREADS"] = str(self.pool.threads)
        # Not "auto": an actor that cannot use the GPU it holds must say so, and not crawl along on two threads.
        device: Device = "cuda" if self.pool.gpus else "cpu"
        classifier = self.scorer.load(device, self.pool.threads, [model.receive() for model in self.models])
        classifier.warm_up()
        return classifier, self.scorer.decider


@dataclass(frozen=True)
class Job:
    """What all units of a run share."""

    kit: WorkerKit
    staging: Staging
    recipe: Recipe
    # Those whose stored scores still hold, by fingerprint.
    reusable: dict[str, Recipe]
    most_failures: int


@dataclass(frozen=True)
class Task:
    unit: Unit
    input: str
    content: str
    # Stored parts that may spare some of the scoring.
    sources: list[Place]

    def describe(self, failure: Failure) -> str:
        return f"Row {self.unit.start + failure.row:,} of {self.input} failed: {failure.cause.rstrip('.')}."

    def trail(self, staging: Staging, role: str) -> Trail:
        subject = f"rows {self.unit.start:,} to {self.unit.stop - 1:,} of {self.input}"
        return Trail(f"{staging.place.name}/{part_name(self.unit)}/{role}", subject)


@dataclass(frozen=True)
class UnitReport:
    tally: Tally
    seconds: float
    runtime: dict[str, str]
    actor: str
    node: str
    gpus: tuple[str, ...]
    # The first few, each with its traceback or nothing.
    failures: list[tuple[str, str]]


class TooManyFailures(TarsError):
    def __init__(self, most: int, example: str) -> None:
        self.most, self.example = most, example
        super().__init__(most, example)

    def __str__(self) -> str:
        return (
            f"The model failed on more than {self.most:,} documents, so the run was stopped. {self.example} "
            "Try it with `tars predict`, or allow more with --max-failures. Finished work is kept, and failures are "
            "tried again."
        )


class Worker:
    def __init__(self, job: Job) -> None:
        self.job, self.encoded, self.layout = job, job.kit.encoded, job.recipe.settings["layout"]
        self.classifier, self.decider = job.kit.start()
        self.recaller = Recaller(job.reusable, job.recipe, self.decider)

    def commit(self, task: Task, documents: pa.Table) -> UnitReport:
        began, job, trail = time.monotonic(), self.job, task.trail(self.job.staging, "scoring")
        with trail.step("on the stored scores of"):
            recall = self.recaller.recall(task.unit, task.content, task.sources)
        carried, failures = documents.drop_columns(TEXT), list[Failure]()

        def score(start: int, stop: int) -> list[Piece]:
            pieces = []
            for scores in self.classifier.stream(
                documents[TEXT][start:stop], self.encoded, recall and recall.skip(start)
            ):
                pieces.append(output_rows(carried.slice(start, len(scores)), scores, self.decider, self.layout))
                rows = start + np.flatnonzero(scores.status == Status.FAILED)
                failures.extend(Failure(int(row), "its score is not a number") for row in rows)
                start += len(scores)
            return pieces

        def fail(failure: Failure) -> Piece:
            failures.append(failure)
            if len({each.row for each in failures}) > job.most_failures:
                raise TooManyFailures(job.most_failures, task.describe(failure))
            scores = self.classifier.failed(self.encoded.catalog)
            return output_rows(carried.slice(failure.row, 1), scores, self.decider, self.layout)

        pieces = Narrower(trail, score, fail, lambda: self.classifier.score("example", self.encoded)).run(
            0, len(carried)
        )
        with trail.step("writing"):
            footer = Footer(recipe=job.recipe.fingerprint, content=task.content, input=task.input)
            data, tally = encode_part(output_schema(carried.schema, self.encoded.catalog, self.layout), pieces, footer)
            job.staging.commit(part_name(task.unit), data)
        trail.end()
        runtime, context = self.classifier.runtime, ray.get_runtime_context()
        return UnitReport(
            tally,
            time.monotonic() - began,
            {"device": runtime.device, "dtype": runtime.dtype},
            str(context.get_actor_id()),
            context.get_node_id(),
            tuple(context.get_accelerator_ids().get("GPU", ())),
            [(task.describe(failure), failure.details) for failure in sorted(set(failures))[:MOST_FAILURES_SHOWN]],
        )
