"""`tars score`: check the inputs, plan, score what is left, and mark the output complete."""

from __future__ import annotations

import logging
import time
from collections import Counter
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.cluster.session import ray_session, warn_if_temporary
from pipeline.corpus.columns import Columns
from pipeline.corpus.files import find_inputs
from pipeline.corpus.units import split_units
from pipeline.durable import exclusive
from pipeline.output.folder import OutputFolder
from pipeline.output.manifest import Manifest
from pipeline.output.parts import Tally, output_schema
from pipeline.progress import Progress, counted
from pipeline.scoring.estimate import Estimate, estimate
from pipeline.scoring.plan import Plan, make_plan
from pipeline.scoring.scorer import Scorer
from pipeline.scoring.sizing import UnitSizer, size_pool
from pipeline.settings.scoring import ScoreSettings
from pipeline.tracking.scoring_log import ScoringLog
from tars_model import Catalog, EncodedCatalog
from tars_model.decisions import result_schema

if TYPE_CHECKING:
    from pipeline.scoring.dataflow import UnitReport

# An actor, its node and its GPUs.
Worker = tuple[str, str, tuple[str, ...]]
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class ScoreResult:
    output: str
    # `documents`, `labels` and `statuses` count the whole output; the rest is this run's share.
    documents: int
    labels: dict[str, int]
    statuses: dict[str, int]
    scored: int
    pairs: int
    seconds: float
    # Over all workers, each from the start of its first unit to the end of the run's last.
    documents_per_second: float
    workers: list[dict[str, Any]]
    model: dict[str, Any]


@dataclass
class _Work:
    tally: Tally = field(default_factory=Tally)
    by_worker: Counter[Worker] = field(default_factory=Counter)
    began: dict[Worker, float] = field(default_factory=dict)
    ended: float = 0.0

    def add(self, report: UnitReport) -> None:
        worker, self.ended = (report.actor, report.node, report.gpus), time.monotonic()
        self.tally.add(report.tally)
        self.by_worker[worker] += report.tally.documents
        self.began.setdefault(worker, self.ended - report.seconds)

    @property
    def rate(self) -> float:
        return sum(count / max(1e-6, self.ended - self.began[worker]) for worker, count in self.by_worker.items())


def run_scoring(settings: ScoreSettings, scorer: Scorer | None = None) -> ScoreResult | Estimate:
    """`scorer` stands in for the settings that describe one, where the caller has resolved them already."""
    began = time.monotonic()
    catalog = Catalog.load(settings.labels)
    folder = OutputFolder(settings.output)
    files = find_inputs(settings.inputs, settings.output)
    columns = Columns.choose(
        files, settings.text_column, settings.id_column, settings.keep, result_schema(catalog).names
    )
    scorer = scorer or Scorer.resolve(settings, catalog)
    if settings.dry_run:
        return estimate(settings, scorer, make_plan(settings, scorer, files, columns, folder))

    # A first run leaves no folder behind for an error that the model finds in the catalog.
    encoded = None if folder.path.exists() else scorer.prepare()
    if not folder.lock.exists():
        folder.stored_manifest(settings.overwrite)
    with exclusive(folder.lock, folder.path):
        folder.fence()
        plan, work = make_plan(settings, scorer, files, columns, folder), _Work()
        if plan.is_done:
            return _result(settings, scorer, plan, work, time.monotonic() - began)

        warn_if_temporary(folder.path)
        encoded = (encoded or scorer.prepare()) if plan.gaps else None
        manifest = plan.manifest_with_inputs()
        with ScoringLog(settings.output, manifest) if settings.track else nullcontext() as tracking:
            with folder.open_for_parts(manifest, keep=list(plan.finished)) as staging:
                if encoded:
                    work = _score_gaps(settings, scorer, encoded, plan, manifest, folder, staging)
                elif not plan.finished:
                    folder.write_empty_part(staging, output_schema(plan.columns.carried, catalog, settings.layout))
            folder.mark_success(plan.wanted)
            result = _result(settings, scorer, plan, work, time.monotonic() - began)
            if tracking:
                tracking.add(result)
        return result


def _score_gaps(
    settings: ScoreSettings,
    scorer: Scorer,
    encoded: EncodedCatalog,
    plan: Plan,
    manifest: Manifest,
    folder: OutputFolder,
    staging: Path,
) -> _Work:
    work, total = _Work(), sum(plan.wanted)
    with ray_session():
        from pipeline.scoring.dataflow import score_units
        from pipeline.scoring.worker import WorkerKit

        pool = size_pool(scorer, settings.workers)
        sizer = UnitSizer(scorer, pool)
        most_rows = {place: sizer.rows_of(plan.files[place], plan.columns) for place in {gap.file for gap in plan.gaps}}
        units = split_units(plan.gaps, most_rows, pool.workers)
        pool = replace(pool, workers=min(pool.workers, len(units)))
        log.info(
            "Scoring %s%s against %s with %s, on %s.",
            counted(plan.remaining, "document"),
            f" (of {total:,}; the rest are done)" if plan.finished else "",
            counted(len(scorer.catalog), "label"),
            scorer.model.checkpoint.name,
            pool,
        )
        kit = WorkerKit.pack(scorer, encoded, pool)
        reports = score_units(units, plan.files, plan.columns, kit, settings.layout, staging)
        with Progress("documents", total, total - plan.remaining) as progress, closing(reports):
            for report in reports:
                work.add(report)
                progress.advance(report.tally.documents, report.seconds)
                if report.runtime not in manifest.runtimes:
                    manifest.runtimes.append(report.runtime)
                    folder.write_manifest(manifest)
    if work.tally.statuses["failed"]:
        log.warning("The model gave no score for %s.", counted(work.tally.statuses["failed"], "document"))
    return work


def _result(settings: ScoreSettings, scorer: Scorer, plan: Plan, work: _Work, seconds: float) -> ScoreResult:
    whole = Tally()
    for tally in [*plan.finished.values(), work.tally]:
        whole.add(tally)
    return ScoreResult(
        output=str(settings.output),
        documents=whole.documents,
        labels=dict(sorted(whole.labels.items(), key=lambda item: (-item[1], item[0]))),
        statuses=dict(whole.statuses.most_common()),
        scored=work.tally.documents,
        pairs=work.tally.pairs,
        seconds=round(seconds, 3),
        documents_per_second=work.rate,
        workers=[
            {"node": node, "gpus": list(gpus), "documents": documents}
            for (_, node, gpus), documents in work.by_worker.items()
        ],
        model=scorer.model.record.model_dump(exclude_none=True),
    )
