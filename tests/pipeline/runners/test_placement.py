"""Small runs need no Ray, and give what it would."""

import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.runners.placement import Placement
from pipeline.runners.scoring.work import WorkDone
from tars_model import InputError, TarsError
from tars_model.classifiers.tagger import Tagger
from tests.tiny import LABELS, assert_same_rows, predicted, toy_rows, write_parquet


@pytest.fixture
def corpus(tmp_path):
    return write_parquet(tmp_path / "a.parquet", toy_rows(300))


@pytest.mark.parametrize(
    ("runner", "workers", "address", "is_small", "is_local"),
    [
        ("auto", None, "", True, True),
        ("auto", None, "", False, False),
        ("auto", 1, "", True, False),
        ("auto", None, "127.0.0.1:6379", True, False),
        ("ray", None, "", True, False),
        ("local", None, "127.0.0.1:6379", False, True),
    ],
)
def test_where_work_is_done(monkeypatch, runner, workers, address, is_small, is_local):
    monkeypatch.setenv("RAY_ADDRESS", address)
    assert Placement(runner, workers).is_local(is_small) == is_local


def test_small_runs_never_import_ray(corpus, tmp_path, dual_model):
    script = """
import sys
import pipeline
corpus, model, folder = sys.argv[1:]
pipeline.finetune(corpus, "sport,food,space", folder + "/tuned", model=model, epochs=1)
print(pipeline.score(corpus, "sport,food,space", folder + "/out", model=folder + "/tuned").scored)
assert "ray" not in sys.modules
"""
    assert subprocess.check_output([sys.executable, "-c", script, corpus, dual_model, tmp_path]).strip() == b"300"


@pytest.mark.slow
def test_both_runners_write_the_same_parts(corpus, tmp_path, nli_model):
    for runner in ("local", "ray"):
        pipeline.score(corpus, LABELS, tmp_path / runner, model=nli_model, runner=runner, track=False)
    here, on_ray = ({part.name for part in (tmp_path / runner).glob("part-*")} for runner in ("local", "ray"))
    assert here == on_ray
    assert_same_rows(pq.read_table(tmp_path / "local"), pq.read_table(tmp_path / "ray"))


@pytest.mark.slow
def test_a_stopped_run_is_carried_on_by_workers_that_can_die_alone(corpus, tmp_path, nli_model, monkeypatch, caplog):
    def interrupt(*_):
        raise KeyboardInterrupt

    caplog.set_level("INFO", "tars")
    with monkeypatch.context() as patch:
        patch.setattr(WorkDone, "add", interrupt)
        with pytest.raises(KeyboardInterrupt):
            pipeline.score(corpus, LABELS, tmp_path / "out", model=nli_model, track=False)
    assert "in this process" in caplog.text
    caplog.clear()
    pipeline.score(corpus, LABELS, tmp_path / "out", model=nli_model, track=False)
    assert "worker" in caplog.text
    assert_same_rows(pq.read_table(tmp_path / "out"), predicted(nli_model, toy_rows(300), LABELS))


def test_a_model_that_stays_broken_stops_the_run_and_not_the_callers_process(corpus, tmp_path, nli_model, monkeypatch):
    def fail(*_):
        raise RuntimeError("device-side assert")

    monkeypatch.setattr(Tagger, "tag", fail)
    with pytest.raises(TarsError, match=r"no longer score anything \(RuntimeError: device-side assert\)"):
        pipeline.score(corpus, LABELS, tmp_path / "out", model=nli_model, track=False)


def test_one_process_has_no_workers(corpus, tmp_path):
    with pytest.raises(InputError, match="--runner local and --workers contradict"):
        pipeline.score(corpus, LABELS, tmp_path / "out", runner="local", workers=2)
