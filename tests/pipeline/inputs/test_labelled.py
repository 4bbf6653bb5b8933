import json

import datasets
import pandas as pd
import pyarrow as pa
import pytest

from pipeline.inputs.hub_datasets import with_hub_prefix
from pipeline.inputs.selection import read_labels_and_fingerprint
from tars_model import Catalog, InputError
from tests.inputs import documents, labelled_rows, open_data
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
        assert labelled_rows(data) == [("a", [0, 1]), ("b", []), ("c", [2, 1])]
        assert data.multi_label
    with pytest.raises(InputError, match="--multi-label"):
        labelled_rows(data_in(lists, multi_label=False))


def test_an_empty_row_leaves_data_with_tasks_single_label(tmp_path):
    (tmp_path / "a.csv").write_text("text,labels\none,a; c\ntwo,\n")
    catalog = Catalog({"id": id_, "task": task} for id_, task in zip("abc", "xxy", strict=True))
    data = open_data(tmp_path / "a.csv", catalog)
    assert labelled_rows(data) == [("one", [0, 2]), ("two", [])]
    assert not data.multi_label


def test_a_review_file_keeps_its_own_columns_and_takes_loose_spellings(tmp_path):
    (tmp_path / "a.csv").write_text("text,label,in_doubt\n'=a,7,\nb,None,\nc,na,\n")
    data = data_in(tmp_path / "a.csv", text_columns=["body"], label_column="topic", none_labels=["none"])
    assert labelled_rows(data) == [("=a", [0]), ("b", []), ("c", [1])]


def test_rows_without_text_or_label_are_counted_and_skipped(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", {"text": ["a", None, " ", "b", "c"], "label": [3, 3, 3, None, 3]})
    data = data_in(path, limit=4)
    assert labelled_rows(data) == [("a", [2])]
    assert data.skipped == {"no text": 2, "no label": 1}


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


TICKETS = Catalog(["billing", "delivery", "C#", "2"])


def write_cells(path, cells, column="label"):
    rows = [{"text": f"text {number}", column: cell} for number, cell in enumerate(cells)]
    if path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    elif path.suffix == ".csv":
        pd.DataFrame(rows).to_csv(path, index=False)
    else:
        pd.DataFrame(rows).to_parquet(path)
    return path


def labels_in(data):
    return [[data.catalog.ids[position] for position in labels] for _, labels in labelled_rows(data)]


@pytest.mark.parametrize("ids", ["0,1,2,3", "a,b,c,d"])
@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("a.jsonl", [[1, 0, 0, 0], [0, 1, 0, 0]]),
        ("a.jsonl", [[1, 0], [0, 1]]),
        ("a.parquet", [[0.0, 1.0, 1.0]]),
        ("a.parquet", [[True, False, False]]),
        ("a.csv", ["[1, 0, 0, 0]"]),
        ("a.csv", ["[1. 0. 0. 0.]"]),
        ("a.csv", ["1;0;0;0"]),
    ],
)
def test_vectors_of_noughts_and_ones_are_refused_by_name(tmp_path, name, cells, ids):
    with pytest.raises(InputError, match=rf"'label' of .*{name} holds 0/1 vectors"):
        labelled_rows(open_data(write_cells(tmp_path / name, cells), Catalog.load(ids)))


def test_lists_of_the_ids_0_and_1_are_no_vectors(tmp_path):
    data = open_data(write_cells(tmp_path / "a.jsonl", [[0, 1], [1], [2, 0]]), Catalog.load("0,1,2"))
    assert labels_in(data) == [["0", "1"], ["1"], ["2", "0"]]


@pytest.mark.parametrize("column", ["label", "labels"])
@pytest.mark.parametrize(
    ("name", "cell", "expected"),
    [
        ("a.csv", "billing#delivery", ["billing", "delivery"]),
        ("a.csv", "billing\ndelivery", ["billing", "delivery"]),
        ("a.csv", "C#, billing", ["C#", "billing"]),
        ("a.csv", '{"choices": ["billing", "delivery"]}', ["billing", "delivery"]),
        ("a.csv", "2.0", ["2"]),
        ("a.csv", "[2.0]", ["2"]),
        ("a.jsonl", "billing#delivery", ["billing", "delivery"]),
        ("a.jsonl", {"choices": ["billing", "delivery"]}, ["billing", "delivery"]),
        ("a.jsonl", 2.0, ["2"]),
    ],
)
def test_other_tools_cells_are_read(tmp_path, name, cell, expected, column):
    data = open_data(write_cells(tmp_path / name, ["C#", cell], column), TICKETS)
    assert labels_in(data) == [["C#"], expected]
    assert data.multi_label == (len(expected) > 1)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_column_of_label_studios_objects_is_read(tmp_path, name):
    cells = [{"choices": ["billing"]}, {"choices": ["billing", "delivery"]}]
    assert labels_in(open_data(write_cells(tmp_path / name, cells), TICKETS)) == [["billing"], ["billing", "delivery"]]


@pytest.mark.parametrize("cell", ["2,0", "lost, stolen", "###", "2.5"])
def test_a_cell_that_is_no_list_of_ids_is_named_whole(tmp_path, cell):
    with pytest.raises(InputError, match=f"has the label '{cell}'"):
        labelled_rows(open_data(write_cells(tmp_path / "a.csv", [cell]), Catalog.load("0,2")))


@pytest.mark.parametrize(("name", "column"), [("a.jsonl", "label"), ("a.parquet", "label"), ("a.csv", "labels")])
def test_rows_that_nobody_has_labelled_leave_the_data_single_label(tmp_path, name, column):
    path = write_cells(tmp_path / name, [[], ["billing"], [], ["delivery"]], column)
    data = open_data(path, TICKETS, empty_is_none=True)
    assert labels_in(data) == [["billing"], ["delivery"]]
    assert data.skipped == {"no label": 2}
    assert not data.multi_label
    assert labels_in(open_data(path, TICKETS, multi_label=True)) == [[], ["billing"], [], ["delivery"]]


def test_an_empty_list_before_the_first_row_with_several_labels_belongs_to_none(tmp_path):
    path = write_cells(tmp_path / "a.jsonl", [[], ["billing", "2"]])
    assert labels_in(open_data(path, TICKETS)) == [[], ["billing", "2"]]


def test_a_label_that_a_reviewer_has_removed_leaves_a_row_with_none(tmp_path):
    (tmp_path / "review.csv").write_text("text,labels,in_doubt\na,,billing\nb,billing,billing\n")
    assert labels_in(open_data(tmp_path / "review.csv", TICKETS)) == [[], ["billing"]]


@pytest.mark.parametrize("column", ["label", "labels"])
def test_rows_may_name_a_label_by_a_former_id(tmp_path, column):
    catalog = Catalog([{"id": "baggage", "former_ids": ["luggage", "7"]}, "seat"])
    data = open_data(write_cells(tmp_path / "a.csv", ["luggage", "7.0", "seat", "luggage; baggage"], column), catalog)
    assert labels_in(data) == [["baggage"], ["baggage"], ["seat"], ["baggage"]]
    assert not data.multi_label


@pytest.mark.parametrize("other", ["luggage", {"id": "cargo", "former_ids": "luggage"}])
def test_a_former_id_that_could_mean_two_labels_is_refused(tmp_path, other):
    catalog = Catalog([other, {"id": "baggage", "former_ids": "luggage"}])
    with pytest.raises(InputError, match="'luggage' stands for both"):
        open_data(write_cells(tmp_path / "a.csv", ["luggage"]), catalog)


def test_fasttexts_marks_are_the_labels_and_no_part_of_the_text(tmp_path):
    path = tmp_path / "train.txt"
    path.write_text("__label__delivery It is late.\n__label__billing\xa0__label__2\xa0Pay up\nno__label__x __label__C#")
    texts = ["It is late.", "Pay up", "no__label__x"]
    assert labelled_rows(open_data(path, TICKETS)) == list(zip(texts, [[1], [0, 3], [2]], strict=True))
    assert documents(path, id_=None)["text"] == texts


def test_lines_that_only_mention_a_mark_stay_as_they_are(tmp_path):
    (tmp_path / "a.txt").write_text("What does __label__x mean?\n")
    assert documents(tmp_path / "a.txt", id_=None)["text"] == ["What does __label__x mean?"]


def test_an_id_is_known_however_its_accents_and_blanks_are_stored(tmp_path):
    catalog = Catalog(["café menu", "the\u0301"])
    data = open_data(write_cells(tmp_path / "a.csv", ["cafe\u0301\u00a0menu", "thé"]), catalog)
    assert labels_in(data) == [["café menu"], ["the\u0301"]]
