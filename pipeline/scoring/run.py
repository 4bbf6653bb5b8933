"""`tars score`: check the inputs, plan, score what is left, and mark the output complete."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

from pipeline.cluster.session import ray_session, warn_if_temporary
from pipeline.corpus.problems import DamagedFile
from pipeline.output.folder import EMPTY_UNIT, OutputFolder, fingerprint_parts
from pipeline.output.manifest import Manifest, Summary
from pipeline.output.parts import Footer, Tally, encode_part, output_schema, part_name
from pipeline.output.staging import Staging
from pipeline.progress import counted
from pipeline.scoring.estimate import Estimate, estimate
from pipeline.scoring.inventory import Inventory
from pipeline.scoring.plan import Plan, make_plan
from pipeline.scoring.results import ScoreResult, Work
from pipeline.scoring.reuse import OldOutput
from pipeline.scoring.scorer import Scorer
from pipeline.settings.scoring import ScoreSettings
from pipeline.storage.copies import load_catalog
from pipeline.storage.locks import exclusive
from pipeline.tracking.scoring_log import ScoringLog
from tars_model import EncodedCatalog
from tars_model.errors import TarsError, listing

MOST_FILES_NAMED = 10
log = logging.getLogger("tars")


def run_scoring(settings: ScoreSettings, scorer: Scorer | None = None) -> ScoreResult | Estimate:
    """`scorer` stands in for the settings that describe one, where the caller has resolved them already."""
    if settings.reuse and settings.reuse.real == settings.output.real:
        settings = settings.model_copy(update={"reuse": None, "on_change": "rescore"})
    began, catalog = time.monotonic(), load_catalog(settings.labels)
    run = _Run(settings, began)
    resumed = None if scorer else Scorer.of_unfinished(run.stored, settings, catalog)
    scorer = scorer or resumed or Scorer.resolve(settings, catalog)
    if settings.dry_run:
        old = run.old_output(scorer)
        return estimate(settings, scorer, run.plan(scorer), run.folder, old)
    result = run.complete(scorer)
    if resumed and settings.on_change == "rescore":
        try:
            latest = Scorer.resolve(settings, catalog)
        except TarsError as error:
            log.warning(
                "The output is complete with %s, but a newer model was not looked for. %s", scorer.model.record, error
            )
        else:
            if [model.fingerprint for model in latest.checkpoints] != [
                model.fingerprint for model in scorer.checkpoints
            ]:
                first, result = result, _Run(settings, began).complete(latest)
                result = replace(result, pairs=first.pairs + result.pairs)
    _report_gaps(result, settings)
    return result


class _Run:
    """It looks at the inputs before it takes the lock, so that a mistake in them leaves no folder behind."""

    def __init__(self, settings: ScoreSettings, began: float) -> None:
        self.settings, self.began, self.folder = settings, began, OutputFolder(settings.output)
        self._take_stock(self.folder.stored_manifest(settings.overwrite))

    def _take_stock(self, stored: Manifest | None) -> None:
        self.stored, self.inventory = stored, Inventory(self.settings, stored.inputs if stored else [])

    def plan(self, scorer: Scorer) -> Plan:
        return make_plan(self.settings, scorer, self.inventory, self.stored, self.folder)

    def complete(self, scorer: Scorer) -> ScoreResult:
        settings, folder = self.settings, self.folder
        encoded = None if self.stored else scorer.prepare()
        old = None if self.stored else self.old_output(scorer)
        with exclusive(folder.lock, folder.path) as check_lock:
            folder.fence()
            if (stored := folder.stored_manifest(settings.overwrite)) != self.stored:
                self._take_stock(stored)
            plan = self.plan(scorer)
            if plan.is_done and folder.success.exists() == self._may_succeed:
                self._refresh_manifest(plan, check_lock)
                return ScoreResult.of(folder.path, plan, plan.tally, Work(), self.began)

            warn_if_temporary(folder.path)
            if plan.work:
                encoded, old = encoded or scorer.prepare(), old or self.old_output(scorer)
            return self._carry_out(plan, scorer, encoded, old, check_lock)

    def _carry_out(
        self,
        plan: Plan,
        scorer: Scorer,
        encoded: EncodedCatalog | None,
        old: OldOutput | None,
        check_lock: Callable[[], None],
    ) -> ScoreResult:
        settings, folder, work = self.settings, self.folder, Work()
        with (
            ScoringLog(folder.path, plan.manifest) if settings.track else nullcontext() as tracking,
            Staging.open(folder.path) as staging,
        ):
            check_lock()  # from here on, a run that takes over will find the staging folder and close it
            if encoded and plan.work:
                with ray_session():
                    from pipeline.scoring.dispatch import Dispatch

                    work = Dispatch(settings, scorer, plan, folder, staging, check_lock).run(encoded, old)
            else:
                folder.begin(staging, plan.manifest_to_write(running=True), plan.discarded)
            result = ScoreResult.of(folder.path, plan, self._finish(plan, scorer, work, staging), work, self.began)
            if tracking:
                tracking.add(result, self._may_succeed)
        return result

    @property
    def _may_succeed(self) -> bool:
        return self.settings.skip_bad_files or not self.inventory.bad

    def old_output(self, scorer: Scorer) -> OldOutput | None:
        if (reuse := self.settings.reuse) is None:
            return None
        return OldOutput.open(reuse, scorer.manifest(self.settings, None), self.settings.on_change == "refuse")

    def _refresh_manifest(self, plan: Plan, check_lock: Callable[[], None]) -> None:
        """So that a corpus which was copied is compared by content only once."""
        if self.stored and self.stored.inputs != (inputs := plan.manifest_to_write(running=False).inputs):
            with Staging.open(self.folder.path) as staging:
                check_lock()
                self.folder.write_manifest(staging, self.stored.model_copy(update={"inputs": inputs}))

    def _finish(self, plan: Plan, scorer: Scorer, work: Work, staging: Staging) -> Tally:
        folder, inventory, current = self.folder, self.inventory, plan.manifest.fingerprint
        whole = (
            self._leave_out(work.unreadable, current, staging)
            if work.unreadable
            else Tally.of([plan.tally, work.tally])
        )
        parts = folder.parts()
        for number in inventory.present:
            if inventory.records[number].problem:
                inventory.update(number, problem=None)
        if not parts:
            schema = output_schema(plan.columns.carried, scorer.catalog, self.settings.layout)
            staging.commit(
                part_name(EMPTY_UNIT), encode_part(schema, [], Footer(recipe=current, content="", input=""))[0]
            )
        folder.check_complete(parts, {n: rows for n, rows in plan.wanted.items() if n not in work.unreadable})
        if whole.documents != sum(unit.rows for unit in parts):
            raise TarsError(f"Some parts in {folder.path} were not reported. Run the same command to carry on.")

        manifest = plan.manifest_to_write(running=False)
        if not plan.stranded:
            manifest.earlier, manifest.summary = [], Summary(parts_fingerprint=fingerprint_parts(parts), tally=whole)
        folder.write_manifest(staging, manifest)
        if self._may_succeed:
            inventory.require_some()
            staging.commit(folder.success.name, b"")
        if failed := work.tally.statuses["failed"]:
            log.warning("The model gave no score for %s, whose status is 'failed'.", counted(failed, "document"))
        return whole

    def _leave_out(self, files: set[int], current: str, staging: Staging) -> Tally:
        """A damaged file gives no rows at all, so that the output does not depend on where its units end."""
        problems = {number: self.inventory.bad[self.inventory.records[number].name] for number in files}
        damaged = {number for number in files if isinstance(problems[number], DamagedFile)}
        for number in damaged:
            self.inventory.update(number, problem=str(problems[number]))
        footers = self.folder.footers(self.folder.parts())
        gone = {
            u for u, footer in footers.items() if u.file in damaged or (u.file in files and footer.recipe != current)
        }
        self.folder.discard(staging, gone)
        return Tally.of(footer.tally for unit, footer in footers.items() if unit not in gone)


def _report_gaps(result: ScoreResult, settings: ScoreSettings) -> None:
    if result.missing_files:
        outdated = f" {result.outdated:,} of the rows are from an earlier model or catalog." if result.outdated else ""
        log.warning(
            "Kept the rows of %s, now missing: %s.%s --prune drops them.",
            counted(len(result.missing_files), "input file"),
            listing(result.missing_files, 5),
            outdated,
        )
    if not result.bad_files:
        return
    problems = list(result.bad_files.values())
    named = " ".join(problems[:MOST_FILES_NAMED]) + (" And more." if len(problems) > MOST_FILES_NAMED else "")
    if not settings.skip_bad_files:
        raise TarsError(
            f"{counted(len(problems), 'input file')} could not be read. {named} The other files are scored, but "
            f"{result.output} has no _SUCCESS. Run the same command when that is mended, or add --skip-bad-files."
        )
    log.warning("Skipped %s. %s", counted(len(problems), "input file"), named)
