"""However a corpus was saved, the same documents come out of it."""

import datetime
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.inputs.base import Scope
from pipeline.inputs.sources import describe_inputs, list_inputs
from tars_model import InputError
from tars_model.tables.base import BadFile, TableRequest
from tests.inputs import documents
from tests.tiny import write_parquet

IDS, TEXTS = ["007", "NA", "3"], ['café, "new"\nline', "", "text"]
CSV = 'id,text\n007,"café, ""new""\nline"\nNA,\n3,text\n'
JSON_LINES = "".join(json.dumps({"id": id_, "text": text}) + "\n" for id_, text in zip(IDS, TEXTS, strict=True))


CLEAN = {"id": IDS, "text": TEXTS, "status": [0, 2, 0]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV.encode()),
        ("a.CSV", CSV.replace("id,text", "Exported today\n\n ID , Text").encode("utf-8-sig") + b"\r\n\r\n"),
        ("a.csv", CSV.encode("utf-16")),
        ("a.csv", 'id;text\r\n007;"café, ""new""\nline"\r\nNA;\r\n3;text'.encode("cp1252")),
        ("a.tsv", 'id\ttext\n007\t"café, ""new""\nline"\nNA\t\n3\ttext\n'.encode()),
        ("a.csv", CSV.replace('""new""', '\\"new\\"').encode()),
        ("a.csv", CSV.replace('line"', 'line"  ').encode()),
        ("a.csv.gz", gzip.compress(CSV.encode())),
        ("a.jsonl", JSON_LINES.encode()),
        ("a.ndjson", JSON_LINES.replace("}\n", "}\r\n\r\n").replace('""', "NaN").encode("utf-8-sig")),
        ("a.jsonl", JSON_LINES.replace('"3"', "3").replace(', "text": ""', "").encode("utf-16")),
        ("a.json.gz", gzip.compress(JSON_LINES[:20].encode()) + gzip.compress(JSON_LINES[20:].encode())),
        ("part-00000.gz", gzip.compress(JSON_LINES.encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_files_give_the_clean_files_documents(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert documents(tmp_path) == documents(tmp_path / name) == CLEAN


@pytest.mark.parametrize(
    "kind", [pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string())]
)
def test_any_type_of_text_beside_empty_and_foreign_files(tmp_path, kind):
    write_parquet(tmp_path / "part-0", {"id": IDS, "text": pa.array(TEXTS).cast(kind)})
    write_parquet(tmp_path / "no-rows.parquet", {"other": pa.array([], pa.int8())})
    write_parquet(tmp_path / "deep/_temporary/0/a.parquet", {"id": IDS, "text": TEXTS})
    for name, content in {
        "nothing.parquet": "",
        "labels.csv": "id,name\na,b",
        "info.json": "{\n}",
        "README": "x",
    }.items():
        (tmp_path / name).write_text(content)
    assert documents(tmp_path) == CLEAN


def test_nested_fields_and_partitions_are_columns(tmp_path):
    rows = [{"id": "a", "post": {"title": "T", "body": {"text": "B"}}}, {"id": "b", "post": None}]
    write_parquet(tmp_path / "day=1%2F2/a.parquet", pa.Table.from_pylist(rows).to_pydict())
    (tmp_path / "day=3").mkdir()
    (tmp_path / "day=3/a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for day, folder in [("1/2", "day=1%2F2"), ("3", "day=3")]:
        found = documents(tmp_path / folder, text=["post.title", "post.body.text"], keep=["day"])
        assert found == {"id": ["a", "b"], "day": [day, day], "text": ["T\nB", ""], "status": [0, 2]}


@pytest.mark.parametrize("name", ["Comment", "comment"])
def test_a_repeated_text_column_is_joined(tmp_path, name):
    (tmp_path / "a.csv").write_text("id,Comment,Comment\n1,late,broken\n2,,lost\n3,,\n")
    assert documents(tmp_path / "a.csv", text=[name])["text"] == ["late\nbroken", "lost", ""]


@pytest.mark.parametrize("header", ["id,ID ,Text,TEXT", "id,id,text,note", "ID,ID,text,note"])
def test_other_repeated_columns_are_refused(tmp_path, header):
    (tmp_path / "a.csv").write_text(f"{header}\n1,2,a,b\n")
    with pytest.raises(InputError, match="has several columns named"):
        documents(tmp_path / "a.csv")


def test_sparks_timestamps_keep_their_dates(tmp_path):
    times = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), datetime.datetime(2026, 1, 31, 1, 2, 3, 456)]
    write_parquet(
        tmp_path / "a.parquet", {"id": IDS, "text": TEXTS, "until": times}, flavor="spark", store_schema=False
    )
    assert pq.ParquetFile(tmp_path / "a.parquet").schema.column(2).physical_type == "INT96"
    assert documents(tmp_path, keep=["until"])["until"] == times


def test_a_stray_byte_costs_one_row_and_a_lone_column_keeps_every_document(tmp_path):
    (tmp_path / "a.csv").write_bytes('text\ncafé\n""\ntext\n\n'.encode() + b"\xff\n")
    (tmp_path / "b.jsonl").write_bytes(b'{"text": "\xff"}\n{"text": "\\ud83d"}\n{"text": "\xc3\xa9"}')
    found = documents(tmp_path, id_=None)
    assert found["text"] == ["café", "", "text", "", "", "", "é"]
    assert found["status"] == [0, 2, 0, 3, 3, 3, 0]
    assert found["id"][3:5] == ["a.csv:3", "b.jsonl:0"]


def test_a_broken_character_in_an_id_or_a_kept_column_leaves_the_output_readable(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(
        '{"id": "é", "text": "é", "note": ""}\n'.encode() + b'{"id": "b\xff", "text": "a", "note": "\xff"}'
    )
    found = documents(tmp_path, keep=["note"])
    assert found["id"] == ["é", "b\ufffd"]
    assert found["note"] == ["", "\ufffd"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", JSON_LINES.encode()[:-5], "a.jsonl, line 3: not a JSON object"),
        ("a.json", b'[{"text": "a"}', "a.json is not a whole list of objects.*line 1 column 15"),
        ("a.jsonl", b'{"body": "a"}', "no text field 'text'. Its fields are 'body'"),
        ("a.csv", b'id,text\n1,"open\n2,b', "line 2: a quote is opened"),
        ("a.csv", b"id,text\n1,a,b", "line 2: more values"),
        ("a.csv", b"id,body\n1,a", "no header with the column 'text'"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-9], "a.csv.gz is not a readable CSV file"),
        ("a.doc", b"text", "is not a Parquet, CSV, JSON, Excel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        documents(tmp_path / name)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 50)), min_size=1, max_size=5), st.integers(1, 30))
def test_any_split_into_files_row_groups_and_units_gives_the_same_documents(tmp_path_factory, splits, unit_rows):
    folder, start = tmp_path_factory.mktemp("split"), 0
    table = pa.table({"id": range(201), "text": [f"text {row}" for row in range(201)]})
    for number, (rows, group_rows) in enumerate([*splits, (201, 201)]):
        pq.write_table(table.slice(start, rows), folder / f"{number}.parquet", group_rows)
        start += rows
    assert documents(folder, unit_rows=unit_rows) == table.to_pydict() | {"status": [0] * 201}


def test_a_stray_quote_swallows_no_row(tmp_path):
    texts = ['"Great', "ok", '5" screen', '"Fine" enough']
    (tmp_path / "a.tsv").write_text("id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts)))
    assert documents(tmp_path / "a.tsv")["text"] == texts
    (tmp_path / "a.csv").write_text((tmp_path / "a.tsv").read_text().replace("\t", ","))
    with pytest.raises(InputError, match=r"a\.csv, line 2: a quote is opened"):
        documents(tmp_path / "a.csv")


def test_a_damaged_part_of_a_series_is_a_bad_file_and_not_some_other_kind(tmp_path):
    for name, text in {"part-1.json": JSON_LINES, "part-2.json": "[" * 100_000, "schema.json": "[1]"}.items():
        (tmp_path / name).write_text(text)
    files, problems = describe_inputs(list_inputs([str(tmp_path)], Scope()), TableRequest(("text",)))
    assert [file.name for file in files] == ["part-1.json"]
    assert {name: type(problem) for name, problem in problems.items()} == {"part-2.json": BadFile}


def test_a_page_that_fails_its_checksum_is_not_read(tmp_path):
    options = {"compression": "none", "write_page_checksum": True, "write_statistics": False}
    file = write_parquet(tmp_path / "a.parquet", {"id": [1], "text": ["yes, please"]}, **options)
    file.write_bytes(file.read_bytes().replace(b"yes,", b"no, "))
    with pytest.raises(BadFile, match="checksum"):
        documents(file)
