"""Saves the tokenizer that transformers would use for a checkpoint, so that `tokenizers` alone can run it."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

from tokenizers import Encoding, Tokenizer

from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.errors import InputError, first_line
from tars_model.quiet import quiet_libraries
from tars_model.tokens.sequences import LayoutSlot

DEFAULT_MAX_LENGTH = 512
# These number their positions from after the padding id.
_OFFSET_POSITIONS = {"roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet", "longformer", "data2vec-text"}


def extract_tokeniser(checkpoint: Checkpoint, folder: Path) -> None:
    """Write to `folder` a checkpoint's tokenizer, its length limit and the layout of its special tokens."""
    try:
        backend, max_length, pad_id = (_static if checkpoint.card.kind == "static" else _transformer)(checkpoint)
    except Exception as error:  # transformers and tokenizers raise plain Exception, among many others
        raise InputError(
            f"The tokenizer of {checkpoint.name} cannot be loaded ({first_line(error)}). "
            "Check that the model's folder is complete, with its tokenizer.json."
        ) from error
    backend.no_padding()
    backend.no_truncation()
    layout = {
        "max_length": max_length,
        "pad_id": pad_id,
        "single": _layout(backend.encode("a")),
        "pair": _layout(backend.encode("a", "b")),
    }
    (folder / "layout.json").write_text(json.dumps(layout))
    (folder / "tokenizer.json").write_text(json.dumps(_hide_special_pieces(json.loads(backend.to_str()))))


def _static(checkpoint: Checkpoint) -> tuple[Tokenizer, int, None]:
    backend = Tokenizer.from_file(str(checkpoint.encoder_folder / "tokenizer.json"))
    return backend, checkpoint.card.max_length or DEFAULT_MAX_LENGTH, None


def _transformer(checkpoint: Checkpoint) -> tuple[Tokenizer, int, int | None]:
    with quiet_libraries():
        from transformers import AutoConfig, AutoTokenizer

        config = AutoConfig.from_pretrained(checkpoint.encoder_folder, trust_remote_code=False)
        tokenizer: Any = AutoTokenizer.from_pretrained(checkpoint.encoder_folder, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError("it has no vocabulary")
    positions = getattr(config, "max_position_embeddings", None) or -1
    if config.model_type in _OFFSET_POSITIONS:
        positions -= config.pad_token_id + 1
    limits = [
        limit for limit in (checkpoint.card.max_length or tokenizer.model_max_length, positions) if 0 < limit < 1e6
    ]
    pad_id = tokenizer.pad_token_id if tokenizer.padding_side == "right" else None
    return tokenizer.backend_tokenizer, min(limits, default=DEFAULT_MAX_LENGTH), pad_id


def _layout(probe: Encoding) -> list[LayoutSlot]:
    slots: list[LayoutSlot] = []
    tokens = zip(probe.sequence_ids, probe.ids, probe.type_ids, strict=True)
    for sequence, run in groupby(tokens, key=lambda token: token[0]):
        special = [LayoutSlot(token, segment) for _, token, segment in run]
        slots += special if sequence is None else [LayoutSlot(None, special[0].segment)]
    return slots


def _hide_special_pieces(tokenizer: dict[str, Any]) -> dict[str, Any]:
    """Rename a Unigram vocabulary's special pieces, or it would find `[SEP]` in a user's text."""
    if tokenizer["model"]["type"] == "Unigram":
        # No piece can match across a space.
        hidden = {token["content"]: f"{token['content']} \0" for token in tokenizer["added_tokens"] if token["special"]}
        for token in tokenizer["added_tokens"]:
            token["content"] = hidden.get(token["content"], token["content"])
        for entry in tokenizer["model"]["vocab"]:
            entry[0] = hidden.get(entry[0], entry[0])
    return tokenizer
