"""Writes catalogs as files, in each format that can hold a threshold."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import yaml

from tars_model.catalog.fields import FORMER_IDS, NONE_EXAMPLES, field_names, fields_named, known_fields
from tars_model.catalog.files import read_entries
from tars_model.catalog.labels import Catalog
from tars_model.catalog.parents import with_parents
from tars_model.checkpoints.card import CATALOG_FILE
from tars_model.errors import InputError
from tars_model.tables.base import column_key
from tars_model.tables.formulas import encode_csv

Records = list[dict[str, Any]]


def write_catalog(catalog: Catalog, path: Path) -> None:
    """Write a catalog in the format that the file's name stands for."""
    path.write_bytes(encode_catalog(catalog, path.name))


def save_catalog(catalogs: Sequence[Catalog], model: Path) -> None:
    """Save the catalogs that a model was trained on as one. Where they share an id, the first one's label wins."""
    records = {record["id"]: record for catalog in reversed(catalogs) for record in catalog.records()}
    ids = dict.fromkeys(id_ for catalog in catalogs for id_ in catalog.ids)
    # A type or a catch-all that one catalog states must not come to hold for the labels of another.
    distinct = {catalog.fingerprint: catalog for catalog in catalogs}.values()
    sharers = Counter(task for catalog in distinct for task in catalog.tasks)
    for record in records.values():
        if sharers[record.get("task")] > 1:
            record.pop("task_type", None)
            record.pop("catch_all", None)
    write_catalog(Catalog.from_records(records[id_] for id_ in ids).uncalibrated(), model / CATALOG_FILE)


def encode_catalog(catalog: Catalog, name: str, written: Mapping[str, Mapping[str, Any]] | None = None) -> bytes:
    """Return the bytes of a catalog file called `name`. `written` has each id's fields as its source had them."""
    encode = _ENCODERS.get(Path(name).suffix.lower())
    if encode is None:
        raise InputError(f"{name} cannot hold a catalog with thresholds. End it with .csv, .yaml, .json or .parquet.")
    if encode is _as_csv and (padded := [id_ for id_ in catalog.ids if id_ != id_.strip()]):
        raise InputError(f"{name} would lose the blanks around the id {padded[0]!r}. End it with .yaml or .json.")
    written = written or {}
    # One spelling for all labels, or a table would have a field in two columns.
    names = [name for fields in written.values() for name in fields]
    spellings = field_names(names) | fields_named({name: name for name in names}, ["parent"])
    records = catalog.records()
    for label, record in zip(catalog, records, strict=True):
        if label.former_ids and label.id not in written:
            record[FORMER_IDS] = list(label.former_ids)
    paths = [fields_named(fields, ["path"]).get("path") for fields in written.values()]
    if paths and "parent" not in spellings and all(isinstance(path, str) for path in paths):  # these say it already
        records = [{key: value for key, value in record.items() if key != "parent"} for record in records]
    return encode([_as_written(record, written.get(record["id"], {}), spellings) for record in records])


def _as_written(record: dict[str, Any], written: Mapping[str, Any], spellings: Mapping[str, str]) -> dict[str, Any]:
    """Merge a record into the user's own fields, which keep their names and places."""
    respelt = {name: spellings[key] for key, name in field_names(written).items()}
    theirs = {respelt.get(name, name): _plain(value) for name, value in written.items()}
    return theirs | {spellings.get(key, key): value for key, value in record.items()}


def _plain(value: Any) -> Any:
    """Return a value in JSON's types, so that one such as a date from Parquet becomes text."""
    return json.loads(json.dumps(value, default=str))


def written_fields(path: Path, encoding: str | None, tree: bool) -> dict[str, dict[str, Any]]:
    """Map each id in a catalog file to the fields of its entry, in the user's spelling and order."""
    written, name = read_entries(path, encoding, tree)
    rows = with_parents(written, name) if tree else [(where, known_fields(entry)) for where, entry in written]
    return {
        str(fields.get("id", fields.get("name"))): entry
        for (_, entry), (_, fields) in zip(written, rows, strict=True)
        if isinstance(entry, dict)
    }


def _columns(records: Records) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record))


def flat_cell(column: str, value: Any) -> Any:
    """Return a value as one cell. The lists that a catalog reads get an item a line, and other nested values JSON."""
    if isinstance(value, list) and column_key(column) in ("examples", NONE_EXAMPLES, FORMER_IDS):
        return "\n".join(" ".join(str(item).splitlines()) for item in value)
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return value


def _as_csv(records: Records) -> bytes:
    # The reader takes that column as the sign that cells were guarded against becoming formulas.
    columns = _columns(records)
    if "calibrated_for" not in field_names(columns):
        columns.append("calibrated_for")
    return encode_csv(columns, ([flat_cell(column, record.get(column)) for column in columns] for record in records))


def _as_parquet(records: Records) -> bytes:
    import pyarrow.parquet as pq

    def column(name: str) -> pa.Array:
        values = [record.get(name) for record in records]
        try:
            return pa.array(values)
        except pa.ArrowException:  # of mixed types
            return pa.array([value if value is None else str(flat_cell(name, value)) for value in values])

    table = pa.table({name: column(name) for name in _columns(records)})
    pq.write_table(table, sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def _as_yaml(records: Records) -> bytes:
    return yaml.safe_dump(records, allow_unicode=True, sort_keys=False, encoding="utf-8")


_ENCODERS: dict[str, Callable[[Records], bytes]] = {
    ".csv": _as_csv,
    ".json": lambda records: json.dumps(records, indent=1).encode(),
    ".yaml": _as_yaml,
    ".yml": _as_yaml,
    ".parquet": _as_parquet,
    ".pq": _as_parquet,
}
