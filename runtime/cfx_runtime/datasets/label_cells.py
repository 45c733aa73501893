"""Read the labels in a table's column, or in its 0/1 column for each class."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from unicodedata import normalize

from cfx_runtime.datasets.csv_files import check_columns
from cfx_runtime.datasets.labels import Labelling, folded, truth_value, whole_number
from cfx_runtime.datasets.table_files import Table, cell_text
from cfx_runtime.errors import InputError

_NO_VALUE = ("nan", "null", "n/a", "#n/a", "<na>")
_MOST_LISTED = 20


@dataclass(frozen=True)
class LabelCells:
    """A label for each row: "" for none, and `None` where the table calls it uncertain.

    `order` lists the classes, where the table does.
    """

    labels: list[str | None]
    columns: Sequence[str]
    origin: str
    order: Sequence[str] = ()

    @property
    def are_numbers(self) -> bool:
        return all(re.fullmatch(r"[-\d.,;| ]+", label) for label in {*self.labels} if label)


def value_counts(table: Table, column: str) -> Counter[str]:
    return Counter(row.cells[column] for row in table.rows)


def is_binary(table: Table, column: str) -> bool:
    return all(map(_is_state, value_counts(table, column)))


def _is_state(cell: str) -> bool:
    return not cell or truth_value(cell) is not None or whole_number(cell) == -1


def subject_of(column: str, labelling: Labelling) -> str:
    """What a 1 in the column says of an image: `bruised` for is_bruised."""
    subject = re.sub(r"(?i)^(is|has)([_ -]|(?-i:(?=[A-Z])))|\?$", "", column)
    return subject if labelling.is_class(subject) and not labelling.is_class(column) else column


def column_cells(table: Table, column: str, labelling: Labelling) -> LabelCells:
    """A column of names or numbers."""
    check_columns([column], table.columns, table.rows, table.path)
    names, classes = table.names.get(column, []), labelling.classes.names
    is_numbered = classes and list(classes) == [*map(str, range(len(classes)))]
    if is_numbered and not any(map(labelling.is_class, names)):
        names = []
    if names:
        labels = _by_stated_names(value_counts(table, column), names)
    else:
        labels = _as_written(table, column, labelling)
    cells = [labels[row.cells[column]] for row in table.rows]
    return LabelCells(cells, [column], repr(column), names)


def _by_stated_names(cells: Iterable[str], names: Sequence[str]) -> dict[str, str | None]:
    """A Parquet file may say what its numbers stand for. A hub hides its test labels as -1."""
    meanings = {str(number): name for number, name in enumerate(names)} | {"-1": ""}
    return {
        cell: "|".join(meanings.get(part, part) for part in _listed(cell).split("|"))
        for cell in cells
    }


def _as_written(table: Table, column: str, labelling: Labelling) -> dict[str, str | None]:
    """Each cell's label. Without the model's classes, two spellings would become two classes."""
    classes, values = labelling.classes.names, value_counts(table, column).keys() - {""}
    numbers = {whole_number(x) for x in values if x.casefold() not in _NO_VALUE}
    # With 1 alone, or as one of as many values as there are classes, -1 may be a class.
    marks_doubt = (
        classes and numbers != {-1, 1} and (None in numbers or len(numbers) != len(classes))
    )
    spellings: dict[str, str] = {}
    labels: dict[str, str | None] = {"": ""}
    for row in table.rows:
        cell = row.cells[column]
        if cell in labels:
            continue
        label, number = _listed(cell), whole_number(cell)
        if labelling.renamed_in(label) or labelling.is_class(label):
            labels[cell] = label
        elif number == -1 and marks_doubt:
            labels[cell] = None
        elif number is not None and None not in numbers and not cell.isdecimal():
            labels[cell] = str(number)  # A column of whole numbers, written as 3.0.
        elif label.casefold() in _NO_VALUE:
            if not classes:
                raise InputError(
                    f"{row.where}: {label!r} may be a class, or stand for no label; empty such "
                    f"cells, or keep the class with --map {label}={label}"
                )
            labels[cell] = ""
        else:
            first = spellings.setdefault(folded(normalize("NFKC", label)).rstrip("."), label)
            if normalize("NFC", first).split() != normalize("NFC", label).split():
                raise InputError(
                    f"{row.where}: labels {first!r} and {label!r} differ only in case, width or a "
                    "full stop; write them alike"
                )
            labels[cell] = first
    return labels


def _listed(cell: str) -> str:
    """pandas and Label Studio write a list into one cell."""
    if cell.startswith(("['", '["', "[]", "{")) or re.fullmatch(r"\[[\d, ]+\]", cell):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return cell_text(ast.literal_eval(cell))
    return cell


def indicator_cells(
    table: Table, columns: list[str], spare: list[str], labelling: Labelling
) -> LabelCells:
    """A 0/1 column for each class. `spare` ones label the rows that have none of those."""
    check_columns(columns, table.columns, table.rows, table.path)
    for column in columns:
        if not is_binary(table, column):
            row = next(x for x in table.rows if not _is_state(x.cells[column]))
            raise InputError(f"{row.where}: {column!r} is {row.cells[column]!r}; it must be 0 or 1")
    classes = labelling.classes
    spare = [] if classes.multi_label else spare
    states = {x: truth_value(x) for column in columns + spare for x in value_counts(table, column)}
    minus_ones = {cell for cell in states if whole_number(cell) == -1}
    # -1 means off in a table of 1 and -1, and uncertain in one that has another way to say off.
    has_off = any(not states[cell] for cell in states.keys() - minus_ones)
    uncertain = minus_ones if has_off else set()
    subjects = {column: subject_of(column, labelling) for column in columns + spare}
    given = {index for x in columns for index in classes.named(labelling.mapped(subjects[x]))}
    absent = [name for index, name in enumerate(classes.names) if index not in given]
    is_yes_or_no = len(columns) == len(given) == len(absent) == 1 and not classes.multi_label
    labels: list[str | None] = []
    for row in table.rows:
        on = [subjects[x] for x in columns if states[row.cells[x]]]
        if any(row.cells[column] in uncertain for column in columns):
            labels.append(None)
        elif is_yes_or_no and not on and row.cells[columns[0]]:
            labels.append(absent[0])
        else:
            labels.append("|".join(on or [x for x in spare if states[row.cells[x]]]))
    origin = f"the 0 and 1 under {', '.join(columns[:_MOST_LISTED])}"
    if given and absent and classes.multi_label:
        origin += f"; {', '.join(absent[:_MOST_LISTED])} has no column, and counts as off"
    return LabelCells(labels, columns, origin, [subjects[column] for column in columns])
