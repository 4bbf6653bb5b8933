"""Samples of a corpus's texts."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pipeline.corpus.files import InputFile
from pipeline.corpus.reader import read_batches
from tars_model.scores import Status
from tars_model.texts import clean_texts, join_texts


def sample_texts(
    files: Sequence[InputFile], text_columns: Sequence[str], count: int, seed: int, reach: int | None = None
) -> pa.Array:
    """The usable texts among `count` rows drawn evenly from all of the files, in a seeded random order.

    `reach` keeps to that many first rows.
    """
    generator = np.random.default_rng(seed)
    bounds = np.concatenate([[0], np.cumsum([file.rows for file in files])]).astype(np.int64)
    drawn = np.sort(generator.choice(reach or bounds[-1], min(count, reach or bounds[-1]), replace=False))
    pieces = [pa.array([], pa.large_string())]
    for file, offset in zip(files, bounds, strict=False):
        rows = _between(drawn, offset, offset + file.rows)
        group_bounds = np.concatenate([[0], np.cumsum(file.row_groups)]).astype(np.int64)
        for group in np.unique(np.searchsorted(group_bounds, rows, "right") - 1):
            wanted = _between(rows, group_bounds[group], group_bounds[group + 1]) + group_bounds[group]
            for first, table in read_batches(file, text_columns, int(wanted[0]), int(wanted[-1]) + 1):
                if len(picked := _between(wanted, first, first + len(table))):
                    strings, status = clean_texts(join_texts([table[name] for name in text_columns]))
                    pieces.append(strings.take(picked[status[picked] == Status.OK]))
    texts = pa.concat_arrays(pieces)
    return texts.take(generator.permutation(len(texts)))


def _between(ascending: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The values in [start, stop), counted from `start`."""
    return ascending[np.searchsorted(ascending, start) : np.searchsorted(ascending, stop)] - start
