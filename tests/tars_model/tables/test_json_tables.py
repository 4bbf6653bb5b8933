import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tars_model.tables import text_files
from tests.tables import open_file, rows_of

VALUES = st.sampled_from([None, "a", "2024-01-01", "é\n", 7, 2**70, 1.5, True, ["a"], {"b": 1}])


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.lists(st.fixed_dictionaries({"text": st.just("x"), "id": VALUES}, optional={"other": VALUES}), min_size=1))
def test_lines_that_arrow_parses_give_what_an_array_that_json_parses_does(tmp_path_factory, records):
    folder = tmp_path_factory.getbasetemp()
    records[0]["id"] = records[0]["id"] or 7
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_files, "BLOCK_BYTES", 32)
        lines = rows_of(open_file(folder / "twin.jsonl", "\n".join(map(json.dumps, records))))
    assert lines == rows_of(open_file(folder / "twin.json", json.dumps(records)))


def test_a_type_that_changes_far_down_makes_the_whole_column_text(tmp_path):
    content = '{"id": 1, "text": "a"}\n' * 100_000 + '{"id": "007", "text": "b"}\n'
    rows = rows_of(open_file(tmp_path / "a.jsonl", content))
    assert (rows[0], rows[-1]) == (("1", "a"), ("007", "b"))
