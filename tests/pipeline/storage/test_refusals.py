"""S3 and GCS stand-ins behind a proxy that refuses, and the local disk where it has the same duty."""

import os
import re
import shutil

import pytest

from benchmarks.proxy import Fault
from benchmarks.refusals import SCENARIOS, Scoring, Sweep
from benchmarks.stores import STORES, proxy_for
from pipeline.commands.model_run import make_and_register
from pipeline.inputs.base import Scope
from pipeline.inputs.sources import list_inputs
from pipeline.models.copies import copy_files, files_in
from pipeline.models.folder import ModelFolder
from pipeline.models.model import Model
from pipeline.output.folder import OutputFolder
from pipeline.output.parts import Footer, encode_part
from pipeline.output.staging import Staging
from pipeline.runners.training.checkpoints import Checkpoints
from pipeline.settings.training import ModelOutputSettings
from pipeline.storage.locks import exclusive
from pipeline.storage.path import StoragePath
from pipeline.tracking.store import mlflow_client
from pipeline.tracking.training_log import TrainingLog
from tars_model import InputError, TarsError
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.decisions.decider import RESULT_SCHEMA

# A part, a manifest, a model's weights or a checkpoint on its way to the store.
RESULT_WRITE = r"^(PUT|COPY) .*(part-|_manifest|_incoming/model|\.zip)"
only_on_s3 = pytest.mark.parametrize("kind", ["s3"])
only_on_gcs = pytest.mark.parametrize("kind", ["gcs"])
on_each_store = pytest.mark.parametrize("kind", list(STORES))


@pytest.fixture(scope="module")
def stores():
    with STORES["s3"]() as s3, STORES["gcs"]() as gcs, proxy_for(s3) as before_s3, proxy_for(gcs) as before_gcs:
        yield {"s3": (s3, before_s3), "gcs": (gcs, before_gcs)}


@pytest.fixture
def proxy(stores, kind):
    return stores[kind][1]


@pytest.fixture
def folder(proxy, tmp_path):
    return proxy.location(tmp_path.name)


def fingerprint_of(model):
    return Model.resolve(model.uri if isinstance(model, StoragePath) else str(model)).checkpoint.fingerprint


class LocalScoring(Scoring):
    """A run that follows a stopped one would start Ray."""

    @property
    def command(self):
        return [*super().command, "--runner", "local"]


@pytest.mark.parametrize(
    ("kind", "scenario"),
    [
        ("gcs", LocalScoring),
        *(pytest.param(kind, scenario, marks=pytest.mark.slow) for kind in STORES for scenario in SCENARIOS.values()),
    ],
)
def test_a_refused_write_fails_the_run_and_the_next_one_ends_right(stores, kind, scenario, tmp_path):
    sweep = Sweep.prepare(scenario, *stores[kind], tmp_path)
    writes = [request for request in sweep.requests if re.search(RESULT_WRITE, request)]
    for number, lastingly in [(len(writes) - 1, False), (len(writes) // 2, True)]:
        # It also checks what the failed run leaves, and then runs the command again.
        assert sweep.refuse(number, lastingly, RESULT_WRITE) == 1
        assert sweep.scenario.result() == sweep.new


@on_each_store
@pytest.mark.parametrize("size", [0, pytest.param(25 << 20, marks=pytest.mark.slow)])
def test_a_refused_upload_is_an_error_and_keeps_the_old_model(proxy, folder, nli_model, dual_model, tmp_path, size):
    ModelFolder(folder).install(dual_model, {})
    new = shutil.copytree(nli_model, tmp_path / "new")
    (new / "more.weights").write_bytes(os.urandom(size) + b"end")
    with proxy.suffering(Fault(pattern=r"^PUT .*more\.weights")), pytest.raises(TarsError, match="Cannot write to"):
        ModelFolder(folder).install(new, {})
    assert fingerprint_of(folder) == fingerprint_of(dual_model)
    ModelFolder(folder).install(new, {})
    assert fingerprint_of(folder) == fingerprint_of(nli_model)
    assert (folder / "more.weights").read() == (new / "more.weights").read_bytes()
    assert not [entry for entry in (folder / "_incoming").entries(recursive=True) if not entry.is_folder]


@on_each_store
def test_a_model_that_is_being_replaced_reads_as_the_old_one_or_the_new(folder, nli_model, dual_model):
    new = StoragePath.of(nli_model)
    ModelFolder(folder).install(dual_model, {})
    (folder / "notes.txt").write(b"mine")
    copy_files(new, folder / "_incoming")
    assert fingerprint_of(folder) == Checkpoint.open(dual_model).fingerprint
    (folder / "_incoming/_complete").write_json([name for name in files_in(folder) if name != "notes.txt"])
    (folder / "model.safetensors").write(b"half")
    assert fingerprint_of(folder) == Checkpoint.open(nli_model).fingerprint
    with ModelFolder(folder).exclusive():
        assert set(files_in(folder)) == {"notes.txt", *files_in(new)}
    assert fingerprint_of(folder) == Checkpoint.open(nli_model).fingerprint


@only_on_s3
@pytest.mark.parametrize("moment", ["training", "logging"])
def test_a_run_that_has_lost_its_lease_saves_and_registers_nothing_more(
    folder, dual_model, nli_model, monkeypatch, moment
):
    def lose_lease(*_):
        [lease] = [entry.location for entry in folder.entries() if entry.location.name.startswith("_lock")]
        lease.delete()

    def make(*_):
        if moment == "training":
            lose_lease()
        return nli_model, {}

    monkeypatch.setenv("TARS_LEASE_SECONDS", "600")
    monkeypatch.setattr(TrainingLog, "log_model", lose_lease)
    ModelFolder(folder).install(dual_model, {})
    (folder / "tars.json").write(b'{"format_version": 1, "kind": "dual"}')
    before = (folder / "model.safetensors").read()
    with pytest.raises(InputError, match="Another run is using"):
        make_and_register(ModelOutputSettings.gather(output=folder, overwrite=True, register="late"), {}, make)
    assert ((folder / "model.safetensors").read() == before) == (moment == "training")
    with mlflow_client() as client:
        assert not client.search_registered_models(filter_string="name = 'late'")


@on_each_store
def test_a_refused_or_broken_checkpoint_never_costs_the_last_good_one(proxy, folder, tmp_path):
    checkpoints, content = Checkpoints(folder), tmp_path / "content"
    content.mkdir()

    def save(step):
        (content / "weights").write_text(f"of step {step}")
        checkpoints.save(content, step, is_final=False)

    def restored():
        (target := tmp_path / "restored").mkdir(exist_ok=True)
        assert checkpoints.restore(target)
        return (target / "weights").read_text()

    for step in (8, 9, 10):
        save(step)
    with proxy.suffering(Fault(pattern="^PUT .*zip")), pytest.raises(TarsError, match="Cannot write to"):
        save(11)
    assert restored() == "of step 10"
    _, newest = folder.entries()
    newest.location.write(newest.location.read()[:-30])
    assert restored() == "of step 9"


@on_each_store
def test_what_is_left_of_an_earlier_run_can_commit_nothing(folder):
    staging = Staging.open(folder)
    OutputFolder(folder).fence()
    with pytest.raises(TarsError, match="another run has taken it over"):
        staging.commit("part", b"late")
    assert not (folder / "part").exists()


@on_each_store
def test_a_fence_that_cannot_delete_is_an_error(proxy, folder):
    (Staging.open(folder).location / "a.partial").write(b"about to be moved")
    refusal = Fault(pattern=r"^DELETE .*partial|\?delete")
    with proxy.suffering(refusal), pytest.raises(TarsError, match="Cannot write to"):
        OutputFolder(folder).fence()


@on_each_store
def test_someone_elses_parquet_is_seen_in_a_folder_with_no_marker(folder):
    (folder / "day=1/theirs.parquet").write(b"PAR1")
    with pytest.raises(InputError, match=r"did not write \('day=1'\)"):
        OutputFolder(folder).stored_manifest(overwrite=True)


@on_each_store
def test_a_live_lease_is_respected_and_a_stale_one_is_waited_out(folder, monkeypatch):
    monkeypatch.setenv("TARS_LEASE_SECONDS", "2")
    with exclusive(folder / "_lock", folder), pytest.raises(InputError, match="Another run is using"):  # noqa: SIM117
        with exclusive(folder / "_lock", folder):
            pass
    (folder / f"_lock-{32 * '0'}").write(b"3")
    (folder / "_lock-notes").write(b"mine")
    with exclusive(folder / "_lock", folder) as check:
        own, theirs = folder.entries()
        assert theirs.location.read() == b"mine"
        check()
        own.location.delete()  # as a run would that had waited this one out
        with pytest.raises(InputError, match="Another run is using"):
            check()


@only_on_gcs
def test_a_lease_that_is_renewed_as_it_is_read_is_alive(proxy, folder):
    lease = folder / f"_lock-{32 * 'a'}"
    lease.write(b"3")
    # What GCS answers for the generation that a renewal has just replaced.
    with proxy.suffering(Fault(pattern="_lock-a{32}.*alt=media", status=404)):  # noqa: SIM117
        with pytest.raises(InputError, match="Another run is using"), exclusive(folder / "_lock", folder):
            pass
    assert lease.exists()


@only_on_gcs
def test_a_refused_read_is_not_taken_for_a_damaged_part_or_a_missing_folder(proxy, folder):
    (folder / "part").write(encode_part(RESULT_SCHEMA, [], Footer(recipe="r", content="", input=""))[0])
    with proxy.suffering(Fault(pattern="alt=media")), pytest.raises(PermissionError):
        Footer.read(folder / "part")
    with proxy.suffering(Fault(pattern="prefix=")), pytest.raises(InputError, match="PERMISSION_DENIED"):
        list_inputs([folder.uri], Scope())


@only_on_gcs
def test_a_gcs_that_stays_down_is_given_up_on(proxy, folder, monkeypatch):
    monkeypatch.setattr("pipeline.storage.retries.FEWEST_TRIES", 1)
    monkeypatch.setattr("pipeline.storage.retries.RETRY_SECONDS", 0)
    with proxy.suffering(Fault(status=503)) as requests, pytest.raises(TarsError, match="does not answer"):
        OutputFolder(folder)
    assert 1 < len(requests) < 20


@only_on_s3
def test_a_slow_copy_is_waited_for(proxy, folder):
    staging = Staging.open(folder)
    with proxy.suffering(Fault(pattern="^COPY", status=None, delay_seconds=5)) as copies:
        staging.commit("part", b"whole")
    assert len(copies) == 1
    assert (folder / "part").read() == b"whole"
