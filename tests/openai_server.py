"""A scripted stand-in for a chat completions server, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pipeline.environment import environment

KEY = "a-secret-key"


@contextmanager
def openai_server(answer, port=0, refuses=None, usage=None):
    """Serve `answer`, which takes a document or a group and gives a reply's content, a choice or an HTTP status.

    A request with the parameter that it `refuses` gets the status 400. The requests are yielded as they come.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(request)
            question = json.loads(request["messages"][-1]["content"])
            reply = answer(question.get("document", question))
            if refuses in request:
                status, content = 400, {"error": {"message": f"Unsupported parameter: {refuses}"}}
            elif isinstance(reply, int):
                status, content = reply, {"error": {"message": f"Refused, {self.headers['Authorization']}"}}
            else:
                choice = reply if isinstance(reply, dict) else {"message": {"content": reply}, "finish_reason": "stop"}
                status, content = 200, {"choices": [choice], "usage": usage}
            body = json.dumps(content).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            with environment({"OPENAI_BASE_URL": address, "OPENAI_API_KEY": KEY, "NO_PROXY": "127.0.0.1"}):
                yield requests
        finally:
            server.shutdown()
