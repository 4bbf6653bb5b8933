"""Tonight's input files against those that an output folder knows. A known, unchanged file is not even opened."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from itertools import count

from pipeline.corpus.columns import require_column, require_text
from pipeline.corpus.files import InputFile, Result, describe_all, fingerprint_content, in_parallel
from pipeline.corpus.listing import Listed, list_inputs, no_documents
from pipeline.corpus.problems import BadFile
from pipeline.output.manifest import InputRecord
from pipeline.settings.scoring import ScoreSettings
from pipeline.storage.copies import catalog_file
from pipeline.storage.place import Place
from tars_model.errors import InputError

log = logging.getLogger("tars")


class Inventory:
    """Files are known by their records' numbers. A file that is in `bad` is in neither `present` nor `missing`."""

    def __init__(self, settings: ScoreSettings, known: Sequence[InputRecord]) -> None:
        self.settings = settings
        self.records = {record.number: record for record in known}
        self.present: dict[int, Listed] = {}
        self.described: dict[int, InputFile] = {}
        self.bad: dict[str, InputError] = {}
        self.replaced: set[int] = set()
        self.renamed: set[int] = set()

        others = [place for place in (settings.reuse, catalog_file(settings.labels)) if place]
        listed = list_inputs(settings.inputs, settings.output, others)
        self._admit(self._match_by_content(self._match_by_time(listed)))
        for number, file in self.present.items():
            if self.records[number].location != str(file.path):
                self.update(number, location=str(file.path))
        self.missing = {n for n, record in self._unmatched().items() if record.name not in self.bad}
        if settings.skip_bad_files:
            for number in [number for number in self.present if self.records[number].problem]:
                self.reject(number, BadFile(self.records[number].problem))
        self.require_some()

    def require_some(self) -> None:
        """A fault that every file has is more likely one of the command."""
        if not self.present or (self.bad and not any(self.records[number].rows for number in self.present)):
            inputs = ", ".join(str(Place.of(given)) for given in self.settings.inputs)
            raise next(iter(self.bad.values()), no_documents(inputs))

    def describe(self, numbers: Iterable[int]) -> None:
        wanted = {self.present[number].name: number for number in numbers if number not in self.described}
        for file in self._describe([self.present[number] for number in wanted.values()]):
            self.described[wanted.pop(file.name)] = file
        for name, number in wanted.items():
            self.reject(number, self.bad.get(name) or BadFile(f"{self.present[number].path} lacks the text column."))

    def vet(self, numbers: Iterable[int], examine: Callable[[InputFile], Result]) -> dict[int, Result]:
        """What `examine` gives for each file. Those that it fails on are bad, or are refused."""
        numbers, results = list(numbers), {}
        outcomes = in_parallel(lambda number: _outcome(examine, self.described[number]), numbers)
        for number, outcome in zip(numbers, outcomes, strict=True):
            if isinstance(outcome, InputError):
                self.reject(number, outcome)
            else:
                results[number] = outcome
        return results

    def fingerprint(self, numbers: Iterable[int]) -> None:
        unknown = [number for number in numbers if not self.records[number].fingerprint]
        for number, content in self.vet(unknown, fingerprint_content).items():
            self.update(number, fingerprint=content)

    def reject(self, number: int, problem: InputError) -> None:
        self._note(self.present.pop(number).name, problem)
        self.described.pop(number, None)

    def update(self, number: int, **changes: object) -> None:
        self.records[number] = self.records[number].model_copy(update=changes)

    def _note(self, name: str, problem: InputError) -> None:
        # A sound file with the wrong columns is a matter for the user before any work.
        if not isinstance(problem, BadFile) and not self.settings.skip_bad_files:
            raise problem
        self.bad[name] = problem

    def _unmatched(self) -> dict[int, InputRecord]:
        return {number: record for number, record in self.records.items() if number not in self.present}

    def _match_by_time(self, listed: Sequence[Listed]) -> list[Listed]:
        numbers = {(record.name, record.size, record.modified_ns): n for n, record in self.records.items()}
        others = []
        for file in listed:
            if (number := numbers.get((file.name, file.size, file.modified_ns))) is None:
                others.append(file)
                continue
            self.present[number] = file
            if self.records[number].kept:
                self.update(number, kept=False)
        return others

    def _match_by_content(self, listed: Sequence[Listed]) -> list[Listed]:
        """Finds files that were touched, copied or renamed."""
        twins: dict[str, dict[str, int]] = {}
        for number, record in self._unmatched().items():
            twins.setdefault(record.fingerprint, {})[record.name] = number
        sizes = {record.size for record in self._unmatched().values() if record.fingerprint}
        alike = [file for file in listed if file.size in sizes]
        contents = dict(zip(alike, in_parallel(_content_if_readable, alike), strict=True))
        # Of files with the same content, those that kept their names are matched first.
        for file in sorted(alike, key=lambda file: file.name not in twins.get(contents[file], {})):
            if numbers := twins.get(contents[file]):
                name = file.name if file.name in numbers else next(iter(numbers))
                self.present[number := numbers.pop(name)] = file
                self.update(number, name=file.name, modified_ns=file.modified_ns, kept=False, problem=None)
                if name != file.name:
                    self.renamed.add(number)
        matched = set(self.present.values())
        return [file for file in listed if file not in matched]

    def _admit(self, listed: Sequence[Listed]) -> None:
        numbers = {record.name: number for number, record in self._unmatched().items()}
        unused, is_familiar = count(max(self.records, default=-1) + 1), bool(self.present)
        for file in self._describe(listed):
            if file.name in numbers:
                if not is_familiar:
                    self._check_same_corpus(self.records[numbers[file.name]], file)
                    is_familiar = True
                self.replaced.add(number := numbers[file.name])
            else:
                number = next(unused)
            self.present[number] = self.described[number] = file
            self.records[number] = InputRecord(
                number=number, name=file.name, size=file.size, modified_ns=file.modified_ns, rows=file.rows
            )

    def _check_same_corpus(self, old: InputRecord, new: Listed) -> None:
        """Folders of different days often hold files of the same names."""
        if not old.fingerprint or old.location in ("", str(new.path)) or self.settings.prune:
            return
        clash = f"{new.path} has the name of {old.location}, and replaces its rows."
        remedy = "To have the rows of both, give the folder that holds both."
        if self.settings.keep_missing:
            raise InputError(f"{clash} --keep-missing cannot keep them. {remedy}")
        log.warning("%s %s", clash, remedy)

    def _describe(self, listed: Sequence[Listed]) -> list[InputFile]:
        settings = self.settings
        wanted = [*settings.text_column, settings.id_column or "id", *settings.keep]
        files, problems = describe_all(listed, wanted, [record.name for record in self.records.values()])
        # Writers leave empty files with any columns, so those count only where there is nothing else.
        has_rows = any(file.rows for file in files) or any(record.rows for record in self.records.values())
        for file in files:
            if (file.rows or (len(file.schema) and not has_rows)) and (problem := _outcome(self._check, file)):
                problems[file.name] = problem
        for name, problem in problems.items():
            self._note(name, problem)
        return [file for file in files if file.name not in problems]

    def _check(self, file: InputFile) -> None:
        require_text(file.schema, self.settings.text_column, file.path)
        if self.settings.id_column:
            require_column(file.schema, self.settings.id_column, file.path, "--id-column")
        for name in self.settings.keep:
            require_column(file.schema, name, file.path, "--keep")


def _outcome(examine: Callable[[InputFile], Result], file: InputFile) -> Result | InputError:
    try:
        return examine(file)
    except InputError as error:
        return error


def _content_if_readable(file: Listed) -> str:
    try:
        return fingerprint_content(file)
    except BadFile:
        return "unreadable"
