"""Turns each unit's documents into a part, in an actor or in the driver."""

import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, Self

import numpy as np
import pyarrow as pa

from pipeline.inputs.columns import CANDIDATES, JOINED_TEXT
from pipeline.models.languages import estimate_languages
from pipeline.output.manifest import ScoringRecipe
from pipeline.output.parts import Footer, OutputRows, Tally, encode_part, output_rows, part_name
from pipeline.output.replaced import ReplacedParts
from pipeline.output.reuse import StoredScoreReader
from pipeline.output.staging import Staging
from pipeline.output.vectors import VectorStore
from pipeline.runners.scoring.attempt_stores import AttemptStore
from pipeline.runners.scoring.failures import Failure, FailureIsolator
from pipeline.runners.scoring.packs import Pack, UnitTask
from pipeline.runners.scoring.work import UnitReport, WorkerId
from pipeline.storage.path import StoragePath
from tars_model import Status, TarsError
from tars_model.classifiers.tagger import TaggedChunk, Tagger, decide_chunk
from tars_model.texts import text_digests
from tars_model.vectors import TextVectors

MOST_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class ScoringJob:
    """What all units of a run share."""

    staging: Staging
    recipe: ScoringRecipe
    # The recipes whose stored scores still hold, by fingerprint.
    reusable: dict[str, ScoringRecipe]
    most_failures: int
    attempt_store: AttemptStore
    vectors: VectorStore | None
    # Parts of a table's rewritten files.
    replaced: list[StoragePath]

    def needs_only_texts(self, pack: Pack) -> bool:
        """Tell whether a pack's scores can be computed without stored scores or vectors."""
        return not self.vectors and not any(task.sources or (task.may_move and self.replaced) for task in pack.tasks)


class _Scored(NamedTuple):
    task: UnitTask
    documents: pa.Table
    rows: list[OutputRows]
    failures: set[Failure]


def candidates_of(documents: pa.Table) -> pa.ChunkedArray | None:
    """Return the documents' lists of candidate labels, if the run has them."""
    return documents[CANDIDATES] if CANDIDATES in documents.column_names else None


class TooManyFailures(TarsError):
    """The model failed on more documents than --max-failures allows."""

    @classmethod
    def beyond(cls, most: int, example: str) -> Self:
        """Return the error for a limit that was passed, with a sentence on one of the failures."""
        return cls(
            f"The model failed on more than {most:,} documents, so the run was stopped. {example} "
            "Try it with `tars predict`, or allow more with --max-failures. Finished work is kept, and failures are "
            "tried again."
        )


class Worker:
    """A scorer and writer of packs. It calls `give_up` with the cause once this process can score no more."""

    def __init__(self, job: ScoringJob, tagger: Tagger, id_: WorkerId, give_up: Callable[[str], NoReturn]) -> None:
        self.job = job
        self.id = id_
        self.give_up = give_up
        self.layout = job.recipe.settings["layout"]
        self.schema = job.recipe.output_schema
        self.tagger = tagger
        self.carried = job.recipe.carried.names
        self.recipe_fingerprint = job.recipe.fingerprint
        self.score_reader = StoredScoreReader(job.reusable, job.recipe, self.tagger.decider)
        self.replaced = ReplacedParts(job.replaced)
        if job.vectors:  # they are filed by precision, so the run must not change to a coarser one
            tagger.classifier.runtime.dtype_after_overflow = "float32"

    def commit(self, pack: Pack) -> UnitReport:
        """Score a pack, and commit a part for each of its units."""
        began = time.monotonic()
        attempts = pack.tasks[0].attempts(self.job.attempt_store, "together")
        scored = None
        if len(pack.tasks) > 1 and self.job.needs_only_texts(pack) and not attempts.lost_tries:
            with suppress(Exception), attempts.step("on"):  # scoring each unit alone will show which is at fault
                scored = self.score_together(pack)
        scored = scored or [self._score(task, pack.documents[start:stop]) for task, start, stop in pack.spans()]
        with attempts.step("writing"):
            report = self.write(scored, began)
        attempts.end()
        return report

    def score_together(self, pack: Pack) -> list[_Scored] | None:
        """Score all of a pack's units in one call. Return None if the model failed on some document."""
        documents = pack.documents
        chunks = self.tagger.tag(documents[JOINED_TEXT], self.layout, candidates=candidates_of(documents))
        whole = TaggedChunk.concatenate(list(chunks))
        if (whole.scores.status == Status.FAILED).any():
            return None
        carried = documents.select(self.carried)
        return [
            _Scored(task, documents[start:stop], [output_rows(carried[start:stop], whole.between(start, stop))], set())
            for task, start, stop in pack.spans()
        ]

    def write(self, scored: list[_Scored], began: float) -> UnitReport:
        """Commit the scored units' parts, and report on them."""
        encoded = list(map(self._encode, scored))
        parts = {part_name(each.task.unit): data for each, (data, _) in zip(scored, encoded, strict=True)}
        self.job.staging.commit_all(parts)
        failures = [(each.task.describe(one), one.details) for each in scored for one in sorted(each.failures)]
        runtime = self.tagger.classifier.runtime
        return UnitReport(
            Tally.of(tally for _, tally in encoded),
            time.monotonic() - began,
            {"device": runtime.device, "dtype": runtime.dtype},
            self.id,
            failures[:MOST_FAILURES_SHOWN],
            runtime.has_overflowed,
        )

    def _encode(self, scored: _Scored) -> tuple[pa.Buffer, Tally]:
        task = scored.task
        texts = scored.documents[JOINED_TEXT]
        tally = Tally()
        if self.tagger.classifier.reads_only_english:
            tally.languages = estimate_languages(texts, self.tagger.classifier.raw_text)
        footer = Footer(recipe=self.recipe_fingerprint, content=task.content, input=task.input, tally=tally)
        return encode_part(self.schema, scored.rows, footer, text_digests(texts) if task.may_move else None)

    def _vectors(self, task: UnitTask, documents: pa.Table, start: int) -> TextVectors | None:
        encoder = self.tagger.classifier.vector_maker
        if not self.job.vectors or not encoder:
            return None
        first = task.unit.start + start
        texts = documents[JOINED_TEXT]
        return self.job.vectors.vectors_of(task.content, first, documents["id"], texts, encoder.text_vectors)

    def _score(self, task: UnitTask, documents: pa.Table) -> _Scored:
        attempts = task.attempts(self.job.attempt_store, "scoring")
        with attempts.step("on the stored scores of") if task.sources or task.may_move else nullcontext():
            moved = self.replaced.find(text_digests(documents[JOINED_TEXT])) if task.may_move else []
            reusable = self.score_reader.read(task.unit, task.content, task.sources, moved)
        carried = documents.select(self.carried)
        failures: set[Failure] = set()

        def score(start: int, stop: int) -> list[OutputRows]:
            rows = []
            own = documents[start:stop]
            stored = reusable and reusable.skip(start)
            vectors = self._vectors(task, own, start)
            for chunk in self.tagger.tag(own[JOINED_TEXT], self.layout, stored, candidates_of(own), vectors):
                rows.append(output_rows(carried[start:stop], chunk))
                failed = start + chunk.text_rows[0] + np.flatnonzero(chunk.scores.status == Status.FAILED)
                failures.update(Failure(int(row), "its score is not a number") for row in failed)
            return rows

        def fail(failure: Failure) -> OutputRows:
            failures.add(failure)
            if len({each.row for each in failures}) > self.job.most_failures:
                raise TooManyFailures.beyond(self.job.most_failures, task.describe(failure))
            scores = self.tagger.classifier.unscored(self.tagger.encoded.catalog, np.array([Status.FAILED], np.int8))
            return output_rows(carried.slice(failure.row, 1), decide_chunk(self.tagger.decider, scores, self.layout))

        isolator = FailureIsolator(
            attempts, score, fail, check=lambda: list(self.tagger.tag("example")), give_up=self.give_up
        )
        rows = isolator.run(0, len(carried))
        attempts.end()
        return _Scored(task, documents, rows, failures)
