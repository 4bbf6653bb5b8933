"""Checkpoints with random weights and a vocabulary made on the spot, for machines with no network."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SPECIAL_TOKENS = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"]
DEBERTA_V3 = {
    "relative_attention": True,
    "pos_att_type": ["p2c", "c2p"],
    "position_buckets": 256,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
    "type_vocab_size": 0,
}


def save_tokenizer(folder: Path, words: Iterable[str], max_length: int) -> int:
    """WordPiece over `words` and single letters. Gives the size of the vocabulary."""
    letters = [chr(code) for code in range(33, 127) if not chr(code).isupper()]
    tokens = dict.fromkeys([*SPECIAL_TOKENS, *letters, *(f"##{letter}" for letter in letters), *words])
    backend = Tokenizer(models.WordPiece({token: id_ for id_, token in enumerate(tokens)}, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 1), ("[SEP]", 2)]
    )
    names = dict(zip(["pad_token", "cls_token", "sep_token", "unk_token", "mask_token"], SPECIAL_TOKENS, strict=True))
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_max_length=max_length,
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
        **names,
    ).save_pretrained(folder)
    return len(tokens)


def save_random_model(
    folder: Path,
    model_type: str,
    words: Iterable[str],
    *,
    classes: Sequence[str] | None = ("entailment", "not_entailment"),
    max_length: int = 512,
    seed: int = 0,
    **shape: Any,
) -> Path:
    """A classifier, or with `classes=None` a plain encoder."""
    settings: dict[str, Any] = {
        "vocab_size": save_tokenizer(folder, words, max_length),
        "max_position_embeddings": max_length + ("roberta" in model_type or model_type == "mpnet") * 2,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    if model_type == "deberta-v2":
        settings |= DEBERTA_V3 | {"pooler_hidden_size": shape["hidden_size"]}
    if classes:
        settings |= {"id2label": dict(enumerate(classes)), "label2id": {name: i for i, name in enumerate(classes)}}
    torch.manual_seed(seed)
    kind: Any = transformers.AutoModelForSequenceClassification if classes else transformers.AutoModel
    kind.from_config(transformers.AutoConfig.for_model(model_type, **settings | shape)).save_pretrained(folder)
    return folder


def save_random_dual(folder: Path, words: Iterable[str], **shape: Any) -> Path:
    """In the layout of early sentence-transformers releases, which most published models have."""
    save_random_model(folder, "bert", words, classes=None, **shape)
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    listed = [{"name": kind, "path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules]
    (folder / "modules.json").write_text(json.dumps(listed))
    pooling = {"word_embedding_dimension": shape["hidden_size"], "pooling_mode_mean_tokens": True}
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return folder
