"""Documents' texts, read again from the inputs of a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pipeline.corpus.files import InputFile, describe_all, fingerprint_content
from pipeline.corpus.listing import Listed, list_inputs
from pipeline.corpus.reader import read_batches
from pipeline.output.manifest import InputRecord
from pipeline.reports.stored import StoredOutput
from pipeline.storage.place import Place
from tars_model.errors import TarsError
from tars_model.texts import clean_texts, join_texts

# An input file's number, and a row in it.
Spot = tuple[int, int]


@dataclass
class FoundTexts:
    texts: dict[Spot, str] = field(default_factory=dict)
    # The files that are gone or have changed.
    missing: list[str] = field(default_factory=list)


def spots_of(picks: np.ndarray) -> list[Spot]:
    return list(zip(picks["file"].tolist(), picks["row"].tolist(), strict=True))


def read_texts(output: StoredOutput, lengths: dict[Spot, int], inputs: Sequence[str]) -> FoundTexts:
    """Each text up to its length. `inputs` is where to look first, for a corpus that has moved."""
    elsewhere: dict[int, list[Listed]] = {}
    for listed in list_inputs(inputs, output.path) if inputs else []:
        elsewhere.setdefault(listed.size, []).append(listed)
    wanted: dict[int, list[int]] = {}
    for number, row in sorted(lengths):
        wanted.setdefault(number, []).append(row)
    found, columns = FoundTexts(), output.manifest.settings["text_column"]
    for number, rows in wanted.items():
        record = output.records[number]
        try:
            file = _find(record, output.path, elsewhere.get(record.size, []), columns)
            texts = file and _read(file, columns, np.array(rows), max(lengths[number, row] for row in rows))
        except (TarsError, OSError):  # a page without some examples is better than none
            texts = None
        if texts:
            found.texts |= {(number, row): text[: lengths[number, row]] for row, text in zip(rows, texts, strict=True)}
        else:
            found.missing.append(record.name)
    return found


def _find(record: InputRecord, output: Place, others: list[Listed], columns: Sequence[str]) -> InputFile | None:
    """Only the very file that was scored will do: in any other, a row number means another text."""

    def is_same(file: Listed) -> bool:
        is_untouched = (file.name, file.modified_ns) == (record.name, record.modified_ns)
        return file.size == record.size and (is_untouched or fingerprint_content(file) == record.fingerprint)

    same = next(filter(is_same, sorted(others, key=lambda file: file.name != record.name)), None)
    if same is None and record.location:
        place = Place.of(record.location)
        # The manifest holds no keys or endpoint, so a file in the output's bucket is reached as the output is.
        in_bucket = place.scheme == output.scheme and place.path.split("/")[0] == output.path.split("/")[0]
        if entry := (output.at(place.path) if in_bucket else place).entry():
            same = next(
                filter(is_same, [Listed(entry.place, record.name, entry.size, entry.modified_ns, "named")]), None
            )
    described = describe_all([same], columns)[0] if same else []
    return next((file for file in described if file.rows == record.rows), None)


def _read(file: InputFile, columns: Sequence[str], rows: np.ndarray, length: int) -> list[str]:
    """Only the row groups that hold some of the rows are read."""
    groups, texts = np.searchsorted(np.cumsum(file.row_groups), rows, "right"), []
    for own in np.split(rows, np.flatnonzero(np.diff(groups)) + 1):
        for start, table in read_batches(file, columns, int(own[0]), int(own[-1]) + 1):
            if len(places := own[(own >= start) & (own < start + len(table))] - start):
                # Joined before any are taken, since not every type of text column can be taken from.
                strings, _ = clean_texts(join_texts([table[name] for name in columns]))
                texts += [text.as_py().strip()[:length] for text in strings.take(places)]
    return texts
