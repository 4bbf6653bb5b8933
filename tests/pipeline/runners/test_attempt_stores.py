import os

import pytest
import ray

from pipeline.environment import environment
from pipeline.runners.scoring.attempt_stores import ActorStore, FolderStore, attempt_store
from pipeline.runners.scoring.failures import AttemptCounter


@pytest.mark.parametrize(("variables", "kind"), [({"TARS_EMBEDDED_RAY": "1"}, FolderStore), ({}, ActorStore)])
def test_a_lost_try_outlives_its_worker_until_the_work_ends(cluster, variables, kind):
    @ray.remote(max_retries=0)
    def die(store):
        with AttemptCounter(store, "unit", "some rows").step("reading"):
            os._exit(1)

    with environment(variables), attempt_store() as store:
        assert isinstance(store, kind)
        with pytest.raises(ray.exceptions.WorkerCrashedError):
            ray.get(die.remote(store))
        attempts = AttemptCounter(store, "unit", "some rows")
        assert attempts.lost_tries == {"reading": 1}
        attempts.end()
        assert AttemptCounter(store, "unit", "some rows").lost_tries == {}
