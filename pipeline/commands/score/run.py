"""Run `tars score`: list the inputs, plan, score what is left, and mark the output complete."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from pipeline.commands.score.estimate import Estimate, estimate
from pipeline.commands.score.finishing import finish_output
from pipeline.commands.score.gathering import plan_run
from pipeline.commands.score.inventory import Inventory
from pipeline.commands.score.kept_columns import with_kept_columns
from pipeline.commands.score.precision import check_precision
from pipeline.commands.score.result import ScoreResult
from pipeline.commands.score.rules import options_for_corpus
from pipeline.messages import counted
from pipeline.models.scorer import Scorer, ScorerOptions
from pipeline.output.folder import OutputFolder
from pipeline.output.reuse import OldOutput
from pipeline.output.staging import Staging
from pipeline.planning.plan import Plan
from pipeline.runners.scoring.in_process import LocalRunner
from pipeline.runners.scoring.runner import ScoringRunner
from pipeline.runners.scoring.sizing import is_small_run
from pipeline.runners.scoring.work import PlannedRun, RunLimits, WorkDone, prepare_labels
from pipeline.runners.session import has_cluster, ray_session, warn_if_temporary
from pipeline.settings.scoring import ScoreSettings
from pipeline.storage.locks import exclusive
from pipeline.tracking.scoring_log import ScoringLog
from tars_model import Catalog, EncodedCatalog, InputError, TarsError
from tars_model.errors import listing
from tars_model.tables.text_files import suffix_of

MOST_FILES_NAMED = 10
log = logging.getLogger("tars")


def run_scoring(settings: ScoreSettings, scorer: Scorer | None = None) -> ScoreResult | Estimate:
    """Bring an output folder up to date with its inputs, or with `dry_run` estimate that work.

    A caller that has resolved the model already gives it as `scorer`, in place of the settings that describe one.
    """
    if settings.reuse and settings.reuse.real == settings.output.real:
        settings = settings.model_copy(update={"reuse": None, "on_change": "rescore"})
    if suffix_of(settings.output.name) in (".csv", ".tsv", ".xlsx"):
        log.warning(
            "%s will be a folder of Parquet files, whatever its name. For one CSV or Excel file, score into a folder, "
            "then run `tars export FOLDER --output %s`.",
            settings.output,
            settings.output.name,
        )
    began = time.monotonic()
    settings = with_kept_columns(settings)
    catalog = scorer.catalog if scorer else settings.plain_catalog()
    options = settings.scorer_options(settings.model, settings.scores_kept)
    run = ScoringRun(settings, began)
    resumed = None
    if scorer is None:
        options = options_for_corpus(settings, options, catalog, run.inventory)
        resumed = run.unfinished_scorer(options, catalog)
        scorer = resumed or Scorer.resolve(options, catalog)
    if settings.dry_run:
        old = run.old_output(scorer)
        return estimate(settings, scorer, run.plan(scorer), old)
    result = run.complete(scorer)
    if resumed and settings.on_change == "rescore" and (newer := _newer_scorer(resumed, options)):
        again = ScoringRun(settings, began).complete(newer)
        result = replace(again, pairs=result.pairs + again.pairs)
    _report_gaps(result, settings)
    return result


class ScoringRun:
    """One run on one output. It opens the inputs before it takes the lock, so a mistake leaves no folder behind."""

    def __init__(self, settings: ScoreSettings, began: float) -> None:
        self.settings = settings
        self.began = began
        self.folder = OutputFolder(settings.output)
        self.stored = self.folder.stored_manifest(settings.overwrite)
        self.encoded: EncodedCatalog | None = None
        self.old: OldOutput | None = None
        self.inventory = Inventory(settings)
        self.inventory.identify(self.stored)

    def unfinished_scorer(self, options: ScorerOptions, catalog: Catalog) -> Scorer | None:
        """Return the scorer that a stopped run of the same command began with, wherever an alias points now."""
        stored = self.stored
        if not stored or not stored.running or stored.catalog_fingerprint != catalog.fingerprint:
            return None
        try:
            scorer = Scorer.resolve(options, catalog, as_in=stored)
        except InputError:  # that version has been deleted
            return None
        rows = self.settings.row_options(self.settings.id_column or stored.settings["id_column"])
        return None if stored.changes(scorer.recipe(rows)) else scorer

    def old_output(self, scorer: Scorer) -> OldOutput | None:
        """Open the folder that --reuse names, if any."""
        if self.settings.reuse is None:
            return None
        recipe = scorer.recipe(self.settings.row_options(None))
        return OldOutput.open(self.settings.reuse, recipe, must_serve=self.settings.on_change == "refuse")

    def plan(self, scorer: Scorer) -> PlannedRun:
        """Plan the run against what the output folder holds now."""
        return plan_run(self.settings, scorer, self.inventory, self.stored, self.folder)

    def complete(self, scorer: Scorer) -> ScoreResult:
        """Bring the output up to date, and log the run to MLflow."""
        with ScoringLog() as tracking:
            if self.settings.track and not self.stored:
                tracking.start_importing()
            if not self.stored:  # a mistake in the labels or in --reuse must leave no folder behind
                self.encoded = prepare_labels(scorer)
                self.old = self.old_output(scorer)
            with exclusive(self.folder.lock, self.folder.path) as check_lock:
                return self._complete_locked(scorer, tracking, check_lock)

    def _complete_locked(self, scorer: Scorer, tracking: ScoringLog, check_lock: Callable[[], None]) -> ScoreResult:
        folder = self.folder
        folder.fence()
        stored = folder.stored_manifest(self.settings.overwrite)
        if stored != self.stored:
            self.stored = stored
            self.inventory.identify(stored)
        run = self.plan(scorer)
        may_succeed = self.settings.skip_bad_files or not run.plan.bad_files
        if run.plan.is_done and folder.success.exists() == may_succeed:
            self._refresh_manifest(run.plan, check_lock)
            return ScoreResult.of(folder.path, run.plan, run.kept_tally, WorkDone(), self.began)
        if run.plan.changes:
            log.info("Bringing the output up to date: %s.", "; ".join(run.plan.changes))
        warn_if_temporary(folder.path)
        if run.plan.work:
            self.encoded = self.encoded or prepare_labels(scorer)
            self.old = self.old or self.old_output(scorer)
            check_precision(scorer, run)
        if self.settings.track:
            tracking.begin(folder.path, run.plan.manifest)
        result = self._carry_out(run, scorer, check_lock)
        if self.settings.track:
            tracking.add(vars(result), self.settings.skip_bad_files or not result.bad_files)
        return result

    def _carry_out(self, run: PlannedRun, scorer: Scorer, check_lock: Callable[[], None]) -> ScoreResult:
        """Score the plan's units, and write `_SUCCESS` unless a bad file stands in the way."""
        settings = self.settings
        folder = self.folder
        limits = RunLimits(
            placement=settings.placement, max_failures=settings.max_failures, most_wait_seconds=60 * settings.max_wait
        )
        with Staging.open(folder.path) as staging:
            check_lock()  # from here on, a run that takes over will find the staging folder and close it
            if settings.overwrite and run.plan.manifest.snapshots:
                folder.drop_replaced()
            if self.encoded and run.plan.work:
                with self._runner(run, scorer) as runner:
                    work = runner(run, scorer, folder, staging, limits).score(self.encoded, self.old, check_lock)
            else:
                folder.begin(staging, run.plan.manifest, run.plan.discarded, run.plan.rewritten)
                work = WorkDone(runtimes=run.plan.manifest.runtimes)
            tally = finish_output(run, work, folder, staging)
            result = ScoreResult.of(folder.path, run.plan, tally, work, self.began)
            if settings.skip_bad_files or not result.bad_files:
                staging.commit(folder.success.name, b"")
        if failed := work.tally.statuses["failed"]:
            log.warning("The model gave no score for %s, whose status is 'failed'.", counted(failed, "document"))
        if unreadable := work.tally.statuses["unreadable"]:
            log.warning(
                "The default model reads only English, so %s got no label and the status 'unreadable'.",
                counted(unreadable, "document"),
            )
        return result

    @contextmanager
    def _runner(self, run: PlannedRun, scorer: Scorer) -> Iterator[type[ScoringRunner]]:
        """Choose between this process and Ray, and keep Ray up for the length of the context."""
        # A document may have ended the last run's process. On Ray it ends only a worker's, and fails alone.
        was_stopped = bool(self.stored and self.stored.running)
        is_small = not was_stopped and not has_cluster() and is_small_run(scorer, run)
        if self.settings.placement.is_local(is_small):
            yield LocalRunner
            return
        with ray_session():
            from pipeline.runners.scoring.on_ray import RayRunner  # it imports Ray

            yield RayRunner

    def _refresh_manifest(self, plan: Plan, check_lock: Callable[[], None]) -> None:
        """Record where the model and inputs are now, so that a copied corpus is compared by content only once."""
        changes = {name: getattr(plan.manifest, name) for name in ("format_version", "inputs", "snapshots")}
        if plan.manifest.model.was_adapted:  # learning again may have given the same weights, in another folder
            changes["model"] = plan.manifest.model
        if self.stored and (refreshed := self.stored.model_copy(update=changes)) != self.stored:
            with Staging.open(self.folder.path) as staging:
                check_lock()
                self.folder.write_manifest(staging, refreshed)


def _newer_scorer(resumed: Scorer, options: ScorerOptions) -> Scorer | None:
    """Return the latest scorer, if an alias has moved on since the stopped run began."""
    try:
        latest = Scorer.resolve(options, resumed.catalog)
    except TarsError as error:
        log.warning(
            "The output is complete with %s, but a newer model was not looked for. %s", resumed.model.record, error
        )
        return None
    pairs = zip(latest.checkpoints, resumed.checkpoints, strict=True)
    return latest if any(new.fingerprint != old.fingerprint for new, old in pairs) else None


def _report_gaps(result: ScoreResult, settings: ScoreSettings) -> None:
    """Warn of missing files, and raise for bad ones unless they are to be skipped."""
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
