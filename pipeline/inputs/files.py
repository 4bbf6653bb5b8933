"""Files, folders and globs as a source, on a file system or in an object store."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from pipeline.inputs.base import DamagedFile, Input, Role, Scope, Source
from pipeline.inputs.search import search
from pipeline.storage.errors import cause_of, reading_from, unreachable
from pipeline.storage.path import Entry, StoragePath
from pipeline.storage.retries import is_store_error, with_retries
from tars_model import InputError
from tars_model.fingerprints import DIGITS
from tars_model.tables.base import BadFile, Table, TableRequest, WholeTable
from tars_model.tables.documents import JSON_LINES_SUFFIXES, YAML_SUFFIXES
from tars_model.tables.formats import LINES, PARSER_ERRORS, TEXT, describe_damage, format_of, open_table
from tars_model.tables.parquet_tables import PARQUET_SUFFIXES
from tars_model.tables.text_files import TableFile, is_utf8, suffix_of

HASH_BLOCK_BYTES = 8 << 20
# A file that ends so is there to be read, unless Parquet lies beside it.
_ROW_SUFFIXES = (".csv", ".tsv", *JSON_LINES_SUFFIXES)


@dataclass(frozen=True, kw_only=True)
class FileInput(Input):
    file: StoragePath
    # A `.txt` file that is the only input has a document a line. Among others, each is one document.
    is_alone: bool = False

    @classmethod
    def of(cls, entry: Entry, name: str, role: Role = Role.MEANT, is_alone: bool = False) -> "FileInput":
        return cls(
            name=name, size=entry.size, modified_ns=entry.modified_ns, role=role, file=entry.location, is_alone=is_alone
        )

    @property
    def path(self) -> StoragePath:
        return self.file

    @property
    def constants(self) -> dict[str, str | None]:
        """From folder names such as `day=2026-01-31`. A text file's id is its name, and its label its folder."""
        pairs = (part.split("=", 1) for part in self.name.split("/")[:-1] if "=" in part)
        partitions = {key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}
        is_document = suffix_of(self.name) == ".txt" and not self.is_alone
        return {"id": self.name, "label": self.file.parent.name, **partitions} if is_document else partitions

    def open(self, request: TableRequest) -> Table:
        if not is_utf8(self.file.path):
            raise BadFile(f"The name of {self.file.path!r} is not UTF-8, so Arrow cannot open it. Rename it.")
        file = TableFile(str(self.file), self.file.open)
        if not self.size and file.suffix != ".txt":
            notices = (f"{file} has no bytes, and is taken to have no rows.",) * (file.suffix in PARQUET_SUFFIXES)
            return WholeTable.of(partial(pa.table, {}), request, notices)
        format_ = format_of(file)
        return open_table(file, request, LINES if format_ == TEXT and self.is_alone else format_)

    def fingerprint(self) -> str:
        def attempt() -> str:
            digest = hashlib.sha256()
            with self.file.open() as stored:
                while block := stored.read_buffer(min(HASH_BLOCK_BYTES, self.size + 1)):
                    digest.update(block)
            return digest.hexdigest()[:DIGITS]

        with self.explaining_errors():
            return with_retries(attempt)

    def check_unchanged(self) -> None:
        entry = self.file.entry()
        if entry is None:
            raise FileNotFoundError
        if (entry.size, entry.modified_ns) != (self.size, self.modified_ns):
            raise BadFile(f"{self} changed while it was being read. Run again when it is complete.")

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Tells a fault of the file from one of the storage that holds it."""
        try:
            yield
        except FileNotFoundError as error:
            raise BadFile(
                f"{self} does not exist. On a cluster, inputs must be on storage that all nodes see."
            ) from error
        except MemoryError:
            raise
        except PARSER_ERRORS as error:
            if isinstance(error, OSError) and is_store_error(error):
                raise unreachable(self, error) from error
            if isinstance(error, OSError) and error.errno:
                raise BadFile(
                    f"{self} cannot be read: {cause_of(error)}. Check its permissions and its disk."
                ) from error
            raise DamagedFile(describe_damage(str(self), error)) from error


class FileSource(Source):
    def accepts(self, given: Any) -> bool:
        return isinstance(given, str)

    def list_inputs(self, given: Sequence[str], scope: Scope) -> list[Input]:
        """Each file once, in the order of their names, which start below the folder that holds them all."""
        roots = []
        found: dict[StoragePath, tuple[Entry, Role]] = {}
        for path in map(StoragePath.of, given):
            with reading_from(path):
                own = path.file_or_folder()
            if own and scope.output and scope.output.real.holds(path.real):
                raise InputError(f"The input {path} is in the output folder. Choose another --output.")
            if own and not own.is_folder:
                roots.append(path.parent)
                found[path.real] = (own, Role.MEANT)
                continue
            root, entries = search(path, is_folder=bool(own), scope=scope)
            roots.append(root)
            has_parquet = any(suffix_of(entry.location.name) in PARQUET_SUFFIXES for entry in entries.values())
            found = {real: (entry, _role(entry, has_parquet)) for real, entry in entries.items()} | found
        start = len(_common_folder(roots))
        is_alone = len(given) == 1 and StoragePath.of(given[0]).real in found
        return [
            FileInput.of(entry, _full_name(entry.location)[start:].lstrip("/"), role, is_alone)
            for entry, role in sorted(found.values(), key=lambda item: _full_name(item[0].location).split("/"))
        ]


def is_last_resort(name: str) -> bool:
    return suffix_of(name) in (".txt", *YAML_SUFFIXES)


def _role(entry: Entry, has_parquet: bool) -> Role:
    if is_last_resort(entry.location.name):
        return Role.LAST_RESORT
    return Role.MEANT if suffix_of(entry.location.name) in _ROW_SUFFIXES and not has_parquet else Role.POSSIBLE


def _full_name(path: StoragePath) -> str:
    return path.path if path.is_local else f"/{path.scheme}/{path.path}"


def _common_folder(roots: Sequence[StoragePath]) -> str:
    folder = os.path.commonpath([_full_name(root) for root in roots])
    while "=" in os.path.basename(folder):  # a partition stays a column when it is the only one given
        folder = os.path.dirname(folder)
    return folder
