"""What a step is, and the services through which it runs models."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from tars_model.adapt.recipe import Recipe
from tars_model.adapt.state import Answer, Facts, State
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.training.examples import Example

if TYPE_CHECKING:
    from tars_model.adapt.head import Head


class Services(Protocol):
    """Services do all that needs a model, wherever it runs. In their answers, `row` is a place in the given texts."""

    def embed(self, encoder: Checkpoint, texts: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each text."""

    def embed_labels(self, encoder: Checkpoint) -> np.ndarray:
        """Return the encoder's unit vector for each label of the catalog."""

    def teacher_reads(self, text: str) -> bool:
        """Return whether the teacher can judge a text in this one's language."""

    def ask(self, texts: Sequence[str], likeliest: list[list[str]] | None = None) -> list[Answer]:
        """Return the teacher's usable answers. One that pays for each label scores only each text's `likeliest` ids."""

    def score(self, model: Checkpoint, texts: Sequence[str]) -> list[Answer]:
        """Return a student's answers."""

    def train(
        self,
        examples: Sequence[Example],
        is_noisy: bool = False,
        epochs: int | None = None,
        neighbour_of: Mapping[str, str] | None = None,
    ) -> Checkpoint:
        """Train the given encoder afresh: on the examples' labels, or on a neighbour of each example's text."""

    def save_head(self, encoder: Checkpoint, head: Head) -> Checkpoint:
        """Return the encoder with this head, as a dual model."""

    def fit_static(self, dual: Checkpoint, examples: Sequence[Example]) -> Checkpoint:
        """Return a static student that starts from the dual model's vector for each token."""


class Cost(NamedTuple):
    """A cost counts how often the encoder reads a text, is trained on one, and how often the teacher reads one."""

    embedded: float = 0
    trained: float = 0
    teacher_passes: float = 0


@dataclass(frozen=True)
class Step(ABC):
    """A step turns one state into the next."""

    @abstractmethod
    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Return the state after this step."""

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Return about how much work the models do for this step. Work on arrays counts as none."""
        return Cost()
