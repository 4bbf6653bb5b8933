"""A corpus of vectors whose true labels are known, and services that answer from it with no model."""

import numpy as np

from tars_model import Catalog
from tars_model.adapt.graph import unit
from tars_model.adapt.state import Answer, State, with_examples
from tars_model.adapt.student_steps import chosen_labels
from tars_model.adapt.tasks import tasks_of
from tars_model.tokens.sequences import TokenLists
from tars_model.training.examples import Example


def clusters(sizes, name_noise=1.5, seed=0):
    """Texts around a centroid for each label, and names that point only roughly at those."""
    generator = np.random.default_rng(seed)
    centroids = generator.normal(size=(len(sizes), 64))
    shared = 2 * generator.normal(size=64)
    true = np.repeat(np.arange(len(sizes)), sizes)
    texts = unit(shared + centroids[true] + 1.5 * generator.normal(size=(len(true), 64))).astype(np.float32)
    names = unit(shared + centroids + name_noise * generator.normal(size=centroids.shape)).astype(np.float32)
    return texts, names, true


def example(row, labels):
    return Example(0, 0, str(row), list(labels), [1.0] * len(labels))


class ArrayServices:
    """A text is its row's number. `teacher` gives a row's score for a label, by default high for the true one.

    The catalog has the first `labels` clusters. A text's words are random, and `telling` of them follow its cluster.
    """

    def __init__(self, sizes, teacher=None, labels=None, telling=0, **options):
        self.vectors, names, self.true = clusters(sizes, **options)
        self.names = names[:labels]
        self.teacher = teacher or (lambda row, label: 0.99 if self.true[row] == label else 0.01)
        self.words = np.random.default_rng(1).integers(0, 10, (len(self.true), 6))
        self.words[:, :telling] += 10 * (1 + self.true[:, None])
        self.tone = None
        self.asked = {}
        self.trainings = []

    def first_state(self, examples=(), catalog=None, **fields):
        self.catalog = catalog or Catalog(f"label {number}" for number in range(len(self.names)))
        sample = [str(row) for row in np.random.default_rng(0).permutation(len(self.true))]
        texts, examples = with_examples(sample, examples)
        tasks = tasks_of(self.catalog, fields.get("multi_label", False))
        fields = {"tasks": tasks, "teacher_passes": len(self.catalog), "documents": len(sample)} | fields
        return State(catalog=self.catalog, texts=texts, examples=examples, model="given", **fields)

    def examples(self, rows):
        return [example(row, [self.true[row]] if self.true[row] < len(self.names) else []) for row in rows]

    def probabilities(self, state):
        texts = list(map(str, range(len(self.true))))
        head = state.student.dual
        return head.probabilities(
            self.embed(state.model, texts) @ head.vectors_DC + head.word_logits(self.tokenise(state.model, texts))
        )

    def chosen(self, state):
        return chosen_labels(state, state.student, self.probabilities(state))

    def guesses(self, state):
        """Each row's label, with the number of labels for none."""
        chosen = self.chosen(state)
        return np.where(chosen.any(1), chosen.argmax(1), chosen.shape[1])

    def accuracy(self, state):
        return np.mean(self.guesses(state) == self.true.clip(0, len(self.names)))

    def embed(self, encoder, texts, dtype=None):
        return (self.tone if encoder == "teacher's" else self.vectors)[list(map(int, texts))]

    def embed_labels(self, encoder):
        return np.resize(self.names, (len(self.catalog), self.names.shape[1]))

    def tokenise(self, encoder, texts):
        return TokenLists.of([self.words[int(text)].tolist() if text.isdigit() else [] for text in texts])

    def teacher_reads(self, text):
        return True

    def teachers_encoder(self):
        return None if self.tone is None else "teacher's"

    def ask(self, texts, offered=None):
        answers = []
        for row, text in enumerate(texts):
            labels = [self.catalog.positions[id_] for id_ in (offered[row] if offered else self.catalog.ids)]
            self.asked.setdefault(text, []).extend(labels)
            scores = {label: self.teacher(int(text), label) for label in labels}
            chosen = [max(scores, key=scores.get)]
            answers.append(Answer(example(text, chosen)._replace(row=row), chosen, scores))
        return answers

    def train(self, encoder, examples, **options):
        self.trainings.append(examples)
        return "trained"
