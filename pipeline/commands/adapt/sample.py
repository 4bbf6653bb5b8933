"""What there is to learn from: texts drawn from the corpus, and the user's examples."""

from collections.abc import Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Sample:
    """No text is in it twice, so none is both held out and learnt from."""

    texts: pa.Array
    # More of them, for a static student.
    further: pa.Array


def find_corpus(settings: AdaptSettings) -> list[DescribedInput]:
    request = TableRequest(tuple(settings.text_column[:1]), tuple(settings.text_column[1:]), settings.encoding)
    scope = Scope(output=settings.output, left_out=list(filter(None, [catalog_file(settings.labels)])))
    files = find_inputs(settings.inputs, request, scope)
    for file in files:
        require_text(file, settings.text_column)
    return files


def draw_sample(settings: AdaptSettings, files: Sequence[DescribedInput], size: int, more: int) -> Sample:
    texts = pc.unique(sample_texts(files, settings.text_column, 2 * size, settings.seed))[:size]
    if len(texts) < FEWEST_DOCUMENTS:
        raise InputError(
            f"The sample of {name_inputs(settings.inputs)} has only {counted(len(texts), 'distinct text')}, "
            f"and a student needs at least {FEWEST_DOCUMENTS}. Check --text-column, or give more documents."
        )
    further = pc.unique(sample_texts(files, settings.text_column, more and more + len(texts), settings.seed + 1))
    return Sample(texts, further.filter(pc.invert(pc.is_in(further, texts)))[:more])


def read_examples(settings: AdaptSettings, catalog: Catalog) -> list[Example]:
    """The catalog's, and those of `--examples`, which win where both have a text."""
    labels_of: dict[str, list[int]] = {}
    for position, label in enumerate(catalog):
        for text in label.examples:
            labels_of.setdefault(text, []).append(position)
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
