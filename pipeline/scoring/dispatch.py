"""Gets a plan's work done on Ray: sizes the pool and the units, and follows their reports."""

from __future__ import annotations

import logging
from collections.abc import Callable, Container
from contextlib import closing, suppress

from pipeline.cluster.sharing import require_shared
from pipeline.corpus.units import Unit, split_units
from pipeline.output.folder import OutputFolder
from pipeline.output.staging import Staging
from pipeline.progress import Progress, counted
from pipeline.scoring.dataflow import Unreadable, score_units
from pipeline.scoring.plan import Plan
from pipeline.scoring.results import Work
from pipeline.scoring.reuse import OldOutput, reusable_recipes, stored_parts
from pipeline.scoring.scorer import Scorer
from pipeline.scoring.sizing import UNIT_SECONDS, UnitSizer, grown, size_pool
from pipeline.scoring.worker import MOST_FAILURES_SHOWN, Job, Task, TooManyFailures, WorkerKit
from pipeline.settings.scoring import ScoreSettings
from tars_model import EncodedCatalog, TarsError

# An outdated part is replaced whole, unless more work makes it this many times too long for a unit.
OVERSIZE = 4
log = logging.getLogger("tars")


class Dispatch:
    def __init__(
        self,
        settings: ScoreSettings,
        scorer: Scorer,
        plan: Plan,
        folder: OutputFolder,
        staging: Staging,
        check_lock: Callable[[], None] = lambda: None,
    ) -> None:
        self.settings, self.scorer, self.plan, self.folder, self.staging = settings, scorer, plan, folder, staging
        self.check_lock = check_lock
        self.inventory, self.work = plan.inventory, Work()

    def run(self, encoded: EncodedCatalog, old: OldOutput | None) -> Work:
        plan, manifest, files = self.plan, self.plan.manifest, self.inventory.described
        probes = {self.staging.mark: f"the output {self.folder.path}"}
        probes |= {
            files[unit.file].path: f"the input {files[unit.file].path}" for unit in (plan.work[0], plan.work[-1])
        }
        require_shared(probes | ({old.path: f"the folder {old.path}"} if old else {}))

        pool = size_pool(self.scorer, self.settings.workers)
        most_rows = self._size_units(UnitSizer(self.scorer, pool))
        reusable = reusable_recipes(manifest, old)
        # Splitting a part gives up its stored scores, which is worth it only where they are few of those needed.
        needed = self.scorer.scored_per_text
        ample = {key for key, x in reusable.items() if OVERSIZE * (x.settings["shortlist"] or len(x.catalog)) >= needed}
        oversize = [
            unit
            for unit, recipe in plan.outdated.items()
            if unit.file not in most_rows or (recipe not in ample and unit.rows > OVERSIZE * most_rows[unit.file])
        ]
        gaps = sorted(unit for unit in [*plan.gaps, *oversize] if unit.file in most_rows)
        replaced = plan.outdated.keys() - oversize
        seconds = UNIT_SECONDS * sum(unit.rows / most_rows[unit.file] for unit in [*gaps, *replaced])
        pool = pool if self.settings.workers else grown(pool, seconds)
        units = sorted([*split_units(gaps, most_rows, pool.workers), *replaced])

        self.folder.begin(self.staging, plan.manifest_to_write(running=True), [*plan.discarded, *oversize])
        if units:
            kit = WorkerKit.pack(self.scorer, encoded, pool.at_most(len(units)))
            job = Job(kit, self.staging, manifest.recipes[manifest.fingerprint], reusable, self._most_failures())
            tasks = [self._task(unit, reusable, old) for unit in units]
            if old and old.units and not any(task.sources for task in tasks):
                log.warning("%s has no scores for these files, so none are reused.", old.path)
            try:
                self._follow(tasks, job)
            except TooManyFailures:
                self._take_back_failures(units)
                raise
            except TarsError:
                if not plan.tally.documents + self.work.tally.documents:  # nothing ties the next run to this model
                    with suppress(TarsError):
                        self.folder.write_manifest(self.staging, plan.manifest_to_write(running=False))
                raise
        return self.work

    def _size_units(self, sizer: UnitSizer) -> dict[int, int]:
        """It reads each file's first rows, so a file may turn out to be bad."""
        numbers = sorted({unit.file for unit in self.plan.work})
        sizes = self.inventory.vet(numbers, lambda file: sizer.rows_of(file, self.plan.columns))
        self.work.unreadable = set(numbers) - sizes.keys()
        return sizes

    def _task(self, unit: Unit, reusable: Container[str], old: OldOutput | None) -> Task:
        record = self.inventory.records[unit.file]
        return Task(unit, record.name, record.fingerprint, stored_parts(unit, self.plan, self.folder, reusable, old))

    def _most_failures(self) -> int:
        if self.settings.max_failures is not None:
            return self.settings.max_failures
        # Where every document fails, the model is at fault however few they are.
        return min(1000, max(10, self.plan.remaining // 1000), max(1, self.plan.remaining - 1))

    def _follow(self, tasks: list[Task], job: Job) -> None:
        plan, remaining = self.plan, sum(task.unit.rows for task in tasks)
        total = plan.tally.documents + remaining
        log.info(
            "Scoring %s%s against %s with %s, on %s.",
            counted(remaining, "document"),
            f" (of {total:,}; the rest are done)" if total > remaining else "",
            counted(len(self.scorer.catalog), "label"),
            self.scorer.model.checkpoint.name,
            job.kit.pool,
        )
        reports = score_units(tasks, self.inventory.described, plan.columns, job, 60 * self.settings.max_wait)
        shown: list[str] = []
        with Progress("documents", total, total - remaining) as progress, closing(reports):
            for report in reports:
                if isinstance(report, Unreadable):
                    if report.file not in self.work.unreadable:
                        self.work.unreadable.add(report.file)
                        self.inventory.reject(*report)
                    continue
                self.work.add(report)
                progress.advance(report.tally.documents, report.seconds)
                for failure, details in report.failures[: MOST_FAILURES_SHOWN - len(shown)]:
                    shown.append(failure)
                    log.warning("%s", failure)
                    log.debug("%s", details)
                if self.work.tally.statuses["failed"] > job.most_failures:
                    raise TooManyFailures(job.most_failures, shown[0])
                if report.runtime not in plan.manifest.runtimes:
                    plan.manifest.runtimes.append(report.runtime)
                    self.folder.write_manifest(self.staging, plan.manifest_to_write(running=True))

    def _take_back_failures(self, units: list[Unit]) -> None:
        """The fault is probably not the documents', and the next run must be free to use another model."""
        self.staging.close()
        current = self.plan.manifest.fingerprint
        with Staging.open(self.folder.path) as staging:
            self.check_lock()
            footers = self.folder.footers(self.folder.parts().keys() & units)
            failed = [unit for unit, f in footers.items() if f.recipe == current and f.tally.statuses["failed"]]
            self.folder.discard(staging, failed)
            self.folder.write_manifest(staging, self.plan.manifest_to_write(running=False))
