"""Resolves a Hub name to the local folder of one revision."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tars_model.errors import InputError, TarsError, first_line

_WANTED = ["*.json", "*.txt", "*.model", "*.safetensors"]
# These are never loaded, but show that a checkpoint is not what it seems.
_TELLING = ["chat_template.jinja", "model_head.pkl"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*", "checkpoint-*/*"]
_PASSING_STATUSES = {408, 429, *range(500, 600)}


def download(name: str) -> Path:
    """Download `name` or `name@revision`, and return its folder, which is named after the commit.

    Without a network, the cached revision is returned.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub as hub
    from huggingface_hub.utils import disable_progress_bars

    repo, _, revision = name.partition("@")
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)

    def fetch(patterns: list[str], at: str | None) -> Path:
        files: dict[str, Any] = {"revision": at, "allow_patterns": patterns, "ignore_patterns": _OTHER_RUNTIMES}
        try:
            return Path(hub.snapshot_download(repo, **files))
        except Exception as error:
            if is_outage(error):  # the client looks in its cache after most of these, but not after a proxy's refusal
                with suppress(OSError):
                    return Path(hub.snapshot_download(repo, local_files_only=True, **files))
            raise

    try:
        with disable_progress_bars():
            folder = fetch(_WANTED + _TELLING, revision or None)
            configured = {config.parent for config in folder.rglob("config.json") if "Pooling" not in str(config)}
            if bare := [at for at in configured if not any(at.glob("*.safetensors"))]:
                fetch([str(at.relative_to(folder) / "pytorch_model*.bin") for at in bare], folder.name)
    except Exception as error:  # the client raises its own errors, its HTTP library's and the system's
        refuse_if_gated(error, repo)
        raise (TarsError if is_outage(error) else InputError)(
            f"The model {name!r} is not a folder here, and could not be fetched from the Hugging Face Hub "
            f"({first_line(error)}). Check the name and the network, set HF_TOKEN for a private model, "
            "or give a local folder."
        ) from error
    finally:
        logger.setLevel(level)
    return folder


def refuse_if_gated(error: BaseException, repo: str) -> None:
    """Raise an error that says how to get access, if `error` came from a gated repository."""
    from huggingface_hub.errors import GatedRepoError

    if any(isinstance(cause, GatedRepoError) for cause in _causes(error)):
        raise InputError(
            f"{repo} is gated on the Hugging Face Hub. Request access on its page there, and set HF_TOKEN to a token "
            "of the account that has it."
        ) from error


def is_outage(error: BaseException) -> bool:
    """Return whether the Hub or the way to it failed. A scheduler should retry that, but not a wrong name."""
    from huggingface_hub import is_offline_mode
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.utils import httpx

    if is_offline_mode():
        return False
    for cause in _causes(error):
        if isinstance(cause, HfHubHTTPError):
            return cause.response.status_code in _PASSING_STATUSES
        if isinstance(cause, ConnectionError | httpx.TransportError):
            return True
    return False


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
