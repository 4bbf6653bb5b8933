"""What a scoring run has left to do, given its inputs and what the output folder already holds. Changes nothing."""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from pipeline.corpus.columns import Columns
from pipeline.corpus.files import InputFile
from pipeline.corpus.units import Unit, unfinished
from pipeline.output.folder import EMPTY_UNIT, OutputFolder, Parts, fingerprint_parts
from pipeline.output.manifest import START_AGAIN, Manifest, Recipe, encode_schema
from pipeline.output.parts import Footer, Tally, output_schema
from pipeline.scoring.inventory import Inventory
from pipeline.scoring.scorer import Scorer
from pipeline.settings.scoring import ScoreSettings
from tars_model import Catalog
from tars_model.decisions import result_schema
from tars_model.errors import InputError, listing

log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class Plan:
    manifest: Manifest
    columns: Columns
    inventory: Inventory
    # How many rows of each present file belong in the output.
    wanted: dict[int, int]
    gaps: list[Unit]
    # Parts to replace where they are, each with its recipe's fingerprint.
    outdated: dict[Unit, str]
    # Outdated too, but their input is gone.
    stranded: list[Unit]
    discarded: list[Unit]
    # Of the parts that stay as they are.
    tally: Tally
    # The parts already are what this run would make them.
    is_done: bool

    @cached_property
    def work(self) -> list[Unit]:
        return sorted([*self.gaps, *self.outdated])

    @property
    def remaining(self) -> int:
        return sum(unit.rows for unit in self.work)

    def manifest_to_write(self, running: bool) -> Manifest:
        inputs = [record for _, record in sorted(self.inventory.records.items())]
        return self.manifest.model_copy(update={"inputs": inputs, "running": running})


def make_plan(
    settings: ScoreSettings, scorer: Scorer, inventory: Inventory, stored: Manifest | None, folder: OutputFolder
) -> Plan:
    parts = folder.parts()
    # With no rows to protect, a run that failed on a wrong setting does not stand in the way of the right one.
    binding = stored if any(unit.rows for unit in parts) else None
    if binding:
        _check_parts(binding, parts, folder)
    manifest, columns = _describe(settings, scorer, inventory, binding, folder)
    _settle_missing(settings, inventory, {unit.file for unit in parts if unit.rows and binding}, folder)
    tally, footers = _summarised(binding, manifest, inventory, parts), dict[Unit, Footer]()
    if tally is None and binding:
        footers = folder.footers(u for u in parts if u.file in inventory.records and u.file not in inventory.replaced)
    held = set(footers if tally is None else parts)
    current, records = manifest.fingerprint, inventory.records
    outdated = {
        unit: footer.recipe
        for unit, footer in footers.items()
        if footer.recipe != current or columns.differ_by_name(footer.input, records[unit.file].name)
    }

    wanted, gaps = _find_gaps(settings, inventory, columns, held, outdated)
    if any(unit.stop > wanted.get(unit.file, unit.stop) for unit in held):
        raise InputError(f"{folder.path} already holds documents beyond --limit {settings.limit}. {START_AGAIN}")
    recipes = binding.recipes if binding else {}
    stranded = {unit: outdated.pop(unit) for unit in list(outdated) if unit.file not in wanted}
    held -= {unit for unit in stranded if unit.file not in inventory.missing}
    stranded = {unit: recipe for unit, recipe in stranded.items() if unit in held}
    _check_stranded(inventory, stranded, recipes, manifest, folder)

    in_use = {*outdated.values(), *stranded.values()} - {current}
    manifest.earlier = [recipe for fingerprint, recipe in recipes.items() if fingerprint in in_use]
    discarded = sorted(parts.keys() - held)
    if lost := sum(unit.rows for unit in discarded if unit.file in inventory.missing):
        log.warning("Dropping %s rows: their parts are damaged, and their input files are gone.", f"{lost:,}")
    is_same = stored is not None and stored.fingerprint == current and not stored.running
    has_only_ours = not discarded if held else discarded == [EMPTY_UNIT]
    return Plan(
        manifest=manifest,
        columns=columns,
        inventory=inventory,
        wanted=wanted,
        gaps=gaps,
        outdated=outdated,
        stranded=sorted(stranded),
        discarded=discarded,
        tally=tally or Tally.of(footers[unit].tally for unit in held - outdated.keys()),
        is_done=is_same and has_only_ours and not gaps and not outdated,
    )


def _check_parts(stored: Manifest, parts: Parts, folder: OutputFolder) -> None:
    rows = {record.number: record.rows for record in stored.inputs}
    if any(unit.stop > rows.get(unit.file, 0) for unit in parts):
        raise InputError(f"{folder.path} has parts that its manifest does not list. {START_AGAIN}")
    folder.check_no_overlap(parts)


def _describe(
    settings: ScoreSettings, scorer: Scorer, inventory: Inventory, stored: Manifest | None, folder: OutputFolder
) -> tuple[Manifest, Columns]:
    """Stored rows fix the id column and the types of the columns that are carried."""
    id_column = settings.id_column
    if id_column is None and stored and stored.settings["id_column"] in (None, "id"):
        id_column = stored.settings["id_column"]
    elif id_column is None:
        inventory.describe(list(inventory.present))
        id_column = "id" if any("id" in file.schema.names for file in _telling(inventory)) else None
    manifest, keep = scorer.manifest(settings, id_column), list(dict.fromkeys(settings.keep))
    if stored and (changes := "; ".join(stored.changes(manifest))):
        if settings.on_change == "refuse":
            raise InputError(
                f"{folder.path} holds scores from a different run: {changes}. Bring them up to date with "
                "--on-change rescore, or use another --output, or --overwrite to score everything again."
            )
        log.info("Bringing the output up to date: %s.", changes)

    def choose() -> Columns:
        results = result_schema(scorer.catalog).names
        return Columns.choose(_telling(inventory), settings.text_column, id_column, keep, results)

    columns = choose()
    is_fixed = stored and [stored.settings["id_column"], stored.settings["keep"]] == [id_column, keep]
    if stored and is_fixed and stored.carried.names == columns.carried.names:
        columns, manifest.carried_schema = replace(columns, carried=stored.carried), stored.carried_schema
    else:
        inventory.describe(list(inventory.present))
        columns = choose()
        manifest.carried_schema = encode_schema(columns.carried)
    if stored and not stored.obstacles_to_reuse(manifest):
        manifest.runtimes = list(stored.runtimes)
    return manifest, columns


def _telling(inventory: Inventory) -> list[InputFile]:
    files = list(inventory.described.values())
    return [file for file in files if file.rows] or files


def _settle_missing(settings: ScoreSettings, inventory: Inventory, scored: set[int], folder: OutputFolder) -> None:
    records = inventory.records
    for number in inventory.missing - (set() if settings.prune else scored):
        inventory.missing.remove(number)
        del records[number]
    unsettled = sorted(number for number in inventory.missing if not records[number].kept)
    new = [n for n in inventory.present if records[n].rows and (n not in scored or n in inventory.replaced)]
    if settings.keep_missing:
        for number in unsettled:
            inventory.update(number, kept=True)
    elif unsettled and new:
        gone, come = (listing((records[number].name for number in numbers), 3) for numbers in (unsettled, new))
        raise InputError(
            f"{folder.path} holds scores for input files that are missing ({gone}), and others are new or changed "
            f"({come}). After a compaction, keeping both would double the rows. Say --prune to drop the missing "
            "files' rows, or --keep-missing to keep them."
        )


def _summarised(stored: Manifest | None, manifest: Manifest, inventory: Inventory, parts: Parts) -> Tally | None:
    """The parts' tally, if all of them are known to be whole and up to date."""
    if not stored or not stored.summary or stored.fingerprint != manifest.fingerprint or inventory.renamed:
        return None
    all_stay = {unit.file for unit in parts} <= inventory.records.keys() - inventory.replaced
    return stored.summary.tally if all_stay and stored.summary.parts_fingerprint == fingerprint_parts(parts) else None


def _find_gaps(
    settings: ScoreSettings, inventory: Inventory, columns: Columns, held: Collection[Unit], outdated: Collection[Unit]
) -> tuple[dict[int, int], list[Unit]]:
    """Opens the files that have work left. One that turns out to be bad leaves its share of a limit to others."""
    vetted: set[int] = set()
    while True:
        wanted, left = {}, settings.limit
        for number in sorted(inventory.present):
            rows = inventory.records[number].rows
            wanted[number], left = (rows, None) if left is None else (min(rows, left), max(0, left - rows))
        gaps = unfinished(wanted, held)
        if not (fresh := {unit.file for unit in [*gaps, *outdated]} & wanted.keys() - vetted):
            inventory.require_some()
            return wanted, gaps
        vetted |= fresh
        inventory.describe(fresh)
        inventory.vet(sorted(fresh & inventory.present.keys()), columns.check_fit)
        if not settings.dry_run or settings.reuse:
            inventory.fingerprint(fresh & inventory.present.keys())


def _check_stranded(
    inventory: Inventory, stranded: dict[Unit, str], recipes: dict[str, Recipe], new: Recipe, folder: OutputFolder
) -> None:
    def schema(recipe: Recipe) -> object:
        return output_schema(recipe.carried, Catalog(recipe.catalog), recipe.settings["layout"])

    records = [inventory.records[number] for number in sorted({unit.file for unit in stranded})]
    fits = all(recipe in recipes and schema(recipes[recipe]) == schema(new) for recipe in set(stranded.values()))
    if not fits or not all(record.kept for record in records):
        raise InputError(
            f"{folder.path} holds scores for input files that are missing, and so cannot be brought up to date: "
            f"{listing((record.name for record in records), 5)}. Bring them back, or drop their rows with --prune"
            + (", or keep their old scores with --keep-missing." if fits else ".")
        )
