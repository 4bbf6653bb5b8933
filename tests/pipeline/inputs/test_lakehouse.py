"""Delta and Iceberg tables, written by their own libraries."""

import json
import struct
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog import load_catalog
from pyroaring import BitMap

import pipeline
from benchmarks.stores import BUCKET, s3_server
from pipeline.runners.scoring.in_process import LocalRunner
from pipeline.storage.path import StoragePath
from tars_model import InputError
from tests.inputs import documents
from tests.tiny import LABELS, assert_same_rows, predicted, toy_rows

ROWS = pa.table({"id": range(60), "text": toy_rows(60)["text"], "day": ["a b/%", "c"] * 30})
NEW_TEXT = "moon moon soup"


class Delta:
    def __init__(self, location, **options):
        self.name = location
        self.options = options

    def open(self):
        return DeltaTable(self.name, **self.options)

    def append(self, rows):
        write_deltalake(self.name, rows, mode="append", partition_by=["day"], **self.options)

    def delete(self, predicate):
        self.open().delete(predicate)

    def update(self, id_):
        self.open().update(new_values={"text": NEW_TEXT}, predicate=f"id = {id_}")

    def compact(self):
        assert self.open().optimize.compact()["numFilesRemoved"] > 1
        self.open().vacuum(0, dry_run=False, enforce_retention_duration=False)

    def state(self):
        return self.open().to_pyarrow_table(), self.open().version()


class Iceberg:
    def __init__(self, catalog):
        catalog.create_namespace("support")
        self.table = catalog.create_table("support.tickets", ROWS.schema)
        with self.table.update_spec() as spec:
            spec.add_identity("day")

    name = "iceberg:support.tickets"

    def append(self, rows):
        self.table.append(rows)

    def delete(self, predicate):
        self.table.delete(predicate)

    def update(self, id_):
        self.table.overwrite(ROWS[id_ : id_ + 1].set_column(1, "text", [[NEW_TEXT]]), f"id = {id_}")

    def compact(self):
        self.table.overwrite(self.table.scan().to_arrow())

    def state(self):
        return self.table.scan().to_arrow(), self.table.current_snapshot().snapshot_id


def iceberg_in(folder, monkeypatch, **properties):
    """pyiceberg reads its configuration on import."""
    from pyiceberg.utils.config import Config

    properties = {"type": "sql", "uri": f"sqlite:///{folder}/catalog.db", "warehouse": str(folder)} | properties
    (folder / ".pyiceberg.yaml").write_text(yaml.safe_dump({"catalog": {"lake": properties}}))
    monkeypatch.setenv("PYICEBERG_HOME", str(folder))
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG", Config())
    return Iceberg(load_catalog("lake"))


@pytest.fixture(params=["delta", "iceberg"])
def table(request, tmp_path, monkeypatch):
    return Delta(str(tmp_path / "tickets")) if request.param == "delta" else iceberg_in(tmp_path, monkeypatch)


@pytest.fixture
def night(table, tmp_path, nli_model):
    """Scores the table, checks the output against its rows, and gives the pairs that were computed."""

    def run(labels=LABELS, **options):
        result = pipeline.score(table.name, labels, tmp_path / "out", model=nli_model, track=False, **options)
        rows, version = table.state()
        found = pq.read_table(tmp_path / "out").sort_by("id")
        if len(rows):
            assert_same_rows(found, predicted(nli_model, rows.sort_by("id").to_pydict(), labels))
        assert (len(found), result.snapshots) == (len(rows), {"tickets": version})
        assert not (tmp_path / "out/_replaced").exists()
        return result.pairs

    return run


def test_a_night_costs_only_new_and_changed_rows(table, night, tmp_path):
    table.append(ROWS[:40])
    assert night() == 40 * 3
    table.append(ROWS[40:])
    assert night() == 20 * 3
    table.delete("id < 5")
    assert night() == 0
    table.update(17)
    assert night() == 3
    table.compact()
    assert night() == 0
    assert night() == 0
    assert pipeline.report(tmp_path / "out", tmp_path / "page.html").missing_files == []
    table.delete("id >= 0")
    assert night() == 0


def test_scores_outlive_a_stop_and_a_new_label_after_a_compaction(table, night, monkeypatch):
    table.append(ROWS[:30])
    table.append(ROWS[30:])
    night()
    table.compact()

    def stop(*_):
        raise KeyboardInterrupt

    options = {"labels": [*LABELS, "oven"], "on_change": "rescore", "runner": "local"}
    with monkeypatch.context() as patch:
        patch.setattr(LocalRunner, "_score_units", stop)
        with pytest.raises(KeyboardInterrupt):
            night(**options)
    assert night(**options) == 60


def test_partition_values_and_later_columns_are_read(table):
    table.append(ROWS[:4])
    wider = ROWS[4:6].append_column("review", [[{"body": "late"}, {"body": "lost"}]])
    if isinstance(table, Delta):
        write_deltalake(table.name, wider, mode="append", schema_mode="merge")
    else:
        with table.table.update_schema() as schema:
            schema.union_by_name(wider.schema)
        table.append(wider)
    found = documents(table.name, keep=("day", "review.body"))
    assert sorted(zip(found["id"], found["day"], found["review.body"], strict=True)) == list(
        zip(range(6), ["a b/%", "c"] * 3, [None] * 4 + ["late", "lost"], strict=True)
    )


def test_a_missing_extra_gives_its_install_command(table, monkeypatch):
    table.append(ROWS)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    monkeypatch.setitem(sys.modules, "pyiceberg", None)
    with pytest.raises(InputError, match=r"pip install .*\[(delta|iceberg)\]"):
        documents(table.name)


def test_both_are_read_from_s3_by_workers(tmp_path, monkeypatch, nli_model):
    with s3_server() as store:
        delta = Delta(f"s3://{BUCKET}/delta", storage_options={"allow_http": "true"})
        properties = {"s3.endpoint": f"http://127.0.0.1:{store.port}", "s3.region": "us-east-1"}
        iceberg = iceberg_in(tmp_path, monkeypatch, warehouse=f"s3://{BUCKET}/warehouse", **properties)
        delta.append(ROWS[:30])
        iceberg.append(ROWS[30:])
        options = {"output": store.uri("out"), "model": nli_model, "track": False}
        pipeline.score([delta.name, iceberg.table.metadata_location], LABELS, runner="ray", **options)
        delta.delete("id = 0")
        result = pipeline.score([delta.name, iceberg.name], LABELS, **options)
        found = result.to_pandas().sort_values("id")
        assert not (StoragePath.of(options["output"]) / "_replaced").entries()
    assert (result.pairs, list(found["id"])) == (0, list(range(1, 60)))
    assert list(found["label"]) == predicted(nli_model, ROWS[1:].to_pydict(), LABELS)["label"].to_pylist()


def commit(folder, version, *actions):
    (folder / "_delta_log").mkdir(exist_ok=True)
    (folder / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def z85(data):
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = [word for (word,) in struct.iter_unpack(">I", data + b"\0" * (-len(data) % 4))]
    return "".join(digits[word // 85**power % 85] for word in words for power in range(4, -1, -1))


def delta_as_spark_writes_it(folder, features):
    """Renamed columns, and a deletion vector."""

    def field(name, number, kind):
        mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
        return {"name": name, "type": kind, "nullable": True, "metadata": mapping}

    review = {"type": "struct", "fields": [field("body", 3, "string")]}
    schema = {"type": "struct", "fields": [field("id", 1, "long"), field("review", 2, review), field("day", 4, "date")]}
    stored = pa.table({"col-1": range(10), "col-2": [{"col-3": f"text {row}"} for row in range(10)]})
    pq.write_table(stored, folder / "a b.parquet", row_group_size=3)
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap([0, 3, 4, 5, 9]).serialize()
    vector = {"storageType": "i", "pathOrInlineDv": z85(bitmap), "sizeInBytes": len(bitmap), "cardinality": 5}
    configuration = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "4"}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    metadata = {"id": "t", "format": {"provider": "parquet", "options": {}}, "schemaString": json.dumps(schema)}
    file = {"path": "a%20b.parquet", "size": (folder / "a b.parquet").stat().st_size, "deletionVector": vector}
    file |= {"partitionValues": {"col-4": "2026-01-31"}, "modificationTime": 0, "dataChange": True}
    commit(
        folder,
        0,
        {"protocol": protocol},
        {"metaData": metadata | {"partitionColumns": ["day"], "configuration": configuration}},
        {"add": file | {"stats": json.dumps({"numRecords": 10})}},
    )


def test_deletion_vectors_and_renamed_columns(tmp_path):
    delta_as_spark_writes_it(tmp_path, ["columnMapping", "deletionVectors"])
    found = documents(tmp_path, text=("review.body",), keep=("day",))
    assert (found["id"], found["text"]) == ([1, 2, 6, 7, 8], [f"text {row}" for row in (1, 2, 6, 7, 8)])
    assert set(map(str, found["day"])) == {"2026-01-31"}


def test_an_unknown_feature_is_refused_by_name(tmp_path):
    delta_as_spark_writes_it(tmp_path, ["columnMapping", "deletionVectors", "timeCrystals"])
    with pytest.raises(InputError, match="timeCrystals"):
        documents(tmp_path, text=("review.body",))


def test_a_table_that_the_catalog_lacks_is_bad_input(tmp_path, monkeypatch):
    iceberg_in(tmp_path, monkeypatch)
    with pytest.raises(InputError, match=r"iceberg:support\.tikets cannot be read"):
        documents("iceberg:support.tikets")


def test_another_table_of_the_same_name_does_not_drop_the_first_ones_rows(tmp_path, nli_model):
    east, west = (Delta(str(tmp_path / region / "tickets.parquet")) for region in ("east", "west"))
    east.append(ROWS[:4])
    west.append(ROWS[4:6])
    options = {"labels": LABELS, "output": tmp_path / "out", "model": nli_model, "track": False}
    pipeline.score(east.name, **options)
    with pytest.raises(InputError, match="input files that are missing"):
        pipeline.score(west.name, **options)
    result = pipeline.score([east.name, west.name], **options)
    assert (result.documents, result.snapshots) == (6, {east.name: 0, west.name: 0})
