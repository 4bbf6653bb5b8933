"""Read the data files of Delta Lake and Iceberg tables. Each data file of one snapshot is an input."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pipeline.inputs.base import Input
from pipeline.messages import without_password
from pipeline.output.manifest import Snapshot
from pipeline.storage.errors import unreachable
from pipeline.storage.retries import is_transient
from tars_model import InputError, TarsError
from tars_model.errors import first_line
from tars_model.fingerprints import fingerprint_json
from tars_model.tables.base import BadFile, Table, TableRequest, WholeTable


@dataclass(frozen=True, kw_only=True)
class SnapshotFile(Input):
    """An input that belongs to a table's snapshot.

    This class itself has no rows. It stands for a table with no files, whose earlier rows must still leave the output.
    """

    content: str
    # The table's present columns.
    schema: pa.Schema

    @classmethod
    def of(cls, snapshot: Snapshot, name: str, size: int, identity: list[object], **fields: Any) -> Self:
        """Make the input without reading it. A table never changes a file in place, so `identity` fixes its rows."""
        content = fingerprint_json([name, size, identity])
        stamp = int(content[:15], 16)
        name = f"{snapshot.table}/{name}"
        return cls(name=name, size=size, modified_ns=stamp, snapshot=snapshot, content=content, **fields)

    def open(self, request: TableRequest) -> Table:
        """Return a table that has the snapshot's columns and no rows."""
        return WholeTable.of(partial(pa.Schema.empty_table, self.schema), request)

    def fingerprint(self) -> str:
        """Return the fingerprint that was worked out from the table's metadata."""
        return self.content

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turn any failure to read the file into an error that names it."""
        try:
            yield
        except (TarsError, MemoryError):
            raise
        except Exception as error:  # pyiceberg's readers have errors of their own
            if isinstance(error, OSError) and is_transient(error):
                raise unreachable(self, error) from error
            raise BadFile(
                f"{self} cannot be read ({first_line(error).rstrip('.')}). If the table was cleaned up while it was "
                "being read, run again. Otherwise check that all nodes see its storage, or export its rows to Parquet."
            ) from error


@dataclass(frozen=True, kw_only=True)
class DataFile(SnapshotFile):
    """A data file, whose columns may have been renamed, added or dropped since it was written."""

    @abstractmethod
    def read(self, stored: Table, names: list[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        """Yield the batches of `stored.read_stored`, as the table's present columns `names`."""

    def live_rows(self, stored: Table, deleted: np.ndarray) -> Table:
        """Return the file's rows in the present columns, without those whose ascending numbers are in `deleted`."""
        ends = np.cumsum([0, *stored.row_groups])
        groups = tuple(np.diff(ends - np.searchsorted(deleted, ends)).tolist())
        return _LiveRows(
            request=stored.request, stored_schema=self.schema, row_groups=groups, file=self, raw=stored, deleted=deleted
        )


@dataclass(frozen=True, kw_only=True)
class _LiveRows(Table):
    file: DataFile
    raw: Table
    deleted: np.ndarray

    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        """Yield the rows that are not deleted, numbered among themselves."""
        outer = dict.fromkeys(name if name in self.stored_schema.names else name.split(".")[0] for name in columns)
        # Deletions only move a row forward, so reading the file from `start` misses none.
        for first, batch in self.file.read(self.raw, list(outer), start):
            before, beyond = np.searchsorted(self.deleted, [first, first + len(batch)])
            is_kept = np.ones(len(batch), bool)
            is_kept[self.deleted[before:beyond] - first] = False
            yield first - int(before), batch.filter(is_kept) if beyond > before else batch


@contextmanager
def opening_table(given: str, lasting: tuple[type[Exception], ...]) -> Iterator[None]:
    """Turn a failure to open a table into bad input if it is of a `lasting` kind, and else into one worth a retry."""
    try:
        yield
    except TarsError:
        raise
    except Exception as error:  # each catalog and store has errors of its own
        kind = InputError if isinstance(error, lasting) else TarsError
        cause = without_password(first_line(error)).rstrip(".")
        if "validation error" in cause:  # pydantic gives the place and the reason on the next two lines
            cause = " ".join(str(error).partition("[type=")[0].split("\n", 1)[-1].split())
        raise kind(
            f"The table {without_password(given)} cannot be read: {cause}. Check its name and your access to it. "
            "If it uses a feature that cannot be read, export its rows to Parquet."
        ) from error
