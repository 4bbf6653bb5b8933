"""Finds the stored parts that cover a unit's documents, and reads their scores back."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from pipeline.output.folder import OutputFolder
from pipeline.output.manifest import InputRecord, Manifest, ScoringRecipe
from pipeline.output.parts import PART_ERRORS, open_part, part_name, read_tags, unit_of
from pipeline.output.replaced import MovedRows
from pipeline.output.units import Unit, overlapping
from pipeline.storage.path import StoragePath
from tars_model import Catalog, DecisionRule, InputError
from tars_model.decisions.decider import Cells, Decider
from tars_model.decisions.reuse import LabelMapping, ReusableScores, StoredScores, label_keys
from tars_model.tokens.sequences import spans

log = logging.getLogger("tars")


@dataclass(frozen=True)
class OldOutput:
    """The folder that `--reuse` names. It is only read."""

    path: StoragePath
    recipes: dict[str, ScoringRecipe]
    # By their input's content, since it may have moved, and by its rows, since the same bytes may be read otherwise.
    units: dict[tuple[str, int], list[Unit]]

    @classmethod
    def open(cls, path: StoragePath, new: ScoringRecipe, must_serve: bool) -> OldOutput:
        """Open the folder. If its scores do not hold under `new`, refuse it where it `must_serve`, or else warn."""
        folder = OutputFolder(path)
        if (manifest := folder.manifest()) is None:
            raise InputError(f"{path} is not an output of tars: it has no _manifest.json. Check --reuse.")
        if obstacles := "; ".join(manifest.obstacles_to_reuse(new)):
            if must_serve:
                raise InputError(
                    f"The scores in {path} cannot be reused: {obstacles}. "
                    "Leave out --reuse, or add --on-change rescore to score afresh whenever that happens."
                )
            log.warning("The scores in %s cannot be reused: %s.", path, obstacles)
        parts = {number: list(units) for number, units in groupby(sorted(folder.parts()), lambda unit: unit.file)}
        units = {(each.fingerprint, each.rows): parts[each.number] for each in manifest.inputs if each.number in parts}
        return cls(path, manifest.recipes, {} if obstacles else units)

    def parts_covering(self, unit: Unit, record: InputRecord) -> list[StoragePath]:
        """Return the parts that hold some of a unit's rows of that input."""
        stored = self.units.get((record.fingerprint, record.rows), [])
        return [self.path / part_name(old) for old in overlapping(stored, unit)]


def reusable_recipes(manifest: Manifest, old: OldOutput | None) -> dict[str, ScoringRecipe]:
    """Return the recipes whose stored scores still hold, by fingerprint."""
    recipes = manifest.recipes | (old.recipes if old else {})
    return {key: recipe for key, recipe in recipes.items() if not recipe.obstacles_to_reuse(manifest)}


class StoredScoreReader:
    """A reader of stored scores. Each part's own footer says whether it serves, since its folder may have changed."""

    def __init__(self, recipes: dict[str, ScoringRecipe], new: ScoringRecipe, decider: Decider) -> None:
        self.recipes = recipes
        self.new = new
        self.decider = decider
        self.mappings: dict[str, LabelMapping] = {}

    def read(
        self, unit: Unit, content: str, parts: Sequence[StoragePath], moved: Sequence[MovedRows] = ()
    ) -> ReusableScores | None:
        """Return what the parts know of a unit's documents, or None if they know nothing."""
        found = [*(self._read_same_rows(part, unit, content) for part in parts), *map(self._read_moved_rows, moved)]
        stored = list(filter(None, found))
        return ReusableScores(self.decider, stored) if stored else None

    def _read_same_rows(self, part: StoragePath, unit: Unit, content: str) -> StoredScores | None:
        old = unit_of(part.name)
        if old is None or (stored := self._read(part, content)) is None:
            return None
        shift = old.start - unit.start
        scores, chosen = (cells._replace(rows=cells.rows + shift) for cells in (stored.scores, stored.chosen))
        return StoredScores(stored.mapping, scores, chosen)

    def _read_moved_rows(self, moved: MovedRows) -> StoredScores | None:
        if (stored := self._read(moved.part, content=None)) is None:
            return None
        return StoredScores(stored.mapping, _move(stored.scores, moved), _move(stored.chosen, moved))

    def _read(self, part: StoragePath, content: str | None) -> StoredScores | None:
        try:
            parquet, footer = open_part(part)
            if content not in (None, footer.content) or footer.recipe not in self.recipes:
                return None
            mapping = self._mapping(footer.recipe)
            tags = read_tags(parquet, footer, mapping.decider)
        except PART_ERRORS:
            return None  # it is gone or damaged, so its documents are scored afresh
        return StoredScores(mapping, tags.scored, tags.chosen._replace(values=np.zeros(len(tags.chosen.rows))))

    def _mapping(self, fingerprint: str) -> LabelMapping:
        if fingerprint not in self.mappings:
            old = self.recipes[fingerprint]
            new = self.new
            catalog = Catalog.from_records(old.catalog)
            rule = replace(DecisionRule.from_settings(old.settings), top_k=old.settings["top_k"] or len(catalog))
            self.mappings[fingerprint] = LabelMapping.between(
                Decider(catalog, rule),
                label_keys(catalog, old.settings["template"]),
                label_keys(self.decider.catalog, new.settings["template"]),
                is_complete=_scored_all_that_is_asked(old, new),
            )
        return self.mappings[fingerprint]


def _move(cells: Cells, moved: MovedRows) -> Cells:
    starts = np.searchsorted(cells.rows, moved.old_rows)
    counts = np.searchsorted(cells.rows, moved.old_rows, "right") - starts
    taken = spans(starts, counts)
    return Cells(np.repeat(moved.new_rows, counts), cells.positions[taken], cells.values[taken])


def _scored_all_that_is_asked(old: ScoringRecipe, new: ScoringRecipe) -> bool:
    if old.settings.get("candidates_column"):
        return False
    return old.shortlist_model is None or _picking(old) == _picking(new)


def _picking(recipe: ScoringRecipe) -> object:
    """Return everything that decides a text's shortlist."""
    labels = {label["id"]: (label["name"], label.get("task"), label.get("parent")) for label in recipe.catalog}
    return labels, recipe.settings["shortlist"], recipe.shortlist_model and recipe.shortlist_model.fingerprint
