"""The services that the steps of `adapt` call. They run models here or on Ray, and keep the results in the cache."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.commands.adapt.cache import STUDENTS, Cache
from pipeline.commands.adapt.defaults import fastest_training_dtype
from pipeline.commands.adapt.embedder import Embedder
from pipeline.commands.adapt.lesson import Lesson
from pipeline.models.folder import ModelFolder
from pipeline.runners.scoring.work import prepare_labels
from pipeline.runners.training.spec import Examples, TrainingSpec
from pipeline.runners.training.trainer import train
from pipeline.storage.errors import writing_to
from pipeline.storage.path import StoragePath
from pipeline.tracking.training_log import TrainingLog
from tars_model import Classifier
from tars_model.adapt.state import Answer
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.checkpoints.trunk import trunk_of
from tars_model.engines.runtime import Dtype
from tars_model.tokens.prompts import Prompter
from tars_model.tokens.sequences import TokenLists
from tars_model.tokens.tokeniser import Tokeniser
from tars_model.training.examples import EXAMPLE_SCHEMA, Example
from tars_model.training.methods import NeighbourTraining

# The teacher's layers may cost this many times what the given encoder does.
MOST_ENCODER_COST = 3


@dataclass(frozen=True, kw_only=True)
class CachedServices:
    """The services of one run, as `tars_model.adapt.step.Services` describes them."""

    lesson: Lesson
    cache: Cache
    # The run's place for checkpoints, its log, and a local folder that goes when it ends.
    location: StoragePath
    run: TrainingLog
    scratch: Path

    def embed(self, encoder: Checkpoint, texts: Sequence[str], dtype: Dtype | None = None) -> np.ndarray:
        """Return a vector for each text."""
        return Embedder(self.lesson, self.cache).embed(encoder, texts, dtype)

    def embed_labels(self, encoder: Checkpoint) -> np.ndarray:
        """Return the encoder's vector for each label."""
        return prepare_labels(self.lesson.scorer(encoder)).labels

    def tokenise(self, encoder: Checkpoint, texts: Sequence[str]) -> TokenLists:
        """Return the tokens that the encoder reads of each text."""
        tokeniser = Tokeniser.load(encoder)
        return (
            Prompter(tokeniser, encoder.card.dual).tokens(pa.array(texts, pa.large_string())).cut(tokeniser.max_length)
        )

    def teacher_reads(self, text: str) -> bool:
        """Return whether the teacher can judge a text in this one's language."""
        return self.lesson.teacher_reads(text)

    def ask(self, texts: Sequence[str], offered: list[list[str]] | None = None) -> list[Answer]:
        """Return the teacher's usable answers."""
        assert self.lesson.teacher
        return self.lesson.teacher.ask(texts, offered, self.cache)

    def teachers_encoder(self) -> Checkpoint | None:
        """Return the teacher's lower layers, unless the user chose the encoder or they would cost far more."""
        lesson = self.lesson
        teacher = lesson.teacher and lesson.teacher.model
        if not teacher or not lesson.may_change_encoder or not (trunk := trunk_of(teacher.checkpoint)):
            return None
        theirs, ours = (Classifier.load(each).flops_per_text(lesson.catalog, 1) for each in (trunk, lesson.base))
        return trunk if theirs <= MOST_ENCODER_COST * ours else None

    def train(
        self,
        encoder: Checkpoint,
        examples: Sequence[Example],
        is_noisy: bool = False,
        epochs: int | None = None,
        neighbour_of: Mapping[str, str] | None = None,
    ) -> Checkpoint:
        """Return the encoder, trained on the examples. The user's hyperparameters win over `epochs`."""
        lesson = self.lesson
        method = NeighbourTraining(neighbour_of) if neighbour_of else lesson.method
        chosen: dict[str, Any] = lesson.hyperparameters | {"epochs": lesson.settings.epochs or epochs}
        hyperparameters = method.choose_hyperparameters(encoder, len(examples), student=is_noisy, **chosen)
        rows = [example._replace(row=row)._asdict() for row, example in enumerate(examples)]
        labels = [lesson.catalog.records(), lesson.space.multi_label, lesson.space.template]
        request = [encoder.fingerprint, labels, asdict(hyperparameters), rows, neighbour_of, lesson.settings.dtype]
        kept = ModelFolder(self.cache.place(STUDENTS, request))
        if not kept.record():
            spec = TrainingSpec(
                method=method,
                base=encoder,
                space=lesson.space,
                hyperparameters=hyperparameters,
                train=Examples([pa.Table.from_pylist(rows, EXAMPLE_SCHEMA)], len(rows)),
                validation=Examples([], 0),
            )
            # A run may train twice, and neither must find the other's checkpoints.
            location = self.location / kept.path.name
            with writing_to(location):
                location.make()
            options = lesson.settings.worker_options
            if lesson.dtype == "fastest":
                options = replace(options, dtype=fastest_training_dtype(lesson.settings.device))
            kept.install(train(spec, options, location, self.run, self._new_folder()).model, {})
        return Checkpoint.open(kept.local_copy())

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))
