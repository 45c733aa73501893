"""Write `audit.json` so that any reader takes it."""

import json
from pathlib import Path
from typing import Any

from cfx_runtime.auditing.records import AUDIT_FILE, Audit


def valid_unicode(text: str) -> str:
    """A byte of a file's name that is not UTF-8, such as E9, becomes the letters `\\udce9`."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def store(audit: Audit, folder: Path) -> None:
    """Leaves `audit` as the file has it."""
    _mend_texts(audit)
    with (folder / AUDIT_FILE).open("w", encoding="utf-8") as file:
        json.dump(audit, file, indent=1, allow_nan=False)


def _mend_texts(holder: Any) -> None:
    """In place, since a copy would double the memory of a large audit."""
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, str):
            holder[key] = valid_unicode(value)
        elif isinstance(value, dict | list):
            _mend_texts(value)
