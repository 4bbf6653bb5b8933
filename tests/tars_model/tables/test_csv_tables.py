import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tars_model import InputError
from tars_model.tables import text_files
from tests.tables import open_file, rows_of

SEEDED = settings(max_examples=300, deadline=None, derandomize=True, database=None)


def test_a_quote_that_is_only_a_character_swallows_no_row_of_a_tsv(tmp_path):
    table = open_file(
        tmp_path / "a.tsv", 'id\ttext\n1\t"Great phone, he said\n2\tlate parcel\n3\tscreen is 6"\n4\tok\n'
    )
    assert rows_of(table) == [("1", '"Great phone, he said'), ("2", "late parcel"), ("3", 'screen is 6"'), ("4", "ok")]
    assert "line 2: quotes enclose lines that look like rows" in table.notices[0]


def test_a_csv_is_read_by_the_standard_and_such_a_quote_is_named(tmp_path):
    table = open_file(tmp_path / "a.csv", 'id,text\n1,"Great phone\n2,late parcel\n3,screen is 6"\n4,ok\n')
    assert table.rows == 2
    assert "line 2: quotes enclose lines that look like rows" in table.notices[0]


@pytest.mark.parametrize(
    ("content", "count", "line"),
    [("id,text,x\n1,line one\nline two,b\n", 2, 2), ("id,text,x\n" + "1,whole row,a\n" * 100_000 + "2,cu", 1, 100_002)],
    ids=["a line break", "a file cut short"],
)
def test_short_rows_are_counted_and_the_first_is_named(tmp_path, content, count, line):
    [notice] = open_file(tmp_path / "a.csv", content).notices
    assert f"fewer values than columns in {count} of its rows, the first on line {line:,}." in notice


@SEEDED
@given(
    st.lists(st.text('ab é,;"\n\\', max_size=12), max_size=30),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(16, 200),
)
def test_any_standard_file_gives_its_rows_wherever_its_blocks_end(tmp_path_factory, texts, quoting, block_bytes):
    content = io.StringIO()
    csv.writer(content, quoting=quoting).writerows([("id", "text"), *enumerate(texts)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_files, "BLOCK_BYTES", block_bytes)
        rows = rows_of(open_file(tmp_path_factory.getbasetemp() / "standard.csv", content.getvalue()))
    assert rows == [(str(number), text.strip() or None) for number, text in enumerate(texts)]


@SEEDED
@given(
    st.lists(st.sampled_from(["1", "a", " ", ",", ",", '"', '""', "\n", "\r\n", "\\", "id,text\n", "é"]), max_size=16)
)
def test_arrow_and_the_plain_reader_agree_on_any_file(tmp_path_factory, pieces):
    try:
        table = open_file(tmp_path_factory.getbasetemp() / "bent.csv", "id,text\n" + "".join(pieces))
    except InputError as error:
        assert "bent.csv, line" in str(error)  # noqa: PT017
        return
    assert rows_of(table) == [tuple(value or None for _, value in cells) for _, cells in table.records()]
