import pytest

from pipeline.runners.pools import Pool, scoring_pool, training_pool
from tars_model import InputError


@pytest.mark.parametrize(
    ("nodes", "workers", "expected"),
    [
        ([{"CPU": 1}], None, Pool(1, 1, 0, 1)),
        ([{"CPU": 2}], 1, Pool(1, 2, 0, 2)),
        ([{"CPU": 2}], 3, Pool(3, 0.5, 0, 1)),
        ([{}, {"CPU": 64}, {"CPU": 32}], None, Pool(12, 8, 0, 8)),
        ([{"CPU": 64}, {"CPU": 2}], None, Pool(8, 8, 0, 8)),
        ([{"CPU": 4, "memory": 64e9}, {"CPU": 8, "memory": 8e9}], None, Pool(3, 4, 0, 4)),
        ([{"CPU": 8, "GPU": 1}], 200, Pool(200, 0, 0.005, 2)),
        ([{"CPU": 1}], 200, Pool(200, 0.005, 0, 1)),
        ([{"CPU": 8, "memory": 8e9}], None, Pool(2, 4, 0, 4)),
        ([{"CPU": 8, "GPU": 2}], None, Pool(4, 0, 0.5, 2)),
        ([{"CPU": 8, "GPU": 2}], 2, Pool(2, 0, 1, 2)),
        ([{"CPU": 8, "GPU": 1}], 3, Pool(3, 0, 0.33, 2)),
    ],
)
def test_a_scoring_pool_fits_its_cluster(nodes, workers, expected):
    limits = {name: sum(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU")}
    assert scoring_pool(nodes, limits, workers, "auto", weight_bytes=10**9) == expected


def test_training_may_count_on_the_autoscaler_but_not_on_more():
    assert training_pool([{"CPU": 4}], {"CPU": 4, "GPU": 8}, 8, "auto") == Pool(8, 0, 1, 2)
    with pytest.raises(InputError, match="never have more than 8"):
        training_pool([{"CPU": 4}], {"CPU": 4, "GPU": 8}, 9, "auto")


def test_an_unknown_limit_is_not_taken_for_the_present_nodes():
    head, one_gpu = [{"CPU": 4}], [{"CPU": 4, "GPU": 1}]
    assert training_pool(head, None, 8, "cpu") == Pool(8, 1, 0, 1)
    assert training_pool(head, None, None, "cuda") == Pool(1, 0, 1, 2)
    assert scoring_pool(one_gpu, None, 16, "auto", 10**9) == Pool(16, 0, 0.5, 2)
    assert scoring_pool(head, None, 300, "cuda", 10**9) == Pool(300, 0, 0.5, 2)
    assert scoring_pool(head, None, 16, "auto", 10**9) == Pool(16, 1, 0, 1)


@pytest.mark.parametrize(("batch_size", "asked", "workers"), [(4, None, 1), (16, None, 2), (128, None, 8), (8, 8, 8)])
def test_training_takes_only_the_gpus_that_a_batch_fills_unless_told(batch_size, asked, workers):
    node = {"CPU": 64, "GPU": 8}
    assert training_pool([node], node, asked, "auto", batch_size).workers == workers
