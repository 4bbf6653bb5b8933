"""A scripted stand-in for a chat completions server, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pipeline.environment import environment

KEY = "a-secret-key"


@contextmanager
def openai_server(answer):
    """`answer` takes a document, and gives a reply's content or an HTTP status. Yields the requests as they come."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(request)
            reply = answer(json.loads(request["messages"][-1]["content"])["document"])
            is_error = isinstance(reply, int)
            error = {"error": {"message": f"No, {self.headers['Authorization']}"}}
            body = json.dumps(error if is_error else {"choices": [{"message": {"content": reply}}]}).encode()
            self.send_response(reply if is_error else 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            with environment({"OPENAI_BASE_URL": address, "OPENAI_API_KEY": KEY, "NO_PROXY": "127.0.0.1"}):
                yield requests
        finally:
            server.shutdown()
