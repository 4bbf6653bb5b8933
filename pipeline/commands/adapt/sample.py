"""What there is to learn from: texts drawn from the corpus, and the user's examples."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.inputs.base import DescribedInput, Scope
from pipeline.inputs.catalogs import catalog_file
from pipeline.inputs.columns import require_text
from pipeline.inputs.labelled import LabelledData, LabelledOptions
from pipeline.inputs.reader import sample_texts
from pipeline.inputs.sources import find_inputs, name_inputs
from pipeline.messages import counted
from pipeline.settings.training import AdaptSettings
from tars_model import Catalog, InputError
from tars_model.tables.base import TableRequest
from tars_model.training.examples import Example

FEWEST_DOCUMENTS = 10
TEXTS_PER_LABEL = 100
SMALLEST_SAMPLE = 4000
LARGEST_SAMPLE = 10_000
# Texts × labels in one array, of which learning from the corpus holds a few.
MOST_CELLS = 1 << 25


def find_corpus(settings: AdaptSettings) -> list[DescribedInput]:
    request = TableRequest(tuple(settings.text_column[:1]), tuple(settings.text_column[1:]), settings.encoding)
    scope = Scope(
        output=settings.output, left_out=list(filter(None, [settings.vectors, catalog_file(settings.labels)]))
    )
    files = find_inputs(settings.inputs, request, scope)
    for file in files:
        require_text(file, settings.text_column)
    return files


def draw_texts(settings: AdaptSettings, files: Sequence[DescribedInput], catalog: Catalog) -> pa.Array:
    """No text is drawn twice, so none is both held out and learnt from."""
    usual = min(max(TEXTS_PER_LABEL * len(catalog), SMALLEST_SAMPLE), LARGEST_SAMPLE)
    size = settings.sample or max(usual, settings.teacher_sample or 0)
    if settings.rely_on != "teacher":
        size = min(size, MOST_CELLS // len(catalog))
    texts = pc.unique(sample_texts(files, settings.text_column, 2 * size, settings.seed))[:size]
    if len(texts) < FEWEST_DOCUMENTS:
        raise InputError(
            f"The sample of {name_inputs(settings.inputs)} has only {counted(len(texts), 'distinct text')}, "
            f"and a student needs at least {FEWEST_DOCUMENTS}. Check --text-column, or give more documents."
        )
    return texts


def draw_further(settings: AdaptSettings, files: Sequence[DescribedInput], drawn: pa.Array, count: int) -> pa.Array:
    """Other texts than those, for a static student."""
    further = pc.unique(sample_texts(files, settings.text_column, count and count + len(drawn), settings.seed + 1))
    return without_texts(further, drawn)[:count]


def without_texts(texts: pa.Array, unwanted: pa.Array) -> pa.Array:
    return texts.filter(pc.invert(pc.is_in(texts, unwanted)))


def texts_of_examples(examples: Sequence[Example]) -> pa.Array:
    return pa.array([example.text for example in examples], pa.large_string())


def read_examples(settings: AdaptSettings, catalog: Catalog) -> list[Example]:
    """The catalog's, and those of `--examples`, which win where both have a text."""
    labels_of: dict[str, list[int]] = {}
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
