"""The report's first lines: what was audited, when, and with what result."""

from collections.abc import Sequence
from datetime import datetime

from cfx_runtime.auditing import wording
from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.report.markup import Markup, tag
from cfx_runtime.auditing.report.sections import Section, warning
from cfx_runtime.auditing.schema import Audit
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
    cautions = model.method.cautions
    notes = [f"{x[0].upper()}{x[1:]}." for x in audit["notes"] if x not in cautions]
    return tag(
        "header",
        tag("h1", title),
        tag("p.summary", wording.summary(audit)),
        tag("p", leaks) if (leaks := wording.duplicates_summary(audit)) else None,
        warning(f"{audit['too_much_left_out']}.") if audit["too_much_left_out"] else None,
        map(warning, [*audit["warnings"], *cautions]),
        comparison,
        _about(model),
        tag("ul.faint", [tag("li", text) for text in notes], id="notes") if notes else None,
        tag("nav", [tag("a", x.title, href=f"#{x.anchor}") for x in sections]),
    )


def _about(model: AuditedModel) -> Markup:
    ways = []
    if model.method.patches or (model.method.concepts and model.has_patches):
        ways.append("by erasing a part of the image, or else adding a part of a training image")
    elif not model.method.concepts:
        edits = MASK in model.method.outputs
        ways.append("by editing a part of the image" if edits else "by redrawing the whole image")
    if model.method.concepts:
        ways.append("in words, as what the image would need more or less of")
    how = ", and ".join(ways)
    now = datetime.now().astimezone()
    return tag(
        "p.faint",
        "Made by cfx on ",
        tag("time", f"{now.day} {now:%B %Y at %H:%M %Z}", datetime=now.isoformat("T", "minutes")),
        f". The model is that of the bundle {model.name} (id {model.bundle_id}); a bundle is a "
        "folder with a model and the means to explain it. An image is wrong if the class that the "
        f"model calls it is not its label. Each such error is explained {how}. "
        "The range beside an accuracy is its 95% interval. Pictures show what the model saw, "
        "after any resizing and cropping.",
        id="about",
    )
