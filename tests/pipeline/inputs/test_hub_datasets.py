"""The real `datasets` client against a stand-in Hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from tests.services import CHECKOUT
from tests.tiny import LABELS, toy_rows, write_parquet

COMMIT = "a" * 40
# The client reads its address once, on import.
SCRIPT = """
import json, sys, pipeline
from pathlib import Path
from tars_model import Catalog
from tests.inputs import inputs_in, labelled_rows, open_data
labels, model, output = sys.argv[1].split(), *sys.argv[2:]

def score(name):
    try:
        result = pipeline.score(name, labels, output, model=model, track=False)
        return {"documents": result.documents, "scored": result.scored, "pairs": result.pairs}
    except pipeline.TarsError as error:
        return {"error": str(error), "code": error.exit_code}

found = {"first": score("acme/rows:train"), "pinned": score("acme/rows@main:train")}
found["snapshots"] = json.loads(Path(output, "_manifest.json").read_text())["snapshots"]
found["labelled"] = len(labelled_rows(open_data("acme/rows", Catalog(labels))))
found["slice"] = inputs_in("acme/rows:train[:10]")[0].rows
found |= {name: score(name) for name in ("hf://datasets/acme/rows", "acme/other:train", "acme/rows")}
Path("edited").touch()
found["edited"] = score("acme/rows:train")
for refusal in ("403 acme", "503 acme", "403 tree"):
    Path("refusal").write_text(refusal)
    found[refusal] = score("acme/rows:train")
print(json.dumps(found))
"""


@pytest.fixture
def hub(tmp_path):
    """Serve a dataset. The file `refusal` makes the Hub refuse some paths, and the file `edited` adds a commit."""
    rows = toy_rows(35)
    splits = {"train": {name: values[:30] for name, values in rows.items()}, "test": toy_rows(9), "longer": rows}
    stored = {name: write_parquet(tmp_path / name, split).read_bytes() for name, split in splits.items()}
    (tmp_path / "refusal").touch()

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.commit, train = ("b" * 40, "longer") if (tmp_path / "edited").exists() else (COMMIT, "train")
            files = {"train.parquet": stored[train], "test.parquet": stored["test"], "README.md": b"Some rows."}
            listed = [{"type": "file", "path": name, "size": len(data), "oid": name} for name, data in files.items()]
            path = unquote(urlsplit(self.path).path)
            name = path.rpartition("/")[2]
            asked = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            status, _, word = (tmp_path / "refusal").read_text().partition(" ")
            if word and word in path:
                return self.send(int(status), b"")
            if "/acme/rows" not in path:
                return self.send(404, b"", {"X-Error-Code": "RepoNotFound"})
            if "/resolve/" in path and name in files:
                return self.send(200, files[name], {"ETag": hashlib.sha1(files[name]).hexdigest()})
            if "/paths-info/" in path:
                wanted = parse_qs(asked).get("paths", [])
                return self.send(200, json.dumps([each for each in listed if each["path"] in wanted]).encode())
            if "/tree/" in path and name in (self.commit, "main"):
                return self.send(200, json.dumps(listed).encode())
            if "/resolve/" in path or "/tree/" in path:
                return self.send(404, b"", {"X-Error-Code": "EntryNotFound"})
            about = {"id": "acme/rows", "sha": self.commit, "siblings": [{"rfilename": name} for name in files]}
            return self.send(200, json.dumps(about).encode())

        def send(self, status, body, headers=None):
            self.send_response(status)
            for header in {"Content-Length": str(len(body)), "X-Repo-Commit": self.commit, **(headers or {})}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def log_message(self, *_):
            pass

        do_GET = do_HEAD = do_POST = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_dataset_is_a_corpus_and_labelled_rows(hub, tmp_path, nli_model):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    # As a proxy too, the stand-in refuses whatever else the client might ask of the internet.
    variables |= {"HF_ENDPOINT": hub, "https_proxy": hub, "HTTPS_PROXY": hub, "HF_HOME": str(tmp_path / "hf")}
    variables["PYTHONPATH"] = str(CHECKOUT)
    command = [sys.executable, "-c", SCRIPT, " ".join(LABELS), nli_model, tmp_path / "out"]
    finished = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    found = json.loads(finished.stdout)
    assert found["first"]["documents"] == 30
    assert found["pinned"] == {"documents": 30, "scored": 0, "pairs": 0}
    assert found["snapshots"][0]["reference"] == f"hf://datasets/acme/rows@{COMMIT}:train"
    assert found["snapshots"][0]["version"] == COMMIT
    assert found["labelled"] == 30
    assert found["edited"]["documents"] == 35
    assert found["edited"]["pairs"] == 5 * len(LABELS)
    assert found["slice"] == 10
    assert "has the splits 'train', 'test'. Name one" in found["hf://datasets/acme/rows"]["error"]
    assert "acme/other:train is not a file here" in found["acme/other:train"]["error"]
    assert "For a Hub dataset, write NAME:SPLIT" in found["acme/rows"]["error"]
    # The cached copy never stands in for one that the Hub refuses.
    assert found["403 acme"]["code"] == 2
    assert found["503 acme"]["code"] == 1
    assert "could not be fetched" in found["403 tree"]["error"]
