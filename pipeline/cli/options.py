"""Turns a settings class into Typer parameters. Values stay text here, and the settings class checks them."""

from inspect import Parameter
from typing import Any, Literal, get_args, get_origin

import typer

from pipeline.settings.base import Settings, flag

_FIRST = ("labels", "output", "data", "model", "teacher", "student")


def parameters_of(settings: type[Settings]) -> list[Parameter]:
    names = sorted(settings.declared(), key=lambda name: _FIRST.index(name) if name in _FIRST else len(_FIRST))
    return [
        *(_parameter(settings, name) for name in names if not settings.shown(name).config_only),
        _keyword("config", str, typer.Option(None, metavar="FILE", help="A YAML file of these settings; flags win.")),
        _keyword("as_json", bool, typer.Option(False, "--json", help="Print one JSON object and nothing else.")),
        _keyword("verbose", bool, typer.Option(False, "--verbose", help="Show libraries' messages and tracebacks.")),
    ]


def _parameter(settings: type[Settings], name: str) -> Parameter:
    field, shown = settings.declared()[name], settings.shown(name)
    kind: Any = list[str] if get_origin(field.annotation) is list else str
    text = field.description
    if shown.positional:
        return _keyword(name, kind, typer.Argument(None, metavar=shown.metavar, help=text, show_default=False))
    if field.annotation is bool:
        return _keyword(name, bool, typer.Option(None, f"{flag(name)}/{flag(f'no_{name}')}", help=text))
    if field.is_required():
        text = f"{text} Required."
    elif field.default not in (None, []):
        text = f"{text} Default: {', '.join(field.default) if isinstance(field.default, list) else field.default}."
    metavar = "|".join(get_args(field.annotation)) if get_origin(field.annotation) is Literal else shown.metavar
    return _keyword(name, kind, typer.Option(None, flag(name), metavar=metavar, help=text, show_default=False))


def _keyword(name: str, kind: Any, default: Any) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind | None)
