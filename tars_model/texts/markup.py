"""Turns HTML into the text that a browser would show."""

import re
from functools import cached_property
from typing import Any, NamedTuple

# No model reads further than this many tags, and a parser's time can grow with their square.
MOST_TAGS = 20_000
DEEPEST_QUOTE = 4
_INLINE_TAGS = {
    *("a", "abbr", "b", "big", "cite", "code", "del", "em", "font", "i", "img", "ins", "kbd", "label", "mark"),
    *("o:p", "q", "s", "small", "span", "strike", "strong", "sub", "sup", "td", "th", "time", "tt", "u", "wbr"),
}
_UNSEEN_TAGS = {"noscript", "script", "style", "svg", "template", "title", "xml"}
_UNSEEN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
# The classes in which Gmail, Yahoo and Proton Mail put an earlier mail.
_QUOTE_CLASS = re.compile(r"gmail_quote|yahoo_quoted|protonmail_quote")
_LINE_BREAKING_TAG = re.compile(r"<(br|p|div|li|tr)\b", re.IGNORECASE)


class _Context(NamedTuple):
    """How the text inside an element is shown."""

    is_seen: bool
    quote_depth: int
    keeps_lines: bool


class HtmlReader:
    """A reader of HTML texts, and the target of its own parser. No tree is built, so nesting costs no memory."""

    @cached_property
    def _parser(self) -> Any:
        from lxml import etree  # not at the top: a bare GPU machine lacks it

        return etree.HTMLParser(target=self, encoding="utf-8", huge_tree=True)

    def read(self, html: str) -> str:
        """Return the visible text, with a line for each block. The lines of a quoted mail start with `>`."""
        html = "<".join(html.split("<", MOST_TAGS)[:MOST_TAGS])
        self.has_blockquotes = "<blockquote" in html
        # Plain text with a link or a bold word in it still has its own line breaks.
        self.stack = [_Context(is_seen=True, quote_depth=0, keeps_lines=not _LINE_BREAKING_TAG.search(html))]
        self.pieces: list[str] = []
        self.lines: list[str] = []
        self._parser.feed(html.encode())
        return self._parser.close()

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        """Enter an element."""
        self._separate(tag)
        outer = self.stack[-1]
        is_hidden = tag in _UNSEEN_TAGS or "hidden" in attributes or _UNSEEN_STYLE.search(attributes.get("style", ""))
        inner = _Context(
            is_seen=outer.is_seen and not is_hidden,
            quote_depth=min(outer.quote_depth + self._is_quote(tag, attributes), DEEPEST_QUOTE),
            keeps_lines=outer.keeps_lines or tag == "pre",
        )
        self.stack.append(inner)

    def data(self, text: str) -> None:
        """Keep a piece of text, unless it is hidden."""
        context = self.stack[-1]
        if context.is_seen:
            self.pieces.append(text if context.keeps_lines else text.replace("\n", " "))

    def end(self, tag: str) -> None:
        """Leave an element."""
        self._separate(tag)
        self.stack.pop()

    def close(self) -> str:
        """Return all of the text."""
        self._separate("body")
        return "\n".join(self.lines)

    def _is_quote(self, tag: str, attributes: dict[str, str]) -> bool:
        has_quote_class = bool(_QUOTE_CLASS.search(attributes.get("class", "")))
        if tag != "blockquote":
            # Where there are blockquotes, the element around them also holds the writer's inline replies.
            return has_quote_class and not self.has_blockquotes
        # Any other blockquote, such as an article's, is part of the text.
        follows_colon = bool(self.lines) and self.lines[-1].endswith(":")
        return has_quote_class or attributes.get("type") == "cite" or follows_colon

    def _separate(self, tag: str) -> None:
        if tag in ("td", "th"):
            self.pieces.append(" ")
        elif self.pieces and tag not in _INLINE_TAGS:
            mark = "> " * self.stack[-1].quote_depth
            lines = "".join(self.pieces).split("\n")
            self.lines += [mark + " ".join(line.split()) for line in lines if line.strip()]
            self.pieces.clear()
