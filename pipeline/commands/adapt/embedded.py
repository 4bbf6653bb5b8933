"""The sample and the examples as vectors, and the labels that follow from them."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from pipeline.commands.adapt.students import StudentTrainer
from pipeline.commands.model_run import open_storage
from pipeline.messages import counted
from pipeline.models.scorer import Scorer
from pipeline.runners.scoring.embedding import embed_texts
from pipeline.settings.training import AdaptSettings
from tars_model import Catalog
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.classifiers.tagger import Tagger
from tars_model.training import adaptation
from tars_model.training.examples import Example, target_matrix
from tars_model.training.tree_adaptation import infer_leaves

# Beside its whole path, a node's own name counts this much.
OWN_NAME_WEIGHT = 0.5
log = logging.getLogger("tars")


class EmbeddedCorpus:
    """Arrays have a row for each text, and a column for each label."""

    def __init__(
        self, trainer: StudentTrainer, encoder: Checkpoint, texts: pa.Array, untrained: "EmbeddedCorpus | None" = None
    ) -> None:
        """`untrained` has the same texts, from the encoder that this one was trained from."""
        settings = trainer.settings
        scorer = trainer.scorer(encoder)
        self.catalog = scorer.catalog
        self.encoder = encoder
        self.texts = texts
        self.row_of = {text: row for row, text in enumerate(texts.to_pylist())}
        self.vectors = _text_vectors(scorer, texts, settings)
        self.names = _name_vectors(scorer.load_on_driver(), self.catalog)
        self.neighbours = adaptation.neighbour_mean(adaptation.centred(self.vectors), len(self.catalog.roots))
        if untrained:  # a trained encoder's neighbours share its mistakes
            self.neighbours = (self.neighbours + untrained.neighbours) / 2

    def rows_of(self, texts: Sequence[str]) -> np.ndarray:
        return np.array([self.row_of[text] for text in texts], np.int64)

    def infer(self, examples: Sequence[Example], answers: Sequence[Example] = ()) -> np.ndarray:
        """Each task on its own. A known text says nothing about a task in which it has no label."""
        example_rows = self.rows_of([example.text for example in examples])
        answer_rows = self.rows_of([answer.text for answer in answers])
        true = self._allowed(examples)
        teachers = target_matrix(answers, len(self.catalog))
        chances = np.zeros((len(self.texts), len(self.catalog)), np.float32)
        for members in self.catalog.choices:
            is_answered = teachers[:, members].any(1)
            is_labelled = true[:, members].any(1)
            evidence = [
                adaptation.teacher_evidence(answer_rows[is_answered], teachers[is_answered][:, members]),
                adaptation.example_evidence(example_rows[is_labelled], true[is_labelled][:, members]),
            ]
            known = adaptation.Evidence(*map(np.concatenate, zip(*evidence, strict=True)))
            if tree := self.catalog.tree:
                chances[:] = tree.summed_upward(infer_leaves(self.vectors, self.names, self.neighbours, known, tree))
            else:
                chances[:, members] = adaptation.infer_labels(self.vectors, self.names[members], self.neighbours, known)
                chances[example_rows[is_labelled, None], members] = true[is_labelled][:, members]
        chances[example_rows[~true.any(1)]] = 0
        return chances.clip(0, 1)

    def _allowed(self, examples: Sequence[Example]) -> np.ndarray:
        """An example's own labels, and in a tree all under them."""
        true = target_matrix(examples, len(self.catalog))
        if tree := self.catalog.tree:
            for row, example in enumerate(examples):
                true[row, tree.below(example.labels)] = 1
        return true

    def likeliest(self, texts: pa.Array, count: int) -> list[list[str]]:
        """For each text, so many ids of each task: those whose names are nearest to it and its neighbours."""
        smoothed = self.neighbours[self.rows_of(texts.to_pylist())] @ adaptation.centred(self.vectors)
        closeness = smoothed @ adaptation.centred(self.names).T
        best = [members[np.argsort(-closeness[:, members])[:, :count]] for members in self.catalog.choices]
        return [[self.catalog.ids[position] for position in row] for row in np.hstack(best)]


def _text_vectors(scorer: Scorer, texts: pa.Array, settings: AdaptSettings) -> np.ndarray:
    embed = partial(embed_texts, scorer, placement=settings.placement, store=open_storage(settings.storage) / "vectors")
    store = scorer.vector_store(settings.vectors, settings.text_column)
    stored, is_found = store.search(texts) if store else (None, np.zeros(len(texts), bool))
    if stored is None:
        return embed(texts)
    log.info("Found the vectors of %s in %s.", counted(int(is_found.sum()), "text"), settings.vectors)
    if not is_found.all():
        stored.vectors[~is_found] = embed(texts.filter(~is_found))
    return np.nan_to_num(stored.vectors)


def _name_vectors(tagger: Tagger, catalog: Catalog) -> np.ndarray:
    names = tagger.encoded.labels.copy()
    if catalog.tree:
        names = adaptation.unit(names + OWN_NAME_WEIGHT * tagger.classifier.embed([label.name for label in catalog]))
    if described := [position for position, label in enumerate(catalog) if label.description]:
        descriptions = [catalog.labels[position].description for position in described]
        names[described] = adaptation.unit(names[described] + tagger.classifier.embed(descriptions))
    return names
