import sys

import pyarrow as pa
import pytest

from pipeline.inputs.columns import Columns, output_names
from pipeline.inputs.reader import read_ranges, sample_texts
from pipeline.storage.path import StoragePath
from tars_model import InputError
from tests.inputs import inputs_in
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
        files = inputs_in(*inputs, output=StoragePath.of(tmp_path / "out"))
        assert [file.name for file in files] == ["a.parquet", "day=1/b.pq", "day=1/part-0", "x[1].parquet"]
    assert next(read_ranges(files[1], ["text", "day"], [(0, 1)])).to_pylist() == [{"text": "0", "day": "1"}]


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS allows no such name")
def test_a_file_name_in_another_encoding_is_not_taken_for_damage(tmp_path):
    numbered(tmp_path / "a.parquet", 0, 1).rename(tmp_path / "caf\udce9.parquet")
    with pytest.raises(InputError, match=r"caf\\udce9.parquet' is not UTF-8.*Rename it"):
        inputs_in(tmp_path)


@pytest.mark.parametrize("row_group_size", [7, 2048, 10_000])
def test_ranges_are_read_across_row_groups_and_batches(tmp_path, row_group_size):
    [file] = inputs_in(numbered(tmp_path / "a.parquet", 0, 5000, row_group_size=row_group_size))
    ranges = [(3, 4), (4, 2048), (2048, 2050), (4090, 5000)]
    for (start, stop), table in zip(ranges, read_ranges(file, ["text"], ranges), strict=True):
        assert table["text"].to_pylist() == [str(row) for row in range(start, stop)]


def test_a_file_that_changes_under_a_run_is_noticed(tmp_path):
    [file] = inputs_in(numbered(tmp_path / "a.parquet", 0, 5))
    numbered(tmp_path / "a.parquet", 10, 500)
    with pytest.raises(InputError, match="changed while"):
        next(read_ranges(file, ["text"], [(0, 5)]))


def test_a_sample_is_drawn_from_the_whole_corpus(tmp_path):
    numbered(tmp_path / "a.parquet", 0, 9000, row_group_size=2500)
    numbered(tmp_path / "b.parquet", 9000, 10_000)
    rows = [int(text) for text in sample_texts(inputs_in(tmp_path), ["text"], 1000, seed=0).to_pylist()]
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
    files = inputs_in(tmp_path)
    columns = Columns.choose(files, ["text"], "id", [])
    columns.check_fit(files[0])
    if common is None:
        with pytest.raises(InputError, match=r"b\.parquet .* without loss"):
            columns.check_fit(files[1])
    else:
        ids = columns.documents(next(read_ranges(files[1], columns.needed, [(0, 1)])), files[1], 0)["id"]
        assert ids.type == common
        assert ids.to_pylist() == second.to_pylist()


def test_kept_columns_give_way_to_ours():
    assert output_names(["label", "input_label", "Score", "x"]) == [
        "input_input_label",
        "input_label",
        "input_Score",
        "x",
    ]
