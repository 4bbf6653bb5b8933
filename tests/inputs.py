"""A corpus as a scoring run reads it, with no Ray."""

from pathlib import Path

import pyarrow as pa

from pipeline.inputs.base import Scope
from pipeline.inputs.columns import JOINED_TEXT, Columns, require_text
from pipeline.inputs.labelled import LabelledData, LabelledOptions
from pipeline.inputs.reader import read_ranges
from pipeline.inputs.sources import find_inputs
from pipeline.output.units import unfinished
from pipeline.planning.division import group_reads, split_units
from tars_model.tables.base import TableRequest
from tars_model.texts import clean_texts


def inputs_in(*given, columns=("text", "id"), encoding=None, **scope):
    given = [str(each) if isinstance(each, Path) else each for each in given]
    return find_inputs(given, TableRequest(columns[:1], columns[1:], encoding), Scope(**scope))


def documents(*given, text=("text",), id_="id", keep=(), unit_rows=2, encoding=None):
    files = dict(enumerate(inputs_in(*given, columns=(*text, "id", *keep), encoding=encoding)))
    for file in files.values():
        require_text(file, text)
    columns = Columns.choose(list(files.values()), text, id_, keep)
    gaps = unfinished({number: file.rows for number, file in files.items()}, [])
    units = split_units(gaps, dict.fromkeys(files, unit_rows), 2)
    tables = []
    for read in group_reads(units, {number: file.table.row_groups for number, file in files.items()}):
        columns.check_fit(file := files[read[0].file])
        for unit, table in zip(read, read_ranges(file, columns.needed, [unit[1:] for unit in read]), strict=True):
            tables.append(columns.documents(table, file, unit.start))
    table = pa.concat_tables(tables)
    strings, status = clean_texts(table[JOINED_TEXT])
    return table.drop_columns(JOINED_TEXT).to_pydict() | {"text": strings.to_pylist(), "status": status.tolist()}


def open_data(given, catalog, **options):
    return LabelledData(
        [str(given) if isinstance(given, Path) else given], catalog, "train", LabelledOptions(**options)
    )


def labelled_rows(data):
    return [row for texts, labels in data for row in zip(texts.to_pylist(), labels, strict=True)]
