"""Catalog files of each format, read into entries that know their place in the file. Every value stays text."""

import json
import os
import re
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
import yaml

from tars_model.errors import InputError, first_line, listing
from tars_model.spreadsheets import from_cell
from tars_model.text_files import detect_encoding, find_csv_layout, first_text_line, header_key, is_filler, read_text

FIELDS = ("id", "name", "threshold", "task", "calibrated_for")
MOST_FILE_BYTES = 100_000_000
_ID_COLUMNS = ("id", "label", "label_id")
_FILE_LIKE = re.compile(
    r"^([a-z][a-z0-9+]*://|~?[/\\]|\.\.?[/\\]|[a-z]:[/\\])|\.(csv|tsv|ya?ml|jsonl?|txt|parquet|pq|xlsx?|ods|gz)$",
    re.IGNORECASE,
)

Entries = list[tuple[str, Any]]


class _Pairs(list[tuple[str, Any]]):
    """A mapping that keeps repeated keys, so that they can be reported."""


def read_entries(source: str | os.PathLike[str]) -> tuple[Entries, str]:
    """The entries of a file or a comma-separated list, and what to call it in messages."""
    text = os.fspath(source)
    path = Path(os.path.expanduser(text.removeprefix("file://")))
    if os.path.isfile(path):
        read = _READERS.get(path.suffix.lower())
        if read is None:
            raise InputError(f"{path} is not a kind of catalog file. Save it as CSV, YAML, JSON, text or Parquet.")
        if path.stat().st_size > MOST_FILE_BYTES:
            raise InputError(
                f"{path} is over the limit of {MOST_FILE_BYTES // 10**6} MB for a catalog. Check --labels."
            )
        return read(path), str(path)
    if text and os.path.isdir(path) and (os.sep in text or not isinstance(source, str)):
        raise InputError(f"The catalog {text} is a folder. Name the catalog file inside it.")
    lone_path = "," not in text and os.sep in text and not re.search(r"\s", text)
    if not isinstance(source, str) or lone_path or _FILE_LIKE.search(text.strip()):
        raise InputError(
            f"The catalog file {text} does not exist. Check the path; if these are labels, end the list with a comma."
        )
    ids = [id_.strip() for id_ in text.split(",") if id_.strip()]
    return [(f"entry {number}", id_) for number, id_ in enumerate(ids, 1)], "The label list"


class _Fields(dict[str, Any]):
    """An entry by the names that tars knows, which remembers the names as they were written."""

    written: dict[str, Any]


def written_fields(source: str | os.PathLike[str]) -> dict[str, dict[str, Any]]:
    """For each id, the fields of its entry in the user's spelling and order."""
    return {
        str(entry.get("id", entry.get("name"))): _plain(entry.written)
        for _, entry in read_entries(source)[0]
        if isinstance(entry, _Fields)
    }


def field_names(written: Iterable[str]) -> dict[str, str]:
    """For each of FIELDS that some of these names stand for, that name."""
    names = {header_key(name): name for name in written}
    found = {key: names[key] for key in FIELDS if key in names}
    if id_column := next((key for key in _ID_COLUMNS if key in names), None):
        found["id"] = names[id_column]
    if id_column == "id" and "label" in names:
        found.setdefault("name", names["label"])
    return found


def has_comments(path: Path) -> bool:
    """Whether a YAML file has any. The scanner skips them, so they lie between its tokens."""
    if _READERS.get(path.suffix.lower()) is not _read_yaml:
        return False
    text = _yaml_text(path)
    tokens = pairwise(yaml.scan(text, Loader=yaml.SafeLoader))
    return any("#" in text[before.end_mark.index : after.start_mark.index] for before, after in tokens)


def _plain(value: Any) -> Any:
    if isinstance(value, _Pairs | dict):
        return {key: _plain(inner) for key, inner in dict(value).items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return value if isinstance(value, str | int | float | None) else str(value)


def _fields(pairs: list[tuple[str, Any]], path: Path) -> _Fields:
    written: dict[str, Any] = {}
    seen = set()
    for name, value in pairs:
        if header_key(name) in seen and header_key(name) in FIELDS:
            raise InputError(f"{path} gives {name!r} twice for one label. Remove one.")
        seen.add(header_key(name))
        written[f"{name} ({len(written) + 1})" if name in written else name] = value
    fields = _Fields({key: written[name] for key, name in field_names(written).items()})
    fields.written = written
    return fields


def _read_csv(path: Path) -> Entries:
    layout = find_csv_layout(path, [*_ID_COLUMNS, "name"], detect_encoding(path))
    if layout is None:
        if not (line := first_text_line(path)):
            return []
        raise InputError(
            f"{path} has no 'id' column; it starts with {line!r}. Add a header row such as 'id,name', "
            "or save a plain list of labels as .txt."
        )
    rows = layout.rows()
    if "calibrated_for" in map(header_key, layout.header):  # so tars wrote it
        rows = ((line, list(map(from_cell, row))) for line, row in rows)
    return [(f"line {line}", _fields(list(zip(layout.header, row, strict=True)), path)) for line, row in rows]


def _read_lines(path: Path) -> Entries:
    lines = (line.strip() for line in read_text(path).split("\n"))
    return [(f"line {number}", line) for number, line in enumerate(lines, 1) if not is_filler(line)]


def _read_parquet(path: Path) -> Entries:
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(path).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({first_line(error)}). Write it again.") from error
    if not {*_ID_COLUMNS, "name"} & {header_key(name) for name in table.column_names}:
        raise InputError(f"{path} has no 'id' column, only {listing(table.column_names)}. Rename one to 'id'.")
    return [(f"row {number}", _fields(list(row.items()), path)) for number, row in enumerate(table.to_pylist(), 1)]


def _read_json(path: Path) -> Entries:
    try:
        tree = json.loads(read_text(path).strip() or "[]", parse_int=str, parse_float=str, object_pairs_hook=_Pairs)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Correct it.") from error
    return _tree_entries(tree, path)


def _yaml_text(path: Path) -> str:
    return read_text(path).replace(":\u00a0", ": ")


def _read_yaml(path: Path) -> Entries:
    try:
        node = yaml.compose(_yaml_text(path), Loader=yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from error
    return _tree_entries(_as_written(node), path) if node else []


def _as_written(node: yaml.Node, is_id: bool = True) -> Any:
    """YAML would read the ids `007`, `no` and `null` as a number, a truth value and nothing."""
    if isinstance(node, yaml.MappingNode):
        return _Pairs((str(key.value), _as_written(value, key.value == "id")) for key, value in node.value)
    if isinstance(node, yaml.SequenceNode):
        return [_as_written(item) for item in node.value]
    return None if node.tag.endswith(":null") and not is_id else node.value


def _tree_entries(tree: Any, path: Path) -> Entries:
    if isinstance(tree, _Pairs) and isinstance(inner := dict(tree).get("labels"), list):
        tree = inner
    if not isinstance(tree, list):
        raise InputError(f"{path} holds a single value. Write a list of labels, or a mapping from id to name.")

    def keyed(id_: str, value: Any) -> dict[str, Any]:
        fields = _fields(value if isinstance(value, _Pairs) else [("name", value)], path)
        fields["id"] = id_
        # The key is the id, whatever else the entry says.
        others = {name: inner for name, inner in fields.written.items() if header_key(name) != "id"}
        fields.written = {"id": id_, **others}
        return fields

    def listed(item: Any) -> Any:
        if not isinstance(item, _Pairs):
            return item
        is_id_and_name = len(item) == 1 and header_key(item[0][0]) not in (*_ID_COLUMNS, *FIELDS)
        return keyed(*item[0]) if is_id_and_name else _fields(item, path)

    entries = [keyed(*pair) for pair in tree] if isinstance(tree, _Pairs) else [listed(item) for item in tree]
    return [(f"entry {number}", entry) for number, entry in enumerate(entries, 1)]


_READERS: dict[str, Callable[[Path], Entries]] = {
    ".csv": _read_csv,
    ".tsv": _read_csv,
    ".json": _read_json,
    ".yaml": _read_yaml,
    ".yml": _read_yaml,
    ".txt": _read_lines,
    "": _read_lines,
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
}
