"""Ray's real autoscaler, with its fake multi-node provider. As under KubeRay, its limit is not known to us."""

import pyarrow.parquet as pq
import pytest
import ray

import pipeline
from benchmarks.services import autoscaling_cluster
from tests.tiny import LABELS, assert_same_rows, predicted, toy_rows, write_parquet

pytestmark = pytest.mark.slow
ROWS = toy_rows(60)


@pytest.fixture
def no_workers_yet():
    with autoscaling_cluster(most_workers=2) as address:
        ray.init(address=address, log_to_driver=False)
        try:
            assert "CPU" not in ray.cluster_resources()
            yield
        finally:
            ray.shutdown()


def test_scoring_brings_its_workers(no_workers_yet, tmp_path, nli_model):
    corpus = write_parquet(tmp_path / "a.parquet", ROWS)
    pipeline.score(corpus, LABELS, tmp_path / "out", model=nli_model, track=False)
    assert_same_rows(pq.read_table(tmp_path / "out"), predicted(nli_model, ROWS, LABELS))
    assert ray.cluster_resources()["CPU"] >= 1


def test_training_brings_its_workers(no_workers_yet, tmp_path, dual_model):
    pipeline.finetune(ROWS, LABELS, tmp_path / "model", model=dual_model, workers=2, attach_report=False)
    assert ray.cluster_resources()["CPU"] == 2
    assert pipeline.evaluate(ROWS, LABELS, model=tmp_path / "model", runner="local").accuracy > 0.9


def test_a_training_worker_gets_all_cores_of_the_node_that_it_waited_for(tmp_path, dual_model, caplog):
    caplog.set_level("INFO", "tars")
    with autoscaling_cluster(most_workers=1, cpus=3) as address, ray.init(address=address, log_to_driver=False):
        pipeline.finetune(ROWS, LABELS, tmp_path / "model", model=dual_model, epochs=1, attach_report=False)
    assert "on 1 worker with 3 cores" in caplog.text
