"""Tiny models made on the spot. Ray and MLflow are imported only by the fixtures that need them."""

import os
from pathlib import Path

import pytest

os.environ.update(
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    ORT_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_ENABLE_AUTO_CONNECT="0",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    # The test processes share the cores: spinning threads, and workers that give way to all else, would crawl.
    OMP_NUM_THREADS="1",
    GOMP_SPINCOUNT="0",
    RAY_worker_niceness="0",
)
for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
    os.environ.pop(name, None)


def pytest_collection_modifyitems(items):
    """The model's many short files go last, so that parallel test processes end together."""
    items.sort(key=lambda item: item.nodeid.startswith("tests/tars_model/"))


@pytest.fixture(scope="session", autouse=True)
def tars_home(tmp_path_factory):
    os.environ["TARS_HOME"] = str(home := tmp_path_factory.mktemp("home"))
    return home


@pytest.fixture(scope="session")
def nli_model(tmp_path_factory):
    from tests.tiny import tiny_model

    return tiny_model(tmp_path_factory.mktemp("nli"), "deberta-v2")


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    from tests.tiny import tiny_model

    return tiny_model(tmp_path_factory.mktemp("encoder"), "bert", classes=None, initializer_range=0.1)


@pytest.fixture(scope="session")
def dual_model(tmp_path_factory):
    from tests.tiny import tiny_dual

    return tiny_dual(tmp_path_factory.mktemp("dual"))


@pytest.fixture(scope="session")
def shared_cluster(tars_home):
    """Two real nodes of one CPU each, started when a test first needs them."""
    from benchmarks.services import detached_cluster

    with detached_cluster(nodes=2) as running:
        yield running


@pytest.fixture
def cluster(shared_cluster):
    """The shared cluster. This process is connected for one test only, since a running Ray draws all work to it."""
    import ray

    from benchmarks.services import ray_environment

    running, variables = shared_cluster
    own_nodes = set(running.worker_nodes)
    with ray_environment(variables):
        ray.init(address=running.address, log_to_driver=False)
        try:
            yield running
        finally:
            ray.shutdown()
            for node in running.worker_nodes - own_nodes:
                running.remove_node(node)
            (Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
