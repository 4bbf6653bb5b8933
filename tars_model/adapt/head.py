"""Making a dual model of an encoder as it is, by fitting a vector for each label to texts that it has embedded."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

from tars_model.adapt.recipe import Recipe
from tars_model.catalog.writing import save_catalog
from tars_model.checkpoints.card import LABEL_VECTORS_FILE
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.training.examples import LabelSpace
from tars_model.training.probabilities import CosineHead, ranking_loss, truth_loss


class Head(NamedTuple):
    """A head is a unit vector for each label, and the function that turns a cosine with one into a logit."""

    labels_CD: torch.Tensor
    logit: CosineHead


def fit_head(
    vectors_ND: np.ndarray,
    targets_NC: np.ndarray,
    weights_N: np.ndarray,
    start_CD: np.ndarray,
    moves_labels: bool,
    recipe: Recipe,
) -> Head:
    """Fit a head to the targets. The labels' vectors begin at `start_CD`, and stay there unless `moves_labels`."""
    labels_CD = torch.tensor(start_CD, dtype=torch.float32, requires_grad=moves_labels)
    logit = CosineHead(20.0, 0.25)
    optimiser = torch.optim.Adam([{"params": [labels_CD]}, *logit.parameter_groups()], recipe.head_rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, recipe.head_steps)
    shape = (recipe.head_steps, recipe.head_batch_size)
    for rows_B in np.random.default_rng(recipe.seed).choice(len(weights_N), shape, p=weights_N / weights_N.sum()):
        cosines_BC = torch.from_numpy(vectors_ND[rows_B]) @ nn.functional.normalize(labels_CD).T
        targets_BC = torch.from_numpy(targets_NC[rows_B])
        ones_BC = torch.ones_like(cosines_BC)
        losses_B = ranking_loss(cosines_BC, targets_BC, ones_BC) + truth_loss(logit(cosines_BC), targets_BC, ones_BC)
        optimiser.zero_grad()
        losses_B.mean().backward()
        optimiser.step()
        schedule.step()
    return Head(nn.functional.normalize(labels_CD.detach()), logit)


def save_with_head(encoder: Checkpoint, space: LabelSpace, head: Head, folder: Path) -> Checkpoint:
    """Save the encoder and the head in `folder` as one dual model, and return it."""
    for name in encoder.files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(encoder.folder / name, folder / name)
    rows = {wording: row for row, wording in enumerate(space.wordings)}
    save_file({"vectors": head.labels_CD[list(rows.values())]}, folder / LABEL_VECTORS_FILE)
    save_catalog(space.catalogs, folder)
    dual = head.logit.written_into(encoder.card.dual)
    replace(encoder.card, template=space.template, dual=dual, taught=tuple(rows), student=True).save(folder)
    return Checkpoint.open(folder)
