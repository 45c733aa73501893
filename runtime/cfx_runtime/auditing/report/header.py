"""The report's first lines: what was audited, when, and with what result."""

from collections.abc import Sequence
from datetime import datetime

from cfx_runtime.auditing import wording
from cfx_runtime.auditing.model import AuditedModel
from cfx_runtime.auditing.records import Audit
from cfx_runtime.auditing.report.markup import Markup, tag
from cfx_runtime.auditing.report.sections import Section
from cfx_runtime.bundle.declarations import MASK


def header(title: str, audit: Audit, model: AuditedModel, sections: Sequence[Section]) -> Markup:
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
        [tag("p.note", tag("b", "Warning: "), f"{text}.") for text in audit["warnings"]],
        comparison,
        _about(model),
        tag("nav", [tag("a", x.title, href=f"#{x.anchor}") for x in sections]),
        [tag("p.note", f"{text[0].upper()}{text[1:]}.") for text in audit["notes"]],
    )


def _about(model: AuditedModel) -> Markup:
    how = "by redrawing the whole image"
    if model.method.concepts:
        how = "in words, as what the image would need more or less of"
    elif MASK in model.method.outputs:
        how = "by editing a part of the image"
    now = datetime.now().astimezone()
    return tag(
        "p.faint",
        "Made by cfx on ",
        tag("time", f"{now.day} {now:%B %Y at %H:%M %Z}", datetime=now.isoformat("T", "minutes")),
        f". The model is that of the bundle {model.name} (id {model.bundle_id}); a bundle is a "
        "folder with a model and the means to explain it. An image is wrong if the class that the "
        f"model calls it is not its label. Each such error is explained {how}.",
        id="about",
    )
