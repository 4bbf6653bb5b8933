"""Separates what the writer of a mail added from the earlier mails that it quotes.

Each line gets a depth: 0 for the writer's own, 1 for the mail that is answered, and so on. The headers, greetings and
signatures of a dozen languages come from mail-parser-reply. Its parser is not used, because it drops replies that stand
between or below quotes, and its time grows with the square of a line's length.
"""

import re
from functools import cache

# A writer who adds fewer letters than this, apart from greetings and pointers to the quote, has added next to nothing.
FEWEST_OWN_BYTES = 12
_FILLER = re.compile(
    r"\W|\b(hi|hello|dear|team|all|thanks?|you|please|can|could|see|take|a|look|at|below|above|attached|any|updates?"
    r"|news|on|this|that|is|fyi|follow(ing)?|up)\b",
    re.IGNORECASE,
)
# Any further lines go with the last of these.
MOST_LINES = 2000
LONGEST_HEADER_LINE = 200
_QUOTE_MARKS = re.compile(r" {0,3}(?!>>> |>[\d=.<_:])(> ?)+")
_FIELD = re.compile(r"\*?\w[\w -]{0,20}\*?[:\uff1a]")
# A whole mail, as it is saved, starts with fields of its own.
_OWN_HEADER = re.compile(r"(?:From \S+@.*\n)?(?:[\w-]+:.*\n(?:[ \t].*\n)*+){3,}+")
_SEPARATOR = re.compile(r"-{2,}[^-]{5,40}-{2,}|[-_]{10,}")
_ATTRIBUTION_ENDINGS = ("wrote:", "writes:", "forwarded message:")
_ADDRESS = re.compile(r"(<|mailto:) ?[^\s<>@]+@")
_YEAR = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)|\d[./]\d\d?[./]\d\d")
_TIME = re.compile(r"\d:\d\d")


def without_quoted_mail(text: str) -> str:
    """Return the writer's own lines. Earlier mails follow, newest first, only until there is something to read."""
    lines = text.split("\n", MOST_LINES)
    marks = [_QUOTE_MARKS.match(line) for line in lines]
    bare = [line[mark.end() if mark else 0 :].strip() for line, mark in zip(lines, marks, strict=True)]
    own_header = _OWN_HEADER.match(text)
    counts = [mark[0].count(">") if mark else 0 for mark in marks]
    depths, headers = _depths(bare, counts, own_header[0].count("\n") if own_header else 0)
    if not any(depths):
        return text
    for deepest in sorted(set(depths)):
        own = [line for row, line in enumerate(bare) if depths[row] == deepest and row not in headers]
        if _says_something(own):
            break
    if deepest == max(depths):
        return text
    return "\n".join(line for line, depth in zip(lines, depths, strict=True) if depth <= deepest).strip()


def _depths(lines: list[str], marks: list[int], own_header_lines: int) -> tuple[list[int], set[int]]:
    """Return each line's depth, and the rows of header lines. `marks` counts the `>` that each line had."""
    depths = list(marks)
    headers = set(range(min(own_header_lines, len(lines))))
    rows = [row for row, line in enumerate(lines) if line or marks[row]]
    unmarked_mails = 0
    is_own_quote = False
    for at, row in enumerate(rows):
        if row in headers:
            continue
        depths[row] = unmarked_mails + (0 if is_own_quote else marks[row])
        if marks[row]:
            continue
        ahead = rows[at : at + 8]
        unquoted = next((count for count, later in enumerate(ahead) if marks[later]), len(ahead))
        length = _header_length([lines[later] for later in ahead[:unquoted]], is_before_quote=unquoted < len(ahead))
        for later in ahead[:length]:
            headers.add(later)
            depths[later] = unmarked_mails + 1
        if 0 < length < unquoted:
            unmarked_mails += 1
        # As in "The log says:", before a quote that is part of what the writer tells.
        is_own_quote = not length and lines[row].endswith(":")
    return depths, headers


def _header_length(lines: list[str], is_before_quote: bool) -> int:
    """Return how many of the first lines introduce an earlier mail, or 0."""
    lines = [line[:LONGEST_HEADER_LINE] for line in lines]
    start = int(bool(_SEPARATOR.fullmatch(lines[0])))
    stop = next((at for at in range(start, len(lines)) if not _FIELD.match(lines[at])), len(lines))
    if stop - start >= 2 and _is_header_block(lines[start:stop], has_separator=start > 0):
        return stop
    if _library_pattern("separator").fullmatch(lines[0]):
        return 1
    if _is_attribution(lines[0], is_before_quote and len(lines) == 1):
        return 1
    # Mail programs wrap a long attribution.
    is_wrapped = len(lines) > 1 and _YEAR.search(lines[0]) and not _YEAR.search(lines[1])
    return 2 if is_wrapped and _is_attribution(" ".join(lines[:2]), is_before_quote and len(lines) == 2) else 0


def _is_header_block(fields: list[str], has_separator: bool) -> bool:
    """Tell whether fields such as From, Sent and To are a mail's, and not those of a form or a journey."""
    # The library's pattern wants two fields, so each is given twice.
    is_known = [bool(_library_pattern("from_header").match(f"{field}\n{field}")) for field in fields]
    if is_known[0] and sum(is_known) + ("@" in fields[0]) + has_separator >= 4:
        return True
    # In any other language, a sender's address and a time of sending.
    block = "\n".join(fields)
    return len(fields) >= 4 and all([_ADDRESS.search(fields[0]), _YEAR.search(block), _TIME.search(block)])


def _is_attribution(line: str, is_before_quote: bool) -> bool:
    """Tell whether a line is like "On Monday, Anna wrote:" in any language. No one sign is enough."""
    if not line.endswith((":", "\uff1a")):
        return False
    signs = sum(map(bool, [is_before_quote, _ADDRESS.search(line), _YEAR.search(line), _TIME.search(line)]))
    has_wording = line.endswith(_ATTRIBUTION_ENDINGS) or _library_pattern("wrote_header").match(line)
    return signs + 2 * bool(has_wording) >= 3


def _says_something(lines: list[str]) -> bool:
    """Tell whether the lines above the signature hold more than a few letters."""
    said = 0
    for line in lines:
        start = line[:LONGEST_HEADER_LINE]
        is_sign_off = said and _library_pattern("signatures").fullmatch(start)
        if line == "--" or is_sign_off or _library_pattern("sent_from").match(start):
            break
        said += len(_FILLER.sub("", start).encode())
    return said >= FEWEST_OWN_BYTES


@cache
def _library_pattern(name: str) -> re.Pattern[str]:
    """Return mail-parser-reply's patterns of that name, in all of its languages, as one."""
    from mailparser_reply import constants  # not at the top: a bare GPU machine lacks it

    if name == "separator":
        return re.compile(constants.GENERIC_MAIL_SEPARATOR, re.IGNORECASE)
    found = [language[name] for language in constants.MAIL_LANGUAGES.values() if language.get(name)]
    if name == "signatures":
        found = [f"{sign_off},?" for sign_offs in found for sign_off in sign_offs]
    return re.compile("|".join(found), re.IGNORECASE)
