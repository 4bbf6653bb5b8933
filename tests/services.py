"""Real clusters, servers and commands, all on loopback."""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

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


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def local_cluster(nodes, dashboard_port=None, cpus=1):
    import ray._private.ray_constants
    from ray._raylet import AuthenticationTokenLoader
    from ray.cluster_utils import Cluster

    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home,
        pytest.MonkeyPatch.context() as patch,
    ):
        # With this file in its home, the head does not ask cloud metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
        patch.chdir(CHECKOUT)
        AuthenticationTokenLoader.instance().reset_cache()
        head = {"num_cpus": cpus, "include_dashboard": bool(dashboard_port), "dashboard_port": dashboard_port}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            for _ in range(nodes - 1):
                cluster.add_node(num_cpus=cpus)
            yield cluster
        finally:
            cluster.shutdown()
            AuthenticationTokenLoader.instance().reset_cache()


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

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(answers)
        yield f"http://127.0.0.1:{port}"
    finally:
        kill_tree(server)


def kill_tree(process):
    import psutil

    members = [process, *process.children(recursive=True)]
    for member in members:
        try:
            member.kill()
        except psutil.NoSuchProcess:
            continue
    process.wait()


def own_process_named(prefix):
    """A live descendant of this process, by the title that Ray gives it."""
    import psutil

    for process in psutil.Process().children(recursive=True):
        try:
            if " ".join(process.cmdline()).startswith(prefix):
                return process
        except psutil.Error:
            continue
    return None
