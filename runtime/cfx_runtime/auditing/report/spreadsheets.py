"""Lists to save from the page."""

import base64
import csv
import io
import re
from collections.abc import Iterable

from cfx_runtime.auditing.collecting.tally import short_name
from cfx_runtime.auditing.report.duplicate_groups import members
from cfx_runtime.auditing.schema import Audit

# Where a spreadsheet would start a formula. In many countries a semicolon starts a cell too.
_BEFORE_A_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@])""")


def labels_to_check(audit: Audit) -> str:
    rows: list[Iterable[object]] = [
        ("file", "label", "predicted", "probability", "finding", "reason")
    ]
    for x in audit["labels_to_check"]:
        name = short_name(x["file"], audit["folder"])
        rows.append((name, x["label"], x["predicted"], x["probability"], x["finding"], x["reason"]))
    return _csv_url(rows)


def duplicates(audit: Audit) -> str:
    rows: list[Iterable[object]] = [("group", "file", "label", "set")]
    for number, group in enumerate(audit["duplicates"], 1):
        rows += [(number, x.name(audit), x.label, x.side) for x in members(group)]
    return _csv_url(rows)


def _csv_url(rows: Iterable[Iterable[object]]) -> str:
    """A data URL, so that the page needs no other file. An apostrophe keeps a text a text."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [_BEFORE_A_FORMULA.sub("'", x) if isinstance(x, str) else x for x in row] for row in rows
    )
    content = text.getvalue().encode("utf-8-sig", "backslashreplace")
    return f"data:text/csv;base64,{base64.b64encode(content).decode()}"
