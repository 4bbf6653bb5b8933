"""The steps of `tars adapt`: sample the corpus, check it against the teacher, learn from whichever can be trusted."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipeline.commands.adapt.comparison import compare
from pipeline.commands.adapt.corpus import CorpusLearner
from pipeline.commands.adapt.defaults import CorpusLanguages, with_fastest_dtype
from pipeline.commands.adapt.findings import Findings, examine
from pipeline.commands.adapt.sample import (
    draw_further,
    draw_texts,
    find_corpus,
    read_examples,
    texts_of_examples,
    without_texts,
)
from pipeline.commands.adapt.students import DualStudent, StudentTrainer, chosen_hyperparameters, student_scorer
from pipeline.commands.adapt.teacher_labels import TeacherLabels
from pipeline.commands.adapt.teachers import describe_texts, open_teacher, teacher_for_languages
from pipeline.commands.model_run import ModelResult, make_and_register
from pipeline.inputs.base import DescribedInput
from pipeline.inputs.sources import name_inputs
from pipeline.models.folder import ModelFolder
from pipeline.models.model import Model
from pipeline.runners.training.trainer import check_trainable
from pipeline.settings.training import AUTO_STUDENT, TEACHER_ALONE_SAMPLE, AdaptSettings, DistillSettings
from pipeline.storage.path import StoragePath
from pipeline.tracking.training_log import TrainingLog
from tars_model import Catalog
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.checkpoints.trained_texts import write_trained_texts
from tars_model.classifiers.kinds import KINDS, kind_named, training_method_for
from tars_model.decisions.metrics import LabelMetrics
from tars_model.fingerprints import fingerprint_json
from tars_model.training.examples import LabelSpace

STUDENT_ARCHITECTURE = "dual"
# `--student auto` tries a static student from so many documents on, and takes it if it agrees so often with the dual.
LARGE_CORPUS = 200_000
MATCHING_AGREEMENT = 0.9
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class DistillResult(ModelResult):
    kind: str
    sample: int
    held_out: int
    # The share of held-out documents with the teacher's label; micro F1 if a document may have several.
    # This and the teacher's other figures are None where there is no teacher.
    agreement: float | None = None
    labels: dict[str, LabelMetrics] = field(default_factory=dict)
    teacher_documents_per_second: float | None = None
    student_documents_per_second: float
    speedup: float | None = None
    # The --dtype in which it learnt, and in which both were timed.
    dtype: str = "auto"
    # Labels that the student gave no held-out document.
    never_chosen: list[str] = field(default_factory=list)
    # Some of names, descriptions, examples, corpus and teacher.
    relied_on: list[str] = field(default_factory=lambda: ["teacher"])
    # How often the corpus alone gave the teacher's label where that was sure, and a static student the dual one's.
    corpus_agreement: float | None = None
    static_agreement: float | None = None


@dataclass(frozen=True, kw_only=True)
class AdaptResult(DistillResult, Findings):
    pass


def run_distillation(settings: DistillSettings) -> DistillResult:
    adapting = AdaptSettings.model_construct(**dict(settings), rely_on="teacher", teacher_sample=settings.sample)
    return Adaptation(adapting, settings.plain_catalog(), find_corpus(adapting), is_distilling=True).make_student()


def run_adaptation(settings: AdaptSettings) -> AdaptResult:
    return adapt_to(settings, find_corpus(settings))


def adapt_to(settings: AdaptSettings, files: Sequence[DescribedInput], track: bool = True) -> AdaptResult:
    settings = with_fastest_dtype(settings)
    adaptation = Adaptation(settings, settings.catalog(without=settings.none_label), files)
    made = adaptation.make_student(track)
    saved = Checkpoint.open(ModelFolder(settings.output).local_copy())
    findings = examine(student_scorer(settings, adaptation.catalog, saved), adaptation.texts)
    return AdaptResult(**vars(made), **vars(findings))


class Adaptation:
    def __init__(
        self, settings: AdaptSettings, catalog: Catalog, files: Sequence[DescribedInput], is_distilling: bool = False
    ) -> None:
        self.settings = settings
        self.catalog = catalog.uncalibrated()
        self.examples = read_examples(settings, self.catalog)
        # Any other --student names the encoder of a dual one.
        faster_kinds = {name: kind_named(name) for name in KINDS if kind_named(name).is_fitted_to_dual}
        self.faster_kind = faster_kinds.get(settings.student)
        self.is_auto = settings.student == AUTO_STUDENT
        self.texts = draw_texts(settings, files, self.catalog)
        encoder = settings.encoder if self.faster_kind or self.is_auto else settings.student
        self.teacher = open_teacher(settings, self.catalog)
        self.is_distilling = is_distilling
        if encoder and is_distilling:
            origin = Model.resolve(encoder)
        else:
            languages = CorpusLanguages(self.texts, self.catalog)
            origin = languages.choose_encoder(encoder)
            self.teacher = teacher_for_languages(self.teacher, languages, self.texts)
        if self.is_auto and origin.kind.faster_kind and sum(file.rows for file in files) >= LARGE_CORPUS:
            self.faster_kind = faster_kinds.get(origin.kind.faster_kind)
        # Clusters give a text one label, so they serve several only for want of a teacher.
        suits_corpus = not settings.multi_label or not self.teacher
        self.tries_corpus = settings.rely_on == "corpus" or (settings.rely_on == "auto" and suits_corpus)
        if self.tries_corpus:
            origin.require_embeddings("--student")
        self.further = draw_further(settings, files, self.texts, settings.static_sample if self.faster_kind else 0)
        self.base = origin.with_overrides(settings.overrides).checkpoint
        self.method = training_method_for(self.base, STUDENT_ARCHITECTURE)
        # --template is the teacher's. A student keeps its own, and stores it.
        self.space = LabelSpace([self.catalog], [settings.multi_label], self.method.template_for(self.base))
        check_trainable(self.base, self.space, self.method, settings.worker_options)

    def make_student(self, track: bool = True) -> DistillResult:
        origin = self.teacher.model if self.teacher else None
        made, report = make_and_register(
            self.settings, self._describe(), self._make, origin, self.settings.storage, track
        )
        for warning in report.pop("warnings"):
            log.warning("%s", warning)
        report["labels"] = {id_: LabelMetrics(**figures) for id_, figures in report.get("labels", {}).items()}
        return DistillResult(**vars(made), **report)

    def _describe(self) -> dict[str, Any]:
        settings = self.settings
        description = describe_texts(self.texts) | chosen_hyperparameters(settings)
        description |= self.teacher.describe() if self.teacher else {"catalog_fingerprint": self.catalog.fingerprint}
        description |= {
            "student": settings.student if self.faster_kind else self.method.architecture,
            "model_fingerprint": self.base.fingerprint,
            "static_sample_fingerprint": fingerprint_json(self.further.to_pylist()),
        }
        if self.catalog.tree:
            description["tree_fingerprint"] = self.catalog.fingerprint
        # Only where they matter, so that a student of the first release is still known as the same one.
        if self.tries_corpus or self.examples or self.catalog.hints or settings.teacher_sample != settings.sample:
            description |= settings.model_dump(include={"rely_on", "teacher_sample", "multi_label"})
            description["examples_fingerprint"] = fingerprint_json(self.examples)
            description["descriptions_fingerprint"] = fingerprint_json([label.description for label in self.catalog])
        return description

    def _make(self, location: StoragePath, run: TrainingLog, scratch: Path) -> tuple[Path, dict[str, Any]]:
        settings = self.settings
        teacher = self.teacher
        run.describe_sources(model=self.base.name, data=name_inputs(settings.inputs))
        run.describe_sources(**{"teacher": teacher.name} if teacher else {})
        trainer = StudentTrainer(
            settings=settings,
            method=self.method,
            base=self.base,
            space=self.space,
            location=location,
            run=run,
            scratch=scratch,
        )

        corpus = CorpusLearner(trainer, teacher, self.texts, self.examples) if self.tries_corpus else None
        corpus_agreement, is_trusted = corpus.is_trusted() if corpus else (None, False)
        doubts = []
        if corpus and not is_trusted:
            doubts.append(_disagreement(corpus_agreement or 0, is_overruled=settings.rely_on == "corpus"))
        if corpus and (is_trusted or settings.rely_on == "corpus"):
            dual = corpus.learn()
        else:
            log.info("Learning from the teacher's answers.")
            dual = self._learn_from_teacher(trainer, corpus.check.asked if corpus and corpus.check else self.texts[:0])

        model, static_agreement = self._choose_student(trainer, dual)
        further = self.further
        # A test set is drawn from the corpus, and `adapt` has seen true labels only for its examples.
        trained = [dual.taught.texts, further] if self.is_distilling else [texts_of_examples(self.examples)]
        write_trained_texts(model, [text for texts in trained for text in texts.to_pylist()], self.base.folder)
        student = trainer.scorer(Checkpoint.open(model))
        report = compare(trainer, teacher, dual, student, pa.concat_arrays([self.texts, further]))
        return model, report | {
            "kind": student.model.checkpoint.card.kind,
            "sample": len({example.text for example in [*dual.taught.examples, *dual.held_out.examples]}),
            "relied_on": dual.relied_on,
            "corpus_agreement": corpus_agreement,
            "static_agreement": static_agreement,
            "warnings": doubts + report["warnings"],
        }

    def _learn_from_teacher(self, trainer: StudentTrainer, asked_already: pa.Array) -> DualStudent:
        assert self.teacher
        most = self.settings.teacher_sample or TEACHER_ALONE_SAMPLE
        others = self.teacher.judgeable(without_texts(self.texts, asked_already))
        asked = pa.concat_arrays([asked_already, others])[:most]
        # The teacher's label for a text must not contradict the user's.
        held_out, taught = self.teacher.label(without_texts(asked, texts_of_examples(self.examples))).split()
        taught = TeacherLabels(taught.examples + self.examples, taught.chosen + [e.labels for e in self.examples])
        folder = shutil.copytree(trainer.train_dual(taught.examples, is_noisy=True).folder, trainer.scratch / "dual")
        relied_on = ["examples", "teacher"] if self.examples else ["teacher"]
        return DualStudent(folder=folder, taught=taught, held_out=held_out, relied_on=relied_on)

    def _choose_student(self, trainer: StudentTrainer, dual: DualStudent) -> tuple[Path, float | None]:
        if not self.faster_kind:
            return dual.folder, None
        faster, agreement = trainer.fit_faster(self.faster_kind, dual, self.further, compare=self.is_auto)
        is_good_enough = not self.is_auto or (agreement or 0) >= MATCHING_AGREEMENT
        return faster if is_good_enough else dual.folder, agreement


def _disagreement(agreement: float, is_overruled: bool) -> str:
    outcome = "Check the result with `tars evaluate`" if is_overruled else "So the student learnt from the teacher"
    return (
        f"The corpus's clusters agree with only {agreement:.0%} of the teacher's sure answers, as they do where labels "
        f"are not topics. {outcome}. A few --examples of each label would help most."
    )
