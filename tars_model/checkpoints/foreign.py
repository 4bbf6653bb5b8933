"""Cards for Transformers and sentence-transformers checkpoints, inferred from their configuration files."""

import json
import re
from pathlib import Path
from typing import Any

from safetensors import safe_open

from tars_model.checkpoints.card import WEIGHTS_FILE, DualHead, ModelCard, PairHead, Projection
from tars_model.errors import InputError

NLI_TEMPLATE = "This example is about {}."
_TRUE = re.compile(r"entail.*|true")
_FALSE = [re.compile(r"contradict.*"), re.compile(r"(not|non|no)[ _-]?entail.*|false")]
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


def read_json(path: Path, default: Any = None) -> Any:
    if default is not None and not path.exists():
        return default
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Copy or download the model again.") from error


def infer_card(folder: Path) -> ModelCard:
    config = read_json(folder / "config.json", {})
    if any(name.endswith("ForSequenceClassification") for name in config.get("architectures") or []):
        return _classifier_card(folder, config)
    if (folder / "modules.json").exists():
        return _sentence_transformer_card(folder)
    if not config:
        raise InputError(f"{folder} is not a model: it has no config.json. Name the folder that holds the weights.")
    return ModelCard(kind="encoder")


def _classifier_card(folder: Path, config: dict[str, Any]) -> ModelCard:
    names = {int(index): str(name).casefold() for index, name in (config.get("id2label") or {}).items()}
    if not _has_head_weights(folder):
        return ModelCard(kind="encoder")
    if len(names) == 1:
        if _has_chat_template(folder):
            raise _needs_chat_template(folder)
        head = PairHead(layer="classifier", label_first=True, true_index=0, false_index=None)
        return ModelCard(kind="pair", pair=head)
    true = [index for index, name in names.items() if _TRUE.fullmatch(name)]
    false = [index for pattern in _FALSE for index, name in names.items() if pattern.fullmatch(name)]
    if len(names) == 2 and true:
        false = [1 - true[0]]
    if len(true) != 1 or not false:
        return ModelCard(kind="encoder")
    head = PairHead(layer="classifier", label_first=False, true_index=true[0], false_index=false[0])
    return ModelCard(kind="pair", pair=head, template=NLI_TEMPLATE)


def _has_chat_template(folder: Path) -> bool:
    in_config = read_json(folder / "tokenizer_config.json", {}).get("chat_template")
    return bool(in_config) or any(folder.glob("chat_template.*"))


def _needs_chat_template(folder: Path) -> InputError:
    return InputError(
        f"{folder} reads its texts through a chat template, which tars does not apply, so its scores would be wrong. "
        "Choose a model that reads plain text, such as a BERT-style one."
    )


def is_setfit(folder: Path) -> bool:
    return (folder / "model_head.pkl").exists() or (folder / "config_setfit.json").exists()


def declared_prompts(folder: Path) -> dict[str, str]:
    settings = read_json(folder / "config_sentence_transformers.json", {})
    return {name: prompt for name, prompt in (settings.get("prompts") or {}).items() if prompt}


def _has_head_weights(folder: Path) -> bool:
    if not (folder / WEIGHTS_FILE).exists():
        return True  # other layouts are checked when they are loaded
    with safe_open(folder / WEIGHTS_FILE, "np") as weights:
        names = weights.keys()
    return any(re.search(r"classif|^score\.|logits_proj", name) for name in names)


def _sentence_transformer_card(folder: Path) -> ModelCard:
    modules = [(module["type"].rpartition(".")[2], module["path"]) for module in read_json(folder / "modules.json")]
    first, encoder_path = modules[0]
    steps = modules[1:]
    known = {"Transformer": {"Pooling", "Dense", "Normalize", "LayerNorm", "Dropout"}, "StaticEmbedding": {"Normalize"}}
    if unknown := [first] if first not in known else [kind for kind, _ in steps if kind not in known[first]]:
        raise InputError(
            f"{folder} uses the sentence-transformers module {unknown[0]}, which is not supported. "
            "Choose a model that embeds a text as one dense vector."
        )
    encoder = read_json(folder / encoder_path / "sentence_bert_config.json", {})
    if "message" in (encoder.get("modality_config") or {}):
        raise _needs_chat_template(folder)
    settings = read_json(folder / "config_sentence_transformers.json", {})
    pooling: dict[str, Any] = next(
        (read_json(folder / at / "config.json") for kind, at in steps if kind == "Pooling"), {}
    )
    modes = pooling.get("pooling_mode") or [mode for flag, mode in _POOLING_FLAGS.items() if pooling.get(flag)]
    prompts = declared_prompts(folder)

    def prompt(*names: str) -> str:
        return next((prompts[name] for name in (*names, settings.get("default_prompt_name")) if name in prompts), "")

    head = DualHead(
        pooling=(modes,) if isinstance(modes, str) else tuple(modes) or ("mean",),
        pool_prompt=pooling.get("include_prompt", True),
        projections=tuple(_projection(folder, kind, at) for kind, at in steps if kind not in ("Pooling", "Dropout")),
        text_prompt=prompt("document", "passage", "corpus"),
        label_prompt=prompt("query"),
        lower_case=bool(encoder.get("do_lower_case")),
    )
    kind = "dual" if first == "Transformer" else "static"
    return ModelCard(kind=kind, dual=head, encoder_path=encoder_path, max_length=encoder.get("max_seq_length"))


def _projection(folder: Path, kind: str, path: str) -> Projection:
    if kind == "Normalize":
        return Projection(kind="normalize")
    if kind == "LayerNorm":
        return Projection(kind="layernorm", path=path)
    config = read_json(folder / path / "config.json")
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    return Projection(kind="dense", path=path, activation=activation, residual=config.get("use_residual", False))
