"""Measure models on labelled rows, with the scorer that production uses and in memory that does not grow."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.inputs.labelled import LabelledData, LabelledOptions
from pipeline.messages import METRIC_NAMES, counted
from pipeline.models.languages import TEXTS_TO_CHOOSE_MODEL, with_default_model
from pipeline.models.scorer import Scorer
from pipeline.progress import Progress
from pipeline.results import Result
from pipeline.runners.scoring.in_memory import tag_texts
from pipeline.runners.session import ray_session
from pipeline.settings.evaluation import MeasuringSettings
from tars_model import Catalog, InputError, Scores, Status
from tars_model.checkpoints.trained_texts import hash_text, read_trained_texts
from tars_model.decisions.candidates import best_per_task, scores_needed
from tars_model.decisions.chance import BUCKETS, Interval, intervals
from tars_model.decisions.decider import Decider
from tars_model.decisions.metrics import MetricCounts, Metrics, usual_metric
from tars_model.decisions.tags import Tags

SHORTLIST_SIZES = (1, 2, 3, 5, 10, 20, 50)
MOST_GROUPS = 250
# The model is loaded for each batch, so a batch is large. It ends at whichever limit it reaches first.
BATCH_ROWS = 30_000
BATCH_BYTES = 32 << 20
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class EvaluateResult(Metrics, Result):
    """A model's figures on labelled rows."""

    # Each overall figure again, with its 95% interval.
    intervals: dict[str, Interval]
    # Whether every task may give a document several labels.
    multi_label: bool
    skipped: int
    model: dict[str, Any]
    # How many of the rows have a text that the model was trained on.
    trained_on: int
    # The share of true labels that the shortlist holds: what the pair model behind it can reach at best.
    shortlist_recall: float | None = None
    shortlist_recall_by_size: dict[int, float] = field(default_factory=dict)
    report: str | None = None
    # With --by, the figures for each value of that column.
    by: dict[str, Metrics] = field(default_factory=dict)


class Evaluation(NamedTuple):
    """A model's figures, the counts that they came from, and its HTML page, which is empty unless it was asked for."""

    result: EvaluateResult
    counts: MetricCounts
    page: str


class Batch(NamedTuple):
    """Some consecutive rows: their texts, the catalog positions of their labels, and any values of `--by`."""

    texts: pa.Array
    true: list[list[int]]
    groups: list[str]


class EvaluationSet:
    """Labelled rows that are checked once, and then read again for each model."""

    def __init__(self, settings: MeasuringSettings, catalog: Catalog, by: str | None = None) -> None:
        self.settings = settings
        self.catalog = catalog
        options = LabelledOptions(
            text_columns=settings.text_column,
            label_column=settings.label_column,
            multi_label=settings.stated_multi_label,
            none_labels=settings.none_label,
            empty_is_none=True,
            limit=settings.limit,
            encoding=settings.encoding,
            group_column=by,
        )
        self.data = LabelledData(settings.data, catalog, "test", options)
        self.rows = 0
        # Evenly spaced texts, whose languages choose the default model.
        self.sample: list[str] = []
        stored_rows = sum(column.file.rows for column in self.data.label_columns)
        step = max(1, min(stored_rows, settings.limit or stored_rows) // TEXTS_TO_CHOOSE_MODEL)
        groups: set[str] = set()
        for batch in self._batches():
            self.rows += len(batch.true)
            self.sample += batch.texts[::step].to_pylist()
            groups.update(batch.groups)
            if len(groups) > MOST_GROUPS:
                raise InputError(
                    f"The column {by!r} of {self.data.name} has more different values than the limit of {MOST_GROUPS}. "
                    "Give --by a column that sorts the rows into a few groups."
                )
        self.data.report()

    def scorer(self, model: str, with_scores: bool = False, fits_thresholds: bool = False) -> Scorer:
        """Resolve a model. `with_scores` keeps the scores that a threshold could decide on, and not only the best."""
        multi_label = self.data.multi_label
        options = self.settings.scorer_options(model, scores_needed(self.catalog, multi_label) if with_scores else 1)
        options = replace(options, rule=replace(options.rule, multi_label=multi_label))
        return Scorer.resolve(with_default_model(options, self.catalog, self.sample, fits_thresholds), self.catalog)

    def count_trained_on(self, scorer: Scorer) -> int:
        """Count the rows whose text the model was trained on, and warn if there are any."""
        checkpoint = scorer.model.checkpoint
        if not (trained := read_trained_texts(checkpoint.folder)):
            return 0
        count = sum(hash_text(text) in trained for batch in self._batches() for text in batch.texts.to_pylist())
        if count:
            log.warning(
                "%s of the %s of %s %s in the training data of %s, so its figures are too good. "
                "Use rows that it has not seen.",
                f"{count:,}",
                counted(self.rows, "row"),
                self.data.name,
                "was" if count == 1 else "were",
                checkpoint.name,
            )
        return count

    def answers(
        self, scorer: Scorer, left_out: Sequence[str] = (), whole: bool = False
    ) -> Iterator[tuple[Batch, pa.Table]]:
        """Yield each batch with the model's results for it.

        The model is never asked about the ids in `left_out`. `whole` keeps every score of every task.
        """
        if set(left_out).issuperset(scorer.catalog.roots):
            for batch in self._batches():
                values = np.full((len(batch.true), len(scorer.catalog)), np.nan, np.float32)
                status = np.full(len(values), Status.FAILED, np.int8)
                yield batch, scorer.decider.decide(Scores(scorer.catalog, values, status))
            return
        scorer = replace(scorer, catalog=scorer.catalog.without(left_out))
        placement = self.settings.placement
        log.info("Scoring %s with %s.", counted(self.rows, "document"), scorer.model.checkpoint.name)
        session = nullcontext() if placement.is_local(is_small=True) else ray_session()
        with session, Progress("documents", self.rows) as progress:
            for batch in self._batches():
                pieces = []
                for piece in tag_texts(scorer, pa.table({"text": batch.texts}), placement):
                    pieces.append(piece if whole else best_per_task(piece, scorer.decider))
                    progress.advance(len(piece))
                yield batch, pa.concat_tables(pieces).sort_by("row")

    def evaluate(self, scorer: Scorer, with_page: bool = False, left_out: Sequence[str] = ()) -> Evaluation:
        """Measure a model on the rows."""
        # The model may be asked without the tree, but it is judged by the whole catalog.
        decider = Decider(self.catalog, scorer.rule)
        page = None
        if with_page:
            from pipeline.reports.page import EvaluationPage, describe_scoring  # it imports matplotlib

            page = EvaluationPage(decider)
        counts = MetricCounts(self.catalog, self.data.multi_label, BUCKETS)
        by_group = defaultdict[str, MetricCounts](lambda: MetricCounts(self.catalog, self.data.multi_label))
        for batch, results in self.answers(scorer, left_out):
            tags = Tags.of_documents(results, decider)
            chosen = tags.label_lists()
            counts.add(batch.true, chosen)
            groups = np.array(batch.groups, object)
            for group in set(batch.groups):
                rows = np.flatnonzero(groups == group)
                by_group[group].add([batch.true[row] for row in rows], [chosen[row] for row in rows])
            if page:
                page.add(tags, batch.true, batch.texts)
        recalls = self._shortlist_recalls(scorer)
        result = EvaluateResult(
            **vars(counts.metrics()),
            intervals=intervals(counts),
            multi_label=decider.multi_label,
            skipped=self.data.skipped.total(),
            model=scorer.model.record.model_dump(exclude_none=True),
            trained_on=self.count_trained_on(scorer),
            shortlist_recall=recalls.get(scorer.shortlist or 0),
            shortlist_recall_by_size=recalls,
            by={group: by_group[group].metrics() for group in sorted(by_group)},
        )
        if not page:
            return Evaluation(result, counts, "")
        facts = describe_scoring(scorer.model.record, decider, scorer.template) | {"Data": self.data.name}
        metric = usual_metric(self.catalog, self.data.multi_label)
        facts[f"95% interval of {METRIC_NAMES[metric]}"] = str(result.intervals[metric])
        if scorer.picker and scorer.shortlist:
            facts["Shortlist"] = f"{counted(scorer.shortlist, 'label')}, picked by {scorer.picker.record}"
        notices = [f"Skipped {self.data.skipped_rows}."] if self.data.skipped else []
        if result.trained_on:
            notices.append(
                f"The model was trained on {result.trained_on:,} of these rows, so its figures are too good."
            )
        return Evaluation(result, counts, page.render(f"Evaluation of {scorer.model.checkpoint.name}", facts, notices))

    def _shortlist_recalls(self, scorer: Scorer) -> dict[int, float]:
        """Return, for several sizes of shortlist, the share of true labels that it would hold."""
        if not (scorer.picker and scorer.shortlist) or self.catalog.tree:
            return {}
        sizes = sorted({scorer.shortlist, *(size for size in SHORTLIST_SIZES if size < len(self.catalog))})
        top_k = sizes[-1] if len(self.catalog.tasks) == 1 else len(self.catalog)
        rule = replace(scorer.rule, multi_label=False, top_k=top_k)
        picker = replace(scorer.with_model(scorer.picker), catalog=scorer.catalog.uncalibrated(), rule=rule)
        tasks = self.catalog.task_numbers
        # How many true labels the picker puts first in their task, how many second, and so on.
        ranks = Counter[int]()
        for batch, results in self.answers(picker, whole=True):
            for scores, true in zip(results["scores"].to_pylist(), batch.true, strict=True):
                ranked = [self.catalog.positions[score["label"]] for score in scores]
                for label in true:
                    rivals = [other for other in ranked if tasks[other] == tasks[label]]
                    ranks[rivals.index(label) if label in rivals else len(rivals)] += 1
        return {size: sum(ranks[rank] for rank in range(size)) / ranks.total() if ranks else 1.0 for size in sizes}

    def _batches(self) -> Iterator[Batch]:
        texts: list[pa.Array] = []
        true: list[list[int]] = []
        for more_texts, more_true in self.data:
            texts.append(more_texts)
            true += more_true
            if len(true) >= BATCH_ROWS or sum(each.nbytes for each in texts) >= BATCH_BYTES:
                yield Batch(pa.concat_arrays(texts), true, self.data.groups)
                texts, true, self.data.groups = [], [], []
        if true:
            yield Batch(pa.concat_arrays(texts), true, self.data.groups)
