"""Labelled data of each format, as a stream of Arrow tables."""

import glob
import json
import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipeline.corpus.files import InputFile, find_inputs
from pipeline.corpus.reader import read_batches
from pipeline.corpus.text_formats import BATCH_ROWS, CSV_SUFFIXES, JSON_SUFFIXES
from pipeline.environment import environment
from pipeline.labelled.cells import REVIEW_MARK
from pipeline.storage.copies import local_copy
from pipeline.storage.place import Place, is_uri
from tars_model.checkpoints.hub import is_outage, refuse_if_gated
from tars_model.errors import InputError, TarsError, first_line
from tars_model.text_files import detect_encoding, find_csv_layout, first_text_line, header_key

_TEXT_SUFFIXES = CSV_SUFFIXES + JSON_SUFFIXES
_FILE_SUFFIX = re.compile(r"\.(parquet|pq|csv|tsv|jsonl?|ndjson|txt|xlsx?|gz)$", re.IGNORECASE)
_HUB_DATASET = re.compile(r"(?P<name>\w[\w.-]*(/\w[\w.-]*)?)(:(?P<config>[^:]+)(?=:))?(:(?P<split>[^:]+))?")


@dataclass(frozen=True)
class Source:
    name: str
    schema: pa.Schema
    tables: Callable[[Sequence[str]], Iterator[pa.Table]]
    # For each ClassLabel column, the names that its integers stand for.
    class_names: dict[str, list[str]]

    @property
    def is_review(self) -> bool:
        return REVIEW_MARK in map(header_key, self.schema.names)

    @property
    def is_csv(self) -> bool:
        return self.name.lower().removesuffix(".gz").endswith(CSV_SUFFIXES)


def open_sources(given: str, wanted: Sequence[str], split: str) -> list[Source]:
    """`wanted` are the columns that a CSV header may name; `split` is for a dataset that has several."""
    if is_uri(given) and not given.startswith("hf://"):
        if (place := Place.of(given)).name.lower().endswith(_TEXT_SUFFIXES) and not glob.has_magic(place.path):
            with local_copy(place) as copy:
                return [_from_datasets(str(place), lambda datasets: _read_text_file(datasets, copy, wanted))]
        return [_from_corpus_file(file) for file in find_inputs([given], wanted=wanted)]
    path = Path(given.removeprefix("file://")).expanduser()
    if path.is_file() and path.suffix.lower() in _TEXT_SUFFIXES:
        return [_from_datasets(given, lambda datasets: _read_text_file(datasets, path, wanted))]
    if (path / "state.json").exists() or (path / "dataset_dict.json").exists():
        return [_from_datasets(given, lambda datasets: _pick(datasets.load_from_disk(str(path)), split))]
    if not path.exists():
        matches = sorted(glob.glob(str(path), recursive=True))
        if matches and all(match.lower().endswith(_TEXT_SUFFIXES) for match in matches):
            return [source for match in matches for source in open_sources(match, wanted, split)]
        hub = _HUB_DATASET.fullmatch(given.removeprefix("hf://datasets/"))
        if hub and not _FILE_SUFFIX.search(given) and not ("/" in given and os.path.isdir(given.split("/")[0])):
            return [_from_datasets(given, lambda datasets: _read_hub(datasets, hub, split))]
    return [_from_corpus_file(file) for file in find_inputs([given], wanted=wanted)]


def _from_corpus_file(file: InputFile) -> Source:
    metadata = json.loads(file.features)
    return Source(
        str(file.path),
        file.schema,
        lambda columns: (table for _, table in read_batches(file, columns)),
        _class_names(metadata.get("info", {}).get("features", {})),
    )


def _class_names(features: dict[str, Any]) -> dict[str, list[str]]:
    found = {}
    for column, feature in features.items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
            found[column] = inner["names"]
    return found


@contextmanager
def _datasets() -> Iterator[Any]:
    # Or each load is reported to the Hub's download counter.
    with environment({"HF_UPDATE_DOWNLOAD_COUNTS": "0"}):
        import datasets

    verbosity, bars = datasets.logging.get_verbosity(), datasets.is_progress_bar_enabled()
    if not logging.getLogger("tars").isEnabledFor(logging.DEBUG):
        datasets.logging.set_verbosity(logging.CRITICAL)
        datasets.disable_progress_bars()
    try:
        yield datasets
    finally:
        datasets.logging.set_verbosity(verbosity)
        if bars:
            datasets.enable_progress_bars()


def _from_datasets(name: str, load: Callable[[Any], Any]) -> Source:
    with _datasets() as datasets:
        try:
            dataset = load(datasets)
        except Exception as error:  # `datasets` wraps whatever its readers raise
            cause = error if isinstance(error, TarsError) else error.__cause__ or error
            if isinstance(cause, TarsError):
                raise cause from None
            raise InputError(f"{name} cannot be read as a dataset ({first_line(cause)}). Correct the file.") from error
    return Source(
        name,
        dataset.features.arrow_schema.remove_metadata(),
        lambda columns: dataset.with_format("arrow").iter(BATCH_ROWS),
        _class_names(dataset.features.to_dict()),
    )


def _pick(loaded: Any, split: str) -> Any:
    if not isinstance(loaded, dict):
        return loaded
    if split not in loaded:
        raise InputError(f"The dataset has no split {split!r}, only {', '.join(loaded)}. Name the folder of one.")
    return loaded[split]


def _read_hub(datasets: Any, hub: re.Match[str], split: str) -> Any:
    try:
        return datasets.load_dataset(hub["name"], hub["config"], split=hub["split"] or split)
    except Exception as error:
        refuse_if_gated(error, hub["name"])
        raise (TarsError if is_outage(error) else InputError)(
            f"{hub[0]} is not a file here, and could not be loaded as a Hub dataset ({first_line(error)}). "
            "Check the path, or the name, the split and the network."
        ) from error


def _read_text_file(datasets: Any, path: Path, wanted: Sequence[str]) -> Any:
    if not (start := first_text_line(path)):
        raise InputError(f"{path} is empty, so there are no usable rows. Add some.")
    # A private cache: the usual one could serve an earlier version of the file. Its files stay mapped once removed.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        if path.suffix.lower() in JSON_SUFFIXES:
            return datasets.Dataset.from_json(glob.escape(str(path)), cache_dir=cache, encoding=detect_encoding(path))
        layout = find_csv_layout(path, [*wanted, REVIEW_MARK], detect_encoding(path))
        if layout is None:
            raise InputError(
                f"{path} has no header with the column {wanted[0]!r}; it starts with {start!r}. "
                "Add a header row, or name the columns with --text-column and --label-column."
            )
        names = layout.names(wanted)
        if repeated := [name for name in wanted if names.count(name) > 1]:
            raise InputError(f"{path} has several columns named {repeated[0]!r}. Rename all but one.")
        if next(layout.rows(), None) is None:
            raise InputError(f"{path} has only a header, so there are no usable rows. Add some.")
        # Every value stays text, or the labels `007` and `NA` would become a number and a null.
        return datasets.Dataset.from_generator(
            lambda: (dict(zip(names, row, strict=True)) for _, row in layout.rows()),
            datasets.Features({name: datasets.Value("string") for name in names}),
            cache_dir=cache,
        )
