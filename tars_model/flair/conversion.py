"""Writes a Flair TARS classifier as a model folder: the bare encoder, the paper's linear head, and its catalogs."""

import io
import re
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from tokenizers.processors import TemplateProcessing

from tars_model.catalog import Catalog
from tars_model.catalog.writing import write_catalog
from tars_model.checkpoints.card import CATALOG_FILE, HEAD_FILE, ModelCard
from tars_model.errors import InputError, first_line, listing
from tars_model.flair.layouts import FlairModel
from tars_model.flair.unpickling import damaged
from tars_model.networks.pair import PAPER_HEAD
from tars_model.quiet import quiet_libraries

CATALOGS_FOLDER = "catalogs"
_TOKENIZER_FILE = re.compile(r"[\w.-]+\.(json|txt|model)")
# Settings that would name code to fetch, or that describe Flair's use of the encoder and not the encoder.
_DROPPED_SETTING = re.compile(
    r"_.*|.*implementation.*|auto_map|custom_pipelines|quantization_config|transformers_.*|tokenizer_class"
    r"|architectures|.*dtype|output_.*|return_dict|model_type"
)
_UNUSED_WEIGHT = re.compile(r"pooler\..*|.*\.(position_ids|token_type_ids)")
# Some encoders pad their vocabulary with unused rows.
_MOST_SPARE_ROWS = 128


def convert(model: FlairModel, folder: Path, tokenizer: str | None = None) -> None:
    """Write a model folder. `tokenizer` is a folder or a Hub name, and replaces the one that the file gives."""
    with quiet_libraries():
        encoder = _encoder(model)
        loaded = _tokenizer(model, tokenizer)
        rows = encoder.get_input_embeddings().num_embeddings
        if not 0 <= rows - len(loaded) <= _MOST_SPARE_ROWS:
            raise InputError(
                f"{model.path} has a vocabulary of {rows:,} tokens, and the tokenizer one of {len(loaded):,}. "
                "Give --tokenizer the one that it was trained with."
            )
        _pairing_as_flair(model, loaded).save_pretrained(folder)
        encoder.save_pretrained(folder)
    save_file({name: tensor.float().contiguous() for name, tensor in model.head.items()}, folder / HEAD_FILE)
    for task, file in catalog_files(model).items():
        (folder / CATALOGS_FOLDER).mkdir(exist_ok=True)
        write_catalog(model.tasks[task].catalog, folder / file)
    # A served model needs some labels to fall back on.
    current = next((task.catalog for task in model.tasks.values()), Catalog(["label"]))
    write_catalog(current, folder / CATALOG_FILE)
    taught = dict.fromkeys(label.name for task in model.tasks.values() for label in task.catalog)
    ModelCard(kind="pair", pair=PAPER_HEAD, taught=tuple(taught)).save(folder)


def catalog_files(model: FlairModel) -> dict[str, str]:
    """Name a catalog file for each task. The names are safe, and unique even where case is ignored."""
    files: dict[str, str] = {}
    for task in model.tasks:
        stem = re.sub(r"[^\w-]+", "_", task).strip("_")[:60] or "task"
        while (file := f"{CATALOGS_FOLDER}/{stem}.yaml").casefold() in map(str.casefold, files.values()):
            stem += "_"
        files[task] = file
    return files


def _encoder(model: FlairModel) -> Any:
    """Rebuild the Transformers encoder, and check that the weights and the head fit it."""
    generation = {name for name in transformers.GenerationConfig().to_dict() if not name.endswith("_token_id")}
    settings = {k: v for k, v in model.config.items() if k not in generation and not _DROPPED_SETTING.fullmatch(k)}
    weights = {name: tensor for name, tensor in model.encoder.items() if not _UNUSED_WEIGHT.fullmatch(name)}
    try:
        config = transformers.AutoConfig.for_model(model.config.get("model_type", "bert"), **settings)
        encoder = transformers.AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
        if getattr(encoder, "pooler", None) is not None:
            encoder.pooler = None
        report = encoder.load_state_dict(weights, strict=False)
        if odd := report.missing_keys + report.unexpected_keys:
            raise ValueError(f"the weights {listing(odd, 3)} do not match its configuration")
    except Exception as error:  # each architecture fails in its own way
        raise InputError(
            f"The encoder in {model.path} cannot be rebuilt ({first_line(error)[:200]}). If the file is whole, "
            "train on the same data with `tars finetune` instead."
        ) from error
    if {name: tuple(t.shape) for name, t in model.head.items()} != {"weight": (2, config.hidden_size), "bias": (2,)}:
        raise InputError(
            f"{model.path} has a head other than Flair's default, one linear layer for NO and YES. "
            "Train on the same data with `tars finetune` instead."
        )
    if not all(tensor.isfinite().all() for tensor in [*weights.values(), *model.head.values()]):
        raise damaged(model.path, ValueError("some weights are not numbers"))
    return encoder


def _tokenizer(model: FlairModel, given: str | None) -> Any:
    source = given or model.tokenizer_name
    try:
        if given or model.tokenizer_archive is None:
            return transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False, add_prefix_space=True)
        source = "the one in the file"
        with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(io.BytesIO(model.tokenizer_archive)) as archive:
            archive.extractall(scratch, [name for name in archive.namelist() if _TOKENIZER_FILE.fullmatch(name)])
            return transformers.AutoTokenizer.from_pretrained(scratch, trust_remote_code=False, add_prefix_space=True)
    except Exception as error:  # transformers and tokenizers raise plain Exception, among many others
        raise InputError(
            f"The tokenizer of {model.path}, {source or 'which it does not name'}, cannot be loaded "
            f"({first_line(error)[:200]}). Give --tokenizer a folder or a Hub name that has it."
        ) from error


def _pairing_as_flair(model: FlairModel, tokenizer: Any) -> Any:
    """Return a tokenizer that joins label and text as Flair does: all in segment 0, with Flair's separator."""
    backend = tokenizer.backend_tokenizer
    probe = backend.encode("a")
    if probe.ids[0] != tokenizer.cls_token_id or not tokenizer.sep_token:
        raise InputError(
            f"{model.path} has an encoder that does not start with a classification token, as BERT and RoBERTa do. "
            "Train on the same data with `tars finetune` instead."
        )
    ending = [token for token, special in zip(probe.tokens, probe.special_tokens_mask, strict=True) if special][1:]
    separator = [tokenizer.sep_token, *([tokenizer.bos_token] if tokenizer.bos_token and model.layout != "0.8" else [])]
    start = tokenizer.cls_token
    specials = dict.fromkeys([tokenizer.cls_token, *separator, *ending])
    backend.post_processor = TemplateProcessing(
        [start, "$A", *ending],
        [start, "$A", *separator, "$B:0", *ending],
        [(token, backend.token_to_id(token)) for token in specials],
    )
    # The plain class, since BERT's own would put its usual pairing back when it is loaded.
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_max_length=tokenizer.model_max_length, **tokenizer.special_tokens_map
    )
