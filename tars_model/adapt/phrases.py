"""The words and pairs of words in some texts, and those that tell a group of them from the rest."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer

CHARACTERS_READ = 1500
MOST_PHRASES = 20_000
# A pair of words says more than one word that is as frequent.
PAIR_WEIGHT = 1.5
# scikit-learn's list has these too, and they are often what a text is about.
_TELLING_WORDS = "amount back bill call detail empty fire full interest move name serious system top"
_FILLER_WORDS = "did does got hi im just know let like need tell use using want"
_STOP_WORDS = ENGLISH_STOP_WORDS - set(_TELLING_WORDS.split()) | set(_FILLER_WORDS.split())
# Links, entities, the tails of contractions, and the crosses that stand for redacted words.
_NOISE = re.compile(r"https?://\S+|&?#?\b\w+;(?=\S)|&\w+;|\b\w+n['\u2019]t\b|['\u2019]\w{1,2}\b|\bx{2,}\b")
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
# Python's \w lacks combining marks, such as the vowels of Indic scripts.
_WORD = re.compile(r"(?<!\w)[^\W\d_][\w\u0300-\u036f\u0900-\u0963\u0980-\u0dff]{1,29}(?!\w)")


class Phrases:
    """The phrases that occur in several of the texts, and each text's TF-IDF over them."""

    def __init__(self, texts: Sequence[str]) -> None:
        counter = TfidfVectorizer(
            analyzer=_phrases_in, min_df=2, max_features=MOST_PHRASES, binary=True, dtype=np.float32
        )
        self.words_NU = csr_array((len(texts), 0), dtype=np.float32)
        self.names: list[str] = []
        with suppress(ValueError):  # no two texts share a word
            self.words_NU = csr_array(counter.fit_transform(texts))
            self.names = counter.get_feature_names_out().tolist()
        self._shares_U = np.bincount(self.words_NU.indices, minlength=len(self.names)) / len(texts)
        self._weights_U = np.array([PAIR_WEIGHT if " " in name else 1 for name in self.names])

    def telling(self, rows: np.ndarray, count: int) -> list[str]:
        """Return the phrases that are frequent in these texts and rare in the others, the most telling first."""
        shares_U = np.bincount(self.words_NU[rows].indices, minlength=len(self.names)) / len(rows)
        scores_U = self._weights_U * shares_U * np.log1p(shares_U / self._shares_U) / np.sqrt(1 + 10 * self._shares_U)
        chosen: list[str] = []
        for column in np.argsort(-scores_U, kind="stable")[: np.count_nonzero(scores_U)]:
            if not any(self.names[column] in phrase for phrase in chosen):
                chosen.append(self.names[column])
            if len(chosen) == count:
                break
        return chosen


def _phrases_in(text: str) -> list[str]:
    """Return a text's words and pairs of words. In a script without spaces, two to four characters stand for a word."""
    text = _NOISE.sub(" ", text[:CHARACTERS_READ].lower())
    words = [word for word in _WORD.findall(_UNSPACED.sub(" ", text)) if word not in _STOP_WORDS]
    runs = _UNSPACED.findall(text)
    pieces = [run[at : at + size] for run in runs for size in (2, 3, 4) for at in range(len(run) - size + 1)]
    return [*words, *(f"{first} {second}" for first, second in pairwise(words) if first != second), *pieces]
