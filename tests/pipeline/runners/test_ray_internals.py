"""A test for each use of Ray's private parts, which fails when Ray changes that part."""

import inspect
import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import ray
import ray.data
import ray.train
from ray.train.torch import TorchTrainer

import pipeline
from benchmarks.services import wait_for
from pipeline.runners import ray_internals
from pipeline.runners.session import ray_session


def test_no_other_file_touches_them():
    private = re.compile(r"\bray[\w.]*\.(_[a-z]|experimental)|unittest\.mock")
    files = Path(pipeline.__file__).parent.rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text())] == ["ray_internals.py"]


def test_settings_that_were_read_at_import_are_overridden_where_ray_looks_for_them():
    from ray._private import ray_constants, services, worker

    readers = {"ENABLE_RAY_CLUSTER": services, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": worker}
    for name, reader in readers.items():
        assert f"ray_constants.{name}" in inspect.getsource(reader)
        with ray_internals.settings_read_at_import(is_embedded=True):
            assert getattr(ray_constants, name) is False


@pytest.mark.slow
def test_each_embedded_ray_of_a_process_gets_its_own_token():
    from ray._raylet import AuthenticationTokenLoader

    for _ in range(2):
        with ray_session():
            assert AuthenticationTokenLoader.instance().get_raw_token() == os.environ["RAY_AUTH_TOKEN"]


@pytest.fixture(scope="class")
def embedded_ray():
    """The processes that it starts."""
    before = set(psutil.Process().children())
    with ray_session():
        yield set(psutil.Process().children()) - before


@pytest.mark.usefixtures("embedded_ray")
class TestInTheEmbeddedRay:
    def test_the_unwanted_processes_do_not_start(self, embedded_ray):
        commands = str([child.as_dict(["cmdline"], ad_value=[])["cmdline"][:3] for child in embedded_ray])
        assert "gcs_server" in commands
        assert not re.search(r"dashboard\.py|monitor\.py", commands)

    def test_metrics_are_not_collected(self):
        from ray._private.state import state

        assert json.loads(state._connect_and_get_accessor().get_system_config())["enable_metrics_collection"] is False

    def test_no_limits_are_reported_without_an_autoscaler(self):
        assert ray_internals.reported_limits() is None

    def test_actors_are_listed_with_what_a_stall_is_explained_by(self):
        @ray.remote
        class Listed:
            def pid(self):
                return os.getpid()

        actor = Listed.remote()
        pid = ray.get(actor.pid.remote())
        [found] = [each for each in ray_internals.actors_of_this_job() if "Listed" in each["ActorClassName"]]
        assert (found["State"], found["Pid"], int(found["NumRestarts"])) == ("ALIVE", pid, 0)

    def test_a_dataset_can_be_stopped_before_its_first_row(self, tmp_path):
        def never_finish(row):
            (tmp_path / "began").touch()
            time.sleep(3600)

        dataset = ray.data.range(1).map(never_finish)
        executors = ray_internals.watch_executors(dataset)
        with ThreadPoolExecutor(1) as thread:
            reading = thread.submit(lambda: list(dataset.iter_batches(prefetch_batches=0)))
            wait_for((tmp_path / "began").exists)
            [executor] = executors
            executor.shutdown(force=True)
            assert wait_for(reading.done, 60)

    @pytest.mark.slow
    def test_training_workers_meet_through_a_file_and_no_cleaner_is_started(self, tmp_path):
        def note_the_store():
            import torch.distributed

            store = torch.distributed.distributed_c10d._get_default_store()
            while hasattr(store, "underlying_store"):
                store = store.underlying_store
            (tmp_path / "store").write_text(type(store).__name__)

        with ray_internals.without_idle_placement_cleaner():
            TorchTrainer(
                note_the_store,
                torch_config=ray_internals.file_rendezvous_config(backend="gloo"),
                run_config=ray.train.RunConfig(
                    storage_path=str(tmp_path), worker_runtime_env={"env_vars": {"GLOO_SOCKET_IFNAME": "lo"}}
                ),
            ).fit()
        assert (tmp_path / "store").read_text() == "FileStore"
        started = [each["ActorClassName"] for each in ray_internals.actors_of_this_job()]
        assert any("TrainController" in name for name in started)
        assert not any("PlacementGroupCleaner" in name for name in started)
