"""Tiny models, and a toy task in which each topic has words of its own."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.random_models import save_random_dual, save_random_model
from tars_model import Classifier

TOPICS = {
    "sport": ["goal", "match", "team", "coach", "race", "league"],
    "food": ["soup", "bread", "cheese", "salad", "spice", "oven"],
    "space": ["orbit", "rocket", "planet", "comet", "moon", "star"],
}
FILLER = ["the", "this", "example", "is", "about", "new", "today", "with", "query", "passage"]
WORDS = [*TOPICS, *FILLER, *(word for words in TOPICS.values() for word in words)]
LABELS = list(TOPICS)
MAX_LENGTH = 48
SHAPE = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    # Large enough for scores to differ by far more than any tolerance.
    "initializer_range": 0.3,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
}


def tiny_model(folder, model_type, **changes):
    buckets = {"position_buckets": 16} if model_type == "deberta-v2" else {}
    return save_random_model(folder, model_type, WORDS, **{"max_length": MAX_LENGTH} | SHAPE | buckets | changes)


def tiny_dual(folder, **changes):
    return save_random_dual(folder, WORDS, **{"max_length": MAX_LENGTH} | SHAPE | {"initializer_range": 0.1} | changes)


def toy_rows(count, seed=0):
    generator, topics = np.random.default_rng(seed), [LABELS[row % len(LABELS)] for row in range(count)]
    texts = [
        " ".join(generator.permutation([*generator.choice(TOPICS[topic], 3), *generator.choice(FILLER, row % 5)]))
        for row, topic in enumerate(topics)
    ]
    return {"id": [f"doc-{row}" for row in range(count)], "text": texts, "label": topics}


def write_parquet(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def assert_same_rows(found, expected):
    """Scores may differ by rounding."""

    def split(value, numbers):
        if isinstance(value, float):
            return numbers.append(value)
        if isinstance(value, dict):
            return {key: split(inner, numbers) for key, inner in value.items()}
        return [split(inner, numbers) for inner in value] if isinstance(value, list) else value

    ours, theirs = [], []
    assert found.schema.names == expected.schema.names
    assert split(found.to_pylist(), ours) == split(expected.to_pylist(), theirs)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def predicted(model, rows, labels, **options):
    """The output that a run must give, from a classifier in this process."""
    results = Classifier.load(model).predict(rows["text"], labels, **options)
    return pa.Table.from_pylist([{"id": id_, **result} for id_, result in zip(rows["id"], results, strict=True)])
