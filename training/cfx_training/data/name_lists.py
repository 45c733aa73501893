"""Read a list with one name on a line, as people type it or paste it."""

import re
from itertools import pairwise

from cfx_runtime.errors import InputError

_LINE = re.compile(
    r"""(?: [-*+•–—]\s+                                   # - black
          | \(?(?P<counted>\d{1,6})
            (?: (?:[.):]|\s[-–—])\s+ | (?:\.0+)?\s*\t\s* | [,;](?!\d)\s*       # 1. black
              | (?P<bare>\s+) )                           # 1 black, but also 4 legs
        )? (?P<name>.+)""",  # noqa: RUF001
    re.VERBOSE,
)
# A spreadsheet's quotes, and Markdown's bold.
_WRAPPED = re.compile(r'(?<!\S)("|\*\*)([^"*]*)\1(?!\S)')
_NO_NAME = re.compile(r"#(?!\d)|```|.*:$")
# What follows a count: 2 doors, 3 red spots, 4 wheel drive, 5 mm.
_COUNTED = re.compile(
    r"[^\Wsu]s\b|\b(feet|teeth|people|men|door|wheel|inch|[cm]m)\b|^\S\S+ed ", re.I
)
_LONG_ENOUGH_TO_BE_NUMBERED = 10


def listed_names(text: str) -> list[str]:
    """Without bullets, numbering, comments, fences and headings."""
    stripped = (_WRAPPED.sub(r"\2", line).strip() for line in text.splitlines())
    lines = [_LINE.fullmatch(line) for line in stripped if not _NO_NAME.match(line)]
    items = [line for line in lines if line]
    below = items[1:]
    may_have_a_title = len(below) > 1 and not items[0].start("name") and _counts_lines(below)
    if may_have_a_title and all(line["counted"] for line in below) and _is_numbered(below):
        return [line["name"] for line in below]
    is_numbered = _is_numbered(items)
    return [line[0] if line["bare"] and not is_numbered else line["name"] for line in items]


def _counts_lines(lines: list[re.Match[str]]) -> bool:
    """Whether each number is its line's place, from 0 or from 1."""
    starts = {int(line["counted"]) - n for n, line in enumerate(lines) if line["counted"]}
    return starts in ({0}, {1})


def _is_numbered(lines: list[re.Match[str]]) -> bool:
    """Whether a bare number counts its line, and is no part of the name."""
    bare = [line for line in lines if line["bare"]]
    numbers = [int(line["counted"]) for line in lines if line["counted"]]
    if not bare:
        return True
    rises = len(numbers) > 1 and all(one < other for one, other in pairwise(numbers))
    if not rises or 2 * sum(line.start("name") > 0 for line in lines) <= len(lines):
        return False
    several = [line["name"] for line in bare if int(line["counted"]) > 1]
    may_be_counts = all(map(_COUNTED.search, several)) and bool(several)
    is_long = len(numbers) >= _LONG_ENOUGH_TO_BE_NUMBERED
    is_in_order = is_long or (_counts_lines(lines) and all(x.start("name") for x in lines))
    if is_in_order != may_be_counts:
        return is_in_order
    line = bare[-1]
    raise InputError(
        f"in {line[0]!r}, the number may count the line or be part of the name; write every such "
        f"line as '- {line[0]}' to keep the number, or as '{line['counted']}. {line['name']}'"
    )
