"""The report's first three sections."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cfx_runtime.auditing import wording
from cfx_runtime.auditing.records import Audit, Finding, Labelled, Suspect
from cfx_runtime.auditing.report.gallery import Gallery
from cfx_runtime.auditing.report.markup import Content, Markup, tag
from cfx_runtime.auditing.tally import short_name
from cfx_runtime.auditing.wording import counted, percent

_FINDINGS_WITH_PICTURES, _MOST_FINDINGS, _PICTURES_OF_A_FINDING = 10, 200, 6
_MOST_PLACES, _MOST_TO_CHECK = 12, 18
_CLASSES_IN_VIEW, _CONFUSIONS_IN_VIEW = 12, 12


def findings(audit: Audit, gallery: Gallery) -> Markup:
    listed = audit["findings"][:_MOST_FINDINGS]
    cards = [_finding(x, number, audit, gallery) for number, x in enumerate(listed, 1)]
    method = (
        "Each image is compared with others of its own class, and the test allows for the "
        f"{counted(audit['pairs_tried'] or 0, 'pair')} of a concept and a class that were tried. "
        "What an image shows is read from the model's own features, so look at the pictures "
        "before you trust a name. "
    )
    maps = "The lower picture of each pair is lit where the model's evidence for the word lies."
    if gallery.why_no_maps:
        maps = f"There are no maps: {gallery.why_no_maps}."
    return tag(
        "section",
        tag("h2", "Findings"),
        cards or tag("p", wording.no_findings(audit)),
        _rest(len(audit["findings"]) - len(listed)),
        tag("p.faint", method, maps) if cards else None,
        _places(audit, gallery) if audit["places"] else None,
        id="findings",
    )


def accuracy(audit: Audit) -> Markup:
    ranked = sorted(audit["classes"].items(), key=lambda item: item[1]["accuracy"])
    rows = [
        [name, f"{x['correct']:,} of {x['images']:,}", _bar(x["accuracy"], x["interval"])]
        for name, x in ranked
    ]
    heads = ["Class, worst first", "Right", "Accuracy"]
    classes = [_table(heads, rows[:_CLASSES_IN_VIEW])]
    if rest := rows[_CLASSES_IN_VIEW:]:
        classes.append(tag("details", tag("summary", f"{len(rest):,} more"), _table(heads, rest)))
    confusions = [
        [x["label"], x["predicted"], f"{x['count']:,}"]
        for x in audit["confusions"][:_CONFUSIONS_IN_VIEW]
    ]
    pairs = _table(["Labelled", "Called", "Images"], confusions) if confusions else None
    return tag(
        "section",
        tag("h2", "Accuracy by class, and the commonest confusions"),
        tag("div.columns", tag("div", classes), tag("div", pairs)),
        tag("p.faint", "The thin lines are 95% intervals."),
        id="accuracy",
    )


def labels_to_check(audit: Audit, gallery: Gallery) -> Markup:
    def sheet(rows: Sequence[Labelled], claim: Callable[[Any], str], unexplained: int) -> Content:
        figures = [
            _figure(gallery.of_file(row["file"]), row["file"], audit, claim(row))
            for row in rows[: min(_MOST_TO_CHECK, max(unexplained, _PICTURES_OF_A_FINDING))]
        ]
        return [tag("div.sheet", figures), _rest(len(rows) - len(figures))] if rows else None

    suspects, strangers = audit["labels_to_check"], audit["unfamiliar"]
    explained = sum(bool(row["finding"]) for row in suspects)
    caveat = f"A finding accounts for {explained:,} of them, whose labels may well be right."
    return tag(
        "section",
        tag("h2", "Labels to check"),
        tag("h3", f"Confident errors that are far from their label: {len(suspects):,}"),
        tag("p.faint", caveat) if explained else None,
        sheet(suspects, _claim, len(suspects) - explained),
        tag(
            "h3",
            "Images unlike the training set: ",
            "this bundle cannot tell" if strangers is None else f"{len(strangers):,}",
        ),
        strangers and sheet(strangers, lambda row: f"labelled {row['label']}", len(strangers)),
        id="labels",
    )


def _finding(finding: Finding, number: int, audit: Audit, gallery: Gallery) -> Markup:
    concept, predicted = f'"{finding["concept"]}"', finding["predicted"]
    labels = {x["file"]: x["label"] for x in audit["errors"] if x["finding"] == number}
    files = _varied(finding["files"], labels) if number <= _FINDINGS_WITH_PICTURES else []
    figures = [
        _figure(gallery.with_map(file, finding["concept"]), file, audit, labels[file])
        for file in files
    ]
    rates = [
        [f"{side} {concept}", f"{x['count']:,} of {x['of']:,}", _bar(x["rate"], x["interval"])]
        for side, x in (("with", finding["with_concept"]), ("without", finding["without_concept"]))
    ]
    facts = []
    if finding["other_names"]:
        facts.append(f"It also goes by {_quoted(finding['other_names'])}.")
    elsewhere = percent(finding["training_share_elsewhere"])
    facts.append(f"Of the other training images, {elsewhere} show it.")
    if finding["leaves_out"]:
        facts.append(f"Images that show {_quoted(finding['leaves_out'])} are counted apart.")
    p_value = finding["p_value"]
    facts.append(f"Corrected p {'< 0.001' if p_value < 0.001 else f'= {p_value:.3f}'}.")
    return tag(
        "article.finding",
        tag("h3", f"{number}. {finding['sentence']}."),
        tag("div.sheet", figures) if figures else None,
        tag(
            "div.columns",
            _table(["Other classes' images", f"Called {predicted}", "Error rate"], rates),
            tag("p.advice", tag("b", "What to do. "), finding["advice"]),
        ),
        tag(
            "p.faint",
            " ".join(facts) + " ",
            tag("a.script", f"List all {finding['count']:,}", href="#errors", data_finding=number),
        ),
    )


def _varied(files: Sequence[str], labels: Mapping[str, str]) -> list[str]:
    """The strongest of each label come first, so that the cue is all that they share."""
    taken, turns = Counter[str](), {}
    for file in files:
        turns[file] = taken[labels[file]]
        taken[labels[file]] += 1
    return sorted(files, key=turns.__getitem__)[:_PICTURES_OF_A_FINDING]


def _places(audit: Audit, gallery: Gallery) -> Content:
    figures = [
        tag(
            "figure",
            tag("img", src=gallery.of_place(x["predicted"]), alt=""),
            tag(
                "figcaption",
                f"{counted(x['count'], 'image')} called {x['predicted']}",
                tag("small", f"{percent(x['share'])} of the change: {x['place']}"),
            ),
        )
        for x in audit["places"][:_MOST_PLACES]
    ]
    return [
        tag("h3", "Where the changes fall"),
        tag(
            "p.faint",
            "The mean of the images that got a class wrongly. Orange marks what had to change for "
            "them to get their label. A patch away from the subject suggests a shortcut.",
        ),
        tag("div.sheet", figures, id="places"),
    ]


def _claim(row: Suspect) -> str:
    text = f"labelled {row['label']}, called {row['predicted']}"
    text += f" ({percent(row['probability'] or 0)})"
    return text + (f"; see finding {row['finding']}" if row["finding"] else "")


def _figure(pictures: Sequence[str], file: str, audit: Audit, caption: str) -> Markup:
    return tag(
        "figure",
        [tag("img", src=picture, alt="") for picture in pictures],
        tag("figcaption", caption, tag("small", short_name(file, audit["folder"]))),
    )


def _bar(share: float, interval: Sequence[float]) -> Markup:
    low, high = interval
    words = f"95% interval: {percent(low)} to {percent(high)}"
    line = tag("i", style=f"left:{low:.1%};width:{high - low:.1%}")
    bar = tag("span.bar", tag("b", style=f"width:{share:.1%}"), line, role="img", aria_label=words)
    figures = percent(share), tag("small", f" {low * 100:.0f}\N{EN DASH}{high * 100:.0f}")
    return tag("span.rate", bar, tag("span", figures), title=words)


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> Markup:
    head = tag("thead", tag("tr", [tag("th", text, scope="col") for text in heads]))
    body = [tag("tr", [tag("td", cell) for cell in row]) for row in rows]
    return tag("table", head, tag("tbody", body))


def _rest(count: int) -> Markup | None:
    return tag("p.faint", f"audit.json has {count:,} more.") if count else None


def _quoted(names: Sequence[str]) -> str:
    return " or ".join(f'"{name}"' for name in names)
