"""What a student does with the corpus, for a person to judge. None of it is stored, since it quotes texts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from pipeline.commands.adapt.answers import keeping_scores
from pipeline.commands.adapt.embedder import Embedder
from pipeline.models.scorer import Scorer
from tars_model import Catalog
from tars_model.adapt.leftovers import Leftover, largest_leftovers
from tars_model.vectors import TextVectors

FEWEST_DOCUMENTS = 1000
DOCUMENTS_PER_LABEL = 15
TYPICAL_TEXTS = 3
TYPICAL_CHARACTERS = 200
# A call is close where the runner-up scores this share of the winner. Two labels are confused where so many of their
# texts are close calls between them.
CLOSE_SHARE = 0.5
CONFUSED_SHARE = 0.2
FEWEST_CLOSE_CALLS = 3


@dataclass(frozen=True, kw_only=True)
class Findings:
    """Findings show a person whether the student has understood each label."""

    # The share of the documents that get each label, the commonest first.
    shares: dict[str, float]
    typical_texts: dict[str, list[str]]
    # Pairs of labels that it cannot tell apart, the worst first.
    confused: list[tuple[str, str]]
    # The share of the documents that get no label, or only a catch-all, and the largest groups among them.
    no_label: float
    no_label_groups: list[Leftover]


def examine(student: Scorer, documents: Sequence[str], embedder: Embedder) -> Findings:
    """Tag some random documents. A text that the corpus repeats counts in the shares as often as it occurs."""
    counts = Counter(documents[: max(FEWEST_DOCUMENTS, DOCUMENTS_PER_LABEL * len(student.catalog.roots))])
    tagger = keeping_scores(student).load_on_driver()
    vectors = None
    if tagger.classifier.vector_maker:  # most were embedded for learning
        vectors = TextVectors(embedder.embed(student.model.checkpoint, list(counts)), np.zeros(len(counts), bool))
    rows = [row for chunk in tagger.tag(list(counts), vectors=vectors) for row in chunk.results.to_pylist()]
    scored: dict[str, list[tuple[float, str]]] = {id_: [] for id_ in student.catalog.ids}
    for row, text in zip(rows, counts, strict=True):
        for score in row["scores"]:
            if score["label"] in row["labels"]:
                scored[score["label"]].append((score["score"], text))
    if student.catalog.tree and not student.decider.multi_label:
        scored = _by_root(student.catalog, scored)
    shares = {id_: sum(counts[text] for _, text in own) / counts.total() for id_, own in scored.items()}
    commonest = sorted(shares, key=lambda id_: -shares[id_])
    catch_alls = {student.catalog.ids[position] for position in student.catalog.catch_alls.values()}
    has_none = np.array([bool(row["scores"]) and catch_alls.issuperset(row["labels"]) for row in rows])
    left = {text: counts[text] for text in compress(counts, has_none)}
    no_label = sum(left.values()) / counts.total()
    return Findings(
        no_label=no_label,
        no_label_groups=largest_leftovers(left, vectors.vectors[has_none] if vectors else None, no_label),
        shares={id_: shares[id_] for id_ in commonest},
        typical_texts={id_: _typical(scored[id_]) for id_ in commonest},
        confused=[] if student.catalog.tree else _confused(student, rows),
    )


def _typical(scored: list[tuple[float, str]]) -> list[str]:
    return [" ".join(text.split())[:TYPICAL_CHARACTERS] for _, text in sorted(scored, reverse=True)[:TYPICAL_TEXTS]]


def _by_root(catalog: Catalog, scored: dict[str, list[tuple[float, str]]]) -> dict[str, list[tuple[float, str]]]:
    """Gather the texts under a tree's top level, which a person can judge at a glance."""
    assert catalog.tree
    by_root: dict[str, list[tuple[float, str]]] = {}
    for id_, path in zip(catalog.ids, catalog.tree.paths, strict=True):
        by_root.setdefault(catalog.ids[path[0]], []).extend(scored[id_])
    return by_root


def _confused(student: Scorer, rows: list[dict[str, Any]]) -> list[tuple[str, str]]:
    tasks = {label.id: label.task for label in student.catalog}
    wins = Counter(id_ for row in rows for id_ in row["labels"])
    close_calls = Counter[tuple[str, str]]()
    for row in rows:
        # Several labels may hold together, and neighbouring grades are always close.
        for winner in (id_ for id_ in row["labels"] if student.decider.task_types[tasks[id_]] == "single"):
            best, *others = (score for score in row["scores"] if tasks[score["label"]] == tasks[winner])
            if others and others[0]["score"] >= CLOSE_SHARE * best["score"]:
                first, second = sorted([winner, others[0]["label"]])
                close_calls[first, second] += 1
    shares = {
        pair: count / (wins[pair[0]] + wins[pair[1]])
        for pair, count in close_calls.items()
        if count >= FEWEST_CLOSE_CALLS
    }
    return sorted((pair for pair in shares if shares[pair] >= CONFUSED_SHARE), key=lambda pair: -shares[pair])
