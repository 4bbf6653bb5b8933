"""The call that every kind of model answers: texts × catalog → scores."""

from __future__ import annotations

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tars_model.calibration.marks import Asking
from tars_model.catalog import Catalog, CatalogSource
from tars_model.catalog.lookalikes import warn_of_lookalikes
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL, Checkpoint
from tars_model.decisions import Decider, DecisionRule
from tars_model.engines.onnx_engine import exported
from tars_model.engines.runtime import Device, Dtype, Engine, EngineName, Runtime, start_engine
from tars_model.errors import InputError, listing
from tars_model.reading import Reading
from tars_model.recall import Recall
from tars_model.scores import Scores, Status
from tars_model.texts import Texts, clean_texts
from tars_model.tokens.tokeniser import MOST_CHARACTERS, Tokeniser
from tars_model.tokens.windows import MOST_WINDOWS, LongText

ModelSource = str | os.PathLike[str] | Checkpoint
log = logging.getLogger("tars")


@dataclass(frozen=True)
class EncodedCatalog:
    """A catalog with its labels tokenised or embedded by one model. It can be pickled and sent to workers."""

    catalog: Catalog
    model: str
    labels: Any


def _open(model: ModelSource, reading: Reading) -> Checkpoint:
    """Whoever opened a checkpoint has had its warnings."""
    return reading.apply(model) if isinstance(model, Checkpoint) else reading.open(Checkpoint.open(model))


class Classifier(ABC):
    # A chunk is what is tokenised and sorted at once; these bound its texts, and its texts × labels.
    chunk_rows = 2048
    chunk_cells = 1 << 20

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, windows: int = 1) -> None:
        self.checkpoint, self.runtime, self.windows = checkpoint, runtime, windows
        self._latest: tuple[str, EncodedCatalog] | None = None
        self._warned = ""

    @staticmethod
    def load(
        model: ModelSource = DEFAULT_PAIR_MODEL,
        *,
        device: Device = "auto",
        dtype: Dtype = "auto",
        threads: int | None = None,
        engine: EngineName = "auto",
        shortlist: int | None = None,
        shortlist_model: ModelSource = DEFAULT_DUAL_MODEL,
        long_text: LongText = "truncate",
        max_length: int | None = None,
        text_prompt: str | None = None,
        label_prompt: str | None = None,
    ) -> Classifier:
        """Load a folder or a Hub name. `engine="stock"` runs Transformers' own module, for comparison.

        `max_length` lowers the tokens that it reads. The prompts go before a dual model's texts and labels.
        """
        from tars_model.classifiers.dual import DualClassifier
        from tars_model.classifiers.pair import PairClassifier
        from tars_model.classifiers.shortlist import ShortlistClassifier, check_shortlist
        from tars_model.classifiers.static import StaticClassifier

        if (windows := MOST_WINDOWS.get(long_text)) is None:
            raise InputError(f"long_text cannot be {long_text!r}. Choose from {', '.join(MOST_WINDOWS)}.")
        reading = Reading(max_length=max_length, text_prompt=text_prompt, label_prompt=label_prompt)
        checkpoint = _open(model, reading if shortlist is None else reading.without_prompts).require_head()
        runtime = Runtime.choose(device, dtype, threads, engine)
        vector_kinds = {"dual": DualClassifier, "static": StaticClassifier}
        if shortlist is not None:
            picker = _open(shortlist_model, reading)
            check_shortlist(checkpoint, picker, shortlist)
            picking = vector_kinds[picker.card.kind](picker, runtime, windows)
            return ShortlistClassifier(checkpoint, runtime, picking, shortlist)
        if checkpoint.card.kind == "pair":
            return PairClassifier(checkpoint, runtime, windows)
        return vector_kinds[checkpoint.card.kind](checkpoint, runtime, windows)

    @cached_property
    def tokeniser(self) -> Tokeniser:
        return Tokeniser.load(self.checkpoint)

    @cached_property
    def engine(self) -> Engine:
        return start_engine(self.checkpoint, self.tokeniser, self.runtime)

    @property
    def identity(self) -> str:
        return self.checkpoint.fingerprint

    def score(self, texts: Texts, labels: CatalogSource | EncodedCatalog, *, template: str | None = None) -> Scores:
        return Scores.concatenate(list(self.stream(texts, self.encode_catalog(labels, template))))

    def predict(
        self,
        texts: Texts,
        labels: CatalogSource | EncodedCatalog,
        *,
        template: str | None = None,
        multi_label: bool = False,
        threshold: float | None = None,
        top_k: int | None = None,
    ) -> list[dict[str, Any]]:
        """For each text its `label`, `score`, `labels`, `scores` and `status`, as a scoring run writes them."""
        encoded = self.encode_catalog(labels, template)
        if labels is not encoded:
            asking = Asking(self.checkpoint, template or self.checkpoint.card.template, multi_label, self.windows > 1)
            if (mismatch := asking.mismatch(encoded.catalog)) and mismatch != self._warned:
                log.warning("%s", mismatch)
                self._warned = mismatch
        decider = Decider(encoded.catalog, DecisionRule(multi_label=multi_label, threshold=threshold, top_k=top_k))
        return [row for chunk in self.stream(texts, encoded) for row in decider.decide(chunk).to_pylist()]

    def encode_catalog(self, labels: CatalogSource | EncodedCatalog, template: str | None = None) -> EncodedCatalog:
        """Do the labels' share of the work. The latest result is kept, so repeated calls cost nothing."""
        if isinstance(labels, EncodedCatalog):
            if labels.model != self.identity or template is not None:
                raise InputError("This catalog was encoded for another model or template. Pass the plain catalog.")
            return labels
        catalog = Catalog.load(labels)
        template = self.checkpoint.card.template if template is None else template
        if self._latest is None or (self._latest[0], self._latest[1].catalog) != (template, catalog):
            self._latest = template, EncodedCatalog(catalog, self.identity, self._encode_labels(catalog, template))
            warn_of_lookalikes(self.checkpoint.name, catalog, self._label_readings(catalog.wordings(template)))
            taught = set(self.checkpoint.card.taught)
            untaught = [wording for wording in catalog.wordings(template) if wording not in taught]
            if untaught and self.checkpoint.card.student:
                log.warning(
                    "The student %s was not taught %s, and scores such labels from their wording alone.",
                    self.checkpoint.name,
                    listing(untaught, 5),
                )
        return self._latest[1]

    def stream(self, texts: Texts, encoded: EncodedCatalog, recall: Recall | None = None) -> Iterator[Scores]:
        """Scores for consecutive chunks of the texts, in bounded memory. There is always at least one chunk.

        With `recall`, only the scores that its rule keeps or chooses are true; the others may be 0.
        """
        strings, status = clean_texts(texts)
        status[(pc.binary_length(strings).to_numpy() > MOST_CHARACTERS) & (status == Status.OK)] = Status.TRUNCATED
        # Few texts take all of their windows.
        step = max(1, min(self.chunk_rows, self._chunk_rows_for(encoded.catalog)) // max(1, self.windows // 4))

        def tokenise(start: int) -> Any:
            usable = status[start : start + step] <= Status.TRUNCATED
            return self._tokenise(strings.slice(start, step).filter(usable)) if usable.any() else None

        # The next chunk is tokenised while this one is in the model.
        with ThreadPoolExecutor(1) as helper:
            tokens = tokenise(0)
            for start in range(0, max(1, len(strings)), step):
                upcoming = helper.submit(tokenise, start + step)
                yield self._chunk(tokens, status[start : start + step].copy(), encoded, recall and recall.skip(start))
                tokens = upcoming.result()

    def _chunk(self, tokens: Any, status: np.ndarray, encoded: EncodedCatalog, recall: Recall | None) -> Scores:
        usable, labels, width = status <= Status.TRUNCATED, encoded.labels, self.scored_per_text(encoded.catalog)
        values = np.full((len(status), width), np.nan, np.float32)
        positions = np.zeros(values.shape, np.int64) if width < len(encoded.catalog) else None
        if tokens is None:
            return Scores(encoded.catalog, values, status, positions)
        picked, unpicked = self._pick(tokens, labels) or (None, False)
        if recall:
            found, recalled = recall.fill(usable, picked, partial(self._score_cells, tokens, labels))
        else:
            found, recalled = self._score(tokens, labels, picked), np.zeros(usable.sum(), int)
        if positions is not None and picked is not None:
            positions[usable] = picked
        failed, truncated = np.isnan(found.sum(axis=1)) | unpicked, self._truncated(tokens, labels, picked)
        status[usable] = np.select([failed, truncated], [Status.FAILED, Status.TRUNCATED], status[usable])
        values[usable] = found
        values[status == Status.FAILED] = np.nan
        return Scores(encoded.catalog, values, status, positions, int(recalled[~failed].sum()))

    def failed(self, catalog: Catalog) -> Scores:
        """The scores of one text that the model could not be run on."""
        values = np.full((1, self.scored_per_text(catalog)), np.nan, np.float32)
        positions = np.zeros(values.shape, np.int64) if values.size < len(catalog) else None
        return Scores(catalog, values, np.array([Status.FAILED], np.int8), positions)

    def export(self) -> None:
        """Fill the cache that the CPU path starts from, without loading the result."""
        exported(self.checkpoint, self.tokeniser)

    def warm_up(self) -> None:
        """Load, and where needed export, everything that the first call would."""
        _ = self.engine

    def scored_per_text(self, catalog: Catalog) -> int:
        return len(catalog)

    def _chunk_rows_for(self, catalog: Catalog) -> int:
        return self.chunk_cells // len(catalog)

    def _tokenise(self, texts: pa.Array) -> Any:
        return self.tokeniser.encode(texts.to_pylist(), self.windows)

    def _label_readings(self, wordings: list[str]) -> Sequence[Hashable]:
        """What the model sees of each."""
        return self.tokeniser.encode(wordings).as_tuples()

    def _pick(self, tokens: Any, labels: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """For a shortlist, the catalog positions to score for each text, and the texts that picking failed on."""
        return None

    @abstractmethod
    def _encode_labels(self, catalog: Catalog, template: str) -> Any: ...

    @abstractmethod
    def _truncated(self, tokens: Any, labels: Any, positions: np.ndarray | None) -> np.ndarray:
        """Whether some of each text goes unread."""

    @abstractmethod
    def _score(self, tokens: Any, labels: Any, positions: np.ndarray | None) -> np.ndarray:
        """Texts × labels, or for each text the labels in its row of `positions`."""

    @abstractmethod
    def _score_cells(self, tokens: Any, labels: Any, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """A score for each text in `rows`, with the label beside it in `positions`."""
