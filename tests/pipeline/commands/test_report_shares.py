"""A report's first screen, its shares by a column, and catalogs whose tasks have different types."""

import pandas as pd
import pyarrow.parquet as pq
import pytest

import pipeline
from benchmarks.services import tars_in_process
from pipeline import InputError
from tests.audits import MIXED, corpus_rows, read_sheet
from tests.pages import Page
from tests.tiny import LABELS, write_parquet

ROWS = corpus_rows(1200)
ROWS["text"][0] = ROWS["opened"][1] = None
ROWS |= {"Score": [text and text[0] for text in ROWS["text"]], "nested": [[1]] * 1200, "number": list(range(1200))}


@pytest.fixture
def score(tmp_path, word_model):
    def run(labels=LABELS, name="out", **options):
        if not (tmp_path / "corpus").exists():
            for number, rows in enumerate([slice(50), slice(50, None)]):
                write_parquet(tmp_path / f"corpus/{number}.parquet", {key: own[rows] for key, own in ROWS.items()})
        options = {"model": word_model, "keep_all": True, "track": False, "runner": "local"} | options
        pipeline.score(tmp_path / "corpus", labels, tmp_path / name, **options)
        return tmp_path / name

    return run


def test_shares_by_week_are_those_of_the_rows_and_the_change_is_pointed_out(score, tmp_path):
    trend = pipeline.report(output := score(), tmp_path / "a.html", by="Opened").trend
    rows = pq.read_table(output).to_pandas()
    weeks = pd.to_datetime(rows["opened"]).dt.to_period("W").dt.start_time.dt.strftime("%Y-%m-%d").fillna("")
    expected = pd.crosstab(weeks, rows["label"], normalize="index")
    pd.testing.assert_frame_equal(trend.to_pandas().sort_index(), expected, check_names=False)
    assert {(change.label, change.group) for change in trend.changes} == {
        ("space", "2026-02-02"),
        ("sport", "2026-02-02"),
    }
    page = Page((tmp_path / "a.html").read_text())
    first_screen = page.text.partition("Model, catalog and run")[0]
    for words in ("Nobody has checked", f"tars report {output} --review audit.xlsx --pick audit", "not corrected"):
        assert words in first_screen
    assert trend.changes[0].text in first_screen


def test_any_layout_gives_the_same_shares_by_value(score):
    first, second = (tars_in_process("report", score(name=x, layout=x), "--by", "Score")[1] for x in ("wide", "pairs"))
    assert first["trend"] == second["trend"]
    assert first["trend"]["groups"]["g"]["shares"] == {"sport": 1}
    assert any(text["text"].startswith("sport is 100.0% for g,") for text in first["trend"]["changes"])


def test_a_column_that_cannot_be_shown_is_refused(score):
    output = score()
    for column, message in [("city", "it kept 'text', 'truth'"), ("number", "over 1,000"), ("nested", "holds list")]:
        with pytest.raises(InputError, match=message):
            pipeline.report(output, by=column)


def test_the_share_with_no_label_includes_the_catch_all(score, tmp_path):
    output = score([*LABELS[:2], {"id": "space", "catch_all": 1}])
    result = pipeline.report(output, tmp_path / "a.html")
    assert result.tagged.none == result.labels["space"] / 1199 > 0.1
    assert (
        f"{result.tagged.none:.1%} of the documents got no label, or only space"
        in Page((tmp_path / "a.html").read_text()).text
    )


def test_each_task_is_shown_and_reviewed_by_its_type(score, tmp_path):
    output = score(MIXED)
    result = pipeline.report(output, tmp_path / "a.html", by="opened", review=tmp_path / "a.csv")
    rows = pq.read_table(output).to_pandas().set_index("id")
    grades = rows["label_height"].map({"oven": 1, "team": 2, "moon": 3})
    assert result.tagged.means == {"height": pytest.approx(grades.mean())}
    assert [change.value > change.otherwise for change in result.trend.changes if change.measure == "mean"] == [True]
    page = Page((tmp_path / "a.html").read_text())
    assert [row[0] for row in page.rows if row[0] in ("oven", "team", "moon")] == ["oven", "team", "moon"]
    assert "for height, the median grade; for queue, the best label; for topic, every label that reaches" in page.text
    reviewed = read_sheet(tmp_path / "a.csv")
    assert all(row["labels"].split("; ") == list(rows["labels"][row["id"]]) for row in reviewed)
    assert {row["in_doubt"] for row in reviewed if not row["runner_up"]} == {"goal", "soup"}


@pytest.mark.parametrize("options", [{"top_k": 1}, {"top_k": 1, "layout": "wide"}, {"layout": "pairs"}])
def test_an_export_keeps_a_scales_value(score, tmp_path, options):
    pipeline.export(score(MIXED, limit=50, **options), tmp_path / "a.parquet")
    expected = pd.read_parquet(score(MIXED, "whole", limit=50))["value_height"]
    pd.testing.assert_series_equal(pd.read_parquet(tmp_path / "a.parquet")["value_height"], expected)
