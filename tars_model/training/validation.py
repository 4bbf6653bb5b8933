"""Score held-out examples with the decision rule of production. Workers share the rows, and none is dropped."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import torch.distributed as dist

from tars_model.decisions.candidates import best_per_task, scores_needed
from tars_model.decisions.decider import RESULT_SCHEMA, Decider
from tars_model.decisions.metrics import ERROR, MEAN_TASK_SCORE, measure_in, usual_metric
from tars_model.decisions.rule import DecisionRule
from tars_model.decisions.scores import Scores, sigmoid
from tars_model.networks.attention import without_cudnn_attention
from tars_model.training.examples import Example, LabelSpace
from tars_model.training.objective import Objective, rank_and_workers

CHUNK_CELLS = 1 << 16
# Only so many rows keep their scores and the start of their text, which a report needs.
DETAILED_ROWS = 2000
KEPT_CHARACTERS = 1000
_RESULTS = ["labels", "scores", "status"]
ANSWER_SCHEMA = pa.schema(
    [("dataset", pa.int32()), ("text", pa.string()), ("true", pa.list_(pa.int32())), ("loss", pa.float32())]
    + [RESULT_SCHEMA.field(name) for name in _RESULTS]
)


@torch.no_grad()
@without_cudnn_attention()
def answer(objective: Objective, batches: Iterable[Sequence[Example]], force_label: bool = False) -> pa.Table:
    """Return a row of ANSWER_SCHEMA for each example, decided as scoring would. Every worker gets all rows."""
    rank, workers = rank_and_workers()
    space = objective.space
    tables = [ANSWER_SCHEMA.empty_table()]
    objective.eval()
    scorers = [objective.scorer(dataset) for dataset in range(len(space.catalogs))]
    deciders = [_decider(objective, dataset, force_label) for dataset in range(len(space.catalogs))]
    seen = [0] * len(scorers)
    for batch in batches:
        for dataset, decider in enumerate(deciders):
            mine = [example for example in batch[rank::workers] if example.dataset == dataset]
            size = max(1, CHUNK_CELLS // len(decider.catalog))
            for examples in (mine[start : start + size] for start in range(0, len(mine), size)):
                table = _answers(examples, scorers[dataset]([e.text for e in examples]).cpu(), decider)
                detailed = max(0, DETAILED_ROWS // workers - seen[dataset])
                seen[dataset] += len(table)
                tables += [table.slice(0, detailed), _without_details(table.slice(detailed))]
    everyone: list[Any] = [pa.concat_tables(tables)] * workers
    if workers > 1:
        dist.all_gather_object(everyone, everyone[0])
    return pa.concat_tables(everyone)


def _decider(objective: Objective, dataset: int, force_label: bool) -> Decider:
    space = objective.space
    catalog = space.catalogs[dataset]
    rule = DecisionRule(
        multi_label=space.multi_label[dataset], top_k=scores_needed(catalog, space.multi_label[dataset])
    )
    if force_label:
        return Decider(catalog, rule)
    # A student's thresholds belong to its head, which training leaves behind.
    return Decider(catalog, rule.for_model(replace(objective.card(), head=None), catalog, space.template))


def _answers(examples: Sequence[Example], logits: torch.Tensor, decider: Decider) -> pa.Table:
    targets = torch.zeros_like(logits)
    for row, example in enumerate(examples):
        targets[row, example.labels] = 1
    losses = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(1)
    values = np.nan_to_num(sigmoid(logits.numpy()))
    results = best_per_task(decider.decide(Scores(decider.catalog, values, np.zeros(len(examples), np.int8))), decider)
    own = zip(*((e.dataset, e.text[:KEPT_CHARACTERS], e.labels) for e in examples), strict=True)
    return pa.table([*map(list, own), losses.numpy(), *results.select(_RESULTS).columns], schema=ANSWER_SCHEMA)


def _without_details(answers: pa.Table) -> pa.Table:
    columns = [
        pa.nulls(len(answers), f.type) if f.name in ("text", "scores") else answers[f.name] for f in ANSWER_SCHEMA
    ]
    return pa.table(columns, schema=ANSWER_SCHEMA)


def summarise(answers: pa.Table, space: LabelSpace) -> dict[str, float]:
    """Return the figures, averaged over the datasets.

    `score` is the figure that suits the tasks' types, from 0 to 1, and `loss` is for one pair.
    """
    figures = defaultdict[str, list[float]](list)
    for dataset, (catalog, multi_label) in enumerate(zip(space.catalogs, space.multi_label, strict=True)):
        if len(own := answers.filter(pc.field("dataset") == dataset)):
            predicted = [[catalog.positions[id_] for id_ in ids] for ids in own["labels"].to_pylist()]
            metrics = vars(measure_in(catalog, own["true"].to_pylist(), predicted, multi_label=multi_label))
            figures["score"].append(metrics[MEAN_TASK_SCORE if catalog.scales else usual_metric(catalog, multi_label)])
            figures["loss"].append(pc.mean(own["loss"]).as_py())
            for name in ("accuracy", "micro_f1", "macro_f1", ERROR):
                if metrics[name] is not None:
                    figures[name].append(metrics[name])
    return {name: float(np.mean(values)) for name, values in figures.items()} | {"documents": len(answers)}
