"""The quicker ways through a run give what the plain one does."""

from operator import methodcaller

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.commands.score import precision
from pipeline.inputs.base import Scope
from pipeline.inputs.sources import list_inputs
from pipeline.runners import remote_reads
from tars_model import Classifier, InputError, TarsError
from tests.scorers import OnLogicalGpus, score_with
from tests.tiny import LABELS, WORDS, assert_same_rows, predicted, toy_rows, write_parquet

ROWS = toy_rows(120)
ROWS["text"][7] = None


@pytest.fixture
def small_files(tmp_path):
    for start in range(0, 120, 2):
        rows = {name: values[start : start + 2] for name, values in ROWS.items()}
        write_parquet(tmp_path / f"corpus/{start:03}.parquet", rows)
    return tmp_path / "corpus"


@pytest.mark.parametrize("layout", ["documents", "pairs"])
def test_small_files_are_scored_together_and_keep_their_own_parts(small_files, tmp_path, word_model, layout):
    options = {"labels": LABELS, "model": word_model, "track": False, "layout": layout}
    packed = pipeline.score(small_files, output=tmp_path / "out", **options)
    whole = pipeline.score(ROWS, output=tmp_path / "whole", **options)
    assert_same_rows(pq.read_table(tmp_path / "out"), pq.read_table(tmp_path / "whole"))
    assert packed.labels == whole.labels
    assert packed.statuses == whole.statuses
    assert packed.pairs == whole.pairs
    (small_files / "000.parquet").unlink()
    assert pipeline.score(small_files, output=tmp_path / "out", prune=True, **options).documents == 118


def test_a_pack_may_have_more_categories_than_one_file_can(tmp_path, word_model):
    for file in range(12):
        names = pd.Categorical([f"{file}-{row}" for row in range(100)])
        write_parquet(tmp_path / f"corpus/{file:02}.parquet", {"id": names, "text": ["goal"] * 100})
    result = pipeline.score(tmp_path / "corpus", LABELS, tmp_path / "out", model=word_model, track=False)
    assert result.documents == 1200


def test_a_damaged_file_costs_its_pack_nothing(small_files, tmp_path, word_model):
    file = small_files / "010.parquet"
    file.write_bytes(file.read_bytes()[:4] + bytes(40) + file.read_bytes()[44:])
    with pytest.raises(TarsError, match=r"010\.parquet"):
        pipeline.score(small_files, LABELS, tmp_path / "out", model=word_model, track=False)
    assert len(pq.read_table(tmp_path / "out")) == 118


@pytest.mark.parametrize("kind", ["nli_model", "dual_model"])
def test_int8_is_near_float32_whatever_the_batch(request, kind):
    model = request.getfixturevalue(kind)
    exact = np.asarray(Classifier.load(model).score(ROWS["text"][8:], LABELS))
    coarse = Classifier.load(model, dtype="int8")
    scores = np.asarray(coarse.score(ROWS["text"][8:], LABELS))
    assert 1e-5 < np.abs(scores - exact).mean() < 0.03
    np.testing.assert_allclose(coarse.score(ROWS["text"][8:9], LABELS), scores[:1], atol=2e-3)


def test_the_first_use_of_int8_says_how_many_decisions_move(tmp_path, nli_model, monkeypatch):
    rows = toy_rows(300)
    exact, coarse = (Classifier.load(nli_model, dtype=dtype).predict(rows["text"], WORDS) for dtype in ("auto", "int8"))
    moved = sum(ours["label"] != theirs["label"] for ours, theirs in zip(coarse, exact, strict=True))
    monkeypatch.setattr(precision, "MOST_SECONDS", 1000)
    result = pipeline.score(rows, WORDS, tmp_path / "out", model=nli_model, dtype="int8", track=False)
    assert f"gave {moved} of 300 sampled documents other labels" in result.warnings[0]
    with pytest.raises(InputError, match="--dtype was 'int8'"):
        pipeline.score(rows, WORDS, tmp_path / "out", model=nli_model, track=False)
    with pytest.raises(InputError, match="int8 is for scoring"):
        pipeline.finetune(rows, LABELS, tmp_path / "model", model=nli_model, dtype="int8")


def test_a_cluster_hashes_files_as_the_driver_would(cluster, small_files, monkeypatch):
    monkeypatch.setattr(remote_reads, "FEWEST_BYTES", 0)
    inputs = list_inputs([str(small_files)], Scope())
    (small_files / inputs[0].name).unlink()
    found = remote_reads.read_on_cluster(methodcaller("fingerprint"), inputs)
    assert found == {each.name: each.fingerprint() for each in inputs[1:]}


class OnlyFed(OnLogicalGpus):
    """Its GPU actor cannot tokenise, and its network raises on the first batches that it is given."""

    def classifier(self, device, threads=None, local=None):
        classifier = super().classifier(device, threads, local)
        if device == "cuda":
            tokenise, run_batches = classifier._tokenise, classifier.engine.run_batches
            calls = []

            def fail_once(batches):
                calls.append(batches)
                return run_batches(batches) if len(calls) > 1 else 1 / 0

            classifier.engine.run_batches = fail_once
            classifier._tokenise = lambda texts: tokenise(texts) if len(calls) == 1 else 1 / 0
        return classifier


@pytest.mark.slow
def test_a_gpu_actor_is_fed_by_cpu_workers_and_takes_over_where_that_fails(cluster, small_files, tmp_path, dual_model):
    node = cluster.add_node(num_cpus=0, num_gpus=1)
    result = score_with(OnlyFed, small_files, LABELS, tmp_path / "out", model=dual_model, workers=1)
    assert result.workers == [{"node": node.node_id, "gpus": ["0"], "documents": 120}]
    assert_same_rows(pq.read_table(tmp_path / "out"), predicted(dual_model, ROWS, LABELS))
