"""Datasets of the `datasets` library as a source: on the Hugging Face Hub, or saved in a folder."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.environment import environment
from pipeline.inputs.base import Input, Scope, Source
from pipeline.inputs.memory import MemoryInput, pick_split
from tars_model import InputError, TarsError
from tars_model.checkpoints.hub import is_outage, refuse_if_gated
from tars_model.errors import first_line, listing
from tars_model.tables.formats import FORMATS
from tars_model.tables.text_files import suffix_of

HUB_PREFIX = "hf://datasets/"
_HUB_DATASET = re.compile(r"(?P<name>\w[\w.-]*(/\w[\w.-]*)?)(:(?P<config>[^:]+)(?=:))?(:(?P<split>[^:/]+))?")


class DatasetSource(Source):
    def accepts(self, given: Any) -> bool:
        if not isinstance(given, str):
            return False
        is_saved = any(os.path.exists(_folder(given) / name) for name in ("dataset_info.json", "dataset_dict.json"))
        return _with_prefix_if_split(given).startswith(HUB_PREFIX) or (
            is_saved and any(_folder(given).rglob("*.arrow"))
        )

    def list_inputs(self, given: Sequence[str], scope: Scope) -> list[Input]:
        given = list(map(_with_prefix_if_split, given))
        with _quiet_datasets() as datasets:
            return [MemoryInput.of(_load(datasets, each, scope.split), each.removeprefix(HUB_PREFIX)) for each in given]


def with_hub_prefix(given: str) -> str:
    """Labelled rows may name a Hub dataset without it, where that cannot be a path."""
    if "://" in given or not _HUB_DATASET.fullmatch(given) or os.path.exists(given):
        return given
    is_file_name = suffix_of(given) in FORMATS.keys() - {""} or given.lower().endswith((".gz", ".xls"))
    return given if is_file_name or ("/" in given and os.path.isdir(given.split("/")[0])) else HUB_PREFIX + given


def _with_prefix_if_split(given: str) -> str:
    """A corpus needs its split to be taken for a dataset, or a folder that was not mounted might fetch a stranger's."""
    return with_hub_prefix(given) if ":" in given and not given.startswith("iceberg:") else given


def _folder(given: str) -> Path:
    return Path(os.path.expanduser(given.removeprefix("file://")))


def _load(datasets: Any, given: str, split: str | None) -> Any:
    if given.startswith(HUB_PREFIX):
        return _load_from_hub(datasets, given.removeprefix(HUB_PREFIX), split)
    try:
        return pick_split(datasets.load_from_disk(str(_folder(given))), split)
    except Exception as error:  # `datasets` lets through whatever its readers raise
        raise InputError(f"{given} cannot be read as a dataset ({first_line(error)}). Save it again.") from error


def _load_from_hub(datasets: Any, reference: str, split: str | None) -> Any:
    hub = _HUB_DATASET.fullmatch(reference)
    if hub is None:
        raise InputError(f"{reference} does not name a Hub dataset. Write NAME[:CONFIG][:SPLIT].")
    try:
        loaded = datasets.load_dataset(hub["name"], hub["config"], split=hub["split"] or split)
    except Exception as error:
        refuse_if_gated(error, hub["name"])
        raise (TarsError if is_outage(error) else InputError)(
            f"{reference} is not a file here, and could not be loaded as a Hub dataset ({first_line(error)}). "
            "Check the path, or the name, the split and the network."
        ) from error
    if isinstance(loaded, dict) and len(loaded) > 1:
        raise InputError(f"{reference} has the splits {listing(loaded)}. Name one, as in {reference}:{min(loaded)}.")
    return next(iter(loaded.values())) if isinstance(loaded, dict) else loaded


@contextmanager
def _quiet_datasets() -> Iterator[Any]:
    # Or each load is reported to the Hub's download counter.
    with environment({"HF_UPDATE_DOWNLOAD_COUNTS": "0"}):
        import datasets

    verbosity = datasets.logging.get_verbosity()
    bars = datasets.is_progress_bar_enabled()
    if not logging.getLogger("tars").isEnabledFor(logging.DEBUG):
        datasets.logging.set_verbosity(logging.CRITICAL)
        datasets.disable_progress_bars()
    try:
        yield datasets
    finally:
        datasets.logging.set_verbosity(verbosity)
        if bars:
            datasets.enable_progress_bars()
