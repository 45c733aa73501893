"""Tell which columns of a table hold the labels, and read them.

Every likely column gives a reading. One is taken only if no other that fits contradicts it.
"""

import ast
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from unicodedata import normalize

from cfx_runtime.datasets.columns import (
    LABEL_NAMES,
    UnclearColumnsError,
    column_key,
    named_column,
    unclear,
)
from cfx_runtime.datasets.csv_files import check_columns
from cfx_runtime.datasets.labels import Labelling, folded, truth_value, whole_number
from cfx_runtime.datasets.split_names import split_in, words_of
from cfx_runtime.datasets.table_files import Table, cell_text
from cfx_runtime.errors import InputError

_LABEL_WORDS = {"label", "labels", "class", "category", "target", "diagnosis", "truth", "gt"}
# The words that may stand beside one of those, as in true_label or class_idx.
_BESIDE_A_LABEL = {
    *"id idx index name names text str num number code true ground image".split(),
    *"fine coarse old new noisy clean original corrected final".split(),
}
_NO_LABEL_WORDS = {
    *"caption note notes comment comments split unnamed".split(),
    *"pred preds predicted prediction predictions output guess".split(),
}
_QUESTION = re.compile(r"(?:is|has|not|no|non)(?:[_ -]|(?-i:(?=[A-Z])))", re.IGNORECASE)
_NO_VALUE = ("nan", "null", "n/a", "#n/a", "<na>")
_MOST_LISTED = 20


class RivalColumnsError(InputError):
    """Several columns may hold the labels, and they differ."""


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


def label_cells(table: Table, files: str, labelling: Labelling) -> LabelCells:
    if len(table.columns) == 1:
        raise UnclearColumnsError(f"{table.path} has no labels")
    rest = [column for column in table.columns if column != files and column_key(column)]
    if labelling.label_column is None:
        cells = _the_one_that_fits(table, _readings(table, rest, labelling), labelling)
    else:
        cells = _as_given(table, labelling.label_column, labelling)
    if not (labelling.classes.multi_label or any(cells.labels)):
        raise UnclearColumnsError(f"{table.path} has no labels: {cells.origin} is always empty")
    return cells


def is_label_name(column: str) -> bool:
    words = {*words_of(column)} - _BESIDE_A_LABEL
    return column_key(column) in LABEL_NAMES or (bool(words) and words <= _LABEL_WORDS)


def may_hold_labels(table: Table, column: str, labelling: Labelling) -> bool:
    """Whether it sorts the images into a few kinds, as captions and sizes do not."""
    values, classes = _values(table, column).keys() - {""}, labelling.classes
    if not _NO_LABEL_WORDS.isdisjoint(words_of(column)) or _holds_splits(table, column):
        return False
    if not 1 < len(values) <= (len(classes.names) or len(values)):
        return False
    are_indices = None not in map(classes.index, values)
    return are_indices or 2 * len(values) <= len(table.rows)


def _as_given(table: Table, given: str, labelling: Labelling) -> LabelCells:
    names = [given] if given in table.columns else given.split(",")
    columns = [named_column(table, name, "--label-column") for name in names]
    if len(columns) > 1:
        return _indicators(table, columns, [], labelling)
    column = columns[0]
    is_mapped = any(map(labelling.renamed_in, _values(table, column)))
    if _is_binary(table, column) and not is_mapped:
        if labelling.is_class(_subject(column, labelling)):
            return _indicators(table, columns, [], labelling)
        if _QUESTION.match(column) and labelling.classes.names and not labelling.is_class("1"):
            raise InputError(
                f"{column!r} of {table.path} says yes or no, and names no class; say what its "
                "values mean, as in --map 1=CLASS --map 0=CLASS"
            )
    return _column(table, column, labelling)


def _readings(table: Table, rest: list[str], labelling: Labelling) -> list[LabelCells]:
    """Numbers are labels only in a column that is named as one, since a camera has a number too."""
    of_classes = [x for x in rest if labelling.is_class(_subject(x, labelling))]
    binary = [column for column in rest if _is_binary(table, column)]
    indicators = [column for column in of_classes if column in binary]
    others = [x for x in rest if x not in indicators and _NO_LABEL_WORDS.isdisjoint(words_of(x))]
    named = [x for x in others if is_label_name(x) or x in table.names]
    likely = [x for x in others if x in named or _names_classes(table, x, labelling)]
    readings = [_column(table, column, labelling) for column in likely]
    # A row that has none of the model's classes may have one that the model lacks.
    spare = [x for x in binary if x not in of_classes and not split_in(x)]
    if of_classes and not readings:
        return [_indicators(table, of_classes, spare, labelling)]
    if len(indicators) > 1 or (indicators and len(labelling.classes.names) == 2):
        readings.append(_indicators(table, indicators, spare, labelling))
    if readings and (labelling.classes.names or not {*likely} <= {*binary}):
        return readings
    # Without the model's classes, columns are classes if each row has one of them.
    for columns in (binary, spare):
        if len(columns) > 1:
            cells = _indicators(table, columns, [], labelling)
            if all(label and "|" not in label for label in cells.labels):
                return [*readings, cells]
    if readings:
        return readings
    if len(spare) > 1 and spare == [x for x in rest if not split_in(x)]:
        return [_indicators(table, spare, [], labelling)]
    others = [x for x in others if column_key(x) != "text" and not _holds_splits(table, x)]
    if len(others) == 1 and others[0] not in binary:
        cells = _column(table, others[0], labelling)
        if not cells.are_numbers and (not labelling.classes.names or _fits(cells, labelling)):
            return [cells]
        if any(labelling.renamed_in(label) for label in {*cells.labels} if label):
            return [cells]
    return []


def _the_one_that_fits(
    table: Table, readings: list[LabelCells], labelling: Labelling
) -> LabelCells:
    readings = [x for x in readings if any(x.labels)] or readings[:1]
    if not readings:
        raise unclear(table, "has the labels", "--label-column")
    # Where a table has a name for each of its numbers, they need not be the model's numbers.
    for numbers in [x for x in readings if x.are_numbers]:
        words = [x for x in readings if not x.are_numbers and numbers.columns[0] not in x.columns]
        names = next((x for x in words if _match(x, numbers)), None)
        if names and (not labelling.classes.names or _fits(names, labelling)):
            pairs = {*zip(numbers.labels, names.labels, strict=True)}
            order = sorted((whole_number(x) or 0, name) for x, name in pairs if x and name)
            readings.remove(numbers)
            readings[readings.index(names)] = replace(names, order=[name for _, name in order])
    fitting = [x for x in readings if _fits(x, labelling)]
    by_name = [x for x in fitting if not x.are_numbers and is_label_name(x.columns[0])]
    if by_name:  # Classes in a column of any other name may be a model's answers.
        readings = [x for x in fitting if len(x.columns) > 1 or is_label_name(x.columns[0])]
    elif len(fitting) == 1 and column_key(fitting[0].columns[0]) == "label":
        has_names = any(_match(x, fitting[0]) for x in readings if x is not fitting[0])
        readings = readings if has_names else fitting
    meanings = {_meanings(each, labelling) for each in readings}
    if len(meanings) > 1:
        choices = " or ".join(each.origin for each in readings)
        raise RivalColumnsError(
            f"the labels of {table.path} may be {choices}, which differ; name one with "
            "--label-column"
        )
    return readings[0]


def _fits(cells: LabelCells, labelling: Labelling) -> bool:
    """Whether any of its labels is a class of the model, by name or by index."""
    classes = labelling.classes
    labels = {x for cell in {*cells.labels} if cell for x in classes.parts(labelling.mapped(cell))}
    return any(classes.named(label) or classes.index(label) is not None for label in labels)


def _match(one: LabelCells, other: LabelCells) -> bool:
    """Whether each label of one always goes with the same label of the other."""
    pairs = {*zip(one.labels, other.labels, strict=True)}
    return len(pairs) == len({*one.labels}) == len({*other.labels})


def _meanings(cells: LabelCells, labelling: Labelling) -> tuple[frozenset[str], ...]:
    """Each row's labels, apart from their spelling and order."""
    classes, meanings = labelling.classes, {}
    for cell in {*cells.labels}:
        parts = classes.parts(labelling.mapped(cell or ""))
        meanings[cell] = frozenset(
            str(classes.named(x) or folded(x)) for x in parts if not classes.is_off(x)
        )
    return tuple(meanings[cell] for cell in cells.labels)


def _values(table: Table, column: str) -> Counter[str]:
    return Counter(row.cells[column] for row in table.rows)


def _names_classes(table: Table, column: str, labelling: Labelling) -> bool:
    """Whether most of its cells name a class in words."""
    if not labelling.classes.names or _holds_splits(table, column):
        return False
    values = _values(table, column)
    del values[""]
    words = [x for x in values if whole_number(x) is None and truth_value(x) is None]
    return 2 * sum(values[x] for x in words if labelling.is_class(x)) > values.total()


def _holds_splits(table: Table, column: str) -> bool:
    values = _values(table, column).keys() - {""}
    if split_in(column) and _is_binary(table, column):
        return True
    return bool(values) and all(map(split_in, values))


def _is_binary(table: Table, column: str) -> bool:
    return all(map(_is_state, _values(table, column)))


def _is_state(cell: str) -> bool:
    return not cell or truth_value(cell) is not None or whole_number(cell) == -1


def _subject(column: str, labelling: Labelling) -> str:
    """What a 1 in the column says of an image: `bruised` for is_bruised."""
    subject = re.sub(r"(?i)^(is|has)([_ -]|(?-i:(?=[A-Z])))|\?$", "", column)
    return subject if labelling.is_class(subject) and not labelling.is_class(column) else column


def _column(table: Table, column: str, labelling: Labelling) -> LabelCells:
    check_columns([column], table.columns, table.rows, table.path)
    names, classes = table.names.get(column, []), labelling.classes.names
    is_numbered = classes and list(classes) == [*map(str, range(len(classes)))]
    if is_numbered and not any(map(labelling.is_class, names)):
        names = []
    # A hub hides its test labels as -1.
    meanings = {str(n): name for n, name in enumerate(names)} | {"-1": ""} if names else {}
    values = _values(table, column).keys() - {""}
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
        if names:
            labels[cell] = "|".join(meanings.get(part, part) for part in label.split("|"))
        elif labelling.renamed_in(label) or labelling.is_class(label):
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
    cells = [labels[row.cells[column]] for row in table.rows]
    return LabelCells(cells, [column], repr(column), names)


def _listed(cell: str) -> str:
    """pandas and Label Studio write a list into one cell."""
    if cell.startswith(("['", '["', "[]", "{")) or re.fullmatch(r"\[[\d, ]+\]", cell):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return cell_text(ast.literal_eval(cell))
    return cell


def _indicators(
    table: Table, columns: list[str], spare: list[str], labelling: Labelling
) -> LabelCells:
    """A 0/1 column for each class. `spare` ones label the rows that have none of those."""
    check_columns(columns, table.columns, table.rows, table.path)
    for column in columns:
        if not _is_binary(table, column):
            row = next(x for x in table.rows if not _is_state(x.cells[column]))
            raise InputError(f"{row.where}: {column!r} is {row.cells[column]!r}; it must be 0 or 1")
    classes = labelling.classes
    spare = [] if classes.multi_label else spare
    states = {x: truth_value(x) for column in columns + spare for x in _values(table, column)}
    minus_ones = {cell for cell in states if whole_number(cell) == -1}
    # -1 means off in a table of 1 and -1, and uncertain in one that has another way to say off.
    has_off = any(not states[cell] for cell in states.keys() - minus_ones)
    uncertain = minus_ones if has_off else set()
    subjects = {column: _subject(column, labelling) for column in columns + spare}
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
