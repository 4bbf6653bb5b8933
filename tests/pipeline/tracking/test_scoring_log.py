import pipeline
from benchmarks.services import free_port
from pipeline.tracking.store import mlflow_client
from tests.tiny import LABELS, toy_rows, write_parquet


def test_a_scoring_run_logs_counts_and_no_text_and_only_warns_where_mlflow_is_down(tmp_path, nli_model, monkeypatch):
    rows = toy_rows(6)
    corpus = write_parquet(tmp_path / "rows.parquet", rows)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    pipeline.score(corpus, LABELS, tmp_path / "logged", model=nli_model)
    with mlflow_client() as client:
        [run] = client.search_runs([client.get_experiment_by_name(tmp_path.name).experiment_id])
        artifacts = [file.path for file in client.list_artifacts(run.info.run_id)]
    assert run.data.metrics["documents"] == 6
    assert artifacts == ["label_counts.json"]
    assert not any(text in str(run.to_dictionary()) for text in rows["text"])

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    result = pipeline.score(corpus, LABELS, tmp_path / "unlogged", model=nli_model)
    assert result.documents == 6
    assert any("not logged to MLflow" in warning for warning in result.warnings)
