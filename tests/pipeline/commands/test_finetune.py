import os

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

import pipeline
from pipeline.tracking.store import mlflow_client
from tars_model import Classifier, InputError, TarsError
from tests.tiny import LABELS, toy_rows, write_parquet

TEXTS = toy_rows(30, seed=2)["text"]
SETTINGS = {"epochs": 9, "batch_size": 8, "negatives": 1, "patience": 99}
STEPS = 56


@pytest.fixture(scope="module")
def data(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("data")
    train, validation = (
        write_parquet(folder / "train.parquet", toy_rows(49)),
        write_parquet(folder / "held.parquet", toy_rows(23, 1)),
    )
    return SETTINGS | {"data": train, "validation": validation, "labels": ",".join(LABELS), "model": encoder}


@pytest.fixture(scope="module")
def reference(tmp_path_factory, data):
    return pipeline.finetune(**data, output=tmp_path_factory.mktemp("reference"), register="topics", attach_report=True)


def scores(model):
    return np.asarray(Classifier.load(model, engine="torch").score(TEXTS, LABELS))


def curve(run_id, name):
    with mlflow_client() as client:
        return [(point.step, point.value) for point in client.get_metric_history(run_id, name)]


def test_the_run_holds_settings_curves_catalog_and_a_model_without_pickles(reference):
    with mlflow_client() as client:
        run = client.get_run(reference.run_id)
        artifacts = {artifact.path for artifact in client.list_artifacts(reference.run_id)}
        assert artifacts == {"catalog.json", "model", "report.html"}
        folder = client.download_artifacts(reference.run_id, "model")
    assert run.info.status == "FINISHED"
    assert run.data.params["epochs"] == "9"
    assert len(run.data.params["data_fingerprint"]) == 32
    assert [step for step, _ in curve(reference.run_id, "loss")] == list(range(1, STEPS + 1))
    assert reference.validation["score"] == max(score for _, score in curve(reference.run_id, "validation_score"))
    assert not [name for _, _, names in os.walk(folder) for name in names if name.endswith((".pkl", ".bin", ".pt"))]

    model = mlflow.pyfunc.load_model(folder)
    for texts in (TEXTS, {"text": TEXTS}, pd.DataFrame({"text": TEXTS})):
        np.testing.assert_allclose(model.predict(texts)["score"], scores(reference.output).max(1), atol=1e-5)
    assert model.predict(["soup"], params={"labels": ["007"]})["label"].tolist() == ["007"]


def test_the_best_checkpoint_is_kept_and_evaluates_as_validation_saw(reference, data):
    held = toy_rows(23, 1)
    values = np.asarray(Classifier.load(reference.output).score(held["text"], LABELS), np.float64)
    loss = -np.log(np.where(np.eye(3)[np.arange(23) % 3], values, 1 - values)).mean()
    assert reference.validation["loss"] == pytest.approx(loss, abs=1e-5)


def test_a_finished_run_repeated_trains_and_registers_nothing(reference, data):
    again = pipeline.finetune(**data, output=reference.output, register="topics")
    assert not again.trained
    assert (again.run_id, again.version) == (reference.run_id, reference.version)
    with pytest.raises(InputError, match="--overwrite"):
        pipeline.finetune(**data, output=reference.output, seed=1)


def test_nan_stops_the_run_and_leaves_the_old_model_and_the_registry_alone(reference, data):
    before = Classifier.load(reference.output).checkpoint.fingerprint
    with pytest.raises(TarsError, match="NaN"):
        pipeline.finetune(**data, output=reference.output, overwrite=True, learning_rate=1e30, register="diverged")
    assert Classifier.load(reference.output).checkpoint.fingerprint == before
    with mlflow_client() as client:
        assert "diverged" not in [model.name for model in client.search_registered_models()]


def test_a_model_that_stops_early_is_blended_with_its_base_too(reference, data, tmp_path, monkeypatch):
    # All the way back, so that any weights which are not blended show. Validation then never gains.
    monkeypatch.setattr("tars_model.training.methods.BASE_SHARE", 1.0)
    settings = data | {"model": reference.output, "patience": 1, "learning_rate": 0.01}
    undone = pipeline.finetune(**settings, output=tmp_path / "undone")
    assert undone.stopped_early
    np.testing.assert_allclose(scores(undone.output), scores(reference.output), atol=1e-5)


def test_a_plain_encoder_is_no_rival_in_a_first_promotion(reference, data):
    result = pipeline.promote("topics", reference.version, data=data["validation"], labels=LABELS, runner="local")
    assert result.promoted
    assert result.origin is None
