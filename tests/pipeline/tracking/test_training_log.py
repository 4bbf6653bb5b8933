import os
import shutil

import pytest

from benchmarks.services import free_port
from pipeline.tracking.store import mlflow_client
from pipeline.tracking.training_log import training_log
from tars_model import TarsError


def report_everything(run, folder):
    run.check_artifact_store()
    run.describe_sources(data="tickets")
    run.add(1, {"loss": 0.5})
    run.log_pages([("report.html", "<p>")])
    run.log_model(folder, ["catalog.json"])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/catalog.json").write_text('[{"id": "a", "name": "a"}]')
    return tmp_path / "model"


@pytest.mark.parametrize("scheme", ["http", "postgresql+psycopg2"])
def test_an_optional_log_warns_once_without_waiting_for_a_store_that_is_down(scheme, folder, monkeypatch, caplog):
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{scheme}://me:secret@127.0.0.1:{free_port()}")
    with training_log(None, "night", {}, "optional") as run:
        report_everything(run, folder)
    assert run.id == ""
    assert waits == []
    assert caplog.text.count("not logged to MLflow") == 1
    assert "secret" not in caplog.text
    assert "MLFLOW_HTTP_REQUEST_MAX_RETRIES" not in os.environ


def test_a_failure_partway_through_is_an_error_only_where_the_log_is_required(folder, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    monkeypatch.setenv("TARS_MLFLOW_ARTIFACTS", str(artifacts := tmp_path / "artifacts"))
    with training_log(None, "night", {}, "optional") as run:
        run.check_artifact_store()
        shutil.rmtree(artifacts)
        artifacts.touch()
        report_everything(run, folder)
    assert caplog.text.count("not logged to MLflow") == 1
    with pytest.raises(TarsError, match="cannot write artifacts"), training_log(None, "night", {}) as run:
        report_everything(run, folder)


def test_a_failed_run_holds_only_the_models_own_files_and_no_error_message(folder):
    (folder / "catalogs").mkdir()
    for name in ("catalogs/mood.json", "catalogs/texts.csv", "texts.csv"):
        (folder / name).touch()
    with pytest.raises(ValueError, match="my card"), training_log(None, "night", {"epochs": 1}) as run:  # noqa: PT012
        run.log_model(folder, ["catalog.json", "catalogs/mood.json"])
        raise ValueError("my card was charged twice")
    with mlflow_client() as client:
        logged = client.get_run(run.id)
        files = [
            file.path for at in ("", "/catalogs") for file in client.list_artifacts(run.id, f"model/data/tars{at}")
        ]
    assert logged.info.status == "FAILED"
    assert "my card" not in str(logged)
    assert [os.path.basename(file) for file in files] == ["catalog.json", "catalogs", "mood.json"]
