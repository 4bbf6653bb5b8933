"""The models that can be asked about a sample: one of our own kinds, or a language model."""

import logging
import statistics
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pipeline.commands.adapt.defaults import CorpusLanguages
from pipeline.commands.adapt.sample import FEWEST_DOCUMENTS
from pipeline.commands.adapt.teacher_labels import TeacherLabels, score_on_pool
from pipeline.commands.model_run import open_storage
from pipeline.models.language_model import CALLS_AT_ONCE, PREFIX, LanguageModel
from pipeline.models.model import Model
from pipeline.models.scorer import Scorer
from pipeline.models.timing import time_scorer
from pipeline.settings.training import NO_TEACHER, AdaptSettings
from tars_model import Catalog, Classifier, InputError, Label, TarsError
from tars_model.fingerprints import fingerprint_json
from tars_model.languages import ENGLISH, language_of
from tars_model.training.examples import Example

LARGE_CATALOG = 50
LARGE_CATALOG_SHORTLIST = 10
MOST_LABELS_IN_A_PROMPT = 200
PROMPT_SHORTLIST = 50
FEWEST_TO_JUDGE = 50
log = logging.getLogger("tars")


class Teacher(ABC):
    """It knows no tree: it is asked about the leaves, each named after its ancestors."""

    name: str
    # None for one that cannot be measured as a baseline.
    model: Model | None = None

    def __init__(self, settings: AdaptSettings, catalog: Catalog) -> None:
        self.settings = settings
        self.students_catalog = catalog
        self.catalog = Catalog(catalog.flattened.labels[at] for at in catalog.tree.leaves) if catalog.tree else catalog
        self.keeps_to_english = False

    @property
    def reads_only_english(self) -> bool:
        return False

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """All that decides its answers, beside the texts."""

    @abstractmethod
    def _label(self, texts: pa.Array, likeliest: list[list[str]] | None) -> TeacherLabels: ...

    @abstractmethod
    def documents_per_second(self, texts: pa.Array) -> float: ...

    def judgeable(self, texts: pa.Array) -> pa.Array:
        if not self.keeps_to_english:
            return texts
        return texts.filter(pa.array([language_of(text) == ENGLISH for text in texts.to_pylist()], pa.bool_()))

    def label(self, texts: pa.Array, likeliest: list[list[str]] | None = None) -> TeacherLabels:
        """Each example's `row` is its text's place. The answers are kept, and serve any later student.

        A teacher that pays for each label looks only at the `likeliest` ids of each text.
        """
        answers = self._label(texts, likeliest)
        if len(answers) < min(FEWEST_DOCUMENTS, len(texts)):
            raise TarsError(f"The teacher scored only {len(answers)} documents. Check it with `tars predict`.")
        return answers.from_leaves_of(self.students_catalog.tree) if self.students_catalog.tree else answers


def open_teacher(settings: AdaptSettings, catalog: Catalog) -> Teacher | None:
    if settings.teacher == NO_TEACHER:
        return None
    return (LanguageModelTeacher if settings.teacher.startswith(PREFIX) else ModelTeacher)(settings, catalog)


def teacher_for_languages(teacher: Teacher | None, languages: CorpusLanguages, texts: pa.Array) -> Teacher | None:
    """An English teacher judges only English texts. It is done without where there are too few."""
    if not (teacher and languages.others and teacher.reads_only_english):
        return teacher
    teacher.keeps_to_english = True
    has_enough_english = len(teacher.judgeable(texts)) >= FEWEST_TO_JUDGE
    if has_enough_english and not languages.of_labels:
        log.info("%s reads only English, so it is asked only about the English texts.", teacher.name)
        return teacher
    cause = f"The teacher {teacher.name} reads only English, but {languages.others}."
    if teacher.settings.rely_on == "teacher" and has_enough_english:
        log.warning("%s Check the result with `tars evaluate`.", cause)
        return teacher
    if teacher.settings.rely_on == "teacher":
        raise InputError(f"{cause} Give a multilingual --teacher, or leave out --rely-on.")
    log.warning("%s So nothing checks the corpus's clusters: read the typical texts, or give a few --examples.", cause)
    return None


def describe_texts(texts: pa.Array) -> dict[str, Any]:
    return {"sample": len(texts), "sample_fingerprint": fingerprint_json(texts.to_pylist())}


class ModelTeacher(Teacher):
    def __init__(self, settings: AdaptSettings, catalog: Catalog) -> None:
        super().__init__(settings, catalog)
        # The prompts are the student's.
        options = replace(settings.scorer_options(settings.teacher), overrides=settings.overrides.without_prompts)
        scorer = Scorer.resolve(options, self.catalog)
        if not scorer.shortlist and scorer.model.kind.cost_grows_with_labels and len(self.catalog) > LARGE_CATALOG:
            picker = Model.resolve(settings.shortlist_model).with_overrides(settings.overrides.without_prompts)
            scorer = replace(scorer, shortlist=LARGE_CATALOG_SHORTLIST, picker=picker)
        self.scorer = scorer
        self.model = scorer.model
        self.name = scorer.model.checkpoint.name

    @property
    def reads_only_english(self) -> bool:
        return self.scorer.with_model(self.scorer.model).classifier("cpu").reads_only_english

    def describe(self) -> dict[str, Any]:
        scorer = self.scorer
        return {
            "teacher_fingerprint": " ".join(model.fingerprint for model in scorer.checkpoints),
            "catalog_fingerprint": self.catalog.fingerprint,
            "template": scorer.template,
            "shortlist": scorer.shortlist,
            **self.settings.model_dump(include={"multi_label", "threshold", "long_text"}),
        }

    def _label(self, texts: pa.Array, likeliest: list[list[str]] | None) -> TeacherLabels:
        scorer = self.scorer
        candidates = likeliest if scorer.model.kind.cost_grows_with_labels else None
        if candidates:
            scorer = replace(scorer, shortlist=None, picker=None)
        elif scorer.shortlist != self.settings.shortlist:
            log.info(
                "The teacher scores a shortlist of %s labels for each document; --shortlist %s has it score them all.",
                scorer.shortlist,
                len(self.catalog),
            )
        key = fingerprint_json(
            describe_texts(texts) | self.describe() | ({"candidates": candidates} if candidates else {})
        )[:16]
        folder = open_storage(self.settings.storage) / "teacher-scores" / key
        return score_on_pool(scorer, texts, folder, self.settings.placement, candidates)

    def documents_per_second(self, texts: pa.Array) -> float:
        return time_scorer(self.scorer, texts).documents_per_second


class LanguageModelTeacher(Teacher):
    def __init__(self, settings: AdaptSettings, catalog: Catalog) -> None:
        super().__init__(settings, catalog)
        self.language_model = LanguageModel(settings.teacher.removeprefix(PREFIX), settings.multi_label)
        self.name = settings.teacher
        self.shortlist = settings.shortlist or (
            PROMPT_SHORTLIST if len(self.catalog) > MOST_LABELS_IN_A_PROMPT else None
        )
        self.seconds: list[float] = []

    def describe(self) -> dict[str, Any]:
        return {
            "teacher": self.name,
            "catalog_fingerprint": self.catalog.fingerprint,
            "shortlist": self.shortlist,
            "multi_label": self.settings.multi_label,
        }

    def _label(self, texts: pa.Array, likeliest: list[list[str]] | None) -> TeacherLabels:
        store = open_storage(self.settings.storage) / "teacher-answers"
        replies = self.language_model.ask(texts.to_pylist(), self._offered(texts), store)
        self.seconds += [reply.seconds for reply in replies]
        examples = [
            Example(row, 0, texts[row].as_py(), [self.catalog.positions[id_] for id_ in ids], [1.0] * len(ids))
            for row, (ids, _) in enumerate(replies)
            if ids is not None
        ]
        return TeacherLabels(examples, [example.labels for example in examples])

    def _offered(self, texts: pa.Array) -> list[list[Label]]:
        labels = list(self.catalog)
        if not self.shortlist:
            return [labels] * len(texts)
        picker = Classifier.load(Model.resolve(self.settings.shortlist_model).checkpoint)
        offered = []
        for scores in picker.stream(texts, picker.encode_catalog(self.catalog)):
            for row in scores.values:
                by_task = (sorted(task, key=lambda at: -row[at]) for task in self.catalog.tasks.values())
                offered.append([labels[at] for task in by_task for at in sorted(task[: self.shortlist])])
        return offered

    def documents_per_second(self, texts: pa.Array) -> float:
        return CALLS_AT_ONCE / statistics.mean(self.seconds)
