"""A real job server and a real MLflow server: submit, register, promote, score, refuse, roll back."""

import json
import shutil
import subprocess
from functools import partial

import pyarrow.parquet as pq
import pytest
import yaml

import pipeline
from benchmarks.services import free_port, local_cluster
from pipeline.models.model import Model
from pipeline.output.manifest import Manifest
from pipeline.storage.path import StoragePath
from pipeline.tracking.store import mlflow_client
from tars_model.checkpoints.checkpoint import Checkpoint
from tests.services import BIN, CHECKOUT, mlflow_server, tars, tars_json
from tests.tiny import LABELS, toy_rows, write_parquet


def submit_to(port, *words):
    arguments = [BIN / "ray", "job", "submit", "--address", f"http://127.0.0.1:{port}", *map(str, words)]
    return subprocess.run(arguments, capture_output=True, text=True, cwd=CHECKOUT)


def test_the_finetune_job_with_no_arguments_trains_and_registers_the_example(tmp_path, monkeypatch, dual_model):
    monkeypatch.setenv("TARS_HOME", str(tmp_path / "home"))
    for folder in ("jobs", "examples"):
        shutil.copytree(CHECKOUT / folder, tmp_path / "checkout" / folder)
    config = tmp_path / "checkout/examples/finetune.yaml"
    changes = {"model": str(dual_model), "output": str(tmp_path / "model"), "epochs": 1}
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | changes))
    port = free_port()
    with local_cluster(nodes=1, dashboard_port=port):
        job = submit_to(port, "--working-dir", tmp_path / "checkout", "--", "jobs/finetune.py")
    assert job.returncode == 0, job.stdout + job.stderr
    assert "on 1 worker with 1 core" in job.stdout
    registered = Model.resolve("models:/tickets/1").checkpoint
    assert registered.fingerprint == Checkpoint.open(tmp_path / "model").fingerprint


@pytest.mark.slow
def test_a_model_goes_from_a_job_to_tonights_scores_and_back(tmp_path, monkeypatch, dual_model):
    rows, labels, port = toy_rows(60), ["--labels", ",".join(LABELS)], free_port()
    good, test = (
        write_parquet(tmp_path / "good.parquet", rows),
        write_parquet(tmp_path / "test.parquet", toy_rows(45, 1)),
    )
    swapped = [{"sport": "food", "food": "sport"}.get(label, label) for label in rows["label"]]
    bad = write_parquet(tmp_path / "bad.parquet", rows | {"label": swapped})

    submit = partial(submit_to, port)

    def promote(version, *flags, expect=0):
        return tars_json("promote", "topics", version, "--data", test, *labels, *flags, expect=expect)

    with mlflow_server(tmp_path) as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        with local_cluster(nodes=1, dashboard_port=port, cpus=2):
            training = [good, *labels, "--model", dual_model, "--output", tmp_path / "good", "--register", "topics"]
            job = submit("--working-dir", ".", "--", "python", "jobs/finetune.py", *training)
            assert job.returncode == 0, job.stdout + job.stderr
            assert promote(1)["candidate"] > 0.9
            job = submit(
                "--", "jobs/score.py", test, *labels, "--model", "models:/topics@champion", "--output", tmp_path / "out"
            )
            assert job.returncode == 0, job.stdout
            failed = submit(
                "--", "jobs/finetune.py", tmp_path / "missing.parquet", *labels, "--output", tmp_path / "none"
            )
            assert failed.returncode == 1
            assert "missing.parquet does not exist" in failed.stdout

        assert Manifest.read(StoragePath.of(tmp_path / "out/_manifest.json")).model.version == 1
        assert pq.read_table(tmp_path / "out")["label"].to_pylist()[:3] == LABELS
        pipeline.finetune(bad, LABELS, tmp_path / "bad", model=dual_model, register="topics")
        refusal = promote(2, "--attach-report", expect=3)
        assert refusal["candidate"] < 0.5 < refusal["holder"]
        assert {worse["label"] for worse in refusal["worse_labels"]} >= {"sport", "food"}
        with mlflow_client() as client:
            assert int(client.get_model_version_by_alias("topics", "champion").version) == 1
            tags = client.get_model_version("topics", "2").tags
            attached = [file.path for file in client.list_artifacts(refusal["run_id"])]
            [scoring] = client.search_runs([client.get_experiment_by_name("tars-scoring").experiment_id])
        assert tags["tars.decision.champion"] == "refused"
        assert json.loads(tags["tars.refused.champion"])["holder_version"] == 1
        assert sorted(attached) == ["holder-report.html", "report.html"]
        assert scoring.data.params["model_version"] == "1"
        assert scoring.data.metrics["documents"] == 45

        assert pipeline.promote("topics", 2, data=test, labels=LABELS, margin=-1).promoted
        assert "back at version 1" in tars("rollback", "topics").stdout
        assert pipeline.evaluate(test, LABELS, model="models:/topics@champion").model["version"] == 1
