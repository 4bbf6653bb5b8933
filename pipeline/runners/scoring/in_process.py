"""Scores a plan's units in this process, with no Ray."""

import os
import socket
from collections.abc import Generator
from typing import NoReturn

from pipeline.runners.pools import Pool
from pipeline.runners.scoring.packs import FileRead, Pack, read_packs
from pipeline.runners.scoring.runner import ScoringRunner
from pipeline.runners.scoring.sizing import pool_of_this_machine
from pipeline.runners.scoring.work import UnitReport, Unreadable, WorkerId
from pipeline.runners.scoring.worker import ScoringJob, Worker
from pipeline.storage.threads import streamed
from tars_model import EncodedCatalog, TarsError
from tars_model.classifiers.tagger import Tagger


class LocalRunner(ScoringRunner):
    """A runner that scores in the driver's own process."""

    def _size_pool(self) -> Pool:
        """Return the pool that Ray would have here, so that both runners write the same parts."""
        return pool_of_this_machine(self.scorer)

    def _score_units(
        self, reads: list[list[FileRead]], job: ScoringJob, encoded: EncodedCatalog, pool: Pool
    ) -> Generator[UnitReport | Unreadable]:
        classifier = self.scorer.classifier("cuda" if pool.gpus else "cpu")
        classifier.warm_up()
        this_process = WorkerId(str(os.getpid()), socket.gethostname(), ("0",) if pool.gpus else ())
        worker = Worker(job, Tagger(classifier, encoded, self.scorer.rule), this_process, _stop_run)
        packs = (pack for read in reads for pack in read_packs(read, self.run.columns))
        # A model that keeps only one core busy gets a thread for each.
        threads = 1 if classifier.uses_threads else pool.workers
        yield from streamed(lambda pack: worker.commit(pack) if isinstance(pack, Pack) else pack, packs, threads)


def _stop_run(cause: str) -> NoReturn:
    raise TarsError(
        f"The model can no longer score anything ({cause}). Finished work is kept: try it with `tars predict`, "
        "or carry on with --runner ray, which replaces a broken worker."
    )
