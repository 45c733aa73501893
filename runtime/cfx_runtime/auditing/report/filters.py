"""Choose among the errors: the menus, the keys of each row, and links that set the menus."""

from cfx_runtime.auditing.report.markup import Content, Markup, tag
from cfx_runtime.auditing.schema import Audit, Mistake

_TITLES = {"label": "Labelled", "predicted": "Called", "concept": "Concept", "finding": "Finding"}


class Filters:
    """Each option has a short key. report.js counts the rows that have it."""

    def __init__(self, audit: Audit) -> None:
        self._findings = audit["findings"]
        options = sorted({option for row in audit["errors"] for option in _options(row)})
        self._keys = {option: str(number) for number, option in enumerate(options)}

    def keys(self, row: Mistake) -> str:
        return " ".join(self._keys[option] for option in _options(row))

    def link(self, text: str, **chosen: str | int) -> Content:
        """To the errors with that `label`, `predicted`, `concept` or `finding`, if any has it."""
        if not self._keys.keys() >= chosen.items():
            return text
        keys = ",".join(self._keys[option] for option in chosen.items())
        return tag("a", text, href="#errors", data_filter=keys, title="List these errors")

    def form(self) -> Markup:
        return tag(
            "form.script",
            [self._menu(kind, title) for kind, title in _TITLES.items()],
            tag("p", tag("output", id="shown"), tag("button", "Clear the filters", type="reset")),
            id="filters",
            autocomplete="off",  # Else Back would restore the menus apart from the rows.
        )

    def _menu(self, kind: str, title: str) -> Markup | None:
        choices = [
            tag("option", self._in_words(value), value=key)
            for (its_kind, value), key in self._keys.items()
            if its_kind == kind
        ]
        menu = tag("select", tag("option", "any", value=""), choices, name=kind, data_title=title)
        return tag("label", title, menu) if choices else None

    def _in_words(self, value: str | int) -> str:
        if isinstance(value, str):
            return value
        finding = self._findings[value - 1]
        return f'{value}: "{finding["concept"]}", called {finding["predicted"]}'


def _options(row: Mistake) -> list[tuple[str, str | int]]:
    """A row's concepts are those of its sentence, and those that the image shows."""
    concepts = dict.fromkeys([*(name for name, _ in row["concepts"]), *row["seen"]])
    return [
        ("label", row["label"]),
        ("predicted", row["predicted"]),
        *(("concept", name) for name in concepts),
        *([("finding", row["finding"])] if row["finding"] else []),
    ]
