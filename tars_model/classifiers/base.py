"""Defines `Classifier`, the base of every kind of model: texts × catalog → scores."""

from __future__ import annotations

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tars_model.catalog import Catalog, CatalogSource
from tars_model.catalog.lookalikes import warn_of_lookalikes
from tars_model.catalog.row_labels import IdLists, RowLabels
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL, Checkpoint
from tars_model.classifiers.kinds import SHORTLIST, kind_of
from tars_model.classifiers.overrides import ModelOverrides
from tars_model.decisions.calibration_context import CalibrationContext
from tars_model.decisions.decider import Decider
from tars_model.decisions.reuse import ReusableScores
from tars_model.decisions.rule import DecisionRule
from tars_model.decisions.scores import Scores, Status
from tars_model.engines.runtime import Device, Dtype, Engine, EngineName, Runtime
from tars_model.engines.start import start_engine
from tars_model.errors import InputError, listing
from tars_model.languages import is_foreign
from tars_model.texts import Texts, clean_texts
from tars_model.tokens.tokeniser import MOST_CHARACTERS, Tokeniser
from tars_model.tokens.windows import MOST_WINDOWS, LongText
from tars_model.training.hyperparameters import TrainingMethod
from tars_model.vectors import TextVectors

ModelSource = str | os.PathLike[str] | Checkpoint
log = logging.getLogger("tars")


@dataclass(frozen=True)
class EncodedCatalog:
    """A catalog with its labels tokenised or embedded by one model. It can be pickled and sent to workers."""

    catalog: Catalog
    model: str
    labels: Any
    template: str


def _open(model: ModelSource, overrides: ModelOverrides) -> Checkpoint:
    """Open a model. One that is already a checkpoint has had its warnings, so they are not repeated."""
    return overrides.apply(model) if isinstance(model, Checkpoint) else overrides.open(Checkpoint.open(model))


class Classifier(ABC):
    """A model that scores texts against labels. `Classifier.load` gives the right kind for a checkpoint.

    Each kind is a subclass, listed in `kinds.KINDS`, that also says what it costs, where it runs and how it trains.
    """

    uses_gpus: ClassVar[bool] = False
    # Whether one process can keep several cores busy.
    uses_threads: ClassVar[bool] = False
    reads_prompts: ClassVar[bool] = False
    # Whether it reads each label together with each text, so that a shortlist saves time.
    cost_grows_with_labels: ClassVar[bool] = False
    # Whether it has `embed`, and so can find the clusters of a corpus.
    embeds_texts: ClassVar[bool] = False
    # None if it cannot be trained on labelled rows.
    training: ClassVar[TrainingMethod | None] = None
    # The kind that `distill` can teach to do its work faster.
    faster_kind: ClassVar[str | None] = None

    # A chunk is what is tokenised and sorted at once; these bound its texts, and its texts × labels.
    chunk_rows = 2048
    chunk_cells = 1 << 20

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, windows: int = 1) -> None:
        self.checkpoint = checkpoint
        self.runtime = runtime
        self.windows = windows
        # Whether markup and quoted mail are read as they are stored.
        self.raw_text = False
        # Whether a text in another language gets the status `unreadable`, if the model reads only English.
        self.marks_unreadable = False
        self._latest: EncodedCatalog | None = None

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
        raw_text: bool = False,
    ) -> Classifier:
        """Load a folder or a Hub name. `engine="stock"` runs Transformers' own module, for comparison.

        `max_length` lowers the tokens that it reads. The prompts go before a dual model's texts and labels.
        With `raw_text` it also reads a text's markup, and the earlier mail that it quotes.
        """
        if (windows := MOST_WINDOWS.get(long_text)) is None:
            raise InputError(f"long_text cannot be {long_text!r}. Choose from {', '.join(MOST_WINDOWS)}.")
        overrides = ModelOverrides(max_length=max_length, text_prompt=text_prompt, label_prompt=label_prompt)
        checkpoint = _open(model, overrides if shortlist is None else overrides.without_prompts).require_head()
        harmless = checkpoint.card.head.dtypes if checkpoint.card.head else ()
        runtime = Runtime.choose(device, dtype, threads, engine, harmless)
        classifier = kind_of(checkpoint)(checkpoint, runtime, windows)
        if shortlist is not None:
            opened = _open(shortlist_model, overrides)
            picker = kind_of(opened)(opened, runtime, windows)
            picker.raw_text = raw_text
            classifier = resolve_name(SHORTLIST)(classifier, picker, shortlist)
        classifier.raw_text = raw_text
        return classifier

    @cached_property
    def tokeniser(self) -> Tokeniser:
        """The model's tokeniser, loaded on first use."""
        return Tokeniser.load(self.checkpoint)

    @cached_property
    def engine(self) -> Engine:
        """The engine that runs the network. It is loaded, and exported if need be, on first use."""
        return start_engine(self.checkpoint, self.tokeniser, self.runtime)

    @property
    def identity(self) -> str:
        """A key that two classifiers share only if they encode a catalog alike."""
        return self.checkpoint.fingerprint

    @property
    def reads_only_english(self) -> bool:
        """Whether the model is known to read no other language."""
        return False

    @property
    def vector_maker(self) -> Classifier | None:
        """The model whose `text_vectors` this one can take in place of reading the texts, if there is one."""
        return None

    def score(
        self,
        texts: Texts,
        labels: CatalogSource | EncodedCatalog,
        *,
        template: str | None = None,
        candidates: IdLists | None = None,
    ) -> Scores:
        """Return every label's score for every text. Of a table, the column `text` is scored, or a lone column.

        `candidates` has a list of ids for each text, and only those are scored.
        """
        return Scores.concatenate(list(self.stream(texts, self.encode_catalog(labels, template), None, candidates)))

    def predict(
        self,
        texts: Texts,
        labels: CatalogSource | EncodedCatalog,
        *,
        template: str | None = None,
        multi_label: bool = False,
        threshold: float | None = None,
        top_k: int | None = None,
        candidates: IdLists | None = None,
        force_label: bool = False,
    ) -> list[dict[str, Any]]:
        """Return each text's `label`, `score`, `labels`, `scores` and `status`, as a scoring run writes them."""
        encoded = self.encode_catalog(labels, template)
        context = CalibrationContext(self.checkpoint, encoded.template, multi_label, self.windows > 1)
        context.check(encoded.catalog, labels)
        rule = DecisionRule(multi_label=multi_label, threshold=threshold, top_k=top_k, force_label=force_label)
        decider = Decider(encoded.catalog, rule.for_model(self.checkpoint.card, encoded.catalog, encoded.template))
        chunks = self.stream(texts, encoded, candidates=candidates)
        return [row for scores in chunks for row in decider.decide(scores).to_pylist()]

    def encode_catalog(self, labels: CatalogSource | EncodedCatalog, template: str | None = None) -> EncodedCatalog:
        """Tokenise or embed the labels. The latest result is kept, so repeated calls cost nothing."""
        if isinstance(labels, EncodedCatalog):
            if labels.model != self.identity or template is not None:
                raise InputError("This catalog was encoded for another model or template. Pass the plain catalog.")
            return labels
        catalog = Catalog.load(labels)
        template = self.checkpoint.card.template if template is None else template
        if self._latest is None or (self._latest.template, self._latest.catalog) != (template, catalog):
            self._latest = EncodedCatalog(catalog, self.identity, self._encode_labels(catalog, template), template)
            self._warn_of_wordings(catalog, catalog.wordings(template))
        return self._latest

    def _warn_of_wordings(self, catalog: Catalog, wordings: list[str]) -> None:
        warn_of_lookalikes(self.checkpoint.name, catalog, self._label_readings(wordings))
        taught = set(self.checkpoint.card.taught)
        untaught = [wording for wording in wordings if wording not in taught]
        if untaught and self.checkpoint.card.student:
            log.warning(
                "The student %s was not taught %s, and scores such labels from their wording alone.",
                self.checkpoint.name,
                listing(untaught, 5),
            )

    def stream(
        self,
        texts: Texts,
        encoded: EncodedCatalog,
        reusable: ReusableScores | None = None,
        candidates: IdLists | None = None,
        vectors: TextVectors | None = None,
    ) -> Iterator[Scores]:
        """Yield scores for consecutive chunks of the texts, in bounded memory. There is always at least one chunk.

        With `reusable`, only the scores that its rule keeps or chooses are true; the others may be 0.
        """
        strings, status = self._read(texts)
        row_labels = None if candidates is None else self._row_labels(candidates, encoded.catalog, len(strings))
        # Few texts take all of their windows.
        step = max(1, min(self.chunk_rows, self._chunk_rows_for(encoded.catalog)) // max(1, self.windows // 4))

        def tokenise(start: int) -> Any:
            usable = status[start : start + step] <= Status.TRUNCATED
            if not usable.any():
                return None
            own = strings.slice(start, step) if usable.all() else strings.slice(start, step).filter(usable)
            if vectors is None:
                return self._tokenise(own)
            return self._tokenise_beside(own, vectors.take(start + np.flatnonzero(usable)))

        # The next chunk is tokenised while this one is in the model.
        with ThreadPoolExecutor(1) as helper:
            tokens = tokenise(0)
            for start in range(0, max(1, len(strings)), step):
                upcoming = helper.submit(tokenise, start + step)
                own = status[start : start + step].copy()
                mask = row_labels.mask(start, len(own)) if row_labels else None
                yield self._score_chunk(tokens, own, encoded, reusable and reusable.skip(start), mask)
                tokens = upcoming.result()

    def _read(self, texts: Texts) -> tuple[pa.Array, np.ndarray]:
        """Return the strings that the model is to read, and each text's status so far."""
        strings, status = clean_texts(texts, self.raw_text)
        status[(pc.binary_length(strings).to_numpy() > MOST_CHARACTERS) & (status == Status.OK)] = Status.TRUNCATED
        if self.marks_unreadable and self.reads_only_english and self._may_be_foreign(strings):
            status[is_foreign(strings) & (status <= Status.TRUNCATED)] = Status.UNREADABLE
        return strings, status

    def _may_be_foreign(self, strings: pa.Array) -> bool:
        """Tell whether each string's language is worth checking. Beside a transformer, that costs next to nothing."""
        return True

    def _row_labels(self, candidates: IdLists, catalog: Catalog, texts: int) -> RowLabels:
        row_labels = RowLabels(candidates, catalog)
        if row_labels.texts != texts:
            raise InputError(f"There are {texts:,} texts and {row_labels.texts:,} lists of candidates. Give one each.")
        if self.scored_per_text(catalog) < len(catalog):
            raise InputError("Candidates and a shortlist both choose the labels to score. Give one.")
        return row_labels

    def _score_chunk(
        self,
        tokens: Any,
        status: np.ndarray,
        encoded: EncodedCatalog,
        reusable: ReusableScores | None,
        mask: np.ndarray | None,
    ) -> Scores:
        """Score one chunk. `tokens` has only its usable texts, and `mask` marks any candidates of each text."""
        scores = replace(self.unscored(encoded.catalog, status), has_gaps=mask is not None)
        if tokens is None:
            return scores
        usable = status <= Status.TRUNCATED
        labels = encoded.labels
        picked, failed = self._pick(tokens, labels) or (None, False)
        if mask is not None:
            is_wanted = mask[usable]
            found = np.where(is_wanted, reusable.look_up(usable)[0] if reusable else np.nan, scores.values[usable])
            is_open = is_wanted & np.isnan(found)
            if is_open.any():
                found[is_open] = self._score_cells(tokens, labels, *np.nonzero(is_open))
            recalled = (is_wanted & ~is_open).sum(axis=1)
        elif reusable:
            found, recalled = reusable.fill(usable, picked, partial(self._score_cells, tokens, labels))
        else:
            found = self._score(tokens, labels, picked)
            recalled = np.zeros(len(found), int)
        failed = failed | np.isnan(found.sum(axis=1, where=True if mask is None else is_wanted))
        truncated = self._truncated(tokens, labels, picked)
        status[usable] = np.select([failed, truncated], [Status.FAILED, Status.TRUNCATED], status[usable])
        if scores.positions is not None:
            scores.positions[usable] = picked
        scores.values[usable] = found
        scores.values[status == Status.FAILED] = np.nan
        return replace(scores, recalled=int(recalled[~failed].sum()))

    def embed(self, texts: Texts) -> np.ndarray:
        """Return a unit vector for the start of each text. Only dual and static models have them."""
        raise InputError(f"{self.checkpoint.name} gives no vector for a text. Load a dual or static model.")

    def text_vectors(self, texts: Texts) -> TextVectors:
        """Return the vectors that `stream` can take in place of texts. Only a `vector_maker` has them."""
        raise NotImplementedError

    def unscored(self, catalog: Catalog, status: np.ndarray) -> Scores:
        """Return scores that are all NaN, for texts with these statuses."""
        values = np.full((len(status), self.scored_per_text(catalog)), np.nan, np.float32)
        positions = np.zeros(values.shape, np.int64) if values.shape[1] < len(catalog) else None
        return Scores(catalog, values, status, positions)

    def export(self) -> None:  # noqa: B027
        """Fill the cache that the CPU path starts from, without loading the result."""

    def warm_up(self) -> None:  # noqa: B027
        """Load, and where needed export, everything that the first call would."""

    def scored_per_text(self, catalog: Catalog) -> int:
        """Return how many of the labels get a score for each text."""
        return len(catalog)

    def passes_per_text(self, catalog: Catalog) -> int:
        """Return how often the model reads each text."""
        return self.scored_per_text(catalog) if self.cost_grows_with_labels else 1

    def flops_per_text(self, catalog: Catalog, tokens: float) -> float:
        """Estimate the cost of a text of that length. The estimate sizes work, and never affects a result."""
        return 0

    def output_shape(self, encoded: EncodedCatalog) -> tuple[int, ...] | None:
        """Return the shape of the engine's answer to one input, or None if the inputs cannot be made in advance."""
        return None

    def unscorable(self, wordings: Sequence[str]) -> list[str]:
        """Return the wordings that the model cannot judge."""
        return []

    def _chunk_rows_for(self, catalog: Catalog) -> int:
        return self.chunk_cells // len(catalog)

    def _tokenise(self, texts: pa.Array) -> Any:
        """Return whatever `_score` takes. This runs in another thread, ahead of the scoring."""
        return texts

    def _tokenise_beside(self, texts: pa.Array, vectors: TextVectors) -> Any:
        """Do as `_tokenise` does, for texts that the `vector_maker` has already read."""
        return vectors

    def _label_readings(self, wordings: list[str]) -> Sequence[Hashable]:
        """Return what the model sees of each wording, so that labels which look alike to it can be found."""
        return wordings

    def _pick(self, tokens: Any, labels: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """Return a shortlist of catalog positions for each text, and the texts that picking failed on."""
        return None

    def _truncated(self, tokens: Any, labels: Any, positions: np.ndarray | None) -> np.ndarray:
        """Tell for each text whether some of it goes unread."""
        return np.zeros(len(tokens), bool)

    def _score_cells(self, tokens: Any, labels: Any, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return a score for each text in `rows`, with the label beside it in `positions`."""
        texts, indices = np.unique(rows, return_inverse=True)
        return self._score(tokens.take(texts), labels, None)[indices, positions]

    @abstractmethod
    def _encode_labels(self, catalog: Catalog, template: str) -> Any:
        """Return whatever `_score` needs of the labels. It must pickle."""

    @abstractmethod
    def _score(self, tokens: Any, labels: Any, positions: np.ndarray | None) -> np.ndarray:
        """Return float32 scores of texts × labels, or for each text of the labels in its row of `positions`."""
