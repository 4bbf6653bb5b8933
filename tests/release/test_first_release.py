"""What the first release stored still opens, resumes and is served. These tests stay for good."""

from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pyarrow.parquet as pq
import pytest

import pipeline
from benchmarks.services import tars_in_process
from pipeline.tracking.store import mlflow_client
from tars_model import Catalog
from tests.release import commands
from tests.release.archives import assert_same, lost_keys, tars, texts_of, unpack, without_texts
from tests.services import ask, served_model
from tests.tiny import assert_same_rows


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/home/mlflow.db")
    return unpack("first.tar.xz", tmp_path)


def test_the_releases_commands_keep_their_keys_and_find_their_work_done(stored):
    Path("review.csv").unlink()
    results = {}
    for name, line in commands.FIRST.items():
        code, results[name] = tars_in_process(*line.split())
        assert code == (2 if name == "an error" else 0), results[name]
        # A run with nothing to do has no workers. The test of resuming has those keys.
        lost = lost_keys(stored["results"][name], results[name])
        assert {key for key in lost if not key.startswith("workers.")} == set(), name
        assert isinstance(results[name]["warnings"], list)
    for name in ("finetune", "finetune dual", "distill", "import-flair"):
        before = stored["results"][name]
        assert not results[name]["trained"], name
        assert results[name]["run_id"] == before["run_id"]
        assert results[name]["version"] == before["version"]
    assert results["score"]["scored"] == 0
    assert results["score"]["documents"] == 96
    for name, key in [("evaluate", "accuracy"), ("calibrate", "thresholds"), ("promote", "candidate")]:
        assert results[name][key] == pytest.approx(stored["results"][name][key], abs=1e-3)
    assert results["rollback"]["version"] == 1


@pytest.mark.parametrize("model", ["pair", "dual", "static", "flair"])
def test_a_stored_model_gives_its_stored_scores(stored, model):
    result = pipeline.predict(texts_of(stored, model), "labels.csv", model=model)
    assert_same(result.predictions, stored["predictions"][model])


def test_a_calibrated_catalog_still_belongs_to_its_model(stored):
    result = pipeline.predict(texts_of(stored, "calibrated"), "calibrated.csv", model="dual")
    assert_same(result.predictions, stored["predictions"]["calibrated"])
    assert result.warnings == []
    thresholds = {label.id: label.threshold for label in Catalog.load("calibrated.csv")}
    assert thresholds == stored["results"]["calibrate"]["thresholds"]


def test_a_finished_output_gives_the_same_report_and_review(stored):
    result = tars("report finished --inputs corpus --output page.html --review again.csv --review-rows 12")
    for key in ("documents", "labels", "statuses", "unlabelled", "missing_files"):
        assert result[key] == stored["results"]["report"][key]
    # The columns that the run kept now follow the released ones, which are the same to the byte.
    lines = [line.rpartition(b",") for line in Path("again.csv").read_bytes().splitlines()]
    assert b"".join(released + b"\r\n" for released, _, _ in lines) == Path("review.csv").read_bytes()
    assert lines[0][2] == b'"input_label"'
    assert pd.read_csv("review.csv")["text"][0] in Path("page.html").read_text()


def test_a_review_file_is_labelled_data(stored):
    result = tars("evaluate review.csv --labels labels.csv --model pair --force-label")
    assert result["documents"] == 12
    assert result["accuracy"] == 1


def test_an_unfinished_output_is_resumed_and_keeps_its_parts(stored):
    parts = {part: part.read_bytes() for part in Path("unfinished").glob("part-*")}
    done = sum(pq.read_metadata(part).num_rows for part in parts)
    result = tars(commands.FIRST_UNFINISHED + " --runner local")
    assert 0 < done < 96
    assert result["scored"] == 96 - done
    assert Path("unfinished/_SUCCESS").exists()
    assert {part: part.read_bytes() for part in parts} == parts
    assert lost_keys(stored["results"]["score"], result) == set()
    assert_same_rows(pq.read_table("unfinished"), pq.read_table("finished").drop_columns("input_label"))


def test_stored_scores_are_reused_and_equal_fresh_ones(stored):
    command = commands.FIRST["score"].replace("--output finished", "--output {}")
    assert tars(command.format("reused") + " --reuse finished")["pairs"] == 0
    assert tars(command.format("fresh") + " --force-label")["pairs"] == 95 * 3
    for folder in ("reused", "fresh"):
        assert_same_rows(pq.read_table(folder), pq.read_table("finished"))


def test_a_registered_model_loads_by_its_alias(stored):
    texts, expected = texts_of(stored, "pair")[:-1], stored["predictions"]["pair"][:-1]
    assert_same(pipeline.predict(texts, "labels.csv", model="models:/topics@champion").predictions, expected)
    expected = without_texts(expected)
    assert_same(mlflow.pyfunc.load_model("models:/topics@champion").predict(texts).to_dict("records"), expected)


@pytest.mark.slow
def test_a_registered_model_is_served_by_the_code_that_it_carries(stored):
    texts, expected = texts_of(stored, "pair")[:-1], without_texts(stored["predictions"]["pair"][:-1])
    with served_model("models:/topics@champion") as port:
        assert_same(ask(port, {"inputs": texts})[1]["predictions"], expected)


def test_a_registered_version_is_compared_with_the_model_that_it_started_from(stored):
    # Registered now from the stored folder, whose record does not name its teacher; the stored run does.
    tars(commands.FIRST["distill"] + " --register student")
    result = tars("promote student 1 --data test.csv --labels labels.csv --no-attach-report")
    assert result["promoted"]
    assert result["origin_model"] == "pair"


def test_a_registered_model_is_packaged_anew_without_training_once_its_tag_is_deleted(stored):
    before, [text, *_] = stored["results"]["finetune"], texts_of(stored, "pair")
    with mlflow_client() as client:
        client.delete_tag(before["run_id"], "tars.model_logged")
    again = tars(commands.FIRST["finetune"])
    assert not again["trained"]
    assert again["version"] == 1
    [score] = mlflow.pyfunc.load_model("models:/topics/1").predict(pd.DataFrame({"id": ["T-1"], "text": [text]}))[
        "score"
    ]
    assert score == pytest.approx(stored["predictions"]["pair"][0]["score"], abs=1e-5)
