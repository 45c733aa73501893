"""The rows of the last section: every error, as far as the page has room."""

from collections.abc import Iterator, Sequence
from typing import Any

from markupsafe import Markup

from cfx_runtime.auditing.collecting.tally import short_name
from cfx_runtime.auditing.collecting.thumbnails import Picture
from cfx_runtime.auditing.report.filters import Filters
from cfx_runtime.auditing.report.gallery import Gallery
from cfx_runtime.auditing.report.rendering import TEMPLATES, size
from cfx_runtime.auditing.schema import Audit, Mistake

# Else the nearest would take the room of other errors' own pictures.
_MOST_WITH_NEAREST = 300


def fitting_rows(
    audit: Audit, gallery: Gallery, filters: Filters, room: int
) -> tuple[list[Markup], int]:
    """The rows that fit in `room` bytes, and how many of them have pictures.

    The words of all the rows come before any row's pictures.
    """
    macros: Any = TEMPLATES.get_template("error_row.html").module

    def row_of(error: Mistake, pictures: Sequence[Picture]) -> Markup:
        name, keys = short_name(error["file"], audit["folder"]), filters.keys(error)
        return Markup(macros.error_row(error, name, gallery.sentences(error), pictures, keys))

    rows = []
    for error in audit["errors"]:
        words = row_of(error, [])
        if size(words) > room:
            break
        rows.append(words)
        room -= size(words)
    pictured = 0
    for place, error in enumerate(audit["errors"][: len(rows)]):
        own = gallery.of_error(error)
        if not own:
            continue
        nearest = _nearest(error, gallery) if place < _MOST_WITH_NEAREST else ()
        whole = row_of(error, [*own, *nearest])
        needed = size(whole) - size(rows[place])
        if needed <= room:
            rows[place] = whole
            pictured += 1
            room -= needed
    return rows, pictured


def _nearest(error: Mistake, gallery: Gallery) -> Iterator[Picture]:
    for each in error["nearest"]:
        caption = f"Training: {each['label'] or 'no label'}"
        yield from gallery.of_training(each["file"], caption, small=True)
