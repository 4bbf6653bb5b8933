"""Input past a limit is refused by name. A file that goes on for ever shows that it is not read to its end."""

import io
import zipfile

import pyarrow as pa
import pytest

from tars_model import Catalog, InputError
from tars_model.tables.base import TableRequest
from tars_model.tables.formats import format_of, open_table
from tars_model.tables.frames import open_frame
from tars_model.tables.text_files import MOST_BYTES_AT_ONCE, TableFile
from tests.tables import open_file
from tests.tiny import write_parquet


class EndlessFile(io.RawIOBase):
    def __init__(self, start, repeated):
        self.start = start
        self.repeated = repeated
        self.position = 0

    def readable(self):
        return True

    def seek(self, position, whence=0):
        self.position = position

    def tell(self):
        return self.position

    def read(self, size):
        assert self.position < 3 * MOST_BYTES_AT_ONCE, "It was read far past the limit."
        content = self.start[self.position :][:size] or self.repeated * max(1, size // len(self.repeated))
        self.position += len(content)
        return content[:size]


@pytest.mark.parametrize(
    ("name", "start", "repeated"),
    [
        ("one-line.jsonl", b'{"text": "', b"a"),
        ("one-cell.csv", b"id,text\n1,", b"a"),
        ("one-line-array.json", b"[", b'{"text": "abcd"},'),
        ("one-text.txt", b"", b"a"),
    ],
)
def test_a_line_over_the_limit_is_refused_without_reading_on(name, start, repeated):
    file = TableFile(name, lambda: pa.PythonFile(EndlessFile(start, repeated), "r"))
    with pytest.raises(InputError, match=f"{name} .* over the limit of 100 MB"):
        open_table(file, TableRequest(("text",)), format_of(file))


@pytest.mark.parametrize(
    ("name", "start", "line", "message"),
    [
        ("array.json", b"[\n", b'{"text": "%s"},\n' % (b"a" * 1000), "over the limit of 100 MB"),
        ("quoted.csv", b'id,text\n1,"', b"a" * 1000 + b"\n", "line 2: a quote is opened .* within 100 MB"),
    ],
    ids=["an array", "a cell"],
)
def test_so_is_one_value_of_many_lines(tmp_path, name, start, line, message):
    with pytest.raises(InputError, match=message):
        open_file(tmp_path / f"{name}.zst", pa.compress(start + line * 110_000, "zstd", asbytes=True))


def test_a_workbook_is_measured_before_it_is_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as workbook:
        workbook.writestr("xl/sharedStrings.xml", bytes(MOST_BYTES_AT_ONCE + 1))
    with pytest.raises(InputError, match="unpacks to over the limit of 100 MB"):
        open_file(tmp_path / "a.xlsx")


def test_batches_of_long_texts_are_bounded_by_bytes(tmp_path):
    texts = pa.DictionaryArray.from_arrays([0] * 200, ["a" * 500_000])
    parquet = open_file(write_parquet(tmp_path / "a.parquet", {"text": texts}, store_schema=False))
    assert [len(batch) for _, batch in parquet.read(["text"])] == [64, 33, 33, 33, 33, 4]
    frame = open_frame({"text": ["a" * 500_000] * 40}, TableRequest(("text",)))
    assert [len(batch) for _, batch in frame.read(["text"])] == [33, 7]


ALIASES = "k0: &k0 [x]\n" + "".join(f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]\n" for n in range(10))


@pytest.mark.parametrize(
    ("name", "content", "limit"),
    [
        ("aliases.yaml", ALIASES, "6,000,000 values"),
        ("many.yaml", "".join(f"- l{n}\n" for n in range(101)), "100 entries"),
        ("many.csv", "id\n" + "".join(f"l{n}\n" for n in range(101)), "100"),
        ("many.txt", "".join(f"l{n}\n" for n in range(101)), "100"),
        ("deep.yaml", "- " * 100_000, "50 levels"),
        ("deep.json", "[" * 100_000, "50 levels"),
    ],
    ids=lambda value: value if "." in value[:20] else "",
)
def test_a_catalog_past_a_limit_is_refused(tmp_path, monkeypatch, name, content, limit):
    monkeypatch.setattr("tars_model.tables.documents.MOST_ITEMS", 100)
    monkeypatch.setattr("tars_model.catalog.fields.MOST_LABELS", 100)
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name} .*over the limit of {limit}"):
        Catalog.load(tmp_path / name)
