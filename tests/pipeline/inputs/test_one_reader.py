"""Whatever a corpus, a catalog or labelled rows can be given as, all three can."""

import bz2
import csv
import gzip
import io
import json

import datasets
import duckdb
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from pipeline.inputs.catalogs import load_catalog
from tars_model import Catalog, InputError, Label
from tests.inputs import documents, labelled_rows, open_data

IDS = ["007", "NA", "2024-01-01"]
TEXTS = ['Le café est "déjà" fermé,\nmalgré l\'été', "null", "1.10"]


def columns_for(texts, ids=IDS):
    """They serve all three purposes at once."""
    return {"id": ids, "text": texts, "name": texts, "label": ids}


def as_rows(columns):
    return pa.table(columns).to_pylist()


def as_csv(columns, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


def as_json_lines(columns):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in as_rows(columns))


def as_workbook(columns):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read the next sheet"])
    sheet = workbook.create_sheet()
    for row in [["Exported today"], [], list(columns), *zip(*columns.values(), strict=True)]:
        sheet.append(row)
    workbook.save(content := io.BytesIO())
    return content.getvalue()


def assert_read_alike(given, texts=TEXTS, ids=IDS, encoding=None):
    catalog = Catalog([Label(id_, text) for id_, text in zip(ids, texts, strict=True)])
    assert documents(given, encoding=encoding) == {"id": ids, "text": texts, "status": [0] * len(ids)}
    assert load_catalog(given, encoding) == catalog
    expected_rows = [(text, [position]) for position, text in enumerate(texts)]
    assert labelled_rows(open_data(given, catalog, encoding=encoding)) == expected_rows


ENCODERS = {
    "csv": lambda columns: as_csv(columns).encode(),
    "tsv": lambda columns: as_csv(columns, "\t").encode(),
    "jsonl": lambda columns: as_json_lines(columns).encode(),
    "json": lambda columns: json.dumps(as_rows(columns), indent=2).encode(),
    "yaml": lambda columns: yaml.safe_dump(as_rows(columns)).encode(),
}
COMPRESSORS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".zst": lambda raw: pa.compress(raw, "zstd")}
WRITERS = {
    "arrow.parquet": lambda frame, path: pq.write_table(pa.table(frame), path),
    "pandas.parquet": lambda frame, path: frame.astype("category").to_parquet(path),
    "polars.parquet": lambda frame, path: pl.from_pandas(frame).write_parquet(path),
    "duckdb.parquet": lambda frame, path: duckdb.from_arrow(pa.table(frame)).write_parquet(str(path)),
    "pandas.csv": lambda frame, path: frame.to_csv(path),
    "pandas.json": lambda frame, path: frame.to_json(path, orient="records"),
    "pandas.xlsx": lambda frame, path: frame.to_excel(path),
    "titled.xlsx": lambda frame, path: path.write_bytes(as_workbook(frame.to_dict("list"))),
}
TABLES = {
    "pandas": pd.DataFrame,
    "pandas with its id as index": lambda columns: pd.DataFrame(columns).set_index("id"),
    "Polars": pl.DataFrame,
    "lazy Polars": pl.LazyFrame,
    "Arrow": pa.table,
    "datasets": datasets.Dataset.from_dict,
    "datasets after a selection": lambda columns: datasets.Dataset.from_list(as_rows(columns) * 2).select([3, 1, 5]),
}


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize("suffix", ENCODERS)
def test_text_formats_plain_and_compressed(tmp_path, suffix, compression):
    file = tmp_path / f"rows.{suffix}{compression}"
    file.write_bytes(COMPRESSORS[compression](ENCODERS[suffix](columns_for(TEXTS))))
    assert_read_alike(file)


@pytest.mark.parametrize("name", WRITERS)
def test_files_that_other_programs_write(tmp_path, name):
    WRITERS[name](pd.DataFrame(columns_for(TEXTS)), tmp_path / name)
    assert_read_alike(tmp_path / name)


@pytest.mark.parametrize("name", TABLES)
def test_tables_in_memory(name):
    assert_read_alike(TABLES[name](columns_for(TEXTS)))


@pytest.mark.parametrize("suffix", ENCODERS)
def test_column_names_may_be_typed_loosely(tmp_path, suffix):
    file = tmp_path / f"rows.{suffix}"
    file.write_bytes(ENCODERS[suffix]({name.title(): values for name, values in columns_for(TEXTS).items()}))
    assert_read_alike(file)


@pytest.mark.parametrize("write", [as_csv, as_json_lines])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Посылка так и не пришла"),
        ("gbk", "包裹一直没有送到"),
        ("shift_jis", "荷物がまだ届いていません"),
        ("euc_kr", "소포가 아직 도착하지 않았습니다"),
        ("cp1256", "لم يصل الطرد حتى الآن"),
        ("cp1252", "“Late” again, he said"),
        ("cp1252", "El envío no llegó mañana"),
        ("iso8859_2", "Przesyłka nie dotarła, proszę o zwrot pieniędzy jeszcze dziś"),
        ("mac_roman", "Le colis est arrivé très abîmé, et déjà ouvert à côté"),
        ("cp850", "Die Lieferung kam beschädigt an, schöne Grüße aus München"),
        ("cp866", "Посылка так и не пришла"),
        ("utf-16", "Посылка так и не пришла"),
    ],
)
def test_another_encoding_gives_the_right_text_and_is_named(tmp_path, caplog, write, encoding, text):
    file = tmp_path / ("rows.csv" if write is as_csv else "rows.jsonl")
    file.write_bytes(write(columns_for([text], ["1"])).encode(encoding))
    assert_read_alike(file, [text], ["1"])
    assert caplog.text.count(f"{file} is not UTF-8, and is read as") == 3


@pytest.mark.parametrize("text", ["I can\u2019t log in", "I paid £20 twice", "café menu"])
def test_plain_rows_help_to_tell_the_encoding_of_a_short_one(tmp_path, text):
    plain = "1,My card was charged twice and I would like a refund.\n2,Where is the parcel that I ordered?\n" * 5
    (tmp_path / "a.csv").write_bytes(f"id,text\n{plain}3,{text}\n".encode("cp1252"))
    assert documents(tmp_path / "a.csv")["text"][-1] == text


def test_a_given_encoding_overrides_the_guess_and_leaves_utf8_alone(tmp_path):
    for name, encoding in [("old.csv", "cp850"), ("new.csv", "utf-8")]:
        (tmp_path / name).write_bytes(as_csv(columns_for(TEXTS)).encode(encoding))
        assert_read_alike(tmp_path / name, encoding="cp850")


def test_the_first_sign_of_an_encoding_may_be_far_down(tmp_path):
    file = tmp_path / "rows.csv"
    file.write_bytes(
        ("id,text\n" + "1,a plain text in English of some length\n" * 30_000 + "2,Посылка так и не пришла\n").encode(
            "cp1251"
        )
    )
    assert documents(file, unit_rows=10**6)["text"][-1] == "Посылка так и не пришла"


@pytest.mark.parametrize("kind", ["jsonl.gz", "json", "parquet", "folder", "frame"])
def test_nested_fields_and_lists_of_labels(tmp_path, kind):
    rows = [
        {"id": "a", "review": {"body": "one"}, "labels": ["2024-01-01", "007"]},
        {"id": "b", "review": {"body": "two"}, "labels": []},
    ]
    lines = "\n".join(map(json.dumps, rows)).encode()
    given = tmp_path / f"rows.{kind}"
    if kind == "frame":
        given = pd.DataFrame(rows)
    elif kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), given)
    elif kind == "folder":
        given.mkdir()
        (given / "part-0.jsonl").write_bytes(lines)
    else:
        given.write_bytes(json.dumps(rows).encode() if kind == "json" else gzip.compress(lines))
    assert documents(given, text=["review.body"])["text"] == ["one", "two"]
    assert labelled_rows(open_data(given, Catalog(IDS), text_columns=["review.body"])) == [("one", [2, 0]), ("two", [])]


def test_a_folder_of_text_files_has_a_document_in_each_and_its_label_in_the_folders_name(tmp_path):
    for name, text in {"food/a.txt": "soup\r\nbread\r\n", "sport/a.txt": "goal"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(text.encode("utf-8-sig"))
    found = documents(tmp_path)
    assert (found["id"], found["text"]) == (["food/a.txt", "sport/a.txt"], ["soup\nbread", "goal"])
    assert labelled_rows(open_data(tmp_path, Catalog(["sport", "food"]))) == [("soup\nbread", [1]), ("goal", [0])]
    assert documents(tmp_path / "food/a.txt", id_=None)["text"] == ["soup", "bread"]


@pytest.mark.parametrize("names", [("data/train-0.csv", "data/test-0.csv"), ("train/a.csv", "validation/a.csv")])
def test_labelled_splits_are_not_read_as_one(tmp_path, names):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(as_csv(columns_for(TEXTS)))
    with pytest.raises(InputError, match=r"holds the splits .*'train'.* Give the files of one"):
        open_data(tmp_path, Catalog(IDS))
    assert len(labelled_rows(open_data(tmp_path / names[0], Catalog(IDS)))) == 3


@pytest.mark.parametrize("searched", ["", "table", "table/{}", "table/{}/*", "**/*.parquet"])
@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_a_table_format_is_not_read_as_files(tmp_path, marker, name, searched):
    folder = "data" if name == "Iceberg" else "day=1"
    for path in (tmp_path / "table" / marker, tmp_path / "table" / folder / "a.parquet"):
        path.parent.mkdir(parents=True)
        pq.write_table(pa.table(columns_for(TEXTS)), path)
    is_read_through_its_log = (name, searched) == ("Delta Lake", "table")  # which here is damaged
    with pytest.raises(InputError, match="cannot be read" if is_read_through_its_log else f"is a table of {name}"):
        documents(tmp_path / searched.format(folder))


def test_a_text_column_with_no_values_has_empty_rows(tmp_path):
    pd.DataFrame({"id": ["a", "b"], "text": [float("nan")] * 2}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"id": ["c"], "text": ["soup"]}).to_parquet(tmp_path / "b.parquet")
    assert documents(tmp_path) == {"id": ["a", "b", "c"], "text": ["", "", "soup"], "status": [2, 2, 0]}
    pd.DataFrame({"id": ["a"], "text": [1.5]}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="holds double, not text"):
        documents(tmp_path)
