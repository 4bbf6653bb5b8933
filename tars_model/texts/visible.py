"""Finds the texts that hold markup or quoted mail, and rewrites only those.

NumPy looks for a few telling bytes, and Arrow's patterns, whose time is linear, look at the texts that have them. So a
plain text costs no Python.
"""

import html
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tars_model.texts.markup import html_to_text
from tars_model.texts.quotes import without_quoted_mail

_ENTITY = r"&(?:[a-zA-Z][a-zA-Z0-9]+|#[0-9]{1,7}|#[xX][0-9a-fA-F]+);"
_TEXT_TAG = r"(?:a|b|blockquote|div|em|font|h[1-6]|i|li|p|pre|span|strong|td|u)"
# Prose sets a tag apart like a word, as in "the <br> tag". Markup does one of these things.
_HTML_SIGNS = (
    r"(?:^|\n)[\s\x{feff}]*<(?:!doctype|\?xml|!--|html|head|body|meta|style|table)[^<>]*>\s*<",  # opens a document
    r"^[\s\x{feff}]*<[a-z!][^<>@]*>(?s:.*)(?:</[a-z][^<>]*|/)>\s*$",  # starts and ends with a tag
    r"^\s*(?:<(?:html|body|p|div)>\pL|<[a-z]+ [a-z]+=[^<>]*>\s*$)",  # is cut short, or is one element
    r"<style[^<>]*>[^<>]*\{[^<>]*:[^<>]*\}\s*</style>",  # has a style sheet
    rf"<{_TEXT_TAG}(?: [^<>]*=[^<>]*>[^<>]*|>[^\s<>,.][^<>]*|>[^<>]*[^ <>])</{_TEXT_TAG}>",  # wraps some words
    r"[^\s`'\"(]<(?:br ?/?|/?p|/div|/li)>|<br ?/?>[\pL\pN<]|[.!?,] <br ?/?>",  # breaks a line
)
_HTML = "(?i)" + "|".join(_HTML_SIGNS)
# Tags in backticks are being talked about, unless the whole text is markup.
_CODE_SAMPLE = r"^\s*[^\s<][^`]*`[^`]*<[a-zA-Z][^`]*`"
_QUOTE_SIGNS = (
    r"(?:^|\n) {0,3}>",
    r"(?:\d|@|wrote)[^\n]*[:\x{ff1a}][ \r]*\n",  # may be an attribution
    r"\n\*?[^\n:.,]+[:\x{ff1a}][^\n]*\n\s*[^\n:.,]+[:\x{ff1a}][^\n]*\d",  # may be header fields, with a date
    r"(?i)-- ?original message",
)
_QUOTED_MAIL = "|".join(_QUOTE_SIGNS)


def visible_texts(strings: pa.Array) -> pa.Array:
    """Return the strings as a person sees them: with no HTML, and with no quoted earlier mail."""
    is_suspect = _has_telling_bytes(strings.cast(pa.large_string()))
    if not is_suspect.any():
        return strings
    suspects = found = strings.filter(is_suspect)
    is_html = _is_html(found)
    # Some exports escape their HTML, so entities are decoded before it is looked for again.
    is_escaped = _matches(found, _ENTITY) & ~is_html
    if is_escaped.any():
        found = _rewrite(found, is_escaped, _decode_entities)
        is_html[is_escaped] = _is_html(found.filter(is_escaped))
    found = _rewrite(found, is_html, html_to_text)
    found = _rewrite(found, _matches(found, _QUOTED_MAIL), without_quoted_mail)
    return strings if found is suspects else pc.replace_with_mask(strings, is_suspect, found)


def string_bytes(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of an array of large strings, without a copy, and the offsets between the strings."""
    _, offsets, content = strings.buffers()
    bounds = np.frombuffer(offsets, np.int64)[strings.offset :][: len(strings) + 1]
    return np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def _has_telling_bytes(strings: pa.Array) -> np.ndarray:
    """Tell which strings have `<`, `&` or a line break. No other can hold markup or a quoted mail."""
    data, bounds = string_bytes(strings)
    places = np.flatnonzero((data == ord("<")) | (data == ord("&")) | (data == ord("\n")))
    return np.diff(np.searchsorted(places, bounds)) > 0


def _is_html(strings: pa.Array) -> np.ndarray:
    is_html = _matches(strings, "<[a-zA-Z/!]")
    if is_html.any():
        tagged = strings.filter(is_html)
        is_html[is_html] = _matches(tagged, _HTML) & ~_matches(tagged, _CODE_SAMPLE)
    return is_html


def _decode_entities(text: str) -> str:
    """Decode only entities that end in a semicolon, so that a link's `&copy=1` stays."""
    return re.sub(_ENTITY, lambda entity: html.unescape(entity[0]), text)


def _matches(strings: pa.Array, pattern: str) -> np.ndarray:
    return np.array(pc.match_substring_regex(strings, pattern).fill_null(False))


def _rewrite(strings: pa.Array, is_wanted: np.ndarray, rewrite: Callable[[str], str]) -> pa.Array:
    if not is_wanted.any():
        return strings
    rewritten = [rewrite(text) for text in strings.filter(is_wanted).to_pylist()]
    return pc.replace_with_mask(strings, is_wanted, pa.array(rewritten, strings.type))
