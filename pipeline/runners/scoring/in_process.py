"""Scores a plan's units one after another in this process, with no Ray."""

import os
import socket
from collections.abc import Generator
from contextlib import AbstractContextManager
from typing import NoReturn

from pipeline.inputs.reader import read_ranges
from pipeline.runners.pools import Pool
from pipeline.runners.scoring.attempt_stores import AttemptStore, folder_store
from pipeline.runners.scoring.runner import ScoringRunner
from pipeline.runners.scoring.sizing import pool_of_this_machine
from pipeline.runners.scoring.work import UnitReport, Unreadable, WorkerId
from pipeline.runners.scoring.worker import ScoringJob, UnitTask, Worker, grouped_reads
from tars_model import EncodedCatalog, TarsError
from tars_model.classifiers.tagger import Tagger
from tars_model.tables.base import BadFile


class LocalRunner(ScoringRunner):
    def _size_pool(self) -> Pool:
        """The one that Ray would have here, so that both runners write the same parts."""
        return pool_of_this_machine(self.scorer)

    def _attempt_store(self) -> AbstractContextManager[AttemptStore]:
        return folder_store()

    def _describe_workers(self, pool: Pool) -> str:
        return "in this process"

    def _score_units(
        self, tasks: list[UnitTask], job: ScoringJob, encoded: EncodedCatalog, pool: Pool
    ) -> Generator[UnitReport | Unreadable]:
        classifier = self.scorer.classifier("cuda" if pool.gpus else "cpu")
        classifier.warm_up()
        this_process = WorkerId(str(os.getpid()), socket.gethostname(), ("0",) if pool.gpus else ())
        worker = Worker(job, Tagger(classifier, encoded, self.scorer.rule), this_process, _stop_run)
        columns = self.run.columns
        for file, group in grouped_reads(tasks, self.run.files):
            tables = read_ranges(file, columns.needed, [(task.unit.start, task.unit.stop) for task in group])
            for task in group:
                try:
                    documents = columns.documents(next(tables), file, task.unit.start)
                except BadFile as problem:
                    yield Unreadable(task.unit.file, problem)
                    break
                yield worker.commit(task, documents)


def _stop_run(cause: str) -> NoReturn:
    raise TarsError(
        f"The model can no longer score anything ({cause}). Finished work is kept: try it with `tars predict`, "
        "or carry on with --runner ray, which replaces a broken worker."
    )
