"""Tonight's inputs against those that an output folder knows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from pipeline.output.manifest import InputRecord
from tars_model import InputError
from tars_model.tables.base import BadFile


@dataclass(frozen=True, kw_only=True)
class FileFacts:
    """What is known of an input so far."""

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
    limit: int | None = None
    rescore: bool = False
    prune: bool = False
    keep_missing: bool = False
    skip_bad_files: bool = False


@dataclass(frozen=True, kw_only=True)
class Reconciled:
    """Files are known by their records' numbers. A bad file is neither present nor missing."""

    records: dict[int, InputRecord]
    present: set[int]
    missing: set[int]
    # Present, with other rows than their stored parts are of.
    replaced: set[int]
    bad: dict[str, InputError]
    warnings: list[str]


def match_files(files: Sequence[FileFacts], known: Sequence[InputRecord]) -> dict[str, InputRecord]:
    """By name, each file's record: the one with its name, size and time, or else one with its content."""
    by_stamp = {(record.name, record.size, record.modified_ns): record for record in known}
    matches = {file.name: by_stamp[_stamp(file)] for file in files if _stamp(file) in by_stamp}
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
    """The files whose content may show them to be known ones that were touched, copied or renamed."""
    matches = match_files(files, known)
    matched = {record.number for record in matches.values()}
    sizes = {record.size for record in known if record.fingerprint and record.number not in matched}
    return [file.name for file in files if file.name not in matches and file.size in sizes]


def reconcile(files: Sequence[FileFacts], known: Sequence[InputRecord], settings: PlanSettings) -> Reconciled:
    """A record for every file. It refuses what is likelier a mistake in the command than a fault of a file."""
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
    clashes = [(unmatched[file.name], file) for file in files if file.name in unmatched and file.name not in bad]
    warnings = _check_same_corpus(*clashes[0], settings) if clashes and not matches else []
    return Reconciled(records=records, present=present, missing=missing, replaced=replaced, bad=bad, warnings=warnings)


def _stamp(file: FileFacts) -> tuple[str, int, int]:
    return file.name, file.size, file.modified_ns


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


def _check_same_corpus(old: InputRecord, new: FileFacts, settings: PlanSettings) -> list[str]:
    """Folders of different days often hold files of the same names."""
    if not old.fingerprint or old.location in ("", new.location) or settings.prune:
        return []
    clash = f"{new.location} has the name of {old.location}, and replaces its rows."
    remedy = "To have the rows of both, give the folder that holds both."
    if settings.keep_missing:
        raise InputError(f"{clash} --keep-missing cannot keep them. {remedy}")
    return [f"{clash} {remedy}"]
