"""Training steps beside plain loops over Transformers' and sentence-transformers' own modules, on the same batch."""

from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.gpu.workload import CATALOG, Row, Workload
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.checkpoints.foreign import NLI_TEMPLATE
from tars_model.classifiers.kinds import training_method
from tars_model.training.examples import Example, LabelSpace
from tars_model.training.learner import Learner, mixed_precision_type

# A step is a forward pass, and a backward pass of twice its arithmetic.
PASSES = 3
# The schedule must be longer than any measurement.
EPOCHS = 1_000_000


def _ours(work: Workload, model: Path, architecture: str, texts: list[str]) -> Row:
    base = Checkpoint.open(model)
    method = training_method(architecture)
    device = torch.device(work.device)
    space = LabelSpace([CATALOG], [False], method.template_for(base))
    settings = method.choose_hyperparameters(base, len(texts), seed=0, epochs=EPOCHS, batch_size=len(texts))
    learner = Learner(method.objective(), base, space, settings, device, mixed_precision_type(device))
    batch = [Example(row, 0, text, [row % len(CATALOG)], [1.0]) for row, text in enumerate(texts)]
    steps = count()
    return Row(
        "tars", work.rate(len(texts), lambda: learner.step(batch, next(steps))), PASSES * work.flops(model, texts)
    )


def _plain_rate(work: Workload, module: nn.Module, loss: Callable[[], Tensor]) -> float:
    """Return the texts a second of a plain loop, with the optimiser and the precision that tars uses."""
    optimiser = torch.optim.AdamW(module.parameters(), 1e-6, fused=True)
    half = mixed_precision_type(torch.device(work.device))

    def step() -> None:
        with torch.autocast(work.device, half, enabled=half is not None):
            value = loss()
        value.backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()

    module.train()
    return work.rate(work.size.training_batch, step)


def pair(work: Workload) -> Iterator[Row]:
    """Yield the rates of training the pair model on every label of each text."""
    texts = work.texts(work.size.training_batch)
    yield (ours := _ours(work, work.pair_model, "pair", texts))
    tokenizer = AutoTokenizer.from_pretrained(work.pair_model)
    model = AutoModelForSequenceClassification.from_pretrained(work.pair_model).to(work.device)
    pairs = [(text, wording) for text in texts for wording in CATALOG.wordings(NLI_TEMPLATE)]
    # The class 0 is entailment.
    is_false = [int(label != row % len(CATALOG)) for row in range(len(texts)) for label in range(len(CATALOG))]

    def loss() -> Tensor:
        inputs = tokenizer(pairs, padding=True, return_tensors="pt").to(work.device)
        return model(**inputs, labels=torch.tensor(is_false, device=work.device)).loss

    yield Row("Transformers", _plain_rate(work, model, loss), ours.flops)


def dual(work: Workload) -> Iterator[Row]:
    """Yield the rates of training the dual model to rank the labels."""
    texts = work.texts(work.size.training_batch)
    yield (ours := _ours(work, work.dual_model, "dual", texts))
    from sentence_transformers import SentenceTransformer, util

    model = SentenceTransformer(str(work.dual_model), device=work.device)

    def embed(strings: list[str]) -> Tensor:
        return model(util.batch_to_device(model.preprocess(strings), model.device))["sentence_embedding"]

    def loss() -> Tensor:
        true = torch.arange(len(texts), device=work.device) % len(CATALOG)
        return nn.functional.cross_entropy(20 * util.cos_sim(embed(texts), embed(CATALOG.ids)), true)

    yield Row("sentence-transformers", _plain_rate(work, model, loss), ours.flops)
