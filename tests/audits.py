"""A corpus whose tags are known to be partly wrong, and a simulated reader of its audit sheets."""

import csv
from datetime import date, timedelta

import numpy as np

from tests.tiny import LABELS, TOPICS

MIXED = [
    *({"id": id_, "task": "queue"} for id_ in ("sport", "food", "other")),
    *({"id": id_, "task": "topic", "task_type": "multi"} for id_ in ("goal", "soup")),
    *({"id": id_, "task": "height", "task_type": "scale"} for id_ in ("oven", "team", "moon")),
]


def corpus_rows(count, seed=0, first=0):
    """Half of the texts with words of space are truly about food, and a fifth of all texts fit no label.

    Space is rare in the first four of the eight weeks, and common in the others.
    """
    generator = np.random.default_rng(seed)
    days = generator.integers(56, size=count)
    worded = [generator.choice(LABELS, p=[0.6, 0.35, 0.05] if day < 28 else [0.35, 0.35, 0.3]) for day in days]
    true = ["food" if topic == "space" and generator.random() < 0.5 else topic for topic in worded]
    return {
        "id": [f"{number:05}" for number in range(first, first + count)],
        "text": [f"{' '.join(generator.choice(TOPICS[topic], 3))} no{seed}x{at}" for at, topic in enumerate(worded)],
        "truth": [str(label) if generator.random() > 0.2 else "none" for label in true],
        "opened": [date(2026, 1, 5) + timedelta(int(day)) for day in days],
    }


def read_sheet(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_sheet(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows([rows[0], *(row.values() for row in rows)])
    return path


def answered(rows):
    """Fill in each row from its kept column `truth`, as `ok` where that is the tag."""
    tags = [row.get("label", row.get("labels")) for row in rows]
    return [
        row | {"true_label": "ok" if row["truth"] == tag else row["truth"]} for row, tag in zip(rows, tags, strict=True)
    ]
