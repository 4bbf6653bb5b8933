"""Clusters whose head has no CPU, and whose GPUs only Ray believes in."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray

from benchmarks.services import wait_for
from pipeline.output.manifest import Manifest
from pipeline.runners.pools import Pool, pool_on_cluster, training_pool
from pipeline.runners.ray_internals import actors_of_this_job
from pipeline.runners.scoring import stalls
from pipeline.runners.scoring.work import prepare_labels
from pipeline.settings.scoring import PredictSettings
from pipeline.storage.path import StoragePath
from tars_model import TarsError
from tests.overflowing import overflowing_model
from tests.scorers import OnLogicalGpus, score_with
from tests.tiny import LABELS, toy_rows, write_parquet


class InFloat16(OnLogicalGpus):
    """Its GPU actors start in float16, as they do on a real GPU."""

    def classifier(self, device, threads=None, local=None):
        classifier = super().classifier(device, threads, local)
        if device == "cuda":
            classifier.runtime.dtype = "float16"
        return classifier


@pytest.mark.slow
def test_a_gpu_run_keeps_off_the_head_and_says_when_it_leaves_float16(bare_head, tmp_path, caplog):
    corpus = write_parquet(tmp_path / "a.parquet", toy_rows(40))
    model = overflowing_model(tmp_path / "model")
    gpu_node = bare_head.add_node(num_cpus=0, num_gpus=1)
    score_with(InFloat16, corpus, LABELS, tmp_path / "out", model=model, workers=1)
    helpers = [actor for actor in actors_of_this_job() if "MapWorker" in actor["ActorClassName"]]
    assert len(helpers) >= 3
    assert {actor["Address"]["NodeID"] for actor in helpers} == {gpu_node.node_id}
    assert caplog.messages.count("The model overflows in float16, so it runs in bfloat16 from here on.") == 1
    manifest = Manifest.read(StoragePath.of(tmp_path / "out/_manifest.json"))
    assert manifest.runtimes == [{"device": "cpu", "dtype": "bfloat16"}]


def test_a_pool_is_sized_once_the_first_node_is_up(cluster, caplog):
    def size(nodes):
        return training_pool(nodes, None, None, "cuda")

    with pytest.raises(TarsError, match="the cluster has no GPU"):
        pool_on_cluster(size, most_wait=0)
    caplog.set_level("INFO", "tars")
    with ThreadPoolExecutor(1) as background:
        sizing = background.submit(pool_on_cluster, size, 60)
        wait_for(lambda: "Waiting up to 60 s for a node with a GPU" in caplog.text)
        cluster.add_node(num_cpus=0, num_gpus=4)
    assert sizing.result().workers == 4


@pytest.mark.parametrize(
    ("deaths", "level", "reason"),
    [(0, logging.INFO, "still loading the model."), (1, logging.WARNING, "after 1 death; check their memory.")],
)
def test_a_slow_start_warns_only_of_deaths(cluster, tmp_path, monkeypatch, caplog, deaths, level, reason):
    class Loading:
        def __init__(self):
            import time

            (tmp_path / str(os.getpid())).touch()
            if len(list(tmp_path.iterdir())) <= deaths:
                os._exit(1)
            time.sleep(600)

    Loading.__name__ = Loading.__qualname__ = f"Loading{deaths}"
    actor = ray.remote(max_restarts=1)(Loading).remote()
    wait_for(lambda: len(list(tmp_path.iterdir())) > deaths)
    monkeypatch.setattr(stalls, "FIRST_NOTICE_SECONDS", 0)
    caplog.set_level("INFO", "tars")
    stalls.StallWatch(Loading.__name__, Pool(1, 1, 0, 1), most_wait=600).check()
    ray.kill(actor)
    [record] = caplog.records
    assert record.levelno == level
    assert record.message.endswith(reason)


@pytest.mark.parametrize(("device", "exports"), [("cuda", 0), ("auto", 0), ("cpu", 1)])
def test_the_driver_exports_no_model_for_workers_that_may_have_gpus(tmp_path, dual_model, monkeypatch, device, exports):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:9")
    monkeypatch.setenv("TARS_HOME", str(tmp_path))
    scorer = PredictSettings.gather(texts="", labels=LABELS, model=dual_model, device=device).scorer()
    assert prepare_labels(scorer).labels.shape == (3, 32)
    assert len(list(tmp_path.glob("cache/onnx-*/model.onnx"))) == exports
