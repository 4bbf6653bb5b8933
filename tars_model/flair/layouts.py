"""Finds the parts of a TARS classifier in a Flair checkpoint.

It knows the current layout, and that of Flair 0.8, which pickled the inner classifier whole.
"""

from __future__ import annotations

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from tars_model.catalog import Catalog, Label
from tars_model.decisions.rule import MULTI_LABEL_THRESHOLD
from tars_model.errors import InputError
from tars_model.flair.unpickling import StandIn, damaged, not_tars, read_checkpoint

_ENCODER_PREFIXES = ("tars_model.embeddings.model.", "tars_model.document_embeddings.model.")
_HEAD_PREFIX = "tars_model.decoder."


@dataclass(frozen=True)
class FlairTask:
    """A task that a Flair model was trained on."""

    catalog: Catalog
    multi_label: bool


@dataclass(frozen=True, kw_only=True)
class FlairModel:
    """The parts of a Flair TARS classifier that a model folder needs."""

    path: Path
    layout: str
    config: dict[str, Any]
    encoder: dict[str, Tensor]
    head: dict[str, Tensor]
    # A zip of the tokenizer's files. Flair 0.8 kept only its name.
    tokenizer_archive: bytes | None
    tokenizer_name: str
    # The task that was current when the model was saved comes first.
    tasks: dict[str, FlairTask]

    @classmethod
    def read(cls, path: Path) -> FlairModel:
        """Read a checkpoint, or say why it cannot be imported."""
        stored = read_checkpoint(path)
        _check_kind(stored, path)
        try:
            embeddings = _embeddings(stored)
            _check_pooling(embeddings, path)
            weights = stored["state_dict"]
            archive = embeddings.get("tokenizer_data")
            named = sorted(stored["task_specific_attributes"].items(), key=lambda t: t[0] != stored.get("current_task"))
            return cls(
                path=path,
                layout="current" if "tars_embeddings" in stored else "0.8",
                config=dict(embeddings["config_state_dict"]),
                encoder=_below(weights, *_ENCODER_PREFIXES),
                head=_below(weights, _HEAD_PREFIX),
                tokenizer_archive=archive.getvalue() if isinstance(archive, io.BytesIO) else None,
                tokenizer_name=str(embeddings.get("base_model_name") or embeddings.get("model") or ""),
                tasks={str(name): task for name, attributes in named if (task := _task(attributes))},
            )
        except InputError:
            raise
        except Exception as error:  # any part may be missing or of another type
            raise damaged(path, error) from error


def _state(value: Any) -> Any:
    return value.state if isinstance(value, StandIn) else value


def _check_kind(stored: Any, path: Path) -> None:
    if not isinstance(stored, dict) or not isinstance(weights := stored.get("state_dict"), dict):
        raise not_tars(path, "it holds no Flair model")
    kind = stored.get("__cls__", "TARSClassifier")
    if not (kind := str(getattr(kind, "__name__", kind))[:100]).endswith("TARSClassifier"):
        raise not_tars(path, f"it holds a {kind}")
    if "task_specific_attributes" not in stored or not any(str(name).startswith(_HEAD_PREFIX) for name in weights):
        raise not_tars(path, "it holds another kind of Flair model")


def _embeddings(stored: dict[str, Any]) -> dict[str, Any]:
    if "tars_embeddings" in stored:
        return _state(stored["tars_embeddings"])
    modules = _state(stored["tars_model"])["_modules"]
    return _state(modules.get("document_embeddings") or modules["embeddings"])


def _check_pooling(embeddings: dict[str, Any], path: Path) -> None:
    if "config_state_dict" not in embeddings:
        raise InputError(f"{path} is from a Flair before 0.8, or has no transformer. Save it again with today's Flair.")
    layers = str(embeddings.get("layers") or ",".join(map(str, embeddings.get("layer_indexes", [-1]))))
    pooling = embeddings.get("cls_pooling") or embeddings.get("pooling") or "cls"
    if (layers.strip(), pooling) != ("-1", "cls"):
        raise InputError(
            f"{path} reads the layers {layers} with {pooling} pooling. Only Flair's default can be imported: the "
            "first token of the last layer. Train on the same data with `tars finetune` instead."
        )


def _below(weights: dict[str, Any], *prefixes: str) -> dict[str, Tensor]:
    """Read the tensors whose names start with one of the prefixes, and take the prefix off."""
    return {
        name.removeprefix(prefix): tensor.read()
        for name, tensor in weights.items()
        for prefix in prefixes
        if name.startswith(prefix)
    }


def _task(attributes: dict[str, Any]) -> FlairTask | None:
    """Read a task, or return None if it has no labels. A label's default name is the wording that Flair gives it."""
    items = (item.decode() for item in _state(attributes["label_dictionary"])["idx2item"])
    ids = [id_ for id_ in items if id_.strip() and id_ != "<unk>"]
    multi_label = bool(attributes.get("multi_label", True))
    threshold = attributes.get("multi_label_threshold")
    own = threshold if multi_label and isinstance(threshold, float) and threshold != MULTI_LABEL_THRESHOLD else None
    return FlairTask(Catalog(Label(id_, threshold=own) for id_ in ids), multi_label) if ids else None
