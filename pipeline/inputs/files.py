"""Read files, folders and globs as a source, on a file system or in an object store."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from pipeline.inputs.base import ChangedFile, DamagedFile, Input, Scope, Source
from pipeline.inputs.left_out import WrittenByTars
from pipeline.inputs.search import search
from pipeline.output.parts import unit_of
from pipeline.storage.errors import cause_of, reading_from, unreachable
from pipeline.storage.path import Entry, StoragePath
from pipeline.storage.recognition import kind_of_file, kind_of_table
from pipeline.storage.retries import is_store_error, with_retries
from tars_model import InputError
from tars_model.fingerprints import DIGITS
from tars_model.tables.base import BadFile, Table, TableRequest, WholeTable
from tars_model.tables.formats import LINES, PARSER_ERRORS, TEXT, describe_damage, format_of, open_table
from tars_model.tables.parquet_tables import PARQUET_SUFFIXES
from tars_model.tables.text_files import TableFile, is_utf8, suffix_of

HASH_BLOCK_BYTES = 8 << 20


@dataclass(frozen=True, kw_only=True)
class FileInput(Input):
    """An input that is one file."""

    file: StoragePath
    # Whether a `.txt` file has a document on each line. Otherwise it is one document.
    by_line: bool = False
    # Labelled rows are often a review file or an export that a person has corrected, so those are not left out.
    is_labelled: bool = False

    @classmethod
    def of(cls, entry: Entry, name: str, **fields: Any) -> "FileInput":
        """Return the input for a file in a listing."""
        return cls(name=name, size=entry.size, modified_ns=entry.modified_ns, file=entry.location, **fields)

    @property
    def path(self) -> StoragePath:
        """Return where the file is."""
        return self.file

    @property
    def constants(self) -> dict[str, str | None]:
        """Return the columns that folder names such as `day=2026-01-31` give.

        A text file that is one document also has its name as its id, and its folder's name as its label.
        """
        pairs = (part.split("=", 1) for part in self.name.split("/")[:-1] if "=" in part)
        partitions = {key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}
        is_document = suffix_of(self.name) == ".txt" and not self.by_line
        return {"id": self.name, "label": self.file.parent.name, **partitions} if is_document else partitions

    def open(self, request: TableRequest) -> Table:
        """Open the file in its format. Raise `WrittenByTars` for a result that a search for a corpus found."""
        if not is_utf8(self.file.path):
            raise BadFile(f"The name of {self.file.path!r} is not UTF-8, so Arrow cannot open it. Rename it.")
        file = TableFile(str(self.file), self.file.open)
        if not self.size and file.suffix != ".txt":
            notices = (f"{file} has no bytes, and is taken to have no rows.",) * (file.suffix in PARQUET_SUFFIXES)
            return WholeTable.of(partial(pa.table, {}), request, notices)
        skips_results = self.is_found and not self.is_labelled
        # A spreadsheet is judged before it is opened, since it may be huge, or lack the text column.
        if skips_results and self.is_result(".csv", ".xlsx"):
            raise WrittenByTars(self.name)
        format_ = format_of(file)
        table = open_table(file, request, LINES if format_ == TEXT and self.by_line else format_)
        if skips_results and kind_of_table(table.stored_schema.names):
            raise WrittenByTars(self.name)
        return table

    def is_result(self, *suffixes: str) -> bool:
        """Return whether this is a part of an output, or a file with one of these suffixes that tars wrote."""
        return bool(unit_of(self.file.name) or (suffix_of(self.name) in suffixes and kind_of_file(self.file)))

    def fingerprint(self) -> str:
        """Return a hash of the file's bytes."""

        def attempt() -> str:
            digest = hashlib.sha256()
            with self.file.open() as stored:
                while block := stored.read_buffer(min(HASH_BLOCK_BYTES, self.size + 1)):
                    digest.update(block)
            return digest.hexdigest()[:DIGITS]

        with self.explaining_errors():
            return with_retries(attempt)

    def check_unchanged(self) -> None:
        """Raise if the file is gone, or has another size or time than when it was listed."""
        entry = self.file.entry()
        if entry is None:
            raise FileNotFoundError
        if (entry.size, entry.modified_ns) != (self.size, self.modified_ns):
            raise ChangedFile(f"{self} changed while it was being read. Run again when it is complete.")

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turn the readers' errors into messages that tell a fault of the file from one of its storage."""
        try:
            yield
        except FileNotFoundError as error:
            raise BadFile(
                f"{self} does not exist. On a cluster, inputs must be on storage that all nodes see."
            ) from error
        except MemoryError:
            raise
        except (BadFile, *PARSER_ERRORS) as error:
            if isinstance(error, OSError) and is_store_error(error):
                raise unreachable(self, error) from error
            if isinstance(error, OSError) and error.errno:
                raise BadFile(
                    f"{self} cannot be read: {cause_of(error)}. Check its permissions and its disk."
                ) from error
            with suppress(OSError, UnicodeError):
                self.check_unchanged()  # a file that is being written looks damaged
            if isinstance(error, BadFile):
                raise
            raise DamagedFile(describe_damage(str(self), error)) from error


class FileSource(Source):
    """The source for files, folders and globs."""

    def accepts(self, given: Any) -> bool:
        """Accept any string, as a path."""
        return isinstance(given, str)

    def list_inputs(self, given: Sequence[str], scope: Scope) -> list[Input]:
        """List each file once, in the order of their names. A name starts below the folder that holds them all."""
        roots = []
        named: dict[StoragePath, Entry] = {}
        found: dict[StoragePath, Entry] = {}
        for path in map(StoragePath.of, given):
            with reading_from(path):
                own = path.file_or_folder()
            if own and scope.output and scope.output.real.holds(path.real):
                raise InputError(f"The input {path} is in the output folder. Choose another --output.")
            if own and not own.is_folder:
                roots.append(path.parent)
                named[path.real] = own
                continue
            root, entries = search(path, is_folder=bool(own), scope=scope)
            roots.append(root)
            found = entries | found
            # To name an output folder is to name its parts.
            named |= {real: e for real, e in entries.items() if unit_of(real.name) and e.location.parent == root}
        start = len(_common_folder(roots))
        is_alone = len(given) == 1 and StoragePath.of(given[0]).real in named
        files = {
            _full_name(entry.location)[start:].lstrip("/"): (real, entry) for real, entry in (found | named).items()
        }
        return [
            FileInput.of(entry, name, is_found=real not in named, by_line=is_alone, is_labelled=bool(scope.split))
            for name, (real, entry) in sorted(files.items(), key=lambda item: item[0].split("/"))
        ]


def _full_name(path: StoragePath) -> str:
    """Return a path that starts with /, for a file in any storage."""
    return path.path if path.is_local else f"/{path.scheme}/{path.path}"


def _common_folder(roots: Sequence[StoragePath]) -> str:
    folder = os.path.commonpath([_full_name(root) for root in roots])
    while "=" in os.path.basename(folder):  # a partition stays a column when it is the only one given
        folder = os.path.dirname(folder)
    return folder
