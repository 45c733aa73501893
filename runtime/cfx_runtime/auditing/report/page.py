"""One file with its styles, script and pictures inside, which asks the network for nothing."""

import base64
import hashlib
from datetime import datetime
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from markupsafe import Markup

from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.tally import short_name
from cfx_runtime.auditing.collecting.thumbnails import Thumbnails
from cfx_runtime.auditing.collecting.training_images import TrainingImages
from cfx_runtime.auditing.report.error_rows import fitting_rows
from cfx_runtime.auditing.report.filters import Filters
from cfx_runtime.auditing.report.gallery import Gallery
from cfx_runtime.auditing.report.rendering import rendered, size
from cfx_runtime.auditing.schema import Audit
from cfx_runtime.datasets.split_names import split_name

REPORT_FILE = "report.html"

# Each template's title, in the page's order. One with nothing to say is blank, and is left out.
# The errors follow, in the room that is left.
_SECTIONS = {
    "findings": "Findings",
    "cues": "Your cues",
    "patterns": "What the model looks at",
    "adjustments": "Colour, light and sharpness",
    "accuracy": "Accuracy by class",
    "groups": "Accuracy by group",
    "places": "Where the edits are",
    "duplicates": "Duplicates",
    "labels": "Labels to check",
    "skipped": "Files left out",
}
# Mail servers commonly stop at 20 MB.
_MOST_BYTES = 19_000_000


class Section(NamedTuple):
    anchor: str
    title: str
    content: Markup


def page(
    audit: Audit, thumbnails: Thumbnails, model: AuditedModel, training: TrainingImages | None
) -> str:
    gallery, filters = Gallery(audit, thumbnails, model, training), Filters(audit)
    sources: dict[str, Any] = {
        "audit": audit,
        "model": model,
        "gallery": gallery,
        "filters": filters,
        "name_of": partial(short_name, folder=audit["folder"]),
    }
    every = [Section(x, title, rendered(f"{x}.html", **sources)) for x, title in _SECTIONS.items()]
    sections = [each for each in every if each.content.strip()]
    opening = rendered("opening.html", **sources)

    def whole(rows: list[Markup], pictured: int) -> str:
        errors = rendered("errors.html", rows=rows, pictured=pictured, **sources)
        return rendered(
            "page.html",
            title=f"Audit of {model.name} on {_data_name(Path(audit['folder']).absolute())}",
            now=datetime.now().astimezone(),
            opening=opening,
            sections=[*sections, Section("errors", "Every error", errors)],
            **_style_and_script(),
            **sources,
        )

    room = _MOST_BYTES - size(whole([], 0))
    return str(whole(*fitting_rows(audit, gallery, filters, room)))


def _data_name(folder: Path) -> str:
    """`val` alone would not say of what. Any other parent is nothing to the page's reader."""
    return f"{folder.parent.name}/{folder.name}" if split_name(folder) else folder.name


def _style_and_script() -> dict[str, str]:
    """The page's policy lets no script run but the one with this digest."""
    folder = files(__package__) / "templates"
    style, script = ((folder / name).read_text("utf-8") for name in ("report.css", "report.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return {"style": Markup(style), "script": Markup(script), "script_digest": digest}
