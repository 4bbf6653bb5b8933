"""Read Iceberg tables through `pyiceberg`, given as `iceberg:NAMESPACE.TABLE` or as a metadata file.

pyiceberg's own scan decodes a whole file before it returns a row. So the files are streamed here, and only pyiceberg's
functions for deletes and projection are used. Those are private, which is why its version is held to a narrow range.
"""

import gzip
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.environment import require_extra
from pipeline.inputs.base import Input, Scope, Source
from pipeline.inputs.lakehouse import DataFile, SnapshotFile, opening_table
from pipeline.messages import without_password
from pipeline.output.manifest import Snapshot
from pipeline.storage.path import StoragePath
from tars_model import InputError
from tars_model.tables.base import BATCH_ROWS, Table, TableRequest, numbered
from tars_model.tables.parquet_tables import open_parquet
from tars_model.tables.text_files import TableFile

PREFIX = "iceberg:"
METADATA_SUFFIXES = (".metadata.json", ".metadata.json.gz")


@dataclass(frozen=True, kw_only=True)
class IcebergFile(DataFile):
    """A data file of an Iceberg table."""

    # The table's name, as the user gave it.
    table: str
    # pyiceberg's scan task, table metadata and file access.
    task: Any
    metadata: Any
    io: Any

    def open(self, request: TableRequest) -> Table:
        """Open the file, reading only its footer and its delete files."""
        from pyiceberg.io.pyarrow import _read_all_delete_files

        deletes = self._with_credentials(lambda io: _read_all_delete_files(io, [self.task]))
        deleted = np.unique(np.concatenate([np.zeros(0, np.int64), *deletes.get(self.task.file.file_path, [])]))
        opener = _open_orc if self.task.file.file_format == "ORC" else open_parquet
        return self.live_rows(opener(TableFile(self.name, self._open_stream), request), deleted)

    def read(self, stored: Table, names: list[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        """Yield batches whose columns are matched by field id, and filled from partitions and defaults."""
        from pyiceberg.io.pyarrow import _get_column_projection_values, _to_requested_schema, pyarrow_to_schema

        metadata = self.metadata
        wanted = metadata.schema().select(*names)
        downcast = metadata.format_version < 3  # nanoseconds came with version 3
        in_file = pyarrow_to_schema(stored.stored_schema, metadata.name_mapping(), downcast, metadata.format_version)
        spec = metadata.specs().get(self.task.file.spec_id)
        partition = _get_column_projection_values(self.task.file, wanted, metadata.schema(), spec, in_file.field_ids)
        columns = [column.name for column in in_file.columns if column.field_id in wanted.field_ids]
        schema = pa.schema(map(self.schema.field, names))
        for first, batch in stored.read_stored(columns or stored.stored_schema.names[:1], start):
            projected = _to_requested_schema(
                wanted, in_file, batch, downcast, projected_missing_fields=partition, allow_timestamp_tz_mismatch=True
            )
            yield first, pa.table(projected).select(names).cast(schema)

    def _open_stream(self) -> Any:
        return self._with_credentials(lambda io: io.new_input(self.task.file.file_path).open())

    def _with_credentials(self, read: Callable[[Any], Any]) -> Any:
        """Call `read` with the file access, and again with a new one if it fails: a catalog's credentials expire."""
        try:
            return read(self.io)
        except OSError as error:
            if isinstance(error, FileNotFoundError) or not self.table.startswith(PREFIX):
                raise
        with opening_table(self.table, lasting=()):
            io = _load_table(self.table).io
        return read(io)


@dataclass(frozen=True, kw_only=True)
class _OrcTable(Table):
    file: TableFile

    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        """Yield the file's rows from its start, holding one stripe in memory at a time."""
        from pyarrow.orc import ORCFile

        with self.file.open() as stream:
            orc = ORCFile(stream)
            stripes = (pa.table(orc.read_stripe(number, columns)) for number in range(orc.nstripes))
            yield from numbered(pa.table(batch) for stripe in stripes for batch in stripe.to_batches(BATCH_ROWS))


def _open_orc(file: TableFile, request: TableRequest) -> Table:
    from pyarrow.orc import ORCFile

    with file.open() as stream:
        orc = ORCFile(stream)
        return _OrcTable(request=request, stored_schema=orc.schema, row_groups=(orc.nrows,), file=file)


class IcebergSource(Source):
    """The source of Iceberg tables."""

    def accepts(self, given: Any) -> bool:
        """Return whether this names a table in a catalog, or a metadata file."""
        return isinstance(given, str) and (given.startswith(PREFIX) or given.split("?")[0].endswith(METADATA_SUFFIXES))

    def list_inputs(self, given: Sequence[str], scope: Scope) -> list[Input]:
        """List the data files of each table's current snapshot."""
        require_extra("pyiceberg", "iceberg", f"Reading {without_password(given[0])}")
        from pyiceberg import exceptions

        missing = (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError, FileNotFoundError)
        refused = (exceptions.ForbiddenError, exceptions.UnauthorizedError, exceptions.NotInstalledError)
        unreadable = (exceptions.ValidationError, NotImplementedError, ValueError)
        inputs = []
        seen: dict[object, str] = {}
        for each in given:
            with opening_table(each, lasting=(*missing, *refused, *unreadable)):
                table = _load_table(each)
                if earlier := seen.get(table.metadata.table_uuid):
                    both = without_password(f"{earlier} and {each}")
                    raise InputError(f"{both} are one Iceberg table. Give only its newest metadata file, or its name.")
                seen[table.metadata.table_uuid] = each
                inputs += _list_files(table, each)
        return inputs


def _load_table(given: str) -> Any:
    from pyiceberg.catalog import load_catalog
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.io import load_file_io
    from pyiceberg.table import StaticTable
    from pyiceberg.table.metadata import TableMetadataUtil
    from pyiceberg.utils.config import Config

    if given.startswith(PREFIX):
        catalog, _, name = given.removeprefix(PREFIX).rpartition(":")
        known = Config().get_known_catalogs()
        return load_catalog(catalog or (known[0] if len(known) == 1 else None)).load_table(name)
    # Not through `StaticTable.from_metadata`, which takes a `.metadata.json.gz` file for a folder.
    file = StoragePath.of(given)
    text = gzip.decompress(file.read()) if file.name.endswith((".gz", ".gz.metadata.json")) else file.read()
    json.loads(text, object_hook=_refuse_variant)
    metadata = TableMetadataUtil.parse_raw(text.decode())
    io = load_file_io(_store_properties(file) | metadata.properties, str(file))
    return StaticTable((file.name,), metadata, str(file), io, NoopCatalog(file.name))


def _refuse_variant(entry: dict[str, Any]) -> None:
    """Name a variant column in a table's metadata. pyiceberg lacks that type, and gives only the column's position."""
    if entry.get("type") == "variant" and "name" in entry:
        raise ValueError(f"its column {entry['name']!r} has the type 'variant'")


def _store_properties(file: StoragePath) -> dict[str, str]:
    """Return the properties with which pyiceberg reaches the same S3 server as the rest of the run."""
    if file.scheme != "s3":
        return {}
    _, (options,) = file.filesystem.__reduce__()
    endpoint = options["endpoint_override"]
    properties = {
        "s3.region": file.filesystem.region,
        "s3.endpoint": endpoint if not endpoint or "://" in endpoint else f"{options['scheme']}://{endpoint}",
        "s3.access-key-id": options["access_key"],
        "s3.secret-access-key": options["secret_key"],
    }
    return {name: value for name, value in properties.items() if value}


def _list_files(table: Any, given: str) -> list[Input]:
    from pyiceberg.io.pyarrow import schema_to_pyarrow

    current = table.current_snapshot()
    location = table.location().rstrip("/")
    snapshot = Snapshot(
        table=location.rpartition("/")[2],
        id=str(table.metadata.table_uuid),
        reference=given if given.startswith(PREFIX) else without_password(StoragePath.of(given).uri),
        version=current and current.snapshot_id,
    )
    schema = schema_to_pyarrow(table.schema(), include_field_ids=False)
    identity = [snapshot.id, table.metadata.current_schema_id]
    # The metadata travels to a worker with each file, which needs none of the table's history.
    metadata = table.metadata.model_copy(update={"snapshots": [], "snapshot_log": [], "metadata_log": [], "refs": {}})
    shared = {"schema": schema, "table": snapshot.reference, "metadata": metadata, "io": table.io}
    files: list[Input] = []
    for task in sorted(table.scan().plan_files(), key=lambda task: task.file.file_path):
        name = task.file.file_path.removeprefix(f"{location}/")
        if task.file.file_format == "AVRO":
            raise ValueError(f"its data file {name} is in the Avro format")
        deletes = sorted(each.file_path for each in task.delete_files)
        size = task.file.file_size_in_bytes
        files.append(IcebergFile.of(snapshot, name, size, [*identity, deletes], task=task, **shared))
    return files or [SnapshotFile.of(snapshot, "", 0, identity, schema=schema)]
