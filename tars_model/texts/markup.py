"""Turns HTML into the text that a browser would show."""

import re
from typing import NamedTuple

# No model reads further than this many tags, and a parser's time can grow with their square.
MOST_TAGS = 20_000
_INLINE_TAGS = {
    *("a", "abbr", "b", "big", "cite", "code", "del", "em", "font", "i", "img", "ins", "kbd", "label", "mark"),
    *("o:p", "q", "s", "small", "span", "strike", "strong", "sub", "sup", "td", "th", "time", "tt", "u", "wbr"),
}
_UNSEEN_TAGS = {"noscript", "script", "style", "svg", "template", "title", "xml"}
_UNSEEN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
# The classes in which Gmail, Yahoo and Proton Mail put an earlier mail.
_QUOTE_CLASS = re.compile(r"gmail_quote|yahoo_quoted|protonmail_quote")
_LINE_BREAKING_TAG = re.compile(r"<(br|p|div|li|tr)\b", re.IGNORECASE)


def html_to_text(html: str) -> str:
    """Return the visible text, with a line for each block. The lines of a quoted mail start with `>`."""
    from lxml import etree  # not at the top: a bare GPU machine lacks it

    start = "<".join(html.split("<", MOST_TAGS)[:MOST_TAGS])
    # Plain text with a link or a bold word in it still has its own line breaks.
    collector = _TextCollector(keeps_lines=not _LINE_BREAKING_TAG.search(start))
    parser = etree.HTMLParser(target=collector, encoding="utf-8", huge_tree=True)
    return etree.fromstring(start.encode(), parser)


class _Context(NamedTuple):
    """How the text inside an element is shown."""

    is_seen: bool
    is_quoted: bool
    keeps_lines: bool


class _TextCollector:
    """A target for lxml's parser that gathers lines of text. No tree is built, so nesting costs no memory."""

    def __init__(self, keeps_lines: bool) -> None:
        self.stack = [_Context(is_seen=True, is_quoted=False, keeps_lines=keeps_lines)]
        self.pieces: list[str] = []
        self.lines: list[str] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._separate(tag)
        outer = self.stack[-1]
        is_hidden = tag in _UNSEEN_TAGS or "hidden" in attributes or _UNSEEN_STYLE.search(attributes.get("style", ""))
        is_quote = attributes.get("type") == "cite" or _QUOTE_CLASS.search(attributes.get("class", ""))
        inner = _Context(
            is_seen=outer.is_seen and not is_hidden,
            is_quoted=outer.is_quoted or bool(is_quote),
            keeps_lines=outer.keeps_lines or tag == "pre",
        )
        self.stack.append(inner)

    def data(self, text: str) -> None:
        context = self.stack[-1]
        if context.is_seen:
            self.pieces.append(text if context.keeps_lines else text.replace("\n", " "))

    def end(self, tag: str) -> None:
        self._separate(tag)
        self.stack.pop()

    def close(self) -> str:
        self._separate("body")
        return "\n".join(self.lines)

    def _separate(self, tag: str) -> None:
        if tag in ("td", "th"):
            self.pieces.append(" ")
        elif tag not in _INLINE_TAGS:
            mark = "> " if self.stack[-1].is_quoted else ""
            lines = "".join(self.pieces).split("\n")
            self.lines += [mark + " ".join(line.split()) for line in lines if line.strip()]
            self.pieces.clear()
