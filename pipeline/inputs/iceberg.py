"""Iceberg tables as a source, through `pyiceberg`: `iceberg:NAMESPACE.TABLE`, or a table's metadata file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pipeline.inputs.base import Input, Scope, Source
from pipeline.inputs.lakehouse import EmptySnapshot, SnapshotFile, opening_table, reference_to, require_extra
from pipeline.output.manifest import Snapshot
from pipeline.storage.path import StoragePath
from tars_model.tables.base import BATCH_ROWS, Table, TableRequest, numbered

PREFIX = "iceberg:"
METADATA_SUFFIXES = (".metadata.json", ".metadata.json.gz")


@dataclass(frozen=True, kw_only=True)
class IcebergFile(SnapshotFile):
    # pyiceberg's scan task, table metadata and file access.
    task: Any
    metadata: Any
    io: Any
    schema: pa.Schema

    def open(self, request: TableRequest) -> Table:
        rows = self.task.file.record_count
        if self.task.delete_files:
            rows = sum(map(len, self.read(self.schema.names[:1])))
        return IcebergFileTable(request=request, stored_schema=self.schema, row_groups=(rows,), file=self)

    def read(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """pyiceberg holds those columns of the whole file in memory."""
        from pyiceberg.expressions import AlwaysTrue
        from pyiceberg.io.pyarrow import ArrowScan

        schema = pa.schema(map(self.schema.field, columns))
        scan = ArrowScan(self.metadata, self.io, self.metadata.schema().select(*columns), AlwaysTrue())
        for batch in scan.to_record_batches([self.task]):
            table = pa.table(batch).select(columns).cast(schema)
            yield from (table.slice(start, BATCH_ROWS) for start in range(0, len(table), BATCH_ROWS))


@dataclass(frozen=True, kw_only=True)
class IcebergFileTable(Table):
    file: IcebergFile

    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        outer = dict.fromkeys(name if name in self.stored_schema.names else name.split(".")[0] for name in columns)
        return numbered(self.file.read(list(outer)))


class IcebergSource(Source):
    def accepts(self, given: Any) -> bool:
        return isinstance(given, str) and (given.startswith(PREFIX) or given.split("?")[0].endswith(METADATA_SUFFIXES))

    def list_inputs(self, given: Sequence[str], scope: Scope) -> list[Input]:
        require_extra("pyiceberg", "iceberg", given[0])
        from pyiceberg import exceptions

        missing = (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError, FileNotFoundError)
        refused = (exceptions.ForbiddenError, exceptions.UnauthorizedError, exceptions.NotInstalledError)
        unreadable = (exceptions.ValidationError, NotImplementedError, ValueError)
        inputs = []
        for each in given:
            with opening_table(each, lasting=(*missing, *refused, *unreadable)):
                inputs += _list_files(each)
        return inputs


def _load_table(given: str) -> Any:
    from pyiceberg.catalog import load_catalog
    from pyiceberg.table import StaticTable
    from pyiceberg.utils.config import Config

    if given.startswith(PREFIX):
        catalog, _, name = given.removeprefix(PREFIX).rpartition(":")
        known = Config().get_known_catalogs()
        return load_catalog(catalog or (known[0] if len(known) == 1 else None)).load_table(name)
    file = StoragePath.of(given)
    return StaticTable.from_metadata(str(file), _store_properties(file))


def _store_properties(file: StoragePath) -> dict[str, str]:
    """So that pyiceberg reaches the same S3 server as the rest of the run does."""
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


def _list_files(given: str) -> list[Input]:
    from pyiceberg.io.pyarrow import schema_to_pyarrow

    table = _load_table(given)
    current = table.current_snapshot()
    location = table.location().rstrip("/")
    snapshot = Snapshot(
        table=location.rpartition("/")[2],
        id=str(table.metadata.table_uuid),
        reference=given if given.startswith(PREFIX) else reference_to(StoragePath.of(given)),
        version=current and current.snapshot_id,
    )
    schema = schema_to_pyarrow(table.schema(), include_field_ids=False)
    identity = [str(table.metadata.table_uuid), table.metadata.current_schema_id]
    # Each file travels to a worker with this, and needs none of the table's history.
    history: dict[str, object] = {"snapshots": [], "snapshot_log": [], "metadata_log": [], "refs": {}}
    metadata = table.metadata.model_copy(update=history)
    files: list[Input] = [
        IcebergFile.of(
            snapshot,
            task.file.file_path.removeprefix(f"{location}/"),
            task.file.file_size_in_bytes,
            [*identity, sorted(deletes.file_path for deletes in task.delete_files)],
            task=task,
            metadata=metadata,
            io=table.io,
            schema=schema,
        )
        for task in sorted(table.scan().plan_files(), key=lambda task: task.file.file_path)
    ]
    return files or [EmptySnapshot.of(snapshot, "", 0, [*identity], schema=schema)]
