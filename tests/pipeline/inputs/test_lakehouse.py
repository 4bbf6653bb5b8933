"""Delta and Iceberg tables, written by their own libraries."""

import gzip
import json
import pickle
import struct
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
import yaml
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog import load_catalog
from pyiceberg.io.pyarrow import PyArrowFileIO, schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyroaring import BitMap

import pipeline
from benchmarks.stores import BUCKET, s3_server
from pipeline.inputs.base import Scope
from pipeline.inputs.delta import _storage_options
from pipeline.inputs.sources import describe_inputs, list_inputs
from pipeline.runners.scoring.in_process import LocalRunner
from pipeline.storage.path import StoragePath
from tars_model import InputError, TarsError
from tars_model.tables.base import BadFile, TableRequest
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
        assert len(found) == len(rows)
        assert result.snapshots == {"tickets": version}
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


@pytest.mark.parametrize("runner", ["local", pytest.param("ray", marks=pytest.mark.slow)])
def test_both_are_read_from_s3(tmp_path, monkeypatch, nli_model, runner):
    with s3_server() as store:
        delta = Delta(f"s3://{BUCKET}/delta", storage_options={"allow_http": "true"})
        properties = {"s3.endpoint": f"http://127.0.0.1:{store.port}", "s3.region": "us-east-1"}
        iceberg = iceberg_in(tmp_path, monkeypatch, warehouse=f"s3://{BUCKET}/warehouse", **properties)
        delta.append(ROWS[:30])
        iceberg.append(ROWS[30:])
        options = {"output": store.uri("out"), "model": nli_model, "track": False}
        pipeline.score([delta.name, iceberg.table.metadata_location], LABELS, runner=runner, **options)
        delta.delete("id = 0")
        result = pipeline.score([delta.name, iceberg.name], LABELS, **options)
        found = result.to_pandas().sort_values("id")
        assert not (StoragePath.of(options["output"]) / "_replaced").entries()
    assert result.pairs == 0
    assert list(found["id"]) == list(range(1, 60))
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
    assert result.documents == 6
    assert result.snapshots == {east.name: 0, west.name: 0}


def column(name, kind="string", **metadata):
    return {"name": name, "type": kind, "nullable": True, "metadata": metadata}


def struct_of(*fields):
    return {"type": "struct", "fields": list(fields)}


def describe_delta(fields, **configuration):
    metadata = {"id": "t", "format": {"provider": "parquet", "options": {}}, "partitionColumns": []}
    return {"metaData": metadata | {"schemaString": json.dumps(struct_of(*fields)), "configuration": configuration}}


def write_delta(folder, rows, fields, features=(), path="a.parquet", **configuration):
    """Write a table of one file by hand, with timestamps as Spark writes them."""
    folder.mkdir(exist_ok=True)
    pq.write_table(rows, folder / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    file = {"path": path, "size": 700, "partitionValues": {}, "modificationTime": 0, "dataChange": True}
    commit(folder, 0, {"protocol": protocol}, describe_delta(fields, **configuration), {"add": file})
    return folder


TEXT = pa.table({"text": ["late"]})


def test_a_comment_or_an_identity_column_does_not_make_a_file_new(tmp_path, nli_model):
    def scored(version, *fields):
        commit(tmp_path / "t", version, describe_delta(fields))
        return pipeline.score(str(tmp_path / "t"), LABELS, tmp_path / "out", model=nli_model, track=False).scored

    write_delta(tmp_path / "t", pa.table({"id": [1], "text": ["late"]}), [])
    assert scored(1, column("id", "long", **{"delta.identity.highWaterMark": 1}), column("text")) == 1
    assert scored(2, column("id", "long", **{"delta.identity.highWaterMark": 2}), column("text", comment="Body")) == 0
    assert scored(3, column("id", "long"), column("text"), column("more")) == 1


def test_a_file_keeps_the_stamp_and_the_fingerprint_that_stored_outputs_have(tmp_path):
    [plain] = list_inputs([str(write_delta(tmp_path / "a", TEXT, [column("text"), column("é")]))], Scope())
    [commented] = list_inputs([str(write_delta(tmp_path / "b", TEXT, [column("text", comment="Body")]))], Scope())
    assert plain.fingerprint() == "9a2e515edd3e4e8cb6b9123e688bf194"
    assert plain.modified_ns == 694369174915638504
    assert commented.modified_ns == 412639659869849329


def test_sparks_timestamps_keep_their_dates(tmp_path):
    rows = TEXT.append_column("until", [[datetime(9999, 12, 31)]])
    write_delta(tmp_path, rows, [column("text"), column("until", "timestamp")])
    assert documents(tmp_path, id_=None, keep=("until",))["until"] == [datetime(9999, 12, 31, tzinfo=UTC)]


def test_nested_names_are_matched_in_any_case_and_order(tmp_path):
    inner = struct_of(column("added"), column("body"), column("stars", "long"))
    listed = {"type": "array", "elementType": inner, "containsNull": True}
    mapped = {"type": "map", "keyType": "string", "valueType": inner, "valueContainsNull": True}
    value = {"Stars": 2, "dropped": 0, "BODY": "late"}
    by_key = pa.array([[("k", value)]], pa.map_(pa.string(), pa.scalar(value).type))
    rows = pa.table({"Review": [value], "all": [[value]], "by_key": by_key})
    write_delta(tmp_path, rows, [column("review", inner), column("all", listed), column("by_key", mapped)])
    found = documents(tmp_path, text=("review.body",), id_=None, keep=("all", "by_key"))
    assert found["text"] == ["late"]
    assert found["all"] == [[{"added": None, "body": "late", "stars": 2}]]
    assert found["by_key"] == [[("k", found["all"][0][0])]]


def test_columns_are_matched_by_field_id_where_the_table_says_so(tmp_path):
    def mapped(name, number):
        return column(name, **{"delta.columnMapping.id": number, "delta.columnMapping.physicalName": name})

    stored = [pa.field(name, pa.string(), metadata={"PARQUET:field_id": id_}) for name, id_ in [("a", "1"), ("b", "2")]]
    fields = [mapped("text", 2), mapped("b", 1), mapped("a", 3)]
    rows = pa.table([["first"], ["second"]], pa.schema(stored))
    write_delta(tmp_path, rows, fields, ["columnMapping"], **{"delta.columnMapping.mode": "id"})
    found = documents(tmp_path, id_=None, keep=("a", "b"))
    assert [found[name] for name in ("text", "a", "b")] == [["second"], [None], ["first"]]


def test_a_shredded_variant_is_refused_only_where_it_is_read(tmp_path):
    rows = TEXT.append_column("extra", [[{"metadata": b"\1\0\0", "value": b"", "typed_value": 1}]])
    features = ["typeWidening-preview", "variantType", "variantShredding-preview"]
    write_delta(tmp_path, rows, [column("text"), column("extra", "variant")], features)
    assert documents(tmp_path, id_=None)["text"] == ["late"]
    with pytest.raises(InputError, match=r"'extra' of .* is a shredded variant"):
        documents(tmp_path, id_=None, keep=("extra",))


@pytest.mark.parametrize("prefix", ["", "file:", "file://", "file://localhost"])
def test_a_shallow_clone_names_its_files_in_full(tmp_path, prefix):
    pq.write_table(pa.table({"text": ["elsewhere"]}), tmp_path / "b c.parquet")
    write_delta(tmp_path / "clone", TEXT, [column("text")], path=f"{prefix}{tmp_path}/b%20c.parquet")
    assert documents(tmp_path / "clone", id_=None)["text"] == ["elsewhere"]


def test_a_percent_escape_in_a_path_never_leads_to_another_table(tmp_path):
    for name in ("a%20b", "a b"):
        write_delta(tmp_path / name, TEXT, [column("text")])
    with pytest.raises(InputError, match="a%20b, whose path has a % escape"):
        documents(tmp_path / "a%20b", id_=None)


def test_delta_is_given_the_region_that_arrow_found(monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-3")
    root = StoragePath.of("s3://key:secret@lake/table?endpoint_override=127.0.0.1:9&scheme=http")
    assert _storage_options(root)["aws_region"] == root.filesystem.region == "eu-west-3"


@pytest.fixture
def iceberg(tmp_path, monkeypatch):
    return iceberg_in(tmp_path, monkeypatch)


def data_file(path, rows, file_format=FileFormat.PARQUET, content=DataFileContent.DATA):
    """Describe a file of the partition `c`, which pyiceberg did not write."""
    fields = {"file_path": str(path), "file_format": file_format, "content": content, "record_count": rows}
    file = DataFile.from_args(**fields, partition=Record("c"), file_size_in_bytes=path.stat().st_size)
    file.spec_id = 1
    return file


def add_to(iceberg, file):
    with iceberg.table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)


def test_an_iceberg_file_is_streamed_by_row_groups_without_its_deleted_rows(iceberg, tmp_path):
    iceberg.table.transaction().set_properties({"write.parquet.row-group-limit": 10}).commit_transaction()
    iceberg.append(ROWS.filter([False, True] * 30))
    iceberg.table.update_schema().rename_column("text", "body").commit()
    [file] = list_inputs([iceberg.name], Scope())
    deletes = tmp_path / "deletes.parquet"
    pq.write_table(pa.table({"file_path": [file.task.file.file_path] * 3, "pos": [0, 21, 29]}), deletes)
    file.task.delete_files = {data_file(deletes, 3, content=DataFileContent.POSITION_DELETES)}
    table = pickle.loads(pickle.dumps(file.open(TableRequest(("body",)))))  # as a worker gets it
    assert table.row_groups == (9, 10, 8)
    [(first, batch)] = table.read(["id", "body"], 20)
    assert first == 19
    assert batch["id"].to_pylist() == [41, 45, 47, 49, 51, 53, 55, 57]
    assert batch["body"][0].as_py() == ROWS["text"][41].as_py()


def test_an_orc_file_is_read_and_an_avro_file_is_refused_by_name(iceberg, tmp_path):
    schema = schema_to_pyarrow(iceberg.table.schema().select("id", "text"), file_format=FileFormat.ORC)
    pyarrow.orc.write_table(pa.table([[7], ["late"]], schema), tmp_path / "a.orc")
    add_to(iceberg, data_file(tmp_path / "a.orc", 1, FileFormat.ORC))
    assert documents(iceberg.name, keep=("day",)) == {"id": [7], "day": ["c"], "text": ["late"], "status": [0]}
    (tmp_path / "b.avro").touch()
    add_to(iceberg, data_file(tmp_path / "b.avro", 1, FileFormat.AVRO))
    with pytest.raises(InputError, match=r"support\.tickets cannot be read: .*b\.avro is in the Avro format"):
        documents(iceberg.name)


def test_an_error_of_pyicebergs_names_the_file(iceberg, tmp_path):
    pq.write_table(TEXT, tmp_path / "no-ids.parquet")
    add_to(iceberg, data_file(tmp_path / "no-ids.parquet", 1))
    with pytest.raises(BadFile, match=r"tickets/.*no-ids\.parquet cannot be read .*field-ids"):
        documents(iceberg.name)


class ExpiredAccess(PyArrowFileIO):
    def new_input(self, location):
        raise OSError("AWS Error ACCESS_DENIED during HeadObject operation: The provided token has expired.")


def test_expired_credentials_are_renewed_and_a_failure_to_renew_is_worth_a_retry(iceberg):
    iceberg.append(ROWS[:1])
    [file] = list_inputs([iceberg.name], Scope())
    file = replace(file, io=ExpiredAccess())
    [(_, batch)] = file.open(TableRequest(("text",))).read(["id"])
    assert batch["id"].to_pylist() == [0]
    iceberg.table.catalog.drop_table("support.tickets")
    with pytest.raises(TarsError) as failure:
        describe_inputs([file], TableRequest(("text",)))
    assert failure.value.exit_code == 1


def test_two_metadata_files_of_one_table_are_refused(iceberg):
    iceberg.append(ROWS[:2])
    earlier = iceberg.table.metadata_location
    iceberg.compact()
    with pytest.raises(InputError, match="are one Iceberg table"):
        documents(earlier, iceberg.table.metadata_location)


@pytest.mark.parametrize("name", ["v1.metadata.json.gz", "v1.gz.metadata.json"])
def test_a_compressed_metadata_file_is_read(iceberg, tmp_path, name):
    iceberg.append(ROWS[:1])
    (tmp_path / name).write_bytes(gzip.compress(Path(iceberg.table.metadata_location).read_bytes()))
    assert documents(tmp_path / name)["id"] == [0]


def test_a_column_of_an_unknown_type_is_named(iceberg):
    file = Path(iceberg.table.metadata_location)
    metadata = json.loads(file.read_text())
    metadata["schemas"][0]["fields"].append({"id": 9, "name": "payload", "type": "variant", "required": False})
    file.write_text(json.dumps(metadata))
    with pytest.raises(InputError, match=r"'payload' has the type 'variant'"):
        documents(file)
    with pytest.raises(InputError, match=r"fields\.3\.type Value error, Unsupported field type: 'variant'\. Check"):
        documents(iceberg.name)
