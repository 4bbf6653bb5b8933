"""Gives each group a short name of its own: a language model's, or else the phrase that is nearest to its centre."""

from collections.abc import Sequence

import numpy as np

from pipeline.commands.adapt.embedder import Embedder
from pipeline.commands.discover.grouping import Grouping
from pipeline.models.language_model import LanguageModel
from tars_model.adapt.graph import unit
from tars_model.catalog.sheet import NONE, TYPICAL_TEXTS, label_key
from tars_model.catalog.task_types import sounds_like_catch_all


def name_groups(grouping: Grouping, embedder: Embedder, namer: LanguageModel | None) -> list[list[str]]:
    """Return each group's phrases, with its name as the first."""
    candidates = _nearest_first(grouping, embedder)
    if namer:
        texts = [[grouping.texts[row] for row in group.rows[:TYPICAL_TEXTS]] for group in grouping.groups]
        written = namer.name_groups(candidates, texts)
        candidates = [[name, *own] if name else own for name, own in zip(written, candidates, strict=True)]
    # A new group's name becomes a label, so it must be no other label's.
    taken = {NONE, *(label_key(text) for label in grouping.catalog or () for text in (label.id, label.name))}
    named = []
    for number, (own, label) in enumerate(zip(candidates, grouping.labels, strict=True), 1):
        if not label:
            free = (name for name in own if label_key(name) not in taken and not sounds_like_catch_all(name))
            name = next(free, None) or _numbered(own, number, taken)
            taken.add(label_key(name))
            own = [name, *own]
        named.append(list(dict.fromkeys(own)))
    return named


def _nearest_first(grouping: Grouping, embedder: Embedder) -> list[list[str]]:
    """Return each group's phrases. The one that is nearest to its texts comes first, and the rest stay in order."""
    phrases = list(dict.fromkeys(phrase for group in grouping.groups for phrase in group.phrases))
    if not phrases:
        return [[] for _ in grouping.groups]
    vectors = dict(zip(phrases, embedder.embed(embedder.lesson.base, phrases), strict=True))
    ordered = []
    for group in grouping.groups:
        centre_D = unit(grouping.vectors_ND[group.rows].mean(0)) + group.centroid_D
        nearest = np.argsort([-vectors[phrase] @ centre_D for phrase in group.phrases])[:1]
        ordered.append(list(dict.fromkeys([*(group.phrases[at] for at in nearest), *group.phrases])))
    return ordered


def _numbered(phrases: Sequence[str], number: int, taken: set[str]) -> str:
    """Return a free name for a group whose phrases are all taken."""
    while label_key(name := f"{phrases[0] if phrases else 'group'} {number}") in taken:
        number += 1
    return name
