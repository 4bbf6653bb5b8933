import pyarrow as pa

from tars_model import Status
from tars_model.texts import clean_texts, join_texts


def test_what_is_not_text_gets_a_status():
    _, status = clean_texts(["ok", None, " \u00a0\n\u200b", b"bytes", b"\xff", 7, "\ud800", float("nan")])
    assert " ".join(Status(code).name for code in status) == "OK EMPTY EMPTY OK INVALID INVALID INVALID EMPTY"


def test_a_string_column_with_bad_bytes_loses_only_that_row():
    strings, status = clean_texts(pa.array([b"good", b"\xff\xfe"]).view(pa.string()))
    assert strings.to_pylist() == ["good", ""]
    assert status.tolist() == [Status.OK, Status.INVALID]


def test_several_text_columns_are_joined_around_missing_ones():
    joined = join_texts([pa.array(["a", None, "", None]), pa.array(["b", "c", "d", None]).dictionary_encode()])
    assert clean_texts(joined)[0].to_pylist() == ["a\nb", "c", "d", ""]
