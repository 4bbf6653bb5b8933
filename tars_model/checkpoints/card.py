"""A model's card, `tars.json`, holds all that it needs besides its weights."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

CARD_FILE = "tars.json"
CATALOG_FILE = "catalog.json"
HEAD_FILE = "head.safetensors"
LABEL_VECTORS_FILE = "labels.safetensors"
WEIGHTS_FILE = "model.safetensors"
# A static model's token vectors, in WEIGHTS_FILE.
TABLE_NAME = "embedding.weight"
# Version 2 has `head`, which a reader of version 1 would ignore. A card without one is still written as version 1.
FORMAT_VERSION = 2

POOLING_MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


@dataclass(frozen=True, kw_only=True)
class PairHead:
    """The head of a pair model: which of its classes say that a label holds, and which that it does not."""

    # "classifier" is the checkpoint's own head; "linear" is the paper's, straight on the first token.
    layer: str
    label_first: bool
    true_index: int
    false_index: int | None


@dataclass(frozen=True, kw_only=True)
class Projection:
    """A step after pooling: "dense", "layernorm" or "normalize". A step with weights keeps them in `path`."""

    kind: str
    path: str = ""
    activation: str = "Identity"
    residual: bool = False


@dataclass(frozen=True, kw_only=True)
class Truncation(Projection):
    """A last step that keeps only the first `width` numbers of a vector, as Matryoshka models allow."""

    kind: str = "truncate"
    width: int


@dataclass(frozen=True, kw_only=True)
class DualHead:
    """The settings by which a dual model turns a text into a vector, and a cosine into a score."""

    pooling: tuple[str, ...] = ("mean",)
    pool_prompt: bool = True
    projections: tuple[Projection, ...] = ()
    text_prompt: str = ""
    label_prompt: str = ""
    lower_case: bool = False
    # score = sigmoid(scale × cosine + bias). Before training these only spread cosines over 0 to 1.
    scale: float = 10.0
    bias: float = -4.0

    @property
    def width(self) -> int | None:
        """Return the width that vectors are truncated to, or None if they are kept whole."""
        return next((step.width for step in self.projections if isinstance(step, Truncation)), None)


@dataclass(frozen=True, kw_only=True)
class TaughtLabel:
    """A label that a student's head gives a probability for, with the one at which the student chooses it."""

    wording: str
    task: str | None
    task_type: str
    threshold: float


@dataclass(frozen=True, kw_only=True)
class StudentHead:
    """What a card says of the head that adapting fits. Its weights are in LABEL_VECTORS_FILE, a column a label."""

    labels: tuple[TaughtLabel, ...]
    # In a cascade, a text goes on to the encoder if the static stage's doubt is above this.
    most_doubt: float = 0
    # The share of the held-out texts that did.
    passed_on: float = 0
    # The coarse types of arithmetic in which the student kept its decisions, the fastest first.
    dtypes: tuple[str, ...] = ()

    @cached_property
    def columns(self) -> dict[str | tuple[str, str | None], int]:
        """Map each label's wording to its column, and also its wording and task, since tasks may share a wording."""
        columns: dict[str | tuple[str, str | None], int] = {}
        for column, label in enumerate(self.labels):
            columns.setdefault(label.wording, column)
            columns.setdefault((label.wording, label.task), column)
        return columns

    def column_of(self, wording: str, task: str | None) -> int | None:
        """Return a label's column, or None if the head was not taught it."""
        return self.columns.get((wording, task), self.columns.get(wording))


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    """A model's kind and settings. A checkpoint that tars did not write gets a card from `foreign.infer_card`."""

    # One of `classifiers.kinds.KINDS`.
    kind: str
    template: str = "{}"
    max_length: int | None = None
    encoder_path: str = ""
    pair: PairHead | None = None
    dual: DualHead = DualHead()
    student: bool = False
    # The wordings that it was trained on, in the order of the rows of LABEL_VECTORS_FILE where there is one.
    taught: tuple[str, ...] = ()
    head: StudentHead | None = None

    def __post_init__(self) -> None:
        if (self.kind == "pair") != (self.pair is not None):
            raise ValueError(f"the kind {self.kind!r} does not match the head")
        if not set(self.dual.pooling) <= set(POOLING_MODES):
            raise ValueError(f"the pooling {self.dual.pooling} is unknown")

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> ModelCard:
        """Return the card that the JSON of a `tars.json` describes."""
        dual = stored.get("dual", {})
        steps = tuple((Truncation if "width" in step else Projection)(**step) for step in dual.get("projections", ()))
        nested: dict[str, Any] = {
            "pair": PairHead(**stored["pair"]) if stored.get("pair") else None,
            "dual": DualHead(**dual | {"pooling": tuple(dual.get("pooling", ["mean"])), "projections": steps}),
            "taught": tuple(stored.get("taught", ())),
        }
        if head := stored.get("head"):
            labels = tuple(TaughtLabel(**label) for label in head["labels"])
            nested["head"] = StudentHead(**head | {"labels": labels, "dtypes": tuple(head["dtypes"])})
        return cls(**{key: value for key, value in stored.items() if key != "format_version"} | nested)

    def without_head(self) -> ModelCard:
        """Return the card of a student's encoder alone, and any other card as it is."""
        if not self.head or self.kind == "static":
            return self
        return replace(self, kind="dual", head=None, taught=(), student=False)

    def taught_label(self, wording: str, task: str | None) -> TaughtLabel | None:
        """Return what a student's head knows of a label, if it was taught it."""
        column = self.head.column_of(wording, task) if self.head else None
        return self.head.labels[column] if self.head and column is not None else None

    def save(self, folder: Path) -> None:
        """Write the card to a model's folder, without the head that its kind does not use."""
        unused = ["dual" if self.pair else "pair"] + ([] if self.head else ["head"])
        stored: dict[str, Any] = {"format_version": FORMAT_VERSION if self.head else 1}
        stored |= {key: value for key, value in asdict(self).items() if key not in unused}
        (folder / CARD_FILE).write_text(json.dumps(stored, indent=1), encoding="utf-8")
