"""A groups sheet as a catalog, after the things that people do to one."""

import pandas as pd
import pytest

from tars_model import Catalog, InputError
from tars_model.catalog.writing import encode_catalog, written_fields
from tars_model.tables.formulas import encode_csv, encode_workbook

HEADER = ["group", "label", "name", "status", "share", "phrases", "text_1", "text_2", "description"]
ROWS = [
    ["1", "billing", "charged twice", "known", "0.3", "charged twice, fee", "Charged twice", "=1+1", ""],
    ["2", "L2", "Late parcels", "known", "0.2", "parcel, late", "Where is it", "ID", "Not here yet."],
    ["3", "L2", "Late parcels", "known", "0.1", "courier", "No courier", "", "Not here yet."],
    ["4", "reset_password", "reset password", "new", "0.2", "reset password, login", "Two\nlines", "", ""],
    ["5", "none", "hello", "none", "0.2", "hello", "Hello", "Thanks", ""],
    ["", "L3", "Defects", "known", "", "", "", "", ""],
]


@pytest.fixture(params=["groups.csv", "groups.xlsx"])
def load(request, tmp_path):
    def loaded(edits=None, rows=ROWS):
        rows = [dict(zip(HEADER, row, strict=True)) | (edits or {}).get(row[0], {}) for row in rows]
        cells = [list(row.values()) for row in rows]
        file = tmp_path / request.param
        file.write_bytes(encode_csv(HEADER, cells) if file.suffix == ".csv" else encode_workbook(HEADER, cells, {}))
        return Catalog.load(file)

    return loaded


def content(catalog):
    return {label.id: (label.name, label.description, set(label.examples)) for label in catalog}


def test_an_unedited_sheet_is_a_catalog_in_any_order(load, caplog):
    catalog = load()
    assert content(catalog) == {
        "billing": ("billing", "", {"Charged twice", "=1+1"}),
        "L2": ("Late parcels", "Not here yet.", {"Where is it", "ID", "No courier"}),
        "reset_password": ("reset password", "", {"Two\nlines"}),
        "L3": ("Defects", "", set()),
    }
    assert catalog.none_examples == catalog.without(["billing"]).none_examples == ["Hello", "Thanks"]
    assert content(load(rows=ROWS[::-1])) == content(catalog)
    assert content(Catalog.load(pd.DataFrame(ROWS, columns=HEADER).replace("", None))) == content(catalog)
    assert not caplog.records


def test_a_groups_name_does_not_follow_it_to_another_label_but_a_typed_name_does(load):
    edits = {"1": {"label": "fees"}, "4": {"label": "account", "name": "Signing in"}, "5": {"label": "greeting"}}
    names = {label.id: label.name for label in load(edits)}
    assert names == {
        "fees": "fees",
        "L2": "Late parcels",
        "account": "Signing in",
        "greeting": "greeting",
        "L3": "Defects",
    }


def test_rows_merge_however_their_label_is_typed(load):
    catalog = load({"4": {"label": " Billing"}, "2": {"label": "None"}}, ROWS[::-1])
    assert content(catalog)["billing"] == ("billing", "", {"Charged twice", "=1+1", "Two\nlines"})
    assert set(catalog.none_examples) == {"Hello", "Thanks", "Where is it", "ID"}


def test_a_labels_name_and_description_stay_with_it_when_one_of_its_groups_moves(load, caplog):
    found = content(load({"2": {"label": "billing"}}, ROWS[::-1]))
    assert found["billing"][:2] == ("billing", "")
    assert found["L2"] == ("Late parcels", "Not here yet.", {"No courier"})
    assert "name and description are not used: 'L2 → billing'." in caplog.text


def test_where_rows_disagree_the_first_wins_with_a_warning(load, caplog):
    assert content(load({"2": {"name": "Delays"}}))["L2"][0] == "Delays"
    assert "the rows of 'L2' differ in their name" in caplog.text


def test_a_cleared_label_teaches_nothing_and_a_sheet_needs_one_label(load, caplog):
    catalog = load({"4": {"label": ""}})
    assert set(catalog.ids) == {"billing", "L2", "L3"}
    assert catalog.none_examples == ["Hello", "Thanks"]
    assert "groups without a label" in caplog.text
    with pytest.raises(InputError, match=r"groups\.\w+ gives no group a label other than 'none'"):
        load(rows=ROWS[4:5])


def test_a_calibrated_copy_keeps_the_examples_of_no_label(tmp_path):
    (sheet := tmp_path / "groups.csv").write_bytes(encode_csv(HEADER, ROWS))
    plain = Catalog.from_records(Catalog.load(sheet).records())
    (copy := tmp_path / "copy.csv").write_bytes(encode_catalog(plain, copy.name, written_fields(sheet, None, False)))
    assert Catalog.load(copy).none_examples == ["Hello", "Thanks"]


def test_an_ordinary_catalog_with_some_of_these_columns_is_no_sheet(tmp_path):
    (file := tmp_path / "labels.csv").write_text("label,group,status\nnone,1,new\nbilling,1,known\n")
    assert Catalog.load(file).ids == ["none", "billing"]
