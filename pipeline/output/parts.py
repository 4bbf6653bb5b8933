"""Parts: the Parquet file of each work unit. Its name says which rows it covers, and its footer what it holds."""

from __future__ import annotations

import json
import re
import uuid
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.corpus.units import Unit
from pipeline.durable import commit
from tars_model import Catalog
from tars_model.decisions import PAIR_SCHEMA, Decider, result_schema
from tars_model.scores import STATUS_NAMES, Scores

_NAME = re.compile(r"part-(\d{6,})-(\d{12})-(\d{12})\.parquet")
_TALLY_KEY = "tars.tally"


def part_name(unit: Unit) -> str:
    return f"part-{unit.file:06}-{unit.start:012}-{unit.stop:012}.parquet"


def unit_of(name: str) -> Unit | None:
    return Unit(*map(int, match.groups())) if (match := _NAME.fullmatch(name)) else None


def output_schema(carried: pa.Schema, catalog: Catalog, layout: str) -> pa.Schema:
    return pa.schema([*carried, *(PAIR_SCHEMA if layout == "pairs" else result_schema(catalog))])


@dataclass
class Tally:
    """Counts that add up across parts."""

    pairs: int = 0
    labels: Counter[str] = field(default_factory=Counter)
    statuses: Counter[str] = field(default_factory=Counter)

    @property
    def documents(self) -> int:
        return self.statuses.total()

    def add(self, other: Tally) -> None:
        self.pairs += other.pairs
        self.labels.update(other.labels)
        self.statuses.update(other.statuses)

    @classmethod
    def read(cls, part: Path) -> Tally | None:
        """None for a damaged part."""
        try:
            stored = json.loads(pq.read_metadata(part).metadata[_TALLY_KEY.encode()])
        except (pa.ArrowInvalid, LookupError, TypeError):
            return None
        return cls(stored["pairs"], Counter(stored["labels"]), Counter(stored["statuses"]))


def output_rows(carried: pa.Table, scores: Scores, decider: Decider, layout: str) -> tuple[pa.Table, Tally]:
    if layout == "pairs":
        rows, results = decider.decide_pairs(scores)
        carried, chosen = carried.take(rows), results["label"].filter(results["selected"])
    else:
        results = decider.decide(scores)
        chosen = pc.list_flatten(results["labels"])
    tally = Tally(
        int(scores.scored.sum()) * scores.values.shape[1],
        Counter({count["values"]: count["counts"] for count in pc.value_counts(chosen).to_pylist()}),
        Counter({STATUS_NAMES[status]: int(count) for status, count in enumerate(np.bincount(scores.status)) if count}),
    )
    schema = pa.schema([*carried.schema, *results.schema])
    return pa.Table.from_arrays(carried.columns + results.columns, schema=schema), tally


def write_part(staging: Path, final: Path, schema: pa.Schema, pieces: Iterable[tuple[pa.Table, Tally]]) -> Tally:
    """The part appears whole or not at all, and writing it twice leaves it there once."""
    partial, total = staging / f"{uuid.uuid4().hex}.partial", Tally()
    try:
        with pq.ParquetWriter(partial, schema) as writer:
            for table, tally in pieces:
                writer.write_table(table)
                total.add(tally)
            writer.add_key_value_metadata({_TALLY_KEY: json.dumps(vars(total))})
        commit(partial, final)
    finally:
        partial.unlink(missing_ok=True)
    return total
