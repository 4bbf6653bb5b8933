"""The real Hub clients against a server on loopback that only fails."""

import os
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
from pipeline.labelled.sources import open_sources
from tars_model import TarsError
from tars_model.checkpoints.checkpoint import Checkpoint

for load in (lambda: Checkpoint.open("acme/model"), lambda: open_sources("acme/rows", ["text"], "train")):
    try:
        load()
    except TarsError as error:
        assert "acme/" in str(error)
        print(error.exit_code)
"""


@contextmanager
def hub_answering(status):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_HEAD = do_GET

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
