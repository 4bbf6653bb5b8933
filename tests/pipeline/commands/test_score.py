import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray.data

import pipeline
from benchmarks.services import own_process_named, printed_by_tars, wait_for
from pipeline.output.manifest import Manifest
from pipeline.storage.path import StoragePath
from tars_model import Classifier, InputError, TarsError
from tars_model.classifiers.tagger import Tagger
from tars_model.engines.runtime import has_cuda
from tests.scorers import OnLogicalGpus, score_with
from tests.tiny import LABELS, MAX_LENGTH, WORDS, tiny_model, toy_rows, write_parquet

ROWS = toy_rows(300)


def score(corpus, output, model, labels=LABELS, **settings):
    return pipeline.score(corpus, labels, output, model=model, track=False, **settings)


def state_of(folder):
    return {entry.name: entry.stat().st_mtime_ns for entry in folder.iterdir()}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, nli_model):
    folder = tmp_path_factory.mktemp("run")
    texts = pa.array([None, b" ", b"\xff", b"goal " * 99, *(text.encode() for text in ROWS["text"][4:])])
    write_parquet(folder / "corpus/a.parquet", ROWS | {"id": pa.array(range(300), pa.int32()), "text": texts})
    return folder, score(folder / "corpus", folder / "out", nli_model, keep="label")


@pytest.fixture
def rerun(first_run, tmp_path, nli_model):
    """Runs the first command again, with changes, on a copy of its corpus and output."""
    shutil.copytree(first_run[0], tmp_path, dirs_exist_ok=True)
    return lambda **changes: score(
        tmp_path / "corpus", tmp_path / "out", **{"model": nli_model, "keep": "label"} | changes
    )


def test_every_row_comes_back_once_with_the_classifiers_scores(first_run, nli_model):
    folder, result = first_run
    table = pq.read_table(folder / "out")
    assert table.column_names == ["id", "input_label", "label", "score", "labels", "scores", "status"]
    assert table["id"].type == pa.int32()
    assert table["id"].to_pylist() == list(range(300))
    assert table["status"][:5].to_pylist() == ["empty", "empty", "invalid", "truncated", "ok"]
    expected = np.asarray(Classifier.load(nli_model).score(ROWS["text"][4:], LABELS))
    np.testing.assert_allclose(table["score"][4:], expected.max(1), atol=1e-5)
    assert table["label"][4:].to_pylist() == [LABELS[best] for best in expected.argmax(1)]
    assert result.documents == 300
    assert result.scored == 300
    assert result.pairs == 891
    assert sum(result.labels.values()) == 297
    assert len(pd.read_parquet(folder / "out")) == len(duckdb.read_parquet(f"{folder}/out/**/*.parquet")) == 300
    assert Manifest.read(StoragePath.of(folder / "out/_manifest.json")).runtimes == [
        {"device": "cpu", "dtype": "float32"}
    ]


def test_a_finished_run_does_nothing_even_if_moved_touched_or_spelt_differently(rerun, tmp_path, nli_model):
    parts = state_of(tmp_path / "out")
    assert rerun().scored == 0
    before = state_of(tmp_path / "out")
    # The manifest says where the copy of the corpus is.
    assert {name for name in before if before[name] != parts.get(name)} == {"_manifest.json"}
    moved = shutil.copytree(nli_model, tmp_path / "moved")
    result = rerun(model=moved, labels=LABELS[::-1], workers=7, template="This example is about {}.", top_k=3)
    assert result.documents == 300
    assert result.scored == 0
    assert state_of(tmp_path / "out") == before
    os.utime(tmp_path / "corpus/a.parquet")
    assert rerun().scored == 0
    assert [name for name, time in state_of(tmp_path / "out").items() if time != before[name]] == ["_manifest.json"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": ["sport", "food", "art"]}, r"catalog changed \(added 'art'; removed 'space'\)"),
        ({"template": "about {}"}, "--template was 'This example is about {}.' and is now 'about {}'"),
        ({"multi_label": True}, "--multi-label was False"),
        ({"long_text": "windows"}, "--long-text was 'truncate'"),
        ({"keep": []}, "--keep was"),
        ({"limit": 5}, "beyond --limit 5"),
    ],
)
def test_a_changed_setting_is_refused_with_what_changed(rerun, tmp_path, change, message):
    before = state_of(tmp_path / "out")
    with pytest.raises(InputError, match=message):
        rerun(**change)
    assert state_of(tmp_path / "out") == before


def test_a_lower_max_length_is_a_change_and_the_models_own_is_none(rerun):
    assert rerun(max_length=MAX_LENGTH).scored == 0
    with pytest.raises(InputError, match=r"is now .*with --max-length 20"):
        rerun(max_length=20)


def test_labels_that_no_document_got_are_counted_and_named(tmp_path, nli_model):
    corpus = write_parquet(tmp_path / "a.parquet", toy_rows(1))
    code, printed = printed_by_tars(
        "score", corpus, "--labels", ",".join(LABELS), "--model", nli_model, "--output", tmp_path / "out", "--no-track"
    )
    result = score(corpus, tmp_path / "out", nli_model)
    assert code == 0
    assert list(result.labels.values()) == [1, 0, 0]
    assert result.never_chosen == [x for x in LABELS if not result.labels[x]]
    assert all(label in printed.partition("Status")[0] for label in LABELS)
    assert "No document got '{}', '{}'.".format(*result.never_chosen) in printed


def test_a_dry_run_counts_what_is_reused_as_the_run_would(first_run, rerun, tmp_path, nli_model):
    def estimate(labels, **settings):
        return score(first_run[0] / "corpus", tmp_path / "new", nli_model, labels, dry_run=True, **settings)

    assert estimate([*LABELS, "new"]).pairs == 4 * 300
    added = estimate([*LABELS, "new"], reuse=first_run[0] / "out")
    assert (added.pairs, added.reused_pairs) == (300, 900)
    assert added.expected_seconds * added.documents_per_second == pytest.approx(300 / 4)
    assert estimate(LABELS[:2], reuse=first_run[0] / "out").pairs == 0
    assert rerun(labels=[*LABELS, "new"], on_change="rescore", dry_run=True).pairs == 300
    with pytest.raises(InputError, match="nowhere is not an output of tars"):
        estimate(LABELS, reuse=tmp_path / "nowhere")
    assert not (tmp_path / "new").exists()


@pytest.mark.skipif(has_cuda(), reason="this machine has a GPU")
def test_a_dry_run_for_gpus_on_a_head_without_one_says_what_it_timed(first_run, tmp_path, nli_model):
    result = score(first_run[0] / "corpus", tmp_path / "new", nli_model, dry_run=True, device="cuda")
    assert result.device == "cpu"
    assert result.expected_seconds > 0
    assert "for this machine's CPU, not for GPUs" in result.warnings[0]


def test_a_changed_model_is_refused(rerun, tmp_path):
    with pytest.raises(InputError, match="the model was"):
        rerun(model=tiny_model(tmp_path / "other", "deberta-v2", seed=5))


def test_only_new_files_and_lost_or_damaged_parts_are_scored(rerun, tmp_path):
    lost, damaged = sorted((tmp_path / "out").glob("part-*"))[1:4:2]
    missing = sum(pq.read_metadata(part).num_rows for part in (lost, damaged))
    lost.unlink()
    damaged.write_bytes(damaged.read_bytes()[:100])
    write_parquet(tmp_path / "corpus/0-new.parquet", toy_rows(5) | {"id": range(300, 305)})
    assert rerun().scored == missing + 5
    ids = pq.read_table(tmp_path / "out")["id"]
    assert ids.type == pa.int32()
    assert ids.to_pylist() == list(range(305))


def test_overwrite_removes_only_what_this_tool_wrote(rerun, tmp_path, dual_model):
    for name in ("_notes.txt", "readme.md"):
        (tmp_path / "out" / name).write_text("mine")
    result = rerun(overwrite=True, limit=20, layout="pairs", labels=WORDS, shortlist=2, shortlist_model=dual_model)
    assert [(tmp_path / "out" / name).read_text() for name in ("_notes.txt", "readme.md")] == ["mine", "mine"]
    table = pq.read_table(sorted((tmp_path / "out").glob("*.parquet")))
    assert table.column_names == ["id", "input_label", "label", "score", "selected", "status"]
    assert len(table) == 3 + 17 * 2
    assert result.pairs == 17 * 2
    assert sum(table["selected"].to_pylist()) == 17
    write_parquet(tmp_path / "out/theirs.parquet", {"x": [1]})
    with pytest.raises(InputError, match=r"did not write \('theirs\.parquet'\)"):
        rerun(overwrite=True)


def test_each_task_gets_a_column_and_windows_read_a_long_text_whole(tmp_path, nli_model):
    labels = [{"id": id_, "task": "topic" if id_ in LABELS else "Tone"} for id_ in [*LABELS, "new", "today"]]
    texts = ["goal " * 99 + "soup", "moon", None]
    corpus = write_parquet(tmp_path / "a.parquet", {"text": texts, "label_tone": [1, 2, 3]})
    score(corpus, tmp_path / "out", nli_model, labels, long_text="windows", keep="label_tone")
    table = pq.read_table(tmp_path / "out")
    expected = Classifier.load(nli_model, long_text="windows").predict(texts, labels)
    for name in ("labels", "label_topic", "label_Tone", "status"):
        assert table[name].to_pylist() == [row[name] for row in expected]
    assert table["status"][0].as_py() == "ok"
    assert table["input_label_tone"].to_pylist() == [1, 2, 3]


def test_an_empty_corpus_gives_a_readable_output_that_can_grow(tmp_path, nli_model):
    write_parquet(tmp_path / "corpus/a.parquet", {"text": pa.array([], pa.string())})
    assert score(tmp_path / "corpus", tmp_path / "out", nli_model).documents == 0
    assert list(pd.read_parquet(tmp_path / "out")) == ["id", "label", "score", "labels", "scores", "status"]
    assert (tmp_path / "out/_SUCCESS").exists()
    write_parquet(tmp_path / "corpus/more/b.parquet", {"text": ["goal", "soup"]})
    score(tmp_path / "corpus", tmp_path / "out", nli_model)
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == ["more/b.parquet:0", "more/b.parquet:1"]


def test_one_row_group_spreads_over_both_nodes_and_survives_a_killed_actor(cluster, tmp_path, nli_model):
    rows = toy_rows(6000)
    corpus = write_parquet(tmp_path / "a.parquet", rows)
    with ThreadPoolExecutor(1) as background:
        run = background.submit(score, corpus, tmp_path / "out", nli_model, WORDS[:12])
        wait_for(lambda: any((tmp_path / "out").glob("part-*")))
        wait_for(lambda: own_process_named("ray::MapWorker(MapBatches(UnitScorer)).submit")).kill()
        assert not run.done()
        result = run.result()
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == rows["id"]
    assert result.scored == 6000
    assert len({worker["node"] for worker in result.workers}) == 2


@pytest.mark.parametrize(
    "runners",
    [("local", "local"), *(pytest.param(pair, marks=pytest.mark.slow) for pair in permutations(["ray", "local"]))],
)
def test_a_full_disk_stops_the_run_cleanly_and_any_runner_carries_on(request, tmp_path, nli_model, runners):
    if "ray" in runners:
        request.getfixturevalue("cluster")
    rows = toy_rows(3000)
    corpus, disk = write_parquet(tmp_path / "a.parquet", rows), tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96k", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    try:
        with pytest.raises(TarsError, match=r"No space left.* run the same command"):
            score(corpus, disk / "out", nli_model, runner=runners[0])
        kept = pq.read_table(disk / "out").num_rows
        assert 0 < kept < 3000
        assert not (disk / "out/_SUCCESS").exists()
        subprocess.run(["mount", "-o", "remount,size=8m", disk], check=True)
        assert score(corpus, disk / "out", nli_model, runner=runners[1]).scored == 3000 - kept
        assert pq.read_table(disk / "out")["id"].to_pylist() == rows["id"]
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_tag_adds_scores_to_a_dataset_without_starving_its_reader(cluster, tmp_path, nli_model):
    dataset = ray.data.read_parquet(str(write_parquet(tmp_path / "a.parquet", ROWS)))
    rows = {row["id"]: row for row in pipeline.tag(dataset, LABELS, model=nli_model).take_all()}
    expected = Classifier.load(nli_model).predict(ROWS["text"], LABELS)
    assert [rows[id_]["input_label"] for id_ in ROWS["id"]] == ROWS["label"]
    assert [rows[id_]["label"] for id_ in ROWS["id"]] == [row["label"] for row in expected]


def test_evaluation_on_the_pool_gives_the_same_figures(cluster, tmp_path, nli_model, monkeypatch):
    predicted = [row["label"] for row in Classifier.load(nli_model).predict(ROWS["text"], LABELS)]
    monkeypatch.delattr(Tagger, "tag")  # in this process only, so that the pool must do the work
    result = pipeline.evaluate(write_parquet(tmp_path / "a.parquet", ROWS), LABELS, model=nli_model)
    assert result.accuracy == np.mean(np.array(predicted) == ROWS["label"])


@pytest.mark.slow
def test_actors_are_placed_on_every_gpu(cluster, tmp_path, nli_model):
    corpus = write_parquet(tmp_path / "a.parquet", toy_rows(8000))
    node = cluster.add_node(num_cpus=0, num_gpus=2)
    try:
        result = score_with(OnLogicalGpus, corpus, WORDS[:12], tmp_path / "out", model=nli_model, workers=2)
    finally:
        cluster.remove_node(node)
    assert sorted((worker["node"], worker["gpus"]) for worker in result.workers) == [
        (node.node_id, ["0"]),
        (node.node_id, ["1"]),
    ]
