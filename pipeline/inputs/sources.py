"""List and open what a user gives as inputs, through whichever source accepts each."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from pipeline.inputs.base import DescribedInput, Input, Scope, Source
from pipeline.inputs.left_out import Neighbours, WrittenByTars, documents_beside_tables, is_text_or_yaml
from pipeline.inputs.search import no_documents
from pipeline.messages import counted, without_password
from pipeline.storage.retries import with_retries
from pipeline.storage.threads import in_parallel
from tars_model import InputError
from tars_model.errors import listing
from tars_model.tables.base import Table, TableRequest, WrongKindOfFile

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


def source_of(given: Any) -> Source:
    """Return the source that reads one thing that the user gave."""
    for source in (resolve_name(name)() for name in SOURCES):
        if source.accepts(given):
            return source
    raise InputError(f"An input cannot be a {type(given).__name__}. Give a path, a URI or a table.")


def list_inputs(given: Sequence[Any], scope: Scope) -> list[Input]:
    """List the inputs in all that the user gave, without opening any."""
    by_source: dict[type[Source], list[Any]] = {}
    for each in given:
        by_source.setdefault(type(source_of(each)), []).append(each)
    listed = [found for source, own in by_source.items() for found in source().list_inputs(own, scope)]
    if repeated := [name for name, count in Counter(each.name for each in listed).items() if count > 1]:
        raise InputError(f"Several inputs have the name {repeated[0]!r}. Give each once, or rename the file.")
    return listed


def name_inputs(given: Sequence[Any]) -> str:
    """Return what the user gave, as a message names it."""
    return without_password(", ".join(each if isinstance(each, str) else "the table" for each in given))


def find_inputs(given: Sequence[Any], request: TableRequest, scope: Scope) -> list[DescribedInput]:
    """List and open the inputs, and raise the first problem of any. Empty ones count only if all are empty."""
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
) -> tuple[list[DescribedInput], dict[str, InputError]]:
    """Open the inputs, and return the sound ones, and the problems of the others by name. The rest are left out.

    `known` names the inputs that held documents on earlier runs. `opened` has tables that were opened on a cluster.
    """

    def attempt(each: Input) -> tuple[str, DescribedInput | InputError]:
        try:
            with each.explaining_errors():
                table = (opened or {}).get(each.name) or with_retries(each.open, request)
            return each.name, DescribedInput(each, table)
        except InputError as error:
            return each.name, error

    doubtful = {each.name for each in listed if each.is_found and is_text_or_yaml(each.name)}
    outcomes = dict(in_parallel(attempt, [each for each in listed if each.name not in doubtful]))
    tables = [name for name, outcome in outcomes.items() if not isinstance(outcome, WrongKindOfFile | WrittenByTars)]
    has_tables = tables or not all(map(is_text_or_yaml, known))
    wanted = documents_beside_tables(doubtful, set(known)) if has_tables else doubtful
    outcomes |= in_parallel(attempt, [each for each in listed if each.name in wanted])

    neighbours = Neighbours([*known, *tables])
    inputs = []
    problems = {}
    results = []
    others = []
    for each in listed:
        outcome = outcomes.get(each.name)
        if isinstance(outcome, WrongKindOfFile) and each.is_found:
            outcome = neighbours.problem(each.name, outcome)
        if isinstance(outcome, DescribedInput):
            inputs.append(outcome)
        elif isinstance(outcome, WrittenByTars):
            results.append(each.name)
        elif outcome:
            problems[each.name] = outcome
        else:
            others.append(each.name)
    if results:
        log.warning("Left out, as tars wrote them: %s. To read one, name it as an input.", listing(results, 5))
    if others:
        column = request.key_columns[0]
        log.warning("Left out, as they are not documents with a column %r: %s.", column, listing(others, 5))
    _show_notices([notice for each in inputs for notice in each.table.notices])
    return inputs, problems


def _show_notices(notices: list[str]) -> None:
    for notice in notices[:MOST_NOTICES]:
        log.warning("%s", notice)
    if len(notices) > MOST_NOTICES:
        log.warning("There are %s about other inputs.", counted(len(notices) - MOST_NOTICES, "more such warning"))
