"""How much of a planned run its stored scores would spare, judged from a few parts."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.corpus.columns import TEXT
from pipeline.corpus.reader import read_ranges
from pipeline.corpus.units import Unit
from pipeline.output.folder import OutputFolder
from pipeline.output.parts import unit_of
from pipeline.scoring.plan import Plan
from pipeline.scoring.reuse import OldOutput, Recaller, reusable_recipes, stored_parts
from pipeline.scoring.scorer import Scorer
from pipeline.storage.place import Place
from tars_model import Scores
from tars_model.recall import Compute, Recall

SAMPLE_PARTS, SAMPLE_ROWS = 8, 128


class Savings(NamedTuple):
    pairs: int = 0
    # The time that is spared, as that of so many documents.
    documents: float = 0


class _CountingRecall(Recall):
    """Never runs the model. Taking each new score for 0 leaves the most others open, so the count is an upper one."""

    def fill(self, usable: np.ndarray, picked: np.ndarray | None, compute: Compute) -> tuple[np.ndarray, np.ndarray]:
        return super().fill(usable, picked, lambda rows, _: np.zeros(len(rows), np.float32))


def estimate_savings(scorer: Scorer, plan: Plan, folder: OutputFolder, old: OldOutput | None) -> Savings:
    reusable = reusable_recipes(plan.manifest, old)
    covered = {
        _overlap(unit, part): part
        for unit in plan.work
        if unit.file in plan.inventory.described
        for part in stored_parts(unit, plan, folder, reusable, old)
    }
    if not covered:
        return Savings()
    recaller = Recaller(reusable, plan.manifest, scorer.decider)
    classifier = scorer.load_on_driver()
    encoded = classifier.encode_catalog(scorer.catalog, scorer.template)
    computed, scored = 0, 0
    for whole in list(covered)[:: -(-len(covered) // SAMPLE_PARTS)]:
        unit = whole._replace(stop=min(whole.stop, whole.start + SAMPLE_ROWS))
        recall = recaller.recall(unit, plan.inventory.records[unit.file].fingerprint, [covered[whole]])
        counting = _CountingRecall(scorer.decider, recall.stored if recall else [])
        scores = Scores.concatenate(list(classifier.stream(_texts(plan, unit), encoded, counting)))
        computed += scores.computed
        scored += int(scores.scored.sum())
    rows = sum(unit.rows for unit in covered)
    left_per_row = computed / max(1, scored)
    # A pair model takes a pass for each pair, and the others one for a document that needs any.
    passes = scorer.scored_per_text if scorer.model.checkpoint.card.kind == "pair" else 1
    return Savings(round(rows * (scorer.scored_per_text - left_per_row)), rows * max(0, 1 - left_per_row / passes))


def _overlap(unit: Unit, part: Place) -> Unit:
    stored = unit_of(part.name) or unit
    return Unit(unit.file, max(unit.start, stored.start), min(unit.stop, stored.stop))


def _texts(plan: Plan, unit: Unit) -> pa.ChunkedArray:
    file = plan.inventory.described[unit.file]
    table = next(read_ranges(file, plan.columns.needed, [(unit.start, unit.stop)]))
    return plan.columns.documents(table, file, unit.start)[TEXT]
