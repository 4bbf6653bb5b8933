"""A model's scores on some texts, as answers for a student to learn from."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pipeline.models.scorer import Scorer
from pipeline.runners.placement import Placement
from pipeline.runners.scoring.in_memory import tag_texts
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.state import Answer
from tars_model.catalog.tree import Tree
from tars_model.training.examples import Example

KEPT_SCORES = 20


def text_table(texts: Sequence[str]) -> pa.Table:
    """Return the texts as a table with the column `text`."""
    return pa.table({"text": pa.array(texts, pa.large_string())})


def keeping_scores(scorer: Scorer) -> Scorer:
    """Return the scorer with a rule that keeps enough scores to learn from."""
    # With several tasks, the best scores could all be of one.
    top_k = KEPT_SCORES if len(scorer.catalog.tasks) == 1 else scorer.scored_per_text
    return replace(scorer, rule=replace(scorer.rule, top_k=top_k))


def tag_on_driver(scorer: Scorer, texts: Sequence[str]) -> pa.Table:
    """Return the columns of a scoring run for the texts, from this process."""
    pieces = tag_texts(keeping_scores(scorer.on_driver), text_table(texts), Placement("local", None))
    return pa.concat_tables(pieces).drop_columns("row")


def answers_in(results: pa.Table, texts: Sequence[str], scorer: Scorer) -> list[Answer]:
    """Return an answer for each text that the scorer's results have scores for."""
    catalog = scorer.catalog
    answers = []
    for row, result in enumerate(results.select(["labels", "scores"]).to_pylist()):
        chosen = [catalog.positions[id_] for id_ in result["labels"]]
        if result["scores"]:
            labels = np.array([catalog.positions[score["label"]] for score in result["scores"]])
            targets = np.array([score["score"] for score in result["scores"]])
            scores = dict(zip(labels.tolist(), targets.tolist(), strict=True))
            for task in np.unique(catalog.task_numbers[labels]):
                own = catalog.task_numbers[labels] == task
                targets[own] = _targets(scorer, labels[own], targets[own])
            kept = targets >= Recipe.smallest_target
            example = Example(row, 0, texts[row], labels[kept].tolist(), targets[kept].tolist())
            answers.append(Answer(example, chosen, scores))
    return answers


def certain_answer(row: int, text: str, labels: list[int], offered: Iterable[int]) -> Answer:
    """Return an answer that gives each of the labels a probability of 1, and the others that were offered 0."""
    scores = {label: float(label in labels) for label in offered}
    return Answer(Example(row, 0, text, labels, [1.0] * len(labels)), labels, scores)


def over_all_nodes(answer: Answer, tree: Tree) -> Answer:
    """Turn an answer about a tree's leaves into one about its nodes, where each has the sum of its leaves' targets."""
    targets: dict[int, float] = {}
    for leaf, target in zip(tree.leaves[answer.example.labels].tolist(), answer.example.targets, strict=True):
        targets |= {node: min(1, targets.get(node, 0) + target) for node in reversed(tree.paths[leaf])}
    example = answer.example._replace(labels=list(targets), targets=list(targets.values()))
    scores = {int(tree.leaves[leaf]): score for leaf, score in answer.scores.items()}
    return Answer(example, tree.with_ancestors(tree.leaves[answer.chosen].tolist()), scores)


def _targets(scorer: Scorer, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return one task's scores as targets. Where one label holds, its probability is its share of the odds.

    Raw scores may be all low or all high. They are kept only where a threshold, or a lone label, makes them matter.
    """
    best = scorer.catalog.labels[labels[0]]
    is_alone = len(scorer.catalog.tasks[best.task]) == 1
    if scorer.decider.is_multi[labels[0]] or scorer.rule.threshold or best.threshold or is_alone:
        return scores
    scores = scores.clip(1e-9, 1 - 1e-7)
    odds = scores / (1 - scores)
    return odds / odds.sum()
