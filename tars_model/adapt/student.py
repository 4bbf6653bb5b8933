"""A student as arrays, and how it is saved as a model."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from tars_model.catalog.writing import save_catalog
from tars_model.checkpoints.card import LABEL_VECTORS_FILE, DualHead, ModelCard, StudentHead, TaughtLabel
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.classifiers.linear_head import LinearHead
from tars_model.tokens.tokeniser import Tokeniser
from tars_model.training.examples import LabelSpace


@dataclass(frozen=True, kw_only=True)
class Student:
    """A student is a head on an encoder, a static head, or a cascade of both. Its columns are the catalog's labels."""

    dual: LinearHead | None
    static: LinearHead | None = None
    thresholds_C: np.ndarray
    # These are as in `StudentHead`.
    most_doubt: float = 0
    passed_on: float = 0
    dtypes: tuple[str, ...] = ()

    def save(self, encoder: Checkpoint, space: LabelSpace, folder: Path) -> Checkpoint:
        """Save the student in an empty folder, with as much of the encoder as it needs, and return it."""
        [catalog] = space.catalogs
        types = catalog.task_types(space.multi_label[0])
        labels = tuple(
            TaughtLabel(wording=wording, task=label.task, task_type=types[label.task], threshold=float(threshold))
            for wording, label, threshold in zip(space.wordings, catalog, self.thresholds_C, strict=True)
        )
        head = StudentHead(labels=labels, most_doubt=self.most_doubt, passed_on=self.passed_on, dtypes=self.dtypes)
        if self.dual:
            for name in encoder.files:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(encoder.folder / name, folder / name)
            card = replace(encoder.card, kind="cascade" if self.static else "dual")
        else:
            tokeniser = Tokeniser.load(encoder)
            tokeniser.backend.save(str(folder / "tokenizer.json"))
            reading = DualHead(text_prompt=encoder.card.dual.text_prompt, lower_case=encoder.card.dual.lower_case)
            card = ModelCard(kind="static", max_length=tokeniser.max_length, dual=reading)
        taught = tuple(dict.fromkeys(space.wordings))
        replace(card, template=space.template, taught=taught, student=True, head=head).save(folder)
        tensors = self.dual.tensors("dual") if self.dual else {}
        save_file(tensors | (self.static.tensors("static") if self.static else {}), folder / LABEL_VECTORS_FILE)
        save_catalog(space.catalogs, folder)
        return Checkpoint.open(folder)
