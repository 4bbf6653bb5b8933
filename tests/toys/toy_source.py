"""A toy source: `toy:N` is a table of N labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from pipeline.inputs.base import Input, Scope, Source
from tars_model.tables.base import Table, TableRequest, WholeTable

EXAMPLES = [{"text": "a goal in sport", "label": "sport"}, {"text": "soup is food", "label": "food"}]


@dataclass(frozen=True, kw_only=True)
class ToyInput(Input):
    rows: int

    def open(self, request: TableRequest) -> Table:
        return WholeTable.of(self.load, request)

    def fingerprint(self) -> str:
        return self.name

    def load(self) -> pa.Table:
        return pa.Table.from_pylist([{"id": f"toy-{row}", **EXAMPLES[row % 2]} for row in range(self.rows)])


class ToySource(Source):
    def accepts(self, given: object) -> bool:
        return isinstance(given, str) and given.startswith("toy:")

    def list_inputs(self, given: Sequence[str], scope: Scope) -> list[Input]:
        counts = {name: int(name.removeprefix("toy:")) for name in given}
        return [ToyInput(name=name, size=rows, modified_ns=0, rows=rows) for name, rows in counts.items()]
