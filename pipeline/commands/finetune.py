"""`tars finetune` trains a model on labelled rows."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.commands.model_run import ModelResult, make_and_register, with_model_rules
from pipeline.inputs.catalogs import load_catalog
from pipeline.inputs.labelled import LabelledData, LabelledOptions
from pipeline.inputs.selection import Selection, choose_held_out, choose_shots, read_labels_and_fingerprint
from pipeline.models.model import Model
from pipeline.reports.training import ON_TRAINING_ROWS, training_pages
from pipeline.runners.training.spec import Examples, TrainingSpec
from pipeline.runners.training.trainer import check_trainable, train
from pipeline.settings.training import DatasetSettings, FinetuneSettings
from pipeline.storage.path import StoragePath
from pipeline.tracking.training_log import TrainingLog
from tars_model.catalog import check_template
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.checkpoints.trained_texts import write_trained_texts
from tars_model.classifiers.kinds import training_method, training_method_for
from tars_model.errors import listing
from tars_model.fingerprints import fingerprint_json
from tars_model.texts import visible_texts
from tars_model.training.examples import LabelSpace
from tars_model.training.hyperparameters import TrainingMethod

DEFAULT_ARCHITECTURE = "pair"
MOST_HELD_OUT = 2000
# A pair model validates on every label of every row, so it gets fewer rows of a large catalog.
HELD_OUT_PASSES = 15_000
FEWEST_HELD_OUT = 100

log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class FinetuneResult(ModelResult):
    """What a training run did."""

    architecture: str
    examples: int
    skipped: int
    steps: int
    stopped_early: bool
    resumed_from: int
    # The best checkpoint's figures; empty without validation data.
    validation: dict[str, float]
    nodes: list[str]


class TrainingDataset:
    """One dataset of a training run, with its catalog and any validation rows."""

    def __init__(self, settings: DatasetSettings, number: int, encoding: str | None, tree: bool) -> None:
        self.settings = settings
        self.number = number
        self.catalog = load_catalog(settings.labels, encoding, tree).without(settings.none_label).uncalibrated()
        options = LabelledOptions(
            text_columns=settings.text_column,
            label_column=settings.label_column,
            multi_label=settings.multi_label,
            none_labels=settings.none_label,
            encoding=encoding,
        )
        self.data = LabelledData(settings.data, self.catalog, "train", options)
        self.has_hidden_text = any(not visible_texts(texts).equals(texts) for texts, _ in self.data)
        self.labels, self.fingerprint = read_labels_and_fingerprint(self.data)
        self.data.report()
        self.multi_label = self.data.multi_label
        self.validation = None
        self.validation_fingerprint = None
        if settings.validation:
            held = LabelledData(settings.validation, self.catalog, "validation", options)
            labels, self.validation_fingerprint = read_labels_and_fingerprint(held)
            held.report()
            self.multi_label |= held.multi_label
            self.validation = Selection(held, number, np.ones(len(labels), bool))
        if unseen := sorted(set(range(len(self.catalog))).difference(*self.labels)):
            ids = listing((self.catalog.ids[label] for label in unseen), 5)
            log.warning("%s has no example of %s: such labels are only ever false in training.", self.data.name, ids)

    def split(self, method: TrainingMethod, seed: int) -> tuple[Selection, Selection]:
        """Return the rows to train on, and those to validate on."""
        held_out = np.zeros(len(self.labels), bool)
        if self.settings.shots:
            trained = choose_shots(self.labels, self.settings.shots, seed)
        else:
            if self.validation is None:
                affordable = max(FEWEST_HELD_OUT, HELD_OUT_PASSES // method.passes_per_text(len(self.catalog)))
                held_out = choose_held_out(self.labels, min(MOST_HELD_OUT, affordable), seed)
            trained = ~held_out
        validation = self.validation or Selection(self.data, self.number, held_out)
        return Selection(self.data, self.number, trained), validation

    def describe(self) -> dict[str, Any]:
        """Return what this dataset contributes to the description of a run."""
        return {
            "data_fingerprint": self.fingerprint,
            "validation_fingerprint": self.validation_fingerprint,
            # Unlike a scoring run's, this depends on the labels' order, since their positions seed the negatives.
            "catalog_fingerprint": fingerprint_json(self.catalog.records()),
            "multi_label": self.multi_label,
            "shots": self.settings.shots,
        }


def run_finetuning(settings: FinetuneSettings) -> FinetuneResult:
    """Train a model, or carry on with a run that stopped. Then save, log and register it."""
    settings = with_model_rules(settings)
    if settings.template is not None:
        check_template(settings.template)
    datasets = [
        TrainingDataset(entry, number, settings.encoding, settings.tree)
        for number, entry in enumerate(settings.all_datasets)
    ]
    default = training_method(settings.architecture or DEFAULT_ARCHITECTURE).default_base
    origin = Model.resolve(settings.model or default).with_overrides(settings.overrides)
    base = origin.checkpoint
    method = training_method_for(base, settings.architecture)
    method.check_options(has_prompts=bool(settings.overrides.prompts), has_layers=bool(settings.layers))
    template = settings.template or method.template_for(base)
    space = LabelSpace(
        [dataset.catalog for dataset in datasets], [dataset.multi_label for dataset in datasets], template
    )
    check_trainable(base, space, method, settings.worker_options)

    trained_rows, held_out_rows = zip(*(dataset.split(method, settings.seed) for dataset in datasets), strict=True)
    trained = _examples(trained_rows, settings.raw_text)
    held_out = _examples(held_out_rows, settings.raw_text)
    chosen = settings.model_dump(include={"seed", "epochs", "batch_size", "learning_rate", "negatives", "layers"})
    hyperparameters = method.choose_hyperparameters(base, trained.rows, **chosen)
    spec = TrainingSpec(
        method=method,
        base=base,
        space=space,
        hyperparameters=hyperparameters,
        train=trained,
        validation=held_out,
        patience=settings.patience,
    )
    description = asdict(hyperparameters) | {
        "model_fingerprint": base.fingerprint,
        "template": template,
        "patience": settings.patience,
        "examples": trained.rows,
        "validation_examples": held_out.rows,
    }
    # Recorded only if cleaning changes some text, so that stored runs on plain texts keep their fingerprints.
    if not settings.raw_text and any(dataset.has_hidden_text for dataset in datasets):
        description["raw_text"] = False
    for dataset in datasets:
        prefix = f"dataset{dataset.number + 1}." if len(datasets) > 1 else ""
        description |= {prefix + key: value for key, value in dataset.describe().items()}

    def make(location: StoragePath, run: TrainingLog, scratch: Path) -> tuple[Path, dict[str, Any]]:
        run.describe_sources(model=base.name, data="; ".join(dataset.data.name for dataset in datasets))
        outcome = train(spec, settings.worker_options, location, run, scratch)
        texts = (text for table in _examples(trained_rows, raw_text=True).tables for text in table["text"].to_pylist())
        write_trained_texts(outcome.model, texts, base.folder)
        if settings.attach_report and outcome.answers:
            notices = [] if held_out.rows else [ON_TRAINING_ROWS]
            card = Checkpoint.open(outcome.model).card
            run.log_pages(training_pages(outcome.answers, space, settings.output.name, notices, card=card))
        return outcome.model, {
            "architecture": method.architecture,
            "examples": trained.rows,
            "skipped": sum(dataset.data.skipped.total() for dataset in datasets),
            "steps": outcome.steps,
            "stopped_early": outcome.steps < hyperparameters.steps,
            "resumed_from": outcome.resumed_from,
            "validation": outcome.validation,
            "nodes": outcome.nodes,
        }

    made, report = make_and_register(settings, description, make, origin, settings.storage)
    return FinetuneResult(**vars(made), **report)


def _examples(selections: tuple[Selection, ...], raw_text: bool) -> Examples:
    tables = (table for selection in selections if len(selection) for table in selection.tables(raw_text))
    return Examples(tables, sum(map(len, selections)))
