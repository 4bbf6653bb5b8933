"""The models that can be asked about a sample: one of our own kinds, or a language model."""

import logging
import statistics
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pipeline.commands.adapt.sample import FEWEST_DOCUMENTS
from pipeline.commands.adapt.teacher_labels import TeacherLabels, score_on_pool
from pipeline.commands.model_run import open_storage
from pipeline.models.language_model import CALLS_AT_ONCE, PREFIX, LanguageModel
from pipeline.models.model import Model
from pipeline.models.scorer import Scorer
from pipeline.models.timing import time_scorer
from pipeline.settings.training import NO_TEACHER, AdaptSettings
from tars_model import Catalog, Classifier, Label, TarsError
from tars_model.fingerprints import fingerprint_json
from tars_model.training.examples import Example

LARGE_CATALOG = 50
LARGE_CATALOG_SHORTLIST = 10
# Enough to check the corpus's labels, which are nearly always among them.
CHECKING_SHORTLIST = 8
MOST_LABELS_IN_A_PROMPT = 200
PROMPT_SHORTLIST = 50
log = logging.getLogger("tars")


class Teacher(ABC):
    name: str
    # None for one that cannot be measured as a baseline.
    model: Model | None = None

    def __init__(self, settings: AdaptSettings, catalog: Catalog) -> None:
        self.settings = settings
        self.catalog = catalog

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """All that decides its answers, beside the texts."""

    @abstractmethod
    def _label(self, texts: pa.Array, only_to_check: bool) -> TeacherLabels: ...

    @abstractmethod
    def documents_per_second(self, texts: pa.Array) -> float: ...

    def label(self, texts: pa.Array, only_to_check: bool = False) -> TeacherLabels:
        """Each example's `row` is its text's place. The answers are kept, and serve any later student."""
        answers = self._label(texts, only_to_check)
        if len(answers) < min(FEWEST_DOCUMENTS, len(texts)):
            raise TarsError(f"The teacher scored only {len(answers)} documents. Check it with `tars predict`.")
        return answers


def open_teacher(settings: AdaptSettings, catalog: Catalog) -> Teacher | None:
    if settings.teacher == NO_TEACHER:
        return None
    return (LanguageModelTeacher if settings.teacher.startswith(PREFIX) else ModelTeacher)(settings, catalog)


def describe_texts(texts: pa.Array) -> dict[str, Any]:
    return {"sample": len(texts), "sample_fingerprint": fingerprint_json(texts.to_pylist())}


class ModelTeacher(Teacher):
    def __init__(self, settings: AdaptSettings, catalog: Catalog) -> None:
        super().__init__(settings, catalog)
        # The prompts are the student's.
        options = replace(settings.scorer_options(settings.teacher), overrides=settings.overrides.without_prompts)
        self.as_given = Scorer.resolve(options, catalog)
        self.scorer = self._with_shortlist(LARGE_CATALOG_SHORTLIST, above=LARGE_CATALOG)
        self.model = self.scorer.model
        self.name = self.scorer.model.checkpoint.name

    def _with_shortlist(self, size: int, above: int) -> Scorer:
        scorer = self.as_given
        if scorer.shortlist or not scorer.model.kind.cost_grows_with_labels or len(self.catalog) <= above:
            return scorer
        picker = Model.resolve(self.settings.shortlist_model).with_overrides(self.settings.overrides.without_prompts)
        return replace(scorer, shortlist=size, picker=picker)

    def for_checking(self) -> Scorer:
        return self._with_shortlist(CHECKING_SHORTLIST, above=CHECKING_SHORTLIST)

    def describe(self, scorer: Scorer | None = None) -> dict[str, Any]:
        scorer = scorer or self.scorer
        return {
            "teacher_fingerprint": " ".join(model.fingerprint for model in scorer.checkpoints),
            "catalog_fingerprint": self.catalog.fingerprint,
            "template": scorer.template,
            "shortlist": scorer.shortlist,
            **self.settings.model_dump(include={"multi_label", "threshold", "long_text"}),
        }

    def _label(self, texts: pa.Array, only_to_check: bool) -> TeacherLabels:
        scorer = self.for_checking() if only_to_check else self.scorer
        if scorer.shortlist != self.settings.shortlist:
            log.info(
                "The teacher scores a shortlist of %s labels for each document; --shortlist %s has it score them all.",
                scorer.shortlist,
                len(self.catalog),
            )
        key = fingerprint_json(describe_texts(texts) | self.describe(scorer))[:16]
        folder = open_storage(self.settings.storage) / "teacher-scores" / key
        return score_on_pool(scorer, texts, folder, self.settings.placement)

    def documents_per_second(self, texts: pa.Array) -> float:
        return time_scorer(self.scorer, texts).documents_per_second


class LanguageModelTeacher(Teacher):
    def __init__(self, settings: AdaptSettings, catalog: Catalog) -> None:
        super().__init__(settings, catalog)
        self.language_model = LanguageModel(settings.teacher.removeprefix(PREFIX), settings.multi_label)
        self.name = settings.teacher
        self.shortlist = settings.shortlist or (PROMPT_SHORTLIST if len(catalog) > MOST_LABELS_IN_A_PROMPT else None)
        self.seconds: list[float] = []

    def describe(self) -> dict[str, Any]:
        return {
            "teacher": self.name,
            "catalog_fingerprint": self.catalog.fingerprint,
            "shortlist": self.shortlist,
            "multi_label": self.settings.multi_label,
        }

    def _label(self, texts: pa.Array, only_to_check: bool) -> TeacherLabels:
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
