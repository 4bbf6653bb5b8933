"""Run `tars calibrate`, which writes a catalog whose thresholds are fitted to labelled rows."""

import hashlib
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.commands.evaluation_set import EvaluationSet
from pipeline.inputs.catalogs import catalog_file, load_catalog
from pipeline.messages import counted, without_password
from pipeline.models.scorer import Scorer
from pipeline.results import REFUSED, Result
from pipeline.settings.evaluation import CalibrateSettings
from pipeline.storage.copies import local_copy
from pipeline.storage.path import StoragePath
from pipeline.storage.result_files import check_result_file, write_result_file
from tars_model import Catalog, InputError
from tars_model.catalog.files import has_comments
from tars_model.catalog.writing import encode_catalog, written_fields
from tars_model.decisions.calibration_context import as_flags
from tars_model.decisions.candidates import Candidates
from tars_model.decisions.metrics import LabelLists, Metrics, measure_in
from tars_model.decisions.tags import Tags
from tars_model.decisions.thresholds import FOLDS, Fit, cross_validate, fit_thresholds
from tars_model.errors import listing

FEW_ROWS = 100
# Cross-validated precision falls a little short of a target half of the time. It counts as a miss beyond
# the tolerance over all labels, and beyond so many standard errors for a single one.
TOLERANCE = 0.02
STANDARD_ERRORS = 2
# A target is vouched for only if so many labels passed that it would allow at least this many mistakes.
FEWEST_MISTAKES = 3
MOST_LABELS_NAMED = 100
# The settings that the catalog remembers, so that a refusal can give the whole command again.
REPEATED_SETTINGS = {"text_column", "label_column", "none_label", "limit", "target_precision", "shortlist", "encoding"}
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class CalibrateResult(Metrics, Result):
    """The thresholds that calibration found, with their cross-validated figures."""

    output: str | None
    multi_label: bool
    skipped: int
    model: dict[str, Any]
    thresholds: dict[str, float]
    # The threshold of a label that has no examples.
    shared_threshold: float
    target_precision: float | None
    target_met: bool | None
    # Whether a missed target kept the catalog from being written.
    refused: bool
    trained_on: int

    @property
    def exit_code(self) -> int:
        """Return 3 if the target was missed and nothing was written."""
        return REFUSED if self.refused else 0


def run_calibration(settings: CalibrateSettings) -> CalibrateResult:
    """Fit a threshold for each label, and write the catalog unless a target of precision was missed."""
    target = settings.target_precision
    given = settings.catalog(without=settings.none_label).uncalibrated()
    if len(given.scales) == len(given.tasks):
        raise InputError(
            f"{settings.catalog_file or 'The catalog'} has only scales, which always give a grade and take no "
            "thresholds. Measure it with `tars evaluate`, and improve it with `tars adapt --examples`."
        )
    evaluation_set = EvaluationSet(settings, given)
    true = [labels for _, batch in evaluation_set.data for labels in batch]
    written = _written_fields(settings)
    encode_catalog(given, settings.output.name, written)  # refuses a format that cannot hold it
    _check(settings, evaluation_set, true)
    scorer = evaluation_set.scorer(settings.model, with_scores=True, fits_thresholds=True)
    trained_on = evaluation_set.count_trained_on(scorer)
    multi_label = evaluation_set.data.multi_label
    candidates, grades = _candidates(evaluation_set, scorer, true)
    fit, passed = _fit_each_type(candidates, scorer.decider.is_multi, target)
    chosen = candidates.chosen(passed, len(true))
    # Precision and coverage are what the thresholds trade, so the grades, which have none, stay out of those two.
    traded = measure_in(given, true, chosen)
    with_grades = [own + more for own, more in zip(chosen, grades, strict=True)]
    metrics = measure_in(given, true, with_grades, multi_label=multi_label)
    metrics = replace(metrics, precision=traded.precision, coverage=traded.coverage)

    fitted = zip(given, fit.thresholds.tolist(), strict=True)
    thresholds = {label.id: threshold for label, threshold in fitted if label.task not in given.scales}
    is_met = None if target is None else fit.reached and metrics.precision >= target - TOLERANCE
    refused = settings.require_target and is_met is False
    if warning := _warning(metrics, np.bincount(candidates.labels[passed], minlength=len(given)), target, is_met):
        log.warning("%s", warning)
    if not refused:
        _warn_of_switched_off(given, candidates, scorer.decider.thresholds, fit.thresholds)
        catalog = Catalog(
            replace(label, threshold=thresholds[label.id], calibrated_for=mark) if label.id in thresholds else label
            for label, mark in zip(given, scorer.calibration_context.marks(given, _arguments(settings)), strict=True)
        )
        if _replaces_labels(settings):
            _save_comments(settings.output, settings.encoding)
        write_result_file(settings.output, encode_catalog(catalog, settings.output.name, written))
    return CalibrateResult(
        **vars(metrics),
        output=None if refused else str(settings.output),
        multi_label=multi_label,
        skipped=evaluation_set.data.skipped.total(),
        model=scorer.model.record.model_dump(exclude_none=True),
        thresholds=thresholds,
        shared_threshold=fit.shared,
        target_precision=target,
        target_met=is_met,
        refused=refused,
        trained_on=trained_on,
    )


def _arguments(settings: CalibrateSettings) -> list[str]:
    """Return the part of this command that calibrating again for another model would repeat."""
    data = [without_password(each) if isinstance(each, str) else "DATA" for each in settings.data]
    return data + as_flags(settings.model_dump(include=REPEATED_SETTINGS, exclude_defaults=True))


def _candidates(evaluation_set: EvaluationSet, scorer: Scorer, true: LabelLists) -> tuple[Candidates, list[list[int]]]:
    """Score the rows, and return the choices that the thresholds will decide on, and each row's grades."""
    catalog = evaluation_set.catalog
    if catalog.tree:  # with no threshold at all, a path goes down to its leaf
        bare = Catalog(replace(label, threshold=None) for label in catalog)
        scorer = replace(scorer, catalog=bare, rule=replace(scorer.rule, threshold=None))
    results = pa.concat_tables(results for _, results in evaluation_set.answers(scorer))
    tags = Tags.of_documents(results, scorer.decider)
    grades = [[at for at in row if catalog.labels[at].task in catalog.scales] for row in tags.label_lists()]
    if catalog.tree:
        return Candidates.on_paths(tags, true, catalog, scorer.decider.multi_label), grades
    candidates = Candidates.of(tags.scored, true, catalog, scorer.rule.multi_label)
    return candidates.among(np.array([label.task not in catalog.scales for label in catalog])), grades


def _fit_each_type(candidates: Candidates, is_multi: np.ndarray, target: float | None) -> tuple[Fit, np.ndarray]:
    """Return the thresholds, and which candidates pass in cross-validation.

    Single and multi tasks are fitted apart: the same score means more for a label that has beaten its rivals.
    """
    thresholds = np.zeros(len(is_multi))
    passed = np.zeros(len(candidates.rows), bool)
    fits = []
    for labels in (~is_multi, is_multi):
        own = candidates.among(labels)
        fit = fit_thresholds(own, target)
        thresholds[labels] = fit.thresholds[labels]
        if len(own.rows):
            passed[labels[candidates.labels]] = cross_validate(own, target)
            fits.append(fit)
    fits = fits or [fit]
    return Fit(thresholds, fits[0].shared, all(each.reached for each in fits)), passed


def _written_fields(settings: CalibrateSettings) -> Mapping[str, Mapping[str, Any]]:
    """Return each label's fields as the user wrote them, if the catalog came from a file."""
    if (file := catalog_file(settings.labels)) is None:
        return {}
    with local_copy(file) as path:
        return written_fields(path, settings.encoding, settings.tree)


def _replaces_labels(settings: CalibrateSettings) -> bool:
    file = catalog_file(settings.labels)
    return file is not None and file.real == settings.output.real


def _save_comments(output: StoragePath, encoding: str | None) -> None:
    """Copy a catalog aside if it has comments, since writing it anew would lose them."""
    with local_copy(output) as path:
        if not has_comments(path, encoding):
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


def _check(settings: CalibrateSettings, evaluation_set: EvaluationSet, true: LabelLists) -> None:
    """Refuse too few rows, or an output that must not be written, before the model runs."""
    if (labelled := sum(map(bool, true))) < FOLDS:
        raise InputError(
            f"{evaluation_set.data.name} has {counted(labelled, 'row')} with a label, and cross-validation needs "
            f"at least {FOLDS}. Label a few hundred."
        )
    output = settings.output
    files = (column.file.input.path for column in evaluation_set.data.label_columns)
    check_result_file(output, inputs=filter(None, files))
    entry = output.entry()
    if entry and entry.size and not _replaces_labels(settings) and not _is_calibrated(output, settings.tree):
        raise InputError(
            f"{output} exists and is not a calibrated catalog, so it is never replaced. "
            "Name another --output, or move that file."
        )


def _is_calibrated(file: StoragePath, tree: bool) -> bool:
    try:
        return any(label.calibrated_for for label in load_catalog(file.uri, tree=tree))
    except InputError:
        return False


def _warning(metrics: Metrics, chosen: np.ndarray, target: float | None, is_met: bool | None) -> str | None:
    """Return the chief reason to doubt the thresholds, if there is one. `chosen` has how often each label passed."""
    if target is not None and not is_met:
        return (
            f"A precision of {target:g} cannot be met with this model on these rows. The best thresholds that were "
            f"found have a cross-validated precision of {metrics.precision:.3f}. "
            "Lower --target-precision, reword the labels, or fine-tune."
        )
    if metrics.documents < FEW_ROWS:
        return f"{counted(metrics.documents, 'row')} give only a rough idea. Label a few hundred."
    if target is None:
        return None
    if chosen.sum() * (1 - target) < FEWEST_MISTAKES:
        return f"Only {counted(int(chosen.sum()), 'label')} passed, too few to vouch for {target:g}. Label more rows."
    poor = [
        id_
        for (id_, own), count in zip(metrics.labels.items(), chosen, strict=True)
        if count >= FOLDS and own.precision < target - STANDARD_ERRORS * math.sqrt(target * (1 - target) / count)
    ]
    return f"The target holds over all labels together, but not for {listing(poor, 8)} alone." if poor else None
