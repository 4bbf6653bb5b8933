"""A student from the corpus's own clusters, the labels' names, any examples and a few of the teacher's answers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from pipeline.commands.adapt.check import TeacherCheck
from pipeline.commands.adapt.embedded import EmbeddedCorpus
from pipeline.commands.adapt.neighbour_pairs import draw_pairs, has_close_neighbours
from pipeline.commands.adapt.sample import texts_of_examples, without_texts
from pipeline.commands.adapt.students import DualStudent, StudentTrainer
from pipeline.commands.adapt.teacher_labels import SMALLEST_TARGET, TeacherLabels
from pipeline.commands.adapt.teachers import Teacher
from pipeline.settings.training import AdaptSettings
from tars_model import Catalog
from tars_model.training.adaptation import FEWEST_EXAMPLES_TO_TRAIN, surest_of_each_label
from tars_model.training.examples import Example
from tars_model.training.tree_adaptation import node_vectors

# It is trained on so many of the corpus's surest texts, and on each example twice.
SURE_TEXTS = 2000
MOST_EPOCHS = 6
# Without examples, that gains only where each label has many texts.
FEWEST_TEXTS_TO_TRAIN = 1000
MOST_LABELS_TO_TRAIN = 30
# An encoder that is trained on so few examples fits their accidents too.
FEW_EXAMPLES = 200
# In fitting the labels' vectors, an example counts as so many texts of the corpus.
EXAMPLE_WEIGHT = 10


def choose_training(
    settings: AdaptSettings, catalog: Catalog, texts: int, trained_examples: int = 0
) -> Literal["sure texts", "neighbours"] | None:
    """What the encoder learns from the corpus's texts, after it was trained on so many examples."""
    has_enough_texts = texts >= FEWEST_TEXTS_TO_TRAIN
    if trained_examples:
        return "sure texts" if has_enough_texts and trained_examples <= SURE_TEXTS else None
    has_few_labels = max(map(len, catalog.choices)) <= MOST_LABELS_TO_TRAIN
    if has_few_labels and has_enough_texts:
        return "sure texts"
    if not has_few_labels and has_close_neighbours(catalog, texts):
        return "neighbours"
    is_asked_for = settings.layers or settings.epochs
    return "sure texts" if is_asked_for else None


class CorpusLearner:
    """Its texts are the sample's and then the examples'. Arrays have a row for each, and a column for each label."""

    def __init__(
        self, trainer: StudentTrainer, teacher: Teacher | None, sample: pa.Array, examples: Sequence[Example]
    ) -> None:
        self.trainer = trainer
        self.catalog = trainer.space.catalogs[0]
        self.examples = examples
        given = texts_of_examples(examples)
        self.untrained = EmbeddedCorpus(trainer, trainer.base, pa.concat_arrays([without_texts(sample, given), given]))
        self.texts = self.untrained.texts.to_pylist()
        self.unlabelled = len(self.texts) - len(examples)
        self.check = TeacherCheck(teacher, self.untrained, examples) if teacher else None
        labels = np.array([label for example in examples for label in example.labels], np.int64)
        self.example_counts = np.bincount(labels, minlength=len(self.catalog))
        self.ends = np.concatenate(self.catalog.choices)
        self.has_enough_examples = bool(np.mean(self.example_counts[self.ends] >= FEWEST_EXAMPLES_TO_TRAIN) >= 0.5)
        trained_examples = len(examples) if self.has_enough_examples else 0
        self.training = choose_training(trainer.settings, self.catalog, self.unlabelled, trained_examples)

    def is_trusted(self) -> tuple[float | None, bool]:
        """How far the corpus alone agrees with the teacher's sure answers, and whether to learn from it."""
        if not self.check:
            return None, True
        agreement, agrees = self.check.agreement
        if agrees or not self.has_enough_examples:
            return agreement, agrees
        # Training can teach the encoder labels that it did not know, so the cheap test alone is not enough to lose by.
        beats = self.check.teacher_beats
        return agreement, not (beats(self.check.untrained_accuracy()) and beats(self._trained_accuracy()))

    def _trained_accuracy(self) -> float:
        """Of each half of the examples, by an encoder that was trained on the other half."""
        by_label = sorted(self.examples, key=lambda example: list(example.labels))
        are_right = []
        for taught, tested in [(by_label[::2], by_label[1::2]), (by_label[1::2], by_label[::2])]:
            tagger = self.trainer.scorer(self.trainer.train_dual(taught, is_noisy=False)).load_on_driver()
            scores = np.asarray(tagger.classifier.score(texts_of_examples(tested), tagger.encoded))
            best = self.ends[scores[:, self.ends].argmax(1)]
            are_right += [label in example.labels for label, example in zip(best, tested, strict=True)]
        return float(np.mean(are_right))

    def learn(self) -> DualStudent:
        # Enough examples are surer than any teacher, and a tree has far more leaves than it gave answers.
        uses_teacher = not self.has_enough_examples and not self.catalog.tree
        answers = self.check.answers.examples if self.check and uses_teacher else []
        second_opinion = self._answers_for_second_opinion()
        corpus = self.untrained
        chances = corpus.infer(self.examples, answers)
        if self.has_enough_examples:
            corpus = self._trained_on([*self.examples, *self._stand_ins(chances)])
            chances = corpus.infer(self.examples, answers)
        if self.training == "sure texts":
            if second_opinion:
                chances = (chances + self.untrained.infer(self.examples, second_opinion)) / 2
            rows = [*self._surest(chances), *self.examples, *self.examples]
            corpus = self._trained_on(rows, epochs=min(MOST_EPOCHS, max(1, round(SURE_TEXTS / len(rows)))))
            chances = corpus.infer(self.examples, answers)
        elif self.training == "neighbours":
            corpus = self._trained_on_neighbours(chances)
            chances = corpus.infer(self.examples, answers)
        folder = self.trainer.scratch / "dual"
        self._fit_labels_and_save(corpus, chances, folder)
        sources = {
            "names": True,
            "descriptions": "description" in self.catalog.hints,
            "examples": bool(self.examples),
            "corpus": True,
            "teacher": bool(answers or second_opinion),
        }
        return DualStudent(
            folder=folder,
            taught=self._as_examples(chances),
            held_out=self.check.held_out if self.check else TeacherLabels([], []),
            relied_on=[source for source, is_used in sources.items() if is_used],
        )

    def _answers_for_second_opinion(self) -> list[Example]:
        """After training on few examples the untrained encoder has half the say, if the teacher agrees with it."""
        has_few_examples = self.has_enough_examples and len(self.examples) <= FEW_EXAMPLES
        if not self.check or not has_few_examples or self.training != "sure texts" or self.catalog.tree:
            return []
        _, agrees = self.check.agreement
        return self.check.answers.examples if agrees else []

    def _trained_on(self, examples: Sequence[Example], epochs: int | None = None) -> EmbeddedCorpus:
        encoder = self.trainer.train_dual(examples, is_noisy=False, epochs=epochs)
        return EmbeddedCorpus(self.trainer, encoder, self.untrained.texts, self.untrained)

    def _trained_on_neighbours(self, chances: np.ndarray) -> EmbeddedCorpus:
        examples, neighbour_of = draw_pairs(self.untrained, chances, self.trainer.settings.seed)
        encoder = self.trainer.train_on_neighbours(examples, neighbour_of)
        return EmbeddedCorpus(self.trainer, encoder, self.untrained.texts, self.untrained)

    def _fit_labels_and_save(self, corpus: EmbeddedCorpus, chances: np.ndarray, folder: Path) -> None:
        from tars_model.training import label_vectors  # it needs torch

        seed = self.trainer.settings.seed
        weights = np.ones(len(self.texts))
        weights[self.unlabelled :] = EXAMPLE_WEIGHT
        if self.catalog.tree:  # a fitted vector would forget its name, which is all that most leaves have
            nodes = node_vectors(corpus.vectors, corpus.names, chances, self.catalog.tree)
            labels, head = label_vectors.fit_head_alone(corpus.vectors, chances, weights, nodes, seed)
        else:
            labels, head = label_vectors.fit_label_vectors(corpus.vectors, chances, weights, corpus.names, seed)
        label_vectors.save_with_labels(corpus.encoder, self.trainer.space, labels, head, folder)

    def _example(self, row: int, labels: Sequence[int]) -> Example:
        implied = self.catalog.with_ancestors(labels)
        return Example(row, 0, self.texts[row], implied, [1.0] * len(implied))

    def _surest(self, chances: np.ndarray) -> list[Example]:
        """The sample is in a random order, so its first are as good as any."""
        is_sure = np.zeros((self.unlabelled, len(self.catalog)), bool)
        for members in self.catalog.choices:
            is_sure[:, members] = surest_of_each_label(chances[: self.unlabelled, members])
        rows = np.flatnonzero(is_sure.any(1))[:SURE_TEXTS]
        return [self._example(row, np.flatnonzero(is_sure[row]).tolist()) for row in rows.tolist()]

    def _stand_ins(self, chances: np.ndarray) -> list[Example]:
        """The surest texts of each label that is short of examples, or training would only ever see it as false."""
        counts = self.example_counts[self.ends]
        usual = max(int(np.median(counts)), 2 * FEWEST_EXAMPLES_TO_TRAIN)
        vectors = self.untrained.vectors
        stand_ins = []
        for label in self.ends[counts < FEWEST_EXAMPLES_TO_TRAIN].tolist():
            won = np.flatnonzero(chances[: self.unlabelled, label] > 0.5)
            typical = won[np.argsort(-vectors[won] @ vectors[won].sum(0), kind="stable")]
            stand_ins += [self._example(row, [label]) for row in typical[:usual].tolist()]
        return stand_ins

    def _as_examples(self, chances: np.ndarray) -> TeacherLabels:
        examples = []
        for row, (text, own) in enumerate(zip(self.texts, chances, strict=True)):
            labels = np.flatnonzero(own >= SMALLEST_TARGET)
            examples.append(Example(row, 0, text, labels.tolist(), own[labels].tolist()))
        return TeacherLabels(examples, [np.flatnonzero(own > 0.5).tolist() for own in chances])
