"""Documents that break the model, nodes that come late, and folders that are not shared."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file, save_file

import pipeline
from benchmarks.services import wait_for
from pipeline.models.scorer import Scorer
from tars_model import Classifier, InputError, TarsError
from tars_model.engines.runtime import has_cuda
from tests.scorers import OnLogicalGpus, score_with
from tests.services import CHECKOUT
from tests.tiny import LABELS, WORDS, assert_same_rows, predicted, tiny_model, toy_rows, write_parquet


class Fragile(Scorer):
    """Its real model meets a text that raises, and one that takes the process down, as a fault in native code would.

    A third leaves the process unable to score anything, as some CUDA faults do.
    """

    def classifier(self, *arguments, **options):
        classifier = super().classifier(*arguments, **options)
        tokenise, is_poisoned = classifier._tokenise, False

        def fragile(texts):
            nonlocal is_poisoned
            if "kills" in texts.to_pylist():
                os._exit(1)
            if "raises" in texts.to_pylist():
                raise RuntimeError("a fault in the model")
            for text in texts.to_pylist():
                if text.startswith("poisons once /") and not (mark := Path(text.split()[-1])).exists():
                    mark.touch()
                    is_poisoned = True
            if is_poisoned:
                raise RuntimeError("CUDA error: an illegal memory access was encountered")
            return tokenise(texts)

        classifier._tokenise = fragile
        return classifier


def score_fragile(folder, model, rows, **given):
    corpus = write_parquet(folder / "a.parquet", rows)
    return score_with(Fragile, corpus, LABELS, folder / "out", model=model, **given)


@pytest.mark.slow
def test_a_document_that_raises_or_kills_its_worker_fails_alone(cluster, tmp_path, nli_model, caplog):
    rows = toy_rows(40)
    rows["text"][3], rows["text"][4], rows["text"][35] = "raises", "kills", "raises"
    rows["text"][20] = f"poisons once {tmp_path}/poisoned"
    assert score_fragile(tmp_path, nli_model, rows, workers=1).statuses == {"ok": 36, "truncated": 1, "failed": 3}
    assert (tmp_path / "poisoned").exists()
    assert "Row 35 of a.parquet failed: RuntimeError: a fault in the model." in caplog.messages
    assert "Row 4 of a.parquet failed: it ended its worker's process." in caplog.messages
    table, sound = pq.read_table(tmp_path / "out"), [row not in (3, 4, 35) for row in range(40)]
    assert table["id"].to_pylist() == rows["id"]
    assert_same_rows(table.filter(sound), predicted(nli_model, rows, LABELS).filter(sound))


def test_many_failures_stop_the_job_and_are_tried_again(tmp_path, nli_model):
    rows = toy_rows(200)
    rows["text"][::8] = ["raises"] * 25
    with pytest.raises(TarsError, match=r"failed on more than 10 documents.* a fault in the model"):
        score_fragile(tmp_path, nli_model, rows)
    assert not (tmp_path / "out/_SUCCESS").exists()
    corpus = tmp_path / "a.parquet"
    again = pipeline.score(corpus, LABELS, tmp_path / "out", model=nli_model, track=False, runner="local")
    assert again.statuses == {"ok": 200}


@pytest.mark.slow
def test_workers_that_wait_for_nodes_do_not_hold_up_those_that_have_one(bare_head, tmp_path, nli_model):
    bare_head.add_node(num_cpus=1)
    corpus = write_parquet(tmp_path / "a.parquet", toy_rows(400))
    result = pipeline.score(corpus, LABELS, tmp_path / "out", model=nli_model, track=False, workers=16)
    assert [worker["documents"] for worker in result.workers] == [400]


def test_a_score_that_is_not_a_number_is_a_failure(tmp_path):
    model = tiny_model(tmp_path, "bert")
    weights = load_file(model / "model.safetensors")
    [token] = Classifier.load(model).tokeniser.encode(["moon"]).flat()
    weights["bert.embeddings.word_embeddings.weight"][token] = float("nan")
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    assert Classifier.load(model, engine="stock").score(["goal", "moon"], LABELS).statuses == ["ok", "failed"]


def test_a_folder_that_the_nodes_do_not_share_is_refused_before_any_work(cluster, tmp_path, nli_model, monkeypatch):
    corpus = write_parquet(tmp_path / "a.parquet", toy_rows(5))
    monkeypatch.chdir(tmp_path)  # each process finds another folder at the path below
    with pytest.raises(InputError, match="does not share the output"):
        pipeline.score(corpus, LABELS, "/proc/self/cwd/out", model=nli_model, track=False)
    assert [entry.name for entry in (tmp_path / "out").iterdir()] == ["_lock"]


def test_a_job_with_no_worker_says_why_and_gives_up(cluster, tmp_path, nli_model):
    corpus = write_parquet(tmp_path / "a.parquet", toy_rows(5))
    with pytest.raises(TarsError, match=r"no worker\. Each worker needs 0\.5 GPU, and the cluster has 0"):
        pipeline.score(corpus, LABELS, tmp_path / "out", model=nli_model, track=False, device="cuda", max_wait=0.02)


@pytest.mark.slow
def test_the_pool_grows_from_nothing_as_nodes_arrive(bare_head, tmp_path, nli_model):
    corpus, nodes = write_parquet(tmp_path / "a.parquet", toy_rows(12_000)), []
    try:
        with ThreadPoolExecutor(1) as background:
            run = background.submit(pipeline.score, corpus, WORDS, tmp_path / "out", model=nli_model, track=False)
            wait_for(lambda: (tmp_path / "out/_manifest.json").exists())
            nodes += [bare_head.add_node(num_cpus=1) for _ in range(2)]
        assert {worker["node"] for worker in run.result().workers} == {node.node_id for node in nodes}
    finally:
        for node in nodes:
            bare_head.remove_node(node)


@pytest.mark.slow
def test_gpus_that_the_autoscaler_can_bring_are_waited_for(bare_head, tmp_path, nli_model):
    # Where `ray up` leaves the config on a head; the fixture has given this process a home of its own.
    shutil.copy(CHECKOUT / "cluster.yaml", Path.home() / "ray_bootstrap_config.yaml")
    corpus = write_parquet(tmp_path / "a.parquet", toy_rows(1))
    bare_head.add_node(num_cpus=1)
    with ThreadPoolExecutor(1) as background:
        run = background.submit(score_with, OnLogicalGpus, corpus, LABELS, tmp_path / "out", model=nli_model)
        wait_for(lambda: (tmp_path / "out/_manifest.json").exists())
        node = bare_head.add_node(num_cpus=0, num_gpus=1)
    assert run.result().workers == [{"node": node.node_id, "gpus": ["0"], "documents": 1}]
    if not has_cuda():  # a GPU that Ray counts and torch cannot use is an error, not a slow run
        with pytest.raises(InputError, match="no GPU that torch can use"):
            pipeline.score(corpus, LABELS, tmp_path / "other", model=nli_model, track=False)
