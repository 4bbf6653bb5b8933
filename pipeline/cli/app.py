"""Builds the `tars` commands, and turns their errors into messages and exit codes."""

import json
import logging
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from importlib.metadata import version
from inspect import Signature
from typing import Annotated, Any

import typer

import pipeline
from pipeline.cli import summaries
from pipeline.cli.options import GroupedCommand, parameters_of
from pipeline.cli.terminal import show_log
from pipeline.results import collected_warnings
from pipeline.settings.base import Settings
from pipeline.settings.discovery import DiscoverSettings
from pipeline.settings.evaluation import CalibrateSettings, EvaluateSettings, PromoteSettings, RollbackSettings
from pipeline.settings.reports import ExportSettings, ReportSettings
from pipeline.settings.scoring import PredictSettings, ScoreSettings
from pipeline.settings.training import AdaptSettings, DistillSettings, FinetuneSettings, ImportFlairSettings
from tars_model.errors import TarsError, first_line

INTERRUPTED = 130
log = logging.getLogger("tars")
app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("tars-pipeline"))
        raise typer.Exit


@app.callback()
def _tars(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Tag documents with labels that you name today and change tomorrow."""


def _add(function: Callable[..., Any], settings: type[Settings], show: Callable[[Any], None]) -> None:
    """Add the command that calls `function`, and prints its result with `show`."""

    def command(as_json: bool, verbose: bool, **given: Any) -> None:
        show_log(verbose)
        try:
            # Whatever a library prints, standard output holds the result alone.
            with redirect_stdout(sys.stderr), collected_warnings() as warnings:
                result = function(**{name: value for name, value in given.items() if value not in (None, [])})
        except KeyboardInterrupt:
            _fail("Stopped. Finished work is kept: run the same command to carry on.", INTERRUPTED, as_json, warnings)
        except TarsError as error:
            _fail(str(error), error.exit_code, as_json, warnings)
        except Exception as error:
            _fail(f"{type(error).__name__}: {first_line(error)} (--verbose shows where).", 1, as_json, warnings)
        if as_json:
            print(json.dumps(asdict(result)))
        else:
            show(result)
        raise typer.Exit(getattr(result, "exit_code", 0))

    command.__signature__ = Signature(parameters_of(settings))  # type: ignore[attr-defined]
    command.__annotations__ = {}
    summary = str(function.__doc__).partition("\n")[0]
    app.command(function.__name__.replace("_", "-"), help=summary, cls=GroupedCommand)(command)


def _fail(message: str, code: int, as_json: bool, warnings: list[str]) -> None:
    level = logging.INFO if code == INTERRUPTED else logging.ERROR
    log.log(level, "%s", message, exc_info=log.isEnabledFor(logging.DEBUG))
    if as_json:
        print(json.dumps({"error": message, "exit_code": code, "warnings": warnings}))
    raise typer.Exit(code)


_add(pipeline.score, ScoreSettings, summaries.show_scoring)
_add(pipeline.discover, DiscoverSettings, summaries.show_discovery)
_add(pipeline.predict, PredictSettings, summaries.show_predictions)
_add(pipeline.report, ReportSettings, summaries.show_report)
_add(pipeline.export, ExportSettings, summaries.show_export)
_add(pipeline.adapt, AdaptSettings, summaries.show_adaptation)
_add(pipeline.finetune, FinetuneSettings, summaries.show_training)
_add(pipeline.distill, DistillSettings, summaries.show_distillation)
_add(pipeline.evaluate, EvaluateSettings, summaries.show_evaluation)
_add(pipeline.calibrate, CalibrateSettings, summaries.show_calibration)
_add(pipeline.promote, PromoteSettings, summaries.show_promotion)
_add(pipeline.rollback, RollbackSettings, summaries.show_rollback)
_add(pipeline.import_flair, ImportFlairSettings, summaries.show_import)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `tars` command, and exit with its code."""
    # A scheduler's SIGTERM stops a run as cleanly as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # cron's locale may be ASCII
    app(arguments, prog_name="tars")
