"""One declaration of a setting reaches `help`, editors and type checkers."""

import inspect
import pydoc
import re

import pytest
from mypy import api as mypy

import pipeline
import tars_model
from tests.services import CHECKOUT

COMMANDS = [name for name in pipeline.__all__ if name.islower() and name != "ray_session"]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_each_argument_with_its_type_and_description(name):
    command = getattr(pipeline, name)
    shown = pydoc.plain(pydoc.render_doc(command))
    parameters = inspect.signature(command).parameters.values()
    assert len(parameters) > 1
    for parameter in parameters:
        assert parameter.kind != parameter.VAR_KEYWORD
        assert parameter.annotation is not parameter.empty
        assert re.search(rf"^ +{parameter.name}: (?!None$)\S", shown, re.MULTILINE), parameter.name


@pytest.mark.parametrize("package", [pipeline, tars_model])
def test_public_classes_and_methods_have_docstrings(package):
    offered = {name: getattr(package, name) for name in package.__all__}
    members = {
        f"{name}.{member}": getattr(owner, member)
        for name, owner in offered.items()
        if inspect.isclass(owner)
        for member, value in vars(owner).items()
        if not member.startswith("_") and (inspect.isroutine(value) or isinstance(value, property))
    }
    ours = {name: value for name, value in offered.items() if inspect.isclass(value) or inspect.isfunction(value)}
    # A dataclass with none has its signature in place of one.
    undocumented = [
        name for name, value in (ours | members).items() if (value.__doc__ or f"{name}(").startswith(f"{name}(")
    ]
    assert undocumented == []


PROGRAM = """
from pathlib import Path
import pipeline
import tars
tars.Catalog.load("labels.csv").ids
tars.Catalog.load("labels.csv").idz  # wrong
tars.score("a.csv", labels="x,y", output="out", limit=5)
tars.score("a.csv", labels="x,y", output="out", limit="five")  # wrong
pipeline.score(["a.csv", Path("b.csv")], ["x", "y"], Path("out"), keep="day", limit=5, on_change="rescore")
pipeline.finetune("train.csv", labels="labels.csv", output="model", epochs=2).output
pipeline.score("a.csv", labels="x,y", output="out", limit="five")  # wrong
pipeline.score("a.csv", labels="x,y", output="out", on_change="ignore")  # wrong
pipeline.score("a.csv", labels="x,y", output="out", treshold=0.5)  # wrong
pipeline.evaluate("test.csv", labels="x,y").acuracy  # wrong
"""


@pytest.mark.slow
def test_mypy_accepts_right_calls_and_refuses_wrong_ones(monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent", "--no-implicit-reexport"]
    printed, _, _ = mypy.run([*options, "-c", PROGRAM])
    refused = [int(line) for line in re.findall(r"^<string>:(\d+): error", printed, re.MULTILINE)]
    assert refused == [number for number, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")]
