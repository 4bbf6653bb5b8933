"""Makes a dual model of an encoder as it is, by fitting a vector for each label to texts that it has embedded."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

from tars_model.catalog.writing import save_catalog
from tars_model.checkpoints.card import LABEL_VECTORS_FILE
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.training.adaptation import centred, unit
from tars_model.training.examples import LabelSpace
from tars_model.training.probabilities import CosineHead, ranking_loss, truth_loss

STEPS = 200
BATCH_SIZE = 512
RATE = 0.01


def fit_label_vectors(
    vectors_ND: np.ndarray, targets_NC: np.ndarray, weights_N: np.ndarray, names_CD: np.ndarray, seed: int
) -> tuple[torch.Tensor, CosineHead]:
    """A label starts from its texts' mean, in which its name counts as one text."""
    start_CD = unit(targets_NC.T @ centred(vectors_ND) + centred(names_CD))
    return _fit(vectors_ND, targets_NC, weights_N, nn.Parameter(torch.tensor(start_CD, dtype=torch.float32)), seed)


def fit_head_alone(
    vectors_ND: np.ndarray, targets_NC: np.ndarray, weights_N: np.ndarray, labels_CD: np.ndarray, seed: int
) -> tuple[torch.Tensor, CosineHead]:
    return _fit(vectors_ND, targets_NC, weights_N, torch.tensor(labels_CD, dtype=torch.float32), seed)


def _fit(
    vectors_ND: np.ndarray, targets_NC: np.ndarray, weights_N: np.ndarray, labels_CD: torch.Tensor, seed: int
) -> tuple[torch.Tensor, CosineHead]:
    head = CosineHead(20.0, 0.25)
    optimiser = torch.optim.Adam([{"params": [labels_CD]}, *head.parameter_groups()], RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, STEPS)
    batches = np.random.default_rng(seed).choice(len(weights_N), (STEPS, BATCH_SIZE), p=weights_N / weights_N.sum())
    for rows_B in batches:
        cosines_BC = torch.from_numpy(vectors_ND[rows_B]) @ nn.functional.normalize(labels_CD).T
        targets_BC = torch.from_numpy(targets_NC[rows_B])
        ones_BC = torch.ones_like(cosines_BC)
        losses_B = ranking_loss(cosines_BC, targets_BC, ones_BC) + truth_loss(head(cosines_BC), targets_BC, ones_BC)
        optimiser.zero_grad()
        losses_B.mean().backward()
        optimiser.step()
        schedule.step()
    return nn.functional.normalize(labels_CD.detach()), head


def save_with_labels(
    encoder: Checkpoint, space: LabelSpace, labels_CD: torch.Tensor, head: CosineHead, folder: Path
) -> None:
    for name in encoder.files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(encoder.folder / name, folder / name)
    rows = {wording: row for row, wording in enumerate(space.wordings)}
    save_file({"vectors": labels_CD[list(rows.values())]}, folder / LABEL_VECTORS_FILE)
    save_catalog(space.catalogs, folder)
    dual = head.written_into(encoder.card.dual)
    replace(encoder.card, template=space.template, dual=dual, taught=tuple(rows), student=True).save(folder)
