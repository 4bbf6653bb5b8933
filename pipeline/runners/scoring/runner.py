"""Gets a plan's work done: divides it into units, and follows their reports. A subclass says where they are scored."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Generator, Mapping
from contextlib import AbstractContextManager, closing, suppress

from pipeline.messages import counted
from pipeline.models.languages import language_warning
from pipeline.models.scorer import Scorer
from pipeline.output.folder import OutputFolder
from pipeline.output.manifest import ScoringRecipe
from pipeline.output.reuse import OldOutput, reusable_recipes
from pipeline.output.staging import Staging
from pipeline.output.units import Unit
from pipeline.planning.division import OVERSIZE, oversize_parts, split_units
from pipeline.progress import Progress
from pipeline.runners.pools import Pool
from pipeline.runners.scoring.attempt_stores import AttemptStore, folder_store
from pipeline.runners.scoring.packs import FileRead, UnitTask, plan_reads
from pipeline.runners.scoring.sizing import UNIT_SECONDS, UnitSizer
from pipeline.runners.scoring.work import PlannedRun, RunLimits, UnitReport, Unreadable, WorkDone, stored_parts
from pipeline.runners.scoring.worker import MOST_FAILURES_SHOWN, ScoringJob, TooManyFailures
from tars_model import EncodedCatalog, TarsError

TEXTS_TO_JUDGE_LANGUAGES = 500
log = logging.getLogger("tars")


class ScoringRunner(ABC):
    """The steps of scoring that both runners share. The caller holds the output's lock."""

    def __init__(
        self, run: PlannedRun, scorer: Scorer, folder: OutputFolder, staging: Staging, limits: RunLimits
    ) -> None:
        self.run = run
        self.plan = run.plan
        self.scorer = scorer
        self.folder = folder
        self.staging = staging
        self.limits = limits
        self.work = WorkDone(runtimes=list(run.plan.manifest.runtimes))

    @abstractmethod
    def _size_pool(self) -> Pool:
        """Return the pool that the units are sized for."""

    def _attempt_store(self) -> AbstractContextManager[AttemptStore]:
        return folder_store()

    def _describe_workers(self, pool: Pool) -> str:
        return "in this process"

    @abstractmethod
    def _score_units(
        self, reads: list[list[FileRead]], job: ScoringJob, encoded: EncodedCatalog, pool: Pool
    ) -> Generator[UnitReport | Unreadable]:
        """Score the units, and yield a report for each pack after its parts are committed."""

    def _grow(self, pool: Pool, seconds_of_work: float) -> Pool:
        return pool

    def score(self, encoded: EncodedCatalog, old: OldOutput | None, check_lock: Callable[[], None]) -> WorkDone:
        """Score all that the plan has left to do, and return what was done."""
        reusable = reusable_recipes(self.plan.manifest, old)
        pool = self._size_pool()
        sizer = UnitSizer(self.scorer, pool, self.plan.manifest.settings["layout"])
        most_rows = {number: sizer.rows(sizes) for number, sizes in self.run.row_sizes.items()}
        if not self.limits.placement.workers:
            pool = self._grow(pool, UNIT_SECONDS * sum(unit.rows / most_rows[unit.file] for unit in self.plan.work))
        units, oversize = self._divide(reusable, most_rows, pool.workers)
        self.folder.begin(self.staging, self.plan.manifest, [*self.plan.discarded, *oversize], self.plan.rewritten)
        replaced = self.folder.replaced_parts() if self.plan.manifest.snapshots else []
        tasks = [self._task(unit, reusable, old) for unit in units]
        if old and old.units and not any(task.sources for task in tasks):
            log.warning("%s has no scores for these files, so none are reused.", old.path)
        recipe = self.plan.manifest.recipes[self.plan.manifest.fingerprint]
        try:
            with self._attempt_store() as store:
                job = ScoringJob(
                    self.staging, recipe, reusable, self._most_failures(), store, self.run.vectors, replaced
                )
                reads = plan_reads(tasks, self.run.files, most_rows, pool.workers)
                self._follow(reads, job, encoded, pool.at_most(len(units)))
        except TooManyFailures:
            self._take_back_failures(units, check_lock)
            raise
        except TarsError:
            if not self.plan.kept and not self.work.tally.documents:  # nothing ties the next run to this model
                with suppress(TarsError):
                    self._write_manifest(self.staging, running=False)
            raise
        return self.work

    def _divide(
        self, reusable: Mapping[str, ScoringRecipe], most_rows: Mapping[int, int], workers: int
    ) -> tuple[list[Unit], list[Unit]]:
        """Return the units to score, and the outdated parts that are split up to make some of them."""
        plan = self.plan
        stored_per_text = {key: recipe.settings["shortlist"] or len(recipe.catalog) for key, recipe in reusable.items()}
        ample = {key for key, stored in stored_per_text.items() if OVERSIZE * stored >= self.scorer.scored_per_text}
        oversize = oversize_parts(plan.outdated, most_rows, ample)
        new_units = split_units(sorted([*plan.gaps, *oversize]), most_rows, workers)
        return sorted([*new_units, *(plan.outdated.keys() - oversize)]), oversize

    def _task(self, unit: Unit, reusable: Container[str], old: OldOutput | None) -> UnitTask:
        record = self.plan.records[unit.file]
        sources = stored_parts(unit, self.plan, self.folder.path, reusable, old)
        return UnitTask(unit, record.name, record.fingerprint, sources, may_move=bool(record.table))

    def _most_failures(self) -> int:
        if self.limits.max_failures is not None:
            return self.limits.max_failures
        # Where every document fails, the model is at fault however few they are.
        return min(1000, max(10, self.plan.remaining // 1000), max(1, self.plan.remaining - 1))

    def _follow(self, reads: list[list[FileRead]], job: ScoringJob, encoded: EncodedCatalog, pool: Pool) -> None:
        done = self.run.kept_tally.documents
        total = done + self.plan.remaining
        log.info(
            "Scoring %s%s against %s with %s, %s.",
            counted(self.plan.remaining, "document"),
            f" (of {total:,}; the rest are done)" if done else "",
            counted(len(self.scorer.catalog), "label"),
            self.scorer.model.checkpoint.name,
            self._describe_workers(pool),
        )
        reports = self._score_units(reads, job, encoded, pool)
        shown: list[str] = []
        has_warned = False
        with Progress("documents", total, done) as progress, closing(reports):
            for report in reports:
                if isinstance(report, Unreadable):
                    self.work.unreadable.setdefault(report.file, report.problem)
                    continue
                self.work.add(report)
                progress.advance(report.tally.documents, report.seconds)
                # Early, since the run may take all night, but not on the word of a few small files.
                if not has_warned and self.work.tally.documents >= min(self.plan.remaining, TEXTS_TO_JUDGE_LANGUAGES):
                    has_warned = self._warn_of_languages()
                for failure, details in report.failures[: MOST_FAILURES_SHOWN - len(shown)]:
                    shown.append(failure)
                    log.warning("%s", failure)
                    log.debug("%s", details)
                if self.work.tally.statuses["failed"] > job.most_failures:
                    raise TooManyFailures.beyond(job.most_failures, shown[0])
                if report.runtime not in self.work.runtimes:
                    self.work.runtimes.append(report.runtime)
                    self._write_manifest(self.staging, running=True)

    def _warn_of_languages(self) -> bool:
        if warning := language_warning(self.plan.manifest, self.work.tally.languages):
            log.warning("%s", warning)
        return warning is not None

    def _write_manifest(self, staging: Staging, running: bool) -> None:
        changes = {"running": running, "runtimes": self.work.runtimes}
        self.folder.write_manifest(staging, self.plan.manifest.model_copy(update=changes))

    def _take_back_failures(self, units: list[Unit], check_lock: Callable[[], None]) -> None:
        """Discard this run's parts that hold failures, after it has failed too often.

        The fault is then probably not the documents', and the next run must be free to use another model.
        """
        self.staging.close()
        current = self.plan.manifest.fingerprint
        with Staging.open(self.folder.path) as staging:
            check_lock()
            footers = self.folder.footers(self.folder.parts().keys() & units)
            failed = [unit for unit, f in footers.items() if f.recipe == current and f.tally.statuses["failed"]]
            self.folder.discard(staging, failed)
            self._write_manifest(staging, running=False)
