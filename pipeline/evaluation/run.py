"""`tars evaluate`: a model's decisions on labelled data, made by the scorer that production uses."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.cluster.session import has_cluster, ray_session
from pipeline.labelled.rows import LabelledData
from pipeline.progress import Progress, counted
from pipeline.scoring.scorer import Scorer
from pipeline.settings.evaluation import EvaluateSettings, MeasuringSettings
from pipeline.settings.shared import ScorerSettings
from pipeline.storage.copies import load_catalog
from tars_model import DecisionRule
from tars_model.decisions import Decider
from tars_model.metrics import Metrics, in_labelled_tasks, measure

SHORTLIST_SIZES = (1, 2, 3, 5, 10, 20, 50)
PAIRS_BETWEEN_UPDATES = 2000
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class EvaluateResult(Metrics):
    multi_label: bool
    skipped: int
    model: dict[str, Any]
    # The share of true labels that the shortlist holds: what the pair model behind it can reach at best.
    shortlist_recall: float | None = None
    shortlist_recall_by_size: dict[int, float] = field(default_factory=dict)


class Exam:
    """Labelled data, read once, so that every model is measured on the same rows."""

    def __init__(self, settings: MeasuringSettings) -> None:
        self.settings, self.catalog = settings, load_catalog(settings.labels)
        self.data = LabelledData(
            settings.data,
            self.catalog,
            settings.text_column,
            settings.label_column,
            settings.stated_multi_label,
            "test",
            settings.limit,
        )
        texts, labels = zip(*self.data, strict=True)
        self.texts, self.true = pa.concat_arrays(texts), list(chain.from_iterable(labels))
        self.data.report()

    def scorer(self, model: str) -> Scorer:
        own: dict[str, Any] = {"model": model, "multi_label": self.data.multi_label, "top_k": 1}
        return Scorer.resolve(ScorerSettings(**self.settings.subset(ScorerSettings) | own), self.catalog)

    def sit(self, scorer: Scorer) -> EvaluateResult:
        log.info("Evaluating %s on %s.", scorer.model.checkpoint.name, counted(len(self.texts), "document"))
        predicted = in_labelled_tasks(self.catalog, self.true, self._positions(scorer, "labels"))
        result = EvaluateResult(
            **vars(measure(self.true, predicted, self.catalog.ids)),
            multi_label=self.data.multi_label,
            skipped=self.data.skipped.total(),
            model=scorer.model.record.model_dump(exclude_none=True),
        )
        if not (scorer.picker and scorer.shortlist):
            return result
        sizes = sorted({scorer.shortlist, *(size for size in SHORTLIST_SIZES if size < len(self.catalog))})
        picker = replace(
            scorer,
            model=scorer.picker,
            picker=None,
            shortlist=None,
            template=scorer.picker.checkpoint.card.template,
            rule=DecisionRule(top_k=sizes[-1] if len(self.catalog.tasks) == 1 else len(self.catalog)),
        )
        tasks = [label.task for label in self.catalog]
        ranks = np.array(
            [
                [*(rival for rival in row if tasks[rival] == tasks[label]), label].index(label)
                for row, true in zip(self._positions(picker, "scores"), self.true, strict=True)
                for label in true
            ]
        )
        recalls = {size: float(np.mean(ranks < size)) if len(ranks) else 1.0 for size in sizes}
        return replace(result, shortlist_recall=recalls[scorer.shortlist], shortlist_recall_by_size=recalls)

    def _positions(self, scorer: Scorer, column: str) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.true]
        on_ray = has_cluster() or self.settings.workers is not None
        with Progress("documents", len(found)) as progress:
            began = time.monotonic()
            for table in self._on_pool(scorer) if on_ray else self._here(scorer):
                for row, items in zip(table["row"].to_pylist(), table[column].to_pylist(), strict=True):
                    found[row] = [
                        self.catalog.positions[item["label"] if column == "scores" else item] for item in items
                    ]
                progress.advance(len(table), time.monotonic() - began)
        return found

    def _here(self, scorer: Scorer) -> Iterator[pa.Table]:
        classifier, decider = scorer.load(), Decider(self.catalog, scorer.rule)
        encoded, start = classifier.encode_catalog(self.catalog, scorer.template), 0
        if scorer.model.checkpoint.card.kind == "pair" and classifier.runtime.device == "cpu":
            classifier.chunk_rows = max(1, PAIRS_BETWEEN_UPDATES // scorer.scored_per_text)
        for scores in classifier.stream(self.texts, encoded):
            yield decider.decide(scores).append_column("row", [np.arange(start, start + len(scores))])
            start += len(scores)

    def _on_pool(self, scorer: Scorer) -> Iterator[pa.Table]:
        with ray_session():
            import ray.data

            from pipeline.cluster.datasets import quieten
            from pipeline.scoring.tagging import tag_dataset

            dataset = quieten(ray.data.from_blocks([pa.table({"row": np.arange(len(self.texts)), "text": self.texts})]))
            tagged = tag_dataset(dataset, scorer, ["text"], self.settings.workers, len(self.texts))
            yield from filter(len, tagged.iter_batches(batch_size=None, batch_format="pyarrow"))


def run_evaluation(settings: EvaluateSettings) -> EvaluateResult:
    exam = Exam(settings)
    return exam.sit(exam.scorer(settings.model))
