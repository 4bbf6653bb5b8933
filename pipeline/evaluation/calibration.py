"""`tars calibrate`: a catalog whose thresholds are fitted to labelled rows."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pipeline.evaluation.exam import Exam
from pipeline.progress import counted
from pipeline.settings.evaluation import CalibrateSettings
from pipeline.storage.copies import local_copy
from pipeline.storage.place import Place, is_uri
from pipeline.storage.results import check_result_file, write_result_file
from tars_model import Catalog, InputError
from tars_model.calibration.candidates import Candidates
from tars_model.calibration.thresholds import FOLDS, cross_validate, fit_thresholds
from tars_model.catalog.files import other_fields
from tars_model.catalog.writing import encode_catalog
from tars_model.errors import listing
from tars_model.metrics import Metrics, measure
from tars_model.tags import Tags

FEW_ROWS = 100
# Cross-validated precision misses a target half of the time, but seldom by this much.
STANDARD_ERRORS = 2
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class CalibrateResult(Metrics):
    """Its figures are cross-validated."""

    output: str
    multi_label: bool
    skipped: int
    model: dict[str, Any]
    thresholds: dict[str, float]
    # What a label without examples gets.
    shared_threshold: float
    target_precision: float | None
    target_met: bool | None
    warnings: list[str]


def run_calibration(settings: CalibrateSettings) -> CalibrateResult:
    exam, target = Exam(settings), settings.target_precision
    extras = _extras(settings.labels)
    _check(settings, exam)
    scorer = exam.scorer(settings.model, with_scores=True, catalog=exam.catalog.uncalibrated())
    scored = Tags.of_documents(exam.answers(scorer), scorer.decider).scored
    candidates = Candidates.of(scored, exam.true, exam.catalog, exam.data.multi_label)
    fit, passed = fit_thresholds(candidates, target), cross_validate(candidates, target)
    metrics = measure(exam.true, candidates.chosen(passed, len(exam.true)), exam.catalog.ids)

    asking, thresholds = scorer.asking, dict(zip(exam.catalog.ids, fit.thresholds.tolist(), strict=True))
    catalog = Catalog(replace(x, threshold=thresholds[x.id], calibrated_for=asking.mark(x)) for x in exam.catalog)
    write_result_file(settings.output, encode_catalog(catalog, settings.output.name, extras))
    is_met, warnings = None, []
    if len(exam.true) < FEW_ROWS:
        warnings.append(
            f"{counted(len(exam.true), 'row')} give only a rough idea. Label a few hundred before you rely on this."
        )
    if target is not None:
        is_met = fit.reached and not _falls_short(metrics.precision, int(passed.sum()), target)
        if not is_met:
            warnings.append(
                f"A precision of {target:g} cannot be met with this model on these rows. The thresholds are the best "
                f"that were found, with a cross-validated precision of {metrics.precision:.3f}. "
                "Lower --target-precision, reword the labels, or fine-tune."
            )
        counts = (candidates.labels[passed] == position for position in range(len(catalog)))
        poor = [
            id_
            for (id_, own), chosen in zip(metrics.labels.items(), counts, strict=True)
            if is_met and chosen.sum() >= FOLDS and _falls_short(own.precision, int(chosen.sum()), target)
        ]
        if poor:
            warnings.append(f"The target holds over all labels together, but not for {listing(poor, 8)} alone.")
    for warning in warnings:
        log.warning("%s", warning)
    return CalibrateResult(
        **vars(metrics),
        output=str(settings.output),
        multi_label=exam.data.multi_label,
        skipped=exam.data.skipped.total(),
        model=scorer.model.record.model_dump(exclude_none=True),
        thresholds=thresholds,
        shared_threshold=fit.shared,
        target_precision=target,
        target_met=is_met,
        warnings=warnings,
    )


def _check(settings: CalibrateSettings, exam: Exam) -> None:
    """What can be refused before the model runs."""
    if (labelled := sum(map(bool, exam.true))) < FOLDS:
        raise InputError(
            f"{exam.data.name} has {counted(labelled, 'row')} with a label, and cross-validation needs at least "
            f"{FOLDS}. Label a few hundred."
        )
    if any(
        Place.of(source.name).real == settings.output.real
        for source, _ in exam.data.sources
        if "hf:" not in source.name
    ):
        raise InputError(f"--output {settings.output} is the labelled data. Name another file for the catalog.")
    encode_catalog(exam.catalog, settings.output.name)
    check_result_file(settings.output)


def _falls_short(precision: float, labels: int, target: float) -> bool:
    return not labels or precision < target - STANDARD_ERRORS * math.sqrt(target * (1 - target) / labels)


def _extras(source: object) -> Mapping[str, Mapping[str, Any]]:
    """Columns of the user's own, which the new catalog keeps."""
    if not isinstance(source, str | os.PathLike):
        return {}
    if not is_uri(source):
        return other_fields(source)
    with local_copy(Place.of(source)) as path:
        return other_fields(path)
