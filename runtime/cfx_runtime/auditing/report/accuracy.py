"""The section on each class's accuracy, and the commonest confusions."""

from cfx_runtime.auditing.report.markup import tag
from cfx_runtime.auditing.report.sections import Section, Sources, bar, folded, table, warning

_CLASSES_IN_VIEW, _CONFUSIONS_IN_VIEW = 12, 12


def accuracy(sources: Sources) -> Section:
    audit, link = sources.audit, sources.filters.link
    heads = ["Class, worst first", "Called rightly", "Accuracy (95% interval)"]
    rows = [
        [
            link(name, label=name),
            f"{x['correct']:,} of {x['images']:,}",
            bar(x["accuracy"], x["interval"]),
        ]
        for name, x in sorted(audit["classes"].items(), key=lambda item: item[1]["accuracy"])
    ]
    first, rest = rows[:_CLASSES_IN_VIEW], rows[_CLASSES_IN_VIEW:]
    confusions = [
        [
            link(
                f"Labelled {x['label']}, called {x['predicted']}",
                label=x["label"],
                predicted=x["predicted"],
            ),
            f"{x['count']:,}",
        ]
        for x in audit["confusions"][:_CONFUSIONS_IN_VIEW]
    ]
    columns = tag(
        "div.columns",
        tag("div", table(heads, first), folded(len(rest), table(heads, rest))),
        table(["Commonest confusions", "Images"], confusions) if confusions else None,
    )
    part = audit["accuracy_leaves_out"]
    caveat = warning(f"these figures leave out {part}") if part else None
    return Section("accuracy", "Accuracy by class", [caveat, columns])
