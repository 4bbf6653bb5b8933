"""A lesson: all that one run learns from, gathered and checked before any learning starts."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pipeline.commands.adapt.defaults import CorpusLanguages
from pipeline.commands.adapt.sample import (
    FEWEST_TEXTS,
    Sample,
    as_read,
    draw_further,
    draw_nested_sample,
    draw_sample,
    read_examples,
)
from pipeline.commands.adapt.teachers import Teacher, open_teacher
from pipeline.inputs.base import DescribedInput
from pipeline.inputs.sources import name_inputs
from pipeline.messages import counted
from pipeline.models.folder import ModelFolder
from pipeline.models.model import Model
from pipeline.models.scorer import Scorer
from pipeline.settings.training import AUTO_STUDENT, STATIC_STUDENT, AdaptSettings
from tars_model import Catalog, DecisionRule, InputError
from tars_model.adapt.plan import tries_static
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.state import State, with_examples
from tars_model.adapt.tasks import tasks_of
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, Checkpoint
from tars_model.classifiers.kinds import training_method_for
from tars_model.classifiers.overrides import ModelOverrides
from tars_model.engines.runtime import Dtype
from tars_model.fingerprints import fingerprint_json
from tars_model.languages import ENGLISH, language_of
from tars_model.training.examples import Example, LabelSpace
from tars_model.training.hyperparameters import TrainingMethod

# An English teacher is done without where the sample has fewer English texts.
FEWEST_TO_JUDGE = 50
log = logging.getLogger("tars")


def recipe_for(settings: AdaptSettings, recipe: Recipe) -> Recipe:
    """Return the recipe with the user's choices in it."""
    recipe = replace(recipe, seed=settings.seed, rely_on=settings.rely_on)
    if settings.teacher_sample:
        recipe = replace(recipe, questions=settings.teacher_sample)
    if settings.epochs or settings.layers:
        recipe = replace(recipe, trains_encoder="always")
    # Stored vectors are filed by their arithmetic, so a student that reads them keeps to float32.
    if settings.vectors:
        recipe = replace(recipe, tries_coarse_dtypes=False)
    if settings.student == STATIC_STUDENT:
        return replace(recipe, static="only")
    # A cascade would leave the GPUs that were asked for idle.
    if settings.student != AUTO_STUDENT or settings.device == "cuda":
        return replace(recipe, static="never")
    return recipe


def _sample_for(settings: AdaptSettings, files: Sequence[DescribedInput], size: int, recipe: Recipe) -> Sample:
    """Return the nested sample, unless the output's model was made from one that was drawn all at once."""
    sample = draw_nested_sample(settings, files, size, recipe)
    recorded = ModelFolder(settings.output).record().get("settings", {}).get("sample_fingerprint")
    if size > recipe.smallest_sample and recorded not in (None, fingerprint_json(sample.texts)):
        at_once = draw_sample(settings, files, size)
        if fingerprint_json(at_once.texts) == recorded:
            return at_once
    return sample


@dataclass(frozen=True, kw_only=True)
class Lesson:
    """A lesson has the texts, the labels, the teacher and the encoder of one run. Making it runs no model."""

    settings: AdaptSettings
    recipe: Recipe
    catalog: Catalog
    files: Sequence[DescribedInput]
    sample: Sample
    examples: list[Example]
    teacher: Teacher | None
    # The dual model to start from, as the user named it. None leaves it to the corpus's languages.
    encoder: str | None
    # The arithmetic in which the models run.
    dtype: Dtype
    asks_only_about_english: bool = False

    @classmethod
    def prepare(
        cls, settings: AdaptSettings, catalog: Catalog, files: Sequence[DescribedInput], recipe: Recipe, dtype: Dtype
    ) -> Lesson:
        """Read the examples, draw the sample and open the teacher."""
        catalog = catalog.uncalibrated()
        recipe = recipe_for(settings, recipe)
        examples = read_examples(settings, catalog)
        size = settings.sample or recipe.sample_size(len(catalog))
        if settings.rely_on != "teacher":
            size = min(size, recipe.most_cells // len(catalog))
        sample = _sample_for(settings, files, size, recipe)
        if len(sample.texts) < FEWEST_TEXTS:
            raise InputError(
                f"The sample of {name_inputs(settings.inputs)} has only {counted(len(sample.texts), 'distinct text')}, "
                f"and a student needs at least {FEWEST_TEXTS}. Check --text-column, or give more documents."
            )
        return cls(
            settings=settings,
            recipe=recipe,
            catalog=catalog,
            files=files,
            sample=sample,
            examples=examples,
            teacher=open_teacher(settings, catalog, dtype),
            dtype=dtype,
            encoder=settings.student if settings.names_encoder_as_student else settings.encoder,
        )

    def suited_to_languages(self) -> Lesson:
        """Return the lesson with an encoder that reads the corpus, and with an English teacher kept to English."""
        languages = CorpusLanguages(self.sample.texts, self.catalog)
        lesson = replace(self, encoder=languages.choose_encoder(self.encoder))
        if not (self.teacher and self.teacher.reads_only_english and languages.others):
            return lesson
        lesson = replace(lesson, asks_only_about_english=True)
        has_enough_english = sum(map(lesson.teacher_reads, self.sample.texts)) >= FEWEST_TO_JUDGE
        cause = f"The teacher {self.teacher.name} reads only English, but {languages.others}."
        if has_enough_english and not languages.of_labels:
            log.info("%s reads only English, so it is asked only about the English texts.", self.teacher.name)
        elif self.recipe.rely_on != "teacher":
            log.warning(
                "%s So nothing checks the corpus's clusters: read the typical texts, or give --examples.", cause
            )
            return replace(lesson, teacher=None)
        elif has_enough_english:
            log.warning("%s Check the result with `tars evaluate`.", cause)
        else:
            raise InputError(f"{cause} Give a multilingual --teacher, or leave out --rely-on.")
        return lesson

    def teacher_reads(self, text: str) -> bool:
        """Return whether the teacher may be asked about the text."""
        return not self.asks_only_about_english or language_of(text) == ENGLISH

    @cached_property
    def origin(self) -> Model:
        """Return the encoder that the student starts from."""
        return Model.resolve(self.encoder or DEFAULT_DUAL_MODEL).with_overrides(self.settings.overrides)

    @property
    def base(self) -> Checkpoint:
        """Return that encoder's checkpoint, without any head that it has from an earlier run."""
        return replace(self.origin.checkpoint, card=self.origin.checkpoint.card.without_head())

    @property
    def may_change_encoder(self) -> bool:
        """Return whether the encoder is the English default, and the user has said nothing that bears on it."""
        settings = self.settings
        is_chosen = settings.encoder or settings.names_encoder_as_student or settings.vectors or settings.layers
        return self.encoder == DEFAULT_DUAL_MODEL and not is_chosen and settings.overrides == ModelOverrides()

    @cached_property
    def method(self) -> TrainingMethod:
        """Return how the encoder is trained."""
        return training_method_for(self.base, "dual")

    @cached_property
    def space(self) -> LabelSpace:
        """Return the labels as the student reads them. `--template` is the teacher's, and a student keeps its own."""
        return LabelSpace([self.catalog], [self.settings.multi_label], self.method.template_for(self.base))

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """Return the user's settings for training, with None for those that were not given."""
        return self.settings.model_dump(include={"seed", "epochs", "batch_size", "learning_rate", "layers"})

    @property
    def documents(self) -> int:
        """Return how many rows the corpus has."""
        return sum(file.rows for file in self.files)

    @property
    def fits_static(self) -> bool:
        """Return whether the plan fits a static student."""
        return tries_static(self.documents, self.recipe)

    @cached_property
    def further_texts(self) -> list[str]:
        """Return texts beyond the sample, for the word models. A student that is only trained has no use for them."""
        is_used = self.fits_static or self.recipe.rely_on != "teacher"
        return draw_further(self.settings, self.files, self.sample.texts) if is_used and self.sample.is_full else []

    @property
    def embedded_texts(self) -> list[str]:
        """Return the start of the sample that the encoder reads."""
        if self.settings.sample or self.recipe.rely_on == "teacher":
            return self.sample.texts
        return self.sample.texts[: self.recipe.embedded(len(self.catalog))]

    @cached_property
    def first_state(self) -> State:
        """Return the state that the plan starts from."""
        embedded = len(self.embedded_texts)
        texts, examples = with_examples(self.embedded_texts, as_read(self.examples, self.settings.raw_text))
        return State(
            catalog=self.catalog,
            tasks=tasks_of(self.catalog, self.settings.multi_label),
            multi_label=self.settings.multi_label,
            texts=texts,
            examples=examples,
            further_texts=[*self.sample.texts[embedded:], *self.further_texts],
            documents=self.documents,
            teacher_passes=self.teacher.passes_per_text if self.teacher else 0,
            teacher_refuses=bool(self.teacher and self.teacher.refuses),
            model=self.base,
        )

    def scorer(self, model: Checkpoint) -> Scorer:
        """Return a scorer for an encoder or a student. The texts that it gets have been cleaned already."""
        settings = self.settings
        return Scorer(
            model=Model(model),
            picker=None,
            shortlist=None,
            catalog=self.catalog,
            template=model.card.template,
            rule=DecisionRule(multi_label=settings.multi_label, threshold=settings.threshold),
            device=settings.device,
            dtype=self.dtype,
            long_text=settings.long_text,
            raw_text=True,
        )

    def describe(self) -> dict[str, Any]:
        """Return what the student's record says it was made from. A folder with the same record is not made again."""
        settings = self.settings
        description = self.hyperparameters | {
            "sample": len(self.sample.texts),
            "sample_fingerprint": fingerprint_json(self.sample.texts),
            "catalog_fingerprint": self.catalog.fingerprint,
            "student": settings.student if self.fits_static else self.method.architecture,
            "model_fingerprint": self.base.fingerprint,
            "static_sample_fingerprint": fingerprint_json(self.further_texts if self.fits_static else []),
        }
        if self.teacher:
            description |= self.teacher.describe()
        if self.catalog.tree:
            description["tree_fingerprint"] = self.catalog.fingerprint
        # These are left out where they play no part, so that a stored student of `distill` is still known.
        is_distilled = self.recipe.rely_on == "teacher" and settings.teacher_sample == settings.sample
        if not is_distilled or self.examples or self.catalog.hints:
            description |= settings.model_dump(include={"rely_on", "teacher_sample", "multi_label"})
            description["examples_fingerprint"] = fingerprint_json(self.examples)
            description["descriptions_fingerprint"] = fingerprint_json([label.description for label in self.catalog])
        return description
