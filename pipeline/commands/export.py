"""`tars export` writes an output folder as one file, a part at a time."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from pipeline.inputs.columns import output_names
from pipeline.progress import Progress
from pipeline.reports.exports import WRITERS, check_fits_excel
from pipeline.reports.stored import StoredOutput
from pipeline.results import Result
from pipeline.settings.reports import ExportSettings
from pipeline.storage.errors import reading_from, writing_to
from pipeline.storage.path import StoragePath
from pipeline.storage.result_files import check_result_file
from tars_model import InputError
from tars_model.decisions.layouts import wide_schema


@dataclass(frozen=True, kw_only=True)
class ExportResult(Result):
    """The result of `tars export`: the file, and what it holds."""

    output: str
    documents: int
    columns: list[str]


def run_export(settings: ExportSettings) -> ExportResult:
    """Write all rows of a complete output to one CSV, Excel or Parquet file."""
    output = StoredOutput(settings.folder)
    if output.gap:
        raise InputError(f"{output.gap} Run its `tars score` command again, and then export it.")
    file = settings.output
    check_result_file(file, "export", output.input_files)
    with reading_from(file):
        if file.exists() and not settings.overwrite:
            raise InputError(f"{file} exists. Name another --output, or replace it with --overwrite.")
    fields = _exported_fields(output)
    schema = pa.schema(fields.values())
    suffix = file.name.lower().rpartition(".")[2]
    if suffix == "xlsx":
        check_fits_excel(output.path, output.documents, len(schema))

    def tables() -> Iterator[pa.Table]:
        with Progress("documents", output.documents) as progress:
            for unit in output.units:
                for rows in output.wide_rows(unit):
                    yield pa.Table.from_arrays(rows.select(list(fields)).columns, schema=schema)
                progress.advance(unit.rows)

    with writing_to(file), tempfile.TemporaryDirectory() as folder:
        WRITERS[suffix](Path(folder, "export"), schema, tables())
        with file.whole() as partial:
            StoragePath.of(Path(folder, "export")).copy_to(partial)
    return ExportResult(output=str(file), documents=output.documents, columns=schema.names)


def _exported_fields(output: StoredOutput) -> dict[int, pa.Field]:
    """Return the fields to export, by their places in `wide_rows`.

    The id and the kept columns get their names in the input back, where those are free.
    """
    manifest = output.manifest
    results = wide_schema(output.decider.catalog)
    id_column = manifest.settings["id_column"]
    names = {0: manifest.id_spelling or id_column or "id"}
    for place, name in enumerate(manifest.settings["keep"], 1):
        if name not in (id_column, manifest.id_spelling):
            is_free = name.casefold() != names[0].casefold()
            names[place] = name if is_free else manifest.carried.field(place).name
    written = zip(names, output_names(list(names.values()), results.names), strict=True)
    fields = {place: manifest.carried.field(place).with_name(name) for place, name in written}
    return fields | dict(enumerate(results, len(manifest.carried)))
