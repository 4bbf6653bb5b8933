import pytest
import ray

from benchmarks.services import local_cluster


@pytest.fixture
def bare_head():
    """A cluster that has only a head, which takes no work."""
    with local_cluster(nodes=1, cpus=0) as running:
        ray.init(address=running.address, log_to_driver=False)
        yield running
        ray.shutdown()
