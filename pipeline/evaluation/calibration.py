"""`tars calibrate`: a catalog whose thresholds are fitted to labelled rows."""

from __future__ import annotations

import hashlib
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pipeline.evaluation.exam import Exam
from pipeline.progress import counted
from pipeline.results import REFUSED, Result
from pipeline.settings.evaluation import CalibrateSettings
from pipeline.storage.copies import catalog_file, load_catalog, local_copy
from pipeline.storage.place import Place
from pipeline.storage.results import check_result_file, write_result_file
from tars_model import Catalog, InputError
from tars_model.calibration.candidates import Candidates
from tars_model.calibration.thresholds import FOLDS, cross_validate, fit_thresholds
from tars_model.catalog.files import has_comments, written_fields
from tars_model.catalog.writing import encode_catalog
from tars_model.errors import listing
from tars_model.metrics import Metrics, measure
from tars_model.tags import Tags

FEW_ROWS = 100
# Cross-validated precision misses a target half of the time, but seldom by this much:
# over all labels, and for a single one.
TOLERANCE, STANDARD_ERRORS = 0.02, 2
# A precision can be told from a lower one only among so many labels that it would allow these mistakes.
FEWEST_MISTAKES = 3
MOST_LABELS_NAMED = 100
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class CalibrateResult(Metrics, Result):
    """Its figures are cross-validated."""

    output: str | None
    multi_label: bool
    skipped: int
    model: dict[str, Any]
    thresholds: dict[str, float]
    # What a label without examples gets.
    shared_threshold: float
    target_precision: float | None
    target_met: bool | None
    # Whether --require-target kept the catalog from being written.
    refused: bool
    trained_on: int

    @property
    def exit_code(self) -> int:
        return REFUSED if self.refused else 0


def run_calibration(settings: CalibrateSettings) -> CalibrateResult:
    exam, target = Exam(settings), settings.target_precision
    source = _Source.of(settings.labels)
    _check(settings, exam, source)
    scorer = exam.scorer(settings.model, with_scores=True, catalog=exam.catalog.uncalibrated())
    trained_on = exam.count_trained_on(scorer)
    scored = Tags.of_documents(exam.answers(scorer), scorer.decider).scored
    candidates = Candidates.of(scored, exam.true, exam.catalog, exam.data.multi_label)
    fit, passed = fit_thresholds(candidates, target), cross_validate(candidates, target)
    metrics = measure(exam.true, candidates.chosen(passed, len(exam.true)), exam.catalog.ids)

    asking, thresholds = scorer.asking, dict(zip(exam.catalog.ids, fit.thresholds.tolist(), strict=True))
    catalog = Catalog(replace(x, threshold=thresholds[x.id], calibrated_for=asking.mark(x)) for x in exam.catalog)
    is_met = None if target is None else fit.reached and metrics.precision >= target - TOLERANCE
    refused = settings.require_target and not is_met
    for warning in _warnings(metrics, np.bincount(candidates.labels[passed], minlength=len(catalog)), target, is_met):
        log.warning("%s", warning)
    _warn_of_switched_off(catalog, candidates, scorer.decider.thresholds, fit.thresholds)
    if not refused:
        source.save_comments_from(settings.output)
        write_result_file(settings.output, encode_catalog(catalog, settings.output.name, source.written))
    return CalibrateResult(
        **vars(metrics),
        output=None if refused else str(settings.output),
        multi_label=exam.data.multi_label,
        skipped=exam.data.skipped.total(),
        model=scorer.model.record.model_dump(exclude_none=True),
        thresholds=thresholds,
        shared_threshold=fit.shared,
        target_precision=target,
        target_met=is_met,
        refused=refused,
        trained_on=trained_on,
    )


@dataclass(frozen=True)
class _Source:
    """The file that the catalog came from, if any."""

    file: Place | None = None
    # Each label's fields, as the user wrote them.
    written: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    has_comments: bool = False

    @classmethod
    def of(cls, labels: object) -> _Source:
        if (file := catalog_file(labels)) is None:
            return cls()
        with local_copy(file) as path:
            return cls(file, written_fields(path), has_comments(path))

    def is_at(self, place: Place) -> bool:
        return self.file is not None and self.file.real == place.real

    def save_comments_from(self, output: Place) -> None:
        """Where `output` is this very file, which is written anew without them."""
        if not (self.has_comments and self.is_at(output)):
            return
        content = output.read()
        copy = output.parent / f"_{output.name}.{hashlib.sha256(content).hexdigest()[:8]}.orig"
        write_result_file(copy, content)
        log.warning("%s is written anew, without its comments. It is kept as it was in %s.", output, copy)


def _warn_of_switched_off(catalog: Catalog, candidates: Candidates, before: np.ndarray, now: np.ndarray) -> None:
    def passing(thresholds: np.ndarray) -> np.ndarray:
        return candidates.labels[candidates.scores >= thresholds.astype(np.float32)[candidates.labels]]

    if switched_off := [catalog.ids[label] for label in np.setdiff1d(passing(before), passing(now))]:
        log.warning(
            "With these thresholds, no row gets %s any more. Reword such labels, add rows that have them, or ask "
            "for less precision.",
            listing(switched_off, MOST_LABELS_NAMED),
        )


def _check(settings: CalibrateSettings, exam: Exam, source: _Source) -> None:
    """What can be refused before the model runs."""
    if (labelled := sum(map(bool, exam.true))) < FOLDS:
        raise InputError(
            f"{exam.data.name} has {counted(labelled, 'row')} with a label, and cross-validation needs at least "
            f"{FOLDS}. Label a few hundred."
        )
    encode_catalog(exam.catalog, settings.output.name, source.written)
    check_result_file(output := settings.output)
    if output.exists() and not (settings.overwrite or source.is_at(output) or _is_calibrated(output)):
        raise InputError(f"{output} exists and is not a calibrated catalog. Name another --output, or add --overwrite.")


def _is_calibrated(file: Place) -> bool:
    try:
        return any(label.calibrated_for for label in load_catalog(file.uri))
    except InputError:
        return False


def _warnings(metrics: Metrics, chosen: np.ndarray, target: float | None, is_met: bool | None) -> list[str]:
    """`chosen` has how often each label passed."""
    if target is not None and not is_met:
        return [
            f"A precision of {target:g} cannot be met with this model on these rows. The thresholds are the best "
            f"that were found, with a cross-validated precision of {metrics.precision:.3f}. "
            "Lower --target-precision, reword the labels, or fine-tune."
        ]
    if metrics.documents < FEW_ROWS:
        return [f"{counted(metrics.documents, 'row')} give only a rough idea. Label a few hundred."]
    if target is None:
        return []
    if chosen.sum() * (1 - target) < FEWEST_MISTAKES:
        return [f"Only {counted(int(chosen.sum()), 'label')} passed, too few to vouch for {target:g}. Label more rows."]
    poor = [
        id_
        for (id_, own), count in zip(metrics.labels.items(), chosen, strict=True)
        if count >= FOLDS and own.precision < target - STANDARD_ERRORS * math.sqrt(target * (1 - target) / count)
    ]
    return [f"The target holds over all labels together, but not for {listing(poor, 8)} alone."] if poor else []
