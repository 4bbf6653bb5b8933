"""A page as a browser would take it apart."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.pieces, self.links, self.quotes, self.rows = [], [], [], [], []
        self._open = []
        self.feed(html)

    @property
    def text(self):
        return " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self._open.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href") or name.startswith("on")]
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        while self._open and self._open.pop() != tag:
            pass

    def handle_data(self, data):
        if not {"style", "script"} & set(self._open):
            self.pieces.append(data)
        if "q" in self._open:
            self.quotes.append(data)
        if {"td", "th"} & set(self._open):
            self.rows[-1][-1] += data
