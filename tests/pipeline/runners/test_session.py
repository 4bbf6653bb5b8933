"""The command as users run it, with a Ray of its own."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

import pipeline
from benchmarks.services import tars_in_process, wait_for
from pipeline.tracking.store import mlflow_client
from tars_model import Classifier, InputError
from tests.services import LOOPBACK, addresses_in, command, tars, traced
from tests.tiny import LABELS, WORDS, toy_rows, write_parquet


def parts_in(folder):
    return {part.name: part.stat().st_mtime_ns for part in folder.glob("part-*")}


def heed_interrupts():
    """A shell's background jobs ignore Ctrl-C, and so would their children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("stops", "last_runner"),
    [([signal.SIGKILL], "local"), pytest.param([signal.SIGKILL, signal.SIGINT], "ray", marks=pytest.mark.slow)],
)
def test_a_run_that_is_killed_or_interrupted_ends_with_each_row_once(tmp_path, nli_model, stops, last_runner):
    rows, labels, output = toy_rows(3000), WORDS[:12], tmp_path / "out"
    corpus = write_parquet(tmp_path / "a.parquet", rows)
    arguments = ["score", corpus, "--labels", ",".join(labels), "--model", nli_model, "--output", output]
    for stop in stops:
        before = len(parts_in(output))
        run = psutil.Popen(
            command(*arguments, "--workers=1", "--no-track"),
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=heed_interrupts,
        )
        wait_for(lambda: any(output.glob("_staging-*")) and run.children())  # noqa: B023
        if stop == signal.SIGKILL:
            with pytest.raises(InputError, match="Another run is using"):
                pipeline.score(corpus, labels, output, model=nli_model, track=False)
        wait_for(lambda: len(parts_in(output)) > before)  # noqa: B023
        family = run.children(recursive=True)
        run.send_signal(stop)
        errors = run.communicate()[1]
        wait_for(lambda: all(map(is_gone, family)))  # noqa: B023
        assert not (output / "_SUCCESS").exists()
        if stop == signal.SIGINT:
            assert run.returncode == 130
            assert "run the same command" in errors
            assert "Traceback" not in errors

    kept, done = parts_in(output), pq.read_table(output).num_rows
    code, result = tars_in_process(*arguments, "--runner", last_runner)
    assert code == 0
    assert result["documents"] == 3000
    assert result["scored"] == 3000 - done
    assert kept.items() <= parts_in(output).items()
    assert sorted(entry.name for entry in output.glob("_*")) == ["_SUCCESS", "_lock", "_manifest.json"]
    table = pq.read_table(output)
    assert table["id"].to_pylist() == rows["id"]
    unbroken = -np.sort(-np.asarray(Classifier.load(nli_model).score(rows["text"], labels)))
    np.testing.assert_allclose([[s["score"] for s in row] for row in table["scores"].to_pylist()], unbroken, atol=1e-5)

    with mlflow_client() as client:
        experiment = client.get_experiment_by_name("tars-scoring").experiment_id
        [logged] = client.search_runs([experiment], f"params.output = '{output}'")
    assert logged.info.status == "FINISHED"
    assert logged.data.metrics["scored"] == 3000 - done

    without_ray = "import sys; sys.modules['ray.data'] = None; from pipeline.cli.app import main; main()"
    assert "Nothing to score" in subprocess.check_output(
        [sys.executable, "-c", without_ray, *map(str, arguments), "--runner=ray"], text=True
    )


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_a_run_is_quiet_on_the_network_in_the_home_and_on_the_terminal(tmp_path, nli_model):
    (home := tmp_path / "home").mkdir()
    (tmp_path / "pipeline.py").write_text("raise SystemExit('a module of the user, which must not hide ours')")
    bare = {"HOME": str(home), "PATH": os.environ["PATH"], "TARS_HOME": os.environ["TARS_HOME"]}
    write_parquet(tmp_path / "a.parquet", toy_rows(20))
    arguments = command("score", "a.parquet", "--labels", ",".join(LABELS), "--model", nli_model, "--output", "out")
    arguments += ["--runner", "ray"]
    finished = subprocess.run(
        traced(tmp_path / "trace") + arguments, env=bare, cwd=tmp_path, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr

    assert set() < addresses_in(tmp_path / "trace") <= LOOPBACK
    assert list(home.iterdir()) == []
    plan, *progress = finished.stderr.splitlines()
    assert plan.startswith("Scoring 20 documents against 3 labels")
    assert all(re.match(r"\d+/20 documents, .* (a second|each), .* left", line) for line in progress)
    assert "Status: 20 ok" in finished.stdout


@pytest.mark.slow
def test_one_core_is_enough_and_a_silent_mlflow_server_costs_one_warning(tmp_path, nli_model):
    corpus = write_parquet(tmp_path / "a.parquet", toy_rows(20))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        finished = tars(
            *("score", corpus, "--labels", "a,b", "--model", nli_model, "--output", tmp_path / "out"),
            "--runner=ray",
            env=os.environ | {"MLFLOW_TRACKING_URI": f"http://me:secret@127.0.0.1:{silent.getsockname()[1]}"},
            preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]),
        )
    assert "1 worker with 1 core" in finished.stderr
    assert finished.stderr.count("Warning") == 1
    assert "secret" not in finished.stderr
    assert (tmp_path / "out/_SUCCESS").exists()
