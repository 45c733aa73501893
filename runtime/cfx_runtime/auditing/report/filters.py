"""Choose among the errors: the menus, the keys of each row, and links that set the menus."""

from typing import NamedTuple

from cfx_runtime.auditing.schema import Audit, Mistake

_TITLES = {
    "label": "Labelled",
    "predicted": "Predicted",
    "concept": "Concept",
    "pattern": "Pattern",
    "finding": "Finding",
}

# A menu's name, and one of its values.
Option = tuple[str, str | int]


class Menu(NamedTuple):
    name: str
    title: str
    choices: dict[str, str]  # Each option's words, by its key.


class Filters:
    """Each option has a short key. report.js counts the rows that have it."""

    def __init__(self, audit: Audit) -> None:
        self._findings = audit["findings"]
        # An error may be in several findings, and each of their links must list it.
        self._causes: dict[tuple[str, str], list[Option]] = {
            (row["file"], row["predicted"]): [] for row in audit["errors"]
        }
        for number, finding in enumerate(audit["findings"], 1):
            self._add(("finding", number), finding["files"], finding["predicted"])
        for pattern in audit["patterns"]:
            self._add(("pattern", pattern["name"]), pattern["files"], pattern["predicted"])
        options = sorted({option for row in audit["errors"] for option in self._options(row)})
        self._keys = {option: str(number) for number, option in enumerate(options)}

    def keys(self, row: Mistake) -> str:
        return " ".join(self._keys[option] for option in self._options(row))

    def choosing(self, **chosen: str | int) -> str | None:
        """The keys that list the errors with these values of the menus, if any error has them."""
        if not self._keys.keys() >= chosen.items():
            return None
        return ",".join(self._keys[option] for option in chosen.items())

    def menus(self) -> list[Menu]:
        """Those that have something to choose."""
        menus = {name: Menu(name, title, {}) for name, title in _TITLES.items()}
        for (name, value), key in self._keys.items():
            menus[name].choices[key] = self._in_words(value)
        return [menu for menu in menus.values() if menu.choices]

    def _add(self, cause: Option, files: list[str], predicted: str) -> None:
        """A pattern's files include right answers, which have no row."""
        for file in files:
            if (file, predicted) in self._causes:
                self._causes[file, predicted].append(cause)

    def _in_words(self, value: str | int) -> str:
        if isinstance(value, str):
            return value
        finding = self._findings[value - 1]
        return f'{value}: "{finding["concept"]}", predicted as {finding["predicted"]}'

    def _options(self, row: Mistake) -> list[Option]:
        """A row's concepts are those of its sentence, and those that the image shows."""
        concepts = dict.fromkeys([*(name for name, _ in row["concepts"]), *row["seen"]])
        return [
            ("label", row["label"]),
            ("predicted", row["predicted"]),
            *(("concept", name) for name in concepts),
            *self._causes[row["file"], row["predicted"]],
        ]
