"""Fit a static student to the scores of a dual one, starting from that model's vector for each token."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

from tars_model.catalog.writing import save_catalog
from tars_model.checkpoints.card import LABEL_VECTORS_FILE, TABLE_NAME, WEIGHTS_FILE, DualHead, ModelCard
from tars_model.engines.runtime import Engine
from tars_model.errors import TarsError
from tars_model.tokens.sequences import TokenLists
from tars_model.tokens.tokeniser import Tokeniser
from tars_model.training.examples import Example, LabelSpace
from tars_model.training.probabilities import CosineHead, ranking_loss, truth_loss

BATCH_SIZE = 128
EPOCHS = 3
FEWEST_STEPS = 300
TOKEN_RATE = 3e-3
LABEL_RATE = 3e-3
# Adding up token vectors is much of a static model's cost, so they are no wider than its labels need.
NARROWEST = 64
WIDTH_PER_LABEL = 3


class DualTeacher(NamedTuple):
    """The parts of a dual model that a static student starts from."""

    tokeniser: Tokeniser
    engine: Engine
    taught: tuple[str, ...]
    # In the order of the catalog.
    label_vectors: np.ndarray


def fit_static(dual: DualTeacher, examples: Sequence[Example], space: LabelSpace, seed: int, folder: Path) -> None:
    """Train a static student on the examples, and save it in `folder`."""
    tokeniser = dual.tokeniser
    taught = dual.taught
    tokens = tokeniser.encode([example.text for example in examples]).cut(tokeniser.max_length)
    token_vectors = _token_vectors(dual, tokens)
    basis = _narrow_basis(token_vectors, tokens, dual.label_vectors)
    table = nn.EmbeddingBag.from_pretrained(token_vectors @ basis, freeze=False, mode="sum", sparse=True)
    rows = {wording: row for row, wording in enumerate(taught)}
    row_of_label = np.array([rows[wording] for wording in space.wordings])
    labels = nn.Parameter(torch.zeros(len(taught), table.embedding_dim))
    labels.data[row_of_label] = torch.from_numpy(dual.label_vectors) @ basis
    head = CosineHead(10.0, 0.4)
    optimisers: list[torch.optim.Optimizer] = [
        torch.optim.SparseAdam(table.parameters(), TOKEN_RATE),
        torch.optim.Adam([{"params": [labels]}, *head.parameter_groups()], LABEL_RATE),
    ]
    steps = max(FEWEST_STEPS, EPOCHS * len(examples) // BATCH_SIZE)
    schedules = [torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps) for optimiser in optimisers]
    generator = np.random.default_rng(seed)
    order = np.concatenate(
        [generator.permutation(len(examples)) for _ in range(steps * BATCH_SIZE // len(examples) + 1)]
    )

    for batch in order[: steps * BATCH_SIZE].reshape(steps, BATCH_SIZE):
        texts = tokens.take(batch)
        sums = table(torch.from_numpy(texts.flat()).long(), torch.from_numpy(np.cumsum(texts.lengths) - texts.lengths))
        cosines = nn.functional.normalize(sums) @ nn.functional.normalize(labels).T
        targets = np.zeros(cosines.shape, np.float32)
        for row, index in enumerate(batch):
            targets[row, row_of_label[examples[index].labels]] = examples[index].targets
        truth = torch.from_numpy(targets)
        weights = torch.ones_like(cosines)
        (ranking_loss(cosines, truth, weights) + truth_loss(head(cosines), truth, weights)).mean().backward()
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    if not labels.isfinite().all():
        raise TarsError("The static student's loss became NaN, so nothing was saved. Try another --seed.")

    folder.mkdir(parents=True)
    save_file({TABLE_NAME: table.weight.detach()}, folder / WEIGHTS_FILE)
    save_file({"vectors": nn.functional.normalize(labels.detach())}, folder / LABEL_VECTORS_FILE)
    tokeniser.backend.save(str(folder / "tokenizer.json"))
    save_catalog(space.catalogs, folder)
    ModelCard(
        kind="static",
        template=space.template,
        max_length=tokeniser.max_length,
        dual=head.written_into(DualHead()),
        student=True,
        taught=taught,
    ).save(folder)


def _token_vectors(dual: DualTeacher, corpus: TokenLists) -> torch.Tensor:
    """Return the dual model's vector for each token alone, centred, and weighted down for common tokens."""
    size = dual.tokeniser.backend.get_vocab_size()
    every = np.arange(size)
    vectors = dual.engine.run(dual.tokeniser.singles(TokenLists(every, every, np.ones(size, np.int64))))
    shares = np.bincount(corpus.flat(), minlength=size) / max(1, corpus.lengths.sum())
    weights = 1e-3 / (1e-3 + shares)
    centre = np.average(vectors, axis=0, weights=shares * weights + 1e-12)
    return torch.from_numpy(((vectors - centre) * weights[:, None]).astype(np.float32))


def _narrow_basis(token_vectors: torch.Tensor, corpus: TokenLists, label_vectors: np.ndarray) -> torch.Tensor:
    """Return orthonormal columns: the labels' own directions, then the principal ones of the corpus's tokens."""
    width = max(NARROWEST, WIDTH_PER_LABEL * len(label_vectors))
    if width >= token_vectors.shape[1]:
        return torch.eye(token_vectors.shape[1])
    counts = torch.from_numpy(np.bincount(corpus.flat(), minlength=len(token_vectors))).float()
    directions = torch.linalg.eigh((token_vectors.T * counts) @ token_vectors).eigenvectors.flip(1)
    return torch.linalg.qr(torch.cat([torch.from_numpy(label_vectors).T, directions], 1)[:, :width]).Q
