"""What Delta Lake and Iceberg tables share as sources. Each data file of one snapshot is an input."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, Self

import pyarrow as pa

from pipeline.inputs.base import Input
from pipeline.messages import without_password
from pipeline.output.manifest import Snapshot
from pipeline.storage.path import StoragePath
from tars_model import InputError, TarsError
from tars_model.errors import first_line
from tars_model.fingerprints import fingerprint_json
from tars_model.tables.base import BadFile, Table, TableRequest, WholeTable


@dataclass(frozen=True, kw_only=True)
class SnapshotFile(Input):
    content: str

    @classmethod
    def of(cls, snapshot: Snapshot, name: str, size: int, identity: list[object], **fields: Any) -> Self:
        """A table never changes a file in place, so `identity` stands for its rows, and none need be read."""
        content = fingerprint_json([name, size, identity])
        stamp = int(content[:15], 16)
        name = f"{snapshot.table}/{name}"
        return cls(name=name, size=size, modified_ns=stamp, snapshot=snapshot, content=content, **fields)

    def fingerprint(self) -> str:
        return self.content

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise BadFile(
                f"{self} cannot be read ({first_line(error).rstrip('.')}). If the table was cleaned up while it was "
                "being read, run again. Otherwise check its storage, and that all nodes see it."
            ) from error


@dataclass(frozen=True, kw_only=True)
class EmptySnapshot(SnapshotFile):
    """Stands for a table with no files, whose earlier rows must still leave the output."""

    schema: pa.Schema

    def open(self, request: TableRequest) -> Table:
        return WholeTable.of(partial(pa.Schema.empty_table, self.schema), request)


def reference_to(location: StoragePath) -> str:
    """For the manifest: with the store's address, and without its keys."""
    return without_password(location.uri)


def require_extra(module: str, extra: str, given: str) -> None:
    if find_spec(module) is None:
        raise InputError(f"Reading {without_password(given)} needs {module}: pip install 'tars-pipeline[{extra}]'")


@contextmanager
def opening_table(given: str, lasting: tuple[type[Exception], ...]) -> Iterator[None]:
    """An error that is not of a `lasting` kind may be the network's, and is worth another try."""
    try:
        yield
    except TarsError:
        raise
    except Exception as error:  # each catalog and store has errors of its own
        kind = InputError if isinstance(error, lasting) else TarsError
        cause = without_password(first_line(error)).rstrip(".")
        raise kind(
            f"The table {without_password(given)} cannot be read: {cause}. Check its name and your access to it. "
            "If it uses a feature that cannot be read, export its rows to Parquet."
        ) from error
