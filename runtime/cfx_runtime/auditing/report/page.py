"""One file with its styles, script and pictures inside, which asks the network for nothing."""

import base64
import hashlib
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.thumbnails import Thumbnails
from cfx_runtime.auditing.collecting.training_images import TrainingImages
from cfx_runtime.auditing.report.accuracy import accuracy
from cfx_runtime.auditing.report.duplicates import duplicates
from cfx_runtime.auditing.report.errors import every_error
from cfx_runtime.auditing.report.filters import Filters
from cfx_runtime.auditing.report.findings import findings
from cfx_runtime.auditing.report.gallery import Gallery
from cfx_runtime.auditing.report.header import header
from cfx_runtime.auditing.report.labels import labels_to_check
from cfx_runtime.auditing.report.markup import Markup, size, tag
from cfx_runtime.auditing.report.patterns import cues, patterns
from cfx_runtime.auditing.report.places import places
from cfx_runtime.auditing.report.sections import Section, Sources
from cfx_runtime.auditing.report.skipped import skipped_files
from cfx_runtime.auditing.schema import Audit

REPORT_FILE = "report.html"

# In the page's order. One with nothing to say gives None. The errors follow, in the room left.
_SECTIONS: tuple[Callable[[Sources], Section | None], ...] = (
    findings,
    cues,
    patterns,
    accuracy,
    places,
    duplicates,
    labels_to_check,
    skipped_files,
)
# Mail servers commonly stop at 20 MB.
_MOST_BYTES = 19_000_000
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(
    audit: Audit, thumbnails: Thumbnails, model: AuditedModel, training: TrainingImages | None
) -> str:
    sources = Sources(audit, model, Gallery(thumbnails, model, training), Filters(audit))
    sections = [section for make in _SECTIONS if (section := make(sources))]
    room = _MOST_BYTES - size(_whole(audit, model, sections))
    return _whole(audit, model, [*sections, every_error(sources, room)])


def _whole(audit: Audit, model: AuditedModel, sections: list[Section]) -> str:
    style, script = (
        Markup(files(__package__).joinpath(name).read_text("utf-8"))
        for name in ("report.css", "report.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    title = f"Audit of {model.name} on {'/'.join(Path(audit['folder']).absolute().parts[-2:])}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", title),
        tag("style", style),
    )
    body = tag(
        "body",
        header(title, audit, model, sections),
        tag("main", [tag("section", tag("h2", x.title), x.content, id=x.anchor) for x in sections]),
        tag("dialog", tag("button", "Close", type="button"), tag("figure"), aria_label="Enlarged"),
        tag("script", script),
    )
    return f'<!doctype html><html lang="en">{head}{body}</html>\n'
