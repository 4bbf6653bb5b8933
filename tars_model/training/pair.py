"""Train a pair model as TARS does: cross-entropy over True and False, for true labels and some false ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tars_model.checkpoints.card import ModelCard
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.torch_engine import to_tensors
from tars_model.networks.pair import PairNetwork
from tars_model.tokens.sequences import Sequences
from tars_model.training.examples import Example, LabelSpace
from tars_model.training.hyperparameters import Hyperparameters
from tars_model.training.negatives import SimilarLabels
from tars_model.training.objective import Objective, rank_and_workers


class ExamplePairs(NamedTuple):
    """The labels that one example is paired with, their targets, and the correction for sampling them."""

    labels: np.ndarray
    targets: np.ndarray
    shift: float


class PairMicroBatch(NamedTuple):
    """The pairs of one pass, as rows of the step's sequences."""

    sequences: Sequences
    rows: np.ndarray
    targets: np.ndarray
    shifts: np.ndarray
    weight: float


class PairObjective(Objective):
    """The loss of a pair model."""

    network: PairNetwork

    def __init__(self, base: Checkpoint, space: LabelSpace, hyperparameters: Hyperparameters) -> None:
        super().__init__(base, space, hyperparameters)
        self.adopt(PairNetwork(base))
        self.labels = self.tokeniser.encode_labels(space.wordings, in_pairs=True)
        token_vectors = self.network.model.get_input_embeddings().weight.detach().numpy()
        self.similar = SimilarLabels.by_tokens(self.labels, token_vectors)

    def pairs_of(self, example: Example, step: int) -> ExamplePairs:
        """Return an example's true labels and a sample of false ones, which is the same on any worker."""
        example = self.space.with_near_grades(example)
        true = self.space.true(example)
        false = drawn = np.setdiff1d(self.space.rivals(example), true)
        if self.hyperparameters.negatives != "all":
            generator = np.random.default_rng([self.hyperparameters.seed, step, example.row])
            drawn = self.similar.draw(true, false, self.hyperparameters.negatives * max(1, len(true)), generator)
        # Sampling makes true pairs seem commoner than they are. Adding the log of that factor in training, and not
        # in scoring, leaves scores that are probabilities for the whole catalog.
        shift = np.log(len(false) / len(drawn)) if len(drawn) else 0.0
        return ExamplePairs(
            np.concatenate([true, drawn]), np.concatenate([example.targets, np.zeros(len(drawn))]), shift
        )

    def micro_batches(self, batch: Sequence[Example], step: int) -> list[PairMicroBatch]:
        """Pair this worker's examples with their labels, and group the pairs by length."""
        rank, workers = rank_and_workers()
        everyone = [self.pairs_of(example, step) for example in batch]
        # A worker left without an example takes one at no weight, to join in the exchange of gradients.
        indices = range(len(batch))[rank::workers] or range(1)
        weight = (rank < len(batch)) / sum(len(pairs.labels) for pairs in everyone)
        mine = [everyone[index] for index in indices]
        owners = np.repeat(np.arange(len(mine)), [len(pairs.labels) for pairs in mine])
        sequences = self._sequences(
            [batch[index].text for index in indices], owners, np.concatenate([p.labels for p in mine])
        )
        targets = np.concatenate([pairs.targets for pairs in mine])
        shifts = np.array([p.shift for p in mine])[owners]
        # Fuller batches than in scoring: each backward pass also makes a gradient for every weight.
        plan = self.plan(sequences, shortest_share=0.5)
        return [PairMicroBatch(sequences, rows, targets[rows], shifts[rows], weight) for rows in plan]

    def _sequences(self, texts: Sequence[str], owners: np.ndarray, labels: np.ndarray) -> Sequences:
        tokens = self.tokeniser.encode(texts).take(owners)
        return self.tokeniser.pairs(tokens, self.labels.take(labels), self.network.head.label_first)

    def forward(self, micro_batch: PairMicroBatch) -> Tensor:
        """Return the pairs' share of the batch's binary cross-entropy."""
        logits = self.network(*to_tensors(micro_batch.sequences.batch(micro_batch.rows), self.device))
        targets, shifts = (torch.as_tensor(values).to(logits) for values in (micro_batch.targets, micro_batch.shifts))
        return micro_batch.weight * nn.functional.binary_cross_entropy_with_logits(
            logits + shifts, targets, reduction="sum"
        )

    def scorer(self, dataset: int) -> Callable[[Sequence[str]], Tensor]:
        """Return a function that scores texts against every label of a dataset, by the lean pass."""
        labels = self.space.of_dataset(dataset)

        def logits(texts: Sequence[str]) -> Tensor:
            owners = np.repeat(np.arange(len(texts)), len(labels))
            self.network.make_lean(self.tokeniser.max_length)
            try:
                return self.run(self._sequences(texts, owners, np.tile(labels, len(texts)))).reshape(len(texts), -1)
            finally:
                self.network.lean = None

        return logits

    def card(self) -> ModelCard:
        """Return the model's card, with the taught wordings added to its earlier ones."""
        card = self.network.card
        taught = tuple(dict.fromkeys([*card.taught, *self.space.wordings]))
        return replace(card, template=self.space.template, max_length=self.tokeniser.max_length, taught=taught)
