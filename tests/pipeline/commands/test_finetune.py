import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import psutil
import pytest
import ray
import torch

import pipeline
from benchmarks.services import own_process_named, wait_for
from pipeline.tracking.store import mlflow_client
from tars_model import Classifier, InputError, TarsError
from tests.services import command
from tests.tiny import LABELS, toy_rows, write_parquet

pytestmark = pytest.mark.usefixtures("cluster")
TEXTS = toy_rows(30, seed=2)["text"]
# 49 rows in batches of 8 end with a single row, which leaves the second worker nothing; 23 do not halve either.
SETTINGS = {"epochs": 9, "batch_size": 8, "negatives": 1, "patience": 99, "workers": 1}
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
def reference(cluster, tmp_path_factory, data):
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


def test_training_in_this_process_gives_the_same_model_and_leaves_torch_as_it_was(reference, data, tmp_path):
    state = torch.get_rng_state()
    result = pipeline.finetune(**data, runner="local", output=tmp_path / "model")
    assert result.nodes == [socket.gethostname()]
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_allclose(curve(result.run_id, "loss"), curve(reference.run_id, "loss"), atol=1e-3)
    np.testing.assert_allclose(scores(result.output), scores(reference.output), atol=1e-3)


@pytest.mark.slow
def test_two_workers_on_two_nodes_match_one(reference, data, tmp_path):
    result = pipeline.finetune(**data | {"workers": 2}, output=tmp_path / "model")
    assert sorted(result.nodes) == sorted(node["NodeID"] for node in ray.nodes() if node["Alive"])
    assert len(set(result.nodes)) == 2
    assert result.validation["documents"] == 23
    np.testing.assert_allclose(curve(result.run_id, "loss"), curve(reference.run_id, "loss"), atol=1e-3)
    np.testing.assert_allclose(scores(result.output), scores(reference.output), atol=1e-3)


@pytest.mark.slow
def test_a_killed_run_and_a_killed_worker_carry_on_to_the_very_same_model(cluster, reference, data, tmp_path, caplog):
    settings = data | {"output": tmp_path / "model", "storage": tmp_path / "storage", "checkpoint_steps": 7}

    def latest_checkpoint():
        return max(
            (int(path.name.split("-")[1]) for path in (tmp_path / "storage").glob("*/*/*/checkpoint-*")), default=0
        )

    flags = [
        word for name, value in settings.items() if name != "data" for word in (f"--{name.replace('_', '-')}", value)
    ]
    environment = os.environ | {"RAY_ADDRESS": cluster.address}
    driver = psutil.Popen(command("finetune", settings["data"], *flags), env=environment, stderr=subprocess.DEVNULL)
    wait_for(lambda: latest_checkpoint() >= 14)
    driver.kill()
    driver.wait()
    wait_for(lambda: own_process_named("ray::RayTrainWorker") is None)
    [started] = (json.loads(file.read_text()) for file in (tmp_path / "storage").rglob("run.json"))

    killed_at = latest_checkpoint()
    with ThreadPoolExecutor(1) as background:
        run = background.submit(pipeline.finetune, **settings)
        wait_for(lambda: latest_checkpoint() > killed_at)
        own_process_named("ray::RayTrainWorker").kill()
        result = run.result()
    assert "A worker was lost" in caplog.text
    assert (result.run_id, 0 < result.resumed_from < STEPS) == (started["run_id"], True)
    steps = [step for step, _ in curve(result.run_id, "loss")]
    assert len(steps) == len(set(steps))
    assert (
        Classifier.load(result.output).checkpoint.fingerprint
        == Classifier.load(reference.output).checkpoint.fingerprint
    )
    assert not list((tmp_path / "storage").iterdir())


@pytest.mark.slow
def test_two_dual_workers_match_one_on_mixed_datasets(tmp_path, dual_model):
    rows = toy_rows(17)
    write_parquet(tmp_path / "topics.parquet", toy_rows(90))
    write_parquet(
        tmp_path / "tags.parquet", {"body": rows["text"], "labels": [["new", "today"][: row % 3] for row in range(17)]}
    )
    (tmp_path / "run.yaml").write_text(f"""
model: {dual_model}
epochs: 4
batch-size: 7
datasets:
  - {{data: {tmp_path}/topics.parquet, labels: [sport, food, space], shots: 4}}
  - {{data: {tmp_path}/tags.parquet, labels: [new, today], text-column: body}}
""")
    one, two = (pipeline.finetune(config=tmp_path / "run.yaml", output=tmp_path / str(n), workers=n) for n in (1, 2))
    assert (one.architecture, one.examples, one.validation, len(set(two.nodes))) == ("dual", 12 + 17, {}, 2)
    np.testing.assert_allclose(scores(two.output), scores(one.output), atol=1e-3)


@pytest.mark.slow
def test_nan_stops_the_run_and_leaves_the_old_model_and_the_registry_alone(reference, data):
    before = Classifier.load(reference.output).checkpoint.fingerprint
    with pytest.raises(TarsError, match="NaN"):
        pipeline.finetune(**data, output=reference.output, overwrite=True, learning_rate=1e30, register="diverged")
    assert Classifier.load(reference.output).checkpoint.fingerprint == before
    with mlflow_client() as client:
        assert "diverged" not in [model.name for model in client.search_registered_models()]


@pytest.mark.slow
def test_too_many_workers_is_an_error_and_changed_settings_start_a_new_run_that_stops_early(data, tmp_path, caplog):
    # Where `ray up` leaves its limits on a head; the cluster fixture has given this process a home of its own.
    config = Path.home() / "ray_bootstrap_config.yaml"
    config.write_text("available_node_types: {worker: {max_workers: 2, resources: {CPU: 1}}}")
    with pytest.raises(InputError, match="never have more than 2"):
        pipeline.finetune(**data | {"workers": 3}, output=tmp_path / "model")
    config.write_text("{}")
    # At this rate no weight moves, so validation never gains.
    result = pipeline.finetune(**data | {"patience": 1}, output=tmp_path / "model", learning_rate=1e-30)
    assert "not resumed, because these changed: learning_rate, patience" in caplog.text
    assert (result.resumed_from, result.stopped_early, result.steps, result.validation["step"]) == (0, True, 13, 7)


@pytest.mark.slow
def test_training_waits_for_a_node_where_the_clusters_limit_is_unknown(cluster, data, tmp_path, caplog):
    with ThreadPoolExecutor(1) as background:
        run = background.submit(pipeline.finetune, **data | {"workers": 3, "epochs": 1}, output=tmp_path / "model")
        wait_for(lambda: "need 3 CPU, and the cluster has 2" in caplog.text or run.done())
        node = cluster.add_node(num_cpus=1)
    cluster.remove_node(node)
    assert node.node_id in run.result().nodes


@pytest.mark.slow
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
