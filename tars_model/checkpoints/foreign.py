"""Infers cards for Transformers and sentence-transformers checkpoints from their configuration files."""

import json
import re
from pathlib import Path
from typing import Any

from safetensors import safe_open

from tars_model.checkpoints.card import CARD_FILE, WEIGHTS_FILE, DualHead, ModelCard, PairHead, Projection, Truncation
from tars_model.errors import InputError

NLI_TEMPLATE = "This example is about {}."
# The names of the prompt for texts, in order of preference.
_TEXT_PROMPTS = ("document", "passage", "corpus")
# For each first module of a sentence-transformers model, the modules that may follow it.
_MODULES = {"Transformer": {"Pooling", "Dense", "Normalize", "LayerNorm"}, "StaticEmbedding": {"Normalize"}}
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
    """Read one of a model's JSON files. A missing file gives `default`, or an error if there is none."""
    if default is not None and not path.exists():
        return default
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Copy or download the model again.") from error


def infer_card(folder: Path) -> ModelCard:
    """Return the card for a folder that has no `tars.json`, or raise if its scores would be meaningless."""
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
    """Return whether SetFit saved this folder."""
    return (folder / "model_head.pkl").exists() or (folder / "config_setfit.json").exists()


def declared_prompts(folder: Path) -> dict[str, str]:
    """Return a sentence-transformers model's prompts by name. An empty prompt says that none is wanted."""
    return {name: prompt or "" for name, prompt in (_model_settings(folder).get("prompts") or {}).items()}


def encoder_settings(encoder_folder: Path) -> dict[str, Any]:
    """Return the settings of a sentence-transformers model's first module, if it has any."""
    return read_json(encoder_folder / "sentence_bert_config.json", {})


def _model_settings(folder: Path) -> dict[str, Any]:
    return read_json(folder / "config_sentence_transformers.json", {})


def was_misread(folder: Path, card: ModelCard) -> bool:
    """Return whether scores may be stored that ignored this model's empty prompts, length limit or truncation."""
    if card.kind not in ("dual", "static") or (folder / CARD_FILE).exists():
        return False
    prompts = declared_prompts(folder)
    default = _model_settings(folder).get("default_prompt_name", "")
    return bool(
        (not card.dual.text_prompt and any(map(prompts.get, [*_TEXT_PROMPTS, default])))
        or (not card.dual.label_prompt and prompts.get(default))
        or card.max_length != encoder_settings(folder / card.encoder_path).get("max_seq_length")
        or card.dual.width
    )


def _has_head_weights(folder: Path) -> bool:
    if not (folder / WEIGHTS_FILE).exists():
        return True  # other layouts are checked when they are loaded
    with safe_open(folder / WEIGHTS_FILE, "np") as weights:
        names = weights.keys()
    return any(re.search(r"classif|^score\.|logits_proj", name) for name in names)


def _sentence_transformer_card(folder: Path) -> ModelCard:
    modules = [(module["type"].rpartition(".")[2], module["path"]) for module in read_json(folder / "modules.json")]
    (first, encoder_path), *steps = (module for module in modules if module[0] != "Dropout")
    if reason := _why_no_embedding(folder, first, steps):
        raise InputError(
            f"{folder} {reason}, which tars cannot score with. Choose a model that embeds a text as one dense vector, "
            "or a cross-encoder that is saved for sequence classification."
        )
    encoder = encoder_settings(folder / encoder_path)
    if "message" in (encoder.get("modality_config") or {}):
        raise _needs_chat_template(folder)
    pooling = read_json(folder / steps[0][1] / "config.json") if first == "Transformer" else {}
    modes = pooling.get("pooling_mode") or [mode for flag, mode in _POOLING_FLAGS.items() if pooling.get(flag)]
    projections = [_projection(folder, kind, path) for kind, path in steps if kind != "Pooling"]
    if width := _model_settings(folder).get("truncate_dim"):
        projections.append(Truncation(width=width))
    prompts = declared_prompts(folder)
    head = DualHead(
        pooling=(modes,) if isinstance(modes, str) else tuple(modes) or ("mean",),
        pool_prompt=pooling.get("include_prompt", True),
        projections=tuple(projections),
        text_prompt=next((prompts[name] for name in _TEXT_PROMPTS if name in prompts), ""),
        label_prompt=prompts.get("query", ""),
        lower_case=bool(encoder.get("do_lower_case")),
    )
    kind = "dual" if first == "Transformer" else "static"
    max_length = encoder.get("document_length") or encoder.get("max_seq_length")
    return ModelCard(kind=kind, dual=head, encoder_path=encoder_path, max_length=max_length)


def _why_no_embedding(folder: Path, first: str, steps: list[tuple[str, str]]) -> str | None:
    """Return why a sentence-transformers model does not give one usable vector for a text, or None if it does."""
    settings = _model_settings(folder)
    kinds = [kind for kind, _ in steps]
    if settings.get("model_type", "SentenceTransformer") != "SentenceTransformer":
        return f"is a sentence-transformers model of the type {settings['model_type']}"
    if unknown := [first] if first not in _MODULES else [kind for kind in kinds if kind not in _MODULES[first]]:
        return f"uses the sentence-transformers module {unknown[0]}"
    if first == "Transformer" and kinds[:1] != ["Pooling"]:
        return "has no Pooling module after its Transformer, and so gives a vector for each token"
    widths = [read_json(folder / path / "config.json").get("out_features") for kind, path in steps if kind == "Dense"]
    if 1 in (*widths, settings.get("truncate_dim")):
        return "gives a single number for a text"
    return None


def _projection(folder: Path, kind: str, path: str) -> Projection:
    if kind == "Normalize":
        return Projection(kind="normalize")
    if kind == "LayerNorm":
        return Projection(kind="layernorm", path=path)
    config = read_json(folder / path / "config.json")
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    return Projection(kind="dense", path=path, activation=activation, residual=config.get("use_residual", False))
