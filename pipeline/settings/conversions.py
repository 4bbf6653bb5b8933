"""Defines the types of settings that a caller gives in one form and a command gets in another."""

import codecs
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar

import pyarrow as pa
from pydantic import PlainValidator

from pipeline.storage.path import StoragePath
from tars_model import InputError
from tars_model.catalog.labels import CatalogSource
from tars_model.tables.frames import Frame, is_table
from tars_model.texts import Texts, text_column_of

Given = TypeVar("Given")
Value = TypeVar("Value")
Location = str | os.PathLike[str]
Data = Location | Frame | Mapping[str, Any] | Sequence[Location | Frame | Mapping[str, Any]]


class Converted(Generic[Given, Value]):
    """A setting's two types. Type checkers take an argument's from `__set__`, and an attribute's from `__get__`."""

    if TYPE_CHECKING:

        def __get__(self, settings: object, owner: Any = None) -> Value: ...

        def __set__(self, settings: object, value: Given) -> None: ...


def _text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("it should be text")
    return os.fspath(value)


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def _texts(value: Any) -> list[str]:
    return [_text(item) for item in _items(value)]


def _data(value: Any) -> list[Any]:
    """Return a list of inputs. What is neither a path nor a table is left for a source to accept or refuse."""
    if is_table(value):
        return [value]
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in _items(value)]


def _documents(value: Any) -> list[Any]:
    if is_table(value):
        value = text_column_of(value)
    return value.to_pylist() if isinstance(value, pa.Array | pa.ChunkedArray) else _items(value)


def _path(value: Any) -> StoragePath:
    try:
        return StoragePath.of(value)
    except (InputError, TypeError):
        raise ValueError("it must be a path, or an s3:// or gs:// URI") from None


def _encoding(value: Any) -> str:
    try:
        "".encode(value)
        return codecs.lookup(value).name
    except (LookupError, TypeError):
        raise ValueError("it is not the name of an encoding, such as cp1251 or shift_jis") from None


Text = Annotated[Converted[Location, str], PlainValidator(_text)]
OptionalText = Annotated[Converted[Location | None, str | None], PlainValidator(_text)]
Names = Annotated[Converted[str | Sequence[str], list[str]], PlainValidator(_texts)]
Tables = Annotated[Converted[Data, list[Any]], PlainValidator(_data)]
Documents = Annotated[Converted[Texts, list[Any]], PlainValidator(_documents)]
Labels = Annotated[Converted[CatalogSource, Any], PlainValidator(lambda value: value)]
AnyPath = Annotated[Converted[Location, StoragePath], PlainValidator(_path)]
OptionalPath = Annotated[Converted[Location | None, StoragePath | None], PlainValidator(_path)]
EncodingName = Annotated[Converted[str | None, str | None], PlainValidator(_encoding)]
