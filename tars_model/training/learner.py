"""Take optimiser steps, and save the state that lets them carry on exactly where they stopped."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch import nn

from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.runtime import Dtype
from tars_model.errors import TarsError
from tars_model.networks.attention import without_cudnn_attention
from tars_model.training.examples import Example, LabelSpace
from tars_model.training.fast_linear import onednn_is_faster, use_few_shapes, use_onednn
from tars_model.training.hyperparameters import Hyperparameters
from tars_model.training.objective import Objective, ObjectiveMaker, rank_and_workers, summed_over_workers

WARM_UP_SHARE = 0.1
SMALLEST_TOKEN_BUDGET = 32


def mixed_precision_type(device: torch.device, dtype: Dtype = "auto") -> torch.dtype | None:
    """Return the type that mixed precision computes in, or None for float32 throughout."""
    if dtype != "auto":
        return None if dtype in ("float32", "int8") else getattr(torch, dtype)
    if device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


@contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    """Turn torch's out-of-memory error into one that says what to lower."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise TarsError(
            "The GPU has too little memory to train this model, even on a few tokens at a time. "
            "Lower --batch-size or --max-length, or choose a smaller --model."
        ) from None


def _keep_table_gradient(table: nn.Embedding) -> None:
    """Have each pass add its few rows to one lasting gradient. A new one for a whole vocabulary is slow to allocate."""
    if table.weight.requires_grad:
        table.sparse = True
        table.weight.grad = torch.zeros_like(table.weight)


class Learner:
    """A training objective with its optimiser."""

    def __init__(
        self,
        objective: ObjectiveMaker,
        base: Checkpoint,
        space: LabelSpace,
        hyperparameters: Hyperparameters,
        device: torch.device,
        half: torch.dtype | None = None,
    ) -> None:
        self.objective: Objective = objective(base, space, hyperparameters).to(device)
        self.hyperparameters = hyperparameters
        self.device = device
        self.half = half
        if device.type == "cpu" and half is None and onednn_is_faster():
            use_onednn(self.objective)
        if device.type == "cpu" and half == torch.bfloat16:
            use_few_shapes(self.objective)
        if device.type == "cpu":
            _keep_table_gradient(self.objective.network.model.get_input_embeddings())
        blended = self.objective.parameters() if hyperparameters.base_share else ()
        self.base_weights = {parameter: parameter.detach().to("cpu", copy=True) for parameter in blended}
        self.optimiser = torch.optim.AdamW(self.objective.parameter_groups(), hyperparameters.learning_rate, fused=True)
        self.peak_rates = [group["lr"] for group in self.optimiser.param_groups]
        self.scaler = torch.amp.GradScaler(device.type, enabled=half == torch.float16)

    def rate_factor(self, step: int) -> float:
        """Return a step's share of the peak learning rate: a short warm-up, then a linear decay."""
        steps = self.hyperparameters.steps
        warm_up = math.ceil(WARM_UP_SHARE * steps)
        return min((step + 1) / warm_up, (steps - step) / max(1, steps - warm_up))

    def step(self, batch: Sequence[Example], step: int) -> float:
        """Learn from one global batch, and return its loss.

        That is the same on every worker, and NaN if training has diverged.
        """
        for group, peak in zip(self.optimiser.param_groups, self.peak_rates, strict=True):
            group["lr"] = peak * self.rate_factor(step)
        self.objective.train()
        total = self._backward_within_memory(batch, step)
        self._sum_gradients()
        self.scaler.unscale_(self.optimiser)
        norm = nn.utils.clip_grad_norm_(self.objective.network.parameters(), 1.0)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad(set_to_none=self.device.type != "cpu")
        # With a scaler an overflowing gradient is routine: it skips the step and scales down.
        is_sound = bool(norm.isfinite()) or self.scaler.is_enabled()
        mean_loss = summed_over_workers(total).item()
        return mean_loss if is_sound else math.nan

    def _backward_within_memory(self, batch: Sequence[Example], step: int) -> torch.Tensor:
        while True:
            try:
                return self._backward(batch, step)
            except torch.OutOfMemoryError:
                if self.objective.token_budget <= SMALLEST_TOKEN_BUDGET:
                    raise
            # Out here the failed pass's tensors are free; inside the handler its traceback holds them.
            self.objective.halvings += 1
            self.optimiser.zero_grad(set_to_none=self.device.type != "cpu")
            torch.cuda.empty_cache()

    @without_cudnn_attention()
    def _backward(self, batch: Sequence[Example], step: int) -> torch.Tensor:
        """Compute the gradient of this worker's share of the loss, and return that share."""
        rank, _ = rank_and_workers()
        torch.manual_seed(np.random.SeedSequence([self.hyperparameters.seed, step, rank]).generate_state(1)[0])
        total = torch.zeros((), device=self.device)
        for micro_batch in self.objective.micro_batches(batch, step):
            with torch.autocast(self.device.type, self.half, enabled=self.half is not None):
                loss = self.objective(micro_batch)
            self.scaler.scale(loss).backward()
            total += loss.detach()
        return total

    def _sum_gradients(self) -> None:
        """Sum the gradients over the workers.

        DistributedDataParallel does so during the backward pass, and no worker could then repeat a pass alone after
        running out of memory.
        """
        if rank_and_workers()[1] == 1:
            return
        gradients = [parameter.grad for parameter in self.objective.parameters() if parameter.grad is not None]
        for exchange in [dist.all_reduce(gradient, async_op=True) for gradient in gradients]:
            exchange.wait()

    @contextmanager
    def blended(self) -> Iterator[None]:
        """Move the weights partly back to the base model's for the length of a block, to validate or save them."""
        trained = {parameter: parameter.detach().to("cpu", copy=True) for parameter in self.base_weights}
        for parameter, base in self.base_weights.items():
            parameter.detach().lerp_(base.to(self.device), self.hyperparameters.base_share)
        try:
            yield
        finally:
            for parameter, weights in trained.items():
                parameter.detach().copy_(weights)

    def _tensors(self) -> dict[str, torch.Tensor]:
        return dict(self.objective.named_parameters()) | dict(self.objective.named_buffers(recurse=False))

    def save_state(self, file: Path) -> None:
        """Save the weights and the optimiser's state in one safetensors file."""
        tensors = {f"model/{name}": tensor for name, tensor in self._tensors().items()}
        for number, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{number}/{name}": tensor for name, tensor in state.items()}
        tensors["scale"] = torch.tensor(self.scaler.get_scale())
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, file)

    def load_state(self, file: Path) -> None:
        """Restore what `save_state` saved."""
        stored = load_file(file)
        state = self.optimiser.state_dict()
        with torch.no_grad():
            for name, tensor in self._tensors().items():
                tensor.copy_(stored[f"model/{name}"])
        for key, tensor in stored.items():
            if key.startswith("optimiser/"):
                _, number, name = key.split("/")
                state["state"].setdefault(int(number), {})[name] = tensor.clone()
        self.optimiser.load_state_dict(state)
        self.scaler = torch.amp.GradScaler(self.device.type, stored["scale"].item(), enabled=self.scaler.is_enabled())
