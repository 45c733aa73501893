"""One file with its styles, script and pictures inside, which asks the network for nothing."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from cfx_runtime.auditing import wording
from cfx_runtime.auditing.records import Audit
from cfx_runtime.auditing.report import sections
from cfx_runtime.auditing.report.errors import every_error, size
from cfx_runtime.auditing.report.gallery import Gallery
from cfx_runtime.auditing.report.markup import Markup, tag

REPORT_FILE = "report.html"

# Mail servers commonly stop at 20 MB.
_MOST_BYTES = 19_000_000
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CONTENTS = {
    "findings": "Findings",
    "accuracy": "Accuracy",
    "labels": "Labels to check",
    "errors": "Every error",
}


def page(audit: Audit, gallery: Gallery) -> Iterator[str]:
    style, script = (
        Markup(files(__package__).joinpath(name).read_text("utf-8"))
        for name in ("report.css", "report.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    title = f"Audit of {'/'.join(Path(audit['folder']).absolute().parts[-2:])}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", title),
        tag("style", style),
    )
    start = (
        f'<!doctype html><html lang="en">{head}<body>{_header(title, audit)}<main>'
        + sections.findings(audit, gallery)
        + sections.accuracy(audit)
        + sections.labels_to_check(audit, gallery)
    )
    yield start
    yield from every_error(audit, gallery, _MOST_BYTES - size(start))
    yield f"</main>{tag('script', script)}</body></html>\n"


def _header(title: str, audit: Audit) -> Markup:
    comparison = None
    if compared := audit["baseline"]:
        comparison = tag(
            "div.passed" if compared["passed"] else "div.failed",
            tag("p", wording.gate_sentence(compared)),
            tag("ul", [tag("li", line) for line in wording.gate_details(compared)]),
            id="baseline",
        )
    return tag(
        "header",
        tag("h1", title),
        tag("p.summary", wording.summary(audit)),
        tag(
            "nav.faint",
            [tag("a", text, href=f"#{name}") for name, text in _CONTENTS.items()],
            tag("span", f"bundle {audit['bundle_id']}, method {audit['method']}"),
        ),
        [tag("p.note", tag("b", "Warning: "), f"{text}.") for text in audit["warnings"]],
        comparison,
        [tag("p.note", f"{text[0].upper()}{text[1:]}.") for text in audit["notes"]],
    )
