"""Turns a settings class into Typer parameters, and sorts them into the groups of a command's help.

Values stay text here, and the settings class checks them.
"""

from inspect import Parameter
from typing import Any, Literal, get_args, get_origin

import typer
from typer.core import TyperArgument, TyperCommand, TyperOption

from pipeline.messages import flag
from pipeline.settings.base import Settings
from pipeline.settings.conversions import Converted

# The settings under each heading, in the order of the help. Any that is not named here comes last.
HELP_GROUPS = {
    "Everyday options": (
        "labels output groups data model teacher adapt text_column keep multi_label target_precision alias register "
        "review tokenizer dry_run"
    ),
    "Reading the input": "id_column label_column none_label keep_all limit encoding raw_text long_text max_length",
    "Choosing labels": (
        "threshold force_label template tree shortlist shortlist_model candidates_column text_prompt label_prompt"
    ),
    "Learning from the corpus": "examples relearn student encoder sample teacher_sample static_sample rely_on",
    "Training": "architecture shots validation epochs batch_size learning_rate negatives layers patience seed",
    "Measuring and comparing": "checked by report against require_target metric margin floor compare_origin",
    "The review file": "pick review_rows inputs",
    "What is written": "title layout top_k overwrite track attach_report",
    "Later runs": "on_change prune keep_missing reuse vectors storage checkpoint_steps",
    "Speed and hardware": "workers runner device dtype",
    "Faults": "skip_bad_files max_failures max_wait",
}


class GroupedCommand(TyperCommand):
    """A command whose help shows its options under the headings of HELP_GROUPS."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write each heading under which the command has any options."""
        parameters = self.get_params(ctx)
        options = {str(each.name): each.get_help_record(ctx) for each in parameters if isinstance(each, TyperOption)}
        sections: dict[str, list[Any]] = {}
        sections["Arguments"] = [(each.metavar, each.help) for each in parameters if isinstance(each, TyperArgument)]
        for heading, names in HELP_GROUPS.items():
            sections[heading] = [options.pop(name) for name in names.split() if name in options]
        sections["Other options"] = list(options.values())
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


def parameters_of(settings: type[Settings]) -> list[Parameter]:
    """Return a parameter for each setting that the command line has, and for --json and --verbose."""
    names = [name for name in settings.declared() if not settings.on_command_line(name).config_only]
    return [
        *(_parameter(settings, name) for name in names),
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
