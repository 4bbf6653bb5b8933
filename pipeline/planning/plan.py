"""Plan what a scoring run has left to do, given its inputs and what the output folder already holds."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pipeline.output.manifest import START_AGAIN, InputRecord, Manifest, ScoringRecipe, check_no_overlap
from pipeline.output.parts import Footer
from pipeline.output.units import EMPTY_UNIT, Unit, unfinished
from pipeline.planning.matching import FileFacts, PlanSettings, Reconciled, reconcile
from tars_model import InputError
from tars_model.errors import listing
from tars_model.tables.text_files import suffix_of


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A plan says which rows a run must score, and which parts it keeps, replaces or deletes."""

    # The manifest to write before any part changes.
    manifest: Manifest
    # How many rows of each present file belong in the output.
    wanted: dict[int, int]
    # Rows that have no part.
    gaps: list[Unit]
    # Parts to replace where they are, each with its recipe's fingerprint.
    outdated: dict[Unit, str]
    # Parts to delete, and parts that stay as they are.
    discarded: list[Unit]
    kept: list[Unit]
    # Those of the discarded parts whose rows a table may have moved to another file.
    rewritten: list[Unit]
    # Those of the kept parts that are outdated too, but whose input is gone.
    stranded: list[Unit]
    missing_files: list[str]
    bad_files: dict[str, InputError]
    # How the recipe differs from the stored one.
    changes: list[str]
    # The parts already are what this run would make them.
    is_done: bool

    @cached_property
    def work(self) -> list[Unit]:
        """Return the units to score, in order."""
        return sorted([*self.gaps, *self.outdated])

    @property
    def remaining(self) -> int:
        """Return the number of rows to score."""
        return sum(unit.rows for unit in self.work)

    @cached_property
    def records(self) -> dict[int, InputRecord]:
        """Return the inputs' records by number."""
        return {record.number: record for record in self.manifest.inputs}


def make_plan(
    files: Sequence[FileFacts],
    stored: Manifest | None,
    parts: Mapping[Unit, Footer | None],
    recipe: ScoringRecipe,
    settings: PlanSettings,
    output: object = "The output",
) -> Plan:
    """Plan a run, or refuse one that would lose, repeat or mix rows.

    `parts` has None for a part that is damaged. `output` is only named in messages.
    """
    inputs = reconcile(files, stored.inputs if stored else [], settings)
    # With no rows to protect, a run that failed on a wrong setting does not stand in the way of the right one.
    binding = stored if any(unit.rows for unit in parts) else None
    changes = _check_stored(binding, parts, recipe, settings, output) if binding else []
    scored = {unit.file for unit in parts if unit.rows and binding}
    for old in binding.inputs if binding else []:
        if old.number in scored and old.number in inputs.replaced and not settings.prune:
            _check_replacement(old, inputs.records[old.number])
    records = _settle_missing(inputs, scored, settings, output)
    missing = inputs.missing & records.keys()
    wanted = _wanted_rows([records[number] for number in sorted(inputs.present)], settings.limit)

    usable = scored & records.keys() - inputs.replaced
    whole = {unit: footer for unit, footer in parts.items() if footer and unit.file in usable}
    if any(unit.stop > wanted.get(unit.file, unit.stop) for unit in whole):
        raise InputError(f"{output} already holds documents beyond --limit {settings.limit}. {START_AGAIN}")
    current = recipe.fingerprint
    stale = {
        unit: footer.recipe
        for unit, footer in whole.items()
        if footer.recipe != current or _rows_hold_name(recipe, footer.input, records[unit.file].name)
    }
    outdated = {unit: old for unit, old in stale.items() if unit.file in wanted}
    stranded = {unit: old for unit, old in stale.items() if unit.file in missing}
    recipes = stored.recipes if stored else {}
    _check_stranded(stranded, records, recipes, recipe, output)

    kept = (whole.keys() - stale.keys()) | stranded.keys()
    held = kept | outdated.keys()
    gaps = unfinished(wanted, held)
    discarded = sorted(parts.keys() - held)
    of_tables = {record.number for record in binding.inputs if record.table} if binding else set()
    rewritten = {footer.recipe for unit in discarded if unit.file in of_tables and (footer := parts[unit])}
    if stored and stored.running and stored.snapshots:  # a stopped run may have set parts aside
        rewritten |= recipes.keys()
    in_use = {*outdated.values(), *stranded.values(), *rewritten} - {current}
    manifest = Manifest(
        **dict(recipe),
        running=True,
        runtimes=binding.runtimes if binding and not binding.obstacles_to_reuse(recipe) else [],
        inputs=[records[number] for number in sorted(records)],
        earlier=[old for fingerprint, old in recipes.items() if fingerprint in in_use],
    )
    has_finished = stored is not None and stored.fingerprint == current and not stored.running
    has_only_ours = not discarded if held else discarded == [EMPTY_UNIT]
    return Plan(
        manifest=manifest,
        wanted=wanted,
        gaps=gaps,
        outdated=outdated,
        discarded=discarded,
        kept=sorted(kept),
        rewritten=[unit for unit in discarded if unit.file in of_tables],
        stranded=sorted(stranded),
        missing_files=sorted(records[number].name for number in missing),
        bad_files=inputs.bad | _partly_scored(records, missing, held, settings.limit),
        changes=changes,
        is_done=has_finished and has_only_ours and not gaps and not outdated,
    )


def _check_stored(
    stored: Manifest, parts: Collection[Unit], recipe: ScoringRecipe, settings: PlanSettings, output: object
) -> list[str]:
    """Return how the recipe differs from the stored one, after checking that this is allowed and the parts fit."""
    rows = {record.number: record.rows for record in stored.inputs}
    if any(unit.stop > rows.get(unit.file, 0) for unit in parts):
        raise InputError(f"{output} has parts that its manifest does not list. {START_AGAIN}")
    check_no_overlap(parts, output)
    changes = stored.changes(recipe)
    if changes and not settings.rescore:
        raise InputError(
            f"{output} holds scores from a different run: {'; '.join(changes)}. Bring them up to date with "
            "--on-change rescore, or use another --output, or --overwrite to score everything again."
        )
    return changes


def _check_replacement(old: InputRecord, new: InputRecord) -> None:
    """Refuse to drop a file's rows for a file that is probably no new version of it."""
    if not new.rows and not new.table:
        raise InputError(
            f"{new.location or new.name} has no rows now, and had {old.rows:,}. "
            "Restore it, or say --prune to drop its rows."
        )
    if old.location not in ("", new.location) and old.fingerprint != new.fingerprint:
        raise InputError(
            f"{new.location} has the name of {old.location}, but other content. To have the rows of both, give the "
            "folder that holds both. To drop the old rows, say --prune: --keep-missing cannot keep them."
        )


def _partly_scored(
    records: Mapping[int, InputRecord], missing: set[int], held: set[Unit], limit: int | None
) -> dict[str, InputError]:
    """Return a problem for each missing file of which the output holds only some rows, by the file's name."""
    wanted = _wanted_rows([records[number] for number in sorted(records)], limit)
    lacking = Counter[str]()
    for gap in unfinished({number: wanted[number] for number in missing}, held):
        lacking[records[gap.file].name] += gap.rows
    return {
        name: InputError(
            f"{name} is gone, and {rows:,} of its rows were never scored, or their parts are lost. "
            "Bring it back, or drop its other rows with --prune."
        )
        for name, rows in lacking.items()
    }


def _settle_missing(
    inputs: Reconciled, scored: set[int], settings: PlanSettings, output: object
) -> dict[int, InputRecord]:
    """Return the records that stay. A missing file's record goes if it has no rows here, or they are to be pruned."""
    # A table's snapshot says which rows there are, so a file that it lacks is no accident.
    tables = {inputs.records[number].table for number in inputs.present} - {""}
    superseded = {number for number in inputs.missing if inputs.records[number].table in tables}
    dropped = inputs.missing if settings.prune else (inputs.missing - scored) | superseded
    records = {number: record for number, record in inputs.records.items() if number not in dropped}
    unsettled = sorted(number for number in inputs.missing - dropped if not records[number].kept)
    if settings.keep_missing:
        return records | {number: records[number].model_copy(update={"kept": True}) for number in unsettled}
    new = sorted(number for number in (inputs.present - scored) | inputs.replaced if records[number].rows)
    if unsettled and new:
        gone = listing((records[number].name for number in unsettled), 3)
        come = listing((records[number].name for number in new), 3)
        raise InputError(
            f"{output} holds scores for input files that are missing ({gone}), and others are new or changed "
            f"({come}). After a compaction, keeping both would double the rows. Say --prune to drop the missing "
            "files' rows, or --keep-missing to keep them."
        )
    return records


def _wanted_rows(present: Sequence[InputRecord], limit: int | None) -> dict[int, int]:
    left = sum(record.rows for record in present) if limit is None else limit
    wanted = {}
    for record in present:
        wanted[record.number] = min(record.rows, left)
        left -= wanted[record.number]
    return wanted


def _rows_hold_name(recipe: ScoringRecipe, old_name: str, new_name: str) -> bool:
    """Return whether renaming a file has changed its rows, whose ids or partition columns may come from its name."""
    if old_name == new_name:
        return False
    settings = recipe.settings
    columns = [settings["id_column"], *settings["text_column"], *settings["keep"]]
    reads_partition = any(f"/{column}=" in f"/{old_name}/{new_name}" for column in columns)
    return settings["id_column"] is None or suffix_of(new_name) == ".txt" or reads_partition


def _check_stranded(
    stranded: Mapping[Unit, str],
    records: Mapping[int, InputRecord],
    recipes: Mapping[str, ScoringRecipe],
    new: ScoringRecipe,
    output: object,
) -> None:
    """Refuse outdated parts of missing files, unless the user keeps them and they have the new columns."""
    own = [records[number] for number in sorted({unit.file for unit in stranded})]
    fits = all(old in recipes and recipes[old].output_schema == new.output_schema for old in set(stranded.values()))
    if not fits or not all(record.kept for record in own):
        raise InputError(
            f"{output} holds scores for input files that are missing, and so cannot be brought up to date: "
            f"{listing((record.name for record in own), 5)}. Bring them back, or drop their rows with --prune"
            + (", or keep their old scores with --keep-missing." if fits else ".")
        )
