"""Delta Lake tables as a source. `deltalake` reads the log, and the files that it names are read as any Parquet is."""

import glob
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import pyarrow as pa

from pipeline.inputs.base import Input, Scope, Source
from pipeline.inputs.lakehouse import EmptySnapshot, SnapshotFile, opening_table, reference_to, require_extra
from pipeline.output.manifest import Snapshot
from pipeline.storage.errors import reading_from
from pipeline.storage.path import StoragePath, is_uri
from tars_model import InputError
from tars_model.errors import listing
from tars_model.tables.base import Table, TableRequest
from tars_model.tables.formats import FORMATS
from tars_model.tables.parquet_tables import open_parquet
from tars_model.tables.text_files import TableFile, is_utf8, suffix_of

READABLE_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint", "vacuumProtocolCheck"),
    *("variantType", "variantType-preview"),
}
_PHYSICAL_NAME = b"delta.columnMapping.physicalName"


@dataclass(frozen=True, kw_only=True)
class DeltaFileTable(Table):
    """A data file in the table's present columns, without its deleted rows."""

    parquet: Table
    partition: dict[str, Any]
    deleted: np.ndarray

    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        outer = dict.fromkeys(name if name in self.stored_schema.names else name.split(".")[0] for name in columns)
        fields = [self.stored_schema.field(name) for name in outer]
        in_file = self.parquet.stored_schema.names
        wanted = list(filter(None, map(self._name_in_file, fields))) or in_file[:1]
        # No row lies earlier in the file than among those that remain.
        for first, batch in self.parquet.read_stored(wanted, start):
            before, beyond = np.searchsorted(self.deleted, [first, first + len(batch)])
            is_kept = np.ones(len(batch), bool)
            is_kept[self.deleted[before:beyond] - first] = False
            table = pa.table({field.name: self._column(field, batch) for field in fields})
            yield first - int(before), table.filter(is_kept) if beyond > before else table

    def _name_in_file(self, field: pa.Field) -> str | None:
        """Delta ignores case. None for a column that was added after this file was written."""
        wanted = _physical(field).name.casefold()
        return next((name for name in self.parquet.stored_schema.names if name.casefold() == wanted), None)

    def _column(self, field: pa.Field, batch: pa.Table) -> pa.Array:
        if field.name in self.partition:
            return pa.repeat(pa.scalar(self.partition[field.name], field.type), len(batch))
        if (name := self._name_in_file(field)) is None:
            return pa.nulls(len(batch), field.type)
        return batch[name].combine_chunks().cast(_physical(field).type).view(field.type)


def _physical(field: pa.Field) -> pa.Field:
    """With the names that it has in the files, which stay when a column is renamed."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_physical, kind))
    elif pa.types.is_map(kind):
        kind = pa.map_(_physical(kind.key_field), _physical(kind.item_field))
    elif pa.types.is_list(kind):
        kind = pa.list_(_physical(kind.value_field))
    return field.with_name((field.metadata or {}).get(_PHYSICAL_NAME, b"").decode() or field.name).with_type(kind)


@dataclass(frozen=True, kw_only=True)
class DeltaFile(SnapshotFile):
    file: StoragePath
    schema: pa.Schema
    partition: dict[str, Any]
    # The numbers of its deleted rows, ascending.
    deleted: np.ndarray

    @property
    def path(self) -> StoragePath:
        return self.file

    def open(self, request: TableRequest) -> Table:
        parquet = open_parquet(TableFile(str(self.file), self.file.open), request)
        ends = np.cumsum([0, *parquet.row_groups])
        remaining = np.diff(ends - np.searchsorted(self.deleted, ends))
        return DeltaFileTable(
            request=request,
            stored_schema=self.schema,
            row_groups=tuple(remaining.tolist()),
            parquet=parquet,
            partition=self.partition,
            deleted=self.deleted,
        )


class DeltaSource(Source):
    def accepts(self, given: Any) -> bool:
        if not isinstance(given, str) or not is_utf8(given):
            return False
        path = StoragePath.of(given)
        # A store is not asked about what looks like a file, since a run may name thousands.
        is_named_as_file = suffix_of(path.name) in FORMATS.keys() - {""} and not given.endswith("/")
        if glob.has_magic(path.path) or (is_named_as_file and not path.is_local):
            return False
        with reading_from(path):
            return (path / "_delta_log").file_or_folder() is not None

    def list_inputs(self, given: Sequence[str], scope: Scope) -> list[Input]:
        require_extra("deltalake", "delta", given[0])
        from deltalake.exceptions import DeltaError

        inputs = []
        for root in map(StoragePath.of, given):
            with opening_table(str(root), lasting=(DeltaError, ValueError, PermissionError)):
                inputs += _list_files(root)
        return inputs


def _list_files(root: StoragePath) -> list[Input]:
    from deltalake import DeltaTable

    table = DeltaTable(str(root), storage_options=_storage_options(root))
    _require_readable(table, root)
    snapshot = Snapshot(
        table=root.name, id=str(table.metadata().id), reference=reference_to(root), version=table.version()
    )
    schema = pa.schema(table.schema().to_arrow())
    identity = [table.metadata().id, table.schema().to_json()]
    deletions = _deleted_rows(table)
    actions = pa.table(table.get_add_actions())
    actions = actions.select([name for name in ("path", "size_bytes", "partition") if name in actions.column_names])
    logical_names = {_physical(field).name: field.name for field in schema}
    files: list[Input] = []
    for action in sorted(actions.to_pylist(), key=lambda action: action["path"]):
        name = unquote(action["path"])
        # A shallow clone names the files of another table in full.
        file = StoragePath.of(name) if is_uri(name) or name.startswith(("/", "file://")) else root / name
        deleted = deletions.pop(file.real.path, np.zeros(0, np.int64))
        files.append(
            DeltaFile.of(
                snapshot,
                name,
                action["size_bytes"],
                [*identity, hashlib.sha256(deleted.tobytes()).hexdigest()],
                file=file,
                schema=schema,
                partition={logical_names.get(key, key): value for key, value in action.get("partition", {}).items()},
                deleted=deleted,
            )
        )
    if deletions:
        raise InputError(f"{root} has deletion vectors for files that it does not list. Run OPTIMIZE on it.")
    return files or [EmptySnapshot.of(snapshot, "", 0, [*identity], schema=schema)]


def _require_readable(table: Any, root: StoragePath) -> None:
    unknown = set(table.protocol().reader_features or ()) - READABLE_FEATURES
    if table.metadata().configuration.get("delta.columnMapping.mode") == "id":
        unknown.add("columnMapping by id")
    if unknown:
        raise InputError(
            f"The Delta table {root} uses {listing(sorted(unknown))}, which cannot be read. "
            "Drop that feature from the table, or export its rows to Parquet."
        )


def _deleted_rows(table: Any) -> dict[str, np.ndarray]:
    """By each file's real path."""
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    deleted = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, is_kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            rows = np.flatnonzero(~is_kept.values.to_numpy(zero_copy_only=False))
            deleted[StoragePath.of(unquote(uri)).real.path] = rows
    return deleted


def _storage_options(root: StoragePath) -> dict[str, str]:
    """What the URI says of the store. `deltalake` reads the environment itself."""
    uri = urlsplit(root.connection)
    given = dict(parse_qsl(uri.query))
    options = {"aws_region": given["region"]} if "region" in given else {}
    if endpoint := given.get("endpoint_override"):
        url = endpoint if "://" in endpoint else f"{given.get('scheme', 'https')}://{endpoint}"
        options["aws_endpoint_url"] = url
    if uri.username and uri.password:
        options |= {"aws_access_key_id": unquote(uri.username), "aws_secret_access_key": unquote(uri.password)}
    # Or it refuses an endpoint that the user has given as http://.
    return options | {"allow_http": "true"} if root.scheme == "s3" else {}
