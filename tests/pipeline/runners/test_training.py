"""Training gives the same model in this process, on several workers, and through kills."""

import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray
import torch

import pipeline
from benchmarks.services import own_process_named, wait_for
from pipeline.progress import Progress
from pipeline.tracking.store import mlflow_client
from tars_model import Classifier, InputError
from tests.services import command
from tests.tiny import LABELS, toy_rows, write_parquet

TEXTS = toy_rows(30, seed=2)["text"]
# 49 rows in batches of 8 end with a single row, which leaves the second worker nothing; 23 do not halve either.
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
    return pipeline.finetune(**data, output=tmp_path_factory.mktemp("reference"), runner="local")


def scores(model):
    return np.asarray(Classifier.load(model, engine="torch").score(TEXTS, LABELS))


def curve(run_id, name):
    with mlflow_client() as client:
        return [(point.step, point.value) for point in client.get_metric_history(run_id, name)]


def test_two_workers_on_two_nodes_match_this_process(cluster, reference, data, tmp_path):
    result = pipeline.finetune(**data, workers=2, output=tmp_path / "model")
    assert reference.nodes == [socket.gethostname()]
    assert sorted(result.nodes) == sorted(node["NodeID"] for node in ray.nodes() if node["Alive"])
    assert len(result.nodes) == 2
    assert result.validation["documents"] == 23
    np.testing.assert_allclose(curve(result.run_id, "loss"), curve(reference.run_id, "loss"), atol=1e-3)
    np.testing.assert_allclose(scores(result.output), scores(reference.output), atol=1e-3)


def test_an_interrupted_run_keeps_no_texts_leaves_torch_alone_and_carries_on(reference, data, tmp_path, monkeypatch):
    def interrupt(progress, *_):
        progress.done += 1
        if progress.done == 20:
            raise KeyboardInterrupt

    settings = data | {"output": tmp_path / "model", "storage": tmp_path / "storage"}
    random_state = torch.get_rng_state()
    with monkeypatch.context() as patch:
        patch.setattr(Progress, "advance", interrupt)
        with pytest.raises(KeyboardInterrupt):
            pipeline.finetune(**settings)
    assert {file.suffix for file in (tmp_path / "storage").rglob("*.*")} == {".json", ".zip"}

    result = pipeline.finetune(**settings)
    assert 0 < result.resumed_from < 20
    assert torch.equal(torch.get_rng_state(), random_state)
    np.testing.assert_array_equal(scores(result.output), scores(reference.output))


@pytest.mark.slow
def test_a_killed_run_and_a_killed_worker_carry_on_to_the_very_same_model(cluster, data, tmp_path, caplog):
    reference = pipeline.finetune(**data, workers=1, output=tmp_path / "reference")
    settings = data | {
        "workers": 1,
        "output": tmp_path / "model",
        "storage": tmp_path / "storage",
        "checkpoint_steps": 7,
    }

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
    assert result.run_id == started["run_id"]
    assert 0 < result.resumed_from < STEPS
    steps = [step for step, _ in curve(result.run_id, "loss")]
    assert len(steps) == len(set(steps))
    assert (
        Classifier.load(result.output).checkpoint.fingerprint
        == Classifier.load(reference.output).checkpoint.fingerprint
    )
    assert not list((tmp_path / "storage").iterdir())


@pytest.mark.slow
def test_two_dual_workers_match_one_on_mixed_datasets(cluster, tmp_path, dual_model):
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
    assert one.architecture == "dual"
    assert one.examples == 12 + 17
    assert one.validation == {}
    assert len(set(two.nodes)) == 2
    np.testing.assert_allclose(scores(two.output), scores(one.output), atol=1e-3)


@pytest.mark.slow
def test_too_many_workers_is_an_error_and_changed_settings_start_a_new_run(cluster, data, tmp_path, caplog):
    # Where `ray up` leaves its limits on a head; the cluster fixture has given this process a home of its own.
    config = Path.home() / "ray_bootstrap_config.yaml"
    config.write_text("available_node_types: {worker: {max_workers: 2, resources: {CPU: 1}}}")
    with pytest.raises(InputError, match="never have more than 2"):
        pipeline.finetune(**data | {"workers": 3}, output=tmp_path / "model")
    # At this rate no weight moves, so validation never gains.
    result = pipeline.finetune(**data | {"patience": 1}, output=tmp_path / "model", learning_rate=1e-30)
    assert "not resumed, because these changed: learning_rate, patience" in caplog.text
    assert result.resumed_from == 0
    assert result.stopped_early
    assert result.steps == 13
    assert result.validation["step"] == 7


@pytest.mark.slow
def test_training_waits_for_a_node_where_the_clusters_limit_is_unknown(cluster, data, tmp_path, caplog):
    with ThreadPoolExecutor(1) as background:
        run = background.submit(pipeline.finetune, **data | {"workers": 3, "epochs": 1}, output=tmp_path / "model")
        wait_for(lambda: "need 3 CPU, and the cluster has 2" in caplog.text or run.done())
        node = cluster.add_node(num_cpus=1)
    cluster.remove_node(node)
    assert node.node_id in run.result().nodes
