"""`tars score --dry-run`: times a sample in this process, and says what the run would cost."""

from __future__ import annotations

import logging
import os
import shlex
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.commands.score.savings import Savings, estimate_savings
from pipeline.inputs.reader import read_batches, sample_texts
from pipeline.messages import flag
from pipeline.models.languages import estimate_languages, language_warning
from pipeline.models.scorer import Scorer
from pipeline.models.timing import time_scorer
from pipeline.output.parts import output_rows
from pipeline.output.reuse import OldOutput
from pipeline.results import Result
from pipeline.runners.scoring.work import PlannedRun
from pipeline.settings.scoring import ScoreSettings
from tars_model import Scores
from tars_model.classifiers.kinds import kind_named
from tars_model.classifiers.tagger import decide_chunk
from tars_model.tables.base import BadFile

SAMPLE_ROWS = 16_384
# Bounds on what is read for the sample: files, and rows of each.
SAMPLE_FILES = 16
SAMPLE_REACH = 50_000
LONG_RUN_SECONDS = 600
SUGGESTED_SHORTLIST = 5
_DISTILL_SETTINGS = (
    *("labels", "template", "multi_label", "threshold", "text_column", "tree"),
    *("shortlist_model", "long_text", "max_length", "encoding"),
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
    # With --adapt, the part of that which comes before the scoring.
    learning_seconds: float = 0.0
    output_bytes: int = 0
    suggestions: tuple[str, ...] = ()


def estimate(settings: ScoreSettings, scorer: Scorer, run: PlannedRun, old: OldOutput | None) -> Estimate:
    plan = run.plan
    whole_rows = sum(unit.rows * run.row_sizes[unit.file].label_share for unit in plan.work)
    result = Estimate(documents=plan.remaining, pairs=round(whole_rows * scorer.scored_per_text))
    for problem in plan.bad_files.values():
        log.warning("%s", problem)
    if not plan.work:
        return result
    texts, drawn = sample_of(run)
    if not len(texts):
        return result
    usable_share = len(texts) / drawn

    timing = time_scorer(scorer, texts)
    rate = timing.documents_per_second / usable_share
    if scorer.model.kind.cost_grows_with_labels:
        rate *= plan.remaining / whole_rows
    if not settings.adapt and scorer.classifier("cpu").reads_only_english:
        _warn_of_languages(run, texts)
    if settings.device == "cuda" and timing.device != "cuda":
        log.warning("This estimate is for this machine's CPU, not for GPUs. For theirs, run it on a GPU node.")
    savings = Savings() if settings.candidates_column else estimate_savings(scorer, run, settings.output, old)
    result = replace(
        result,
        pairs=result.pairs - savings.pairs,
        reused_pairs=savings.pairs,
        sampled=timing.documents,
        device=timing.device,
        documents_per_second=rate,
        expected_seconds=(plan.remaining - savings.documents) / rate,
        output_bytes=int(plan.remaining * _bytes_per_document(settings.layout, scorer, run, timing.scores)),
    )
    is_long = result.expected_seconds > LONG_RUN_SECONDS
    return replace(result, suggestions=_suggest(settings, scorer)) if is_long else result


def _warn_of_languages(run: PlannedRun, texts: pa.Array) -> None:
    if warning := language_warning(run.plan.manifest, estimate_languages(texts)):
        log.warning("%s", warning)


def sample_of(run: PlannedRun) -> tuple[pa.Array, int]:
    """The usable texts among some rows from near the start of a few files, and how many rows those were."""
    files = list(run.files.values())[:: -(-len(run.files) // SAMPLE_FILES)]
    rows = sum(min(file.rows, SAMPLE_REACH) for file in files)
    samples = [pa.array([], pa.large_string())]
    drawn = 0
    for file in files:
        reach = min(file.rows, SAMPLE_REACH)
        count = min(reach, -(-SAMPLE_ROWS * reach // rows))
        try:
            samples.append(sample_texts([file], run.columns.text, count, seed=0, first_rows=reach))
            drawn += count
        except BadFile as problem:
            log.warning("%s", problem)
    texts = pa.concat_arrays(samples)
    return texts.take(np.random.default_rng(0).permutation(len(texts))), drawn


def _bytes_per_document(layout: str, scorer: Scorer, run: PlannedRun, sample: Scores) -> float:
    """Writes real rows with scores drawn from the sample, which is often too small to fill a part."""
    file = next(iter(run.files.values()))
    _, table = next(read_batches(file, run.columns.needed, 0, min(file.rows, 512)))
    generator = np.random.default_rng(0)
    labels = len(scorer.catalog)
    width = scorer.scored_per_text
    values = generator.choice(sample.values.ravel(), (len(table), width))
    values = (np.nan_to_num(values) * generator.uniform(0.9, 1, values.shape)).astype(np.float32)
    positions = np.stack([generator.choice(labels, width, replace=False) for _ in values]) if width < labels else None
    scores = Scores(scorer.catalog, values, np.zeros(len(table), np.int8), positions)
    carried = run.columns.documents(table, file, 0).select(run.columns.carried.names)
    sink = pa.BufferOutputStream()
    pq.write_table(output_rows(carried, decide_chunk(scorer.decider, scores, layout)).table, sink)
    return sink.tell() / len(table)


def _suggest(settings: ScoreSettings, scorer: Scorer) -> tuple[str, ...]:
    kind = scorer.model.kind
    given = {name: value for name, value in settings if name in settings.model_fields_set}
    if not isinstance(given["labels"], str | os.PathLike):
        given["labels"] = ",".join(scorer.catalog.ids) + ","
    inputs = [each if isinstance(each, str) else "INPUT" for each in settings.inputs]
    commands: list[str] = []
    if settings.adapt:
        return ()
    shortlist = settings.shortlist
    scores_every_label = not (scorer.shortlist or scorer.catalog.tree or settings.candidates_column)
    if kind.cost_grows_with_labels and scores_every_label and len(scorer.catalog) > 2 * SUGGESTED_SHORTLIST:
        shortlist = SUGGESTED_SHORTLIST
        flags = {name: value for name, value in given.items() if name not in ("inputs", "dry_run")}
        commands.append(_command("score", inputs, flags | {"shortlist": shortlist}))
    if kind.cost_grows_with_labels:
        flags = {name: value for name, value in given.items() if name not in ("inputs", "dry_run")}
        commands.append(_command("score", inputs, flags | {"adapt": True}))
    if kind.faster_kind:
        flags = {name: given[name] for name in _DISTILL_SETTINGS if name in given}
        flags |= {"teacher": given.get("model"), "shortlist": shortlist, "output": "student"}
        flags["student"] = kind.faster_kind if kind_named(kind.faster_kind).is_fitted_to_dual else None
        commands.append(_command("distill", inputs, flags))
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
