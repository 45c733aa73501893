"""The section on where the edits of each wrongly given class lie."""

from cfx_runtime.auditing.report.markup import tag
from cfx_runtime.auditing.report.sections import Section, Sources, left_to_json, sheet
from cfx_runtime.auditing.wording import percent

_IN_VIEW, _MOST_PLACES = 3, 12
_LEGEND = (
    "For each class, the average of the images that were wrongly called so, and that got their "
    "label with nothing pasted in. Orange marks what had to change. A spot away from the subject "
    "suggests that the model has learned a shortcut."
)


def places(sources: Sources) -> Section | None:
    if not (averaged := [x for x in sources.audit["places"] if x["count"] > 1]):
        return None
    figures = [
        sources.figure(
            sources.gallery.of_place(x["predicted"]),
            [
                sources.filters.link(f"Wrongly called {x['predicted']}", predicted=x["predicted"]),
                f": average of {x['count']:,} images",
                tag("small", f"{percent(x['share'])} of the change is at the {x['place']}"),
            ],
        )
        for x in averaged[:_MOST_PLACES]
    ]
    rest = left_to_json(len(averaged) - len(figures))
    content = [tag("p.faint", _LEGEND), sheet(figures, _IN_VIEW), rest]
    return Section("places", "Where the changes fall", content)
