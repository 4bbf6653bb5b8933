"""Keeps vectors in the folder that `--vectors` names, as `ENCODER/INPUT/rows-START-STOP.parquet`.

The first two are fingerprints. Each row has a hash of the text that was read, so a stale vector is never used. A file
appears whole or not at all, and a run that overwrites another's file at worst makes it embed again, so no
lock is needed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.output.parts import PART_ERRORS, is_damage
from pipeline.output.units import Unit, unfinished
from pipeline.storage.errors import reading_from, writing_to
from pipeline.storage.path import StoragePath
from tars_model import Classifier
from tars_model.checkpoints.card import CARD_FILE, LABEL_VECTORS_FILE
from tars_model.fingerprints import fingerprint_file, fingerprint_json
from tars_model.texts import DIGEST, clean_texts, text_digests
from tars_model.vectors import TextVectors

_NAME = re.compile(r"rows-(\d{12})-(\d{12})\.parquet")
# These move a vector by more than rounding does, so each has vectors of its own.
_COARSE_DTYPES = ("bfloat16", "int8")


@dataclass(frozen=True)
class VectorStore:
    """One encoder's vectors."""

    folder: StoragePath
    # All else that decides an input's vectors.
    settings: list[object]
    raw_text: bool

    @classmethod
    def open(cls, root: StoragePath, encoder: Classifier, text_columns: Sequence[str]) -> VectorStore:
        """Return the part of the folder `root` that belongs to this encoder."""
        dtype = encoder.runtime.dtype if encoder.runtime.dtype in _COARSE_DTYPES else None
        return cls(root / _fingerprint_encoder(encoder), [list(text_columns), dtype], encoder.raw_text)

    def _digests(self, texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Hash what the encoder reads, so that a vector never serves a text that is now read otherwise."""
        return text_digests(clean_texts(texts, self.raw_text)[0])

    def _key(self, content: str) -> str:
        return fingerprint_json([content, self.settings])

    def covered(self, rows_by_content: dict[str, int]) -> set[str]:
        """Return the content fingerprints of the inputs whose rows all have a vector."""
        stored: dict[str, list[Unit]] = {}
        for file, rows in self._files(self.folder):
            stored.setdefault(file.parent.name, []).append(rows)
        sizes = rows_by_content.items()
        return {content for content, rows in sizes if not unfinished({0: rows}, stored.get(self._key(content), []))}

    def vectors_of(
        self, content: str, start: int, ids: pa.ChunkedArray, texts: pa.ChunkedArray, embed: Callable[..., TextVectors]
    ) -> TextVectors:
        """Return the vectors of an input's rows from `start` on. Those that are missing are embedded and stored."""
        folder = self.folder / self._key(content)
        stop = start + len(texts)
        files = [file for file, rows in self._files(folder) if rows.start < stop and rows.stop > start]
        digests = self._digests(texts)
        vectors, is_found = _look_up(files, digests)
        if vectors and is_found.all():
            return vectors
        missing = embed(texts.filter(~is_found))
        if vectors:
            vectors.vectors[~is_found] = missing.vectors
            vectors.truncated[~is_found] = missing.truncated
        _write(folder / f"rows-{start:012}-{stop:012}.parquet", ids, digests, vectors or missing)
        return vectors or missing

    def search(self, texts: pa.Array) -> tuple[TextVectors | None, np.ndarray]:
        """Look for texts in all inputs. Return their vectors, and which of them were found."""
        return _look_up([file for file, _ in self._files(self.folder)], self._digests(texts), is_sparse=True)

    @staticmethod
    def _files(folder: StoragePath) -> list[tuple[StoragePath, Unit]]:
        with reading_from(folder):
            files = [entry.location for entry in folder.entries(recursive=True)]
        return [(file, Unit(0, *map(int, match.groups()))) for file in files if (match := _NAME.fullmatch(file.name))]


def _fingerprint_encoder(encoder: Classifier) -> str:
    """Return a fingerprint that ignores what the model has learnt about labels."""
    checkpoint = encoder.checkpoint
    names = [name for name in checkpoint.files if name not in (CARD_FILE, LABEL_VECTORS_FILE)]
    files = {name: fingerprint_file(checkpoint.folder / name) for name in names}
    reading = asdict(checkpoint.card.dual) | {"scale": None, "bias": None, "label_prompt": None}
    return fingerprint_json([files, reading, encoder.tokeniser.max_length])


def _look_up(
    files: Sequence[StoragePath], digests: np.ndarray, is_sparse: bool = False
) -> tuple[TextVectors | None, np.ndarray]:
    """Find vectors by their texts' hashes. With `is_sparse`, a file's vectors are read only if it has a match."""
    wanted = _as_binary(digests)
    found = None
    is_found = np.zeros(len(digests), bool)
    for file in files:
        if is_found.all():
            break
        if (table := _read(file, ["text_hash"] if is_sparse else None)) is None:
            continue
        places = pc.index_in(wanted, table["text_hash"].combine_chunks()).fill_null(-1).to_numpy()
        rows = np.flatnonzero((places >= 0) & ~is_found)
        if not len(rows) or (is_sparse and (table := _read(file, None)) is None):
            continue
        stored = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
        found = found or TextVectors(np.zeros((len(digests), stored.shape[1]), np.float32), np.zeros_like(is_found))
        found.vectors[rows] = stored[places[rows]]
        found.truncated[rows] = table["truncated"].to_numpy()[places[rows]]
        is_found[rows] = True
    return found, is_found


def _read(file: StoragePath, columns: list[str] | None) -> pa.Table | None:
    """Read a file, or return None if it is damaged, so that its documents are embedded again."""
    with reading_from(file):
        try:
            with file.open() as stored:
                parquet = pq.ParquetFile(stored, page_checksum_verification=True)
                return parquet.read(columns or ["text_hash", "truncated", "vector"], use_threads=False)
        except PART_ERRORS as error:
            if not is_damage(error):
                raise
            return None


def _write(file: StoragePath, ids: pa.ChunkedArray, digests: np.ndarray, vectors: TextVectors) -> None:
    columns = {
        "id": ids,
        "text_hash": _as_binary(digests),
        "truncated": vectors.truncated,
        "vector": pa.FixedSizeListArray.from_arrays(vectors.vectors.ravel(), vectors.vectors.shape[1]),
    }
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, use_dictionary=False, compression="none", write_page_checksum=True)
    with writing_to(file):
        file.parent.make()
        with file.whole() as partial:
            partial.write(sink.getvalue())


def _as_binary(digests: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(DIGEST.itemsize), len(digests), [None, pa.py_buffer(digests.tobytes())])
