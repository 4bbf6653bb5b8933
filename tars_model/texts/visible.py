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

from tars_model.texts.markup import HtmlReader
from tars_model.texts.quotes import without_quoted_mail
from tars_model.tokens.wordpiece import string_bytes

_ENTITY = r"&(?:[a-zA-Z][a-zA-Z0-9]+|#[0-9]{1,7}|#[xX][0-9a-fA-F]+);"
_TEXT_TAG = r"(?:a|b|blockquote|div|em|font|h[1-6]|i|li|p|pre|span|strong|td|u)"
# Prose sets a tag apart like a word, as in "the <br> tag". Markup does one of these things.
_HTML_SIGNS = (
    r"(?:^|\n)[\s\x{feff}]*<(?:!doctype|\?xml|!--|html|head|body|meta|style|table)[^<>]*>\s*<",  # opens a document
    r"^[\s\x{feff}]*<[a-z!][^<>@]*>(?s:.*)(?:</[a-z][^<>]*|/)>\s*$",  # starts and ends with a tag
    r"^\s*(?:<(?:html|body|p|div)>[^\s[:punct:]]|<[a-z]+ [a-z]+=[^<>]*>\s*$)",  # is cut short, or is one element
    r"<style[^<>]*>[^<>]*\{[^<>]*:[^<>]*\}\s*</style>",  # has a style sheet
    rf"<{_TEXT_TAG}(?: [^<>]*=[^<>]*>[^<>]*|>[^\s<>,.][^<>]*|>[^<>]*[^ <>])</{_TEXT_TAG}>",  # wraps some words
    r"[^\s`'\"(]<(?:br ?/?|/?p|/div|/li)>|<br ?/?>(?:<|[^\s[:punct:]])",  # breaks a line
    r"[.!?,] <br ?/?>|<br ?/?> (?-i:[A-Z])",  # breaks a line between sentences
    r"<img [^<>]*src=",  # shows a picture
)
_HTML = "(?i)" + "|".join(_HTML_SIGNS)
# Tags in backticks are being talked about, unless the whole text is markup.
_CODE_SAMPLE = r"^\s*[^\s<][^`]*`[^`]*<[a-zA-Z][^`]*`"
_QUOTE_SIGNS = (
    r"(?:^|\n) {0,3}>",  # a quoted line
    r"(?:\d|@|wrote)[^\n]*[:\x{ff1a}][ \r]*\n",  # may be an attribution
    r"\n\*?[^\n:.,]+[:\x{ff1a}][^\n]*\n\s*[^\n:.,]+[:\x{ff1a}][^\n]*[\d@]",  # may be header fields
    r"(?i:-- ?original message)|--[ \r]*\n\s*[^\n:.,]+:",  # a separator
)
_QUOTED_MAIL = "|".join(_QUOTE_SIGNS)


def visible_texts(strings: pa.Array) -> pa.Array:
    """Return the strings as a person sees them: with no HTML, and with no quoted earlier mail."""
    data, bounds = string_bytes(strings)
    is_html = _is_html(strings, _holding(data == ord("<"), bounds))
    is_escaped = _matches(strings, _holding(data == ord("&"), bounds) & ~is_html, _ENTITY)
    strings = _rewrite(strings, is_escaped, _decode_entities)
    # Some exports escape their HTML, so it is looked for again once the entities are decoded.
    strings = _rewrite(strings, is_html | _is_html(strings, is_escaped), HtmlReader().read)
    return _rewrite(strings, _matches(strings, _may_quote(strings), _QUOTED_MAIL), without_quoted_mail)


def _holding(is_marked: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Tell which strings hold one of the marked bytes."""
    is_found = np.zeros(len(bounds) - 1, bool)
    is_found[np.searchsorted(bounds, np.flatnonzero(is_marked), "right") - 1] = True
    return is_found


def _may_quote(strings: pa.Array) -> np.ndarray:
    """Tell which strings may quote a mail. That takes a line break, and a `>` or a colon."""
    data, bounds = string_bytes(strings)
    if not (data == ord("\n")).any():
        return np.zeros(len(strings), bool)
    return _holding(data | 4 == ord(">"), bounds)  # the two characters differ only in that bit


def _is_html(strings: pa.Array, among: np.ndarray) -> np.ndarray:
    has_signs = _matches(strings, among, _HTML)
    return has_signs & ~_matches(strings, has_signs, _CODE_SAMPLE)


def _decode_entities(text: str) -> str:
    """Decode only entities that end in a semicolon, so that a link's `&copy=1` stays."""
    return re.sub(_ENTITY, lambda entity: html.unescape(entity[0]), text)


def _matches(strings: pa.Array, among: np.ndarray, pattern: str) -> np.ndarray:
    """Tell which strings match a pattern. It is tried only on those that `among` marks."""
    is_match = among.copy()
    if among.any():
        is_match[among] = pc.match_substring_regex(strings.filter(among), pattern).fill_null(False)
    return is_match


def _rewrite(strings: pa.Array, is_wanted: np.ndarray, rewrite: Callable[[str], str]) -> pa.Array:
    if not is_wanted.any():
        return strings
    rewritten = [rewrite(text) for text in strings.filter(is_wanted).to_pylist()]
    return pc.replace_with_mask(strings, is_wanted, pa.array(rewritten, strings.type))
