"""A real Ray cluster on loopback, and care of processes, for the fault benchmarks and the tests."""

import io
import json
import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import psutil

from benchmarks.common import CHECKOUT as CHECKOUT
from pipeline.environment import environment
from pipeline.runners.ray_internals import WITHOUT_METRICS, forget_token, settings_read_at_import

Variables = dict[str, str]


def wait_for(condition: Callable[[], Any], seconds: float = 120, pause: float = 0.05) -> Any:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never held")
        time.sleep(pause)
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
    """Run a cluster for the length of a block, in which this process and its children have its home and token."""
    with detached_cluster(nodes, dashboard_port, cpus) as (cluster, variables), ray_environment(variables):
        yield cluster


@contextmanager
def detached_cluster(nodes: int, dashboard_port: int | None = None, cpus: int = 1) -> Iterator[tuple[Any, Variables]]:
    """Run a cluster that leaves this process's environment alone, and yield it with the variables that reach it."""
    from ray.cluster_utils import Cluster

    head: dict[str, Any] = {
        "num_cpus": cpus,
        "include_dashboard": bool(dashboard_port),
        "dashboard_port": dashboard_port,
    }
    head["dashboard_agent_listen_port"] = free_port()  # any other Ray on this machine has the usual one
    # Nothing here scales, relays logs or collects metrics, and each would take processor time from the work.
    quiet = {"include_log_monitor": False}
    head |= quiet | {"no_monitor": True} | WITHOUT_METRICS
    with _private_ray_home() as variables, ExitStack() as stop:
        with ray_environment(variables):
            cluster = Cluster(initialize_head=True, head_node_args=head)
            stop.callback(ray_environment(variables)(cluster.shutdown))
            for _ in range(nodes - 1):
                cluster.add_node(num_cpus=cpus, **quiet)
        yield cluster, variables


@contextmanager
def autoscaling_cluster(most_workers: int, cpus: int = 1) -> Iterator[str]:
    """A head with no CPU, whose real autoscaler starts nodes on this machine. Gives its address.

    Not Ray's own `AutoscalingCluster`, which stops every Ray on the machine.
    """
    port = free_port()
    address = f"127.0.0.1:{port}"
    worker = {
        "resources": {"CPU": cpus, "object_store_memory": 200 << 20},
        "node_config": {},
        "max_workers": most_workers,
    }
    provider = {"type": "fake_multinode", "gcs_address": address, "use_node_id_as_ip": True}
    config = {
        "cluster_name": "test",
        "max_workers": most_workers,
        "idle_timeout_minutes": 10,
        "provider": provider | {"disable_node_updaters": True, "disable_launch_config_check": True},
        "head_node_type": "ray.head.default",
        "available_node_types": {"ray.head.default": worker | {"resources": {}, "max_workers": 0}, "worker": worker},
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    stages = ["initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
    config |= {f"{stage}_commands": [] for stage in stages}
    variables = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": "0"}
    with _private_ray_home() as private, ray_environment(private | variables):
        home = Path.home()
        (home / "autoscaling.json").write_text(json.dumps(config))
        flags = [f"--port={port}", "--num-cpus=0", f"--autoscaling-config={home / 'autoscaling.json'}"]
        flags += ["--include-dashboard=false", f"--dashboard-agent-listen-port={free_port()}"]
        head = psutil.Popen(["ray", "start", "--head", "--block", *flags], stdout=subprocess.DEVNULL)
        try:
            wait_for(lambda: answers(port))
            yield address
        finally:
            kill_tree(head)


@contextmanager
def _private_ray_home() -> Iterator[Variables]:
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        # With this file in its home, the head does not ask cloud metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield {
            "HOME": home,
            "RAY_TMPDIR": home,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }


@contextmanager
def ray_environment(variables: Variables) -> Iterator[None]:
    """Give this process a cluster's variables, and keep its Ray on loopback."""
    with environment(variables), settings_read_at_import(is_embedded=True), chdir(CHECKOUT):
        forget_token()
        try:
            yield
        finally:
            forget_token()


def tars_in_process(*arguments: object) -> tuple[int, dict[str, Any]]:
    """The `tars` command's exit code and `--json`, without the seconds that a new process spends on imports."""
    code, printed = printed_by_tars(*arguments, "--json")
    return code, json.loads(printed)


def printed_by_tars(*arguments: object) -> tuple[int, str]:
    [command] = entry_points(group="console_scripts", name="tars")
    logger = logging.getLogger("tars")
    handlers = logger.handlers
    propagates = logger.propagate
    level = logger.level
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
            command.load()([str(argument) for argument in arguments])
    except SystemExit as stop:
        return int(stop.code or 0), printed.getvalue()
    finally:
        logger.handlers = handlers
        logger.propagate = propagates
        logger.setLevel(level)
        signal.signal(signal.SIGTERM, on_terminate)
    raise AssertionError("the command did not exit")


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
