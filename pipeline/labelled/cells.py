"""Label ids as they stand in a cell of a table that people edit."""

import json
import re
from collections.abc import Collection
from contextlib import suppress

from tars_model import Catalog, Label
from tars_model.spreadsheets import from_cell

# The column by which a review file is known.
REVIEW_MARK = "in_doubt"


def join_ids(ids: list[str]) -> str:
    return json.dumps(ids, ensure_ascii=False) if any(";" in id_ for id_ in ids) else "; ".join(ids)


class Spellings:
    """`loose` also takes what a person or a spreadsheet makes of an id: its name, another case, or 7 for 007."""

    def __init__(self, catalog: Catalog, none_labels: Collection[str], loose: bool) -> None:
        self.known, self.loose = {*catalog.ids, *none_labels}, dict[str, set[str]]()
        for label in [*catalog, *map(Label, filter(None, none_labels))] if loose else ():
            for text in (label.id, label.name, label.caption):
                self.loose.setdefault(_essence(text), set()).add(label.id)

    def id_of(self, text: str) -> str:
        """The text without its blanks, if it stands for no id or for several."""
        for spelling in (text, text := text.strip(), from_cell(text)):
            if spelling in self.known:
                return spelling
        meant = self.loose.get(_essence(from_cell(text)), set())
        return next(iter(meant)) if len(meant) == 1 else text

    def split(self, cell: str) -> list[object]:
        """A list in one cell, as a review file, a person or pandas writes it."""
        if self.id_of(cell) in self.known:
            return [cell]
        cell = from_cell(cell.strip())
        with suppress(ValueError):
            if isinstance(listed := json.loads(cell, parse_float=str), list):
                return listed
        # An id may hold a comma or a bar, so those separate only where semicolons give no id.
        parts = [part for part in cell.split(";") if part.strip()]
        if any(self.id_of(part) in self.known for part in parts):
            return [*parts]
        return [part.strip(" '\"") for part in re.split(r"[;|,]", cell.removeprefix("[").removesuffix("]"))]


def _essence(text: str) -> str:
    text = " ".join(text.replace("_", " ").split()).casefold()
    return repr(float(text.replace(",", "."))) if re.fullmatch(r"[+-]?\d{1,15}([.,]\d+)?", text) else text
