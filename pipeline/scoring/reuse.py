"""Finds the stored parts that cover a unit's documents, and reads their scores back."""

from __future__ import annotations

import logging
from bisect import bisect_left
from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.corpus.units import Unit
from pipeline.output.folder import OutputFolder
from pipeline.output.manifest import Manifest, Recipe
from pipeline.output.parts import Footer, part_name, unit_of
from pipeline.scoring.plan import Plan
from pipeline.storage.place import Place
from tars_model import Catalog, DecisionRule, InputError
from tars_model.decisions import Cells, Decider
from tars_model.recall import Recall, Stored, Translation

log = logging.getLogger("tars")


@dataclass(frozen=True)
class OldOutput:
    """The folder that `--reuse` names. It is only read."""

    path: Place
    recipes: dict[str, Recipe]
    # By their input's content, so that it may have moved.
    units: dict[str, list[Unit]]

    @classmethod
    def open(cls, path: Place, new: Recipe, must_serve: bool) -> OldOutput:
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
        by_number: dict[int, list[Unit]] = {}
        for unit in sorted(folder.parts()):
            by_number.setdefault(unit.file, []).append(unit)
        units = {
            record.fingerprint: by_number[record.number] for record in manifest.inputs if record.number in by_number
        }
        return cls(path, manifest.recipes, {} if obstacles else units)

    def parts_for(self, unit: Unit, content: str) -> list[Place]:
        units = self.units.get(content, [])
        first = bisect_left(units, unit.start + 1, key=lambda old: old.stop)
        last = bisect_left(units, unit.stop, key=lambda old: old.start)
        return [self.path / part_name(old) for old in units[first:last]]


def reusable_recipes(manifest: Manifest, old: OldOutput | None) -> dict[str, Recipe]:
    """Those whose stored scores still hold, by fingerprint."""
    recipes = manifest.recipes | (old.recipes if old else {})
    return {key: recipe for key, recipe in recipes.items() if not recipe.obstacles_to_reuse(manifest)}


def stored_parts(
    unit: Unit, plan: Plan, folder: OutputFolder, reusable: Container[str], old: OldOutput | None
) -> list[Place]:
    """Those that may spare some of a unit's scoring: the one that it replaces, or else another output's."""
    if plan.outdated.get(unit) in reusable:
        return [folder.path / part_name(unit)]
    return old.parts_for(unit, plan.inventory.records[unit.file].fingerprint) if old else []


class Recaller:
    """A part's own footer says whether it serves, since its folder may have changed since the run was planned."""

    def __init__(self, recipes: dict[str, Recipe], new: Recipe, decider: Decider) -> None:
        self.recipes, self.new, self.decider = recipes, new, decider
        self.translations: dict[str, Translation] = {}

    def recall(self, unit: Unit, content: str, parts: Sequence[Place]) -> Recall | None:
        stored = [found for part in parts if (found := self._read(part, unit, content))]
        return Recall(self.decider, stored) if stored else None

    def _read(self, part: Place, unit: Unit, content: str) -> Stored | None:
        try:
            parquet = pq.ParquetFile(pa.BufferReader(part.read()))
            footer, old = Footer.of(parquet.metadata), unit_of(part.name)
            if old is None or footer.content != content or footer.recipe not in self.recipes:
                return None
            table = parquet.read(["label", "score", "selected"] if footer.document_rows else ["labels", "scores"])
        except (OSError, ValueError, LookupError, TypeError):
            return None  # it is gone or damaged, so its documents are scored afresh
        translation = self._translation(footer.recipe)

        def cells(rows: np.ndarray, labels: pa.ChunkedArray, values: pa.ChunkedArray | None = None) -> Cells:
            positions = pc.index_in(labels, translation.decider.ids).to_numpy()
            return Cells(rows + old.start - unit.start, positions, rows if values is None else values.to_numpy())

        if footer.document_rows:
            counts = np.repeat(*np.array(footer.document_rows).T)
            table = table.append_column("row", [np.repeat(np.arange(len(counts)), counts)]).drop_null()
            chosen = table.filter(table["selected"])
            scores = cells(table["row"].to_numpy(), table["label"], table["score"])
            return Stored(translation, scores, cells(chosen["row"].to_numpy(), chosen["label"]))
        ranked, chosen = (pc.list_parent_indices(table[name]).to_numpy() for name in ("scores", "labels"))
        scores = cells(ranked, *pc.list_flatten(table["scores"]).flatten())
        return Stored(translation, scores, cells(chosen, pc.list_flatten(table["labels"])))

    def _translation(self, fingerprint: str) -> Translation:
        if fingerprint not in self.translations:
            old, new = self.recipes[fingerprint], self.new
            catalog = Catalog(old.catalog)
            rule = DecisionRule(
                multi_label=old.settings["multi_label"],
                threshold=old.settings["threshold"] or 0,
                top_k=old.settings["top_k"] or len(catalog),
            )
            self.translations[fingerprint] = Translation.between(
                Decider(catalog, rule),
                catalog.wordings(old.settings["template"]),
                self.decider.catalog.wordings(new.settings["template"]),
                is_complete=old.shortlist_model is None or _picking(old) == _picking(new),
            )
        return self.translations[fingerprint]


def _picking(recipe: Recipe) -> object:
    """All that decides a text's shortlist."""
    labels = {label["id"]: (label["name"], label.get("task")) for label in recipe.catalog}
    return labels, recipe.settings["shortlist"], recipe.shortlist_model and recipe.shortlist_model.fingerprint
