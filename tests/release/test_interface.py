"""The commands, flags and Python names that the release's manual shows still work."""

import inspect
from operator import attrgetter

import pytest

import pipeline
import tars
import tars_model
from benchmarks.services import printed_by_tars
from tests.release import interface
from tests.release.archives import SHOWN

# The arguments that can be given by position, in their order, and those that are given by name.
FUNCTIONS = {
    "score": ("inputs labels output", ""),
    "predict": ("texts labels", ""),
    "tag": ("dataset labels", "model layout adapt examples workers progress candidates_column multi_label tree"),
    "report": ("folder output", ""),
    "export": ("folder output", ""),
    "adapt": ("inputs labels output", ""),
    "distill": ("inputs labels output", ""),
    "finetune": ("data labels output", ""),
    "evaluate": ("data labels", ""),
    "calibrate": ("data labels output", ""),
    "promote": ("name version", ""),
    "rollback": ("name", ""),
    "import_flair": ("file output", ""),
    "ray_session": ("", ""),
}
METHODS = {
    "Catalog.load": ("source", "tree"),
    "Classifier.load": ("model", "device dtype threads shortlist max_length"),
    "Classifier.score": ("self texts labels", ""),
    "Classifier.predict": ("self texts labels", "multi_label"),
    "Classifier.encode_catalog": ("self labels", ""),
    "Classifier.stream": ("self texts encoded", ""),
    "Scores.to_pandas": ("self", ""),
}
ONLY_IN_A_SHELL = {"--help", "--json", "--verbose"}


def assert_takes(function, positional, keywords):
    signature = inspect.signature(function)
    by_position = signature.bind_partial(*positional).arguments
    assert by_position == {name: name for name in positional}
    assert set(keywords) <= signature.parameters.keys()


@pytest.mark.parametrize("command", [name for name in SHOWN if name.startswith("tars")])
def test_no_command_or_flag_has_gone(command):
    code, help_text = printed_by_tars(*command.split()[1:], "--help")
    assert code == 0
    assert set(SHOWN[command]) - interface.flags(help_text) == set()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_takes_its_arguments_and_its_commands_flags(name):
    positional, keywords = FUNCTIONS[name]
    flags = set(SHOWN.get(f"tars {name.replace('_', '-')}", ())) - ONLY_IN_A_SHELL
    settings = [flag.removeprefix("--").removeprefix("no-").replace("-", "_") for flag in flags]
    assert getattr(tars, name) is getattr(pipeline, name)
    assert_takes(getattr(tars, name), positional.split(), keywords.split() + settings)


@pytest.mark.parametrize("name", METHODS)
def test_a_method_takes_its_arguments(name):
    positional, keywords = METHODS[name]
    for package in (tars, tars_model):
        assert_takes(attrgetter(name)(package), positional.split(), keywords.split())


def test_bad_input_is_a_tars_error_under_each_packages_name():
    assert issubclass(tars.InputError, tars.TarsError)
    for package in (pipeline, tars_model):
        assert package.InputError is tars.InputError
        assert package.TarsError is tars.TarsError
