"""The section on duplicates: groups with two labels, leaked files, and the other groups."""

from collections.abc import Sequence

from cfx_runtime.auditing.collecting.thumbnails import Picture
from cfx_runtime.auditing.report.markup import Content, Markup, tag
from cfx_runtime.auditing.report.sections import Section, Sources, left_to_json, sheet
from cfx_runtime.auditing.report.spreadsheets import csv_url
from cfx_runtime.auditing.schema import DuplicateGroup
from cfx_runtime.auditing.wording import duplicates_summary

_MOST_OF_A_GROUP, _MOST_COPIES, _MOST_SAVED = 3, 18, 20_000
_COLUMNS = ("group", "file", "label", "set")


def duplicates(sources: Sources) -> Section:
    audit, groups = sources.audit, sources.audit["duplicates"]
    if not (groups or audit["leaked"]):
        among = "the audited images" + " and the training images" * bool(audit["training_images"])
        return Section("duplicates", "Duplicates", tag("p", f"None was found among {among}."))
    agreeing = [each for each in groups if not each["conflict"]]
    leaks = [x for x in agreeing if len({*x["in_training"]}) == 2]
    within = [x for x in agreeing if len({*x["in_training"]}) == 1]
    content = [
        tag("p", duplicates_summary(audit)),
        tag(
            "p.faint",
            "Duplicates are copies of one picture, or show the same scene. The accuracy counts "
            "each file, and the tests for findings count each group once.",
        ),
        tag("p", _saved_list(sources)) if groups else None,
        _part(
            "Groups with two labels",
            "One of each group's labels is wrong, unless the pictures differ in a small flaw.",
            [x for x in groups if x["conflict"]],
            sources,
            (12, 40),
        ),
        _part(
            "Other groups that leak",
            "The model was trained on these audited pictures, so they say little of new ones. "
            "Split the data again, and keep each group on one side.",
            leaks,
            sources,
            (4, 18),
        ),
        _exact_copies(sources),
        _part("Groups within one set", "Each repeats one picture.", within, sources, (4, 12)),
    ]
    return Section("duplicates", "Duplicates", content)


def _exact_copies(sources: Sources) -> Content:
    """The leaked files that only the bundle's digests tell, since their originals are not here."""
    groups, leaked = sources.audit["duplicates"], sources.audit["leaked"] or []
    shown = {file for each in groups if any(each["in_training"]) for file in each["files"]}
    if not (files := [file for file in leaked if file not in shown]):
        return None
    figures = [
        sources.figure(sources.gallery.of_file(file), "Also in training", file)
        for file in files[:_MOST_COPIES]
    ]
    heading = tag("h3", f"Exact copies of training images: {len(files):,}")
    return [heading, sheet(figures, 6), left_to_json(len(files) - len(figures))]


def _saved_list(sources: Sources) -> Markup | None:
    """The page has no room for a list of very many."""
    rows = []
    for number, group in enumerate(sources.audit["duplicates"], 1):
        for file, label, trained in _members(group):
            name = file if trained else sources.name_of(file)
            rows.append((number, name, label, _set(trained)))
        if len(rows) > _MOST_SAVED:
            return None
    text, url = f"Save the list of {len(rows):,} files (CSV)", csv_url([_COLUMNS, *rows])
    return tag("a.button", text, href=url, download="duplicates.csv")


def _part(
    title: str, why: str, groups: Sequence[DuplicateGroup], sources: Sources, most: tuple[int, int]
) -> Content:
    """`most` are the groups in view, and those on the page."""
    in_view, on_the_page = most
    figures = [_figure(group, sources) for group in groups[:on_the_page]]
    heading = tag("h3", f"{title}: {len(groups):,}"), tag("p.faint", why)
    rest = left_to_json(len(groups) - len(figures))
    return [heading, sheet(figures, in_view), rest] if groups else None


def _figure(group: DuplicateGroup, sources: Sources) -> Markup:
    members = _members(group)
    # Each label and each set gets its picture before any gets a second.
    firsts = {member[1:]: member for member in reversed(members)}.values()
    shown = sorted(members, key=lambda member: member not in firsts)[:_MOST_OF_A_GROUP]
    pictures: list[Picture] = []
    names = []
    for file, label, trained in shown:
        caption = f"{_set(trained).capitalize()}: {label or 'no label'}"
        gallery, name = sources.gallery, file if trained else sources.name_of(file)
        pictures += (
            gallery.of_training(file, caption) if trained else gallery.of_file(file, caption)
        )
        names.append(tag("small.file", f"{caption}, {name}"))
    more = len(members) - len(shown)
    return sources.figure(pictures, [names, tag("small", f"and {more:,} more") if more else None])


def _members(group: DuplicateGroup) -> list[tuple[str, str | None, bool]]:
    return [*zip(group["files"], group["labels"], group["in_training"], strict=True)]


def _set(trained: bool) -> str:
    return "training" if trained else "audited"
