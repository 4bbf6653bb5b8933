"""Reads lines in fastText's format, where each word such as `__label__billing` is a label of the line."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tars_model.tables.base import Table

# A mark ends at a blank, at a no-break space, or with its line.
_MARK = re.compile(rb"(?<![\w-])__label__(\S+?)(?:(?:\s|\xc2\xa0)+|$)")


@dataclass(frozen=True, kw_only=True)
class MarkedLines(Table):
    """A table of lines, split into each line's text and the list of its labels."""

    lines: Table

    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        """Yield batches of texts and labels, each with the number of its first row."""
        for first, lines in _as_bytes(self.lines, start):
            texts = pa.array([_MARK.sub(b"", line).strip() for line in lines], pa.binary()).view(pa.string())
            labels = [[id_.decode(errors="replace") for id_ in _MARK.findall(line)] for line in lines]
            yield first, pa.table([texts, labels], schema=self.stored_schema)


def with_marks_as_labels(table: Table) -> Table:
    """Give a table of lines the column `label` if one of its first lines starts with a mark, and else return it."""
    _, lines = next(_as_bytes(table, 0), (0, []))
    if not any(map(_MARK.match, lines)):
        return table
    schema = table.stored_schema.append(pa.field("label", pa.list_(pa.string())))
    return MarkedLines(request=table.request, stored_schema=schema, row_groups=table.row_groups, lines=table)


def _as_bytes(table: Table, start: int) -> Iterator[tuple[int, list[bytes]]]:
    """Yield batches of lines as bytes, so that a broken character costs only its own row."""
    for first, batch in table.read_stored(table.stored_schema.names, start):
        yield first, batch.column(0).cast(pa.binary()).to_pylist()
