"""Against a real S3 server process."""

import gzip
import select
import socket
import socketserver
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray

import pipeline
from benchmarks.kills import Trial, small_model
from benchmarks.proxy import Fault
from benchmarks.services import local_cluster
from benchmarks.stores import BUCKET, Store, proxy_for, s3_server
from pipeline.inputs.reader import read_ranges
from pipeline.models.copies import copy_files
from pipeline.models.model import Model
from pipeline.output.staging import Staging
from pipeline.storage.path import StoragePath
from tars_model import InputError
from tests.inputs import inputs_in
from tests.tiny import LABELS, assert_same_rows, predicted, toy_rows

ROWS = toy_rows(60) | {"id": list(range(60))}


@pytest.fixture(scope="module")
def port():
    with s3_server() as store:
        yield store.port


@pytest.fixture(scope="module")
def cluster(port):
    with local_cluster(nodes=1, cpus=0) as running:
        for _ in range(2):
            running.add_node(num_cpus=1)
        ray.init(address=running.address, log_to_driver=False)
        yield running
        ray.shutdown()


@pytest.fixture
def folder(port, tmp_path):
    return StoragePath.of(f"s3://{BUCKET}/{tmp_path.name}")


def put_rows(location, rows):
    pq.write_table(pa.table(rows), location.path, filesystem=location.filesystem)


def put_model(location, model):
    copy_files(StoragePath.of(model), location)


@pytest.mark.slow
def test_training_needs_no_permission_outside_its_prefix(cluster, port, folder, encoder):
    put_rows(folder / "train.parquet", ROWS)
    put_model(folder / "base", encoder)
    # Deleting several objects is a request to the bucket, which S3 judges by each object's name.
    outside = Fault(pattern=rf"^(?!.*{folder.name}/)(?!POST /{BUCKET}\?delete)")
    with proxy_for(Store("s3", port)) as proxy, proxy.suffering(outside) as refused:
        data, output, base, storage = (
            proxy.uri(f"{folder.name}/{name}") for name in ("train.parquet", "model", "base", "checkpoints")
        )
        training = {"model": base, "storage": storage, "epochs": 1, "workers": 1}
        assert [pipeline.finetune(data, LABELS, output, **training).trained for _ in range(2)] == [True, False]
    assert refused == []
    assert Model.resolve(f"{folder}/model").checkpoint.card.kind == "pair"


def test_a_growing_corpus_is_scored_with_everything_in_the_store(folder, nli_model):
    put_rows(folder / "corpus/day=1/a b.parquet", ROWS)
    put_rows(folder / "corpus/day=1/_temporary/a.parquet", ROWS)
    put_model(folder / "model", nli_model)
    (folder / "labels.csv").write("\n".join(["id", *LABELS]).encode("utf-16"))
    labels, model = f"{folder}/labels.csv", f"{folder}/model"

    def score(**changes):
        return pipeline.score(f"{folder}/corpus/**/a*", labels, f"{folder}/out", model=model, track=False, **changes)

    assert [score().scored for _ in range(2)] == [60, 0]
    (folder / "corpus/day=2/a.csv.gz").write(gzip.compress(b"id,text\n60,goal"))
    (folder / "labels.csv").write("\n".join(["id", *LABELS, "new"]).encode())
    assert score(on_change="rescore").pairs == 60 + 4
    rows = {"id": range(61), "text": [*ROWS["text"], "goal"]}
    expected = predicted(nli_model, rows, [*LABELS, "new"])
    assert_same_rows(pq.read_table(f"{folder}/out"), expected)
    names = [entry.location.name for entry in (folder / "out").entries()]
    assert [name for name in names if not name.startswith("part-")] == ["_SUCCESS", "_manifest.json"]


@pytest.mark.slow
def test_killing_an_actor_a_node_and_the_driver_loses_and_repeats_nothing(cluster, folder, tmp_path):
    trial = Trial.prepare(cluster, folder, small_model(tmp_path))
    kills, error = trial.play(0, ["driver", "node", "actor"])
    assert kills["driver"] == 1
    assert kills["node"] == 1
    assert error < 1e-5


def test_passing_errors_are_tried_again(folder, port):
    drops = []

    class Flaky(socketserver.BaseRequestHandler):
        def handle(self):
            if drops and drops.pop():
                return
            with socket.create_connection(("127.0.0.1", port)) as server:
                other = {server: self.request, self.request: server}
                while data := (end := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[end].sendall(data)

    def through_an_outage(work):
        drops.extend([True] * 12)  # more than the S3 client's own patience
        result = work()
        assert not drops
        return result

    put_rows(folder / "a.parquet", ROWS)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Flaky) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        options = f"?endpoint_override=127.0.0.1:{proxy.server_address[1]}&scheme=http"
        try:
            [file], staging = (
                inputs_in(f"{folder}/a.parquet{options}"),
                Staging.open(StoragePath.of(f"{folder}{options}")),
            )
            rows = through_an_outage(lambda: next(read_ranges(file, ["id"], [(0, 60)])))
            through_an_outage(lambda: staging.commit("part", b"whole"))
        finally:
            proxy.shutdown()
    assert rows["id"].to_pylist() == ROWS["id"]
    assert (folder / "part").read() == b"whole"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": "s3://key:secret@bucket/nothing"}, "The input s3://bucket/nothing does not exist"),
        ({"labels": "s3://bucket/nothing.csv"}, "s3://bucket/nothing.csv does not exist"),
        ({"model": "s3://bucket/nothing"}, "no model in s3://bucket/nothing"),
        ({"output": "s3://no-bucket/out"}, "s3://no-bucket/out"),
        ({"output": "ftp://bucket/out"}, "s3:// or gs://"),
    ],
)
def test_a_wrong_uri_is_bad_input(folder, nli_model, change, message):
    put_rows(folder / "a.parquet", ROWS)
    usual = {"inputs": f"{folder}/a.parquet", "labels": LABELS, "output": f"{folder}/out", "model": nli_model}
    with pytest.raises(InputError, match=message):
        pipeline.score(**usual | change)
