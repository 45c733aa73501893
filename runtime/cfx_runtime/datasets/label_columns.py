"""Tell which columns of a table hold the labels.

Every likely column gives a reading. One is taken only if no other that fits contradicts it.
"""

import re
from dataclasses import replace

from cfx_runtime.datasets.columns import (
    LABEL_NAMES,
    UnclearColumnsError,
    column_key,
    named_column,
    unclear,
)
from cfx_runtime.datasets.label_cells import (
    LabelCells,
    column_cells,
    indicator_cells,
    is_binary,
    subject_of,
    value_counts,
)
from cfx_runtime.datasets.labels import Labelling, folded, truth_value, whole_number
from cfx_runtime.datasets.split_names import split_in, words_of
from cfx_runtime.datasets.table_files import Table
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


class RivalColumnsError(InputError):
    """Several columns may hold the labels, and they differ."""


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
    values, classes = value_counts(table, column).keys() - {""}, labelling.classes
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
        return indicator_cells(table, columns, [], labelling)
    column = columns[0]
    is_mapped = any(map(labelling.renamed_in, value_counts(table, column)))
    if is_binary(table, column) and not is_mapped:
        if labelling.is_class(subject_of(column, labelling)):
            return indicator_cells(table, columns, [], labelling)
        if _QUESTION.match(column) and labelling.classes.names and not labelling.is_class("1"):
            raise InputError(
                f"{column!r} of {table.path} says yes or no, and names no class; say what its "
                "values mean, as in --map 1=CLASS --map 0=CLASS"
            )
    return column_cells(table, column, labelling)


def _readings(table: Table, rest: list[str], labelling: Labelling) -> list[LabelCells]:
    """Numbers are labels only in a column that is named as one, since a camera has a number too."""
    of_classes = [x for x in rest if labelling.is_class(subject_of(x, labelling))]
    binary = [column for column in rest if is_binary(table, column)]
    indicators = [column for column in of_classes if column in binary]
    others = [x for x in rest if x not in indicators and _NO_LABEL_WORDS.isdisjoint(words_of(x))]
    named = [x for x in others if is_label_name(x) or x in table.names]
    likely = [x for x in others if x in named or _names_classes(table, x, labelling)]
    readings = [column_cells(table, column, labelling) for column in likely]
    # A row that has none of the model's classes may have one that the model lacks.
    spare = [x for x in binary if x not in of_classes and not split_in(x)]
    if of_classes and not readings:
        return [indicator_cells(table, of_classes, spare, labelling)]
    if len(indicators) > 1 or (indicators and len(labelling.classes.names) == 2):
        readings.append(indicator_cells(table, indicators, spare, labelling))
    if readings and (labelling.classes.names or not {*likely} <= {*binary}):
        return readings
    # Without the model's classes, columns are classes if each row has one of them.
    for columns in (binary, spare):
        if len(columns) > 1:
            cells = indicator_cells(table, columns, [], labelling)
            if all(label and "|" not in label for label in cells.labels):
                return [*readings, cells]
    if readings:
        return readings
    if len(spare) > 1 and spare == [x for x in rest if not split_in(x)]:
        return [indicator_cells(table, spare, [], labelling)]
    others = [x for x in others if column_key(x) != "text" and not _holds_splits(table, x)]
    if len(others) == 1 and others[0] not in binary:
        cells = column_cells(table, others[0], labelling)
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
        readings = [x for x in fitting if len(x.columns) > 1 or _speaks_of_labels(x.columns[0])]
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


def _speaks_of_labels(column: str) -> bool:
    """Such as relabel or label_fixed, which may correct the column label."""
    return is_label_name(column) or "label" in column_key(column)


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


def _names_classes(table: Table, column: str, labelling: Labelling) -> bool:
    """Whether most of its cells name a class in words."""
    if not labelling.classes.names or _holds_splits(table, column):
        return False
    values = value_counts(table, column)
    del values[""]
    words = [x for x in values if whole_number(x) is None and truth_value(x) is None]
    return 2 * sum(values[x] for x in words if labelling.is_class(x)) > values.total()


def _holds_splits(table: Table, column: str) -> bool:
    values = value_counts(table, column).keys() - {""}
    if split_in(column) and is_binary(table, column):
        return True
    return bool(values) and all(map(split_in, values))
