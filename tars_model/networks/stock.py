"""Loads and calls Transformers' own ("stock") modules, and chooses a lean pass to stand in for them."""

import inspect
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from tars_model.checkpoints.checkpoint import Checkpoint, no_head
from tars_model.errors import InputError, first_line, listing
from tars_model.networks import lean_bert, lean_deberta
from tars_model.quiet import quiet_libraries


def load_stock(checkpoint: Checkpoint, classifier: bool, layers: int | None = None) -> Any:
    """Load a checkpoint's classifier or bare encoder in float32, or only its first `layers`."""
    folder = checkpoint.encoder_folder
    try:
        with quiet_libraries():
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            if layers is not None:
                config.num_hidden_layers = min(layers, config.num_hidden_layers)
                if getattr(config, "layer_types", None):
                    config.layer_types = config.layer_types[:layers]
            loader: Any = transformers.AutoModelForSequenceClassification
            if not classifier:
                is_t5 = config.model_type in ("t5", "mt5", "umt5")
                loader = transformers.AutoModelForTextEncoding if is_t5 else transformers.AutoModel
            model, report = loader.from_pretrained(
                folder,
                config=config,
                dtype=torch.float32,
                output_loading_info=True,
                trust_remote_code=False,
                use_kernels=False,  # or training on a GPU fetches code from the Hub, and runs it
            )
    except Exception as error:  # each architecture fails in its own way
        raise InputError(
            f"The model {checkpoint.name} cannot be loaded ({first_line(error)}). "
            "Check that its folder is complete, and that it needs no code of its own."
        ) from error
    if not classifier and getattr(model, "pooler", None) is not None and config.model_type in lean_bert.MODEL_TYPES:
        model.pooler = None
    missing = sorted(name for name in report["missing_keys"] if classifier or "pooler" not in name)
    if any(not name.startswith(model.base_model_prefix) for name in missing) and classifier:
        raise no_head(checkpoint.name)
    if missing:
        raise InputError(f"The model {checkpoint.name} lacks the weights {listing(missing, 3)}. Copy it again.")
    return model.eval()


def call_stock(model: Any, ids_BL: Tensor, segments_BL: Tensor, mask_BL: Tensor) -> Any:
    """Call a stock module with those of the inputs that it takes."""
    inputs: dict[str, Any] = {"input_ids": ids_BL, "attention_mask": mask_BL}
    accepted = inspect.signature(model.forward).parameters
    if "token_type_ids" in accepted and getattr(model.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = segments_BL
    if "use_cache" in accepted:
        inputs["use_cache"] = False
    return model(**inputs)


def lean_pass(encoder: Any, first_only: bool, max_length: int) -> nn.Module | None:
    """Return a faster forward pass over the encoder's weights, or None if its architecture has none."""
    if lean_bert.supports(encoder.config):
        return lean_bert.LeanBert(encoder, first_only).eval()
    if lean_deberta.supports(encoder.config):
        return lean_deberta.LeanDeberta(encoder, first_only, max_length).eval()
    return None
