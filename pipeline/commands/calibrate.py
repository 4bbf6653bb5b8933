"""`tars calibrate`: a catalog whose thresholds are fitted to labelled rows."""

from __future__ import annotations

import hashlib
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pipeline.commands.evaluation_set import EvaluationSet
from pipeline.inputs.catalogs import catalog_file, load_catalog
from pipeline.messages import counted
from pipeline.models.scorer import Scorer
from pipeline.results import REFUSED, Result
from pipeline.settings.evaluation import CalibrateSettings
from pipeline.storage.copies import local_copy
from pipeline.storage.path import StoragePath
from pipeline.storage.result_files import check_result_file, write_result_file
from tars_model import Catalog, InputError
from tars_model.catalog.files import has_comments
from tars_model.catalog.writing import encode_catalog, written_fields
from tars_model.decisions.candidates import Candidates
from tars_model.decisions.metrics import Metrics, measure_in
from tars_model.decisions.tags import Tags
from tars_model.decisions.thresholds import FOLDS, cross_validate, fit_thresholds
from tars_model.errors import listing

FEW_ROWS = 100
# Cross-validated precision misses a target half of the time, but seldom by this much:
# over all labels, and for a single one.
TOLERANCE = 0.02
STANDARD_ERRORS = 2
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
    evaluation_set = EvaluationSet(settings)
    target = settings.target_precision
    source = CatalogFile.of(settings.labels, settings.encoding, settings.tree)
    _check(settings, evaluation_set, source)
    scorer = evaluation_set.scorer(settings.model, with_scores=True, catalog=evaluation_set.catalog.uncalibrated())
    trained_on = evaluation_set.count_trained_on(scorer)
    candidates = _candidates(evaluation_set, scorer)
    fit = fit_thresholds(candidates, target)
    passed = cross_validate(candidates, target)
    chosen = candidates.chosen(passed, len(evaluation_set.true))
    metrics = measure_in(evaluation_set.catalog, evaluation_set.true, chosen)

    calibration_context = scorer.calibration_context
    thresholds = dict(zip(evaluation_set.catalog.ids, fit.thresholds.tolist(), strict=True))
    catalog = Catalog(
        replace(x, threshold=thresholds[x.id], calibrated_for=calibration_context.mark(as_read))
        for x, as_read in zip(evaluation_set.catalog, evaluation_set.catalog.flattened, strict=True)
    )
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
        multi_label=evaluation_set.data.multi_label,
        skipped=evaluation_set.data.skipped.total(),
        model=scorer.model.record.model_dump(exclude_none=True),
        thresholds=thresholds,
        shared_threshold=fit.shared,
        target_precision=target,
        target_met=is_met,
        refused=refused,
        trained_on=trained_on,
    )


def _candidates(evaluation_set: EvaluationSet, scorer: Scorer) -> Candidates:
    catalog = evaluation_set.catalog
    multi_label = evaluation_set.data.multi_label
    if not catalog.tree:
        scored = Tags.of_documents(evaluation_set.answers(scorer), scorer.decider).scored
        return Candidates.of(scored, evaluation_set.true, catalog, multi_label)
    # With no threshold at all, a path goes down to its leaf.
    bare = Catalog(replace(label, threshold=None) for label in scorer.catalog)
    scorer = replace(scorer, catalog=bare, rule=replace(scorer.rule, threshold=None))
    tags = Tags.of_documents(evaluation_set.answers(scorer), scorer.decider)
    return Candidates.on_paths(tags, evaluation_set.true, catalog, multi_label)


@dataclass(frozen=True)
class CatalogFile:
    """The file that the catalog came from, if any."""

    file: StoragePath | None = None
    # Each label's fields, as the user wrote them.
    written: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    has_comments: bool = False

    @classmethod
    def of(cls, labels: object, encoding: str | None, tree: bool) -> CatalogFile:
        if (file := catalog_file(labels)) is None:
            return cls()
        with local_copy(file) as path:
            return cls(file, written_fields(path, encoding, tree), has_comments(path, encoding))

    def is_at(self, location: StoragePath) -> bool:
        return self.file is not None and self.file.real == location.real

    def save_comments_from(self, output: StoragePath) -> None:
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


def _check(settings: CalibrateSettings, evaluation_set: EvaluationSet, source: CatalogFile) -> None:
    """What can be refused before the model runs."""
    if (labelled := sum(map(bool, evaluation_set.true))) < FOLDS:
        raise InputError(
            f"{evaluation_set.data.name} has {counted(labelled, 'row')} with a label, and cross-validation needs "
            f"at least {FOLDS}. Label a few hundred."
        )
    encode_catalog(evaluation_set.catalog, settings.output.name, source.written)
    check_result_file(output := settings.output)
    if output.exists() and not (settings.overwrite or source.is_at(output) or _is_calibrated(output, settings.tree)):
        raise InputError(f"{output} exists and is not a calibrated catalog. Name another --output, or add --overwrite.")


def _is_calibrated(file: StoragePath, tree: bool) -> bool:
    try:
        return any(label.calibrated_for for label in load_catalog(file.uri, tree=tree))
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
