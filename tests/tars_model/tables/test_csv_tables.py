import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tars_model import InputError
from tars_model.tables import text_files
from tests.tables import open_file, rows_of

SEEDED = settings(max_examples=100, deadline=None, derandomize=True, database=None)
ANSWERS = "R_1,late parcel\nR_2,charged twice\n"


@pytest.mark.parametrize(
    "header",
    [
        'ResponseId,Q2\nResponse ID,"What went\nwrong?"\n"{""ImportId"":""_recordId""}","{""ImportId"":""QID2""}"\n',
        "ResponseId,Q2\nResponse ID,What went wrong?\n",
        "ResponseId,Q2\n,Open-Ended Response\n",
    ],
)
def test_a_surveys_further_header_rows_are_no_documents(tmp_path, header):
    columns = ("Q2", "ResponseId")
    expected = [("late parcel", "R_1"), ("charged twice", "R_2")]
    assert rows_of(open_file(tmp_path / "a.csv", header + ANSWERS, columns), columns) == expected
    assert rows_of(open_file(tmp_path / "a.csv", (header + ANSWERS) * 2, columns), columns) == expected * 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("header", ["id,text", '"id","text"', "Tickets\n\nid,text,"])
def test_exports_joined_end_to_end_give_only_their_rows(tmp_path, header, encoding):
    content = f"{header}\n1,a\n".encode(encoding) + f"{header}\n2,b\n".encode(encoding)
    assert rows_of(open_file(tmp_path / "a.csv", content)) == [("1", "a"), ("2", "b")]


@pytest.mark.parametrize(
    "content",
    [
        "1,charged twice,email\n2,late parcel,text\n3,cannot log in,email\n",
        "1,charged twice,text\n2,late parcel,email\n",
        "charged twice,email\nlate parcel,text\ncannot log in,email\n",
    ],
)
def test_a_file_with_no_header_is_refused(tmp_path, content):
    with pytest.raises(InputError, match=r"looks more like data than like a header\. Add a header row"):
        open_file(tmp_path / "a.csv", content)


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("Text,note\nhello,a\nworld,b\ntext,id\nlast,c\n", ["hello", "world", "text", "last"]),
        ("Text\nid;text\n1;hello\n", ["hello"]),
        ("Exported Monday, 3 March\nid,text\n1,hello\n", ["hello"]),
    ],
)
def test_the_header_is_the_first_row_that_can_be_one(tmp_path, content, texts):
    assert rows_of(open_file(tmp_path / "a.csv", content), ["text"]) == [(text,) for text in texts]


def test_a_column_with_no_name_is_kept_if_it_has_values(tmp_path):
    table = open_file(tmp_path / "a.csv", "id,,,text,,\n1,,,a,,\n2,x,,b,y,\n")
    assert table.stored_schema.names == ["id", "column_2", "text", "column_5"]
    assert rows_of(table, ["column_2", "text", "column_5"]) == [(None, "a", None), ("x", "b", "y")]


def test_a_stray_separator_does_not_fill_an_empty_last_column(tmp_path):
    with pytest.raises(InputError, match="line 2: more values"):
        open_file(tmp_path / "a.csv", "id,text,\n1,late, and broken,\n")


def test_a_quote_that_is_only_a_character_swallows_no_row_of_a_tsv(tmp_path):
    table = open_file(
        tmp_path / "a.tsv", 'id\ttext\n1\t"Great phone, he said\n2\tlate parcel\n3\tscreen is 6"\n4\tok\n'
    )
    assert rows_of(table) == [("1", '"Great phone, he said'), ("2", "late parcel"), ("3", 'screen is 6"'), ("4", "ok")]
    assert "line 2: quotes enclose lines that look like rows" in table.notices[0]


@pytest.mark.parametrize(
    "content",
    [
        'id,text\na,"Great phone\nb,late parcel\nc,screen is 6"\nd,ok\n',
        'text;id\n"Great phone;1\nlate parcel;2\nscreen is 6";3\nok;4\n',
    ],
)
def test_a_csv_is_read_by_the_standard_and_such_a_quote_is_named(tmp_path, content):
    table = open_file(tmp_path / "a.csv", content)
    assert table.rows == 2
    assert "line 2: quotes enclose lines that look like rows" in table.notices[0]


def test_prose_on_several_lines_is_not_taken_for_rows(tmp_path):
    assert open_file(tmp_path / "a.csv", 'id,text\na,"It is late.\nThanks, Ann"\n').notices == ()


@pytest.mark.parametrize(
    ("content", "line"),
    [("id,text,x\n1,line one\nline two,b\n", 2), ("id,text,x\n" + "1,whole row,a\n" * 100_000 + "2,cu", 100_002)],
    ids=["a line break", "a file cut short"],
)
def test_the_first_short_row_is_named(tmp_path, content, line):
    [notice] = open_file(tmp_path / "a.csv", content).notices
    assert f"line {line:,}: the first row with fewer values than columns" in notice


@SEEDED
@given(
    st.lists(st.text('ab é,;"\n\\', max_size=12), max_size=12),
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
    def outcome(columns):
        try:
            table = open_file(tmp_path_factory.getbasetemp() / "bent.csv", "id,text\n" + "".join(pieces), columns)
        except InputError as error:
            return str(error)
        return rows_of(table), table.notices

    # Arrow parses no part of a catalog, which is what a request for ids reads.
    assert outcome(("text", "id")) == outcome(("id", "text"))
