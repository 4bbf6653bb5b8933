"""Gather the facts that the planner needs, reading no more than it turns out to need."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from pipeline.commands.score.inventory import Inventory
from pipeline.inputs.candidates import CandidateColumn
from pipeline.inputs.columns import Columns, has_id_column
from pipeline.messages import counted
from pipeline.models.scorer import RowOptions, Scorer
from pipeline.output.folder import OutputFolder, fingerprint_parts
from pipeline.output.manifest import Manifest, encode_schema
from pipeline.output.parts import Footer, Tally
from pipeline.output.units import Unit
from pipeline.planning.plan import make_plan
from pipeline.runners.scoring.work import PlannedRun
from pipeline.settings.scoring import ScoreSettings
from tars_model import Catalog
from tars_model.decisions.decider import result_schema
from tars_model.decisions.layouts import layout_schema

log = logging.getLogger("tars")


def plan_run(
    settings: ScoreSettings, scorer: Scorer, inventory: Inventory, stored: Manifest | None, folder: OutputFolder
) -> PlannedRun:
    """Choose the output's columns, make the plan, and prepare the inputs that have work."""
    entries = folder.parts()
    # Stored rows fix the id column and the types of the columns that are carried.
    binding = stored if any(unit.rows for unit in entries) else None
    rows = settings.row_options(_id_column(settings, inventory, binding))
    columns, carried_schema = _choose_columns(rows, scorer.catalog, inventory, binding)
    if rows.candidates_column:
        columns = replace(columns, candidates=CandidateColumn(rows.candidates_column, scorer.catalog))
    recipe = scorer.recipe(rows).model_copy(update={"carried_schema": carried_schema})
    vectors = scorer.vector_store(settings.vectors, settings.text_column)
    summary = binding and binding.summary
    is_summarised = summary and summary.parts_fingerprint == fingerprint_parts(entries)
    if binding and is_summarised:
        footers = _summarised_footers(binding, entries)
    else:
        footers = folder.footers(entries if binding else [])
    parts = {unit: footers.get(unit) for unit in entries}

    # Opening the files that have work may show some to be bad, which leaves their share of a limit to others.
    prepared: set[str] = set()
    while True:
        plan = make_plan(inventory.facts, stored, parts, recipe, settings.for_planning, folder.path)
        names = {unit.file: plan.records[unit.file].name for unit in plan.work}
        unprepared = {number: name for number, name in names.items() if name not in prepared}
        if not unprepared:
            break
        prepared.update(unprepared.values())
        inventory.prepare(set(unprepared.values()), columns)
        if not settings.dry_run or settings.reuse:
            inventory.fingerprint(name for number, name in unprepared.items() if not plan.records[number].fingerprint)

    plan.manifest.snapshots = inventory.snapshots
    plan.manifest.id_spelling = _id_spelling(rows.id_column, inventory, binding)
    for old in binding.inputs if binding else []:
        if (new := plan.records.get(old.number)) and new.fingerprint == old.fingerprint != "" and new.rows != old.rows:
            message = "%s has not changed, but is now read as %s and not %s. It is scored again."
            log.warning(message, new.name, counted(new.rows, "row"), f"{old.rows:,}")
    if summary and is_summarised and len(plan.kept) == len(entries):
        kept_tally = summary.tally
    else:
        kept_footers = folder.footers(plan.kept).values() if is_summarised else [footers[unit] for unit in plan.kept]
        kept_tally = Tally.of(footer.tally for footer in kept_footers)
    row_sizes = {number: inventory.row_sizes[name] for number, name in names.items()}
    if vectors:
        contents = {number: plan.records[number].fingerprint for number in plan.wanted}
        covered = vectors.covered({contents[number]: rows for number, rows in plan.wanted.items()})
        row_sizes = {at: sizes._replace(has_vectors=contents[at] in covered) for at, sizes in row_sizes.items()}
        if lacking := [number for number in contents if contents[number] not in covered and number not in names]:
            log.warning(
                "%s has no vectors for %s that needed no scoring. To store them, score into a new --output.",
                settings.vectors,
                counted(len(lacking), "input file"),
            )
    return PlannedRun(
        plan=plan,
        columns=columns,
        files={number: inventory.described[name] for number, name in names.items()},
        row_sizes=row_sizes,
        vectors=vectors,
        kept_tally=kept_tally,
    )


def _summarised_footers(stored: Manifest, parts: Iterable[Unit]) -> dict[Unit, Footer]:
    """Return the parts' footers without opening any. While the summary holds, each is whole and of its recipe."""
    recipe = stored.fingerprint
    by_file = {
        record.number: Footer(recipe=recipe, content=record.fingerprint, input=record.name) for record in stored.inputs
    }
    return {unit: by_file[unit.file] for unit in parts if unit.file in by_file}


def _id_column(settings: ScoreSettings, inventory: Inventory, stored: Manifest | None) -> str | None:
    """Return the id column: the user's, or the one that the output has, or `id` if an input has that."""
    if settings.id_column:
        return settings.id_column
    if stored and stored.settings["id_column"] in (None, "id"):
        return stored.settings["id_column"]
    return "id" if any(map(has_id_column, inventory.sound_files)) else None


def _id_spelling(id_column: str | None, inventory: Inventory, stored: Manifest | None) -> str | None:
    """Return how the inputs spell the id column, if the settings spell it otherwise."""
    if stored and stored.settings["id_column"] == id_column:
        return stored.id_spelling
    spellings = (dict(file.table.loose_names).get(id_column or "") for file in inventory.described.values())
    return next(spellings, None)


def _choose_columns(
    rows: RowOptions, catalog: Catalog, inventory: Inventory, stored: Manifest | None
) -> tuple[Columns, str]:
    """Return the columns to read, and the schema of the carried ones as a manifest stores it."""
    results = [*result_schema(catalog).names, *layout_schema(rows.layout, catalog).names]
    choose = partial(Columns.choose, text=rows.text_column, id_=rows.id_column, keep=rows.keep, results=results)
    named = choose([])
    has_same_columns = stored and [stored.settings["id_column"], stored.settings["keep"]] == [rows.id_column, rows.keep]
    if stored and has_same_columns and stored.carried.names == named.carried.names:
        return replace(named, carried=stored.carried), stored.carried_schema
    columns = choose(inventory.sound_files)
    return columns, encode_schema(columns.carried)
