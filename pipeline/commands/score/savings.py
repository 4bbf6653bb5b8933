"""Estimate from a few parts how much of a planned run its stored scores would spare."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.inputs.columns import JOINED_TEXT
from pipeline.inputs.reader import read_ranges
from pipeline.models.scorer import Scorer
from pipeline.output.parts import unit_of
from pipeline.output.reuse import OldOutput, StoredScoreReader, reusable_recipes
from pipeline.output.units import Unit
from pipeline.runners.scoring.work import PlannedRun, stored_parts
from pipeline.storage.path import StoragePath
from tars_model.decisions.reuse import Compute, ReusableScores

SAMPLE_PARTS = 8
SAMPLE_ROWS = 128


class Savings(NamedTuple):
    """The work that stored scores spare."""

    pairs: int = 0
    # The time that is spared, as that of so many documents.
    documents: float = 0


class _CountingScores(ReusableScores):
    """Stored scores that count what is left to compute, and never run the model.

    Each new score is taken to be 0. That leaves the most others open, so the count is an upper bound.
    """

    def fill(self, usable: np.ndarray, picked: np.ndarray | None, compute: Compute) -> tuple[np.ndarray, np.ndarray]:
        """Fill in zeros where the model would have been asked."""
        return super().fill(usable, picked, lambda rows, _: np.zeros(len(rows), np.float32))


def estimate_savings(scorer: Scorer, run: PlannedRun, output: StoragePath, old: OldOutput | None) -> Savings:
    """Estimate what the output's own parts, or those of --reuse, would spare."""
    plan = run.plan
    reusable = reusable_recipes(plan.manifest, old)
    covered = {
        _overlap(unit, part): part for unit in plan.work for part in stored_parts(unit, plan, output, reusable, old)
    }
    if not covered:
        return Savings()
    score_reader = StoredScoreReader(reusable, plan.manifest, scorer.decider)
    tagger = scorer.load_on_driver()
    computed = 0
    scored = 0
    for whole in list(covered)[:: -(-len(covered) // SAMPLE_PARTS)]:
        unit = whole._replace(stop=min(whole.stop, whole.start + SAMPLE_ROWS))
        found = score_reader.read(unit, plan.records[unit.file].fingerprint, [covered[whole]])
        counting = _CountingScores(scorer.decider, found.stored if found else [])
        for chunk in tagger.tag(_texts(run, unit), reusable=counting):
            computed += chunk.scores.computed
            scored += int(chunk.scores.scored.sum())
    rows = sum(unit.rows for unit in covered)
    left_per_row = computed / max(1, scored)
    spared_share = max(0, 1 - left_per_row / scorer.passes_per_text)
    return Savings(round(rows * (scorer.scored_per_text - left_per_row)), rows * spared_share)


def _overlap(unit: Unit, part: StoragePath) -> Unit:
    stored = unit_of(part.name) or unit
    return Unit(unit.file, max(unit.start, stored.start), min(unit.stop, stored.stop))


def _texts(run: PlannedRun, unit: Unit) -> pa.ChunkedArray:
    file = run.files[unit.file]
    table = next(read_ranges(file, run.columns.needed, [(unit.start, unit.stop)]))
    return run.columns.documents(table, file, unit.start)[JOINED_TEXT]
