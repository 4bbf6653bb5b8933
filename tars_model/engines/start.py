"""Starts the engine that suits a runtime, and keeps ONNX exports in the cache. Torch is imported only if needed."""

import logging
import shutil
from importlib.metadata import version
from pathlib import Path

from tars_model.cache import cached_folder
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.onnx_engine import GRAPH_FILE, REFUSAL_FILE, OnnxEngine
from tars_model.engines.probes import probe_batch
from tars_model.engines.runtime import ONNX_DTYPES, Engine, Runtime, cpu_has_bfloat16
from tars_model.errors import InputError
from tars_model.tokens.tokeniser import Tokeniser

# Raise this whenever a network changes, so that cached exports are made again.
EXPORT_VERSION = 1
log = logging.getLogger("tars")


def start_engine(checkpoint: Checkpoint, tokeniser: Tokeniser, runtime: Runtime) -> Engine:
    """Load the model into the fastest engine that can run it in this runtime."""
    may_choose = runtime.engine == "auto" and runtime.device == "cpu"
    if may_choose and runtime.dtype in ONNX_DTYPES and (engine := _start_onnx(checkpoint, tokeniser, runtime)):
        return engine
    if runtime.dtype == "int8" and runtime.may_be_finer:
        runtime.dtype = "float32"
    if runtime.dtype == "int8":
        raise InputError(f"{checkpoint.name} runs in torch, and int8 needs ONNX Runtime. Leave out --dtype.")
    from tars_model.engines.bfloat16_engine import Bfloat16Engine
    from tars_model.engines.torch_engine import TorchEngine

    if may_choose and runtime.dtype == "bfloat16" and cpu_has_bfloat16():
        return Bfloat16Engine(checkpoint, tokeniser.max_length, runtime)
    return TorchEngine(checkpoint, tokeniser.max_length, runtime)


def _start_onnx(checkpoint: Checkpoint, tokeniser: Tokeniser, runtime: Runtime) -> OnnxEngine | None:
    """Return an ONNX engine, or None if the model does not export faithfully."""
    folder = exported(checkpoint, tokeniser, runtime.dtype)
    if (folder / REFUSAL_FILE).exists():
        log.debug("%s runs in torch: %s", checkpoint.name, (folder / REFUSAL_FILE).read_text())
        return None
    try:
        return OnnxEngine(folder / GRAPH_FILE, runtime.threads)
    except Exception:  # ONNX Runtime's errors share no base class
        log.debug("The export in %s is damaged, and is made again.", folder, exc_info=True)
        shutil.rmtree(folder, ignore_errors=True)
        return OnnxEngine(exported(checkpoint, tokeniser, runtime.dtype) / GRAPH_FILE, runtime.threads)


def exported(checkpoint: Checkpoint, tokeniser: Tokeniser, dtype: str = "float32") -> Path:
    """Return the cache's folder for the model's export, and export the model if it is not there."""

    def build(folder: Path) -> None:
        from tars_model.engines.onnx_export import export

        export(checkpoint, tokeniser, folder)

    plain = cached_folder(f"onnx-{checkpoint.network_fingerprint}-{version('onnxruntime')}-{EXPORT_VERSION}", build)
    if dtype != "int8" or (plain / REFUSAL_FILE).exists():
        return plain
    from tars_model.engines.int8 import quantise, weight_levels

    levels = weight_levels()
    sample = probe_batch(checkpoint, tokeniser, [20] * 4)
    return cached_folder(
        f"{plain.name}-int8-{levels}", lambda folder: quantise(plain / GRAPH_FILE, folder / GRAPH_FILE, sample, levels)
    )
