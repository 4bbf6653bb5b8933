"""A file as the one table reader sees it."""

from tars_model.catalog.files import local_file
from tars_model.tables.base import TableRequest
from tars_model.tables.formats import format_of, open_table


def open_file(path, content=None, columns=("text", "id")):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    file = local_file(path)
    return open_table(file, TableRequest(columns[:1], columns[1:]), format_of(file))


def rows_of(table, columns=("id", "text")):
    rows = [tuple(row.values()) for _, batch in table.read(columns) for row in batch.to_pylist()]
    assert len(rows) == table.rows
    return rows
