import datasets
import pyarrow as pa
import pytest

from pipeline.inputs.hub_datasets import with_hub_prefix
from pipeline.inputs.selection import read_labels_and_fingerprint
from tars_model import Catalog, InputError
from tests.inputs import labelled_rows, open_data
from tests.tiny import write_parquet

CATALOG = Catalog(["007", "NA", "3"])
TEXTS, IDS = ["café, please", "NA", "x"], ["007", "NA", "3"]
EXPECTED = [("café, please", [0]), ("NA", [1]), ("x", [2])]


def data_in(given, **options):
    return open_data(given, CATALOG, **options)


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.csv", 'text,label\n"café, please",007\nNA,NA\nx,3\n', "utf-8"),
        ("a.csv", "Export\r\n\r\nLabel;Text\r\n007;café, please\r\nNA;NA\r\n3 ;x\r\n;\r\n", "cp1252"),
        ("a.tsv", "text\tlabel\ncafé, please\t007\nNA\tNA\nx\t3", "utf-16"),
        (
            "a.jsonl",
            '{"text":"café, please","label":"007"}\n{"text":"NA","label":"NA"}\n\n{"text":"x","label":"3"}',
            "utf-8-sig",
        ),
        (
            "a.jsonl",
            '{"text":"café, please","label":"007"}\r\n{"text":"NA","label":"NA"}\r\n{"text":"x","label":3}',
            "utf-16",
        ),
    ],
)
def test_text_files_give_the_rows_of_a_parquet_file(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    parquet = data_in(write_parquet(tmp_path / "a.parquet", {"text": TEXTS, "label": IDS}))
    assert labelled_rows(data_in(tmp_path / name)) == labelled_rows(parquet) == EXPECTED
    assert read_labels_and_fingerprint(data_in(tmp_path / name)) == read_labels_and_fingerprint(parquet)


def test_class_label_integers_become_their_names(tmp_path):
    names = datasets.ClassLabel(names=["3", "007", "NA"])
    for number, (kind, labels) in enumerate([(names, [1, 2, 0]), (datasets.List(names), [[1], [2], [0]])]):
        features = datasets.Features({"text": datasets.Value("string"), "label": kind})
        dataset = datasets.Dataset.from_dict({"text": TEXTS, "label": labels}, features)
        datasets.DatasetDict({"train": dataset}).save_to_disk(tmp_path / f"saved{number}")
        dataset.to_parquet(tmp_path / "a.parquet")
        assert (
            labelled_rows(data_in(tmp_path / f"saved{number}"))
            == labelled_rows(data_in(tmp_path / "a.parquet"))
            == EXPECTED
        )


def test_lists_make_data_multi_label_and_may_be_empty(tmp_path):
    (tmp_path / "a.csv").write_text("text,labels\na,007; NA\nb,\nc,\"['3', 'NA']\"\n")
    lists = write_parquet(tmp_path / "a.parquet", {"text": list("abc"), "labels": [["007", "NA"], [], ["3", "NA"]]})
    for data in (data_in(tmp_path / "a.csv"), data_in(lists)):
        assert (labelled_rows(data), data.multi_label) == ([("a", [0, 1]), ("b", []), ("c", [2, 1])], True)
    with pytest.raises(InputError, match="--multi-label"):
        labelled_rows(data_in(lists, multi_label=False))


def test_an_empty_row_leaves_data_with_tasks_single_label(tmp_path):
    (tmp_path / "a.csv").write_text("text,labels\none,a; c\ntwo,\n")
    catalog = Catalog({"id": id_, "task": task} for id_, task in zip("abc", "xxy", strict=True))
    data = open_data(tmp_path / "a.csv", catalog)
    assert (labelled_rows(data), data.multi_label) == ([("one", [0, 2]), ("two", [])], False)


def test_a_review_file_keeps_its_own_columns_and_takes_loose_spellings(tmp_path):
    (tmp_path / "a.csv").write_text("text,label,in_doubt\n'=a,7,\nb,None,\nc,na,\n")
    data = data_in(tmp_path / "a.csv", text_columns=["body"], label_column="topic", none_labels=["none"])
    assert labelled_rows(data) == [("=a", [0]), ("b", []), ("c", [1])]


def test_rows_without_text_or_label_are_counted_and_skipped(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", {"text": ["a", None, " ", "b", "c"], "label": [3, 3, 3, None, 3]})
    data = data_in(path, limit=4)
    assert (labelled_rows(data), data.skipped, data.multi_label) == ([("a", [2])], {"no text": 2, "no label": 1}, False)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": ["a"], "label": ["07"]}, "label '07' on 1 row, .* nearest id is '007'"),
        ({"text": [""], "label": ["3"]}, "no usable rows"),
        ({"text": ["a"], "label": [0.5]}, "wrong type"),
        ({"text": ["a"], "label": [{"name": "3"}]}, "wrong type"),
        ({"text": ["a"], "label": pa.array([0], pa.date32())}, "wrong type"),
        ({"text": ["a"], "topic": ["3"]}, "no column 'label'. Its columns are 'text', 'topic'"),
    ],
)
def test_unusable_data_is_explained(tmp_path, columns, message):
    with pytest.raises(InputError, match=rf"a\.parquet.*{message}"):
        labelled_rows(data_in(write_parquet(tmp_path / "a.parquet", columns)))


@pytest.mark.parametrize(
    "given", ["s3://bucket/train", "gs://bucket/a.parquet?scheme=http", "file:///rows", "rows.csv"]
)
def test_a_uri_or_a_file_name_is_never_taken_for_a_hub_dataset(given):
    assert with_hub_prefix(given) == given
    assert with_hub_prefix("owner/rows:test") == "hf://datasets/owner/rows:test"
