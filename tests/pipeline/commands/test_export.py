"""The wide layout, kept columns, and one file for a spreadsheet."""

import csv
from datetime import UTC, datetime

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.reports import exports
from tars_model import Catalog, Classifier, InputError, Label
from tests.tiny import LABELS, toy_rows, write_parquet

TEXTS = ["=1+1 goal", " @soup", None, 'moon, "star"\nrocket\x01', "-bread é"]
ROWS = {
    "Ticket": [2**60 + row for row in range(5)],
    "text": TEXTS,
    "id": list("abcde"),
    "score_food": [-1.5] * 5,
    "when": [datetime(2026, 1, 31, tzinfo=UTC)] * 5,
    "tags": [["é", "b"]] * 5,
}
SCORES = ["score_food", "score_space", "score_sport"]


@pytest.fixture
def score(tmp_path, word_model):
    def run(name="out", rows=ROWS, labels=LABELS, **options):
        if not (tmp_path / "a.parquet").exists():
            write_parquet(tmp_path / "a.parquet", rows)
        return pipeline.score(tmp_path / "a.parquet", labels, tmp_path / name, model=word_model, track=False, **options)

    return run


def test_the_wide_layout_has_each_labels_score_and_every_reader_takes_it(score, tmp_path, word_model):
    frame = score(layout="wide").to_pandas()
    assert list(frame) == ["id", "label", "score", "labels", *SCORES, "status"]
    expected = Classifier.load(word_model).score(TEXTS, LABELS).to_pandas()[sorted(LABELS)]
    np.testing.assert_allclose(frame[SCORES], expected, atol=1e-5)
    files = f"{tmp_path}/out/*.parquet"
    for other in [pd.read_parquet(tmp_path / "out"), pl.read_parquet(files), duckdb.read_parquet(files).df()]:
        np.testing.assert_array_equal(other[SCORES].to_numpy(), frame[SCORES])


def test_a_wide_outputs_scores_are_reused_and_reported(score, tmp_path):
    score(layout="wide")
    assert score(labels=[*LABELS, "oven"], on_change="rescore", layout="wide").pairs == 4
    assert pipeline.report(tmp_path / "out", tmp_path / "page.html").documents == 5
    assert score(on_change="rescore").pairs == 0
    score("fresh")
    assert pq.read_table(tmp_path / "out")["labels"] == pq.read_table(tmp_path / "fresh")["labels"]


def test_each_task_has_its_score_beside_it(score):
    catalog = Catalog(Label(id_, task="meal" if id_ in ("food", "soup") else "rest") for id_ in [*LABELS, "soup"])
    row = score(labels=catalog, layout="wide").to_pandas().iloc[0]
    assert list(row.index[-4:]) == ["label_meal", "label_meal_score", "label_rest", "label_rest_score"]
    assert row["label_meal_score"] == max(row["score_food"], row["score_soup"])


def test_a_comma_lists_columns_unless_one_has_that_name(score):
    rows = toy_rows(3) | {"a": [1] * 3, "b": [2] * 3, "b,a": [3] * 3}
    assert list(score(rows=rows, keep=["a, b", "b,a"]).to_pandas())[:4] == ["id", "a", "b", "b,a"]
    assert score(keep=["a, b", "b,a"]).scored == 0
    assert list(score("all", keep_all=True).to_pandas())[:6] == ["id", "text", "input_label", "a", "b", "b,a"]
    assert score("all", keep_all=True).scored == 0


@pytest.mark.parametrize("layout", ["documents", "pairs", "wide"])
def test_any_layout_is_exported_under_the_inputs_own_names(score, tmp_path, layout):
    score(layout=layout, id_column="ticket", keep_all=True)
    pipeline.export(tmp_path / "out", tmp_path / "one.parquet")
    table = pq.read_table(tmp_path / "one.parquet")
    kept = ["Ticket", "text", "id", "input_score_food", "when", "tags"]
    assert table.column_names == [*kept, "label", "score", "labels", *SCORES, "status"]
    assert table.select(kept).rename_columns(list(ROWS)).to_pydict() == ROWS
    wide = score("wide", layout="wide").to_pandas()
    pd.testing.assert_frame_equal(table.to_pandas().iloc[:, len(kept) :], wide.iloc[:, 1:])


def test_a_spreadsheet_gets_text_and_no_formula(score, tmp_path):
    best = score(id_column="Ticket", keep_all=True).to_pandas()["score"][0]
    pipeline.export(tmp_path / "out", tmp_path / "one.csv")
    with (tmp_path / "one.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["text"] for row in rows] == ["'=1+1 goal", "' @soup", "", TEXTS[3], "'-bread é"]
    assert rows[0]["Ticket"] == str(2**60)
    assert rows[0]["input_score_food"] == "-1.5"
    assert rows[0]["tags"] == '["é", "b"]'
    pipeline.export(tmp_path / "out", tmp_path / "one.xlsx")
    header, *cells = openpyxl.load_workbook(tmp_path / "one.xlsx").active.rows
    first = {name.value: cell for name, cell in zip(header, cells[0], strict=True)}
    assert first["text"].value == "=1+1 goal"
    assert first["text"].data_type == "s"
    assert first["Ticket"].value == str(2**60)
    assert first["when"].value == "2026-01-31T00:00:00+00:00"
    assert first["score"].value == pytest.approx(best)
    assert len(cells) == 5


def test_what_excel_cannot_hold_is_refused_and_no_file_is_lost(score, tmp_path, monkeypatch):
    score(rows={"id": ["a", "b"], "text": ["goal", "😀" * 16_384]}, keep="text")
    with pytest.raises(InputError, match=r"'text' of the document 'b' is longer than the 32,767"):
        pipeline.export(tmp_path / "out", tmp_path / "one.xlsx")
    monkeypatch.setattr(exports, "EXCEL_ROWS", 2)
    with pytest.raises(InputError, match="has 2 documents, and a sheet holds 1"):
        pipeline.export(tmp_path / "out", tmp_path / "one.xlsx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.parquet", "out"]


def test_bytes_that_are_no_text_are_exported_in_hexadecimal(score, tmp_path):
    score(rows={"id": [b"\xff\x00", b"\xfe\x00", b"", b"ab"], "text": ["goal"] * 4})
    pipeline.export(tmp_path / "out", tmp_path / "one.csv")
    assert list(pd.read_csv(tmp_path / "one.csv", keep_default_na=False)["id"]) == ["ff00", "fe00", "", "ab"]


def test_an_output_named_like_a_spreadsheet_says_what_it_is(score):
    [warning] = score("tagged.csv").warnings
    assert "folder of Parquet" in warning
    assert "tars export" in warning


def test_a_spreadsheet_with_other_column_names_is_told_the_flag(tmp_path, word_model):
    (tmp_path / "a.csv").write_text("Ticket No;Body\n1;goal\n")
    with pytest.raises(InputError, match="Name the column with --text-column"):
        pipeline.score(tmp_path / "a.csv", LABELS, tmp_path / "out", model=word_model)
