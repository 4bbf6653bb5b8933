"""A Hub name, resolved to the local folder of one revision."""

import logging
import os
from pathlib import Path

from tars_model.errors import InputError, first_line

_WANTED = ["*.json", "*.txt", "*.model", "*.safetensors"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*", "checkpoint-*/*"]


def download(name: str) -> Path:
    """`name` or `name@revision`. The folder is named after the commit; without a network the cached one serves."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub as hub
    from huggingface_hub.utils import disable_progress_bars

    repo, _, revision = name.partition("@")
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)

    def fetch(patterns: list[str], at: str | None) -> Path:
        return Path(hub.snapshot_download(repo, revision=at, allow_patterns=patterns, ignore_patterns=_OTHER_RUNTIMES))

    try:
        with disable_progress_bars():
            folder = fetch(_WANTED, revision or None)
            configured = {config.parent for config in folder.rglob("config.json") if "Pooling" not in str(config)}
            if bare := [at for at in configured if not any(at.glob("*.safetensors"))]:
                fetch([str(at.relative_to(folder) / "pytorch_model*.bin") for at in bare], folder.name)
    except Exception as error:  # the client raises its own errors, its HTTP library's and the system's
        raise InputError(
            f"The model {name!r} is not a folder here, and could not be fetched from the Hugging Face Hub "
            f"({first_line(error)}). Check the name and the network, set HF_TOKEN for a private model, "
            "or give a local folder."
        ) from error
    finally:
        logger.setLevel(level)
    return folder
