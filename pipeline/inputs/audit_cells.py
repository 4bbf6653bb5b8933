"""Read what a person wrote in an audit sheet: labels, `none`, or `ok` to confirm the tags."""

from collections.abc import Collection

import pyarrow as pa

from pipeline.inputs.base import DescribedInput
from pipeline.inputs.label_cells import REVIEW_MARK, LabelColumn, Spellings
from tars_model import Catalog

TRUE_LABEL = "true_label"
AUDIT_KEY = "audit_key"
CONFIRMED = "ok"
NO_LABEL = "none"
# It stands for "no label" among a row's ids. No label has this id.
NO_ID = ""


def is_audit(file: DescribedInput) -> bool:
    """Tell whether a file is an audit sheet. In any other review file, a kept `true_label` comes after `in_doubt`."""
    names = file.schema.names
    return TRUE_LABEL in names and (AUDIT_KEY in names or REVIEW_MARK in names[names.index(TRUE_LABEL) :])


def free_words(catalog: Catalog) -> set[str]:
    """Return those of `ok` and `none` that name no label of the catalog."""
    spellings = Spellings(catalog, (), loose=True, renamed=catalog.renamed)
    return {word for word in (CONFIRMED, NO_LABEL) if not spellings.knows(word)}


class AuditColumn(LabelColumn):
    """An audit sheet's column `true_label`. A row that was not checked has no ids, and one with no label has NO_ID."""

    def __init__(self, file: DescribedInput, catalog: Catalog, none_labels: Collection[str], multi_label: bool) -> None:
        self.words = free_words(catalog)
        spellings = Spellings(catalog, {*none_labels, *self.words}, loose=True, renamed=catalog.renamed)
        has_lists = multi_label or "labels" in file.schema.names
        super().__init__(file, TRUE_LABEL, spellings, has_lists)
        tag_column = "labels" if "labels" in file.schema.names else "label"
        self.tags = LabelColumn(file, tag_column, spellings, has_lists, "that header")
        self.names = [TRUE_LABEL, tag_column]
        types = catalog.task_types(multi_label or (has_lists and len(catalog.tasks) == 1))
        self.exclusive_tasks = {label.id: label.task for label in catalog if types[label.task] != "multi"}

    def ids_in(self, table: pa.Table) -> list[list[str]]:
        """Return the true ids in each row of a batch."""
        rows = zip(super().ids_in(table), self.tags.ids_in(table), strict=True)
        return [(self._meant(written, tags) or [NO_ID]) if written else [] for written, tags in rows]

    def _meant(self, written: list[str], tags: list[str]) -> list[str]:
        """Return the labels that a cell names. With `ok`, add each tag that none of them takes the place of."""
        named = [id_ for id_ in written if id_ not in self.words]
        if CONFIRMED not in self.words.intersection(written):
            return named
        tasks = self.exclusive_tasks
        corrected = {tasks[id_] for id_ in named if id_ in tasks}
        kept = [id_ for id_ in tags if id_ not in self.words and not (id_ in tasks and tasks[id_] in corrected)]
        return list(dict.fromkeys([*kept, *named]))
