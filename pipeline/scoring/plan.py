"""What a scoring run has left to do, given its inputs and what the output folder already holds. Changes nothing."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pipeline.corpus.columns import Columns
from pipeline.corpus.files import InputFile
from pipeline.corpus.units import Unit, unfinished
from pipeline.output.folder import EMPTY_UNIT, OutputFolder
from pipeline.output.manifest import START_AGAIN, InputRecord, Manifest, encode_schema
from pipeline.output.parts import Tally
from pipeline.scoring.scorer import Scorer
from pipeline.settings.scoring import ScoreSettings
from tars_model.errors import InputError, listing
from tars_model.fingerprints import fingerprint_json

log = logging.getLogger("tars")


@dataclass(frozen=True)
class Plan:
    manifest: Manifest
    columns: Columns
    # In the manifest's order, with how many rows of each belong in the output.
    files: list[InputFile]
    wanted: list[int]
    finished: dict[Unit, Tally]
    gaps: list[Unit]
    # The folder already is what this run would make it.
    is_done: bool

    @property
    def remaining(self) -> int:
        return sum(gap.rows for gap in self.gaps)

    def manifest_with_inputs(self) -> Manifest:
        """Reads each new or touched file once, to record its content."""
        known = {(record.name, record.size, record.modified_ns): record for record in self.manifest.inputs}
        inputs = [known.get((file.name, file.size, file.modified_ns)) or InputRecord.of(file) for file in self.files]
        return self.manifest.model_copy(update={"inputs": inputs})


def make_plan(
    settings: ScoreSettings, scorer: Scorer, files: Sequence[InputFile], columns: Columns, folder: OutputFolder
) -> Plan:
    manifest = _describe(settings, scorer, columns)
    stored = folder.stored_manifest(settings.overwrite)
    finished = folder.finished() if stored else {}
    # With no rows to protect, a run that failed on a wrong setting does not stand in the way of the right one.
    if stored and (finished or folder.success.exists()):
        if any(unit.file >= len(stored.inputs) or unit.stop > stored.inputs[unit.file].rows for unit in finished):
            raise InputError(f"{folder.path} has parts that its manifest does not list. {START_AGAIN}")
        folder.check_no_overlap(list(finished))
        finished = _still_valid(settings, folder, stored, manifest, files, finished)
        if finished:
            manifest, columns = stored, replace(columns, carried=stored.carried)
            files = _in_order(files, stored, {unit.file for unit in finished})
    wanted = _rows_wanted(files, settings.limit)
    if any(unit.stop > wanted[unit.file] for unit in finished):
        raise InputError(f"{folder.path} already holds documents beyond --limit {settings.limit}. {START_AGAIN}")
    gaps = unfinished(wanted, finished)
    for place in sorted({gap.file for gap in gaps}):
        columns.check_fit(files[place])
    is_current = stored is not None and not stored.changes(manifest) and folder.success.exists()
    is_done = is_current and not gaps and set(folder.units()) == set(finished or [EMPTY_UNIT])
    return Plan(manifest, columns, list(files), wanted, finished, gaps, is_done)


def _still_valid(
    settings: ScoreSettings,
    folder: OutputFolder,
    stored: Manifest,
    new: Manifest,
    files: Sequence[InputFile],
    finished: dict[Unit, Tally],
) -> dict[Unit, Tally]:
    """The parts that this run would write just as they are. Discarding any other takes a flag."""
    present, scored = {file.name: file for file in files}, {stored.inputs[unit.file].name for unit in finished}
    missing = sorted(scored - present.keys())
    changed = [
        r.name for r in stored.inputs if r.name in scored and r.name in present and not r.describes(present[r.name])
    ]
    differences = stored.changes(new)
    if differences and settings.on_change == "refuse":
        raise InputError(f"{folder.path} holds scores from a different run: {'; '.join(differences)}. {START_AGAIN}")
    if missing and not settings.prune:
        raise InputError(
            f"{folder.path} holds scores for input files that are missing: {listing(missing, 5)}. "
            "Bring them back, drop their rows with --prune, or use another --output."
        )
    if changed and settings.on_change == "refuse":
        raise InputError(
            f"{folder.path} holds scores for input files that have changed: {listing(changed, 5)}. "
            "Score them again with --on-change rescore, or use another --output."
        )
    if differences:
        log.info("Scoring everything again: %s.", "; ".join(differences))
        return {}
    stale = {*missing, *changed}
    return {unit: tally for unit, tally in finished.items() if stored.inputs[unit.file].name not in stale}


def _describe(settings: ScoreSettings, scorer: Scorer, columns: Columns) -> Manifest:
    # As they take effect, so that spelling out a default is no change.
    effective = {
        "template": scorer.template,
        "multi_label": scorer.rule.multi_label,
        "threshold": scorer.rule.default_threshold or None,
        "top_k": kept if (kept := scorer.rule.scores_kept(len(scorer.catalog))) < len(scorer.catalog) else None,
        "shortlist": scorer.shortlist,
        "long_text": scorer.long_text,
        "layout": settings.layout,
        "text_column": list(columns.text),
        "id_column": columns.id,
        "keep": list(columns.keep),
    }
    return Manifest(
        model=scorer.model.record,
        shortlist_model=scorer.picker.record if scorer.picker else None,
        catalog=scorer.catalog.records(),
        catalog_fingerprint=scorer.catalog.fingerprint,
        settings=effective,
        settings_fingerprint=fingerprint_json(effective),
        carried_schema=encode_schema(columns.carried),
    )


def _in_order(files: Sequence[InputFile], stored: Manifest, scored: set[int]) -> list[InputFile]:
    """Files with parts keep their places. The others fill the rest, the known ones first."""
    present = {file.name: file for file in files}
    fixed = {place: present.pop(stored.inputs[place].name) for place in scored}
    others = [present.pop(record.name) for record in stored.inputs if record.name in present] + list(present.values())
    ordered = []
    for place in range(max(scored) + 1):
        # A file that went before any of it was scored leaves an empty place.
        ordered.append(fixed.get(place) or (others.pop(0) if others else replace(files[0], row_groups=(), name="")))
    return ordered + others


def _rows_wanted(files: Sequence[InputFile], limit: int | None) -> list[int]:
    wanted, left = [], sum(file.rows for file in files) if limit is None else limit
    for file in files:
        wanted.append(min(file.rows, left))
        left -= wanted[-1]
    return wanted
