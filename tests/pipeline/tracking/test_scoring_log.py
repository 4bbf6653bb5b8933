import re
import sqlite3
from contextlib import closing, suppress

import pipeline
from benchmarks.services import free_port
from pipeline.environment import tars_home
from pipeline.output.folder import OutputFolder
from pipeline.storage.path import StoragePath
from pipeline.tracking.scoring_log import ScoringLog
from pipeline.tracking.store import experiment_id, mlflow_client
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


def stored_rows(run_id):
    """Return all that the database and the artifacts hold of a run, without its id and its times."""
    with closing(sqlite3.connect(tars_home() / "mlflow.db")) as database:
        tables = database.execute(
            "SELECT m.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE c.name = 'run_uuid'"
        ).fetchall()
        rows = [
            (table, *row)
            for (table,) in tables
            for row in database.execute(f"SELECT * FROM {table} WHERE run_uuid = ?", [run_id])
        ]
    files = [(file.name, file.read_text()) for file in (tars_home() / "artifacts" / run_id).rglob("*.json")]
    return sorted(re.sub(rf"{run_id}|\b\d{{13}}\b", "", str(row)) for row in [*rows, *files])


def test_the_direct_way_stores_what_mlflow_does_and_leaves_a_deleted_experiment_to_it(tmp_path, nli_model, monkeypatch):
    pipeline.score(toy_rows(3), LABELS, tmp_path / "out", model=nli_model, track=False)
    output = StoragePath.of(tmp_path / "out")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    figures = dict.fromkeys(["documents", "scored", "pairs", "seconds", "documents_per_second"], 3)

    def begun(log):
        log.begin(output, OutputFolder(output).manifest())
        assert log.child is None
        log.add(figures | {"statuses": {"ok": 3}, "labels": {"café": 3}}, succeeded=True)

    with mlflow_client() as client:
        experiment = experiment_id(client, "")
        with ScoringLog() as log:
            begun(log)
            client.delete_experiment(experiment)
        assert log.child
        with ScoringLog() as log:
            begun(log)
        assert log.child is None
        by_mlflow, direct = (stored_rows(run.info.run_id) for run in client.search_runs([experiment]))
        assert by_mlflow == direct
        assert any("label_counts.json" in row for row in direct)

        with suppress(KeyboardInterrupt), ScoringLog() as log:
            log.begin(output, OutputFolder(output).manifest())
            raise KeyboardInterrupt
        assert len(client.search_runs([experiment], "status = 'KILLED'")) == 1
