"""Tells which languages some texts are in. CLD2 needs no download, and says when a text is too short to tell."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

ENGLISH = "English"
UNKNOWN = "unknown"
CHARACTERS_READ = 500
TEXTS_READ = 128
# Fewer texts in other languages than this are not worth a warning.
REAL_SHARE = 0.05
FEWEST_TEXTS = 2
MOST_LANGUAGES_NAMED = 8
# CLD2 takes some English texts for others: those full of foreign names, and a few words of jargon, which it calls
# Danish, Latin or Scots. So its answer must pass these tests.
MOST_ENGLISH_PERCENT = 30
MOST_ENGLISH_WORD_SHARE = 0.15
FEWEST_WORDS = 6
_ENGLISH_WORDS = {
    *("a", "an", "and", "are", "be", "can", "for", "from", "has", "have", "how", "i", "in", "is", "it", "my", "not"),
    *("of", "on", "that", "the", "they", "this", "to", "we", "were", "what", "when", "why", "with", "you", "your"),
}
_SURE_IN_FEW_WORDS = {"de", "es", "fr", "gl", "it", "nl", "pl", "pt", "tr"}
_REFUSED_BY_CLD2 = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef\ufffe-\U0001ffff]")
_NON_LATIN_LETTER = re.compile(r"[^\W\d\x00-\u036f\u1e00-\u1eff]")


def language_of(text: str) -> str | None:
    """Return the name of a text's language, or None if that is in doubt."""
    import pycld2  # not at the top: a served model has no use for it

    start = _REFUSED_BY_CLD2.sub(" ", unicodedata.normalize("NFKC", text[:CHARACTERS_READ]))
    is_other_script = _is_in_another_script(start)
    try:
        is_reliable, _, found = pycld2.detect(start, isPlainText=True, bestEffort=is_other_script)
    except pycld2.error:
        return None
    name, code, *_ = found[0]
    if is_other_script and code in ("un", "en"):
        return "another script"
    if not is_other_script and (not is_reliable or code == "un" or (code != "en" and _may_be_english(start, found))):
        return None
    return "Chinese" if code.startswith("zh") else name.replace("_", " ").title()


def _is_in_another_script(text: str) -> bool:
    return is_mostly_beyond_ascii(text) and len(_NON_LATIN_LETTER.findall(text)) >= 2


def _may_be_english(text: str, found: list[tuple[str, str, int, float]]) -> bool:
    """Tell whether there is reason to doubt CLD2, which `found` another language in a text."""
    if any(code in ("en", "la", "sco") and percent >= MOST_ENGLISH_PERCENT for _, code, percent, _ in found):
        return True
    words = re.findall(r"[^\W\d]+", text.lower())
    english = [word for word in words if word in _ENGLISH_WORDS]
    if len(set(english)) >= 2 and len(english) >= MOST_ENGLISH_WORD_SHARE * len(words):
        return True
    return len(words) < FEWEST_WORDS and text.isascii() and found[0][1] not in _SURE_IN_FEW_WORDS


def is_mostly_beyond_ascii(text: str) -> bool:
    """Tell whether most of a text's bytes belong to characters outside ASCII."""
    return 2 * len(text.encode("ascii", "ignore")) < len(text.encode(errors="ignore"))


def is_foreign(strings: pa.Array) -> np.ndarray:
    """Tell for each string whether it is surely in a language other than English."""
    return np.array([language_of(text) not in (None, ENGLISH) for text in strings.to_pylist()], bool)


def evenly_spaced(texts: pa.Array | pa.ChunkedArray, count: int = TEXTS_READ) -> pa.Array | pa.ChunkedArray:
    """Return up to `count` of the texts, spread over all of them."""
    # Steps of the golden ratio, unlike equal ones, do not fall in with languages that take turns.
    places = np.arange(count) * 0.6180339887 % 1
    return texts if len(texts) <= count else texts.take((places * len(texts)).astype(np.int64))


def count_languages(texts: Iterable[str]) -> Counter[str]:
    """Count the texts in each language."""
    return Counter(language_of(text) or UNKNOWN for text in texts)


def other_than_english(counts: Counter[str], least_share: float = REAL_SHARE) -> str | None:
    """Return a phrase that says how much is in which other languages, or None if that is under `least_share`."""
    total = counts.total()
    others = Counter({name: count for name, count in counts.items() if name not in (ENGLISH, UNKNOWN)})
    if others.total() < max(FEWEST_TEXTS, least_share * total) and others.total() < max(1, total):
        return None
    commonest = sorted(others.items(), key=lambda item: (-item[1], item[0]))
    shares = [(name, count / total) for name, count in commonest[:MOST_LANGUAGES_NAMED]]
    named = ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= 0.01 or name == shares[0][0])
    return f"about {others.total() / total:.0%} of the texts are in other languages ({named})"


def has_foreign_sample(texts: pa.Array) -> bool:
    """Tell whether any of a few texts is foreign. Checking all would take longer than a static model's scoring."""
    return bool(is_foreign(evenly_spaced(texts)).any())
