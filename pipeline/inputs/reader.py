"""Reads any rows of a described input, in bounded memory."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from pipeline.inputs.base import DescribedInput
from pipeline.storage.retries import with_retries
from tars_model import Status
from tars_model.errors import InputError, listing
from tars_model.texts import clean_texts, join_texts


def require_column(file: DescribedInput, name: str, option: str) -> pa.DataType:
    """Return a column's type, or refuse a file that lacks it or has it twice."""
    indices = file.schema.get_all_field_indices(name)
    if not indices:
        names = listing(file.schema.names, 40)
        raise InputError(f"{file} has no column {name!r}. Its columns are {names}. Name one with {option}.")
    if len(indices) > 1:
        raise InputError(f"{file} has several columns named {name!r}. Rename all but one.")
    return file.schema.field(name).type


def read_batches(
    file: DescribedInput, columns: Sequence[str], start: int = 0, stop: int | None = None
) -> Iterator[tuple[int, pa.Table]]:
    """Yield rows `start` to `stop` in batches, each with the number of its first row."""
    stop = file.rows if stop is None else stop
    constants = {name: value for name, value in file.constants.items() if name in columns}
    stored = [name for name in dict.fromkeys(columns) if name not in constants] or file.table.schema.names[:1]
    batches = file.table.read(stored, start)

    def next_batch() -> tuple[int, pa.Table] | None:
        nonlocal batches
        try:
            return next(batches, None)
        except OSError:
            batches = file.table.read(stored, start)  # another try opens it again, at the row that was reached
            raise

    with file.input.explaining_errors():
        while start < stop:
            batch = with_retries(next_batch)
            file.input.check_unchanged()
            if batch is None:
                raise pa.ArrowInvalid("it holds fewer rows than it says")
            first, table = batch
            if first + len(table) <= start:
                continue
            table = table.slice(start - first, stop - start)
            for name, value in constants.items():
                table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
            yield start, table
            start += len(table)


def read_ranges(file: DescribedInput, columns: Sequence[str], ranges: Sequence[tuple[int, int]]) -> Iterator[pa.Table]:
    """Yield a table for each range, in one pass. The ranges ascend and do not overlap."""
    batches = read_batches(file, columns, ranges[0][0], ranges[-1][1])
    first, table = next(batches)
    for start, stop in ranges:
        pieces = []
        while True:
            if first + len(table) > start:
                pieces.append(table.slice(max(0, start - first), stop - max(start, first)))
            if first + len(table) >= stop:
                break
            first, table = next(batches)
        yield pa.concat_tables(pieces)


def read_texts_at(
    file: DescribedInput, columns: Sequence[str], rows: np.ndarray
) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """Yield the texts of some ascending rows, with their statuses. Only the row groups that hold them are read."""
    groups = np.searchsorted(np.cumsum(file.table.row_groups), rows, "right")
    for wanted in filter(len, np.split(rows, np.flatnonzero(np.diff(groups)) + 1)):
        for first, table in read_batches(file, columns, int(wanted[0]), int(wanted[-1]) + 1):
            if len(indices := _between(wanted, first, first + len(table))):
                # Joined before any are taken, since not every type of text column can be taken from.
                strings, status = clean_texts(join_texts([table[name] for name in columns]))
                yield strings.take(indices), status[indices]


def sample_texts(files: Sequence[DescribedInput], columns: Sequence[str], count: int, seed: int) -> pa.Array:
    """Return the usable texts among `count` rows, drawn at random from all rows."""
    generator = np.random.default_rng(seed)
    starts = np.cumsum([0, *(file.rows for file in files)])
    population = starts[-1]
    drawn = np.sort(generator.choice(population, min(count, population), replace=False))
    found = [pa.array([], pa.large_string())]
    for file, start in zip(files, starts, strict=False):
        rows = _between(drawn, start, start + file.rows)
        found += [strings.filter(status == Status.OK) for strings, status in read_texts_at(file, columns, rows)]
    texts = pa.concat_arrays(found)
    return texts.take(generator.permutation(len(texts)))


def _between(ascending: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return the values in [start, stop), counted from `start`."""
    return ascending[np.searchsorted(ascending, start) : np.searchsorted(ascending, stop)] - start
