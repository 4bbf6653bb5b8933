import json

import pandas as pd
import pytest

from tars_model import InputError
from tests.tables import open_file, rows_of

ROWS = [{"id": 1, "text": "a"}, {"id": 2, "text": "b"}]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        ROWS,
        {"tickets": ROWS, "users": [{"id": 7, "name": "Ann"}], "next_page": None},
        {"data": {"tickets": ROWS}},
        {"id": [1, 2], "text": ["a", "b"]},
        json.loads(pd.DataFrame(ROWS).to_json()),
        json.loads(pd.DataFrame(ROWS).to_json(orient="table")),
    ],
)
def test_a_document_gives_its_rows_however_it_holds_them(tmp_path, document, indent):
    assert rows_of(open_file(tmp_path / "a.json", json.dumps(document, indent=indent))) == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("indent", [None, 2])
def test_an_object_with_a_text_of_its_own_is_one_row(tmp_path, indent):
    content = json.dumps({"id": 9, "text": "c", "replies": ROWS}, indent=indent)
    assert rows_of(open_file(tmp_path / "a.json", content)) == [(9, "c")]


def test_several_lists_of_rows_are_named(tmp_path):
    with pytest.raises(InputError, match="several lists of rows: 'train', 'test'"):
        open_file(tmp_path / "a.json", json.dumps({"train": ROWS, "test": ROWS}))


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("id", [2**53 + 1, 2**53, 3.0], ["9007199254740993", "9007199254740992", "3.0"]),
        ("id", [1, 2.5], ["1", "2.5"]),
        ("id", [2**53 + 1, None], [2**53 + 1, None]),
        ("id", [2**70], [str(2**70)]),
        ("ticket", [2**53 + 1, 3.0], ["9007199254740993", "3.0"]),
        ("price", [1, 2.5, float("nan")], [1.0, 2.5, None]),
        ("day", ["2024-01-01"], ["2024-01-01"]),
        ("tags", [["é"], [], "a", True], ['["é"]', "[]", "a", "true"]),
    ],
)
def test_a_column_gets_a_type_that_changes_no_value(tmp_path, column, values, expected):
    table = open_file(tmp_path / "a.jsonl", lines({"text": "a", column: value} for value in values), ("text", column))
    assert rows_of(table, [column]) == [(value,) for value in expected]


def test_a_type_or_a_field_may_first_show_far_down(tmp_path):
    table = open_file(tmp_path / "a.jsonl", lines(ROWS[:1]) * 60_000 + '{"id": "007", "text": "b", "note": "new"}\n')
    assert table.stored_schema.names == ["id", "text", "note"]
    rows = rows_of(table)
    assert rows[0] == ("1", "a")
    assert rows[-1] == ("007", "b")


@pytest.mark.parametrize("keys", [("text", "Text"), ("Text", "text"), ("Text", "TEXT")])
def test_a_key_may_vary_in_spelling(tmp_path, keys):
    table = open_file(tmp_path / "a.jsonl", lines({key: key} for key in keys))
    assert rows_of(table, ["text"]) == [(key,) for key in keys]


def test_a_row_that_has_both_spellings_keeps_them_apart(tmp_path):
    table = open_file(tmp_path / "a.jsonl", lines([{"text": "a", "ID": "x", "id": None}]), ("text", "id", "ID"))
    assert rows_of(table, ["id", "ID"]) == [(None, "x")]


def test_a_text_that_is_an_empty_list_or_object_is_missing(tmp_path):
    table = open_file(tmp_path / "a.jsonl", lines({"text": text} for text in ["a", [], {}]))
    assert rows_of(table, ["text"]) == [("a",), (None,), (None,)]


def test_a_text_field_that_holds_objects_is_named_as_such(tmp_path):
    row = {"fields": {"description": {"type": "doc", "content": [{"type": "text", "text": "Charged twice."}]}}}
    with pytest.raises(InputError, match=r"'fields\.description' of .*a\.jsonl holds objects, not text"):
        open_file(tmp_path / "a.jsonl", lines([row, row]), ("fields.description",))
