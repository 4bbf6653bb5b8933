"""The services that the steps of `adapt` call. They run models here or on Ray, and keep the results in the cache."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from pipeline.commands.adapt.answers import answers_in, tag_on_driver, text_table
from pipeline.commands.adapt.cache import STUDENTS, VECTORS, Cache
from pipeline.commands.adapt.lesson import Lesson
from pipeline.messages import counted
from pipeline.models.folder import ModelFolder
from pipeline.runners.scoring.in_memory import embed_piece
from pipeline.runners.scoring.work import prepare_labels
from pipeline.runners.training.spec import Examples, TrainingSpec
from pipeline.runners.training.trainer import train
from pipeline.storage.errors import writing_to
from pipeline.storage.path import StoragePath
from pipeline.tracking.training_log import TrainingLog
from tars_model.adapt.state import Answer
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.training.examples import EXAMPLE_SCHEMA, Example
from tars_model.training.methods import NeighbourTraining

if TYPE_CHECKING:
    from tars_model.adapt.head import Head

TEXTS_IN_A_PIECE = 1024
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class CachedServices:
    """The services of one run, as `tars_model.adapt.step.Services` describes them."""

    lesson: Lesson
    cache: Cache
    # The run's place for checkpoints, its log, and a local folder that goes when it ends.
    location: StoragePath
    run: TrainingLog
    scratch: Path

    def embed(self, encoder: Checkpoint, texts: Sequence[str]) -> np.ndarray:
        """Return a vector for each text, from `--vectors` where that has it."""
        settings = self.lesson.settings
        store = self.lesson.scorer(encoder).vector_store(settings.vectors, settings.text_column)
        stored, is_found = store.search(pa.array(texts)) if store else (None, np.zeros(len(texts), bool))
        if stored is None:
            return self._embed_afresh(encoder, texts)
        log.info("Found the vectors of %s in %s.", counted(int(is_found.sum()), "text"), settings.vectors)
        if not is_found.all():
            missing = [text for text, has_vector in zip(texts, is_found, strict=True) if not has_vector]
            stored.vectors[~is_found] = self._embed_afresh(encoder, missing)
        return np.nan_to_num(stored.vectors)

    def _embed_afresh(self, encoder: Checkpoint, texts: Sequence[str]) -> np.ndarray:
        log.info("Embedding %s.", counted(len(texts), "text"))
        scorer = self.lesson.scorer(encoder)
        request = [encoder.fingerprint, scorer.dtype]
        pieces = [text_table(texts[at : at + TEXTS_IN_A_PIECE]) for at in range(0, len(texts), TEXTS_IN_A_PIECE)]
        results = self.cache.run(VECTORS, request, scorer, embed_piece, pieces, self.lesson.settings.placement)
        return results["vector"].combine_chunks().flatten().to_numpy().reshape(len(texts), -1).copy()

    def embed_labels(self, encoder: Checkpoint) -> np.ndarray:
        """Return the encoder's vector for each label."""
        return prepare_labels(self.lesson.scorer(encoder)).labels

    def teacher_reads(self, text: str) -> bool:
        """Return whether the teacher can judge a text in this one's language."""
        return self.lesson.teacher_reads(text)

    def ask(self, texts: Sequence[str], likeliest: list[list[str]] | None = None) -> list[Answer]:
        """Return the teacher's usable answers."""
        assert self.lesson.teacher
        return self.lesson.teacher.ask(texts, likeliest, self.cache)

    def score(self, model: Checkpoint, texts: Sequence[str]) -> list[Answer]:
        """Return a student's answers, from this process."""
        log.info("The %s student scores %s.", model.card.kind, counted(len(texts), "text"))
        scorer = self.lesson.scorer(model)
        return answers_in(tag_on_driver(scorer, texts), texts, scorer)

    def train(
        self,
        examples: Sequence[Example],
        is_noisy: bool = False,
        epochs: int | None = None,
        neighbour_of: Mapping[str, str] | None = None,
    ) -> Checkpoint:
        """Return the lesson's encoder, trained on the examples. The user's hyperparameters win over `epochs`."""
        lesson = self.lesson
        method = NeighbourTraining(neighbour_of) if neighbour_of else lesson.method
        chosen: dict[str, Any] = lesson.hyperparameters | {"epochs": lesson.settings.epochs or epochs}
        hyperparameters = method.choose_hyperparameters(lesson.base, len(examples), student=is_noisy, **chosen)
        rows = [example._replace(row=row)._asdict() for row, example in enumerate(examples)]
        labels = [lesson.catalog.records(), lesson.space.multi_label, lesson.space.template]
        request = [lesson.base.fingerprint, labels, asdict(hyperparameters), rows, neighbour_of, lesson.settings.dtype]
        kept = ModelFolder(self.cache.place(STUDENTS, request))
        if not kept.record():
            spec = TrainingSpec(
                method=method,
                base=lesson.base,
                space=lesson.space,
                hyperparameters=hyperparameters,
                train=Examples([pa.Table.from_pylist(rows, EXAMPLE_SCHEMA)], len(rows)),
                validation=Examples([], 0),
            )
            # A run may train twice, and neither must find the other's checkpoints.
            location = self.location / kept.path.name
            with writing_to(location):
                location.make()
            kept.install(train(spec, lesson.settings.worker_options, location, self.run, self._new_folder()).model, {})
        return Checkpoint.open(kept.local_copy())

    def save_head(self, encoder: Checkpoint, head: "Head") -> Checkpoint:
        """Return the encoder with this head, as a dual model."""
        from tars_model.adapt.head import save_with_head  # it needs torch

        return save_with_head(encoder, self.lesson.space, head, self._new_folder())

    def fit_static(self, dual: Checkpoint, examples: Sequence[Example]) -> Checkpoint:
        """Return a static student of the dual one, fitted in this process."""
        from tars_model.training.static import DualTeacher, fit_static  # it needs torch

        lesson = self.lesson
        folder = self._new_folder() / "static"
        classifier = lesson.scorer(dual).load_on_driver().classifier
        vectors = classifier.encode_catalog(lesson.catalog).labels
        teacher = DualTeacher(classifier.tokeniser, classifier.engine, dual.card.taught, vectors)
        fit_static(teacher, examples, lesson.space, lesson.recipe.seed, folder)
        return Checkpoint.open(folder)

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))
