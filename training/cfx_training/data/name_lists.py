"""Read a list with one name on a line, as people type it or paste it."""

import logging
import re

log = logging.getLogger(__name__)

_LINE = re.compile(
    r"""(?: [-*+•–—]\s+                                   # - black
          | \(?(?P<counted>\d{1,6})
            (?: [.):]\s+ | (?:\.0+)?\s*\t\s* | [,;](?!\d)\s*       # 1. black
              | (?P<bare>\s+) )                           # 1 black, but also 4 legs
        )? (?P<name>.+)""",  # noqa: RUF001
    re.VERBOSE,
)
# A spreadsheet's quotes, and Markdown's bold.
_WRAPPED = re.compile(r'(?<!\S)("|\*\*)([^"*]*)\1(?!\S)')
_LONG_ENOUGH_TO_BE_NUMBERED = 5


def listed_names(text: str) -> list[str]:
    """Without bullets, numbering, comments, fences and headings."""
    stripped = (_WRAPPED.sub(r"\2", line).strip() for line in text.splitlines())
    kept = (x for x in stripped if not x.startswith(("#", "```")) and not x.endswith(":"))
    lines = [match for line in kept if (match := _LINE.fullmatch(line))]
    is_numbered = _is_numbered(lines)
    if len(lines) > 2 and not lines[0].start("name") and _counts_from_the_start(lines[1:]):
        del lines[0]  # A title.
    return [line[0] if line["bare"] and not is_numbered else line["name"] for line in lines]


def _counts_from_the_start(lines: list[re.Match[str]]) -> bool:
    return all(line["counted"] for line in lines) and int(lines[0]["counted"]) <= 1


def _is_numbered(lines: list[re.Match[str]]) -> bool:
    """Whether a bare number counts its line, and is no part of the name."""
    marked = sum(line.start("name") > 0 for line in lines)
    if 2 * marked <= len(lines) or not (bare := [line[0] for line in lines if line["bare"]]):
        return False
    numbers = [int(line["counted"]) for line in lines if line["counted"]]
    if min(numbers) <= 1 or len(set(numbers)) == len(numbers) >= _LONG_ENOUGH_TO_BE_NUMBERED:
        return True
    log.warning(f"warning: taking {bare[0]!r} as a whole name; to number a line, write '1. name'")
    return False
