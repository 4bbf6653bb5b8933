"""What there is to learn from: texts drawn from the corpus, and the user's examples."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.inputs.base import DescribedInput, Scope
from pipeline.inputs.catalogs import catalog_file
from pipeline.inputs.columns import require_text
from pipeline.inputs.labelled import LabelledData, LabelledOptions
from pipeline.inputs.reader import sample_texts
from pipeline.inputs.sources import find_inputs
from pipeline.settings.training import AdaptSettings
from tars_model import Catalog, Status
from tars_model.adapt.recipe import Recipe
from tars_model.tables.base import TableRequest
from tars_model.texts import clean_texts
from tars_model.training.examples import Example

FEWEST_TEXTS = 10
# Where most rows are empty or repeats, each draw is this much larger than the last, up to so many rows and bytes.
GROWTH = 8
MOST_ROWS_DRAWN = 4_000_000
MOST_BYTES_DRAWN = 1 << 30
DOCUMENTS_KEPT = 10_000


class Sample(NamedTuple):
    """A sample has distinct texts to learn from, and documents, in which a text is as common as in the corpus."""

    texts: list[str]
    documents: list[str]
    # False where the corpus had fewer distinct texts than were wanted.
    is_full: bool


def find_corpus(settings: AdaptSettings) -> list[DescribedInput]:
    """Return the corpus's inputs, after checking that each has the text columns."""
    request = TableRequest(tuple(settings.text_column[:1]), tuple(settings.text_column[1:]), settings.encoding)
    left_out = [path for path in (settings.vectors, catalog_file(settings.labels)) if path]
    files = find_inputs(settings.inputs, request, Scope(output=settings.output, left_out=left_out))
    for file in files:
        require_text(file, settings.text_column)
    return files


def draw_sample(settings: AdaptSettings, files: Sequence[DescribedInput], size: int) -> Sample:
    """Draw `size` distinct texts in a random order. No text comes twice, so none is both held out and learnt from."""
    most_rows = min(sum(file.rows for file in files), MOST_ROWS_DRAWN)
    rows = 2 * size
    while True:
        documents = draw_documents(settings, files, rows, settings.seed)
        texts = pc.unique(documents)[:size]
        if len(texts) == size or rows >= most_rows or GROWTH * documents.nbytes > MOST_BYTES_DRAWN:
            return Sample(texts.to_pylist(), documents[:DOCUMENTS_KEPT].to_pylist(), is_full=len(texts) == size)
        rows = min(GROWTH * rows, most_rows)


def draw_nested_sample(settings: AdaptSettings, files: Sequence[DescribedInput], size: int, recipe: Recipe) -> Sample:
    """Draw a sample that begins with every smaller one, so that its vectors still serve after labels are added."""
    first = draw_sample(settings, files, min(size, recipe.smallest_sample))
    if size <= recipe.smallest_sample or not first.is_full:
        return first
    more = draw_sample(settings, files, max(size, recipe.largest_sample)).texts
    texts = list(dict.fromkeys([*first.texts, *more]))[:size]
    return Sample(texts, first.documents, is_full=len(texts) == size)


def draw_further(settings: AdaptSettings, files: Sequence[DescribedInput], drawn: Sequence[str]) -> list[str]:
    """Draw distinct texts that the sample lacks, for a static student."""
    count = settings.static_sample
    documents = draw_documents(settings, files, count + len(drawn), settings.seed + 1)
    known = set(drawn)
    return [text for text in pc.unique(documents).to_pylist() if text not in known][:count]


def draw_documents(settings: AdaptSettings, files: Sequence[DescribedInput], rows: int, seed: int) -> pa.Array:
    """Return the usable texts among so many random rows, as a model will read them."""
    texts, status = clean_texts(sample_texts(files, settings.text_column, rows, seed), settings.raw_text)
    return texts.filter(status == Status.OK)


def read_examples(settings: AdaptSettings, catalog: Catalog) -> list[Example]:
    """Return the catalog's examples and those of `--examples`, which win where both have a text."""
    labels_of: dict[str, list[int]] = {text: [] for text in catalog.none_examples}
    for position, label in enumerate(catalog):
        for text in label.examples:
            labels_of.setdefault(text, []).append(position)
    labels_of = {text: catalog.with_ancestors(own) for text, own in labels_of.items()}
    if settings.examples:
        options = LabelledOptions(
            text_columns=settings.text_column,
            label_column=settings.label_column,
            multi_label=settings.multi_label,
            none_labels=settings.none_label,
            encoding=settings.encoding,
        )
        data = LabelledData(settings.examples, catalog, "train", options)
        for texts, labels in data:
            labels_of.update(zip(texts.to_pylist(), labels, strict=True))
        data.report()
    return [Example(row, 0, text, own, [1.0] * len(own)) for row, (text, own) in enumerate(labels_of.items())]


def as_read(examples: Sequence[Example], raw_text: bool) -> list[Example]:
    """Return the examples with their texts as a model will read them, each text once."""
    texts = clean_texts([example.text for example in examples], raw_text)[0].to_pylist()
    by_text = {text: example._replace(text=text) for text, example in zip(texts, examples, strict=True) if text}
    return list(by_text.values())
