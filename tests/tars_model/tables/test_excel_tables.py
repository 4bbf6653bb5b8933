import zipfile

import openpyxl
import pytest

from tars_model import Catalog, InputError
from tars_model.tables.formulas import encode_workbook
from tests.tables import open_file, rows_of


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "Hidden" else "visible"
        for row in rows:
            sheet.append(row)
    workbook.active = len(sheets) - 1
    workbook.save(path)
    return path


def test_every_visible_sheet_that_has_the_header_is_read(tmp_path):
    file = write_workbook(
        tmp_path / "a.xlsx",
        Hidden=[["id", "text"], [0, "old"]],
        Jan=[["id", "text"], [1, "a"]],
        Key=[["column", "meaning"], ["id", "the ticket"], ["text", "its words"], ["note", "ours"]],
        Feb=[["February"], [], ["Text", "note", "ID"], ["b", "new", 2]],
    )
    table = open_file(file)
    assert rows_of(table, ["id", "text", "note"]) == [("1", "a", None), ("2", "b", "new")]
    assert table.notices == (f"{file}: the table is read from the sheets 'Jan', 'Feb', and not from 'Key'.",)


def test_a_hidden_sheet_alone_is_no_table(tmp_path):
    with pytest.raises(InputError, match="no header with the column 'text'"):
        open_file(write_workbook(tmp_path / "a.xlsx", Hidden=[["text"], ["old"]], Notes=[["nothing"]]))


def test_a_catalog_is_on_one_sheet(tmp_path):
    file = write_workbook(tmp_path / "a.xlsx", Hidden=[["id"], ["x"]], New=[["id"], ["a"]], Old=[["id"], ["b"]])
    assert Catalog.load(file).ids == ["a"]


def test_a_last_column_with_no_name_is_kept(tmp_path):
    table = open_file(write_workbook(tmp_path / "a.xlsx", Jan=[["id", "text"], [1, "a"], [2, "b", "x"]]))
    assert rows_of(table, table.stored_schema.names) == [("1", "a", None), ("2", "b", "x")]
    assert table.stored_schema.names[-1] == "column_3"


def test_an_empty_cell_of_a_lone_column_is_a_row(tmp_path):
    table = open_file(write_workbook(tmp_path / "a.xlsx", Jan=[["text"], ["a"], [""], [], ["text"]]))
    assert rows_of(table, ["text"]) == [("a",), (None,), ("text",)]


def test_a_formula_gives_its_stored_value_or_else_its_own_text(tmp_path):
    texts = ["=A1", "=A2", "=== my parcel is late"]
    scripted = write_workbook(tmp_path / "scripted.xlsx", Jan=[["id", "text"], *enumerate(texts)])
    with zipfile.ZipFile(scripted) as old, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b"<v></v>", b"<v />").replace(b"<v/>", b"<v />")
            content = content.replace(b"><f>A1</f><v />", b' t="str"><f>A1</f><v>id</v>')
            new.writestr(name, content.replace(b"><f>A2</f>", b' t="str"><f>A2</f>'))
    table = open_file(tmp_path / "a.xlsx")
    assert rows_of(table, ["text"]) == [("id",), (None,), (texts[2],)]
    assert "row 4: the first formula with no stored value" in table.notices[0]


def test_text_that_looks_like_a_workbooks_escape_comes_back_as_written(tmp_path):
    rows = [("a_x0041_b", "_x0041_x0042_"), ("_x005F_", "x005F_x000D_")]
    assert rows_of(open_file(tmp_path / "a.xlsx", encode_workbook(["id", "text"], rows, {}))) == rows
