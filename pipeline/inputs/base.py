"""A source lists inputs. An input opens as a `Table`, which describes itself and reads any range as Arrow."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

import pyarrow as pa

from pipeline.output.manifest import Snapshot
from pipeline.storage.path import StoragePath
from tars_model.tables.base import BadFile, Table, TableRequest


class DamagedFile(BadFile):
    """The fault is in its content, so trying again cannot help."""


class Role(Enum):
    """How sure it is that an input is meant as documents."""

    # It is an error if it has none.
    MEANT = auto()
    # It is left out if it has none.
    POSSIBLE = auto()
    # It is left out if any other has some, as README.txt is.
    LAST_RESORT = auto()


@dataclass(frozen=True, kw_only=True)
class Input(ABC):
    """One table, such as a file, that has been listed and not opened. It pickles, so that a worker can read it."""

    # Unique among a run's inputs, and the same after the corpus has moved.
    name: str
    # While these two and the name stay the same, it is taken to be unchanged.
    size: int
    modified_ns: int
    role: Role = Role.MEANT
    # For a file of a Delta or Iceberg table.
    snapshot: Snapshot | None = None

    @abstractmethod
    def open(self, request: TableRequest) -> Table: ...

    @abstractmethod
    def fingerprint(self) -> str:
        """Of its content, by which it is known once its name or time has changed."""

    @property
    def path(self) -> StoragePath | None:
        """Where every node must be able to read it, if it is a file."""
        return None

    @property
    def constants(self) -> dict[str, str | None]:
        """Further columns, each with one value for all rows."""
        return {}

    def explaining_errors(self) -> AbstractContextManager[None]:
        """Around any reading of it."""
        return nullcontext()

    def check_unchanged(self) -> None:  # noqa: B027
        """After each batch is read."""

    def __str__(self) -> str:
        return str(self.path or self.name)


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What a command tells a source, beside the inputs that the user gave."""

    output: StoragePath | None = None
    # Its other files, such as the catalog, which a search must not take for inputs.
    left_out: Sequence[StoragePath] = ()
    # For labelled rows: the split to take from a dataset that has several.
    split: str | None = None


class Source(ABC):
    """A kind of input. Each is listed in `sources.SOURCES`."""

    @abstractmethod
    def accepts(self, given: Any) -> bool: ...

    @abstractmethod
    def list_inputs(self, given: Sequence[Any], scope: Scope) -> list[Input]:
        """For all that it accepts of what the user gave."""


@dataclass(frozen=True)
class DescribedInput:
    input: Input
    table: Table

    def __str__(self) -> str:
        return str(self.input)

    @property
    def name(self) -> str:
        return self.input.name

    @property
    def rows(self) -> int:
        return self.table.rows

    @cached_property
    def constants(self) -> dict[str, str | None]:
        return {name: value for name, value in self.input.constants.items() if name not in self.table.schema.names}

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.table.schema, *((name, pa.string()) for name in self.constants)])
