"""Object stores on loopback, and a proxy that can refuse their requests, for the fault benchmarks and the tests."""

import http.client
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import psutil
import pyarrow.fs as pafs

from benchmarks.proxy import CONTROL_PATH, Fault
from benchmarks.services import CHECKOUT, answers, free_port, kill_tree, wait_for
from pipeline.environment import environment
from pipeline.storage.connections import connect, connect_for_copies
from pipeline.storage.path import StoragePath

BUCKET = "bucket"
SHORT_LEASE = {"TARS_LEASE_SECONDS": "4"}


@dataclass(frozen=True)
class Store:
    scheme: str
    port: int

    def uri(self, path: str) -> str:
        # Without a login of its own, Google's client would look for one at the cloud's metadata address.
        login = "anonymous@" if self.scheme == "gs" else ""
        return f"{self.scheme}://{login}{BUCKET}/{path}?endpoint_override=127.0.0.1:{self.port}&scheme=http"

    def location(self, path: str) -> StoragePath:
        return StoragePath.of(self.uri(path))


@contextmanager
def s3_server() -> Iterator[Store]:
    """Moto's. Processes started inside the block also find it through their environment."""
    port = free_port()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    # A client that was made for an earlier server would keep its address.
    connect.cache_clear()
    connect_for_copies.cache_clear()
    with environment(variables | SHORT_LEASE), _server(port, "moto.server"):
        client = pafs.S3FileSystem(endpoint_override=f"127.0.0.1:{port}", scheme="http", allow_bucket_creation=True)
        client.create_dir(BUCKET)
        yield Store("s3", port)


@contextmanager
def gcs_server() -> Iterator[Store]:
    """gcp-storage-emulator, which like the real service keeps no object for a folder."""
    port = free_port()
    options = ["--in-memory", "--default-bucket", BUCKET]
    with environment(SHORT_LEASE), _server(port, "gcp_storage_emulator", "start", *options):
        # It slows down with each deleted object that it keeps.
        _send(port, "PATCH", f"/storage/v1/b/{BUCKET}", {"softDeletePolicy": {"retentionDurationSeconds": "0"}})
        yield Store("gs", port)


STORES = {"s3": s3_server, "gcs": gcs_server}


@dataclass(frozen=True)
class ProxiedStore(Store):
    @contextmanager
    def suffering(self, fault: Fault) -> Iterator[list[str]]:
        """Gives a list that, after the block, has the requests which matched the fault's pattern."""
        matched: list[str] = []
        self._switch_to(fault)
        try:
            yield matched
        finally:
            matched += self._switch_to(Fault(count=0))

    def _switch_to(self, fault: Fault) -> list[str]:
        return _send(self.port, "POST", CONTROL_PATH, asdict(fault))


@contextmanager
def proxy_for(store: Store) -> Iterator[ProxiedStore]:
    port = free_port()
    with _server(port, "benchmarks.proxy", str(store.port)):
        yield ProxiedStore(store.scheme, port)


def _send(port: int, method: str, path: str, body: object) -> Any:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, json.dumps(body), {"Content-Type": "application/json"})
        return json.load(connection.getresponse())


@contextmanager
def _server(port: int, *module: str) -> Iterator[None]:
    command = [sys.executable, "-m", *module, "--host", "127.0.0.1", "--port", str(port)]
    server = psutil.Popen(command, cwd=CHECKOUT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: answers(port))
        yield
    finally:
        kill_tree(server)
