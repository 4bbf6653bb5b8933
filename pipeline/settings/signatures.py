"""Makes each command a function whose arguments are its settings, for `help`, editors and type checkers alike."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar, get_args, get_origin

from pydantic.fields import FieldInfo

from pipeline.results import Result, collected_warnings
from pipeline.settings.base import Settings
from pipeline.settings.conversions import Converted
from pipeline.storage.errors import explaining_store_errors

Arguments = ParamSpec("Arguments")
Chosen = TypeVar("Chosen", bound=Settings)
Returned = TypeVar("Returned")


def takes(
    settings: Callable[Arguments, Chosen],
) -> Callable[[Callable[[Chosen], Returned]], Callable[Arguments, Returned]]:
    """Return a decorator that turns a function of a settings object into a function of the settings themselves."""
    settings_class: Any = settings
    fields = settings_class.declared()
    parameters = sorted((_parameter(name, field) for name, field in fields.items()), key=lambda each: each.kind)
    positional = inspect.Signature([each for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD])

    def decorate(run: Callable[[Chosen], Returned]) -> Callable[Arguments, Returned]:
        @functools.wraps(run)
        def command(*arguments: Any, **keywords: Any) -> Any:
            with collected_warnings() as warnings, explaining_store_errors():
                result = run(settings_class.gather(**positional.bind(*arguments).arguments, **keywords))
            return replace(result, warnings=warnings) if isinstance(result, Result) else result

        described = "".join(f"\n    {each.name}: {fields[each.name].description}" for each in parameters)
        command.__doc__ = f"{inspect.getdoc(run)}\n\nArgs:{described}"
        command.__signature__ = inspect.signature(run).replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        del command.__wrapped__
        return command

    return decorate


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if field.kw_only is False else inspect.Parameter.KEYWORD_ONLY
    given_type = get_args(field.annotation)[0] if get_origin(field.annotation) is Converted else field.annotation
    return inspect.Parameter(name, kind, default=None if field.is_required() else field.default, annotation=given_type)
