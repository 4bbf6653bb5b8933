"""`tars score --dry-run`: times a sample in this process, and says what the run would cost."""

import logging
import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.commands.score.savings import Savings, estimate_savings
from pipeline.inputs.base import DescribedInput
from pipeline.inputs.reader import read_batches, read_texts_at
from pipeline.models.languages import estimate_languages, language_warning
from pipeline.models.scorer import Scorer
from pipeline.models.timing import time_scorer
from pipeline.output.parts import output_rows
from pipeline.output.reuse import OldOutput
from pipeline.results import Result
from pipeline.runners.scoring.work import PlannedRun
from pipeline.settings.scoring import ScoreSettings
from tars_model import Scores, Status
from tars_model.classifiers.tagger import decide_chunk
from tars_model.decisions.calibration_context import as_flags
from tars_model.tables.base import BadFile

SAMPLE_ROWS = 16_384
# Bounds on what is read for the sample: files, rows of each, and characters of each text.
SAMPLE_FILES = 32
SAMPLE_REACH = 50_000
SAMPLE_CHARACTERS = 100_000
LONG_RUN_SECONDS = 600
SUGGESTED_SHORTLIST = 5
_DISTILL_SETTINGS = (
    *("labels", "template", "multi_label", "threshold", "text_column", "tree"),
    *("shortlist_model", "long_text", "max_length", "encoding", "raw_text"),
)
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class Estimate(Result):
    """What a scoring run would cost."""

    dry_run: bool = True
    # The documents that are left to score.
    documents: int
    pairs: int
    # Pairs that stored scores spare, which `pairs` leaves out.
    reused_pairs: int = 0
    sampled: int = 0
    device: str = "cpu"
    documents_per_second: float = 0.0
    expected_seconds: float = 0.0
    # With --adapt, the part of `expected_seconds` that comes before the scoring.
    learning_seconds: float = 0.0
    output_bytes: int = 0
    suggestions: tuple[str, ...] = ()


def estimate(settings: ScoreSettings, scorer: Scorer, run: PlannedRun, old: OldOutput | None) -> Estimate:
    """Time the scorer on a sample of the planned work, and scale that up to the whole."""
    plan = run.plan
    whole_rows = sum(unit.rows * run.row_sizes[unit.file].label_share for unit in plan.work)
    result = Estimate(documents=plan.remaining, pairs=round(whole_rows * scorer.scored_per_text))
    for problem in plan.bad_files.values():
        log.warning("%s", problem)
    texts, drawn = sample_of(run)
    if not len(texts):
        return result
    usable_share = len(texts) / drawn

    timing = time_scorer(scorer, texts)
    rate = timing.documents_per_second / usable_share
    if scorer.model.kind.cost_grows_with_labels:
        rate *= plan.remaining / whole_rows
    warning = language_warning(plan.manifest, estimate_languages(texts, scorer.raw_text))
    if warning and not settings.adapt and scorer.classifier("cpu").reads_only_english:
        log.warning("%s", warning)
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
    if result.expected_seconds > LONG_RUN_SECONDS and not settings.adapt:
        return replace(result, suggestions=_suggest(settings, scorer))
    return result


def sample_of(run: PlannedRun) -> tuple[pa.Array, int]:
    """Return some usable texts of a run's work, and how many rows were drawn to find them."""
    return sample_files(list(run.files.values()), run.columns.text, SAMPLE_ROWS)


def sample_files(files: Sequence[DescribedInput], columns: Sequence[str], size: int) -> tuple[pa.Array, int]:
    """Draw about `size` rows from near the start of a few files. Return their usable texts, and the number of rows."""
    files = [file for file in files if file.rows]
    generator = np.random.default_rng(0)
    files = [files[at] for at in generator.permutation(len(files))[:SAMPLE_FILES]]
    reaches = [min(file.rows, SAMPLE_REACH) for file in files]
    samples = [pa.array([], pa.large_string())]
    drawn = 0
    for file, reach in zip(files, reaches, strict=True):
        count = min(reach, math.ceil(size * reach / sum(reaches)))
        rows = np.sort(generator.choice(reach, count, replace=False))
        try:
            for strings, status in read_texts_at(file, columns, rows):
                samples.append(pc.utf8_slice_codeunits(strings.filter(status == Status.OK), 0, SAMPLE_CHARACTERS))
            drawn += count
        except BadFile as problem:
            log.warning("%s", problem)
    texts = pa.concat_arrays(samples)
    return texts.take(generator.permutation(len(texts))), drawn


def _bytes_per_document(layout: str, scorer: Scorer, run: PlannedRun, sample: Scores) -> float:
    """Measure the size of real rows, with scores drawn from the sample, which is often too small to fill a part."""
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
    """Return commands that would do the same work faster."""
    kind = scorer.model.kind
    given = {name: value for name, value in settings if name in settings.model_fields_set - {"inputs", "dry_run"}}
    given["labels"] = settings.catalog_file or ",".join(scorer.catalog.ids) + ","
    if settings.multi_label or settings.threshold:  # an older output implies this flag, which those two refuse
        given.pop("force_label", None)
    commands = []
    shortlist = settings.shortlist
    scores_every_label = not (scorer.shortlist or scorer.catalog.tree or settings.candidates_column)
    if kind.cost_grows_with_labels and scores_every_label and len(scorer.catalog) > 2 * SUGGESTED_SHORTLIST:
        shortlist = SUGGESTED_SHORTLIST
        commands.append(("score", given | {"shortlist": shortlist}))
    if kind.cost_grows_with_labels:
        commands.append(("score", given | {"adapt": True}))
    if kind.faster_kind:
        flags = {name: given[name] for name in _DISTILL_SETTINGS if name in given}
        teacher = given.get("model") if kind.cost_grows_with_labels else scorer.model.checkpoint.name
        flags |= {"teacher": teacher, "shortlist": shortlist, "output": "student"}
        flags["student"] = "static" if kind.faster_kind == "static" else None
        commands.append(("distill", flags))
    inputs = [each if isinstance(each, str) else "INPUT" for each in settings.inputs]
    return tuple(_command(name, inputs, flags) for name, flags in commands)


def _command(name: str, inputs: list[str], flags: dict[str, object]) -> str:
    negated = {f"no_{setting}": True for setting, value in flags.items() if value is False}
    return shlex.join(["tars", name, *inputs, *as_flags(flags | negated)])
