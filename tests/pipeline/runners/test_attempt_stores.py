import os

import pytest
import ray

from pipeline.runners.scoring.attempt_stores import actor_store, folder_store
from pipeline.runners.scoring.failures import AttemptCounter


@pytest.mark.parametrize("open_store", [folder_store, actor_store])
def test_a_lost_try_outlives_its_worker_until_the_work_ends(cluster, open_store):
    @ray.remote(max_retries=0)
    def die(store):
        with AttemptCounter(store, "unit", "some rows").step("reading"):
            os._exit(1)

    with open_store() as store:
        with pytest.raises(ray.exceptions.WorkerCrashedError):
            ray.get(die.remote(store))
        attempts = AttemptCounter(store, "unit", "some rows")
        assert attempts.lost_tries == {"reading": 1}
        attempts.end()
        assert AttemptCounter(store, "unit", "some rows").lost_tries == {}
