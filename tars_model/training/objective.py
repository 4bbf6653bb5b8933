"""Define what each kind of model gives the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import AutoTokenizer

from tars_model.catalog.writing import save_catalog
from tars_model.checkpoints.card import ModelCard
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.torch_engine import to_tensors
from tars_model.networks.loading import Network
from tars_model.networks.packed_bert import can_pack
from tars_model.quiet import quiet_libraries
from tars_model.tokens.sequences import SHORTEST_SHARE, Sequences
from tars_model.tokens.tokeniser import Tokeniser
from tars_model.training.examples import Example, LabelSpace
from tars_model.training.hyperparameters import Hyperparameters

TOKEN_BUDGETS = {"cpu": 2048, "cuda": 8192}
# A packed batch may mix very different lengths: its padding costs only attention, whereas each further batch
# costs a gradient for every weight.
PACKED_SHORTEST_SHARE = 0.25


def rank_and_workers() -> tuple[int, int]:
    """Return this worker's rank and the number of workers, which are 0 and 1 outside a process group."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def summed_over_workers(values: Tensor) -> Tensor:
    """Add up a tensor over all workers, in place, and return it."""
    if rank_and_workers()[1] > 1:
        dist.all_reduce(values)
    return values


class Objective(nn.Module, ABC):
    """A network with its loss. Calling it with one of its `micro_batches` gives that piece's share of the loss."""

    network: Network

    def __init__(self, base: Checkpoint, space: LabelSpace, hyperparameters: Hyperparameters) -> None:
        super().__init__()
        self.base = base
        self.space = space
        self.hyperparameters = hyperparameters
        self.tokeniser = Tokeniser.load(base)
        # How often the token budget has been halved, for lack of memory.
        self.halvings = 0
        torch.manual_seed(hyperparameters.seed)  # for a new head

    def adopt(self, network: Network) -> None:
        """Take the network to train, and have it pack its batches if it can."""
        self.network = network
        network.packs = can_pack(network.model.config)

    @property
    def device(self) -> torch.device:
        """Return the device that the weights are on."""
        return next(self.parameters()).device

    @property
    def token_budget(self) -> int:
        """Return the most tokens that one pass may hold."""
        return TOKEN_BUDGETS[self.device.type] >> self.halvings

    @abstractmethod
    def micro_batches(self, batch: Sequence[Example], step: int) -> list[Any]:
        """Return this worker's work for a step, in pieces that fit in memory.

        There is always one, or the other workers would wait for it.
        """

    @abstractmethod
    def scorer(self, dataset: int) -> Any:
        """Return a function from texts to their logits for a dataset's labels, valid until the next step."""

    @abstractmethod
    def card(self) -> ModelCard:
        """Return the card of the model as it is now."""

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimiser's groups. Biases and norms have no weight decay."""
        trained = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        return [
            {"params": [parameter for parameter in trained if parameter.ndim > 1]},
            {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
        ]

    def plan(self, sequences: Sequences, shortest_share: float = SHORTEST_SHARE) -> Iterator[np.ndarray]:
        """Yield the rows of each pass, grouped by length within the token budget."""
        packs = self.network.packs and self.network.lean is None
        return sequences.plan(self.token_budget, PACKED_SHORTEST_SHARE if packs else shortest_share)

    def run(self, sequences: Sequences, forward: Callable[..., Tensor] | None = None) -> Tensor:
        """Return the outputs of the network, or of `forward`, in the order of the sequences."""
        batches = list(self.plan(sequences))
        forward = forward or self.network
        if self.halvings and torch.is_grad_enabled():
            # Smaller batches save nothing while all are held for one backward pass, so each is computed again there.
            forward = partial(checkpoint, forward, use_reentrant=False)
        outputs = torch.cat([forward(*to_tensors(sequences.batch(rows), self.device)) for rows in batches])
        return outputs[np.argsort(np.concatenate(batches))]

    def save(self, folder: Path) -> None:
        """Save a self-contained model folder."""
        card = self.card()
        folder.mkdir(parents=True)
        self.network.save_weights(folder)
        with quiet_libraries():
            tokenizer = AutoTokenizer.from_pretrained(self.base.encoder_folder, trust_remote_code=False)
            tokenizer.save_pretrained(folder / card.encoder_path)
        save_catalog(self.space.catalogs, folder)
        card.save(folder)


ObjectiveMaker = Callable[[Checkpoint, LabelSpace, Hyperparameters], Objective]
