"""The real Hub clients against a server on loopback that only fails."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks.services import free_port

# The clients read their address once, on import.
EXIT_CODES = """
import time
time.sleep = lambda seconds: None  # between their retries
from pipeline.inputs.base import Scope
from pipeline.inputs.sources import list_inputs
from tars_model import TarsError
from tars_model.checkpoints.checkpoint import Checkpoint

for load in (lambda: Checkpoint.open("acme/model"), lambda: list_inputs(["hf://datasets/acme/rows"], Scope())):
    try:
        load()
    except TarsError as error:
        assert "acme/" in str(error)
        print(error.exit_code)
"""


@contextmanager
def hub_answering(status, headers=()):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            for header in headers:
                self.send_header(*header)
            self.end_headers()

        do_HEAD = do_CONNECT = do_GET

    if status is None:
        yield free_port()
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "offline", "exit_code"), [(None, "0", "1"), (503, "0", "1"), (401, "0", "2"), (None, "1", "2")]
)
def test_an_outage_is_worth_a_retry_and_a_wrong_name_is_not(tmp_path, status, offline, exit_code):
    with hub_answering(status) as port:
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": offline}
        finished = subprocess.run(
            [sys.executable, "-c", EXIT_CODES], env=os.environ | hub, capture_output=True, text=True
        )
    assert finished.stdout.split() == [exit_code, exit_code], finished.stderr


def open_in_a_new_process(variables):
    script = """
import time
time.sleep = lambda seconds: None
from tars_model import TarsError
from tars_model.checkpoints.checkpoint import Checkpoint
try:
    print(Checkpoint.open("acme/model").card.kind)
except TarsError as error:
    print(error.exit_code, error)
"""
    online = os.environ | {"HF_HUB_OFFLINE": "0"} | variables
    return subprocess.run([sys.executable, "-c", script], env=online, capture_output=True, text=True).stdout


def test_a_cached_model_loads_behind_a_proxy_that_refuses(tmp_path, nli_model):
    repository, commit = tmp_path / "models--acme--model", "0" * 40
    shutil.copytree(nli_model, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    with hub_answering(403) as port:
        proxy = {"https_proxy": f"http://127.0.0.1:{port}", "no_proxy": "", "NO_PROXY": ""}
        hub = {"HF_ENDPOINT": "https://127.0.0.1:9", "HF_HUB_CACHE": str(tmp_path)}
        assert open_in_a_new_process(proxy | hub) == "pair\n"


def test_a_gated_model_says_that_access_must_be_requested(tmp_path):
    with hub_answering(403, [("X-Error-Code", "GatedRepo")]) as port:
        printed = open_in_a_new_process({"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(tmp_path)})
    assert printed.startswith("2 acme/model is gated on the Hugging Face Hub. Request access")
