"""Joins the Ray cluster that RAY_ADDRESS names, or starts a private one that talks to this machine only."""

import contextlib
import ipaddress
import logging
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.environment import environment, quiet_loggers
from pipeline.runners.ray_internals import (
    WITHOUT_METRICS,
    forget_token,
    settings_read_at_import,
    without_unwanted_processes,
)
from tars_model.engines.runtime import has_cuda, usable_cores
from tars_model.errors import InputError, TarsError, first_line

_ALWAYS = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or every worker builds an environment of its own under `uv run`
    "RAY_USAGE_STATS_ENABLED": "0",
}
_QUIET = {"RAY_BACKEND_LOG_LEVEL": "fatal", "RAY_DATA_LOG_LEVEL": "CRITICAL", "RAY_DATA_DISABLE_PROGRESS_BARS": "1"}
_EMBEDDED_MARK = "TARS_EMBEDDED_RAY"
_RAY_LOGGERS = ("ray", "ray.data", "ray.train")
# Ray puts sockets some 70 characters below its folder, and a socket's path ends at 107.
_LONGEST_TEMP_ROOT = 16

log = logging.getLogger("tars")


def has_cluster() -> bool:
    """Return whether a Ray is already running or RAY_ADDRESS names one, without importing Ray."""
    is_running = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return is_running or os.environ.get("RAY_ADDRESS", "") not in ("", "local")


def is_embedded() -> bool:
    """Return whether the running Ray is a private one that `ray_session` started."""
    return _EMBEDDED_MARK in os.environ


@contextlib.contextmanager
def ray_session() -> Iterator[None]:
    """Run Ray for the length of a block. One that is already running is used as it is, and left running."""
    verbose = log.isEnabledFor(logging.DEBUG)
    with environment(_ALWAYS if verbose else _ALWAYS | _QUIET), contextlib.ExitStack() as stack:
        import ray
        import ray.data

        if not verbose:
            stack.enter_context(quiet_loggers(*_RAY_LOGGERS))
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module=r"ray(\.|$)")
        if not ray.is_initialized():
            stack.enter_context(settings_read_at_import(is_embedded=not has_cluster()))
            options = {"address": _checked_address()} if has_cluster() else stack.enter_context(_embedded(verbose))
            stack.callback(ray.shutdown)
            with contextlib.nullcontext() if verbose else _no_native_output():
                _start(options | {"log_to_driver": verbose, "configure_logging": verbose})
        yield


def _start(options: dict[str, Any]) -> None:
    import ray

    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        with _hiding_other_pipelines():
            ray.init(**options)
    except Exception as error:  # Ray raises many kinds, with no common base
        if options["address"] == "local":
            raise TarsError(f"Ray could not start: {first_line(error)} Run with --verbose for its logs.") from error
        raise TarsError(
            f"Could not join the Ray cluster at {options['address']}: {first_line(error)} Check that RAY_ADDRESS is "
            "the head's HOST:PORT and that this machine has its token, or unset it to run here."
        ) from error
    finally:
        if threading.current_thread() is threading.main_thread() and on_terminate is not None:
            signal.signal(signal.SIGTERM, on_terminate)


@contextlib.contextmanager
def _hiding_other_pipelines() -> Iterator[None]:
    """Keep a user's own `pipeline` module off the workers' path, where it would hide ours.

    Ray puts the working folder and the script's folder first on that path.
    """
    ours = Path(__file__).resolve().parents[2]

    def hides_ours(folder: str) -> bool:
        has_one = Path(folder, "pipeline.py").exists() or Path(folder, "pipeline/__init__.py").exists()
        return has_one and Path(folder).resolve() != ours

    before = list(sys.path)
    sys.path[:] = [folder for folder in before if not hides_ours(folder)]
    try:
        with contextlib.chdir(ours) if hides_ours(".") else contextlib.nullcontext():
            yield
    finally:
        sys.path[:] = before


def _checked_address() -> str:
    """Return RAY_ADDRESS, or raise if no cluster can be joined there."""
    address = os.environ["RAY_ADDRESS"]
    host, _, port = address.rpartition(":")
    if "://" in address:
        raise InputError(
            f"RAY_ADDRESS is {address}, but a run must be on one of the cluster's nodes. "
            "Send it there with `ray job submit`, or set RAY_ADDRESS to the head's HOST:PORT."
        )
    if port.isdigit():
        try:  # Ray would retry for many minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=20).close()
        except OSError as error:
            raise TarsError(
                f"No Ray cluster answers at {address} ({error}). Start it, or unset RAY_ADDRESS to run here."
            ) from error
    return address


@contextlib.contextmanager
def _embedded(verbose: bool) -> Iterator[dict[str, Any]]:
    """Yield the options of a private Ray, with its environment set."""
    root = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    folder = tempfile.mkdtemp(prefix="tars-", dir=root if len(root) <= _LONGEST_TEMP_ROOT else "/tmp")
    variables = {
        _EMBEDDED_MARK: "1",
        "RAY_TMPDIR": folder,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds loopback, on Linux too
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray would save one in the user's home
    }
    if home := os.environ.get("TARS_HOME"):
        variables["TARS_HOME"] = str(Path(home).expanduser().absolute())
    # Ray heeds a container's limit, but not the cores that this process is pinned to.
    is_pinned = usable_cores() < (os.cpu_count() or 1)
    with environment(variables), without_unwanted_processes(keep_log_monitor=verbose):
        forget_token()
        try:
            yield {
                "address": "local",
                "num_cpus": usable_cores() if is_pinned else None,
                "num_gpus": None if has_cuda() else 0,
                "include_dashboard": False,
                **WITHOUT_METRICS,
            }
        finally:
            forget_token()
            if verbose:
                log.debug("Ray's logs are in %s", folder)
            else:
                shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _no_native_output() -> Iterator[None]:
    """Discard standard error, where Ray's C++ code announces that it has been asked to be quiet."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def is_on_loopback() -> bool:
    """Return whether this node's Ray listens on loopback only."""
    import ray

    try:
        return ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback
    except ValueError:  # a host name
        return False


def beside_driver() -> dict[str, Any]:
    """Return the options that put a small actor on the driver's node, so that it outlives any worker's."""
    import ray

    return {"num_cpus": 0, "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}


def on_working_nodes() -> dict[str, str] | None:
    """Return a label selector that keeps work which reserves no CPU off a head that has none to offer."""
    import ray

    idle = [node["NodeID"] for node in ray.nodes() if node["Alive"] and not {"CPU", "GPU"} & node["Resources"].keys()]
    return {"ray.io/node-id": f"!in({','.join(idle)})"} if idle else None


def warn_if_temporary(output: object) -> None:
    """Warn if an output lies in a Ray job's working folder, which Ray deletes."""
    if "runtime_resources/working_dir_files" in str(output):
        log.warning("%s is in the job's temporary working folder, which Ray deletes. Give an absolute path.", output)
