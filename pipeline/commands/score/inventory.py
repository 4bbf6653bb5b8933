"""Read as much of a run's inputs as the planner needs. A known, unchanged file is not even opened."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from operator import methodcaller

from pipeline.inputs.base import DescribedInput, Input, Scope
from pipeline.inputs.catalogs import catalog_file
from pipeline.inputs.columns import Columns, RowSizes, require_column, require_text
from pipeline.inputs.files import FileInput
from pipeline.inputs.search import no_documents
from pipeline.inputs.sources import describe_inputs, list_inputs, name_inputs
from pipeline.output.manifest import InputRecord, Manifest, Snapshot
from pipeline.planning.matching import FileFacts, match_files, reconcile, worth_comparing
from pipeline.runners.remote_reads import read_on_cluster
from pipeline.settings.scoring import ScoreSettings
from pipeline.storage.threads import Outcome, in_parallel
from tars_model import InputError
from tars_model.errors import listing
from tars_model.tables.base import TableRequest
from tars_model.tables.parquet_tables import PARQUET_SUFFIXES
from tars_model.tables.text_files import suffix_of

log = logging.getLogger("tars")


class Inventory:
    """The facts gathered so far about a run's inputs, by their names. `planning` decides what follows from them."""

    def __init__(self, settings: ScoreSettings) -> None:
        self.settings = settings
        first_text, *other_texts = settings.text_column
        others = (*other_texts, settings.id_column or "id", *settings.keep, *filter(None, [settings.candidates_column]))
        self.request = TableRequest((first_text,), others, settings.encoding)
        left_out = [path for path in (settings.reuse, settings.vectors, catalog_file(settings.labels)) if path]
        listed = list_inputs(settings.inputs, Scope(output=settings.output, left_out=left_out))
        self.listed = {each.name: each for each in listed}
        self.known: Sequence[InputRecord] = []
        self.described: dict[str, DescribedInput] = {}
        self.contents: dict[str, str] = {}
        self.row_sizes: dict[str, RowSizes] = {}
        self.problems: dict[str, InputError] = {}

    @property
    def facts(self) -> list[FileFacts]:
        """Return what is known of each input, for the planner."""
        return [
            FileFacts(
                name=name,
                size=each.size,
                modified_ns=each.modified_ns,
                location="" if each.snapshot else str(each.path or ""),
                table=each.snapshot.id if each.snapshot else "",
                content=self.contents.get(name, ""),
                rows=self.described[name].rows if name in self.described else None,
                problem=self.problems.get(name),
            )
            for name, each in self.listed.items()
        ]

    @property
    def snapshots(self) -> list[Snapshot]:
        """Return the snapshot of each Delta or Iceberg table among the inputs."""
        return list({each.snapshot.id: each.snapshot for each in self.listed.values() if each.snapshot}.values())

    @property
    def sound_files(self) -> list[DescribedInput]:
        """Open every input, and return those without a problem. Empty ones count only if all are empty."""
        self.describe(self.listed.keys())
        files = [self.described[name] for name in self.listed if name not in self.problems]
        return [file for file in files if file.rows] or files

    def identify(self, stored: Manifest | None) -> None:
        """Read enough to match the inputs with those that the output knows, and refuse a wrong one."""
        self.known = stored.inputs if stored else []
        self.fingerprint(worth_comparing(self.facts, self.known))
        unchanged = match_files(self.facts, self.known)
        if stored and stored.format_version == 1:
            _warn_of_results([self.listed[name] for name in unchanged])
        by_line = stored.reads_text_by_line if stored else None
        # The output settles what its inputs are: a file that it holds is never left out, and `.txt` has one meaning.
        for name, each in self.listed.items():
            if isinstance(each, FileInput):
                is_found = each.is_found and name not in unchanged
                self.listed[name] = replace(
                    each, is_found=is_found, by_line=each.by_line if by_line is None else by_line
                )
        self.describe(self.listed.keys() - unchanged.keys())
        if not self.listed:
            raise no_documents(name_inputs(self.settings.inputs))
        reconcile(self.facts, self.known, self.settings.for_planning)

    def describe(self, names: Collection[str]) -> None:
        """Open these inputs and check their columns. Those that hold no documents leave the list."""
        unopened = [each for name, each in self.listed.items() if name in names and not self._is_opened(name)]
        # Only Parquet says how many rows it has without being read through.
        uncounted = [each for each in unopened if suffix_of(each.name) not in PARQUET_SUFFIXES]
        opened = self._on_cluster(methodcaller("open", self.request), uncounted)
        inputs, problems = describe_inputs(unopened, self.request, [record.name for record in self.known], opened)
        self.described |= {file.name: file for file in inputs}
        self.problems |= problems
        for left_out in [each for each in unopened if not self._is_opened(each.name)]:
            del self.listed[left_out.name]
        # Writers leave empty files with any columns, so those count only where there is nothing else.
        has_rows = any(file.rows for file in inputs) or any(record.rows for record in self.known)
        telling = [file.name for file in inputs if file.rows or (file.table.schema and not has_rows)]
        self._examine(telling, lambda name: self._check_columns(self.described[name]))

    def fingerprint(self, names: Iterable[str]) -> None:
        """Hash the content of these inputs."""
        unread = [name for name in names if name not in self.contents]
        elsewhere = self._on_cluster(methodcaller("fingerprint"), [self.listed[name] for name in unread])
        self.contents |= self._examine(unread, lambda name: elsewhere.get(name) or self.listed[name].fingerprint())

    def prepare(self, names: Collection[str], columns: Columns) -> None:
        """Check that the inputs which are to be scored fit the output's columns, and measure their rows."""

        def measure(name: str) -> RowSizes:
            columns.check_fit(self.described[name])
            return columns.row_sizes(self.described[name])

        self.describe(names)
        self.row_sizes |= self._examine(names, measure)

    def _on_cluster(self, read: Callable[[Input], Outcome], inputs: Sequence[Input]) -> dict[str, Outcome]:
        return {} if self.settings.runner == "local" else read_on_cluster(read, inputs)

    def _is_opened(self, name: str) -> bool:
        return name in self.described or name in self.problems

    def _examine(self, names: Iterable[str], examine: Callable[[str], Outcome]) -> dict[str, Outcome]:
        """Return what `examine` gives for each sound input. One that it fails on has a problem from then on."""
        results = {}

        def attempt(name: str) -> None:
            try:
                results[name] = examine(name)
            except InputError as error:
                self.problems[name] = error

        in_parallel(attempt, [name for name in names if name in self.listed and name not in self.problems])
        return results

    def _check_columns(self, file: DescribedInput) -> None:
        require_text(file, self.settings.text_column)
        named = [(self.settings.id_column, "--id-column"), (self.settings.candidates_column, "--candidates-column")]
        for name, option in [*named, *((name, "--keep") for name in self.settings.keep)]:
            if name:
                require_column(file, name, option)


def _warn_of_results(inputs: Sequence[Input]) -> None:
    """Warn if tars's own results are among the inputs of an output of format version 1, whose searches took them."""
    found = [each for each in inputs if isinstance(each, FileInput) and each.is_found]
    with suppress(OSError):  # their rows are stored, so the run does not need these files
        if any(is_result := in_parallel(methodcaller("is_result", ".csv", ".xlsx", ".parquet"), found)):
            log.warning(
                "The output holds rows of files that tars wrote: %s. To drop them, run once with --overwrite.",
                listing((each.name for each in compress(found, is_result)), 5),
            )
