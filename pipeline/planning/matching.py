"""Match a run's inputs with those that its output folder knows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from pipeline.output.manifest import InputRecord
from tars_model import InputError
from tars_model.tables.base import BadFile


@dataclass(frozen=True, kw_only=True)
class FileFacts:
    """The facts that are known of an input so far."""

    name: str
    size: int
    modified_ns: int
    location: str = ""
    # The Delta or Iceberg table that it is a file of.
    table: str = ""
    # Its fingerprint; empty until it has been read through.
    content: str = ""
    # None until it has been opened. A file that matches no record must have been.
    rows: int | None = None
    problem: InputError | None = None


@dataclass(frozen=True, kw_only=True)
class PlanSettings:
    """The settings of `tars score` that the planner follows."""

    limit: int | None = None
    rescore: bool = False
    prune: bool = False
    keep_missing: bool = False
    skip_bad_files: bool = False


@dataclass(frozen=True, kw_only=True)
class Reconciled:
    """A record for every file, and the records' numbers in groups. A bad file is neither present nor missing."""

    records: dict[int, InputRecord]
    present: set[int]
    missing: set[int]
    # Present, with other rows than their stored parts are of.
    replaced: set[int]
    bad: dict[str, InputError]


def match_files(files: Sequence[FileFacts], known: Sequence[InputRecord]) -> dict[str, InputRecord]:
    """Return each known file's record, by the file's name.

    That is the record with the file's name, place, size and time, or else one with its content.
    """
    by_name = {record.name: record for record in known}
    matches = {file.name: by_name[file.name] for file in files if _is_untouched(file, by_name.get(file.name))}
    by_content: dict[str, dict[str, InputRecord]] = {}
    for record in known:
        if record.fingerprint and record.name not in matches:
            by_content.setdefault(record.fingerprint, {})[record.name] = record
    others = [file for file in files if file.name not in matches and file.content in by_content]
    # Of files with the same content, those that kept their names are matched first.
    for file in sorted(others, key=lambda file: file.name not in by_content[file.content]):
        if records := by_content[file.content]:
            matches[file.name] = records.pop(file.name if file.name in records else next(iter(records)))
    return matches


def worth_comparing(files: Sequence[FileFacts], known: Sequence[InputRecord]) -> list[str]:
    """Return the files whose content may show them to be known ones that were touched, copied or renamed."""
    matches = match_files(files, known)
    matched = {record.number for record in matches.values()}
    sizes = {record.size for record in known if record.fingerprint and record.number not in matched}
    return [file.name for file in files if file.name not in matches and file.size in sizes]


def reconcile(files: Sequence[FileFacts], known: Sequence[InputRecord], settings: PlanSettings) -> Reconciled:
    """Give every file a record. Raise a problem that is more likely a mistake in the command than a file's fault."""
    matches = match_files(files, known)
    matched = {record.number for record in matches.values()}
    unmatched = {record.name: record for record in known if record.number not in matched}
    bad = {file.name: problem for file in files if (problem := _problem(file, matches.get(file.name), settings))}
    records = {record.number: record for record in known}
    unused_numbers = count(max(records, default=-1) + 1)
    present = set()
    replaced = set()
    for file in files:
        old = matches.get(file.name)
        if file.name in bad:
            if old:
                records[old.number] = _record(file, old.number, old).model_copy(update={"problem": old.problem})
            continue
        # A later release may count the rows of the same bytes otherwise.
        is_same = old is not None and file.rows in (None, old.rows)
        old = old or unmatched.get(file.name)
        number = old.number if old else next(unused_numbers)
        records[number] = _record(file, number, matches.get(file.name))
        present.add(number)
        if old and not is_same:
            replaced.add(number)
    if bad and not any(records[number].rows for number in present):
        raise next(iter(bad.values()))
    missing = {record.number for name, record in unmatched.items() if name not in bad} - present
    return Reconciled(records=records, present=present, missing=missing, replaced=replaced, bad=bad)


def _is_untouched(file: FileFacts, record: InputRecord | None) -> bool:
    # Unpacked archives give other files of one name the same time, so a file in another place is compared by content.
    if record is None or record.location not in ("", file.location):
        return False
    return (file.size, file.modified_ns) == (record.size, record.modified_ns)


def _record(file: FileFacts, number: int, same: InputRecord | None) -> InputRecord:
    return InputRecord(
        number=number,
        name=file.name,
        location=file.location,
        table=file.table,
        size=file.size,
        modified_ns=file.modified_ns,
        rows=same.rows if same and (file.rows is None or file.problem) else file.rows or 0,
        fingerprint=file.content or (same.fingerprint if same else ""),
    )


def _problem(file: FileFacts, record: InputRecord | None, settings: PlanSettings) -> InputError | None:
    # A sound file with the wrong columns is a matter for the user before any work.
    if file.problem and not isinstance(file.problem, BadFile) and not settings.skip_bad_files:
        raise file.problem
    if settings.skip_bad_files and record and record.problem and record.modified_ns == file.modified_ns:
        return BadFile(record.problem)
    return file.problem
