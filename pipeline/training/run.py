"""`tars finetune`."""

from __future__ import annotations

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.labelled.rows import LabelledData
from pipeline.models import Model
from pipeline.settings.training import DatasetSettings, FinetuneSettings
from pipeline.storage.copies import load_catalog
from pipeline.storage.place import Place
from pipeline.tracking.training_log import TrainingLog
from pipeline.training.delivery import Delivered, deliver
from pipeline.training.pages import ON_TRAINING_ROWS, attach_pages
from pipeline.training.selection import Selection, choose_held_out, choose_shots, survey
from pipeline.training.trainer import Course, Examples, check_trainable, train
from tars_model import InputError
from tars_model.catalog import check_template
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL, Checkpoint
from tars_model.errors import listing
from tars_model.fingerprints import fingerprint_json
from tars_model.trained_texts import write_trained_texts
from tars_model.training.examples import LabelSpace
from tars_model.training.recipe import choose_recipe

MOST_HELD_OUT = 2000
# A pair model validates on every label of every row, so it gets fewer rows of a large catalog.
HELD_OUT_PAIRS, FEWEST_HELD_OUT = 15_000, 100

log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class FinetuneResult(Delivered):
    architecture: str
    examples: int
    skipped: int
    steps: int
    stopped_early: bool
    resumed_from: int
    # The best checkpoint's figures; empty without validation data.
    validation: dict[str, float]
    nodes: list[str]


class _Dataset:
    def __init__(self, settings: DatasetSettings, number: int) -> None:
        self.settings, self.number = settings, number
        self.catalog = load_catalog(settings.labels).without(settings.none_label or ()).uncalibrated()
        self.data = self._open(settings.data, "train")
        self.labels, self.fingerprint = survey(self.data)
        self.data.report()
        self.multi_label, self.validation, self.validation_fingerprint = self.data.multi_label, None, None
        if settings.validation:
            held = self._open(settings.validation, "validation")
            labels, self.validation_fingerprint = survey(held)
            held.report()
            self.multi_label |= held.multi_label
            self.validation = Selection(held, number, np.ones(len(labels), bool))
        if unseen := sorted(set(range(len(self.catalog))).difference(*self.labels)):
            ids = listing((self.catalog.ids[label] for label in unseen), 5)
            log.warning("%s has no example of %s: such labels are only ever false in training.", self.data.name, ids)

    def _open(self, data: list[str], split: str) -> LabelledData:
        settings = self.settings
        return LabelledData(
            data,
            self.catalog,
            settings.text_column or [],
            settings.label_column,
            settings.multi_label,
            split,
            none_labels=settings.none_label or (),
        )

    def split(self, architecture: str, seed: int) -> tuple[Selection, Selection]:
        held_out = np.zeros(len(self.labels), bool)
        if self.settings.shots:
            trained = choose_shots(self.labels, self.settings.shots, seed)
        else:
            if self.validation is None:
                affordable = max(FEWEST_HELD_OUT, HELD_OUT_PAIRS // len(self.catalog))
                most = min(MOST_HELD_OUT, affordable) if architecture == "pair" else MOST_HELD_OUT
                held_out = choose_held_out(self.labels, most, seed)
            trained = ~held_out
        return Selection(self.data, self.number, trained), self.validation or Selection(
            self.data, self.number, held_out
        )

    def describe(self) -> dict[str, Any]:
        return {
            "data_fingerprint": self.fingerprint,
            "validation_fingerprint": self.validation_fingerprint,
            # In its order, unlike a scoring run's: positions seed the choice of negatives.
            "catalog_fingerprint": fingerprint_json(self.catalog.records()),
            "multi_label": self.multi_label,
            "shots": self.settings.shots,
        }


def run_finetuning(settings: FinetuneSettings) -> FinetuneResult:
    if settings.template is not None:
        check_template(settings.template)
    datasets = [_Dataset(entry, number) for number, entry in enumerate(settings.all_datasets)]
    default = DEFAULT_DUAL_MODEL if settings.architecture == "dual" else DEFAULT_PAIR_MODEL
    origin = Model.resolve(settings.model or default).read_with(settings.reading)
    base = origin.checkpoint
    architecture = settings.architecture or ("dual" if base.card.kind == "dual" else "pair")
    if settings.reading.prompts and architecture == "pair":
        raise InputError(
            "--text-prompt and --label-prompt are for dual models. Add --architecture dual, or use --template."
        )
    if settings.layers and architecture == "pair":
        raise InputError("--layers is for dual models. Leave it out, or add --architecture dual.")
    template = settings.template or own_template(base, architecture)
    space = LabelSpace([d.catalog for d in datasets], [d.multi_label for d in datasets], template)
    check_trainable(base, space, architecture, settings)

    trained_rows, held_out_rows = zip(*(d.split(architecture, settings.seed) for d in datasets), strict=True)
    trained, held_out = _examples(trained_rows), _examples(held_out_rows)
    chosen = settings.model_dump(include={"seed", "epochs", "batch_size", "learning_rate", "negatives", "layers"})
    recipe = choose_recipe(base, trained.rows, architecture=architecture, **chosen)
    course = Course(
        base=base, space=space, recipe=recipe, train=trained, validation=held_out, patience=settings.patience
    )
    description = asdict(recipe) | {
        "model_fingerprint": base.fingerprint,
        "template": template,
        "patience": settings.patience,
        "examples": trained.rows,
        "validation_examples": held_out.rows,
    }
    for dataset in datasets:
        prefix = f"dataset{dataset.number + 1}." if len(datasets) > 1 else ""
        description |= {prefix + key: value for key, value in dataset.describe().items()}

    def make(place: Place, run: TrainingLog, scratch: Path) -> tuple[Path, dict[str, Any]]:
        run.describe_sources(model=base.name, data="; ".join(dataset.data.name for dataset in datasets))
        outcome = train(course, settings, place, run, scratch)
        texts = (text for table in _examples(trained_rows).tables for text in table["text"].to_pylist())
        write_trained_texts(outcome.model, texts, base.folder)
        if settings.attach_report and outcome.answers:
            notices = [] if held_out.rows else [ON_TRAINING_ROWS]
            attach_pages(run, outcome.answers, space, settings.output.name, notices)
        return outcome.model, {
            "architecture": architecture,
            "examples": trained.rows,
            "skipped": sum(dataset.data.skipped.total() for dataset in datasets),
            "steps": outcome.steps,
            "stopped_early": outcome.steps < recipe.steps,
            "resumed_from": outcome.resumed_from,
            "validation": outcome.validation,
            "nodes": outcome.nodes,
        }

    delivered, report = deliver(settings, description, make, origin)
    return FinetuneResult(**vars(delivered), **report)


def own_template(base: Checkpoint, architecture: str) -> str:
    if base.card.kind == "static":
        raise InputError(f"{base.name} is a static model, which has no encoder to train. Start from a dual model.")
    return base.card.template if base.card.kind == architecture else "{}"


def _examples(selections: tuple[Selection, ...]) -> Examples:
    tables = (table for selection in selections if len(selection) for table in selection.tables())
    return Examples(tables, sum(map(len, selections)))
