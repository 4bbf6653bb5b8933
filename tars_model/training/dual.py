"""Train a dual model: one encoder learns to put a text near its labels' names, and near texts that share them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from tars_model.checkpoints.card import LABEL_VECTORS_FILE, ModelCard
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.networks.dual import DualNetwork
from tars_model.tokens.prompts import Prompter
from tars_model.tokens.sequences import Sequences
from tars_model.training.examples import Example, LabelSpace
from tars_model.training.hyperparameters import Hyperparameters
from tars_model.training.negatives import SimilarLabels
from tars_model.training.objective import Objective, rank_and_workers, summed_over_workers
from tars_model.training.probabilities import RANKING_SCALE, CosineHead, ranking_loss, truth_loss

REMEMBERED_EXAMPLES = 4096
# In a task that gives one label the truth loss is there to calibrate, and more of it costs accuracy.
SINGLE_LABEL_TRUTH_WEIGHT = 0.2


class DualMicroBatch(NamedTuple):
    """One step's examples, with the labels that they are compared with."""

    batch: Sequence[Example]
    step: int
    # The labels that are embedded in this step, and how many labels each stands for.
    candidates: np.ndarray
    stands_for: np.ndarray


class DualObjective(Objective):
    """The loss of a dual model, with a memory bank of recent examples for its contrastive term."""

    network_class = DualNetwork
    network: DualNetwork
    remembered: Tensor
    remembered_labels: Tensor

    def __init__(self, base: Checkpoint, space: LabelSpace, hyperparameters: Hyperparameters) -> None:
        super().__init__(base, space, hyperparameters)
        self.adopt(self.network_class(base, hyperparameters.layers))
        # The word embeddings stay fixed. Otherwise only the examples' words would move, away from all others.
        self.network.model.get_input_embeddings().requires_grad_(False)
        head = self.network.card.dual
        self.prompter = Prompter(self.tokeniser, head)
        self.labels = self.prompter.labels(space.wordings)
        rarity = math.log(max(1, len(space.wordings) / 100)) / head.scale
        self.head = CosineHead(head.scale, -head.bias / head.scale + (0 if base.card.taught else 0.05 + rarity))
        with torch.no_grad():
            width = self.run(self.labels.take(np.arange(1))).shape[1]
            is_sampled = hyperparameters.negatives != "all" and len(space.wordings) > hyperparameters.negatives
            self.similar = SimilarLabels(self.run(self.labels).numpy()) if is_sampled else None
        self.register_buffer("remembered", torch.zeros(REMEMBERED_EXAMPLES, width))
        self.register_buffer("remembered_labels", torch.full([REMEMBERED_EXAMPLES], -1))
        self.remembered_step = -1

    def train(self, mode: bool = True) -> "DualObjective":
        """Stay in evaluation mode, since the remembered vectors should be those that scoring will see."""
        return super().train(False)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return the encoder's parameter groups, and the head's."""
        return [*super().parameter_groups(), *self.head.parameter_groups()]

    def micro_batches(self, batch: Sequence[Example], step: int) -> list[DualMicroBatch]:
        """Return the whole batch as one piece, with a sample of the labels where there are many."""
        batch = list(map(self.space.with_near_grades, batch))
        rivals = np.unique(np.concatenate([self.space.rivals(example) for example in batch]))
        if self.similar is None or self.hyperparameters.negatives == "all":
            return [DualMicroBatch(batch, step, rivals, np.ones(len(rivals)))]
        # Half of the negatives are like the batch's true labels. The rest are random, and weighted to stand for all.
        generator = np.random.default_rng([self.hyperparameters.seed, step])
        true = np.unique(np.concatenate([self.space.true(example) for example in batch]))
        close = self.similar.draw(true, np.setdiff1d(rivals, true), self.hyperparameters.negatives // 2, generator)
        others = np.setdiff1d(rivals, np.concatenate([true, close]))
        drawn = generator.permutation(others)[: self.hyperparameters.negatives - len(close)]
        stands_for = np.repeat([1, len(others) / max(1, len(drawn))], [len(true) + len(close), len(drawn)])
        return [DualMicroBatch(batch, step, np.concatenate([true, close, drawn]), stands_for)]

    def forward(self, micro_batch: DualMicroBatch) -> Tensor:
        """Return this worker's share of the ranking, truth and contrastive losses."""
        rank, workers = rank_and_workers()
        # A worker left without an example takes one at no weight, to join in the exchange of gradients.
        indices = list(range(len(micro_batch.batch))[rank::workers]) or [0]
        share = float(rank < len(micro_batch.batch))
        mine = [micro_batch.batch[index] for index in indices]
        texts = self.prompter.texts([example.text for example in mine])
        texts_BD, cosines = self.compare(texts, self.labels.take(micro_batch.candidates))

        targets, weights = np.zeros((2, len(mine), len(micro_batch.candidates)), np.float32)
        columns = {label: column for column, label in enumerate(micro_batch.candidates)}
        for row, example in enumerate(mine):
            targets[row, [columns[label] for label in self.space.true(example)]] = example.targets
            weights[row] = micro_batch.stands_for * np.isin(micro_batch.candidates, self.space.rivals(example))
        targets_BC, weights_BC = (torch.from_numpy(array).to(self.device) for array in (targets, weights))
        truth_weights = np.where(self.space.is_multi[micro_batch.candidates], 1, SINGLE_LABEL_TRUTH_WEIGHT)
        tasks = self.space.tasks[micro_batch.candidates]

        with torch.autocast(self.device.type, enabled=False):
            losses = truth_loss(self.head(cosines), targets_BC, weights_BC * cosines.new_tensor(truth_weights))
            # Labels compete only within their task.
            for own in (np.flatnonzero(tasks == task) for task in np.unique(tasks)):
                losses = losses + ranking_loss(cosines[:, own], targets_BC[:, own], weights_BC[:, own])
            if not self.hyperparameters.student:  # a teacher's labels are too noisy to tie texts together
                self._remember(micro_batch.batch, micro_batch.step, indices, share * texts_BD.detach())
                losses = losses + self._neighbour_loss(mine, texts_BD)
        return share * losses.sum() / len(micro_batch.batch)

    def compare(self, texts: Sequences, labels: Sequences, vectors_CD: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the texts' vectors, and their cosines with the labels' embeddings or else with `vectors_CD`."""
        texts_BD = self.run(texts)
        labels_CD = self.run(labels) if vectors_CD is None else vectors_CD
        with torch.autocast(self.device.type, enabled=False):
            return texts_BD, texts_BD @ labels_CD.T

    def _only_labels(self, examples: Sequence[Example]) -> Tensor:
        """Return each example's one label, or -1 if it has none or its data has a multi-label task."""
        has_multi = np.logical_or.reduceat(self.space.is_multi, self.space.starts[:-1])
        labels = [-1 if has_multi[e.dataset] or not e.labels else self.space.true(e)[0] for e in examples]
        return torch.tensor(labels, device=self.device)

    def _remember(self, batch: Sequence[Example], step: int, indices: list[int], vectors: Tensor) -> None:
        """Add the whole batch to every worker's memory bank, so that their number does not change the result."""
        if step == self.remembered_step:  # a step that ran out of memory is repeated by this worker alone
            return
        whole = vectors.new_zeros(len(batch), vectors.shape[1])
        whole[indices] = vectors
        slots = {example.row % REMEMBERED_EXAMPLES: index for index, example in enumerate(batch)}
        self.remembered[list(slots)] = summed_over_workers(whole)[list(slots.values())]
        self.remembered_labels[list(slots)] = self._only_labels(batch)[list(slots.values())]
        self.remembered_step = step

    def _neighbour_loss(self, examples: Sequence[Example], texts_BD: Tensor) -> Tensor:
        """Return the supervised contrastive loss against the remembered examples of the same dataset."""
        datasets = np.array([example.dataset for example in examples])
        first, beyond = (
            torch.tensor(self.space.starts[at], device=self.device)[:, None] for at in (datasets, datasets + 1)
        )
        others_BR = (self.remembered_labels >= first) & (self.remembered_labels < beyond)
        others_BR[range(len(examples)), [example.row % REMEMBERED_EXAMPLES for example in examples]] = False
        alike_BR = others_BR & (self.remembered_labels == self._only_labels(examples)[:, None])
        logits = (RANKING_SCALE * texts_BD @ self.remembered.T).masked_fill(~others_BR, -1e4)
        return -(logits.log_softmax(1) * alike_BR).sum(1) / alike_BR.sum(1).clamp(min=1)

    @torch.no_grad()
    def label_vectors(self) -> tuple[dict[str, int], Tensor]:
        """Return each distinct wording's row, and the rows: halfway from its embedding to its examples' centroid."""
        rows = {wording: row for row, wording in enumerate(dict.fromkeys(self.space.wordings))}
        row_of_label = torch.tensor([rows[wording] for wording in self.space.wordings], device=self.device)
        named = self.run(self.prompter.labels(list(rows)))
        known = self.remembered_labels >= 0
        sums = torch.zeros_like(named).index_add(0, row_of_label[self.remembered_labels[known]], self.remembered[known])
        return rows, nn.functional.normalize(named + nn.functional.normalize(sums))

    def scorer(self, dataset: int) -> Callable[[Sequence[str]], Tensor]:
        """Return a function from texts to their logits for a dataset's labels, by the learnt label vectors."""
        rows, vectors = self.label_vectors()
        own = self.space.of_dataset(dataset)
        learnt = vectors[[rows[self.space.wordings[label]] for label in own]]
        return lambda texts: self.head(self.compare(self.prompter.texts(texts), self.labels.take(own), learnt)[1])

    def card(self) -> ModelCard:
        """Return the model's card, with the learnt head and the taught wordings."""
        card = self.network.card
        return replace(
            card,
            template=self.space.template,
            max_length=self.tokeniser.max_length,
            dual=self.head.written_into(card.dual),
            taught=tuple(dict.fromkeys(self.space.wordings)),
            student=self.hyperparameters.student,
        )

    def save(self, folder: Path) -> None:
        """Save the model with its label vectors."""
        super().save(folder)
        save_file({"vectors": self.label_vectors()[1].cpu()}, folder / LABEL_VECTORS_FILE)
