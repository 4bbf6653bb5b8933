"""What programs can see of this package, as sets of names. The release's are in `interface.json`."""

import dataclasses
import inspect
import re

# Manifests and MLflow record absolute paths, so the stored files were made in a folder of no one's.
ORIGIN = "/tmp/tars-release"
TRAINING = "train.csv --labels labels.csv --epochs 50 --workers 1"
TEACHING = "corpus --labels labels.csv --teacher pair --sample 60 --workers 1"
MEASURING = "test.csv --labels labels.csv --model dual"
# In this order, they make the stored files. Run again on those, they train and score nothing.
COMMANDS = {
    "finetune": f"finetune {TRAINING} --model encoder --output pair --register topics",
    "finetune dual": f"finetune {TRAINING} --model encoder --architecture dual --output dual --register topics",
    "distill": f"distill {TEACHING} --student static --encoder dual --output static",
    "import-flair": "import-flair flair.pt --output flair",
    "score": "score corpus --labels labels.csv --model pair --output finished --keep label --no-track",
    "score --dry-run": "score corpus --labels labels.csv --model dual --output nothing --dry-run",
    "predict": "predict goal --labels labels.csv --model pair",
    "evaluate": f"evaluate {MEASURING}",
    "calibrate": f"calibrate {MEASURING} --output calibrated.csv",
    "report": "report finished --against finished --inputs corpus --review review.csv --review-rows 12",
    "promote first": "promote topics 1 --data test.csv --labels labels.csv --margin -1 --no-attach-report",
    "promote": "promote topics 2 --data test.csv --labels labels.csv --margin -1 --no-attach-report",
    "rollback": "rollback topics",
    "an error": "predict goal --labels missing.csv",
}
UNFINISHED = "score corpus --labels labels.csv --model pair --output unfinished --workers 1 --no-track"


def flags(help_text):
    return set(re.findall(r"--[a-z][\w-]*", help_text.partition("Options:")[2]))


def commands(help_text):
    return set(re.findall(r"^  (\S+)", help_text.partition("Commands:")[2], re.MULTILINE))


def json_keys(value, prefix=""):
    if isinstance(value, list):
        return {key for item in value for key in json_keys(item, prefix)}
    if not isinstance(value, dict):
        return set()
    inner = {key for name, item in value.items() for key in json_keys(item, f"{prefix}{name}.")}
    return {prefix + name for name in value} | inner


def python_names():
    """Each public function, class and member, and each argument with its place if it can be given by position."""
    import pipeline
    import tars_model
    import tars_model.pyfunc

    names = set(_arguments("tars_model.pyfunc._load_pyfunc", tars_model.pyfunc._load_pyfunc))
    for package in (pipeline, tars_model):
        for name in package.__all__:
            names.update(_members(f"{package.__name__}.{name}", getattr(package, name)))
    return names


def _members(name, value):
    yield from _arguments(name, value)
    if not inspect.isclass(value):
        return
    if dataclasses.is_dataclass(value):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
    for owner in value.__mro__:
        if owner.__module__.startswith(("pipeline", "tars_model")):
            for member in filter(lambda member: not member.startswith("_"), vars(owner)):
                yield from _arguments(f"{name}.{member}", getattr(value, member))


def _arguments(name, value):
    yield name
    function = value.__init__ if inspect.isclass(value) else value
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            yield f"{name}({parameter.name}=)"
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name}({parameter.name} at {place})"
