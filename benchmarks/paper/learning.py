"""Trains a model through one stage and tests it, in one process, with the steps and the scoring that `tars` uses."""

import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.paper.corpora import Split, load_corpus
from benchmarks.paper.experiments import History, Stage, Test
from benchmarks.paper.protocols import Protocol
from benchmarks.paper.softmax import SoftmaxObjective
from pipeline.environment import environment
from pipeline.inputs.selection import choose_shots
from tars_model import Catalog, Classifier, TarsError
from tars_model.checkpoints.card import ModelCard
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.classifiers.kinds import training_method
from tars_model.decisions.metrics import measure
from tars_model.engines.runtime import EngineName
from tars_model.networks.pair import PAPER_HEAD
from tars_model.training.examples import Example, LabelSpace
from tars_model.training.hyperparameters import Hyperparameters
from tars_model.training.learner import Learner, mixed_precision_type
from tars_model.training.objective import Objective
from tars_model.training.validation import answer, summarise

HELD_OUT_ROWS = 2000
PATIENCE = 5
# As in the paper.
SOURCE_NEGATIVES = 2
PAPER_EPOCHS = 20
SMALL_SET = 200
TEST_CHUNK = 1024


@dataclass(frozen=True, kw_only=True)
class Job:
    history: History
    tests: Sequence[Test]
    protocol: Protocol
    data: Path | None
    # The parent's model, if it has a parent, and where to keep this one, if it has children.
    start: Path | None
    keep: Path | None
    threads: int
    bfloat16: bool


def learn(job: Job) -> dict[str, Any]:
    began = time.process_time()
    torch.set_num_threads(job.threads)
    # In bfloat16 on a CPU, the backward pass of fused attention is slower than the plain one.
    torch.backends.cuda.enable_flash_sdp(torch.cuda.is_available() or not job.bfloat16)
    # A home of its own, or the cache would keep an export of every model.
    with tempfile.TemporaryDirectory() as scratch, environment({"TARS_HOME": scratch}):
        base = Checkpoint.open(job.start or _starting_point(job, Path(scratch, "base")))
        objective = _train(job, base)
        model = Path(scratch, "model")
        objective.save(model)
        is_softmax = isinstance(objective, SoftmaxObjective)
        # A dual model is tested in less time than its export to ONNX would take.
        engine: EngineName = "torch" if job.history.architecture == "dual" else "auto"
        scorer = objective if is_softmax else Classifier.load(model, threads=job.threads, engine=engine)
        results = [test._asdict() | _test(scorer, test, job.data) for test in job.tests]
        if job.keep:
            shutil.rmtree(job.keep, ignore_errors=True)
            shutil.copytree(model, job.keep)
    return {
        "recipe": asdict(objective.hyperparameters),
        "tests": results,
        "cpu_seconds": round(time.process_time() - began, 1),
    }


def _starting_point(job: Job, folder: Path) -> Path:
    """The pretrained encoder, with the protocol's limit on length."""
    protocol = job.protocol
    original = Checkpoint.open(protocol.dual_encoder if job.history.architecture == "dual" else protocol.encoder)
    for file in original.files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original.folder / file, folder / file)
    replace(original.card, max_length=protocol.max_length).save(folder)
    return folder


def choose_rows(stage: Stage, labels: np.ndarray, seed: int, holds_out: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on and to hold out: the same for every method. A row whose label is -1 is in neither."""
    usable = np.flatnonzero(labels >= 0)
    if stage.shots:
        trained = usable[choose_shots(labels[usable, None].tolist(), stage.shots, seed)]
        rest = np.setdiff1d(usable, trained) if holds_out else usable[:0]
        return trained, rest[choose_shots(labels[rest, None].tolist(), stage.shots, seed)]
    shuffled = np.random.default_rng(seed).permutation(usable)
    held_out, rest = np.split(shuffled, [min(HELD_OUT_ROWS, len(usable) // 10) * holds_out])
    return np.roll(rest, -stage.turn * (stage.rows or 0))[: stage.rows], held_out


def _choose(base: Checkpoint, architecture: str, **options: Any) -> Hyperparameters:
    return training_method(architecture).choose_hyperparameters(base, **options)


def _hyperparameters(job: Job, base: Checkpoint, rows: int) -> Hyperparameters:
    protocol = job.protocol
    architecture = job.history.architecture
    shots = job.history.stages[-1].shots
    epochs = protocol.few_shot_epochs if shots else protocol.source_epochs[architecture]
    choose = partial(_choose, rows=rows, seed=job.history.seed, epochs=epochs, batch_size=protocol.batch_size)
    if architecture == "pair":
        return choose(base, architecture="pair", negatives=None if shots else SOURCE_NEGATIVES)
    # The baseline makes one pass for a text, as a dual model does.
    own = choose(base, architecture="dual")
    if architecture == "dual" or not shots:
        return own
    # Its head starts from nothing, so a small set gets the paper's epochs, and none gets fewer steps than TARS.
    if rows <= SMALL_SET and own.epochs < PAPER_EPOCHS:
        own = choose(base, architecture="dual", epochs=PAPER_EPOCHS)
    tars = choose(replace(base, card=ModelCard(kind="pair", pair=PAPER_HEAD)), architecture="pair")
    if own.steps < tars.steps:
        return replace(own, epochs=tars.epochs, steps=tars.steps, batch_size=tars.batch_size)
    return own


def _train(job: Job, base: Checkpoint) -> Objective:
    stage = job.history.stages[-1]
    architecture = job.history.architecture
    corpus = load_corpus(stage.dataset, job.data)
    catalog = Catalog(label for label in corpus.catalog if label.name != stage.without)
    renumbered = np.array([catalog.positions.get(id_, -1) for id_ in corpus.catalog.ids])
    split = replace(corpus.train, labels=renumbered[corpus.train.labels])
    trained, held_out = choose_rows(stage, split.labels, job.history.seed, job.protocol.holds_out)

    hyperparameters = _hyperparameters(job, base, len(trained))
    method = training_method(hyperparameters.architecture)
    space = LabelSpace([catalog], [False], method.template_for(base))
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    half = torch.bfloat16 if job.bfloat16 else mixed_precision_type(device)
    kind = SoftmaxObjective if architecture == "softmax" else method.objective()
    learner = Learner(kind, base, space, hyperparameters, device, half)
    objective = learner.objective
    generator = np.random.default_rng(hyperparameters.seed)
    order = np.concatenate([generator.permutation(len(trained)) for _ in range(hyperparameters.epochs)])
    epoch_ends = {
        -(-epoch * len(trained) // hyperparameters.batch_size) for epoch in range(1, hyperparameters.epochs + 1)
    }
    best = (-np.inf, 0.0)
    best_weights = None
    without_gain = 0
    for step, batch in enumerate(_batches(split, trained, order, hyperparameters.batch_size)):
        if not np.isfinite(learner.step(batch, step)):
            raise TarsError(f"The loss of {job.history.name} became NaN at step {step}.")
        if len(held_out) and step + 1 in epoch_ends:
            with learner.blended():
                batches = _batches(split, held_out, np.arange(len(held_out)), TEST_CHUNK)
                figures = summarise(answer(objective, batches, force_label=True), objective.space)
            if (figures["score"], -figures["loss"]) > best:
                best = (figures["score"], -figures["loss"])
                without_gain = 0
                best_weights = _weights_to_keep(learner)
            elif (without_gain := without_gain + 1) == PATIENCE:
                break
    objective.load_state_dict(best_weights or _weights_to_keep(learner))
    return objective.eval()


def _weights_to_keep(learner: Learner) -> dict[str, torch.Tensor]:
    with learner.blended():
        return {name: tensor.clone() for name, tensor in learner.objective.state_dict().items()}


def _batches(split: Split, rows: np.ndarray, order: np.ndarray, size: int) -> Iterator[list[Example]]:
    for start in range(0, len(order), size):
        places = order[start : start + size]
        examples = zip(places.tolist(), split.texts(rows[places]), split.labels[rows[places]].tolist(), strict=True)
        yield [Example(location, 0, text, [label], [1.0]) for location, text, label in examples]


@torch.no_grad()
def _test(scorer: Objective | Classifier, test: Test, data: Path | None) -> dict[str, Any]:
    catalog, _, split = load_corpus(test.dataset, data)
    # Some of the Hub's splits are sorted by label.
    rows = np.random.default_rng(0).permutation(len(split.labels))[: test.rows]
    best = []
    for start in range(0, len(rows), TEST_CHUNK):
        texts = split.texts(rows[start : start + TEST_CHUNK])
        scores = scorer.score(texts, catalog) if isinstance(scorer, Classifier) else scorer.scorer(0)(texts).cpu()
        best += np.asarray(scores).argmax(1)[:, None].tolist()
    metrics = measure(split.labels[rows, None].tolist(), best, catalog.ids)
    return {"accuracy": metrics.accuracy, "f1": {label.name: metrics.labels[label.id].f1 for label in catalog}}
