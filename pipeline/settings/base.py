"""Declares settings, merges them from a YAML file and arguments, and explains those that are wrong."""

import difflib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, dataclass_transform

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from pipeline.messages import flag
from pipeline.settings.conversions import OptionalText
from pipeline.storage.copies import local_copy
from pipeline.storage.errors import reading_from
from pipeline.storage.path import StoragePath
from tars_model import InputError
from tars_model.catalog.files import local_file
from tars_model.tables.documents import read_yaml
from tars_model.tables.text_files import is_utf8

# The default of a setting that must be given, as a flag or in the config file.
REQUIRED: Any = ...


@dataclass(frozen=True)
class OnCommandLine:
    """The way in which the command line shows a setting."""

    value_name: str = ""
    is_argument: bool = False
    config_only: bool = False


def setting(
    value_name: str = "",
    *,
    default: Any,
    kw_only: bool = True,
    alias: str | None = None,
    is_argument: bool = False,
    config_only: bool = False,
    **limits: Any,
) -> Any:
    """Declare a setting. The string below the declaration is its help.

    `kw_only=False` makes it positional in Python, and `is_argument` does so in a shell.
    """
    field = Field(default, kw_only=kw_only, alias=alias, **limits)
    field.metadata.append(OnCommandLine(value_name, is_argument, config_only))
    return field


@dataclass_transform(kw_only_default=True, field_specifiers=(setting,))
class BaseSettings(BaseModel):
    """A frozen group of settings, which refuses any that it does not declare."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        protected_namespaces=(),
        use_attribute_docstrings=True,
        defer_build=True,
    )


class Settings(BaseSettings):
    """The settings of one command. Positional ones are in the order of their first declaration, bases first."""

    config: OptionalText = setting("FILE", default=None)
    """A YAML file of these settings. Those that are given here win."""

    @classmethod
    def gather(cls, **given: Any) -> Self:
        """Merge the given settings over those of the config file, and check them. None means not given."""
        given = {name: value for name, value in given.items() if value is not None}
        config = given.pop("config", None)
        stored = {} if config is None else read_config(StoragePath.of(config))
        values = stored | given
        cls._require_utf8(values)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0]) if problem["loc"] else ""
            where = f"{config}: " if name in stored and name not in given else ""
            raise InputError(where + cls._explain(name, problem)) from None

    def refuse_ignored(self, *names: str, because: str) -> None:
        """Refuse settings that this run would ignore, unless they only restate their defaults.

        Call it from a validator, or from a command once it knows. `because` gives the cause and the remedy, as in
        "there is no review file. Add --review".
        """
        for name in names:
            if getattr(self, name) != self.declared()[name].default:
                raise InputError(f"{self._called(name)} would be ignored, because {because}, or leave it out.")

    @classmethod
    def _require_utf8(cls, values: Mapping[str, Any]) -> None:
        """Refuse a setting that is not UTF-8. The texts to score are exempt, since a broken one gets a status."""
        for name in cls.declared().keys() & values.keys() - {"texts", "dataset"}:
            for value in values[name] if isinstance(values[name], list) else [values[name]]:
                if isinstance(value, str | os.PathLike) and not is_utf8(text := os.fspath(value)):
                    raise InputError(
                        f"{cls._called(name)} cannot be {text!r}: it is not UTF-8. "
                        "Type it again in a UTF-8 locale, or rename the file."
                    )

    @classmethod
    def declared(cls) -> dict[str, FieldInfo]:
        """Return the fields by the names that users type."""
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    @classmethod
    def on_command_line(cls, name: str) -> OnCommandLine:
        """Return the way in which the command line shows a setting."""
        marks = (mark for mark in cls.declared()[name].metadata if isinstance(mark, OnCommandLine))
        return next(marks, OnCommandLine())

    @classmethod
    def _called(cls, name: str) -> str:
        """Return a setting's name as messages show it."""
        shown = cls.on_command_line(name)
        if shown.is_argument:
            return shown.value_name
        return name if shown.config_only else flag(name)

    @classmethod
    def _explain(cls, name: str, problem: Mapping[str, Any]) -> str:
        """Put one of pydantic's errors into the user's words."""
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if not name or isinstance(problem.get("ctx", {}).get("error"), InputError):
            return reason
        if name not in cls.declared():
            close = difflib.get_close_matches(name, cls.declared(), 1)
            return f"There is no setting {name!r}. " + (f"Did you mean {close[0]!r}?" if close else "See --help.")
        called = cls._called(name)
        if cls.on_command_line(name).config_only:
            return f"{'.'.join(map(str, problem['loc']))}: {reason}. Correct that entry."
        if problem["type"] in ("missing", "too_short"):
            return f"{called} is missing. Give it, or set {name!r} in a --config file."
        if problem["type"] == "string_pattern_mismatch":
            reason = "it holds a character that the registry does not allow"
        return f"{called} cannot be {problem['input']!r}: {reason}."


def read_config(file: StoragePath) -> dict[str, Any]:
    """Read a YAML file of settings. Values stay text, for their settings to interpret."""
    with local_copy(file) as path, reading_from(path):
        stored = read_yaml(local_file(path).in_encoding(None)) or {}
    if not isinstance(stored, dict) or "config" in stored:
        raise InputError(f"{file} is not a mapping of settings. Write one a line, as in 'labels: labels.csv'.")
    return setting_names(stored)


def setting_names(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the values under their settings' names, since keys may be spelt like flags. Nulls are left out."""
    return {str(key).lstrip("-").replace("-", "_"): value for key, value in values.items() if value is not None}
