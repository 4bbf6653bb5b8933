"""CSV and JSON Lines corpora, gzipped or not. They can only be read from their start."""

from __future__ import annotations

import gzip
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any

import pyarrow as pa

from pipeline.corpus.problems import BadFile, NotDocuments
from pipeline.storage.place import Place
from tars_model.errors import InputError, listing
from tars_model.text_files import CsvLayout, find_csv_layout, first_text_line, guess_encoding, is_filler

CSV_SUFFIXES, JSON_SUFFIXES = (".csv", ".tsv"), (".jsonl", ".ndjson", ".json")
BATCH_ROWS, BATCH_CHARACTERS = 2048, 16 << 20
_JSON_TYPES = {
    frozenset(): pa.null(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}


@dataclass(frozen=True)
class TextSource:
    place: Place
    gzipped: bool

    def __str__(self) -> str:
        return str(self.place)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.place.name.lower().removesuffix(".gz")).suffix

    @contextmanager
    def open(self, mode: str = "r", **options: Any) -> Iterator[IO[Any]]:
        with io.BufferedReader(self.place.open(), 1 << 20) as stored:
            data: Any = gzip.GzipFile(fileobj=stored) if self.gzipped else stored
            # A stray byte then costs one row its text, not the file.
            options.setdefault("errors", "surrogateescape")
            yield data if mode == "rb" else io.TextIOWrapper(data, **options)


@dataclass(frozen=True)
class CsvFormat:
    """Every value is text, so that `007` and `NA` stay what they are."""

    kind = "CSV"
    layout: CsvLayout
    schema: pa.Schema
    rows: int

    @classmethod
    def survey(cls, source: TextSource, wanted: Sequence[str]) -> CsvFormat:
        layout = find_csv_layout(source, wanted, guess_encoding(source))
        if layout is None or wanted[0] not in (names := layout.names(wanted)):
            raise NotDocuments(
                f"{source} has no header with the column {wanted[0]!r}; it starts with {first_text_line(source)!r}. "
                "Add a header row, or name the column with --text-column."
            )
        return cls(layout, pa.schema([(name, pa.string()) for name in names]), sum(1 for _ in _csv_rows(layout)))

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        places = {name: self.schema.names.index(name) for name in columns}
        for rows in _batches((sum(map(len, row)), row) for row in _csv_rows(self.layout)):
            yield pa.table({name: _strings([row[place] or None for row in rows]) for name, place in places.items()})


@dataclass(frozen=True)
class JsonFormat:
    """A column of mixed types is text, in which lists, objects and numbers are JSON."""

    kind = "JSON Lines"
    source: TextSource
    encoding: str
    schema: pa.Schema
    rows: int

    @classmethod
    def survey(cls, source: TextSource, wanted: Sequence[str]) -> JsonFormat:
        encoding, rows = guess_encoding(source, legacy=False), 0
        kinds: dict[str, set[type]] = {}
        others: dict[str, None] = {}
        for _, record in _json_records(source, encoding):
            rows += 1
            for name in wanted:
                if (value := _dig(record, name)) is not None:
                    is_huge = type(value) is int and not -(2**63) <= value < 2**63
                    kinds.setdefault(name, set()).add(str if is_huge else type(value))
            if len(others) < 100:
                others |= dict.fromkeys(record)
        fields = dict.fromkeys(others, pa.null()) | {
            name: _JSON_TYPES.get(frozenset(found), pa.string()) for name, found in kinds.items()
        }
        if rows and (wanted[0] not in fields or kinds.get(wanted[0]) == {dict}):
            raise NotDocuments(
                f"{source} has no text field {wanted[0]!r}. Its fields are {listing(others, 40)}. "
                "Name one with --text-column, and a nested one as in review.body."
            )
        return cls(source, encoding, pa.schema(fields), rows)

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        for records in _batches(_json_records(self.source, self.encoding)):
            yield pa.table({name: self._column(name, [_dig(record, name) for record in records]) for name in columns})

    def _column(self, name: str, values: list[Any]) -> pa.Array:
        if (kind := self.schema.field(name).type) != pa.string():
            return pa.array(values, kind)
        return _strings([v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values])


def _csv_rows(layout: CsvLayout) -> Iterator[list[str]]:
    try:
        yield from (row for _, row in layout.rows(keep_empty=True))
    except InputError as error:
        raise BadFile(str(error)) from error


def _json_records(source: TextSource, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    problem: type[InputError] = NotDocuments
    with source.open(encoding=encoding, newline="\n") as file:
        for number, line in enumerate(file, 1):
            try:
                record = json.loads(line.lstrip("\ufeff"), strict=False)
            except (ValueError, RecursionError):
                if is_filler(line.strip()):
                    continue
                record = None
            if not isinstance(record, dict):
                raise (problem if source.suffix in ("", ".json") else BadFile)(
                    f"{source}, line {number:,}: not a JSON object. JSON Lines has one on each line; correct the file."
                )
            problem = BadFile
            yield len(line), record


def _dig(record: Any, name: str) -> Any:
    if name in record or "." not in name:
        value = record.get(name)
        return None if value != value else value  # pandas and Python write a missing value as NaN
    outer, inner = name.split(".", 1)
    return _dig(record[outer], inner) if isinstance(record.get(outer), dict) else None


def _batches(sized_rows: Iterable[tuple[int, Any]]) -> Iterator[list[Any]]:
    rows, total = [], 0
    for size, row in sized_rows:
        rows.append(row)
        total += size
        if len(rows) == BATCH_ROWS or total > BATCH_CHARACTERS:
            yield rows
            rows, total = [], 0
    if rows:
        yield rows


def _strings(values: list[str | None]) -> pa.Array:
    try:
        return pa.array(values, pa.string())
    except UnicodeError:
        # Left as bytes that are not UTF-8, which gives the row the status `invalid`.
        raw = [value and value.encode(errors="surrogatepass") for value in values]
        return pa.array(raw, pa.binary()).view(pa.string())
