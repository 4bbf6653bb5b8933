"""Turns a unit's documents into a part, in an actor or in the driver."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pyarrow as pa

from pipeline.inputs.base import DescribedInput
from pipeline.inputs.columns import CANDIDATES, JOINED_TEXT
from pipeline.models.languages import estimate_languages
from pipeline.output.manifest import ScoringRecipe
from pipeline.output.parts import Footer, OutputRows, Tally, encode_part, output_rows, part_name
from pipeline.output.reuse import StoredScoreReader
from pipeline.output.staging import Staging
from pipeline.output.units import Unit
from pipeline.planning.division import group_reads
from pipeline.runners.scoring.attempt_stores import AttemptStore
from pipeline.runners.scoring.failures import AttemptCounter, Failure, FailureIsolator
from pipeline.runners.scoring.work import UnitReport, WorkerId
from pipeline.storage.path import StoragePath
from tars_model import Status, TarsError
from tars_model.classifiers.tagger import Tagger, decide_chunk

MOST_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class ScoringJob:
    """What all units of a run share."""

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


def grouped_reads(
    tasks: Sequence[UnitTask], files: Mapping[int, DescribedInput]
) -> list[tuple[DescribedInput, list[UnitTask]]]:
    """Each with the tasks that are best read in one pass over the file."""
    by_unit = {task.unit: task for task in tasks}
    groups = group_reads(list(by_unit), {number: file.table.row_groups for number, file in files.items()})
    return [(files[group[0].file], [by_unit[unit] for unit in group]) for group in groups]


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
    """`give_up` is called with the cause, once this process can no longer score anything."""

    def __init__(self, job: ScoringJob, tagger: Tagger, id_: WorkerId, give_up: Callable[[str], NoReturn]) -> None:
        self.job = job
        self.id = id_
        self.give_up = give_up
        self.layout = job.recipe.settings["layout"]
        self.schema = job.recipe.output_schema
        self.tagger = tagger
        self.score_reader = StoredScoreReader(job.reusable, job.recipe, self.tagger.decider)

    def commit(self, task: UnitTask, documents: pa.Table) -> UnitReport:
        began = time.monotonic()
        attempts = task.attempts(self.job.attempt_store, "scoring")
        rows, failures = self._score(task, documents, attempts)
        with attempts.step("writing"):
            footer = Footer(recipe=self.job.recipe.fingerprint, content=task.content, input=task.input)
            if self.tagger.classifier.reads_only_english:
                footer.tally = Tally(languages=estimate_languages(documents[JOINED_TEXT]))
            data, tally = encode_part(self.schema, rows, footer)
            self.job.staging.commit(part_name(task.unit), data)
        attempts.end()
        runtime = self.tagger.classifier.runtime
        return UnitReport(
            tally,
            time.monotonic() - began,
            {"device": runtime.device, "dtype": runtime.dtype},
            self.id,
            [(task.describe(failure), failure.details) for failure in sorted(failures)[:MOST_FAILURES_SHOWN]],
        )

    def _score(
        self, task: UnitTask, documents: pa.Table, attempts: AttemptCounter
    ) -> tuple[list[OutputRows], set[Failure]]:
        with attempts.step("on the stored scores of") if task.sources else nullcontext():
            reusable = self.score_reader.read(task.unit, task.content, task.sources)
        carried = documents.select(self.job.recipe.carried.names)
        failures: set[Failure] = set()

        def score(start: int, stop: int) -> list[OutputRows]:
            rows = []
            texts = documents[JOINED_TEXT][start:stop]
            candidates = documents[CANDIDATES][start:stop] if CANDIDATES in documents.column_names else None
            for chunk in self.tagger.tag(texts, self.layout, reusable and reusable.skip(start), candidates):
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

        isolator = FailureIsolator(
            attempts, score, fail, check=lambda: list(self.tagger.tag("example")), give_up=self.give_up
        )
        return isolator.run(0, len(carried)), failures
