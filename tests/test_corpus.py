import sys
from itertools import pairwise

import pyarrow as pa
import pytest

from pipeline.cluster.pools import Pool, scoring_pool, training_pool
from pipeline.corpus.columns import Columns, output_names
from pipeline.corpus.files import find_inputs
from pipeline.corpus.reader import read_ranges
from pipeline.corpus.sampling import sample_texts
from pipeline.corpus.units import Unit, group_reads, split_units, unfinished
from pipeline.storage.place import Place
from tars_model import InputError
from tests.tiny import write_parquet


def numbered(path, start, stop, **options):
    return write_parquet(path, {"text": [str(row) for row in range(start, stop)]}, **options)


def test_folders_and_globs_find_each_parquet_file_once(tmp_path):
    for name in [
        "a.parquet",
        "day=1/b.pq",
        "day=1/part-0",
        "day=1/_tmp/c.parquet",
        ".d.parquet",
        "out/e.parquet",
        "x[1].parquet",
    ]:
        numbered(tmp_path / name, 0, 1)
    (tmp_path / "notes.txt").write_text("not data")
    for inputs in ([tmp_path], [tmp_path / "**/*"], [tmp_path, tmp_path / "x[1].parquet", tmp_path / "day=1"]):
        files = find_inputs([str(path) for path in inputs], output=Place.of(tmp_path / "out"))
        assert [file.name for file in files] == ["a.parquet", "day=1/b.pq", "day=1/part-0", "x[1].parquet"]
    assert next(read_ranges(files[1], ["text", "day"], [(0, 1)])).to_pylist() == [{"text": "0", "day": "1"}]


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS allows no such name")
def test_a_file_name_in_another_encoding_is_not_taken_for_damage(tmp_path):
    numbered(tmp_path / "a.parquet", 0, 1).rename(tmp_path / "caf\udce9.parquet")
    with pytest.raises(InputError, match=r"caf\\udce9.parquet' is not UTF-8.*Rename it"):
        find_inputs([str(tmp_path)])


@pytest.mark.parametrize("row_group_size", [7, 2048, 10_000])
def test_ranges_are_read_across_row_groups_and_batches(tmp_path, row_group_size):
    [file] = find_inputs([str(numbered(tmp_path / "a.parquet", 0, 5000, row_group_size=row_group_size))])
    ranges = [(3, 4), (4, 2048), (2048, 2050), (4090, 5000)]
    for (start, stop), table in zip(ranges, read_ranges(file, ["text"], ranges), strict=True):
        assert table["text"].to_pylist() == [str(row) for row in range(start, stop)]


def test_a_file_that_changes_under_a_run_is_noticed(tmp_path):
    [file] = find_inputs([str(numbered(tmp_path / "a.parquet", 0, 5))])
    numbered(tmp_path / "a.parquet", 10, 500)
    with pytest.raises(InputError, match="changed while"):
        next(read_ranges(file, ["text"], [(0, 5)]))


def test_units_cover_exactly_what_is_unfinished_and_reach_every_worker():
    gaps = unfinished({0: 100, 1: 0, 2: 50}, [Unit(0, 10, 30), Unit(2, 0, 50), Unit(0, 30, 40)])
    assert gaps == [Unit(0, 0, 10), Unit(0, 40, 100)]
    units = split_units(gaps, {0: 1000}, workers=4)
    assert [row for unit in units for row in range(unit.start, unit.stop)] == [*range(10), *range(40, 100)]
    assert len(units) > 2 * 4


def test_a_large_row_group_has_one_reader_and_many_groups_have_several(tmp_path):
    units = [Unit(0, start, stop) for start, stop in pairwise(range(0, 1001, 10))]
    for row_group_size, readers in [(1000, 1), (250, 4)]:
        files = find_inputs([str(numbered(tmp_path / "a.parquet", 0, 1000, row_group_size=row_group_size))])
        reads = list(group_reads(units, dict(enumerate(files))))
        assert (len(reads), [unit for read in reads for unit in read]) == (readers, units)


def test_a_sample_is_drawn_from_the_whole_corpus(tmp_path):
    numbered(tmp_path / "a.parquet", 0, 9000, row_group_size=2500)
    numbered(tmp_path / "b.parquet", 9000, 10_000)
    rows = [int(text) for text in sample_texts(find_inputs([str(tmp_path)]), ["text"], 1000, seed=0).to_pylist()]
    assert len(set(rows)) == 1000
    assert all(70 < sum(row // 1000 == tenth for row in rows) < 130 for tenth in range(10))


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        (pa.array([1], pa.int32()), pa.array([2**40]), pa.int64()),
        (pa.array(["a"]), pa.array(["b"]).dictionary_encode(), pa.string()),
        (pa.array(["a"], pa.string_view()), pa.nulls(1), pa.string()),
        (pa.array([1.5]), pa.array([2**60 + 1]), None),
        (pa.array([7]), pa.array(["007"]), pa.string()),
    ],
)
def test_ids_of_different_types_are_cast_without_loss_or_refused(tmp_path, first, second, common):
    for name, ids in [("a", first), ("b", second)]:
        write_parquet(tmp_path / f"{name}.parquet", {"id": ids, "text": ["x"]})
    files = find_inputs([str(tmp_path)])
    columns = Columns.choose(files, ["text"], "id", [])
    columns.check_fit(files[0])
    if common is None:
        with pytest.raises(InputError, match=r"b\.parquet .* without loss"):
            columns.check_fit(files[1])
    else:
        ids = columns.documents(next(read_ranges(files[1], columns.needed, [(0, 1)])), files[1], 0)["id"]
        assert (ids.type, ids.to_pylist()) == (common, second.to_pylist())


def test_kept_columns_give_way_to_ours():
    assert output_names(["label", "input_label", "Score", "x"]) == [
        "input_input_label",
        "input_label",
        "input_Score",
        "x",
    ]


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
