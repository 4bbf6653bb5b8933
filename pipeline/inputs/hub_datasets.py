"""Read datasets of the `datasets` library, from the Hugging Face Hub or from a folder where one was saved."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.environment import environment, quiet_loggers
from pipeline.inputs.base import Input, Scope, Source
from pipeline.inputs.memory import MemoryInput, pick_split
from pipeline.output.manifest import Snapshot
from tars_model import InputError, TarsError
from tars_model.checkpoints.hub import is_outage, refuse_if_gated
from tars_model.errors import first_line, listing
from tars_model.tables.formats import FORMATS
from tars_model.tables.text_files import suffix_of

HUB_PREFIX = "hf://datasets/"
_HUB_DATASET = re.compile(
    r"(?P<name>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>refs/[^:]+|[^:/]+))?"
    r"(?P<part>(:(?P<config>[^:[]+)(?=:))?(:(?P<split>(\[[^]]*]|[^:/[])+))?)"  # a split may be sliced: train[:100]
)


class DatasetSource(Source):
    """The source of Hub datasets and saved datasets."""

    def accepts(self, given: Any) -> bool:
        """Return whether this names a Hub dataset, or a folder that `datasets` saved."""
        if not isinstance(given, str):
            return False
        is_saved = any(os.path.exists(_folder(given) / name) for name in ("dataset_info.json", "dataset_dict.json"))
        return _with_prefix_if_split(given).startswith(HUB_PREFIX) or (
            is_saved and any(_folder(given).rglob("*.arrow"))
        )

    def list_inputs(self, given: Sequence[str], scope: Scope) -> list[Input]:
        """Load each dataset whole, as one input."""
        with _quiet_datasets() as datasets:
            return [_load(datasets, _with_prefix_if_split(each), scope.split) for each in given]


def with_hub_prefix(given: str) -> str:
    """Add the Hub's prefix to a name of labelled rows that cannot be a path."""
    if "://" in given or not _HUB_DATASET.fullmatch(given) or os.path.exists(given):
        return given
    is_file_name = suffix_of(given) in FORMATS.keys() - {""} or given.lower().endswith((".gz", ".xls"))
    return given if is_file_name or ("/" in given and os.path.isdir(given.split("/")[0])) else HUB_PREFIX + given


def _with_prefix_if_split(given: str) -> str:
    """Add the Hub's prefix only to a name with a split, so that an unmounted folder cannot fetch a stranger's data."""
    return with_hub_prefix(given) if ":" in given and not given.startswith("iceberg:") else given


def _folder(given: str) -> Path:
    return Path(os.path.expanduser(given.removeprefix("file://")))


def _load(datasets: Any, given: str, split: str | None) -> Input:
    if given.startswith(HUB_PREFIX):
        return _load_from_hub(datasets, given.removeprefix(HUB_PREFIX), split)
    try:
        loaded = datasets.load_from_disk(str(_folder(given)))
    except Exception as error:  # `datasets` lets through whatever its readers raise
        raise InputError(f"{given} cannot be read as a dataset ({first_line(error)}). Save it again.") from error
    return MemoryInput.of(pick_split(loaded, split), given)


def _load_from_hub(datasets: Any, reference: str, split: str | None) -> Input:
    hub = _HUB_DATASET.fullmatch(reference)
    if hub is None:
        raise InputError(f"{reference} does not name a Hub dataset. Write NAME[@REVISION][:CONFIG][:SPLIT].")
    try:
        builder, commit = _prepare(datasets, hub["name"], hub["revision"], hub["config"])
        loaded = builder.as_dataset(hub["split"] or split)
    except Exception as error:
        refuse_if_gated(error, hub["name"])
        raise (TarsError if is_outage(error) else InputError)(
            f"{reference} is not a file here, and could not be loaded as a Hub dataset ({first_line(error)}). "
            "Check the path, or the name, the split and the network. HF_HUB_OFFLINE=1 reads the last cached copy."
        ) from error
    if isinstance(loaded, dict) and len(loaded) > 1:
        raise InputError(f"{reference} has the splits {listing(loaded)}. Name one, as in {reference}:{min(loaded)}.")
    if isinstance(loaded, dict):
        [loaded] = loaded.values()
    # Without its revision, so that the rows keep their ids when the user pins a later one.
    name = hub["name"] + hub["part"]
    pinned = f"{hub['name']}@{commit}{hub['part']}" if commit else name
    snapshot = Snapshot(table=name, id=name, reference=HUB_PREFIX + pinned, version=commit)
    return replace(MemoryInput.of(loaded, name), snapshot=snapshot)


def _prepare(datasets: Any, name: str, revision: str | None, config: str | None) -> tuple[Any, str | None]:
    """Download a dataset, and return its builder and its commit, which is unknown in offline mode."""
    import huggingface_hub as hub

    # After nearly any error, `datasets` falls back on its last cached copy. Asking first shows the error.
    commit = revision if hub.is_offline_mode() else hub.dataset_info(name, revision=revision).sha
    builder = datasets.load_dataset_builder(name, config, revision=commit)
    if commit and builder.name == "cache" and not (hub.is_offline_mode() and builder.hash == commit):
        hub.auth_check(name, repo_type="dataset")  # a gated dataset shows its commit to anyone
        raise ConnectionError(f"the files of the revision {commit} could not be fetched")
    builder.download_and_prepare()
    return builder, commit


@contextmanager
def _quiet_datasets() -> Iterator[Any]:
    """Yield the `datasets` module, with its log and its progress bars off."""
    # Otherwise each load is reported to the Hub's download counter.
    with environment({"HF_UPDATE_DOWNLOAD_COUNTS": "0"}):
        import datasets

    bars = datasets.is_progress_bar_enabled()
    datasets.disable_progress_bars()
    try:
        with quiet_loggers("datasets", "huggingface_hub"):
            yield datasets
    finally:
        if bars:
            datasets.enable_progress_bars()
