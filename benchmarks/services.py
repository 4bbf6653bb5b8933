"""A real Ray cluster and a real S3 server on loopback, for the fault benchmark and the tests."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from pipeline.environment import environment

BUCKET = "bucket"


def wait_for(condition: Callable[[], Any], seconds: float = 120) -> Any:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never held")
        time.sleep(0.05)
    return found


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def local_cluster(nodes: int, dashboard_port: int | None = None, cpus: int = 1) -> Iterator[Any]:
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
    from ray.cluster_utils import Cluster

    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        # With this file in its home, the head does not ask cloud metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        with (
            environment(variables),
            patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
            chdir(Path(__file__).parents[1]),
        ):
            AuthenticationTokenLoader.instance().reset_cache()
            head = {"num_cpus": cpus, "include_dashboard": bool(dashboard_port), "dashboard_port": dashboard_port}
            head["dashboard_agent_listen_port"] = free_port()  # any other Ray on this machine has the usual one
            cluster = Cluster(initialize_head=True, head_node_args=head)
            try:
                for _ in range(nodes - 1):
                    cluster.add_node(num_cpus=cpus)
                yield cluster
            finally:
                cluster.shutdown()
                AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def s3_server() -> Iterator[int]:
    """Gives its port. Processes started inside the block find it, and its one bucket, through their environment."""
    import pyarrow.fs as pafs

    port = free_port()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "TARS_LEASE_SECONDS": "4",
    }
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with environment(variables):
        server = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            wait_for(lambda: answers(port))
            pafs.S3FileSystem(
                endpoint_override=f"127.0.0.1:{port}", scheme="http", allow_bucket_creation=True
            ).create_dir(BUCKET)
            yield port
        finally:
            kill_tree(server)


def kill_tree(process: psutil.Process) -> None:
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def own_process_named(prefix: str) -> psutil.Process | None:
    """A live descendant of this process, by the title that Ray gives it."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith(prefix):
                return process
    return None
