"""The section on what the errors share."""

from collections import Counter
from collections.abc import Mapping, Sequence

from cfx_runtime.auditing import wording
from cfx_runtime.auditing.findings import verdicts
from cfx_runtime.auditing.report.markup import Content, Markup, tag
from cfx_runtime.auditing.report.patterns import crops
from cfx_runtime.auditing.report.sections import (
    Section,
    Sources,
    bar,
    left_to_json,
    sheet,
    table,
    warning,
)
from cfx_runtime.auditing.schema import Audit, Finding
from cfx_runtime.auditing.wording import counted, percent
from cfx_runtime.statistics import rate

_FINDINGS_WITH_PICTURES, _MOST_FINDINGS, _PICTURES_OF_A_FINDING = 10, 200, 6
_MENDED_SHOWN = 4
_OF_PATTERNS = (
    "A pattern is a finding if pasting it into other images turns them, and erasing it from the "
    "errors mends them, both more than other windows do. It may be a shortcut, or a true sign that "
    "misled the model: judge by the crops. "
)


def findings(sources: Sources) -> Section:
    audit, gallery = sources.audit, sources.gallery
    listed = audit["findings"][:_MOST_FINDINGS]
    cards = [_card(x, number, sources) for number, x in enumerate(listed, 1)]
    method = (
        "A word is a finding if wrongly called images show it more often than other images with "
        "the same label. That is an association only, unless erasing it mends them. What an image "
        "shows is read from the model's own features, so look at the pictures before you trust a "
        "name. "
    )
    maps = "A map is lit where the model finds the word, and orange outlines the strongest part."
    if gallery.why_no_maps:
        maps = f"There are no maps: {gallery.why_no_maps}."
    # Again, since a link to a finding leads past the page's first lines.
    cautions = [warning(text) for text in sources.model.method.cautions]
    kinds = {x["kind"] for x in listed}
    legend = tag(
        "p.faint", _OF_PATTERNS * ("pattern" in kinds), [method, maps] * ("concept" in kinds)
    )
    content = [
        [cautions, legend] if cards else tag("p", wording.no_findings(audit)),
        cards,
        left_to_json(len(audit["findings"]) - len(listed)),
    ]
    return Section("findings", "Findings", content)


def _card(finding: Finding, number: int, sources: Sources) -> Markup:
    rows = [x for x in sources.audit["errors"] if x["predicted"] == finding["predicted"]]
    labels, is_word = {x["file"]: x["label"] for x in rows}, finding["kind"] == "concept"
    has_pictures = number <= _FINDINGS_WITH_PICTURES
    files = _varied(finding["files"], labels) if has_pictures and is_word else []
    figures = [
        sources.figure(
            sources.gallery.with_map(file, finding["concept"]),
            f"Labelled {labels[file]}, called {finding['predicted']}",
            file,
        )
        for file in files
    ]
    advice, proofs = (
        tag("p.advice", tag("b", "What to do. "), finding["advice"]),
        verdicts.proofs(finding),
    )
    listing = sources.filters.link(f"List all {finding['count']:,}", finding=number)
    return tag(
        "article.finding",
        tag("h3", f"Finding {number}: {finding['sentence']}."),
        sheet(figures),
        [crops(name, sources) for name in finding["patterns"] if has_pictures],
        tag("p", " ".join(proofs)) if proofs else None,
        _mended(finding, labels, sources) if has_pictures else None,
        tag("div.columns", _rates(finding, sources.audit), advice) if is_word else advice,
        tag("p.faint", _facts(finding, sources.audit), " ", tag("span.script", listing)),
        id=f"finding-{number}",
    )


def _mended(finding: Finding, labels: Mapping[str, str], sources: Sources) -> Content:
    figures = [
        sources.figure(
            sources.gallery.before_and_after(error, label := labels[error["file"]]),
            f"Called {finding['predicted']}. With the place erased, it gets its label, {label}.",
            error["file"],
        )
        for error in finding["mended"][:_MENDED_SHOWN]
    ]
    return None if finding["association_only"] else sheet(figures)


def _rates(finding: Finding, audit: Audit) -> Markup:
    """The last row is the sum of the others, and holds every error that went to the class."""
    concept, predicted = f'"{finding["concept"]}"', finding["predicted"]
    shown, without = finding["with_concept"], finding["without_concept"]
    assert shown
    assert without
    own = audit["classes"][predicted]["images"] if predicted in audit["classes"] else 0
    errors = sum(row["predicted"] == predicted for row in audit["errors"])
    whole = rate(errors, audit["images"] - own)
    trace = ", or a trace of it" * finding["counts_traces"]
    rates = {f"with {concept}{trace}": shown, "without it": without}
    apart = whole["of"] - shown["of"] - without["of"]
    if apart:
        rates["not compared"] = rate(errors - shown["count"] - without["count"], apart)
    rows = [
        [name, f"{x['count']:,} of {x['of']:,}", bar(x["rate"], x["interval"])]
        for name, x in (rates | {"all": whole}).items()
    ]
    heads = [f"Images not labelled {predicted}", f"Called {predicted}", "Share (95% interval)"]
    why = f"the classes in which no image shows {concept}"
    if finding["leaves_out"]:
        why = f"images with {_quoted(finding['leaves_out'])}, which is another finding, and {why}"
    why += ". Of a group of duplicates, only one is compared" * bool(audit["duplicates"])
    return tag(
        "div", table(heads, rows), tag("p.faint", f"Not compared: {why}.") if apart else None
    )


def _facts(finding: Finding, audit: Audit) -> str:
    p_value, elsewhere = finding["p_value"], percent(finding["training_share_elsewhere"] or 0)
    how_often = "under 1 in 1,000" if p_value < 0.001 else f"about 1 in {round(1 / p_value):,}"
    if finding["kind"] == "pattern":
        words = (
            f"These errors also go with {_quoted(finding['other_names'])}, by association only. "
        )
        return (
            f"{words * bool(finding['other_names'])}Chance alone would give as much as the weaker "
            f"test in {how_often} audits, allowing for the patterns that were tried."
        )
    names = f"The same cue also goes by {_quoted(finding['other_names'])}. "
    return (
        f"{names * bool(finding['other_names'])}Of the other training images, {elsewhere} show it. "
        f"Chance alone would give so large a gap in {how_often} audits, allowing for the "
        f"{counted(audit['pairs_tried'] or 0, 'pair')} of a concept and a class that were tried."
    )


def _varied(files: Sequence[str], labels: Mapping[str, str]) -> list[str]:
    """The strongest of each label come first, so that the cue is all that they share."""
    taken, turns = Counter[str](), {}
    for file in files:
        turns[file] = taken[labels[file]]
        taken[labels[file]] += 1
    return sorted(files, key=turns.__getitem__)[:_PICTURES_OF_A_FINDING]


def _quoted(names: Sequence[str]) -> str:
    return " or ".join(f'"{name}"' for name in names)
