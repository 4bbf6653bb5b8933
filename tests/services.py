"""Real clusters, servers and commands, all on loopback."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from benchmarks.services import answers, free_port, kill_tree, wait_for

CHECKOUT = Path(__file__).parents[1]
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
BIN = Path(sys.executable).parent


def command(*arguments):
    return [str(BIN / "tars"), *map(str, arguments)]


def tars(*arguments, expect=0, **options):
    finished = subprocess.run(command(*arguments), capture_output=True, text=True, **options)
    assert finished.returncode == expect, finished.stderr
    assert "Traceback" not in finished.stderr
    return finished


def tars_json(*arguments, **options):
    return json.loads(tars(*arguments, "--json", **options).stdout)


def traced(log):
    """A prefix that has a command's network calls written to `log`."""
    return ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmmsg", "-o", log]


def addresses_in(log):
    return set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', log.read_text()))


@contextmanager
def mlflow_server(folder):
    import psutil

    port = free_port()
    options = ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db", "--artifacts-destination", f"{folder}/artifacts"]
    server = psutil.Popen(
        [BIN / "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1", *options],
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )

    try:
        wait_for(lambda: answers(port))
        yield f"http://127.0.0.1:{port}"
    finally:
        kill_tree(server)
