"""Labelled data, and a model's answers on it from the scorer that production uses."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.inputs.labelled import LabelledData, LabelledOptions
from pipeline.messages import counted
from pipeline.models.model import Model
from pipeline.models.scorer import Scorer
from pipeline.progress import Progress
from pipeline.results import Result
from pipeline.runners.session import ray_session
from pipeline.settings.evaluation import MeasuringSettings
from tars_model import Catalog, InputError, Scores, Status
from tars_model.checkpoints.trained_texts import hash_text, read_trained_texts
from tars_model.decisions.candidates import best_per_task, scores_needed
from tars_model.decisions.metrics import Metrics, measure_in
from tars_model.decisions.tags import Tags

SHORTLIST_SIZES = (1, 2, 3, 5, 10, 20, 50)
PASSES_BETWEEN_UPDATES = 2000
MOST_GROUPS = 250
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class EvaluateResult(Metrics, Result):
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


class EvaluationSet:
    """The data is read once, so that every model is measured on the same rows."""

    def __init__(self, settings: MeasuringSettings, by: str | None = None) -> None:
        self.settings = settings
        self.catalog = settings.catalog(without=settings.none_label)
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
        self.data = LabelledData(settings.data, self.catalog, "test", options)
        texts, labels = zip(*self.data, strict=True)
        self.texts = pa.concat_arrays(texts)
        self.true = list(chain.from_iterable(labels))
        self.data.report()
        self.rows_by_group: dict[str, list[int]] = {}
        for row, group in enumerate(self.data.groups):
            self.rows_by_group.setdefault(group, []).append(row)
        if len(self.rows_by_group) > MOST_GROUPS:
            raise InputError(
                f"The column {by!r} of {self.data.name} has {len(self.rows_by_group):,} different values, over the "
                f"limit of {MOST_GROUPS}. Give --by a column that sorts the rows into a few groups."
            )

    def scorer(self, model: str, with_scores: bool = False, catalog: Catalog | None = None) -> Scorer:
        """`with_scores` keeps the scores that a threshold could decide on, and not only the best."""
        multi_label = self.data.multi_label
        top_k = scores_needed(self.catalog, multi_label) if with_scores else 1
        options = self.settings.scorer_options(model, top_k)
        return Scorer.resolve(
            replace(options, rule=replace(options.rule, multi_label=multi_label)), catalog or self.catalog
        )

    @cached_property
    def _hashes(self) -> list[str]:
        return [hash_text(text) for text in self.texts.to_pylist()]

    def count_trained_on(self, scorer: Scorer) -> int:
        """It warns of any."""
        checkpoint = scorer.model.checkpoint
        trained = read_trained_texts(checkpoint.folder)
        count = sum(digest in trained for digest in self._hashes) if trained else 0
        if count:
            log.warning(
                "%s of the %s of %s %s in the training data of %s, so its figures are too good. "
                "Use rows that it has not seen.",
                f"{count:,}",
                counted(len(self.texts), "row"),
                self.data.name,
                "was" if count == 1 else "were",
                checkpoint.name,
            )
        return count

    def answers_without(self, scorer: Scorer, ids: Sequence[str]) -> pa.Table:
        """As `answers`, from a model that is never asked about these labels."""
        if set(scorer.catalog.roots).difference(ids):
            return self.answers(replace(scorer, catalog=scorer.catalog.without(ids)))
        values = np.full((len(self.texts), len(ids)), np.nan, np.float32)
        return scorer.decider.decide(Scores(scorer.catalog, values, np.full(len(values), Status.FAILED, np.int8)))

    def answers(self, scorer: Scorer, whole: bool = False) -> pa.Table:
        """The columns of a scoring run, in the order of the data. `whole` keeps every score of every task."""
        log.info("Scoring %s with %s.", counted(len(self.texts), "document"), scorer.model.checkpoint.name)
        on_ray = not self.settings.placement.is_local(is_small=True)
        tables = []
        with Progress("documents", len(self.texts)) as progress:
            began = time.monotonic()
            for table in self._on_pool(scorer) if on_ray else self._here(scorer):
                kept = table if whole else best_per_task(table, scorer.decider)
                tables.append(kept.select(["row", "labels", "scores", "status"]))
                progress.advance(len(table), time.monotonic() - began)
        return pa.concat_tables(tables).sort_by("row")

    def evaluate(self, scorer: Scorer, answers: pa.Table | None = None) -> EvaluateResult:
        """`answers` spares the scoring, where the caller has them."""
        trained_on = self.count_trained_on(scorer)
        chosen = Tags.of_documents(answers or self.answers(scorer), scorer.decider).label_lists()
        result = EvaluateResult(
            **vars(measure_in(self.catalog, self.true, chosen)),
            multi_label=self.data.multi_label,
            skipped=self.data.skipped.total(),
            model=scorer.model.record.model_dump(exclude_none=True),
            trained_on=trained_on,
            by={
                group: measure_in(self.catalog, [self.true[row] for row in rows], [chosen[row] for row in rows])
                for group, rows in sorted(self.rows_by_group.items())
            },
        )
        if not (scorer.picker and scorer.shortlist) or self.catalog.tree:
            return result
        sizes = sorted({scorer.shortlist, *(size for size in SHORTLIST_SIZES if size < len(self.catalog))})
        ranks = self._shortlist_ranks(scorer, scorer.picker, sizes[-1])
        recalls = {size: float(np.mean(ranks < size)) if len(ranks) else 1.0 for size in sizes}
        return replace(result, shortlist_recall=recalls[scorer.shortlist], shortlist_recall_by_size=recalls)

    def page(self, scorer: Scorer, answers: pa.Table) -> str:
        from pipeline.reports.page import describe_scoring, render_evaluation

        facts = describe_scoring(scorer.model.record, scorer.decider, scorer.template) | {"Data": self.data.name}
        if scorer.picker and scorer.shortlist:
            facts["Shortlist"] = f"{counted(scorer.shortlist, 'label')}, picked by {scorer.picker.record}"
        notices = [f"Skipped {self.data.skipped_rows}."] if self.data.skipped else []
        if trained_on := self.count_trained_on(scorer):
            notices.append(f"The model was trained on {trained_on:,} of these rows, so its figures are too good.")
        title = f"Evaluation of {scorer.model.checkpoint.name}"
        return render_evaluation(title, facts, notices, scorer.decider, answers, self.texts, self.true)

    def _shortlist_ranks(self, scorer: Scorer, model: Model, deepest: int) -> np.ndarray:
        """For each true label, how many labels of its task the picker puts before it, up to `deepest`."""
        top_k = deepest if len(self.catalog.tasks) == 1 else len(self.catalog)
        picker = replace(scorer.with_model(model), rule=replace(scorer.rule, multi_label=False, top_k=top_k))
        ranks = []
        tasks = self.catalog.task_numbers
        for scores, true in zip(self.answers(picker, whole=True)["scores"].to_pylist(), self.true, strict=True):
            ranked = [self.catalog.positions[score["label"]] for score in scores]
            ranks += [[*(x for x in ranked if tasks[x] == tasks[label]), label].index(label) for label in true]
        return np.array(ranks)

    def _here(self, scorer: Scorer) -> Iterator[pa.Table]:
        tagger = scorer.load()
        if tagger.classifier.runtime.device == "cpu":
            tagger.classifier.chunk_rows = max(1, PASSES_BETWEEN_UPDATES // scorer.passes_per_text)
        return (chunk.results.append_column("row", [chunk.text_rows]) for chunk in tagger.tag(self.texts))

    def _on_pool(self, scorer: Scorer) -> Iterator[pa.Table]:
        with ray_session():
            import ray.data

            from pipeline.runners.datasets import without_progress_bars
            from pipeline.runners.scoring.tagging import tag_dataset

            dataset = without_progress_bars(
                ray.data.from_blocks([pa.table({"row": np.arange(len(self.texts)), "text": self.texts})])
            )
            tagged = tag_dataset(dataset, scorer, ["text"], self.settings.workers, len(self.texts))
            yield from filter(len, tagged.iter_batches(batch_size=None, batch_format="pyarrow"))
