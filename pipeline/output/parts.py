"""Parts: the Parquet file of each work unit. Its name says which rows it covers, and its footer what it holds."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel

from pipeline.corpus.units import Unit
from pipeline.storage.place import Place
from pipeline.storage.retries import is_store_error, patiently
from tars_model import Catalog
from tars_model.decisions import PAIR_SCHEMA, Decider, result_schema
from tars_model.scores import STATUS_NAMES, Scores, Status

_NAME = re.compile(r"part-(\d{6,})-(\d{12})-(\d{12})\.parquet")
_FOOTER_KEY = b"tars"


def part_name(unit: Unit) -> str:
    return f"part-{unit.file:06}-{unit.start:012}-{unit.stop:012}.parquet"


def unit_of(name: str) -> Unit | None:
    return Unit(*map(int, match.groups())) if (match := _NAME.fullmatch(name)) else None


def output_schema(carried: pa.Schema, catalog: Catalog, layout: str) -> pa.Schema:
    return pa.schema([*carried, *(PAIR_SCHEMA if layout == "pairs" else result_schema(catalog))])


class Tally(BaseModel):
    """Counts that add up across parts."""

    pairs: int = 0
    labels: Counter[str] = Counter()
    statuses: Counter[str] = Counter()
    # Documents that were scored, and got no label.
    unlabelled: int = 0

    @property
    def documents(self) -> int:
        return self.statuses.total()

    def add(self, other: Tally) -> None:
        self.pairs += other.pairs
        self.labels.update(other.labels)
        self.statuses.update(other.statuses)
        self.unlabelled += other.unlabelled

    @classmethod
    def of(cls, tallies: Iterable[Tally]) -> Tally:
        total = cls()
        for tally in tallies:
            total.add(tally)
        return total


def is_damage(error: Exception) -> bool:
    """Whether a part is gone or broken. A disk or a store that fails for a moment says nothing about the part."""
    return isinstance(error, FileNotFoundError) or not (is_store_error(error) or getattr(error, "errno", None))


class Footer(BaseModel):
    # Fingerprints, and the name that the input had.
    recipe: str
    content: str
    input: str
    tally: Tally = Tally()
    # In the pairs layout, where ids may repeat: runs of [rows in a document, documents].
    document_rows: list[tuple[int, int]] = []

    @classmethod
    def read(cls, part: Place) -> Footer | None:
        """None for a damaged part."""

        def attempt() -> pq.FileMetaData:
            with part.open() as file:
                return pq.read_metadata(file)

        try:
            return cls.of(patiently(attempt))
        except (OSError, ValueError, LookupError, TypeError) as error:
            if not is_damage(error):
                raise
            return None

    @classmethod
    def of(cls, metadata: pq.FileMetaData) -> Footer:
        return cls.model_validate_json(metadata.metadata[_FOOTER_KEY])


class Piece(NamedTuple):
    """The output for some consecutive documents."""

    table: pa.Table
    tally: Tally
    document_rows: np.ndarray


def output_rows(carried: pa.Table, scores: Scores, decider: Decider, layout: str) -> Piece:
    rows = np.zeros(0, int)
    if layout == "pairs":
        rows, results = decider.decide_pairs(scores)
        carried, chosen = carried.take(rows), results["label"].filter(results["selected"])
        labelled = pc.count_distinct(pa.array(rows).filter(results["selected"])).as_py()
    else:
        results = decider.decide(scores)
        chosen = pc.list_flatten(results["labels"])
        labelled = np.count_nonzero(pc.list_value_length(results["labels"]))
    tally = Tally(
        pairs=scores.computed,
        labels=Counter({count["values"]: count["counts"] for count in pc.value_counts(chosen).to_pylist()}),
        statuses=Counter({STATUS_NAMES[code]: int(n) for code, n in enumerate(np.bincount(scores.status)) if n}),
        unlabelled=int((scores.status <= Status.TRUNCATED).sum() - labelled),
    )
    schema = pa.schema([*carried.schema, *results.schema])
    return Piece(pa.Table.from_arrays(carried.columns + results.columns, schema=schema), tally, np.bincount(rows))


def encode_part(schema: pa.Schema, pieces: Sequence[Piece], footer: Footer) -> tuple[pa.Buffer, Tally]:
    """`footer` is completed from the pieces."""
    tally, counts = Tally.of(piece.tally for piece in pieces), np.hstack([[], *(p.document_rows for p in pieces)])
    starts = np.flatnonzero(np.diff(counts, prepend=0))
    runs = [(int(rows), int(n)) for rows, n in zip(counts[starts], np.diff(starts, append=len(counts)), strict=True)]
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, schema) as writer:
        if pieces:
            writer.write_table(pa.concat_tables(piece.table for piece in pieces))
        completed = footer.model_copy(update={"tally": tally, "document_rows": runs})
        writer.add_key_value_metadata({_FOOTER_KEY: completed.model_dump_json()})
    return sink.getvalue(), tally
