"""What the second release stored still opens, resumes, exports and is served. These tests stay for good."""

from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from tars_model.pyfunc import _load_pyfunc
from tests.release import commands
from tests.release.archives import assert_same, lost_keys, tars, texts_of, unpack, without_texts
from tests.tiny import assert_same_rows


def enter(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/home/mlflow.db")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder / "hub"))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)
    return unpack("second.tar.xz", tmp_path, with_registry=False)


@pytest.fixture
def registered(tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)
    return unpack("second.tar.xz", tmp_path)


def contents(folder, pattern):
    return {file: file.read_bytes() for file in Path(folder).glob(pattern) if file.is_file()}


def rows_in(path):
    """A Delta table's files have random names, so its output has no fixed order."""
    return pq.read_table(path).sort_by("id")


@pytest.mark.parametrize("name", commands.SECOND_OUTPUTS)
def test_a_finished_output_is_left_as_it_is_and_exported(stored, name):
    parts, models = contents(name, "part-*"), contents(name, "_models/*/*")
    result = tars(commands.SECOND_OUTPUTS[name])
    assert result["scored"] == 0
    assert result.get("adapted") is None
    assert result["labels"] == stored["results"][name]["labels"]
    assert contents(name, "part-*") == parts
    assert contents(name, "_models/*/*") == models

    tars(f"export {name} --output again.parquet")
    assert_same_rows(rows_in("again.parquet"), rows_in(f"expected/{name}-export.parquet"))
    assert tars(f"report {name} --output page.html")["labels"] == result["labels"]


@pytest.mark.parametrize("name", commands.SECOND_OUTPUTS)
def test_an_output_takes_new_rows_by_the_rules_that_made_it(stored, name):
    """The corpus more than trebles, and has markup, a quoted mail and German. Nothing is learnt again."""
    parts, models = contents(name, "part-*"), contents(name, "_models/*/*")
    commands.add_the_next_night()
    result = tars(commands.SECOND_OUTPUTS[name])
    assert {key: result[key] for key in ("scored", "pairs")} == stored["next night"][name]
    assert result.get("adapted") is None
    assert_same_rows(rows_in(name), rows_in(f"expected/{name}-grown.parquet"))
    assert contents(name, "_models/*/*") == models
    if name != "delta":
        assert parts.items() <= contents(name, "part-*").items()
    assert tars(commands.SECOND_OUTPUTS[name])["scored"] == 0


def test_an_output_that_was_stopped_while_learning_is_finished(stored):
    result = tars(commands.SECOND_STOPPED)
    assert lost_keys(stored["results"]["adapted"], result) == set()
    assert Path("stopped/_SUCCESS").exists()
    assert not Path("stopped/_learning").exists()
    rows, corpus = rows_in("stopped"), rows_in("corpus")
    assert rows["id"] == corpus["id"]
    assert np.mean(rows["label"].to_numpy() == corpus["label"].to_numpy()) > 0.85


def test_stored_vectors_are_read_in_place_of_the_texts(stored):
    """The vectors are turned round, so that scores which came from the texts would show."""
    for file in Path("vectors").rglob("*.parquet"):
        table = pq.read_table(file)
        turned = -np.stack(table["vector"].to_numpy())
        column = pa.array(list(turned), table["vector"].type)
        pq.write_table(table.set_column(table.column_names.index("vector"), "vector", column), file)
    tars(commands.SECOND_OUTPUTS["embedded"].replace("--output embedded", "--output again"))
    before, after = (pd.read_parquet(name) for name in ("embedded", "again"))
    assert (before["label"] != after["label"]).mean() > 0.9


@pytest.mark.parametrize("model", commands.SECOND_MODELS)
def test_a_stored_model_gives_its_stored_scores_and_is_served(stored, model):
    texts, expected = texts_of(stored, model), stored["predictions"][model]
    assert_same(pipeline.predict(texts, "labels.csv", model=model).predictions, expected)
    served = _load_pyfunc(model).predict(texts[:-1])
    assert_same(served.to_dict("records"), without_texts(expected[:-1]))


@pytest.mark.parametrize("name", ["calibrated.csv", "calibrated.yaml"])
def test_a_calibrated_catalog_still_belongs_to_its_model(stored, name):
    result = pipeline.predict(texts_of(stored, name), name, model="dual", tree=name.endswith(".yaml"))
    assert_same(result.predictions, stored["predictions"][name])
    assert result.warnings == []


@pytest.mark.parametrize("name", ["review.csv", "review.xlsx", "export.csv", "export.xlsx", "export.parquet"])
def test_a_review_file_or_an_export_is_labelled_data(stored, name):
    result = tars(f"evaluate {name} --labels labels.csv")
    assert result["documents"] == (12 if name.startswith("review") else 59)
    assert result["accuracy"] > 0.8


def test_the_commands_that_made_models_find_their_work_done(registered):
    for name, line in commands.SECOND_MODELS.items():
        before, result = registered["results"][name], tars(line)
        assert not result["trained"], name
        assert result["run_id"] == before["run_id"]
        assert result["version"] == before["version"]
        assert lost_keys(before, result) == set()


def test_a_registered_model_loads_by_its_alias(registered):
    texts, expected = texts_of(registered, "student")[:-1], registered["predictions"]["student"][:-1]
    assert_same(pipeline.predict(texts, "labels.csv", model="models:/topics@champion").predictions, expected)
    served = mlflow.pyfunc.load_model("models:/topics@champion").predict(texts)
    assert_same(served.to_dict("records"), without_texts(expected))
