"""A large synthetic corpus of distinct texts, each made of halves of two of AG News's training texts of one label."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

FILE_ROWS = 500_000
GROUP_ROWS = 100_000


def write_corpus(data: Path, documents: int, folder: Path) -> Path:
    """Write the corpus unless it is there, and return its folder. The test texts come first, once."""
    if folder.exists():
        return folder
    test = pq.read_table(data / "agnews/test.parquet")["text"].combine_chunks()
    firsts, seconds, pairs = _halves(pq.read_table(data / "agnews/train.parquet"), documents - len(test))
    partial = folder.with_suffix(".partial")
    partial.mkdir(parents=True, exist_ok=True)
    for start in range(0, documents, FILE_ROWS):
        stop = min(documents, start + FILE_ROWS)
        own = pairs[max(0, start - len(test)) : stop - len(test)]
        joined = pc.binary_join_element_wise(firsts.take(own[:, 0]), seconds.take(own[:, 1]), " ")
        texts = pa.chunked_array([test.slice(start, FILE_ROWS).cast(pa.string()), joined])
        table = pa.table({"id": np.arange(start, stop), "text": texts})
        pq.write_table(table, partial / f"{start:09}.parquet", GROUP_ROWS, use_dictionary=False)
    return partial.rename(folder)


def _halves(train: pa.Table, count: int) -> tuple[pa.Array, pa.Array, np.ndarray]:
    """Return the distinct first and second halves, and `count` distinct pairs of them in a random order."""
    generator = np.random.default_rng(0)
    labels = sorted(set(train["label"].to_pylist()))
    firsts: list[str] = []
    seconds: list[str] = []
    pairs = []
    for label in labels:
        texts = [text.split() for text in train.filter(pc.field("label") == label)["text"].to_pylist()]
        own_firsts = dict.fromkeys(" ".join(words[: len(words) // 2]) for words in texts).keys() - set(firsts)
        own_seconds = dict.fromkeys(" ".join(words[len(words) // 2 :]) for words in texts)
        drawn = generator.choice(len(own_firsts) * len(own_seconds), count // len(labels) + 1, replace=False)
        pairs.append(np.column_stack(divmod(drawn, len(own_seconds))) + np.array([len(firsts), len(seconds)]))
        firsts += sorted(own_firsts)
        seconds += own_seconds
    return pa.array(firsts), pa.array(seconds), generator.permutation(np.concatenate(pairs))[:count]
