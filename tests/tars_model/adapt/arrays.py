"""A corpus of vectors whose true labels are known, and services that answer from it with no model."""

import numpy as np

from tars_model import Catalog
from tars_model.adapt.graph import unit
from tars_model.adapt.state import Answer, State, with_examples
from tars_model.adapt.tasks import tasks_of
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


def answer(row, labels, text=""):
    return Answer(Example(row, 0, text, labels, [1.0] * len(labels)), labels)


class ArrayServices:
    """A text is its row's number. The teacher gives each the labels that `teacher` says, by default the true one."""

    def __init__(self, sizes, teacher=None, **options):
        self.vectors, self.names, self.true = clusters(sizes, **options)
        self.teacher = teacher or (lambda row: [int(self.true[row])])
        self.asked = set()
        self.trainings = []

    def first_state(self, example_rows=(), catalog=None, **fields):
        catalog = catalog or Catalog(f"label {number}" for number in range(len(self.names)))
        sample = [str(row) for row in np.random.default_rng(0).permutation(len(self.true))]
        given = [answer(0, [int(self.true[row])], str(row)).example for row in example_rows]
        texts, examples = with_examples(sample, given)
        fields = {"tasks": tasks_of(catalog), "teacher_passes": 1, "documents": len(sample)} | fields
        return State(catalog=catalog, texts=texts, examples=examples, model="given", **fields)

    def accuracy(self, state):
        rows = list(map(int, state.texts))
        return np.mean((self.vectors[rows] @ state.model.labels_CD.numpy().T).argmax(1) == self.true[rows])

    def embed(self, encoder, texts):
        return self.vectors[list(map(int, texts))]

    def embed_labels(self, encoder):
        return self.names

    def teacher_reads(self, text):
        return True

    def ask(self, texts, likeliest=None):
        self.asked.update(texts)
        return [answer(row, self.teacher(int(text)), text) for row, text in enumerate(texts)]

    def train(self, examples, **options):
        self.trainings.append(examples)
        return "trained"

    def score(self, model, texts):
        return [answer(row, [0], text) for row, text in enumerate(texts)]

    def save_head(self, encoder, head):
        return head
