"""Lists to save from the page."""

import base64
import csv
import io
import re
from collections.abc import Iterable

# Where a spreadsheet would start a formula. In many countries a semicolon starts a cell too.
_BEFORE_A_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@])""")


def csv_url(rows: Iterable[Iterable[object]]) -> str:
    """A data URL, so that the page needs no other file. An apostrophe keeps a text a text."""
    csv.writer(text := io.StringIO()).writerows(
        [_BEFORE_A_FORMULA.sub("'", x) if isinstance(x, str) else x for x in row] for row in rows
    )
    content = text.getvalue().encode("utf-8-sig", "backslashreplace")
    return f"data:text/csv;base64,{base64.b64encode(content).decode()}"
