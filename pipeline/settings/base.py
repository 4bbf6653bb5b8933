"""How settings are declared, merged from a YAML file and arguments, and checked."""

import difflib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainValidator, ValidationError
from pydantic.fields import FieldInfo

from pipeline.storage.copies import local_copy
from pipeline.storage.place import Place
from tars_model.errors import InputError
from tars_model.text_files import is_utf8, read_text


@dataclass(frozen=True)
class Shown:
    """What the command line calls a setting's value, and whether it comes without a flag."""

    metavar: str = ""
    positional: bool = False
    config_only: bool = False


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value


def _as_place(value: Any) -> Place:
    try:
        return Place.of(value)
    except (InputError, TypeError):
        raise ValueError("it must be a path, or an s3:// or gs:// URI") from None


Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]
Folder = Annotated[Place, PlainValidator(_as_place)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())

    @classmethod
    def gather(cls, config: str | os.PathLike[str] | None = None, **given: Any) -> Self:
        """Arguments win over the `config` file; None means not given."""
        stored = {}
        if config is not None:
            with local_copy(Place.of(config)) as path:
                stored = read_config(path)
        given = {name: value for name, value in given.items() if value is not None}
        values = stored | given
        cls._require_utf8(values)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0]) if problem["loc"] else ""
            place = f"{config}: " if name in stored and name not in given else ""
            raise InputError(place + cls._explain(name, problem)) from None

    @classmethod
    def _require_utf8(cls, values: Mapping[str, Any]) -> None:
        """But for the texts to score, where a broken one gets a status."""
        for name in cls.declared().keys() & values.keys() - {"texts"}:
            for value in map(_as_text, values[name] if isinstance(values[name], list) else [values[name]]):
                if isinstance(value, str) and not is_utf8(value):
                    raise InputError(
                        f"{cls._called(name)} cannot be {value!r}: it is not UTF-8. "
                        "Type it again in a UTF-8 locale, or rename the file."
                    )

    @classmethod
    def declared(cls) -> dict[str, FieldInfo]:
        """By the names that users type."""
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    @classmethod
    def shown(cls, name: str) -> Shown:
        return next((mark for mark in cls.declared()[name].metadata if isinstance(mark, Shown)), Shown())

    @classmethod
    def _called(cls, name: str) -> str:
        shown = cls.shown(name)
        return shown.metavar if shown.positional else name if shown.config_only else flag(name)

    @classmethod
    def _explain(cls, name: str, problem: Mapping[str, Any]) -> str:
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if not name:
            return reason
        if name not in cls.declared():
            close = difflib.get_close_matches(name, cls.declared(), 1)
            return f"There is no setting {name!r}. " + (f"Did you mean {close[0]!r}?" if close else "See --help.")
        called = cls._called(name)
        if cls.shown(name).config_only:
            return f"{'.'.join(map(str, problem['loc']))}: {reason}. Correct that entry."
        if problem["type"] == "missing":
            return f"{called} is missing. Give it, or set {name!r} in a --config file."
        if problem["type"] == "string_pattern_mismatch":
            reason = "it holds a character that the registry does not allow"
        return f"{called} cannot be {problem['input']!r}: {reason}."

    def subset(self, kind: type[BaseModel]) -> dict[str, Any]:
        """The values that another kind of settings shares with this one."""
        return {name: getattr(self, name) for name in type(self).model_fields.keys() & kind.model_fields.keys()}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class _TextLoader(yaml.SafeLoader):
    """Leaves values as text for their settings to interpret, so that a label `007` or `no` stays what it is."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [resolver for resolver in resolvers if resolver[0].endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"{repeated[0]!r} is set twice")
        return super().construct_mapping(node, deep)


def read_config(path: Path) -> dict[str, Any]:
    try:
        stored = yaml.load(read_text(path).replace(":\u00a0", ": "), _TextLoader) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from error
    if not isinstance(stored, dict):
        raise InputError(f"{path} is not a mapping. Write one setting a line, as in 'labels: labels.csv'.")
    return setting_names(stored)


def setting_names(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Keys may be spelt like their flags."""
    return {str(key).lstrip("-").replace("-", "_"): value for key, value in values.items() if value is not None}
