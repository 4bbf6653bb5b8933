"""The base classes of sources and their inputs.

A source lists inputs. An input opens as a `Table`, which describes itself and reads any range of rows as Arrow.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from pipeline.output.manifest import Snapshot
from pipeline.storage.path import StoragePath
from tars_model.tables.base import BadFile, Table, TableRequest


class DamagedFile(BadFile):
    """A file's content is broken, so trying again cannot help."""


class ChangedFile(BadFile):
    """A file changed while it was being read, so another run may well succeed."""

    exit_code = 1


@dataclass(frozen=True, kw_only=True)
class Input(ABC):
    """An input is one table, such as a file, that is listed and not yet opened. It is pickled for the workers."""

    # Unique among a run's inputs, and the same after the corpus has moved.
    name: str
    # While these two and the name stay the same, it is taken to be unchanged.
    size: int
    modified_ns: int
    # Whether a search found it. Such a file may be left out, and one that the user named never is.
    is_found: bool = False
    # The version of the table or dataset that the input belongs to, if it has one.
    snapshot: Snapshot | None = None

    @abstractmethod
    def open(self, request: TableRequest) -> Table:
        """Open the input, and count its rows."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a hash of the content, which identifies the input once its name or time has changed."""

    @property
    def path(self) -> StoragePath | None:
        """Return where every node must be able to read the input, if it is a file."""
        return None

    @property
    def constants(self) -> dict[str, str | None]:
        """Return the further columns that have one value for all rows."""
        return {}

    def explaining_errors(self) -> AbstractContextManager[None]:
        """Return a context for reading the input, which turns the readers' errors into messages."""
        return nullcontext()

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise if the input has changed since it was listed. This is called after each batch."""

    def __str__(self) -> str:
        return str(self.path or self.name)


@dataclass(frozen=True, kw_only=True)
class Scope:
    """A scope is what a command tells a source, beside the inputs that the user gave."""

    output: StoragePath | None = None
    # The command's other files, such as the catalog, which a search must not take for inputs.
    left_out: Sequence[StoragePath] = ()
    # For labelled rows: the split to take from a dataset that has several.
    split: str | None = None


class Source(ABC):
    """A source is a kind of input, such as files or Delta tables. Each is listed in `sources.SOURCES`."""

    @abstractmethod
    def accepts(self, given: Any) -> bool:
        """Return whether this source reads one thing that the user gave."""

    @abstractmethod
    def list_inputs(self, given: Sequence[Any], scope: Scope) -> list[Input]:
        """List the inputs in all the things that this source accepted."""


@dataclass(frozen=True)
class DescribedInput:
    """An input that has been opened, so that its columns and its number of rows are known."""

    input: Input
    table: Table

    def __str__(self) -> str:
        return str(self.input)

    @property
    def name(self) -> str:
        """Return the input's name."""
        return self.input.name

    @property
    def rows(self) -> int:
        """Return the number of rows."""
        return self.table.rows

    @cached_property
    def constants(self) -> dict[str, str | None]:
        """Return the input's constant columns, but for those that its table has too."""
        return {name: value for name, value in self.input.constants.items() if name not in self.table.schema.names}

    @cached_property
    def schema(self) -> pa.Schema:
        """Return every column that can be read, the constant ones included."""
        return pa.schema([*self.table.schema, *((name, pa.string()) for name in self.constants)])
