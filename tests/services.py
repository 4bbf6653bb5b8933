"""Real clusters, servers and commands, all on loopback."""

import http.client
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.services import CHECKOUT as CHECKOUT
from benchmarks.services import answers, free_port, kill_tree, wait_for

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


@contextmanager
def served_model(uri, **variables):
    """`mlflow models serve`, as a user would start it. Gives its port."""
    import psutil

    port = free_port()
    options = ["--host", "127.0.0.1", "--port", str(port), "--env-manager", "local"]
    path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    server = psutil.Popen([BIN / "mlflow", "models", "serve", "-m", uri, *options], env=os.environ | path | variables)
    try:
        wait_for(lambda: answers(port) or server.poll() is not None)
        yield port
    finally:
        kill_tree(server)


def ask(port, body, content_type="application/json"):
    """A served model's status and reply, which must be JSON by its strict rules."""

    def refuse(constant):
        raise AssertionError(f"the reply holds {constant}")

    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        content = body if isinstance(body, str) else json.dumps(body)
        connection.request("POST", "/invocations", content.encode(), {"Content-Type": content_type})
        response = connection.getresponse()
        return response.status, json.loads(response.read(), parse_constant=refuse)


def postgres_programs():
    """The folder of PostgreSQL's server, on the PATH or where Debian keeps it."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


@contextmanager
def postgres_server():
    """Gives the URI of an empty database."""
    port, programs = free_port(), postgres_programs()
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if user:
            shutil.chown(folder, **user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, cwd=folder, stdout=subprocess.DEVNULL, **user)

        run("initdb", "--auth", "trust", "--username", "tars", "--encoding", "UTF8", "--no-sync")
        run("pg_ctl", "start", "--wait", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        try:
            yield f"postgresql+psycopg2://tars@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode", "immediate")
