"""`tars score --dry-run`: times a sample in this process, and says what the run would cost."""

from __future__ import annotations

import logging
import os
import shlex
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.corpus.columns import TEXT
from pipeline.corpus.files import InputFile
from pipeline.corpus.reader import read_batches
from pipeline.corpus.sampling import sample_texts
from pipeline.output.folder import OutputFolder
from pipeline.output.parts import output_rows
from pipeline.results import Result
from pipeline.scoring.plan import Plan
from pipeline.scoring.reuse import OldOutput
from pipeline.scoring.savings import estimate_savings
from pipeline.scoring.scorer import Scorer
from pipeline.scoring.timing import time_scorer
from pipeline.settings.base import flag
from pipeline.settings.scoring import ScoreSettings
from tars_model import Scores
from tars_model.decisions import Decider

SAMPLE_ROWS = 16_384
# Bounds on what is read for the sample: files, and rows of each.
SAMPLE_FILES, SAMPLE_REACH = 16, 50_000
LONG_RUN_SECONDS = 600
SUGGESTED_SHORTLIST = 5
_DISTILL_SETTINGS = (
    *("labels", "template", "multi_label", "threshold", "text_column"),
    *("shortlist_model", "long_text", "max_length"),
)
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class Estimate(Result):
    dry_run: bool = True
    # Those that are left to score.
    documents: int
    pairs: int
    # Pairs that stored scores spare, which `pairs` leaves out.
    reused_pairs: int = 0
    sampled: int = 0
    device: str = "cpu"
    documents_per_second: float = 0.0
    expected_seconds: float = 0.0
    output_bytes: int = 0
    suggestions: tuple[str, ...] = ()


def estimate(
    settings: ScoreSettings, scorer: Scorer, plan: Plan, folder: OutputFolder, old: OldOutput | None
) -> Estimate:
    result = Estimate(documents=plan.remaining, pairs=plan.remaining * scorer.scored_per_text)
    if not plan.work:
        return result
    texts, drawn = _sample(plan)
    for problem in plan.inventory.bad.values():
        log.warning("%s", problem)
    if not len(texts):
        return result
    usable_share = len(texts) / drawn

    timing = time_scorer(scorer, texts)
    rate = timing.documents_per_second / usable_share
    if settings.device == "cuda" and timing.device != "cuda":
        log.warning("This estimate is for this machine's CPU, not for GPUs. For theirs, run it on a GPU node.")
    savings = estimate_savings(scorer, plan, folder, old)
    result = replace(
        result,
        pairs=result.pairs - savings.pairs,
        reused_pairs=savings.pairs,
        sampled=timing.documents,
        device=timing.device,
        documents_per_second=rate,
        expected_seconds=(plan.remaining - savings.documents) / rate,
        output_bytes=int(plan.remaining * _bytes_per_document(settings, scorer, plan, timing.scores)),
    )
    is_long = result.expected_seconds > LONG_RUN_SECONDS
    return replace(result, suggestions=_suggest(settings, scorer)) if is_long else result


def _sample(plan: Plan) -> tuple[pa.Array, int]:
    """The usable texts among some rows from near the start of a few files, and how many rows those were."""
    numbers, files = sorted({unit.file for unit in plan.work}), plan.inventory.described
    numbers = numbers[:: -(-len(numbers) // SAMPLE_FILES)]
    rows = sum(min(files[number].rows, SAMPLE_REACH) for number in numbers)

    def draw(file: InputFile) -> tuple[pa.Array, int]:
        reach = min(file.rows, SAMPLE_REACH)
        count = min(reach, -(-SAMPLE_ROWS * reach // rows))
        return sample_texts([file], plan.columns.text, count, seed=0, reach=reach), count

    samples = plan.inventory.vet(numbers, draw).values()
    plan.inventory.require_some()
    texts = pa.concat_arrays([pa.array([], pa.large_string()), *(texts for texts, _ in samples)])
    return texts.take(np.random.default_rng(0).permutation(len(texts))), sum(count for _, count in samples)


def _bytes_per_document(settings: ScoreSettings, scorer: Scorer, plan: Plan, sample: Scores) -> float:
    """Writes real rows with scores drawn from the sample, which is often too small to fill a part."""
    gap, generator = next(unit for unit in plan.work if unit.file in plan.inventory.described), np.random.default_rng(0)
    file, labels, width = plan.inventory.described[gap.file], len(scorer.catalog), scorer.scored_per_text
    _, table = next(read_batches(file, plan.columns.needed, gap.start, min(gap.stop, gap.start + 512)))
    values = generator.choice(sample.values.ravel(), (len(table), width))
    values = (np.nan_to_num(values) * generator.uniform(0.9, 1, values.shape)).astype(np.float32)
    positions = np.stack([generator.choice(labels, width, replace=False) for _ in values]) if width < labels else None
    scores = Scores(scorer.catalog, values, np.zeros(len(table), np.int8), positions)
    carried = plan.columns.documents(table, file, gap.start).drop_columns(TEXT)
    sink = pa.BufferOutputStream()
    pq.write_table(output_rows(carried, scores, Decider(scorer.catalog, scorer.rule), settings.layout).table, sink)
    return sink.tell() / len(table)


def _suggest(settings: ScoreSettings, scorer: Scorer) -> tuple[str, ...]:
    kind = scorer.model.checkpoint.card.kind
    given = {name: getattr(settings, name) for name in ScoreSettings.model_fields if name in settings.model_fields_set}
    if not isinstance(given["labels"], str | os.PathLike):
        given["labels"] = ",".join(scorer.catalog.ids) + ","
    commands, shortlist = [], settings.shortlist
    if kind == "pair" and not shortlist and len(scorer.catalog) > 2 * SUGGESTED_SHORTLIST:
        shortlist = SUGGESTED_SHORTLIST
        flags = {name: value for name, value in given.items() if name not in ("inputs", "dry_run")}
        commands.append(_command("score", settings.inputs, flags | {"shortlist": shortlist}))
    if kind != "static":
        flags = {name: given[name] for name in _DISTILL_SETTINGS if name in given}
        flags |= {"teacher": given.get("model"), "shortlist": shortlist, "output": "student"}
        flags["student"] = "static" if kind == "dual" else None
        commands.append(_command("distill", settings.inputs, flags))
    return tuple(commands)


def _command(name: str, inputs: list[str], flags: dict[str, object]) -> str:
    words = ["tars", name, *inputs]
    for setting, value in flags.items():
        if isinstance(value, bool):
            words.append(flag(setting if value else f"no_{setting}"))
        elif value is not None:
            for each in value if isinstance(value, list) else [value]:
                words += [flag(setting), str(each)]
    return shlex.join(words)
