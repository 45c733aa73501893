"""Tell which columns of a table hold the files and the labels, and read the labels."""

import ast
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from unicodedata import normalize

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.labels import Labelling, folded
from cfx_runtime.inputs.table_files import Table, cell_text
from cfx_runtime.inputs.tables import IMAGE_NAME, check_columns

# The surest come first.
_FILE_NAMES = """file filename filepath path imagepath imgpath imagefile imagefilename image img
    imagename imgname imageid imgid imageindex fname photo picture imageurl url idcode id""".split()
_LABEL_NAMES = """label labels labelname labelid class classes classname classid category categoryid
    target diagnosis dx findinglabels choice tags species breed level groundtruth""".split()
_NO_LABEL_NAMES = "text caption note notes comment comments split unnamed0".split()
_NO_VALUE = ("nan", "null", "n/a", "#n/a", "<na>")
_ON, _OFF = ("1", "true", "yes"), ("0", "false", "no", "")
_MOST_LISTED = 20


class UnclearColumnsError(InputError):
    """The table is sound, but a column is missing, or the user has to say which is meant."""


@dataclass(frozen=True)
class LabelCells:
    """A label for each row, or "" for none. `order` lists the classes, where the table does."""

    labels: list[str]
    origin: str
    order: Sequence[str] = ()


def header_score(cells: list[str], labelling: Labelling) -> int:
    keys = {*map(_key, cells)} - {""}
    files = {*_FILE_NAMES, _key(labelling.file_column or "")}
    labels = {*_LABEL_NAMES, _key(labelling.label_column or "")}
    return bool(keys & files) + bool(keys & labels)


def file_column(table: Table, labelling: Labelling, names_pictures: Callable[[str], bool]) -> str:
    """By its name, and by whether its cells name pictures that are there."""
    if labelling.file_column is not None:
        return _named(table, labelling.file_column, "--file-column")
    by_key = {_key(column): column for column in table.columns}
    named = [by_key[name] for name in _FILE_NAMES if name in by_key]
    if "file" in by_key or len(table.columns) == len(named) == 1:
        return named[0]
    # A row number is often called id, and may pass for the name of a file.
    ids = [x for x in named if _key(x) == "id"]
    others = [x for x in table.columns if x not in named and _key(x) not in ("", *_LABEL_NAMES)]
    in_full = [x for x in others if IMAGE_NAME.search(table.rows[0].cells[x])]
    for group in (*([x] for x in named if x not in ids), in_full, others + ids):
        found = [column for column in group if names_pictures(column)]
        if len(found) == 1:
            return found[0]
    if named and not found:
        return named[0]
    raise _unclear(table, "names the images", "--file-column")


def label_cells(table: Table, files: str, labelling: Labelling) -> LabelCells:
    if len(table.columns) == 1:
        raise UnclearColumnsError(f"{table.path} has no labels")
    cells = _label_cells(table, files, labelling)
    if not (labelling.classes.multi_label or any(cells.labels)):
        raise UnclearColumnsError(f"{table.path} has no labels: {cells.origin} is always empty")
    return cells


def _label_cells(table: Table, files: str, labelling: Labelling) -> LabelCells:
    if (given := labelling.label_column) is not None:
        if "," not in given or given in table.columns:
            return _column(table, _named(table, given, "--label-column"), labelling)
        columns = [_named(table, name, "--label-column") for name in given.split(",")]
        return _indicators(table, columns, columns, labelling)
    rest = [x for x in table.columns if x != files and _key(x) not in ("", *_NO_LABEL_NAMES)]
    if plain := [column for column in rest if _key(column) == "label"]:
        return _column(table, plain[0], labelling)
    named = [x for x in rest if _key(x) in _LABEL_NAMES or x in table.names]
    of_classes = [column for column in rest if labelling.is_class(column)]
    if len(of_classes) > 1 or (of_classes and not named):
        return _indicators(table, of_classes, rest, labelling)
    if len(named) == 1 or len(rest) == 1:
        return _column(table, (named or rest)[0], labelling)
    binary = [column for column in rest if _states(table, column)]
    if len(binary) > 1 and not named:
        cells = _indicators(table, binary, rest, labelling)
        if binary == rest or all(label and "|" not in label for label in cells.labels):
            return cells
    raise _unclear(table, "has the labels", "--label-column")


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _named(table: Table, name: str, flag: str) -> str:
    for same in (str, folded):
        if found := [column for column in table.columns if same(column) == same(name)]:
            return found[0]
    raise _unclear(table, f"is {name!r}", flag)


def _unclear(table: Table, what: str, flag: str) -> UnclearColumnsError:
    more = ", ..." * (len(table.columns) > _MOST_LISTED)
    return UnclearColumnsError(
        f"cannot tell which column of {table.path} {what}; it has "
        f"{', '.join(filter(None, table.columns[:_MOST_LISTED]))}{more}. Name one with {flag}"
    )


def _column(table: Table, column: str, labelling: Labelling) -> LabelCells:
    check_columns([column], table.columns, table.rows, table.path)
    names, classes = table.names.get(column, []), labelling.classes.names
    is_numbered = classes and list(classes) == [*map(str, range(len(classes)))]
    if is_numbered and not any(map(labelling.is_class, names)):
        names = []
    # A hub hides its test labels as -1.
    meanings = {str(n): name for n, name in enumerate(names)} | {"-1": ""} if names else {}
    spellings: dict[str, str] = {}
    labels: dict[str, str] = {}
    for row in table.rows:
        if (cell := row.cells[column]) in labels:
            continue
        label = "|".join(meanings.get(part, part) for part in _cleaned(cell).split("|"))
        if label.casefold() in _NO_VALUE and not labelling.is_class(label):
            label = ""
        labels[cell] = label
        if names or labelling.renamed_in(label) or labelling.is_class(label):
            continue
        first = spellings.setdefault(normalize("NFKC", label).casefold().rstrip("."), label)
        if normalize("NFC", first) != normalize("NFC", label):
            raise InputError(
                f"{row.where}: labels {first!r} and {label!r} differ only in case, width or a "
                "full stop; write them alike"
            )
        labels[cell] = first
    return LabelCells([labels[row.cells[column]] for row in table.rows], repr(column), names)


def _cleaned(cell: str) -> str:
    if cell.startswith(("[", "{")):  # pandas and Label Studio write a list into one cell.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            cell = cell_text(ast.literal_eval(cell))
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+\d\d", cell):  # As NumPy's savetxt writes any number.
        cell = str(float(cell))
    # A spreadsheet that has met an empty cell writes whole numbers as 3.0.
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", " ".join(cell.split()))


def _states(table: Table, column: str) -> dict[str, bool]:
    """Whether each of the column's values means on. Empty unless it is a 0/1 column."""
    values = {x: _cleaned(x).casefold() for x in {row.cells[column] for row in table.rows}}
    # Beside 0, a -1 means uncertain.
    if {*values.values()} <= {*_ON, *_OFF} or {*values.values()} <= {"1", "-1"}:
        return {cell: value in _ON for cell, value in values.items()}
    return {}


def _indicators(
    table: Table, columns: list[str], rest: list[str], labelling: Labelling
) -> LabelCells:
    """A 0/1 column for each class."""
    check_columns(columns, table.columns, table.rows, table.path)
    states, classes = {column: _states(table, column) for column in rest}, labelling.classes
    for column in (column for column in columns if not states[column]):
        row = next(x for x in table.rows if _cleaned(x.cells[column]).casefold() not in _ON + _OFF)
        raise InputError(f"{row.where}: {column!r} is {row.cells[column]!r}; it must be 0 or 1")
    # A row that has none of the model's classes may have one that the model lacks.
    spare = [x for x in rest if states[x] and x not in columns and not classes.multi_label]
    given = {index for column in columns for index in classes.named(labelling.mapped(column))}
    absent = [name for index, name in enumerate(classes.names) if index not in given]
    is_yes_or_no = len(columns) == len(given) == len(absent) == 1 and not classes.multi_label
    labels = []
    for row in table.rows:
        on, other = ([x for x in group if states[x][row.cells[x]]] for group in (columns, spare))
        is_no = is_yes_or_no and row.cells[columns[0]] and not (on or other)
        labels.append(absent[0] if is_no else "|".join(on or other))
    origin = f"the 0 and 1 under {', '.join(columns[:_MOST_LISTED])}"
    if given and absent and classes.multi_label:
        origin += f"; {', '.join(absent[:_MOST_LISTED])} has no column, and counts as off"
    return LabelCells(labels, origin, columns)
