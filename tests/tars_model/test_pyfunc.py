"""A logged model as MLflow loads and serves it, and the stores that it is logged to."""

import shutil
import sys

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

import pipeline
from pipeline.tracking.store import mlflow_client
from tars_model import Classifier, InputError
from tests.flair_files import Original, save
from tests.services import ask, postgres_programs, postgres_server, served_model
from tests.tiny import LABELS, toy_rows, write_parquet

TEXTS = ["goal match", "soup"]
IDS = ["rocket", "orbit moon"]


@pytest.fixture(scope="module")
def flair_file(tmp_path_factory, encoder):
    """The quickest way to a logged model."""
    return save(Original(encoder).current(), tmp_path_factory.mktemp("flair") / "model.pt")


@pytest.fixture(scope="module")
def logged(tmp_path_factory, flair_file):
    result = pipeline.import_flair(flair_file, tmp_path_factory.mktemp("logged") / "model")
    with mlflow_client() as client:
        return client.download_artifacts(result.run_id, "model", tmp_path_factory.mktemp("packaged"))


@pytest.fixture(scope="module")
def expected(logged):
    return [row["score"] for row in Classifier.load(f"{logged}/data/tars").predict(TEXTS, LABELS)]


@pytest.fixture(scope="module")
def port(logged):
    with served_model(logged, TARS_HOME="/proc/no-one-can-write-here") as number:
        yield number


@pytest.mark.parametrize(
    "body",
    [
        {"inputs": TEXTS},
        {"instances": TEXTS},
        {"inputs": {"id": IDS, "text": TEXTS}},
        {"inputs": [{"id": id_, "text": text} for id_, text in zip(IDS, TEXTS, strict=True)]},
        {"dataframe_records": [{"id": id_, "text": text} for id_, text in zip(IDS, TEXTS, strict=True)]},
        {"dataframe_records": [{"body": text} for text in TEXTS]},
        {"dataframe_split": {"columns": ["id", "text"], "data": list(zip([1, 2], TEXTS, strict=True))}},
        "id,text\nrocket,goal match\norbit,soup\n",
        "body\ngoal match\nsoup\n",
    ],
)
def test_a_server_with_no_cache_scores_the_text_column_or_a_lone_one(port, expected, body):
    status, reply = ask(port, body, "text/csv" if isinstance(body, str) else "application/json")
    assert status == 200, reply
    np.testing.assert_allclose([row["score"] for row in reply["predictions"]], expected, atol=1e-5)


def test_several_columns_with_no_text_are_refused(port):
    status, reply = ask(port, {"dataframe_records": [{"id": "T-1", "body": "goal"}]})
    assert status == 400
    assert "not clear which holds the text" in str(reply)


def test_a_server_reads_no_markup_unless_it_is_asked_to(port, expected):
    texts = [f"<p class=rocket>{text}</p>" for text in TEXTS]
    for params, is_as_plain in [({}, True), ({"raw_text": True}, False)]:
        _, reply = ask(port, {"inputs": texts, "params": params})
        assert np.allclose([row["score"] for row in reply["predictions"]], expected, atol=1e-5) == is_as_plain


@pytest.mark.parametrize("texts", [["goal", ""], ["goal", None], [None, None]])
def test_a_text_with_no_score_is_null_in_the_reply(port, texts):
    _, reply = ask(port, {"inputs": texts, "params": {"labels": ["sport"]}})
    assert reply["predictions"][1] == {"label": None, "score": None, "labels": [], "scores": [], "status": "empty"}


def test_a_loaded_model_takes_frames_lists_and_one_text(logged, expected):
    model = mlflow.pyfunc.load_model(logged)
    frame = pd.DataFrame({"id": IDS, "text": TEXTS}, index=[7, 3])
    for request in (frame, frame["text"], np.array(TEXTS), frame.to_dict("list")):
        np.testing.assert_allclose(model.predict(request)["score"], expected, atol=1e-5)
    assert model.predict(frame).index.tolist() == [7, 3]
    assert model.predict(TEXTS[0])["score"].tolist() == pytest.approx(expected[:1], abs=1e-5)
    assert len(model.predict([])) == 0
    # Spark casts `label` to text, null included, so the manual tells its users to read `labels`.
    assert model.predict([""])["labels"].tolist() == [[]]


def test_a_missing_package_for_the_artifact_store_is_named_before_any_training(tmp_path, encoder, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "in a bucket")
    monkeypatch.setenv("TARS_MLFLOW_ARTIFACTS", "s3://bucket/artifacts")
    monkeypatch.setitem(sys.modules, "boto3", None)
    data = write_parquet(tmp_path / "a.parquet", toy_rows(6))
    with pytest.raises(InputError, match="pip install boto3"):
        pipeline.finetune(data, LABELS, tmp_path / "model", model=encoder, storage=tmp_path / "storage")
    assert not list((tmp_path / "storage").iterdir())


def test_unity_catalog_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "databricks-uc")
    with pytest.raises(InputError, match="Unity Catalog, which tars does not support"):
        pipeline.rollback("main.default.topics")


@pytest.mark.slow
@pytest.mark.skipif(not postgres_programs(), reason="PostgreSQL's server is not installed")
def test_a_model_that_is_registered_in_postgresql_loads_on_another_machine(tmp_path, flair_file, monkeypatch):
    data = write_parquet(tmp_path / "a.parquet", toy_rows(6))
    with postgres_server() as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        monkeypatch.setenv("TARS_HOME", str(tmp_path / "first"))
        with pytest.raises(InputError, match="Set TARS_MLFLOW_ARTIFACTS"):
            pipeline.import_flair(flair_file, tmp_path / "model", register="topics")
        monkeypatch.setenv("TARS_MLFLOW_ARTIFACTS", str(tmp_path / "shared"))
        for version in (1, 2):
            pipeline.import_flair(flair_file, tmp_path / f"model-{version}", register="topics")
            assert pipeline.promote("topics", version, data=data, labels=LABELS).promoted
        assert pipeline.rollback("topics").version == 1

        with mlflow_client() as client:
            client.create_experiment("older", (tmp_path / "first/artifacts").as_uri())
        monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "older")
        [warning] = pipeline.import_flair(flair_file, tmp_path / "model-3").warnings
        assert "other machines cannot load its models" in warning

        shutil.rmtree(tmp_path / "first")
        monkeypatch.setenv("TARS_HOME", str(tmp_path / "second"))
        found, own = (
            pipeline.predict(TEXTS, LABELS, model=m) for m in ("models:/topics@champion", tmp_path / "model-1")
        )
        assert found.predictions == own.predictions
