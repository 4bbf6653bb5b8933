"""Tables in memory, wherever Python takes a corpus, texts or labelled rows."""

import datasets
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray.data

import pipeline
from tars_model import Classifier, InputError
from tars_model.tables.frames import as_arrow
from tests.tiny import LABELS, assert_same_rows, predicted, toy_rows, write_parquet

ROWS = toy_rows(12)
TABLES = [pd.DataFrame, pl.DataFrame, pa.table, datasets.Dataset.from_dict]


@pytest.mark.parametrize("make", [*TABLES, dict, lambda rows: pa.table(rows).to_pylist()])
def test_a_table_has_its_text_column_scored(dual_model, make):
    expected = Classifier.load(dual_model).predict(ROWS["text"], LABELS)
    assert Classifier.load(dual_model).predict(make(ROWS), LABELS) == expected
    assert [row["label"] for row in pipeline.predict(make(ROWS), LABELS, model=dual_model).predictions] == [
        row["label"] for row in expected
    ]


def test_a_table_with_no_clear_text_column_is_refused(dual_model):
    with pytest.raises(InputError, match="has the columns 'id', 'body'"):
        Classifier.load(dual_model).predict(pd.DataFrame({"id": ["a"], "body": ["soup"]}), LABELS)


@pytest.mark.parametrize("make", TABLES)
def test_tag_gives_back_the_type_that_it_was_given(dual_model, make):
    table = make({"id": ROWS["id"], "review": [{"body": text} for text in ROWS["text"]]})
    tagged = pipeline.tag(table, LABELS, model=dual_model, text_column="review.body")
    assert type(tagged) is type(table)
    assert_same_rows(as_arrow(tagged).drop_columns("review"), predicted(dual_model, ROWS, LABELS))


def test_tag_keeps_an_index_and_takes_a_column_with_no_values_for_empty(dual_model):
    tagged = pipeline.tag(pd.DataFrame({"text": [float("nan")] * 2}, index=[7, 3]), LABELS, model=dual_model)
    assert tagged["status"].to_dict() == {7: "empty", 3: "empty"}


@pytest.mark.parametrize("make", TABLES)
def test_a_table_is_evaluated_as_its_file_is(tmp_path, dual_model, make):
    from_file = pipeline.evaluate(write_parquet(tmp_path / "a.parquet", ROWS), LABELS, model=dual_model)
    from_table = pipeline.evaluate(make(ROWS), LABELS, model=dual_model)
    assert (from_table.documents, from_table.labels) == (12, from_file.labels)


def test_a_frame_is_scored_once_and_again_when_it_changes(tmp_path, dual_model):
    def score(rows):
        return pipeline.score(pd.DataFrame(rows), LABELS, tmp_path / "out", model=dual_model, track=False).scored

    changed = toy_rows(12, seed=1)
    assert [score(ROWS), score(ROWS), score(changed)] == [12, 0, 12]
    assert_same_rows(pq.read_table(tmp_path / "out"), predicted(dual_model, changed, LABELS))


def test_a_ray_dataset_is_tagged_by_a_nested_field_and_trained_on(tmp_path, cluster, dual_model):
    nested = ray.data.from_arrow(pa.table({"id": ROWS["id"], "review": [{"body": text} for text in ROWS["text"]]}))
    tagged = as_arrow(pipeline.tag(nested, LABELS, model=dual_model, text_column="review.body"))
    assert_same_rows(tagged.drop_columns("review"), predicted(dual_model, ROWS, LABELS))

    options = {"model": dual_model, "epochs": 1, "runner": "local"}
    pipeline.finetune(ray.data.from_arrow(pa.table(ROWS)), LABELS, tmp_path / "model", **options)
    assert sorted(Classifier.load(tmp_path / "model").checkpoint.card.taught) == sorted(LABELS)
