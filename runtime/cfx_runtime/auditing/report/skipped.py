"""The section on files that count in no accuracy."""

from cfx_runtime.auditing.report.markup import tag
from cfx_runtime.auditing.report.sections import Section, Sources, folded, left_to_json

_IN_VIEW, _MOST_FILES = 5, 200


def skipped_files(sources: Sources) -> Section | None:
    if not (rows := sources.audit["skipped"]):
        return None
    lines = []
    for row in rows[:_MOST_FILES]:
        name = sources.name_of(row["file"])
        text = row["error"].replace(row["file"], name)
        lines.append(tag("li", text if name in text else f"{name}: {text}"))
    content = [
        tag("p.faint", "They count in no accuracy."),
        tag("ul", lines[:_IN_VIEW]),
        folded(len(lines[_IN_VIEW:]), tag("ul", lines[_IN_VIEW:])),
        left_to_json(len(rows) - len(lines)),
    ]
    return Section("skipped", "Files left out", content)
