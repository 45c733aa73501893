"""The sections on what the model looks at, and on the user's own cues."""

from collections.abc import Mapping
from pathlib import Path

from cfx_runtime.auditing.findings import verdicts
from cfx_runtime.auditing.findings.trials import beats_its_control
from cfx_runtime.auditing.report.markup import Content, Markup, tag
from cfx_runtime.auditing.report.sections import (
    Section,
    Sources,
    folded,
    left_to_json,
    sheet,
    table,
)
from cfx_runtime.auditing.schema import Pattern, Trial
from cfx_runtime.auditing.wording import counted, percent

_CLASSES_IN_VIEW, _MOST_PATTERNS, _CLASSES_OF_A_CUE = 5, 120, 10


def patterns(sources: Sources) -> Section | None:
    if not (listed := sources.audit["patterns"]):
        return None
    by_class: dict[str, list[int]] = {}
    for n, pattern in enumerate(listed):
        by_class.setdefault(pattern["predicted"], []).append(n)
    ranked = sorted(by_class.values(), key=lambda own: -sum(listed[n]["errors"] for n in own))
    classes, shown = list[Content](), 0
    for own in ranked:
        if shown < _MOST_PATTERNS:
            shown += len(own)
            title = tag("h3", f"Called {listed[own[0]]['predicted']}")
            classes.append([title, [_row(n, sources) for n in own]])
    legend = (
        "Each row is a pattern: places that the model finds alike, and that were its strongest "
        "evidence in a training image. The crops are a random few of them. A pattern may be the "
        "very thing to look for, or a shortcut, such as text or a marker: judge by the crops. A "
        "shortcut that these images share with the training images causes no error here."
    )
    first, rest = classes[:_CLASSES_IN_VIEW], classes[_CLASSES_IN_VIEW:]
    content = [tag("p.faint", legend), first, folded(len(rest), rest)]
    return Section(
        "patterns", "What the model looks at", [content, left_to_json(len(listed) - shown)]
    )


def crops(name: str, sources: Sources) -> Markup:
    number = [x["name"] for x in sources.audit["patterns"]].index(name)
    return tag("div.crops", sources.figure(sources.gallery.of_pattern(number), None))


def cues(sources: Sources) -> Section | None:
    if not (listed := sources.audit["cues"]):
        return None
    legend = (
        "Each cue was pasted at a random place into images that the model gets right. Its control "
        "has the same shape and place, and is filled with another part of the same image."
    )
    cards = [_cue(file, trials, sources) for file, trials in listed.items()]
    return Section("cues", "Your cues", [tag("p.faint", legend), cards])


def _row(number: int, sources: Sources) -> Markup:
    pattern = sources.audit["patterns"][number]
    numbers = (
        n for n, x in enumerate(sources.audit["findings"], 1) if pattern["name"] in x["patterns"]
    )
    links = [[" ", tag("a", f"It is finding {n}.", href=f"#finding-{n}")] for n in numbers]
    return tag(
        "article.pattern",
        tag("p", tag("b", pattern["name"]), _share(pattern), _verdict(pattern["pasted"]), links),
        crops(pattern["name"], sources),
        tag("p.faint", " ".join(verdicts.proofs(pattern))),
    )


def _share(pattern: Pattern) -> str:
    return (
        f": {percent(pattern['training_share'])} of the training images that are called so, and "
        f"{counted(len(pattern['files']), 'image')} here, {pattern['errors']:,} wrongly. "
    )


def _verdict(pasted: Trial | None) -> Markup:
    if beats_its_control(pasted):
        return tag("mark", "It beats its control.")
    return tag("span.faint", "It does not clearly beat its control." if pasted else "Not tested.")


def _cue(file: str, trials: Mapping[str, Trial | None], sources: Sources) -> Markup:
    ranked = verdicts.strongest_first(trials)
    rows = [
        [name, f"{x['flipped']} of {x['tried']}", str(x["control"]), _verdict(x)]
        for name, x in ranked[:_CLASSES_OF_A_CUE]
    ]
    example = sources.audit["files"][0]["files"][0]
    return tag(
        "article.finding",
        tag("h3", verdicts.cue_sentence(Path(file).name, trials)),
        sheet([sources.figure(sources.gallery.with_cue(example, file), "An example", example)]),
        table(["Class", "Images turned to it", "By the control", "Result"], rows),
        left_to_json(len(ranked) - len(rows)) or tag("p"),
    )
