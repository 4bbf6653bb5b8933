"""A proxy in front of an object store on loopback, which refuses or delays the requests that it is told to.

It is a process of its own, because Arrow's GCS client holds Python's lock during some of its requests.
"""

import argparse
import http.client
import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

CONTROL_PATH = "/_control"


@dataclass(frozen=True, kw_only=True)
class Fault:
    """Of the requests whose "METHOD path?query" has `pattern`, it hits `count` after the first `skip`."""

    pattern: str = ""
    skip: int = 0
    # None for all the rest.
    count: int | None = None
    # None passes the request on, after the delay.
    status: int | None = 403
    delay_seconds: float = 0

    def hits(self, number: int) -> bool:
        return number >= self.skip and (self.count is None or number < self.skip + self.count)


class ProxyServer(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, host: str, port: int, store_port: int) -> None:
        super().__init__((host, port), Forwarder)
        self.store_port = store_port
        self.lock = threading.Lock()
        # The GCS emulator queues five connections, and any more wait a second to try again.
        self.turns = threading.Semaphore(4)
        self.fault = Fault(count=0)
        self.matched: list[str] = []

    def switch_to(self, fault: Fault) -> list[str]:
        """Gives the requests that matched the fault before it."""
        with self.lock:
            matched = self.matched
            self.fault = fault
            self.matched = []
        return matched

    def fault_for(self, request: str) -> Fault | None:
        with self.lock:
            if not re.search(self.fault.pattern, request):
                return None
            self.matched.append(request)
            return self.fault if self.fault.hits(len(self.matched) - 1) else None


class Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ProxyServer

    def handle(self) -> None:
        with suppress(ConnectionError):  # a client may be killed, or give up
            super().handle()

    def do_GET(self) -> None:
        body = self._read_body()
        if self.path == CONTROL_PATH:
            self._answer_with(200, json.dumps(self.server.switch_to(Fault(**json.loads(body)))))
            return
        method = "COPY" if "x-amz-copy-source" in self.headers or "/rewriteTo/" in self.path else self.command
        fault = self.server.fault_for(f"{method} {unquote(self.path)}")
        if fault:
            time.sleep(fault.delay_seconds)
        if fault and fault.status:
            self._refuse(fault.status)
        else:
            with self.server.turns:
                self._forward(body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def _read_body(self) -> bytes:
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def _forward(self, body: bytes) -> None:
        ours = ("expect", "transfer-encoding", "content-length", "connection")
        headers = {name: value for name, value in self.headers.items() if name.lower() not in ours}
        connection = http.client.HTTPConnection("127.0.0.1", self.server.store_port)
        connection.request(self.command, self.path, body, headers)
        with connection.getresponse() as response:
            kept = {name: value for name, value in response.getheaders() if name.lower() != "connection"}
            self._answer(response.status, kept, response.read())
        connection.close()

    def _refuse(self, status: int) -> None:
        if "x-amz-date" in self.headers:
            code = {403: "AccessDenied", 404: "NoSuchKey"}.get(status, "SlowDown")
            body = f"<Error><Code>{code}</Code><Message>Refused</Message></Error>"
        else:
            body = json.dumps({"error": {"code": status, "message": "Refused"}})
        self._answer_with(status, body)

    def _answer_with(self, status: int, text: str) -> None:
        self._answer(status, {"Content-Length": str(len(text.encode()))}, text.encode())

    def _answer(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("store_port", type=int)
    arguments.add_argument("--host", required=True)
    arguments.add_argument("--port", type=int, required=True)
    ProxyServer(**vars(arguments.parse_args())).serve_forever()
