"""The report's last section: every error, as far as the page has room."""

from collections.abc import Iterator, Sequence

from cfx_runtime.auditing.collecting.thumbnails import Picture
from cfx_runtime.auditing.report.markup import Markup, size, tag
from cfx_runtime.auditing.report.sections import Section, Sources, warning
from cfx_runtime.auditing.schema import Mistake, Neighbour

_ORDER = (
    "The surest come first. The percentage after a class is the probability that the model gives "
    "it; among several classes, one can win with less than 50%."
)
_PAIRS = (
    " Beside each image is what it would have to become to get its label. Orange outlines what was "
    "edited or erased, and purple what was added from another image."
)
_NEAREST = (
    " Then come the training images that the model sees as most like it, if they are on disk."
)
# Else the nearest would take the room of other errors' own pictures.
_MOST_WITH_NEAREST, _NEAREST_SIDE = 300, 160


def every_error(sources: Sources, room: int) -> Section:
    """`room` is in bytes. The words of all the rows come before any row's pictures."""
    audit, form = sources.audit, sources.filters.form()
    rows, written, room = audit["errors"], [], room - size(form)
    for row in rows:
        if (needed := size(words := _row(row, [], sources))) > room:
            break
        written.append(words)
        room -= needed
    pictured, errors = 0, len(rows)
    for place, (row, words) in enumerate(zip(rows, written, strict=False)):
        if pictures := sources.gallery.of_error(row):
            whole = _row(row, [*pictures, *_nearest(row, place, sources)], sources)
            if (needed := size(whole) - size(words)) <= room:
                written[place], pictured, room = whole, pictured + 1, room - needed
    has_pairs = sources.model.has_patches or not sources.model.method.concepts
    key = _ORDER, _PAIRS * has_pairs, _NEAREST * any(row["nearest"] for row in rows)
    content = [
        tag("p.faint", key) if errors else tag("p", "None."),
        form if errors else None,
        tag("ol", written, id="rows"),
    ]
    if pictured < errors:
        content.append(tag("p.faint", f"{pictured:,} of the {errors:,} errors have pictures."))
    if len(written) < len(rows):
        text = f"this page has room for {len(written):,} rows; audit.json has them all"
        content.insert(0, warning(text))
    return Section("errors", "Every error", content)


def _row(row: Mistake, pictures: Sequence[Picture], sources: Sources) -> Markup:
    caption = [
        tag("b", f"Labelled {row['label']}. "),
        sources.gallery.sentences(row),
        # A warning's first clause says what is wrong. The advice that follows is in the JSON.
        [tag("em", f"Warning: {text.partition(';')[0]}.") for text in row["warnings"]],
    ]
    figure = sources.figure(pictures, caption, row["file"], _named(row["nearest"]))
    return tag("li", figure, data_keys=sources.filters.keys(row))


def _nearest(row: Mistake, place: int, sources: Sources) -> Iterator[Picture]:
    for each in row["nearest"] if place < _MOST_WITH_NEAREST else ():
        caption = f"Training: {each['label'] or 'no label'}"
        yield from sources.gallery.of_training(each["file"], caption, _NEAREST_SIDE)


def _named(nearest: Sequence[Neighbour]) -> Markup | None:
    names = (f"{x['file']} ({x['label']})" if x["label"] else x["file"] for x in nearest)
    return tag("small", f"Nearest in training: {', '.join(names)}") if nearest else None
