"""Reads catalog files and tables into entries, each with its place for messages. Every value stays text."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
import yaml

from tars_model.catalog.fields import FIELDS, ID_COLUMNS, check_label_count, check_not_a_tree, field_names, known_fields
from tars_model.catalog.nesting import unnest
from tars_model.catalog.sheet import is_groups_sheet, merge_rows
from tars_model.errors import InputError, listing
from tars_model.tables.base import Table, TableRequest, column_key
from tars_model.tables.documents import YAML_SUFFIXES, read_json_document, read_yaml, rows_of_columns, yaml_text
from tars_model.tables.formats import PARSER_ERRORS, describe_damage, format_of, open_table
from tars_model.tables.formulas import from_cell
from tars_model.tables.frames import is_frame, open_frame
from tars_model.tables.text_files import MOST_BYTES_AT_ONCE, TableFile, is_filler

_REQUEST_COLUMNS = (*ID_COLUMNS, "name")
_FILE_LIKE = re.compile(
    r"^([a-z][a-z0-9+]*://|~?[/\\]|\.\.?[/\\]|[a-z]:[/\\])"
    r"|\.(csv|tsv|ya?ml|jsonl?|ndjson|txt|parquet|pq|xlsx?|ods|gz|zst|bz2)$",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"#+(\s.*)?")
log = logging.getLogger("tars")

# Where each label stands, and its id or its fields as they were written.
Entries = list[tuple[str, Any]]


def read_entries(source: Any, encoding: str | None = None, tree: bool = False) -> tuple[Entries, str]:
    """Return the entries of a table in memory, a file or a comma-separated list, and its name for messages."""
    entries, name = _written_entries(source, encoding, tree)
    if entries and all(isinstance(entry, Mapping) for _, entry in entries) and is_groups_sheet(entries[0][1]):
        return merge_rows(entries, name), name
    return entries, name


def _written_entries(source: Any, encoding: str | None, tree: bool) -> tuple[Entries, str]:
    if is_frame(source):
        return _table_entries(open_frame(source, _request(None, tree)), "The table"), "The table"
    text = os.fspath(source)
    path = Path(os.path.expanduser(text.removeprefix("file://")))
    if os.path.isfile(path):
        return _file_entries(path, encoding, tree), str(path)
    if text and os.path.isdir(path) and (os.sep in text or not isinstance(source, str)):
        return _folder_entries(path, tree), str(path)
    is_lone_path = "," not in text and os.sep in text and not re.search(r"\s", text)
    if not isinstance(source, str) or is_lone_path or _FILE_LIKE.search(text.strip()):
        raise InputError(
            f"The catalog file {text} does not exist. Check the path; if these are labels, end the list with a comma."
        )
    return numbered_entries(id_.strip() for id_ in text.split(",") if id_.strip()), "The label list"


def numbered_entries(entries: Iterable[Any]) -> Entries:
    """Give each entry its number as its place."""
    return [(f"entry {number}", entry) for number, entry in enumerate(entries, 1)]


def local_file(path: Path) -> TableFile:
    """Return a file on this machine in the form that the table readers take."""
    return TableFile(str(path), partial(pa.OSFile, os.fsencode(path)))


def has_comments(path: Path, encoding: str | None) -> bool:
    """Tell whether a file is YAML with comments. The scanner skips them, so they lie between its tokens."""
    if local_file(path).suffix not in YAML_SUFFIXES:
        return False
    text = yaml_text(local_file(path).in_encoding(encoding))
    tokens = pairwise(yaml.scan(text, Loader=yaml.SafeLoader))
    return any("#" in text[before.end_mark.index : after.start_mark.index] for before, after in tokens)


def _request(encoding: str | None, tree: bool) -> TableRequest:
    """Ask for the columns of which a catalog needs at least one."""
    return TableRequest((*_REQUEST_COLUMNS, "path") if tree else _REQUEST_COLUMNS, encoding=encoding)


def _folder_entries(folder: Path, tree: bool) -> Entries:
    """Read a folder of `part-` files, as Spark writes a table."""
    parts = [path for path in sorted(folder.iterdir()) if path.name.startswith("part-")]
    if not parts:
        raise InputError(f"The catalog {folder} is a folder. Name the catalog file inside it.")
    return [(f"{part.name}, {where}", entry) for part in parts for where, entry in _file_entries(part, None, tree)]


def _file_entries(path: Path, encoding: str | None, tree: bool) -> Entries:
    file = local_file(path)
    try:
        if path.stat().st_size > MOST_BYTES_AT_ONCE:
            raise InputError(
                f"{path} is over the limit of {MOST_BYTES_AT_ONCE // 10**6} MB for a catalog. Check --labels."
            )
        format_ = format_of(file)
        if format_.is_text and file.suffix not in (".csv", ".tsv"):
            file = file.in_encoding(encoding)
            _warn(file.notices)
            return _typed_entries(file, tree)
        table = open_table(file, _request(encoding, tree), format_)
        _warn(table.notices)
        return _table_entries(table, file)
    except PARSER_ERRORS as error:
        raise InputError(describe_damage(file.name, error)) from error


def _warn(notices: Iterable[str]) -> None:
    for notice in notices:
        log.warning("%s", notice)


def _table_entries(table: Table, name: object) -> Entries:
    names = table.stored_schema.names
    check_label_count(table.rows, name)
    if names and not table.request.find_in(names):
        raise InputError(f"{name} has no 'id' column, only {listing(names)}. Rename one to 'id'.")
    keys = list(map(column_key, names))
    if repeated := [key for key in FIELDS if keys.count(key) > 1]:
        raise InputError(f"{name} gives {repeated[0]!r} twice for one label. Remove one.")
    # Only a file that tars wrote has these columns, and has had its cells guarded against becoming formulas.
    is_guarded = table.is_spreadsheet and ("calibrated_for" in keys or is_groups_sheet(keys))
    entries = []
    for where, cells in table.records():
        fields: dict[str, Any] = {}
        for column, value in cells:
            unique = f"{column} ({len(fields) + 1})" if column in fields else column
            fields[unique] = from_cell(value) if is_guarded and value else value
        is_lone_filler = table.is_spreadsheet and len(cells) == 1 and (is_filler(value or "") or value == column)
        if not is_lone_filler:
            entries.append((where, fields))
    return entries


def _typed_entries(file: TableFile, tree: bool) -> Entries:
    """Read a text, YAML or JSON file, in which a catalog need not be a table."""
    if file.suffix in ("", ".txt"):
        lines = enumerate((line.strip() for line in file.read_text().split("\n")), 1)
        kept = [(f"line {number}", line) for number, line in lines if not (is_filler(line) or _COMMENT.fullmatch(line))]
        return [(where, {"path": line}) for where, line in kept] if tree else kept
    document = read_yaml(file) if file.suffix in YAML_SUFFIXES else read_json_document(file)
    # In a tree, a key such as `name` with a list under it may be a label, so only a tree's own columns count.
    document = rows_of_columns(document, ("parent", "path") if tree else _REQUEST_COLUMNS) or document
    if isinstance(document, dict) and isinstance(document.get("labels"), list | dict) and _is_wrapper(document):
        document = document["labels"]
    if tree and not isinstance(document, str):
        return unnest(document, file)
    if isinstance(document, dict):
        return numbered_entries(_rows_by_id(document) or keyed_entries(document, file))
    if isinstance(document, str):
        raise InputError(f"{file} holds a single value. Write a list of labels, or a mapping from id to name.")
    return numbered_entries(_listed_entries(document or [], file))


def _rows_by_id(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the rows of a table that pandas saved by columns with the ids as its index, or None for any other."""
    names = known_fields(document).get("name")
    if not isinstance(names, dict) or known_fields(names):
        return None
    if not all(isinstance(column, dict) and column.keys() == names.keys() for column in document.values()):
        return None
    return [{"id": id_} | {name: column[id_] for name, column in document.items()} for id_ in names]


def _is_wrapper(document: dict[str, Any]) -> bool:
    """Tell whether the key `labels` holds the catalog. In `labels: {name: ...}` it is the id of a label."""
    return isinstance(document["labels"], list) or not field_names(document["labels"])


def _listed_entries(items: list[Any], file: TableFile) -> Iterator[Any]:
    for item in items:
        is_id_and_name = isinstance(item, dict) and len(item) == 1 and not field_names(item)
        yield from keyed_entries(item, file) if is_id_and_name else [item]


def keyed_entries(mapping: Mapping[Any, Any], source: object) -> Iterator[dict[str, Any]]:
    """Yield the entries of a mapping from id to name or fields. The key is the id, whatever the fields say."""
    check_not_a_tree(mapping, source)
    for id_, value in mapping.items():
        fields = value if isinstance(value, Mapping) else {"name": value}
        yield {"id": id_, **{name: inner for name, inner in fields.items() if column_key(str(name)) != "id"}}
