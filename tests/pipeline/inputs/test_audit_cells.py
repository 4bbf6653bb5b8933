"""An audit sheet as labelled data."""

import pytest

from tars_model import Catalog, InputError
from tests.inputs import labelled_rows, open_data

TASKS = [
    {"id": "billing", "task": "queue"},
    {"id": "delivery", "task": "queue"},
    {"id": "price", "task": "topic", "task_type": "multi"},
    {"id": "speed", "task": "topic"},
]


def read(folder, content, labels):
    (folder / "audit.csv").write_text(content)
    catalog = Catalog.load(labels)
    rows = labelled_rows(open_data(folder / "audit.csv", catalog))
    return {text: sorted(catalog.ids[at] for at in positions) for text, positions in rows}


@pytest.mark.parametrize("header", ["text,label,true_label,in_doubt", "Text,Label,True Label,audit_key"])
def test_ok_confirms_none_denies_and_an_empty_row_is_skipped(tmp_path, header):
    rows = "a,billing, OK,\nb,billing,Shipping,\nc,billing,None,\nd,billing,,\ne,,ok,\n"
    found = read(tmp_path, f"{header}\n{rows}", {"billing": "payments", "delivery": "shipping"})
    assert found == {"a": ["billing"], "b": ["delivery"], "c": [], "e": []}


def test_beside_ok_a_label_replaces_its_tasks_tag_or_joins_several(tmp_path):
    cells = ["ok; delivery", "ok; speed", "delivery", ""]
    rows = "".join(f"{text},billing; price,{cell},\n" for text, cell in zip("abcd", cells, strict=True))
    found = read(tmp_path, f"text,labels,true_label,in_doubt\n{rows}", TASKS)
    assert found == {"a": ["delivery", "price"], "b": ["billing", "price", "speed"], "c": ["delivery"]}


def test_a_label_that_is_called_ok_or_none_stays_that_label(tmp_path):
    found = read(tmp_path, "text,label,true_label,in_doubt\na,good,ok,\nb,good,none,\n", "None,OK,good")
    assert found == {"a": ["OK"], "b": ["None"]}


def test_a_review_file_that_kept_a_column_true_label_is_no_audit(tmp_path):
    assert read(tmp_path, "text,label,in_doubt,true_label\na,x,x,y\n", "x,y") == {"a": ["x"]}


def test_a_sheet_that_nobody_checked_teaches_nothing(tmp_path):
    with pytest.raises(InputError, match="no usable rows"):
        read(tmp_path, "text,labels,true_label,in_doubt\na,x,,x\n", "x,y")
