"""Turns a settings class into Typer parameters. Values stay text here, and the settings class checks them."""

from inspect import Parameter
from typing import Any, Literal, get_args, get_origin

import typer

from pipeline.messages import flag
from pipeline.settings.base import Settings
from pipeline.settings.conversions import Converted

_FIRST = ("labels", "output", "data", "model", "teacher", "student")


def parameters_of(settings: type[Settings]) -> list[Parameter]:
    declared = settings.declared()
    names = dict.fromkeys([*(name for name in _FIRST if name in declared), *declared])
    return [
        *(_parameter(settings, name) for name in names if not settings.on_command_line(name).config_only),
        _keyword("as_json", bool, typer.Option(False, "--json", help="Print one JSON object and nothing else.")),
        _keyword("verbose", bool, typer.Option(False, "--verbose", help="Show libraries' messages and tracebacks.")),
    ]


def _parameter(settings: type[Settings], name: str) -> Parameter:
    field = settings.declared()[name]
    shown = settings.on_command_line(name)
    is_list = get_origin(field.annotation) is Converted and get_origin(get_args(field.annotation)[1]) is list
    kind: Any = list[str] if is_list else str
    text = field.description
    if shown.is_argument:
        return _keyword(name, kind, typer.Argument(None, metavar=shown.value_name, help=text, show_default=False))
    if field.annotation is bool:
        return _keyword(name, bool, typer.Option(None, f"{flag(name)}/{flag(f'no_{name}')}", help=text))
    if field.is_required():
        text = f"{text} Required."
    elif field.default not in (None, []):
        text = f"{text} Default: {', '.join(field.default) if isinstance(field.default, list) else field.default}."
    metavar = "|".join(get_args(field.annotation)) if get_origin(field.annotation) is Literal else shown.value_name
    return _keyword(name, kind, typer.Option(None, flag(name), metavar=metavar, help=text, show_default=False))


def _keyword(name: str, kind: Any, default: Any) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind | None)
