"""What a step is, and the services through which it runs models."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from tars_model.adapt.recipe import Recipe
from tars_model.adapt.state import Answer, Facts, State
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.runtime import Dtype
from tars_model.tokens.sequences import TokenLists
from tars_model.training.examples import Example


class Services(Protocol):
    """Services do all that needs a model, wherever it runs. In their answers, `row` is a place in the given texts."""

    def embed(self, encoder: Checkpoint, texts: Sequence[str], dtype: Dtype | None = None) -> np.ndarray:
        """Return a unit vector for each text. With a `dtype`, it is computed on a CPU in that arithmetic."""

    def embed_labels(self, encoder: Checkpoint) -> np.ndarray:
        """Return the encoder's unit vector for each label of the catalog."""

    def tokenise(self, encoder: Checkpoint, texts: Sequence[str]) -> TokenLists:
        """Return the tokens that the encoder reads of each text."""

    def teacher_reads(self, text: str) -> bool:
        """Return whether the teacher can judge a text in this one's language."""

    def ask(self, texts: Sequence[str], offered: list[list[str]] | None = None) -> list[Answer]:
        """Return the teacher's usable answers. One that pays for each label scores only each text's `offered` ids."""

    def teachers_encoder(self) -> Checkpoint | None:
        """Return the teacher's own layers as an encoder, or None if the student may not start from them."""

    def train(
        self,
        encoder: Checkpoint,
        examples: Sequence[Example],
        is_noisy: bool = False,
        epochs: int | None = None,
        neighbour_of: Mapping[str, str] | None = None,
    ) -> Checkpoint:
        """Train the encoder: on the examples' labels, or on a neighbour of each example's text."""


class Cost(NamedTuple):
    """A cost counts how often the encoder reads a text, is trained on one, and how often the teacher reads one."""

    embedded: float = 0
    trained: float = 0
    teacher_passes: float = 0


@dataclass(frozen=True)
class Step(ABC):
    """A step turns one state into the next."""

    # What the user is told while it runs.
    doing: ClassVar[str] = "Working"

    @abstractmethod
    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Return the state after this step."""

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Return about how much work the models do for this step. Work on arrays counts as none."""
        return Cost()
