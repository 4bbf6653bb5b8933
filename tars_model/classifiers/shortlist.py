"""Speeds up a pair model by scoring only the labels that a dual model picks for each text."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tars_model.catalog import Catalog
from tars_model.catalog.tree import Tree
from tars_model.classifiers.base import Classifier, EncodedCatalog
from tars_model.classifiers.pair import PairClassifier
from tars_model.decisions.branches import promising_nodes
from tars_model.decisions.decider import best_first
from tars_model.errors import InputError
from tars_model.tokens.sequences import TokenLists
from tars_model.vectors import TextVectors


class _Labels(NamedTuple):
    tokens: TokenLists
    vectors: np.ndarray | None
    id_order: np.ndarray
    tasks: list[np.ndarray]
    tree: Tree | None


class ShortlistClassifier(PairClassifier):
    """A pair model behind a `picker`, which chooses `size` labels of each task for each text."""

    def __init__(self, pair: Classifier, picker: Classifier, size: int) -> None:
        if size < 1:
            raise InputError(f"A shortlist of {size} holds no label. Give at least 1.")
        if not isinstance(pair, PairClassifier):
            raise InputError(
                f"{pair.checkpoint.name} is a {pair.checkpoint.card.kind} model, which scores every label in one pass. "
                "Leave out --shortlist."
            )
        if picker.cost_grows_with_labels:
            raise InputError(
                f"{picker.checkpoint.name} cannot make a shortlist. "
                "Give --shortlist-model a dual or sentence-transformers model."
            )
        super().__init__(pair.checkpoint, pair.runtime, pair.windows)
        self.picker = picker
        self.size = size

    @property
    def identity(self) -> str:
        """A key of both models and the shortlist's size."""
        return f"{super().identity}/{self.picker.identity}/{self.size}"

    @property
    def reads_only_english(self) -> bool:
        """Whether either model is known to read only English."""
        return super().reads_only_english or self.picker.reads_only_english

    @property
    def vector_maker(self) -> Classifier | None:
        """The picker, if it can score from stored vectors."""
        return self.picker.vector_maker

    def export(self) -> None:
        """Export both models."""
        super().export()
        self.picker.export()

    def warm_up(self) -> None:
        """Load both models."""
        super().warm_up()
        self.picker.warm_up()

    def scored_per_text(self, catalog: Catalog) -> int:
        """Return the length of a text's shortlist, over all tasks."""
        return sum(min(len(members), self._size_for(catalog.tree)) for members in catalog.tasks.values())

    def output_shape(self, encoded: EncodedCatalog) -> None:
        """Return None, because the pairs to score depend on the picker's answers."""

    def _size_for(self, tree: Tree | None) -> int:
        """Return the shortlist's size, which in a tree holds at least one whole path."""
        return max(self.size, int(tree.depths.max())) if tree else self.size

    def flops_per_text(self, catalog: Catalog, tokens: float) -> float:
        """Estimate the cost of both models."""
        return super().flops_per_text(catalog, tokens) + self.picker.flops_per_text(catalog, tokens)

    def _chunk_rows_for(self, catalog: Catalog) -> int:
        return min(self.picker.chunk_cells // len(catalog), self.chunk_cells // self.scored_per_text(catalog))

    def _encode_labels(self, catalog: Catalog, template: str) -> Any:
        # The picker keeps its own template: the pair model's is a hypothesis, which would blur every label alike.
        vectors = self.picker.encode_catalog(catalog).labels if len(catalog) > self.scored_per_text(catalog) else None
        id_order = np.array(sorted(range(len(catalog)), key=catalog.ids.__getitem__))
        tasks = [np.array(members) for members in catalog.tasks.values()]
        return _Labels(super()._encode_labels(catalog, template), vectors, id_order, tasks, catalog.tree)

    def _tokenise(self, texts: pa.Array) -> Any:
        return super()._tokenise(texts), self.picker._tokenise(texts)

    def _tokenise_beside(self, texts: pa.Array, vectors: TextVectors) -> Any:
        return super()._tokenise(texts), self.picker._tokenise_beside(texts, vectors)

    def _pick(self, tokens: Any, labels: Any) -> tuple[np.ndarray, np.ndarray] | None:
        if labels.vectors is None:
            return None
        closeness = self.picker._score(tokens[1], labels.vectors, None)
        id_ranks = np.argsort(labels.id_order)
        if labels.tree:
            nodes = promising_nodes(labels.tree, closeness, id_ranks, self._size_for(labels.tree))
            return nodes, np.isnan(closeness[:, 0])
        # Each task gets a shortlist of its own, or one could be left with no label to decide on.
        tasks = labels.tasks if len(labels.tasks) > 1 else [slice(None)]
        ranks = [best_first(closeness[:, members], id_ranks[members], self.size)[1] for members in tasks]
        return labels.id_order[np.hstack(ranks)], np.isnan(closeness[:, 0])

    def _truncated(self, tokens: Any, labels: Any, positions: np.ndarray | None) -> np.ndarray:
        return super()._truncated(tokens[0], labels.tokens, positions)

    def _score(self, tokens: Any, labels: Any, positions: np.ndarray | None) -> np.ndarray:
        return super()._score(tokens[0], labels.tokens, positions)

    def _score_cells(self, tokens: Any, labels: Any, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return super()._score_cells(tokens[0], labels.tokens, rows, positions)
