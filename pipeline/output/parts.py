"""Writes and reads parts. A part is one work unit's Parquet file: its name gives its rows, and its footer the rest."""

from __future__ import annotations

import base64
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel, Field

from pipeline.output.units import Unit
from pipeline.storage.path import StoragePath
from pipeline.storage.retries import is_store_error, with_retries
from tars_model.classifiers.tagger import TaggedChunk
from tars_model.decisions.decider import PAIR_SCHEMA, Decider
from tars_model.decisions.layouts import score_lists
from tars_model.decisions.scores import STATUS_NAMES, Status
from tars_model.decisions.tags import Tags
from tars_model.texts import DIGEST

_NAME = re.compile(r"part-(\d{6,})-(\d{12})-(\d{12})\.parquet")
_FOOTER_KEY = b"tars"
_DIGESTS_KEY = b"tars_texts"
PART_ERRORS = (OSError, ValueError, LookupError, TypeError)


def part_name(unit: Unit) -> str:
    """Return the file name of a unit's part."""
    return f"part-{unit.file:06}-{unit.start:012}-{unit.stop:012}.parquet"


def unit_of(name: str) -> Unit | None:
    """Return the unit that a file name stands for, or None if the file is no part."""
    return Unit(*map(int, match.groups())) if (match := _NAME.fullmatch(name)) else None


class Tally(BaseModel):
    """Counts that add up across parts."""

    pairs: int = 0
    labels: Counter[str] = Field(default_factory=Counter)
    statuses: Counter[str] = Field(default_factory=Counter)
    # Documents that were scored, and got no label.
    unlabelled: int = 0
    # Documents that a cascade's static stage passed on to its encoder.
    passed_on: int = 0
    # Documents in each language, judged from a few. Counted only where the model reads nothing but English.
    languages: Counter[str] = Field(default_factory=Counter)

    @property
    def documents(self) -> int:
        """The number of documents, whatever their status."""
        return self.statuses.total()

    def add(self, other: Tally) -> None:
        """Add another tally's counts to this one."""
        self.pairs += other.pairs
        self.labels.update(other.labels)
        self.statuses.update(other.statuses)
        self.unlabelled += other.unlabelled
        self.passed_on += other.passed_on
        self.languages.update(other.languages)

    @classmethod
    def of(cls, tallies: Iterable[Tally]) -> Tally:
        """Return the sum of some tallies."""
        total = cls()
        for tally in tallies:
            total.add(tally)
        return total


def is_damage(error: Exception) -> bool:
    """Tell whether an error means that a part is gone or broken, and not that its store failed for a moment."""
    return isinstance(error, FileNotFoundError) or not (is_store_error(error) or getattr(error, "errno", None))


class Footer(BaseModel):
    """What a part records about itself: what made it, from which input, and its counts."""

    # Fingerprints, and the name that the input had.
    recipe: str
    content: str
    input: str
    tally: Tally = Field(default_factory=Tally)
    # In the pairs layout, where ids may repeat: runs of [rows in a document, documents].
    document_rows: list[tuple[int, int]] = []

    @property
    def rows_per_document(self) -> np.ndarray:
        """How many rows each document has, in the pairs layout."""
        return np.repeat(*np.array(self.document_rows).T)

    @classmethod
    def read(cls, part: StoragePath) -> Footer | None:
        """Read a part's footer, or return None if the part is damaged."""

        def attempt() -> pq.FileMetaData:
            with part.open() as file:
                return pq.read_metadata(file)

        try:
            return cls.of(with_retries(attempt))
        except PART_ERRORS as error:
            if not is_damage(error):
                raise
            return None

    @classmethod
    def of(cls, metadata: pq.FileMetaData) -> Footer:
        """Parse the footer in a Parquet file's metadata."""
        return cls.model_validate_json(metadata.metadata[_FOOTER_KEY])


class OutputRows(NamedTuple):
    """The output for some consecutive documents."""

    table: pa.Table
    tally: Tally
    document_rows: np.ndarray


def output_rows(carried: pa.Table, chunk: TaggedChunk) -> OutputRows:
    """Join a chunk's results to `carried`, which has the id and kept columns of all the texts that it is from."""
    scores, results, text_rows = chunk
    if "selected" in results.schema.names:
        chosen = results["label"].filter(results["selected"])
        labelled = pc.count_distinct(pa.array(text_rows).filter(results["selected"])).as_py()
        document_rows = np.unique(text_rows, return_counts=True)[1]
    else:
        chosen = pc.list_flatten(results["labels"])
        labelled = np.count_nonzero(pc.list_value_length(results["labels"]))
        document_rows = np.zeros(0, int)
    tally = Tally(
        pairs=scores.computed,
        passed_on=scores.passed_on,
        labels=Counter({count["values"]: count["counts"] for count in pc.value_counts(chosen).to_pylist()}),
        statuses=Counter({STATUS_NAMES[code]: int(n) for code, n in enumerate(np.bincount(scores.status)) if n}),
        unlabelled=int((scores.status <= Status.TRUNCATED).sum() - labelled),
    )
    schema = pa.schema([*carried.schema, *results.schema])
    is_row_for_row = len(text_rows) == len(scores) > 0
    own = carried.slice(text_rows[0], len(text_rows)) if is_row_for_row else carried.take(text_rows)
    columns = own.columns + results.columns
    return OutputRows(pa.Table.from_arrays(columns, schema=schema), tally, document_rows)


def open_part(part: StoragePath) -> tuple[pq.ParquetFile, Footer]:
    """Read a whole part into memory, and return it with its footer."""
    parquet = pq.ParquetFile(pa.BufferReader(part.read()))
    return parquet, Footer.of(parquet.metadata)


def read_tags(parquet: pq.ParquetFile, footer: Footer, decider: Decider) -> Tags:
    """Read the results of a part in any layout."""
    if footer.document_rows:
        table = parquet.read(PAIR_SCHEMA.names, use_threads=False)
        return Tags.of_pairs(table, footer.rows_per_document, decider)
    if "scores" not in parquet.schema_arrow.names:
        wide = parquet.read(use_threads=False)
        return Tags.of_documents(wide.append_column("scores", score_lists(wide, decider)), decider)
    return Tags.of_documents(parquet.read(["labels", "scores", "status"], use_threads=False), decider)


def read_digests(part: StoragePath) -> np.ndarray:
    """Read the hash of each document's text. Only the parts of a Delta or Iceberg table have them."""
    with part.open() as file:
        return np.frombuffer(base64.b64decode(pq.read_metadata(file).metadata.get(_DIGESTS_KEY, b"")), DIGEST)


def _repeating_columns(schema: pa.Schema) -> list[str]:
    plain = [field.name for field in schema if field.name != "id" and not pa.types.is_floating(field.type)]
    return [*plain, "labels.list.element", "scores.list.element.label", "path.list.element"]


def encode_part(
    schema: pa.Schema, pieces: Sequence[OutputRows], footer: Footer, digests: np.ndarray | None = None
) -> tuple[pa.Buffer, Tally]:
    """Return a part's bytes and its tally. `footer` is completed from the pieces."""
    tally = Tally.of([footer.tally, *(piece.tally for piece in pieces)])
    counts = np.hstack([[], *(p.document_rows for p in pieces)])
    starts = np.flatnonzero(np.diff(counts, prepend=0))
    runs = [(int(rows), int(n)) for rows, n in zip(counts[starts], np.diff(starts, append=len(counts)), strict=True)]
    sink = pa.BufferOutputStream()
    # Looking for repeats among scores and ids would take longer than all the rest of the writing.
    with pq.ParquetWriter(sink, schema, use_dictionary=_repeating_columns(schema)) as writer:
        if pieces:
            writer.write_table(pa.concat_tables(piece.table for piece in pieces))
        completed = footer.model_copy(update={"tally": tally, "document_rows": runs})
        writer.add_key_value_metadata({_FOOTER_KEY: completed.model_dump_json()})
        if digests is not None:
            writer.add_key_value_metadata({_DIGESTS_KEY: base64.b64encode(digests.tobytes())})
    return sink.getvalue(), tally
