"""The report's last section: every error, as far as the page has room."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from cfx_runtime.auditing.records import Audit, Mistake, SkippedFile
from cfx_runtime.auditing.report.gallery import Gallery
from cfx_runtime.auditing.report.markup import Markup, tag
from cfx_runtime.auditing.tally import short_name
from cfx_runtime.auditing.wording import percent

_PAIRS = "Each image is beside what it would have to become. Orange outlines an edit."


def every_error(audit: Audit, gallery: Gallery, room: int) -> Iterator[str]:
    """`room` is in bytes. The words of all the rows come before any row's pictures."""
    rows = _Rows(audit)
    filters = rows.filters()
    listed, room = 0, room - size(filters)
    for row in rows.all:
        if (needed := size(rows.written(row, []))) > room:
            break
        listed, room = listed + 1, room - needed
    legend = tag("p.faint", _PAIRS) if audit["places"] else ""
    yield f'<section id="errors">{tag("h2", "Every error")}{legend}{filters}<ol id="rows">'
    pictured = 0
    for row in rows.all[:listed]:
        pictures = [tag("img", src=x, alt="", loading="lazy") for x in gallery.of_error(row)]
        if (needed := sum(map(len, pictures))) > room:
            pictures, needed = [], 0
        pictured, room = pictured + bool(pictures), room - needed
        yield rows.written(row, pictures)
    yield "</ol>"
    if pictured < len(audit["errors"]):
        yield tag("p.faint", f"{pictured:,} of the {len(audit['errors']):,} errors have pictures.")
    if listed < len(rows.all):
        yield tag("p.note", f"This page has room for {listed:,} rows; audit.json has them all.")
    yield "</section>"


def size(text: str) -> int:
    return len(text.encode(errors="backslashreplace"))


class _Rows:
    """A row's `data-keys` has a key for each option of a filter that it matches."""

    def __init__(self, audit: Audit) -> None:
        self._audit, errors = audit, audit["errors"]
        self.all: list[Mistake | SkippedFile] = [*errors, *audit["skipped"]]
        self._counts = {
            "label": Counter(row["label"] for row in errors),
            "predicted": Counter(row["predicted"] for row in errors),
            "concept": Counter(name for row in errors for name in _concepts(row)),
        }
        names = [(kind, name) for kind, counts in self._counts.items() for name in sorted(counts)]
        self._keys = {pair: str(number) for number, pair in enumerate(names)}

    def filters(self) -> Markup:
        def options(kind: str) -> dict[str, str]:
            counts = sorted(self._counts[kind].items())
            return {self._keys[kind, name]: f"{name} ({count:,})" for name, count in counts}

        findings = {
            f"f{number}": f"{number}. {x['concept']}, called {x['predicted']}"
            for number, x in enumerate(self._audit["findings"], 1)
        }
        return tag(
            "form.script",
            _select("label", "Labelled", options("label")),
            _select("predicted", "Called", options("predicted")),
            _select("concept", "Concept", options("concept")),
            _select("finding", "Finding", findings),
            tag("output", id="shown"),
            id="filters",
        )

    def written(self, row: Mistake | SkippedFile, pictures: Iterable[Markup]) -> Markup:
        name = tag("small", short_name(row["file"], self._audit["folder"]))
        if "error" in row:
            cause = row["error"].replace(
                row["file"], short_name(row["file"], self._audit["folder"])
            )
            return tag("li.skipped", tag("p", f"Left out: {cause}", name), data_keys="")
        keys = [self._keys["label", row["label"]], self._keys["predicted", row["predicted"]]]
        keys += [self._keys["concept", concept] for concept in _concepts(row)]
        if number := row["finding"]:
            keys.append(f"f{number}")
        sure = "" if row["probability"] is None else f" ({percent(row['probability'])})"
        # A warning's first clause says what is wrong. The advice that follows is in the JSON.
        warnings = [tag("em", warning.partition(";")[0]) for warning in row["warnings"]]
        called = tag("b", f"Called {row['predicted']}{sure}. ")
        text = tag("p", called, row["sentence"], name, warnings)
        return tag("li", pictures, text, data_keys=" ".join(keys))


def _concepts(row: Mistake) -> list[str]:
    """Those of the sentence, and those that the image shows."""
    return [*dict.fromkeys([*(name for name, _ in row["concepts"]), *row["seen"]])]


def _select(name: str, title: str, options: Mapping[str, str]) -> Markup | None:
    choices = [tag("option", text, value=key) for key, text in {"": "any", **options}.items()]
    return tag("label", title, tag("select", choices, name=name)) if options else None
