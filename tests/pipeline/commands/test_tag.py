"""What a notebook sees."""

import subprocess
import sys

import pandas as pd
import polars as pl
import pytest

import pipeline
import tars
from tests.adapting import files_that_quote
from tests.tiny import LABELS, toy_rows, write_parquet

ROWS = toy_rows(60)
USERS_SCRIPT = """
import sys
{first}
import tars
import pipeline

result = tars.score("a.parquet", ["sport", "food"], "out", model=sys.argv[1], runner="{runner}")
print(result.documents, result.warnings, pipeline.settings, pipeline.score())
"""


def test_a_series_and_a_list_of_texts_are_tagged_too(nli_model):
    texts = pd.Series(ROWS["text"][:3], index=[7, 5, 7])
    frame = tars.tag(texts, LABELS, model=nli_model, layout="wide")
    assert list(frame.index) == [7, 5, 7]
    assert list(frame["score"]) == list(frame[["score_food", "score_space", "score_sport"]].max(axis=1))
    assert tars.tag(list(texts), LABELS, model=nli_model)["label"].to_pylist() == list(frame["label"])
    assert tars.tag(pl.Series(list(texts)), LABELS, model=nli_model)["label"].to_list() == list(frame["label"])


def test_adapting_learns_once_for_a_table(nli_model, dual_model, tars_home):
    frame = pd.DataFrame(ROWS)
    options = {"model": nli_model, "encoder": dual_model, "adapt": True, "examples": frame[:30]}
    tagged = tars.tag(frame, LABELS, **options)
    assert (tagged["label"] == tagged["input_label"]).mean() > 0.9
    assert files_that_quote(ROWS["text"], tars_home / "adapted", tars_home / "checkpoints/teacher-scores") == []
    [record] = tars_home.glob("adapted/*/training.json")
    written = record.stat().st_mtime_ns
    pd.testing.assert_frame_equal(tars.tag(frame, LABELS, **options), tagged)
    assert record.stat().st_mtime_ns == written


def test_results_become_frames_and_show_text_as_text(nli_model):
    labels = [*LABELS, "<b>"]
    measured = tars.evaluate(ROWS, labels, model=nli_model)
    assert measured.to_pandas()["support"].to_dict() == {"sport": 20, "food": 20, "space": 20, "<b>": 0}
    predicted = tars.predict(["<b>"], labels, model=nli_model)
    assert list(predicted.to_pandas()["text"]) == ["<b>"]
    for shown in (measured, predicted, tars.Classifier.load(nli_model).score(["goal"], labels)):
        assert ("&lt;b&gt;" in shown._repr_html_(), "<b>" in shown._repr_html_()) == (True, False)


def test_both_names_offer_the_same():
    assert [getattr(tars, name) for name in pipeline.__all__] == [getattr(pipeline, name) for name in pipeline.__all__]


@pytest.mark.parametrize(
    ("first", "runner"), [pytest.param("import pipeline", "ray", marks=pytest.mark.slow), ("", "local")]
)
def test_a_users_own_pipeline_module_and_ours_both_work(tmp_path, nli_model, first, runner):
    write_parquet(tmp_path / "a.parquet", ROWS)
    (tmp_path / "pipeline.py").write_text("settings = 'theirs'\ndef score(): return settings\n")
    (tmp_path / "job.py").write_text(USERS_SCRIPT.format(first=first, runner=runner))
    finished = subprocess.run([sys.executable, "job.py", nli_model], cwd=tmp_path, capture_output=True, text=True)
    assert finished.stdout == "60 [] theirs theirs\n", finished.stderr
