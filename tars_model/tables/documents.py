"""Reads YAML and JSON that people write into dicts and lists of text, so that `007`, `no` and `1.10` stay as typed."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from tars_model.errors import InputError
from tars_model.tables.base import TableRequest
from tars_model.tables.text_files import TableFile, is_filler

YAML_SUFFIXES = (".yaml", ".yml")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
JSON_SUFFIXES = (*JSON_LINES_SUFFIXES, ".json")
MOST_DEPTH = 50
MOST_ITEMS = 500_000
# With every alias written out.
MOST_VALUES = 6_000_000
_YAML_NULLS = ("", "~", "null", "Null", "NULL")


def read_json_document(file: TableFile) -> Any:
    """Return the value in a JSON file, or the list of those in a JSON Lines file."""

    def parse(text: str, first_line: int) -> Any:
        try:
            return json.loads(
                text, parse_int=str, parse_float=str, object_pairs_hook=lambda pairs: _mapping(pairs, file)
            )
        except json.JSONDecodeError as error:
            if error.msg == "Extra data" and error.lineno > 1:
                return parse_lines(text)
            line = first_line + error.lineno - 1
            near = text[max(0, error.pos - 10) : error.pos + 20]
            raise InputError(f"{file}, line {line}: not valid JSON ({error.msg}, near {near!r}). Correct it.") from None
        except RecursionError:
            raise _over_limit(file, f"{MOST_DEPTH} levels of nesting") from None

    def parse_lines(text: str) -> list[Any]:
        return [parse(line, number) for number, line in enumerate(text.split("\n"), 1) if not is_filler(line.strip())]

    text = file.read_text()
    return parse_lines(text) if file.suffix in JSON_LINES_SUFFIXES or not text.strip() else parse(text, 1)


def rows_of_columns(document: Any, key_columns: Sequence[str]) -> list[dict[str, Any]] | None:
    """Return the rows of a table that was saved by columns, as pandas does by default, or None for any other value."""
    if not isinstance(document, dict) or not TableRequest(tuple(key_columns)).find_in(list(document)):
        return None
    columns = {
        name: {str(number): value for number, value in enumerate(column)} if isinstance(column, list) else column
        for name, column in document.items()
    }
    first = next(iter(columns.values()))
    if not all(isinstance(column, dict) and column.keys() == first.keys() for column in columns.values()):
        return None
    if not first or not all(map(str.isdigit, first)):
        return None
    return [{name: column[row] for name, column in columns.items()} for row in first]


def read_yaml(file: TableFile) -> Any:
    """Return the value in a YAML file, or None if it is empty."""
    try:
        return _YamlBuilder(file).document()
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        line = "".join(yaml_text(file).split("\n")[number : number + 1])[:60]
        cause = f"line {number + 1}, {line!r}: {error.problem}"
        raise InputError(f"{file} is not valid YAML: {cause}. Correct it, and indent with spaces.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from error


def yaml_text(file: TableFile) -> str:
    """Return a YAML file's text, without the no-break space that a word processor may put after a colon."""
    return file.read_text().replace(":\u00a0", ": ")


class _YamlBuilder:
    """Builds values from the parser's events. PyYAML's loaders have no limits, and crash on deep nesting."""

    def __init__(self, file: TableFile) -> None:
        self.file = file
        self.parser = yaml.CSafeLoader(yaml_text(file))
        self.values = 0
        # Each anchor's value, and how many values it holds.
        self.anchors: dict[str | None, tuple[Any, int]] = {}

    def document(self) -> Any:
        """Return the file's one document, or None."""
        documents = []
        while (event := self.parser.get_event()) is not None:
            if isinstance(event, yaml.DocumentStartEvent):
                documents.append(self._value(0, may_be_null=True))
        if len(documents) > 1:
            raise yaml.YAMLError("it holds several documents")
        return documents[0] if documents else None

    def _value(self, depth: int, may_be_null: bool = False) -> Any:
        event: Any = self.parser.get_event()
        values_before = self.values
        self.values += 1
        if isinstance(event, yaml.ScalarEvent):
            is_null = may_be_null and event.implicit[0] and event.value in _YAML_NULLS
            value: Any = None if is_null else event.value
        elif isinstance(event, yaml.AliasEvent):
            value = self._alias(event.anchor)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(depth + 1) for _ in self._items(depth)]
        else:
            value = _mapping([self._pair(depth + 1) for _ in self._items(depth)], self.file)
            merged = value.pop("<<", [])
            for other in merged if isinstance(merged, list) else [merged]:
                value = other | value if isinstance(other, dict) else value
        if self.values > MOST_VALUES:
            raise _over_limit(self.file, f"{MOST_VALUES:,} values, with its aliases written out")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self.anchors[event.anchor] = (value, self.values - values_before)
        return value

    def _pair(self, depth: int) -> tuple[str, Any]:
        key = str(self._value(depth))
        return key, self._value(depth, may_be_null=key != "id")

    def _alias(self, anchor: str | None) -> Any:
        if anchor not in self.anchors:
            raise yaml.YAMLError(f"the alias *{anchor} is not defined before it is used")
        value, size = self.anchors[anchor]
        self.values += size
        return value

    def _items(self, depth: int) -> Iterable[None]:
        """Yield once for each item of the list or mapping that has just begun."""
        if depth > MOST_DEPTH:
            raise _over_limit(self.file, f"{MOST_DEPTH} levels of nesting")
        for _ in range(MOST_ITEMS + 1):
            if self.parser.check_event(yaml.SequenceEndEvent, yaml.MappingEndEvent):
                self.parser.get_event()
                return
            yield
        raise _over_limit(self.file, f"{MOST_ITEMS:,} entries")


def _mapping(pairs: Iterable[tuple[str, Any]], file: TableFile) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise InputError(f"{file}: {key!r} is set twice, as a duplicate id or key. Remove or rename one.")
        mapping[key] = value
    return mapping


def _over_limit(file: TableFile, limit: str) -> InputError:
    return InputError(f"{file} is over the limit of {limit}. Check that it is the right file, or split it up.")
