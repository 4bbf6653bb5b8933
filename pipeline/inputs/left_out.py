"""Decide which of the files that a search found are no documents, and may be left out of a corpus."""

import re
from collections.abc import Collection

from tars_model import InputError
from tars_model.tables.base import BadFile, WrongKindOfFile
from tars_model.tables.documents import JSON_LINES_SUFFIXES, YAML_SUFFIXES
from tars_model.tables.parquet_tables import PARQUET_SUFFIXES
from tars_model.tables.text_files import suffix_of

_NOTE = re.compile(r"(.*/)?(read_?me|licen[cs]e|copying|notice|notes?|changelog|requirements)\.\w+", re.IGNORECASE)
# Workbooks, tables in formats that cannot be read, and tables in archives.
_PLAINLY_A_TABLE = re.compile(r".*\.(xls[xmb]?|ods|avro|orc|feather|mbox|(csv|tsv|jsonl?|parquet)\.(zip|xz|7z|lz4))")
_TABLE_SUFFIXES = re.compile(
    r"(\.(csv|tsv|jsonl?|ndjson|parquet|pq|xls[xmb]?|ods|avro|orc|feather|mbox|zip|xz|7z|lz4|gz|zst|bz2))+$",
    re.IGNORECASE,
)


class WrittenByTars(InputError):
    """A search found one of tars's own results, such as an export or a part of another output."""


def is_text_or_yaml(name: str) -> bool:
    """Return whether a file is of a kind that often lies beside a corpus, as a note or as settings."""
    return suffix_of(name) in (".txt", *YAML_SUFFIXES)


def documents_beside_tables(names: Collection[str], known: Collection[str]) -> set[str]:
    """Return those of some text and YAML files that are documents, although the corpus also has tables.

    `known` names the files that held documents on earlier runs. Others of their formats are documents too. So are text
    files, once there are several that are not named like notes.
    """
    formats = set(map(suffix_of, known))
    possible = [name for name in names if name in known or not _NOTE.fullmatch(name)]
    if sum(suffix_of(name) == ".txt" for name in possible) > 1:
        formats.add(".txt")
    return {name for name in possible if suffix_of(name) in formats}


class Neighbours:
    """The files that do hold documents, which show whether a file that lacks the text column was meant to have it."""

    def __init__(self, names: Collection[str]) -> None:
        self.has_parquet = any(suffix_of(name) in PARQUET_SUFFIXES for name in names)
        self.series = set(map(_series, names))
        self.stems = set(map(_stem, names))

    def problem(self, name: str, error: WrongKindOfFile) -> InputError | None:
        """Return the error to report for such a file, or None if it may be left out."""
        if suffix_of(name) in (".csv", ".tsv", *JSON_LINES_SUFFIXES) and not self.has_parquet:
            return error
        # A table that was unpacked or converted lies beside its copy.
        is_unread_table = _PLAINLY_A_TABLE.fullmatch(name.lower()) and _stem(name) not in self.stems
        if is_unread_table or _series(name) in self.series:
            return BadFile(f"{error} If it holds no documents, move it, or start its name with _.")
        return None


def _series(name: str) -> str:
    """Return a name without its numbers, which is the same for all the parts that one job writes."""
    return re.sub(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|\d+", "#", name.rpartition("/")[2])


def _stem(name: str) -> str:
    return _TABLE_SUFFIXES.sub("", name)
