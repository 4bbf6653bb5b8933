"""Sorts the sample that `adapt` would draw into groups, and finds the label of each."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import numpy as np

from pipeline.commands.adapt.cache import Cache
from pipeline.commands.adapt.embedder import Embedder
from pipeline.commands.adapt.lesson import Lesson
from pipeline.commands.adapt.run import prepare_lesson
from pipeline.commands.adapt.sample import find_corpus
from pipeline.commands.adapt.services import CachedServices
from pipeline.commands.model_run import open_storage
from pipeline.messages import counted
from pipeline.settings.discovery import DiscoverSettings
from pipeline.settings.training import NO_TEACHER, AdaptSettings
from pipeline.tracking.training_log import TrainingLog
from tars_model import Catalog, Label
from tars_model.adapt.group_labels import cuts_across_topics, label_groups, main_labels, plan_to_infer
from tars_model.adapt.groups import FEWEST_GROUPS, Group, find_groups, usual_group_count
from tars_model.adapt.plan import learn
from tars_model.adapt.state import Facts, State
from tars_model.adapt.step import Step

log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class Grouping:
    """A grouping has the sample's groups, and for each its label, if one fits, and its share of the documents."""

    # None where the user gave none.
    catalog: Catalog | None
    texts: Sequence[str]
    vectors_ND: np.ndarray
    groups: list[Group]
    labels: list[Label | None]
    shares: list[float]


def prepare_embedder(settings: DiscoverSettings) -> Embedder:
    """Draw the sample as `adapt` does, and return an embedder whose vectors `adapt` will find."""
    own = {}
    if settings.labels is None:
        # The groups stand in for the labels, so the sample is as large as that of a run on their sheet.
        own = {"labels": list(map(str, range(settings.groups or FEWEST_GROUPS))), "teacher": NO_TEACHER}
    adapting = AdaptSettings.sharing(settings, **own)
    lesson = prepare_lesson(adapting, find_corpus(adapting))
    lesson.origin.require_embeddings("--encoder")
    return Embedder(lesson, Cache(open_storage(settings.storage)))


def group_sample(settings: DiscoverSettings, embedder: Embedder) -> Grouping:
    """Embed the sample, infer its labels if there is a catalog, and sort it into groups."""
    lesson = embedder.lesson
    texts = lesson.embedded_texts
    state = None if settings.labels is None else _inferred(embedder)
    vectors_ND = embedder.embed(lesson.base, texts)
    count = settings.groups or usual_group_count(len(main_labels(lesson.catalog)) if state else 0, len(texts))
    log.info("Sorting %s into groups.", counted(len(texts), "text"))
    if state:
        rows = {text: row for row, text in enumerate(state.texts)}  # those that are examples have moved to the end
        probabilities_NL = state.probabilities_NC[[rows[text] for text in texts]][:, main_labels(state.catalog)]
        with_none_NL = np.column_stack([probabilities_NL, (1 - probabilities_NL.sum(1)).clip(0)])
        groups = find_groups(texts, vectors_ND, count, with_none_NL if cuts_across_topics(state) else None)
        positions = label_groups(groups, probabilities_NL, state)
    else:
        groups = find_groups(texts, vectors_ND, count)
        positions = [None] * len(groups)
    return Grouping(
        catalog=state.catalog if state else None,
        texts=texts,
        vectors_ND=vectors_ND,
        groups=groups,
        labels=[None if position is None else lesson.catalog.labels[position] for position in positions],
        shares=_shares(groups, lesson),
    )


def _inferred(embedder: Embedder) -> State:
    def report(_: Facts, steps: list[Step]) -> None:
        log.info("%s.", steps[0].doing)

    lesson = embedder.lesson
    cache = embedder.cache
    # Nothing is trained, so nothing is logged or written to these places.
    services = CachedServices(lesson=lesson, cache=cache, location=cache.storage, run=TrainingLog(), scratch=Path())
    return learn(lesson.first_state, services, lesson.recipe, plan_to_infer, report)


def _shares(groups: Sequence[Group], lesson: Lesson) -> list[float]:
    """Return each group's share of the documents, in which a text counts as often as it occurs."""
    texts = lesson.embedded_texts
    # Up to the first one that was not embedded, the documents are a fair sample.
    counts = Counter(takewhile(set(texts).__contains__, lesson.sample.documents))
    return [sum(counts[texts[row]] for row in group.rows) / counts.total() for group in groups]
