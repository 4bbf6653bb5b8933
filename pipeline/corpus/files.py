"""What each input file holds: its format, its columns and how many rows."""

import hashlib
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.corpus.listing import PARQUET_SUFFIXES, Listed, list_inputs, no_documents
from pipeline.corpus.problems import BadFile, NotDocuments, reading
from pipeline.corpus.text_formats import CSV_SUFFIXES, JSON_SUFFIXES, CsvFormat, JsonFormat, TextSource
from pipeline.storage.place import Place
from pipeline.storage.retries import patiently
from tars_model.errors import InputError, listing
from tars_model.fingerprints import DIGITS
from tars_model.text_files import is_utf8

# Most of the time that a store takes is latency.
THREADS = 16
Item = TypeVar("Item")
Result = TypeVar("Result")
log = logging.getLogger("tars")


@dataclass(frozen=True)
class InputFile(Listed):
    row_groups: tuple[int, ...]
    stored_schema: pa.Schema
    # None for Parquet.
    text_format: CsvFormat | JsonFormat | None = None
    # What the `datasets` library wrote of its features, which names the classes of a label column.
    features: bytes = b"{}"

    @property
    def rows(self) -> int:
        return sum(self.row_groups)

    @property
    def partitions(self) -> dict[str, str | None]:
        """Columns that are kept in folder names such as `day=2026-01-31`."""
        pairs = (part.split("=", 1) for part in self.name.split("/")[:-1] if "=" in part)
        return {
            key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, value in pairs
            if key not in self.stored_schema.names
        }

    @cached_property
    def schema(self) -> pa.Schema:
        """With the partitions, and each field of a struct under a name such as `review.body`."""
        nested = [inner for field in self.stored_schema for inner in _inner_fields(field)]
        nested = [field for field in nested if field.name not in self.stored_schema.names]
        return pa.schema([*self.stored_schema, *nested, *((key, pa.string()) for key in self.partitions)])


def _inner_fields(field: pa.Field) -> Iterator[pa.Field]:
    for inner in field.flatten() if pa.types.is_struct(field.type) else []:
        yield from (inner, *_inner_fields(inner))


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    threads = ThreadPoolExecutor(THREADS)
    try:
        return list(threads.map(work, items))
    finally:
        threads.shutdown(cancel_futures=True)


def find_inputs(
    inputs: Sequence[str], output: Place | None = None, wanted: Sequence[str] = ("text",), catalog: Place | None = None
) -> list[InputFile]:
    """For commands that need every file to be sound."""
    files, problems = describe_all(list_inputs(inputs, output, [catalog] if catalog else []), wanted)
    for problem in problems.values():
        raise problem
    if not files:
        raise no_documents(", ".join(str(Place.of(given)) for given in inputs))
    return [file for file in files if file.rows] or files


def describe_all(
    listed: Sequence[Listed], wanted: Sequence[str], known: Sequence[str] = ()
) -> tuple[list[InputFile], dict[str, InputError]]:
    """The files that can be read, and what is wrong with the others.

    `wanted` are columns, a text's first. `known` names files that held documents on earlier runs.
    """

    def attempt(file: Listed) -> InputFile | InputError:
        try:
            return _describe(file, wanted)
        except InputError as error:
            return error

    outcomes = dict(zip((file.name for file in listed), in_parallel(attempt, listed), strict=True))
    series = set(map(_series, [*known, *(name for name, found in outcomes.items() if isinstance(found, InputFile))]))
    others = []
    for file in listed:
        if isinstance(error := outcomes[file.name], NotDocuments) and not _is_meant(file):
            if _series(file.name) in series:
                outcomes[file.name] = BadFile(str(error))
            else:
                others.append(file.name)
                del outcomes[file.name]
    if others:
        log.warning("Left out, as they are not documents with a column %r: %s.", wanted[0], listing(others, 5))
    if hollow := [file.name for file in listed if not file.size and file.name.lower().endswith(PARQUET_SUFFIXES)]:
        log.warning("Taken to have no rows, as they have no bytes: %s.", listing(hollow, 5))
    files = [outcome for outcome in outcomes.values() if isinstance(outcome, InputFile)]
    return files, {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, InputError)}


def _is_meant(file: Listed) -> bool:
    suffix = TextSource(file.path, False).suffix
    return file.role == "named" or (
        file.role == "found" and suffix in CSV_SUFFIXES + JSON_SUFFIXES and suffix != ".json"
    )


def _series(name: str) -> str:
    """The same for the numbered parts that a job writes, so that a damaged one does not pass for some other file."""
    return re.sub(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|\d+", "#", name.rpartition("/")[2])


def _describe(file: Listed, wanted: Sequence[str]) -> InputFile:
    if not is_utf8(file.path.path):
        raise BadFile(f"The name of {file.path.path!r} is not UTF-8, so Arrow cannot open it. Rename it.")
    if not file.size:
        return InputFile(**vars(file), row_groups=(), stored_schema=pa.schema([]))
    with reading(file.path):
        if is_parquet(file.path):
            return patiently(_describe_parquet, file)
        source = TextSource(file.path, gzipped=file.path.read(2) == b"\x1f\x8b")
    kind: Any = CsvFormat if source.suffix in CSV_SUFFIXES else JsonFormat
    if source.suffix not in ("", *CSV_SUFFIXES, *JSON_SUFFIXES):
        raise NotDocuments(f"{file.path} is not a Parquet, JSON Lines or CSV file. Convert it to one of those.")
    with reading(file.path, kind.kind):
        found = patiently(kind.survey, source, wanted)
    return InputFile(**vars(file), row_groups=(found.rows,), stored_schema=found.schema, text_format=found)


def _describe_parquet(file: Listed) -> InputFile:
    with file.path.open() as stored:
        parquet = pq.ParquetFile(stored)
        groups = tuple(parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups))
    schema = parquet.schema_arrow
    features = (schema.metadata or {}).get(b"huggingface", b"{}")
    return InputFile(**vars(file), row_groups=groups, stored_schema=schema.remove_metadata(), features=features)


def is_parquet(file: Place) -> bool:
    return file.name.lower().endswith(PARQUET_SUFFIXES) or file.read(4) == b"PAR1"


def fingerprint_content(file: Listed) -> str:
    def attempt() -> str:
        digest = hashlib.sha256()
        with file.path.open() as stored:
            while block := stored.read_buffer(min(8 << 20, file.size + 1)):
                digest.update(block)
        return digest.hexdigest()[:DIGITS]

    with reading(file.path):
        return patiently(attempt)
