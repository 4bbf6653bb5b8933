"""Which languages some texts are in. CLD2 needs no download, and says when a text is too short to tell."""

import re
from collections import Counter
from collections.abc import Iterable

ENGLISH = "English"
UNKNOWN = "unknown"
CHARACTERS_READ = 500
# Among English texts, up to one in 200 is taken for another language.
REAL_SHARE = 0.05
FEWEST_TEXTS = 2
MOST_LANGUAGES_NAMED = 8
# CLD2 refuses these.
_UNREADABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef\ufffe-\U0001ffff]")


def language_of(text: str) -> str | None:
    import pycld2  # not at the top: a served model has no use for it

    start = _UNREADABLE.sub(" ", text[:CHARACTERS_READ])
    try:
        # A guess is asked for only beyond ASCII, where it cannot mistake a few English words for something else.
        is_reliable, _, found = pycld2.detect(start, isPlainText=True, bestEffort=is_mostly_beyond_ascii(start))
    except pycld2.error:
        return None
    name, code, *_ = found[0]
    if not is_reliable or code == "un":
        return None
    return "Chinese" if code.startswith("zh") else name.replace("_", " ").title()


def is_mostly_beyond_ascii(text: str) -> bool:
    return 2 * len(text.encode("ascii", "ignore")) < len(text)


def count_languages(texts: Iterable[str]) -> Counter[str]:
    return Counter(language_of(text) or UNKNOWN for text in texts)


def other_than_english(counts: Counter[str]) -> str | None:
    """How much is not English, and what it is. None where that is so little that it may be all mistakes."""
    total = counts.total()
    others = Counter({name: count for name, count in counts.items() if name not in (ENGLISH, UNKNOWN)})
    if others.total() < max(FEWEST_TEXTS, REAL_SHARE * total) and others.total() < max(1, total):
        return None
    commonest = sorted(others.items(), key=lambda item: (-item[1], item[0]))
    shares = [(name, count / total) for name, count in commonest[:MOST_LANGUAGES_NAMED]]
    named = ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= 0.01 or name == shares[0][0])
    return f"about {others.total() / total:.0%} of the texts are in other languages ({named})"
