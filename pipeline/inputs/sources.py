"""From what a user gives to described inputs, through whichever source accepts it."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, NamedTuple

from pipeline.inputs.base import DescribedInput, Input, Role, Scope, Source
from pipeline.inputs.files import is_last_resort
from pipeline.inputs.search import no_documents
from pipeline.messages import counted, without_password
from pipeline.storage.retries import with_retries
from pipeline.storage.threads import in_parallel
from tars_model import InputError
from tars_model.errors import listing
from tars_model.tables.base import BadFile, Table, TableRequest, WrongKindOfFile

# The first that accepts an input lists it. Any text is a path, so files come last.
SOURCES = [
    "pipeline.inputs.memory:MemorySource",
    "pipeline.inputs.hub_datasets:DatasetSource",
    "pipeline.inputs.iceberg:IcebergSource",
    "pipeline.inputs.delta:DeltaSource",
    "pipeline.inputs.files:FileSource",
]
MOST_NOTICES = 10
log = logging.getLogger("tars")


class Described(NamedTuple):
    inputs: list[DescribedInput]
    # By the input's name. One that is in neither has been left out.
    problems: dict[str, InputError]


def source_of(given: Any) -> Source:
    for source in (resolve_name(name)() for name in SOURCES):
        if source.accepts(given):
            return source
    raise InputError(f"An input cannot be a {type(given).__name__}. Give a path, a URI or a table.")


def list_inputs(given: Sequence[Any], scope: Scope) -> list[Input]:
    by_source: dict[type[Source], list[Any]] = {}
    for each in given:
        by_source.setdefault(type(source_of(each)), []).append(each)
    listed = [found for source, own in by_source.items() for found in source().list_inputs(own, scope)]
    if repeated := [name for name, count in Counter(each.name for each in listed).items() if count > 1]:
        raise InputError(f"Several inputs have the name {repeated[0]!r}. Give each once, or rename the file.")
    return listed


def name_inputs(given: Sequence[Any]) -> str:
    """For a message."""
    return without_password(", ".join(each if isinstance(each, str) else "the table" for each in given))


def find_inputs(given: Sequence[Any], request: TableRequest, scope: Scope) -> list[DescribedInput]:
    """For commands that need every input to be sound."""
    inputs, problems = describe_inputs(list_inputs(given, scope), request)
    for problem in problems.values():
        raise problem
    if not inputs:
        raise no_documents(name_inputs(given))
    return [described for described in inputs if described.rows] or inputs


def describe_inputs(
    listed: Sequence[Input],
    request: TableRequest,
    known: Collection[str] = (),
    opened: Mapping[str, Table] | None = None,
) -> Described:
    """`known` names the inputs that held documents on earlier runs. Some may have been `opened` elsewhere."""

    def attempt(each: Input) -> DescribedInput | InputError:
        if opened and each.name in opened:
            return DescribedInput(each, opened[each.name])
        try:
            with each.explaining_errors():
                return DescribedInput(each, with_retries(each.open, request))
        except InputError as error:
            return error

    def attempt_all(inputs: Sequence[Input]) -> dict[str, DescribedInput | InputError]:
        return dict(zip((each.name for each in inputs), in_parallel(attempt, inputs), strict=True))

    outcomes = attempt_all([each for each in listed if each.role != Role.LAST_RESORT])
    has_others = known or any(not isinstance(outcome, WrongKindOfFile) for outcome in outcomes.values())
    if not has_others or any(map(is_last_resort, known)):
        outcomes |= attempt_all([each for each in listed if each.role == Role.LAST_RESORT])
    sound = [name for name, outcome in outcomes.items() if isinstance(outcome, DescribedInput)]
    series = set(map(_series, [*known, *sound]))
    described = Described([], {})
    left_out = []
    for each in listed:
        outcome = outcomes.get(each.name)
        is_other_kind = isinstance(outcome, WrongKindOfFile) and each.role != Role.MEANT
        if isinstance(outcome, DescribedInput):
            described.inputs.append(outcome)
        elif outcome is None or (is_other_kind and _series(each.name) not in series):
            left_out.append(each.name)
        else:
            described.problems[each.name] = BadFile(str(outcome)) if is_other_kind else outcome
    if left_out:
        log.warning(
            "Left out, as they are not documents with a column %r: %s.", request.key_columns[0], listing(left_out, 5)
        )
    _show_notices([notice for each in described.inputs for notice in each.table.notices])
    return described


def _series(name: str) -> str:
    """The same for the numbered parts that a job writes, so that a damaged one does not pass for some other file."""
    return re.sub(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|\d+", "#", name.rpartition("/")[2])


def _show_notices(notices: list[str]) -> None:
    for notice in notices[:MOST_NOTICES]:
        log.warning("%s", notice)
    if len(notices) > MOST_NOTICES:
        log.warning("There are %s about other inputs.", counted(len(notices) - MOST_NOTICES, "more such warning"))
