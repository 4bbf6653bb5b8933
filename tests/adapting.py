"""The toy corpus of the tests that adapt, and what they check of a student."""

import numpy as np
import pyarrow.parquet as pq

from tars_model import Classifier
from tests.tiny import LABELS, TOPICS, toy_rows

ROWS = toy_rows(600)
UNSEEN = toy_rows(90, seed=3)
# The encoder of these tests clusters the topics, but knows them only by these names.
NAMED = {"sport": "query", "food": "passage", "space": "with"}


def topic_of(text):
    return next(topic for topic, words in TOPICS.items() if set(words) & set(text.split()))


def accuracy(model, labels=LABELS, true=UNSEEN["label"], column="label"):
    rows = Classifier.load(model).predict(UNSEEN["text"], labels)
    return np.mean([row[column] == label for row, label in zip(rows, true, strict=True)])


def files_that_quote(texts, *folders):
    """The files below the folders that hold any of the longer texts."""
    telling = [text.encode() for text in texts if len(text.split()) > 5]
    quoting = []
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        content = str(pq.read_table(path).to_pydict()).encode() if path.suffix == ".parquet" else path.read_bytes()
        if any(text in content for text in telling):
            quoting.append(path)
    return quoting
