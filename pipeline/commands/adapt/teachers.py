"""The models that can be asked about a sample: one of our own kinds, or a language model."""

import logging
import statistics
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pipeline.commands.adapt.answers import answers_in, certain_answer, keeping_scores, over_all_nodes, text_table
from pipeline.commands.adapt.cache import TEACHER_REPLIES, TEACHER_SCORES, Cache
from pipeline.commands.adapt.sample import FEWEST_TEXTS
from pipeline.models.language_model import CALLS_AT_ONCE, PREFIX, LanguageModel
from pipeline.models.model import Model
from pipeline.models.scorer import RowOptions, Scorer
from pipeline.models.timing import time_scorer
from pipeline.runners.scoring.in_memory import tag_piece
from pipeline.settings.training import NO_TEACHER, AdaptSettings
from tars_model import Catalog, Classifier, Label, TarsError
from tars_model.adapt.state import Answer
from tars_model.engines.runtime import Dtype

MOST_LABELS_TO_SCORE = 50
SCORING_SHORTLIST = 10
MOST_LABELS_IN_A_PROMPT = 200
PROMPT_SHORTLIST = 50
TEXTS_IN_A_PIECE = 64
# Beside the corpus, the start of a text teaches as much as the whole.
CHARACTERS_READ = 700
TIMING_SECONDS = 0.4
log = logging.getLogger("tars")


class Teacher(ABC):
    """A teacher labels texts. It knows no tree: it is asked about the leaves, each named after its ancestors."""

    name: str
    # None for one that cannot be measured as a baseline.
    model: Model | None = None
    # How often it reads a text to judge all labels.
    passes_per_text = 1
    reads_only_english = False
    # Whether a low score says that a label does not hold. An untrained dual model's says only that it is far.
    refuses = True

    def __init__(self, settings: AdaptSettings, catalog: Catalog) -> None:
        self.settings = settings
        self.tree = catalog.tree
        self.catalog = Catalog(catalog.flattened.labels[leaf] for leaf in self.tree.leaves) if self.tree else catalog

    def ask(self, texts: Sequence[str], offered: list[list[str]] | None, cache: Cache) -> list[Answer]:
        """Return the usable answers. A teacher that pays for each label scores only each text's `offered` ids."""
        if not texts:
            return []
        answers = self._ask(texts, offered, cache)
        if len(answers) < min(FEWEST_TEXTS, len(texts)):
            raise TarsError(f"The teacher scored only {len(answers)} documents. Check it with `tars predict`.")
        return [over_all_nodes(answer, self.tree) for answer in answers] if self.tree else answers

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return what a student's record says of its teacher."""

    @abstractmethod
    def documents_per_second(self, texts: pa.Array) -> float:
        """Return the teacher's speed on such texts."""

    @abstractmethod
    def _ask(self, texts: Sequence[str], offered: list[list[str]] | None, cache: Cache) -> list[Answer]: ...


def open_teacher(settings: AdaptSettings, catalog: Catalog, dtype: Dtype) -> Teacher | None:
    """Return the teacher that the settings name, if they name one."""
    if settings.teacher == NO_TEACHER:
        return None
    if settings.teacher.startswith(PREFIX):
        return LanguageModelTeacher(settings, catalog)
    return ModelTeacher(settings, catalog, dtype)


class ModelTeacher(Teacher):
    """A teacher that is any model that `tars score` can use."""

    def __init__(self, settings: AdaptSettings, catalog: Catalog, dtype: Dtype) -> None:
        super().__init__(settings, catalog)
        # The prompts are the student's, and the sample has been cleaned already.
        overrides = settings.overrides.without_prompts
        options = replace(settings.scorer_options(settings.teacher), overrides=overrides, raw_text=True, dtype=dtype)
        options = replace(options, rule=replace(options.rule, force_label=True))
        scorer = Scorer.resolve(options, self.catalog)
        is_costly = scorer.model.kind.cost_grows_with_labels and len(self.catalog) > MOST_LABELS_TO_SCORE
        if is_costly and not scorer.shortlist:
            picker = Model.resolve(settings.shortlist_model).with_overrides(overrides)
            scorer = replace(scorer, shortlist=SCORING_SHORTLIST, picker=picker)
        self.scorer = scorer
        self.model = scorer.model
        self.name = scorer.model.checkpoint.name
        self.passes_per_text = scorer.passes_per_text
        self.reads_only_english = scorer.with_model(scorer.model).classifier("cpu").reads_only_english
        self.refuses = bool(scorer.model.checkpoint.card.pair or scorer.model.checkpoint.card.taught)
        self._speed: float | None = None

    def describe(self) -> dict[str, Any]:
        """Return the teacher's fingerprints and settings."""
        return {
            "teacher_fingerprint": " ".join(model.fingerprint for model in self.scorer.checkpoints),
            "catalog_fingerprint": self.catalog.fingerprint,
            "template": self.scorer.template,
            "shortlist": self.scorer.shortlist,
            **self.settings.model_dump(include={"multi_label", "threshold", "long_text"}),
        }

    def documents_per_second(self, texts: pa.Array) -> float:
        """Time the teacher on this machine, once."""
        self._speed = self._speed or time_scorer(self.scorer, texts, TIMING_SECONDS).documents_per_second
        return self._speed

    def _ask(self, texts: Sequence[str], offered: list[list[str]] | None, cache: Cache) -> list[Answer]:
        scorer = self.scorer
        documents = text_table(texts)
        if offered and scorer.model.kind.cost_grows_with_labels:
            scorer = replace(scorer, shortlist=None, picker=None)
            if scorer.long_text == "truncate":
                documents = text_table([text[:CHARACTERS_READ] for text in texts])
            documents = documents.append_column("candidates", [offered])
        elif scorer.shortlist != self.settings.shortlist:
            log.info(
                "The teacher scores a shortlist of %s labels for each document; --shortlist %s has it score them all.",
                scorer.shortlist,
                len(self.catalog),
            )
        scorer = keeping_scores(scorer)
        request = [scorer.recipe(RowOptions()).fingerprint, scorer.dtype]
        pieces = [documents.slice(start, TEXTS_IN_A_PIECE) for start in range(0, len(texts), TEXTS_IN_A_PIECE)]
        results = cache.run(TEACHER_SCORES, request, scorer, tag_piece, pieces, self.settings.placement)
        return answers_in(results, texts, scorer)


class LanguageModelTeacher(Teacher):
    """A teacher that is a language model behind an OpenAI-compatible server."""

    def __init__(self, settings: AdaptSettings, catalog: Catalog) -> None:
        super().__init__(settings, catalog)
        self.language_model = LanguageModel(settings.teacher.removeprefix(PREFIX), settings.multi_label)
        self.name = settings.teacher
        self.shortlist = settings.shortlist
        if not self.shortlist and len(self.catalog) > MOST_LABELS_IN_A_PROMPT:
            self.shortlist = PROMPT_SHORTLIST
        self.seconds: list[float] = []

    def describe(self) -> dict[str, Any]:
        """Return the teacher's name and settings."""
        return {
            "teacher": self.name,
            "catalog_fingerprint": self.catalog.fingerprint,
            "shortlist": self.shortlist,
            "multi_label": self.settings.multi_label,
            **{f"teacher_{name}": str(value) for name, value in self.language_model.parameters.items()},
        }

    def documents_per_second(self, texts: pa.Array) -> float:
        """Return the speed of the replies so far."""
        return CALLS_AT_ONCE / statistics.mean(self.seconds)

    def _ask(self, texts: Sequence[str], offered: list[list[str]] | None, cache: Cache) -> list[Answer]:
        prompted = self._prompted(texts)
        replies = self.language_model.ask(list(texts), prompted, cache.storage / TEACHER_REPLIES)
        positions = self.catalog.positions
        self.seconds += [reply.seconds for reply in replies]
        return [
            certain_answer(
                row, texts[row], [positions[id_] for id_ in reply.ids], (positions[x.id] for x in prompted[row])
            )
            for row, reply in enumerate(replies)
            if reply.ids is not None
        ]

    def _prompted(self, texts: Sequence[str]) -> list[list[Label]]:
        """Return the labels to put in each text's prompt."""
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
