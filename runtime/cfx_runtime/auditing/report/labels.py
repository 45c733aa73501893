"""The section on labels that may be wrong, and on images unlike the training set."""

from cfx_runtime.auditing.report.markup import Content, tag
from cfx_runtime.auditing.report.sections import Section, Sources, left_to_json, sheet
from cfx_runtime.auditing.report.spreadsheets import csv_url
from cfx_runtime.auditing.schema import Suspect
from cfx_runtime.auditing.wording import counted, percent

_IN_VIEW, _FEWEST_IN_VIEW, _MOST_PICTURES = 18, 6, 120
_COLUMNS = ("file", "label", "predicted", "probability", "finding")
_WITHOUT_INDEX = "the model is sure of another class"
_WITH_INDEX = "the model and the nearest training images together speak against the label"


def labels_to_check(sources: Sources) -> Section:
    parts = tag("div", _suspects(sources), id="suspects"), _unfamiliar(sources)
    return Section("labels", "Labels to check", parts)


def _suspects(sources: Sources) -> Content:
    if not (suspects := sources.audit["labels_to_check"]):
        return tag("p", "No label stands out as likely to be wrong.")
    has_neighbours = any(row["nearest"] for row in sources.audit["errors"])
    why = (
        f"{counted(len(suspects), 'label')} may be wrong, the likeliest first: "
        f"{_WITH_INDEX if has_neighbours else _WITHOUT_INDEX}, or a duplicate "
        "has another label."
    )
    if explained := sum(bool(row["finding"]) for row in suspects):
        why += (
            f" A finding holds {explained:,} of them: its cue may have misled the model, or wrong "
            "labels may have made the finding."
        )
    rows = [
        [sources.name_of(x["file"]), x["label"], x["predicted"], x["probability"], x["finding"]]
        for x in suspects
    ]
    save = tag(
        "a.button",
        f"Save the list of {len(rows):,} (CSV)",
        href=csv_url([_COLUMNS, *rows]),
        download="labels-to-check.csv",
    )
    figures = [
        sources.figure(sources.gallery.of_file(x["file"]), _claim(x), x["file"])
        for x in suspects[:_MOST_PICTURES]
    ]
    in_view = min(_IN_VIEW, max(len(suspects) - explained, _FEWEST_IN_VIEW))
    rest = len(suspects) - len(figures)
    return [
        tag("p", why),
        tag("p", save),
        sheet(figures, in_view),
        tag("p.faint", f"The saved list has these and {rest:,} more.") if rest else None,
    ]


def _claim(row: Suspect) -> Content:
    sure = "" if row["probability"] is None else f" ({percent(row['probability'])})"
    number = row["finding"]
    see = ["; see ", tag("a", f"finding {number}", href=f"#finding-{number}")] if number else None
    claims = [f"Labelled {row['label']}, called {row['predicted']}{sure}"]
    if row["neighbours"]:
        claims.append("{} of its {} nearest have its label".format(*row["neighbours"]))
    if row["duplicate_label"]:
        claims.append(f"a duplicate is labelled {row['duplicate_label']}")
    return ["; ".join(claims), see]


def _unfamiliar(sources: Sources) -> Content:
    title = "Images unlike the training set"
    if (rows := sources.audit["unfamiliar"]) is None:
        return tag("h3", f"{title}: this bundle cannot tell")
    figures = [
        sources.figure(sources.gallery.of_file(x["file"]), f"Labelled {x['label']}", x["file"])
        for x in rows[:_MOST_PICTURES]
    ]
    why = "They may be of something else, or damaged. The model may have called them rightly."
    return [
        tag("h3", f"{title}: {len(rows):,}"),
        tag("p.faint", why) if rows else None,
        sheet(figures, _IN_VIEW),
        left_to_json(len(rows) - len(figures)),
    ]
