"""A model's card, `tars.json`, holds all that it needs besides its weights."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

CARD_FILE = "tars.json"
CATALOG_FILE = "catalog.json"
HEAD_FILE = "head.safetensors"
LABEL_VECTORS_FILE = "labels.safetensors"
WEIGHTS_FILE = "model.safetensors"
# A static model's token vectors, in WEIGHTS_FILE.
TABLE_NAME = "embedding.weight"
FORMAT_VERSION = 1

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
class ModelCard:
    """A model's kind and settings. A checkpoint that tars did not write gets a card from `foreign.infer_card`."""

    format_version: int = FORMAT_VERSION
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
        return cls(**stored | nested)

    def save(self, folder: Path) -> None:
        """Write the card to a model's folder, without the head that its kind does not use."""
        stored = {key: value for key, value in asdict(self).items() if key != ("dual" if self.pair else "pair")}
        (folder / CARD_FILE).write_text(json.dumps(stored, indent=1), encoding="utf-8")
