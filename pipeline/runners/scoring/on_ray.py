"""Scores a plan's units on an actor pool."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager

from pipeline.output.reuse import OldOutput
from pipeline.runners.pools import Pool
from pipeline.runners.scoring.actor_config import ActorConfig
from pipeline.runners.scoring.attempt_stores import AttemptStore, actor_store, folder_store
from pipeline.runners.scoring.dataflow import score_units
from pipeline.runners.scoring.packs import FileRead
from pipeline.runners.scoring.runner import ScoringRunner
from pipeline.runners.scoring.sizing import size_pool, with_room_to_grow
from pipeline.runners.scoring.work import UnitReport, Unreadable, WorkDone
from pipeline.runners.scoring.worker import ScoringJob
from pipeline.runners.session import is_embedded
from pipeline.runners.sharing import require_shared
from tars_model import EncodedCatalog


class RayRunner(ScoringRunner):
    """A runner that scores on Ray, which the caller has started."""

    def score(self, encoded: EncodedCatalog, old: OldOutput | None, check_lock: Callable[[], None]) -> WorkDone:
        """Check that all nodes see the inputs and the output, and then score the plan's units."""
        inputs = [self.run.files[unit.file].input.path for unit in (self.plan.work[0], self.plan.work[-1])]
        probes = {self.staging.mark: f"the output {self.folder.path}"}
        probes |= {path: f"the input {path}" for path in inputs if path}
        require_shared(probes | ({old.path: f"the folder {old.path}"} if old else {}))
        return super().score(encoded, old, check_lock)

    def _size_pool(self) -> Pool:
        workers = self.limits.placement.workers
        return size_pool(self.scorer, workers, self.limits.most_wait_seconds if workers else None)

    def _grow(self, pool: Pool, seconds_of_work: float) -> Pool:
        return with_room_to_grow(pool, seconds_of_work)

    def _attempt_store(self) -> AbstractContextManager[AttemptStore]:
        return folder_store() if is_embedded() else actor_store()

    def _describe_workers(self, pool: Pool) -> str:
        return f"on {pool}"

    def _score_units(
        self, reads: list[list[FileRead]], job: ScoringJob, encoded: EncodedCatalog, pool: Pool
    ) -> Generator[UnitReport | Unreadable]:
        config = ActorConfig.pack(self.scorer, encoded, pool)
        return score_units(reads, self.run.columns, job, config, self.limits.most_wait_seconds)
