"""The templates, and what they may call. Whatever they write is escaped."""

import re
from typing import Any

import jinja2
from markupsafe import Markup

from cfx_runtime.adjustments.controls import in_words
from cfx_runtime.auditing import overview, wording
from cfx_runtime.auditing.collecting.thumbnails import UNTOUCHED
from cfx_runtime.auditing.findings import verdicts
from cfx_runtime.auditing.report import duplicate_groups, finding_cards, pattern_order, spreadsheets
from cfx_runtime.warning_codes import without_advice

# After a folder or an underscore, and before a number.
_PLACES_TO_BREAK = re.compile(r"(?<=[/\\_])|(?<=[^\W\d])(?=\d)")
_COMMAND_OR_FLAG = re.compile(r"((?<!\S)--[a-z][a-z-]*|\bcfx-[a-z]+)")


def rendered(template: str, **values: Any) -> Markup:
    return Markup(TEMPLATES.get_template(template).render(values))


def size(text: str) -> int:
    """In bytes of the page."""
    return len(text.encode(errors="backslashreplace"))


def _breakable(name: str) -> Markup:
    """Without such hints, a browser breaks a long name at the line's end, even in a number."""
    return Markup("<wbr>").join(_PLACES_TO_BREAK.split(name))


def _with_code(text: str) -> Markup:
    """Sets commands and flags apart. As plain words, they would break at their hyphens."""
    parts = _COMMAND_OR_FLAG.split(text)
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(x) if n % 2 else x for n, x in enumerate(parts))


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    optimized=False,  # Most templates are rendered once, so folding their constants only costs.
)
TEMPLATES.filters |= {
    "breakable": _breakable,
    "counted": wording.counted,
    "number": "{:,}".format,
    "percent": wording.percent,
    "sentence": wording.as_sentence,
    "with_code": _with_code,
    "without_advice": without_advice,
}
TEMPLATES.globals.update(
    UNTOUCHED=UNTOUCHED,
    duplicates=duplicate_groups,
    finding_cards=finding_cards,
    in_words=in_words,
    overview=overview,
    patterns=pattern_order,
    spreadsheets=spreadsheets,
    verdicts=verdicts,
    wording=wording,
)
