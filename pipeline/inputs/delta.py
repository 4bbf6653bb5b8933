"""Read Delta Lake tables. `deltalake` reads the log, and the files that it names are read as any Parquet is."""

import glob
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import pyarrow as pa

from pipeline.environment import require_extra
from pipeline.inputs.base import Input, Scope, Source
from pipeline.inputs.lakehouse import DataFile, SnapshotFile, opening_table
from pipeline.messages import without_password
from pipeline.output.manifest import Snapshot
from pipeline.storage.errors import reading_from
from pipeline.storage.path import StoragePath, is_uri
from tars_model import InputError
from tars_model.errors import listing
from tars_model.fingerprints import fingerprint_json
from tars_model.tables.base import Table, TableRequest
from tars_model.tables.formats import FORMATS
from tars_model.tables.parquet_tables import open_parquet
from tars_model.tables.text_files import TableFile, is_utf8, suffix_of

# Each is also read under its earlier name, which ends with "-preview".
READABLE_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint", "vacuumProtocolCheck"),
    *("variantType", "variantShredding"),
}
_PHYSICAL_NAME = "delta.columnMapping.physicalName"
_FIELD_ID = "delta.columnMapping.id"


@dataclass(frozen=True, kw_only=True)
class DeltaFile(DataFile):
    """A data file of a Delta table."""

    file: StoragePath
    # The values of the partition columns, by their physical names.
    partition: dict[str, Any]
    # The numbers of its deleted rows, ascending.
    deleted: np.ndarray
    maps_by_id: bool

    @property
    def path(self) -> StoragePath:
        """Return the location of the Parquet file."""
        return self.file

    def open(self, request: TableRequest) -> Table:
        """Open the file, reading only its footer."""
        return self.live_rows(open_parquet(TableFile(str(self.file), self.file.open), request), self.deleted)

    def read(self, stored: Table, names: list[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        """Yield batches whose columns are matched by physical name or field id, and filled from the partition."""
        in_file = {name: self._as_stored(self.schema.field(name), stored.stored_schema) for name in names}
        present = [field.name for field in in_file.values() if field.name in stored.stored_schema.names]
        for first, batch in stored.read_stored(present or stored.stored_schema.names[:1], start):
            yield first, pa.table({name: self._column(self.schema.field(name), in_file[name], batch) for name in names})

    def _column(self, field: pa.Field, in_file: pa.Field, batch: pa.Table) -> pa.Array:
        if _physical_name(field) in self.partition:
            return pa.repeat(pa.scalar(self.partition[_physical_name(field)], field.type), len(batch))
        if in_file.name not in batch.column_names:  # it was added after this file was written
            return pa.nulls(len(batch), field.type)
        return batch[in_file.name].combine_chunks().cast(in_file.type).view(field.type)

    def _as_stored(self, field: pa.Field, candidates: Iterable[pa.Field]) -> pa.Field:
        """Return a field with the names, nested ones included, that it has among a file's fields."""
        for stored in candidates:
            if self.maps_by_id and (id_ := _metadata(stored, "PARQUET:field_id")):
                is_same = id_ == _metadata(field, _FIELD_ID)
            else:
                is_same = stored.name.casefold() == _physical_name(field).casefold()
            if is_same:
                return field.with_name(stored.name).with_type(self._type_as_stored(field, stored.type))
        return field.with_name(f"absent {field.name}")

    def _type_as_stored(self, field: pa.Field, stored: pa.DataType) -> pa.DataType:
        kind = field.type
        if pa.types.is_struct(kind):
            if {inner.name for inner in kind} == {"metadata", "value"} and "typed_value" in stored.names:
                raise InputError(f"The column {field.name!r} of {self} is a shredded variant. Leave that column out.")
            return pa.struct(self._as_stored(inner, stored) for inner in kind)
        if pa.types.is_map(kind):
            key = self._type_as_stored(kind.key_field, stored.key_type)
            return pa.map_(key, self._type_as_stored(kind.item_field, stored.item_type))
        if pa.types.is_list(kind):
            return pa.list_(self._type_as_stored(kind.value_field, stored.value_type))
        return kind


def _metadata(field: pa.Field, key: str) -> str:
    return (field.metadata or {}).get(key.encode(), b"").decode()


def _physical_name(field: pa.Field) -> str:
    """Return the name that a column has in the files, which stays when the column is renamed."""
    return _metadata(field, _PHYSICAL_NAME) or field.name


class DeltaSource(Source):
    """The source of Delta Lake tables."""

    def accepts(self, given: Any) -> bool:
        """Return whether this names a folder that holds a Delta log."""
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
        """List the data files of each table's latest version."""
        require_extra("deltalake", "delta", f"Reading {without_password(given[0])}")
        from deltalake.exceptions import DeltaError

        inputs = []
        for root in map(StoragePath.of, given):
            with opening_table(str(root), lasting=(DeltaError, ValueError, PermissionError)):
                inputs += _list_files(root)
        return inputs


def _list_files(root: StoragePath) -> list[Input]:
    from deltalake import DeltaTable

    if root.is_local and unquote(root.path) != root.path:  # it would read the decoded path, even from a URI
        raise InputError(f"deltalake cannot read {root}, whose path has a % escape. Rename that folder.")
    table = DeltaTable(str(root), storage_options=_storage_options(root))
    features = {name.removesuffix("-preview") for name in table.protocol().reader_features or ()}
    if unknown := features - READABLE_FEATURES:
        raise ValueError(f"it uses the feature {listing(sorted(unknown))}")
    id_ = str(table.metadata().id)
    snapshot = Snapshot(table=root.name, id=id_, reference=without_password(root.uri), version=table.version())
    schema = pa.schema(table.schema().to_arrow())
    schema_json = table.schema().to_json()
    layout_json = _without_annotations(schema_json)
    maps_by_id = table.metadata().configuration.get("delta.columnMapping.mode") == "id"
    deletions = _deleted_rows(table, root) if "deletionVectors" in features else {}
    actions = pa.table(table.get_add_actions())
    actions = actions.select([name for name in ("path", "size_bytes", "partition") if name in actions.column_names])
    physical_names = {field.name: _physical_name(field) for field in schema}
    files: list[Input] = []
    for action in sorted(actions.to_pylist(), key=lambda action: action["path"]):
        name = unquote(action["path"])
        path = _locate(name, root)
        deleted = deletions.pop(path.real.path, np.zeros(0, np.int64))
        digest = hashlib.sha256(deleted.tobytes()).hexdigest()
        partition = {physical_names.get(key, key): value for key, value in action.get("partition", {}).items()}
        fields = {"file": path, "schema": schema, "partition": partition, "deleted": deleted, "maps_by_id": maps_by_id}
        file = DeltaFile.of(snapshot, name, action["size_bytes"], [id_, schema_json, digest], **fields)
        # The stamp covers the whole schema, as stored outputs expect. Where it differs, this fingerprint decides.
        files.append(replace(file, content=fingerprint_json([name, file.size, [id_, layout_json, digest]])))
    if deletions:
        raise InputError(f"{root} has deletion vectors for files that it does not list. Run OPTIMIZE on it.")
    return files or [SnapshotFile.of(snapshot, "", 0, [id_, schema_json], schema=schema)]


def _without_annotations(schema_json: str) -> str:
    """Drop from a schema what has no bearing on its rows, such as comments and an identity column's last value."""

    def strip(entry: dict[str, Any]) -> dict[str, Any]:
        if "nullable" in entry and isinstance(metadata := entry.get("metadata"), dict):
            entry["metadata"] = {key: metadata[key] for key in (_FIELD_ID, _PHYSICAL_NAME) if key in metadata}
        return entry

    return json.dumps(json.loads(schema_json, object_hook=strip), separators=(",", ":"), ensure_ascii=False)


def _locate(name: str, root: StoragePath) -> StoragePath:
    """Return the location of a file that the log names. A shallow clone names another table's files in full."""
    name = re.sub(r"^file:(//[^/]*)?(?=/)", "", name)
    return StoragePath.of(name) if is_uri(name) or name.startswith("/") else root / name


def _deleted_rows(table: Any, root: StoragePath) -> dict[str, np.ndarray]:
    """Return the numbers of each file's deleted rows, keyed by its real path."""
    deleted = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, is_kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            rows = np.flatnonzero(~is_kept.values.to_numpy(zero_copy_only=False))
            deleted[_locate(unquote(uri), root).real.path] = rows
    return deleted


def _storage_options(root: StoragePath) -> dict[str, str]:
    """Return the options with which `deltalake` reaches the same S3 server. It reads the environment itself."""
    if root.scheme != "s3":
        return {}
    uri = urlsplit(root.connection)
    given = dict(parse_qsl(uri.query))
    # Unlike Arrow, `deltalake` does not ask S3 for a bucket's region, and refuses an http:// endpoint by default.
    options = {"aws_region": root.filesystem.region, "allow_http": "true"}
    if endpoint := given.get("endpoint_override"):
        url = endpoint if "://" in endpoint else f"{given.get('scheme', 'https')}://{endpoint}"
        options["aws_endpoint_url"] = url
    if uri.username and uri.password:
        options |= {"aws_access_key_id": unquote(uri.username), "aws_secret_access_key": unquote(uri.password)}
    return options
