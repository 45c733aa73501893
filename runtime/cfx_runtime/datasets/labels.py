"""Say where a data set's labels are, and match them with a model's classes."""

import difflib
import functools
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from unicodedata import normalize

from cfx_runtime.errors import InputError, InputTypeError, unknown_name

log = logging.getLogger(__name__)

Location = str | os.PathLike[str]
LabelMap = Mapping[str, str] | Mapping[int, str] | Mapping[str, int] | Mapping[int, int]

_SEPARATORS = r"[|;,]"
_NONE_ON = ("", "none", "no finding", "no findings")
_TRUTH_VALUES = {
    **dict.fromkeys(("1", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n"), False),
}
# As spreadsheets and NumPy write a whole number: 007, 3.0, 3,00 or 3.000e+00.
_WHOLE_NUMBER = re.compile(r"[-+]?\d+([.,]0{1,2})?|-?\d(\.\d+)?e\+[01]\d")
_WORDNET_ID = re.compile(r"n\d{8}(?!\d)")
# Each search for a near name goes through every class.
_MOST_SUGGESTIONS = 10
# Among more classes than this, it means little that a sample has no image of the first.
_FEW_CLASSES = 20


@dataclass(frozen=True)
class Classes:
    """A model's classes, with their WordNet ids if it has them. A reader may know none."""

    names: Sequence[str] = ()
    ids: Sequence[str] = ()
    multi_label: bool = False

    def named(self, label: str) -> list[int]:
        """The classes that go by this label, in the strictest sense that gives any."""
        wordnet = _WORDNET_ID.match(label)
        # ImageNet lists a class's synonyms after its name.
        first = label.partition(", ")[0] if self.ids else label
        exact, by_case, loose, by_id = self._by_spelling
        found = exact.get(label) or by_case.get(folded(label)) or loose.get(_loose(label))
        return found or by_id.get(wordnet[0] if wordnet else "") or by_case.get(folded(first), [])

    def index(self, label: str) -> int | None:
        number = _loose(label)
        is_index = number.isdecimal() and len(number) < 10 and int(number) < len(self.names)
        return int(number) if is_index else None

    def indices(self, labels: Iterable[str]) -> dict[str, int | InputError]:
        """Each label's class, or why it has none.

        Labels are indices only if all of them can be and none is a name, so that numbering from 1
        does not pass for numbering from 0. Where classes are named by numbers, they never are.
        """
        matches = {label: self.named(label) for label in dict.fromkeys(labels)}
        numbers = {x: number for x in matches if (number := self.index(x)) is not None}
        unnamed = [label for label in numbers if not matches[label]]
        all_are_numbers = len(numbers) == len(matches)
        if unnamed and all_are_numbers and (any(matches.values()) or self._are_numbers):
            cause = (
                f"the labels may be indices or names, since the classes are numbers too, and "
                f"{unnamed[0]!r} is none of them (as an index it is "
                f"{self.names[numbers[unnamed[0]]]!r})"
            )
            return dict.fromkeys(matches, InputError(cause))
        if numbers and not any(matches.values()):
            if stray := [label for label in matches if label not in numbers]:
                cause = f"labels that are indices run from 0 to {len(self.names) - 1}"
                return dict.fromkeys(matches, InputError(f"{cause}, and one is {stray[0]!r}"))
            log.info(f"reading the labels as indices, where 0 is {self.names[0]!r}")
            return dict(numbers)
        suggested = [label for label, found in matches.items() if not found][:_MOST_SUGGESTIONS]
        return {
            label: found[0] if len(found) == 1 else self._unmatched(label, label in suggested)
            for label, found in matches.items()
        }

    def parts(self, cell: str) -> list[str]:
        """The labels that a multi-label cell lists."""
        if self.named(cell) or self.is_off(cell):
            return [cell]
        labels: list[str] = []
        for part in map(str.strip, re.split(_SEPARATORS, cell)):
            words = part.split()
            is_list = not self.named(part) and all(self.named(x) or x.isdecimal() for x in words)
            labels += words if is_list else [part]
        return labels

    def is_off(self, label: str) -> bool:
        """Whether it turns no label on, as `none` and `no X` do."""
        text = _loose(label)
        absent = text in _NONE_ON or (text.startswith("no ") and bool(self.named(text[3:])))
        return absent and not self.named(label)

    @property
    def _are_numbers(self) -> bool:
        return 2 * sum(whole_number(name) is not None for name in self.names) >= len(self.names)

    @functools.cached_property
    def _by_spelling(self) -> list[dict[str, list[int]]]:
        kinds = self.names, map(folded, self.names), map(_loose, self.names), self.ids
        found: list[dict[str, list[int]]] = [{} for _ in kinds]
        for indices, spellings in zip(found, kinds, strict=True):
            for index, spelling in enumerate(spellings):
                indices.setdefault(spelling, []).append(index)
        return found

    def _unmatched(self, label: str, suggest: bool) -> InputError:
        if found := self.named(label):
            return InputError(f"classes {found} are all named {label!r}; label the files by index")
        text = f"the bundle has no class {label!r}"
        if _WORDNET_ID.match(label) and not self.ids:
            text += ", and no WordNet ids; an ImageNet model gets them when it is exported again"
        elif suggest:
            by_folded_name = {folded(name): name for name in self.names}
            (nearest,) = difflib.get_close_matches(folded(label), by_folded_name, n=1, cutoff=0)
            text += f"; the nearest is {by_folded_name[nearest]!r}"
        return InputError(text)


@dataclass(frozen=True)
class Labelling:
    """The user's `labels`, `file_column`, `label_column` and `label_map`.

    `classes` help to tell which folders or columns hold the labels.
    """

    table: Location | None = None
    file_column: str | None = None
    label_column: str | None = None
    label_map: LabelMap | None = None
    classes: Classes = field(default_factory=Classes)

    def __post_init__(self) -> None:
        for name, value, kind, noun in (
            ("labels", self.table, str | os.PathLike, "the path of a table"),
            ("file_column", self.file_column, str, "a column's name"),
            ("label_column", self.label_column, str, "a column's name"),
            ("label_map", self.label_map, Mapping, "a dict from labels to classes"),
        ):
            if value is not None and not isinstance(value, kind):
                raise InputTypeError(f"{name} is {noun}, not {type(value).__name__}")
        classes = self.classes
        if not classes.names:
            return
        for name in self.renamings.values():
            is_off = classes.multi_label and classes.is_off(name)
            if not (classes.named(name) or is_off) and classes.index(name) is None:
                raise unknown_name("class", name, classes.names)

    @property
    def names_a_table(self) -> bool:
        return (self.table, self.file_column, self.label_column) != (None, None, None)

    @functools.cached_property
    def renamings(self) -> dict[str, str]:
        return {_loose(str(label)): str(name) for label, name in (self.label_map or {}).items()}

    def mapping(self, cells: Iterable[str]) -> dict[str, str]:
        """What each of a data set's labels becomes."""
        names = {cell: self.mapped(cell) for cell in set(cells)}
        for unused in sorted(self.renamings.keys() - set().union(*map(self.renamed_in, names))):
            log.warning(f"warning: --map names {unused!r}, and no image has that label")
        return names

    def check_numbering(self, cells: Iterable[str]) -> None:
        """Refuse labels that fit the classes whether they count from 0 or from 1."""
        classes = self.classes
        labels = {label for cell in set(cells) for label in classes.parts(cell)}
        if any(classes.named(label) or self.renamed_in(label) for label in labels):
            return
        numbers = sorted({x for x in map(classes.index, labels) if x is not None})
        is_too_high = len(classes.names) in map(whole_number, labels)  # `indices` says so.
        if len(numbers) < 2 or numbers[0] == 0 or is_too_high:
            return
        if len(classes.names) <= _FEW_CLASSES or numbers[-1] == len(numbers):
            first = numbers[0]
            raise InputError(
                f"no label is 0, so they may count from 0 or from 1, and {first} may be "
                f"{classes.names[first]!r} or {classes.names[first - 1]!r}; name each label's "
                f"class with --map, as in --map {first}=CLASS"
            )

    def mapped(self, cell: str) -> str:
        """A label, or a list of them, after `label_map`."""
        parts = [self.renamings.get(_loose(part), part) for part in self._parts(cell)]
        return "|".join(dict.fromkeys(parts)) if self.renamed_in(cell) else cell

    def renamed_in(self, cell: str) -> set[str]:
        return self.renamings.keys() & map(_loose, self._parts(cell)) if self.renamings else set()

    def is_class(self, label: str) -> bool:
        return bool(self.classes.named(self.mapped(label)))

    def _parts(self, cell: str) -> list[str]:
        if _loose(cell) in self.renamings:
            return [cell]
        if not self.classes.multi_label:
            return cell.split("|")
        parts: list[str] = []
        for part in self.classes.parts(cell):
            words = part.split()
            is_list = all(_loose(x) in self.renamings or self.classes.named(x) for x in words)
            is_whole = _loose(part) in self.renamings or self.classes.named(part)
            parts += words if is_list and not is_whole else [part]
        return parts


NO_LABELLING = Labelling()


def folded(name: str) -> str:
    return " ".join(normalize("NFC", name).split()).casefold()


def whole_number(text: str) -> int | None:
    text = normalize("NFKC", text).strip().lower().replace("\N{MINUS SIGN}", "-")
    if len(text) > 32 or not _WHOLE_NUMBER.fullmatch(text):
        return None
    number = Decimal(text.replace(",", "."))
    return int(number) if number == int(number) else None


def truth_value(cell: str) -> bool | None:
    return _TRUTH_VALUES.get(_loose(cell))


def _loose(name: str) -> str:
    """Folders have underscores for spaces, people add a full stop, and a number has many forms."""
    number = whole_number(name)
    if number is not None:
        return str(number)
    return folded(normalize("NFKC", name).replace("_", " ")).removesuffix(".")
