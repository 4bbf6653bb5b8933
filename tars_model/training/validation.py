"""Scores held-out examples with the decision rule of production. Workers share the rows, and none is dropped."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from tars_model.decisions import Decider, DecisionRule
from tars_model.metrics import in_labelled_tasks, measure
from tars_model.scores import Scores, sigmoid
from tars_model.training.examples import Example
from tars_model.training.objective import Objective, rank_and_workers

CHUNK_CELLS = 1 << 16


@dataclass
class _Seen:
    true: list[list[int]] = field(default_factory=list)
    predicted: list[list[int]] = field(default_factory=list)
    loss: float = 0.0


@torch.no_grad()
def validate(objective: Objective, batches: Iterable[Sequence[Example]]) -> dict[str, float]:
    """Means over the datasets. `score` is accuracy, or micro F1 for multi-label data; `loss` is per pair."""
    rank, workers = rank_and_workers()
    space = objective.space
    objective.eval()
    seen = [_Seen() for _ in space.catalogs]
    scorers = [objective.scorer(dataset) for dataset in range(len(seen))]
    for batch in batches:
        for dataset, catalog in enumerate(space.catalogs):
            decider = Decider(catalog, DecisionRule(multi_label=space.multi_label[dataset], top_k=1))
            mine = [example for example in batch[rank::workers] if example.dataset == dataset]
            size = max(1, CHUNK_CELLS // len(catalog))
            for examples in (mine[start : start + size] for start in range(0, len(mine), size)):
                logits = scorers[dataset]([example.text for example in examples]).cpu()
                targets = torch.zeros_like(logits)
                for row, example in enumerate(examples):
                    targets[row, example.labels] = 1
                loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets)
                values = np.nan_to_num(sigmoid(logits.numpy()))
                chosen = decider.decide(Scores(catalog, values, np.zeros(len(examples), np.int8)))["labels"]
                seen[dataset].loss += loss.item() * len(examples)
                seen[dataset].true += [example.labels for example in examples]
                predicted = [[catalog.positions[id_] for id_ in ids] for ids in chosen.to_pylist()]
                seen[dataset].predicted += in_labelled_tasks(catalog, [e.labels for e in examples], predicted)

    everyone: list[Any] = [seen] * workers
    if workers > 1:
        dist.all_gather_object(everyone, seen)
    figures, rows = [], 0
    for dataset, shares in enumerate(zip(*everyone, strict=True)):
        if true := [labels for share in shares for labels in share.true]:
            metrics = measure(true, [row for share in shares for row in share.predicted], space.catalogs[dataset].ids)
            score = metrics.micro_f1 if space.multi_label[dataset] else metrics.accuracy
            loss_sum = sum(share.loss for share in shares)
            figures.append([score, loss_sum / len(true), metrics.accuracy, metrics.micro_f1, metrics.macro_f1])
            rows += len(true)
    names = ["score", "loss", "accuracy", "micro_f1", "macro_f1"]
    return dict(zip(names, np.mean(figures, axis=0).tolist(), strict=True)) | {"documents": rows}
