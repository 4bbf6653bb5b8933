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
from benchmarks.faults import Trial, small_model
from benchmarks.services import BUCKET, local_cluster, s3_server
from pipeline.corpus.files import find_inputs
from pipeline.corpus.reader import read_ranges
from pipeline.models import Model
from pipeline.output.folder import OutputFolder
from pipeline.output.staging import Staging
from pipeline.storage.locks import exclusive
from pipeline.storage.model_copies import copy_files, files_in
from pipeline.storage.place import Place
from pipeline.training.stored_model_folder import model_folder
from tars_model import InputError, TarsError
from tars_model.checkpoints.checkpoint import Checkpoint
from tests.tiny import LABELS, assert_same_rows, predicted, toy_rows

ROWS = toy_rows(60) | {"id": list(range(60))}


@pytest.fixture(scope="module")
def port():
    with s3_server() as number:
        yield number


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
    return Place.of(f"s3://{BUCKET}/{tmp_path.name}")


def put_rows(place, rows):
    pq.write_table(pa.table(rows), place.path, filesystem=place.filesystem)


def put_model(place, model):
    copy_files(Place.of(model), place, list(files_in(Place.of(model))))


@pytest.mark.slow
def test_data_checkpoints_and_the_trained_model_may_be_in_the_store(cluster, folder, encoder):
    put_rows(folder / "train.parquet", ROWS)
    put_model(folder / "base", encoder)
    arguments = f"{folder}/train.parquet", LABELS, f"{folder}/model"
    training = {"model": f"{folder}/base", "storage": f"{folder}/checkpoints", "epochs": 1, "workers": 1}
    assert [pipeline.finetune(*arguments, **training).trained for _ in range(2)] == [True, False]
    assert Model.resolve(f"{folder}/model").checkpoint.card.kind == "pair"


def test_a_growing_corpus_is_scored_with_everything_in_the_store(cluster, folder, nli_model):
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
    names = [entry.place.name for entry in (folder / "out").entries()]
    assert [name for name in names if not name.startswith("part-")] == ["_SUCCESS", "_manifest.json"]


def test_killing_an_actor_a_node_and_the_driver_loses_and_repeats_nothing(cluster, folder, tmp_path):
    trial = Trial.prepare(cluster, folder, small_model(tmp_path))
    kills, error = trial.play(0, ["driver", "node", "actor"])
    assert (kills["driver"], kills["node"], error < 1e-5) == (1, 1, True)


def test_a_live_lease_is_respected_and_a_stale_one_is_waited_out(folder):
    with exclusive(folder / "_lock", folder), pytest.raises(InputError, match="Another run is using"):  # noqa: SIM117
        with exclusive(folder / "_lock", folder):
            pass
    (folder / "_lock-killed").write(b"3")
    with exclusive(folder / "_lock", folder) as check:
        [own] = folder.entries()
        check()
        own.place.delete()  # as a run would that had waited this one out
        with pytest.raises(InputError, match="Another run is using"):
            check()


def test_what_is_left_of_an_earlier_run_can_commit_nothing(folder):
    staging = Staging.open(folder)
    OutputFolder(folder).fence()
    with pytest.raises(TarsError, match="another run has taken it over"):
        staging.commit("part", b"late")
    assert not (folder / "part").exists()


def test_a_model_that_is_being_replaced_reads_as_the_old_one_or_the_new(folder, nli_model, dual_model):
    def stored():
        return Model.resolve(str(folder)).checkpoint.fingerprint

    model_folder(folder).install(dual_model, {})
    (folder / "notes.txt").write(b"mine")
    put_model(folder / "_incoming", nli_model)
    assert stored() == Checkpoint.open(dual_model).fingerprint
    (folder / "_incoming/_complete").write_json([name for name in files_in(folder) if name != "notes.txt"])
    (folder / "model.safetensors").write(b"half")
    assert stored() == Checkpoint.open(nli_model).fingerprint
    with model_folder(folder).exclusive():
        assert set(files_in(folder)) == {"notes.txt", *files_in(Place.of(nli_model))}
    assert stored() == Checkpoint.open(nli_model).fingerprint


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
                find_inputs([f"{folder}/a.parquet{options}"]),
                Staging.open(Place.of(f"{folder}{options}")),
            )
            rows = through_an_outage(lambda: next(read_ranges(file, ["id"], [(0, 60)])))
            through_an_outage(lambda: staging.commit("part", b"whole"))
        finally:
            proxy.shutdown()
    assert (rows["id"].to_pylist(), (folder / "part").read()) == (ROWS["id"], b"whole")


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
