"""Tell which column of a table holds the files, and find a column by its name."""

import re

from cfx_runtime.datasets.csv_files import IMAGE_NAME
from cfx_runtime.datasets.file_names import FileNames
from cfx_runtime.datasets.labels import Labelling, folded
from cfx_runtime.datasets.table_files import Table
from cfx_runtime.errors import InputError

# The surest come first.
_FILE_NAMES = """file filename filepath path imagepath imgpath imagefile imagefilename image img
    imagename imgname imageid imgid imageindex fname photo picture imageurl url idcode id""".split()
LABEL_NAMES = """label labels labelname labelid class classes classname classid category categoryid
    target diagnosis dx findinglabels choice tags species breed level groundtruth y""".split()
_MOST_LISTED = 20


class UnclearColumnsError(InputError):
    """The table is sound, but a column is missing, or the user has to say which is meant."""


def header_score(cells: list[str], labelling: Labelling) -> int:
    keys = {*map(column_key, cells)} - {""}
    files = {*_FILE_NAMES, column_key(labelling.file_column or "")}
    labels = {*LABEL_NAMES, column_key(labelling.label_column or "")}
    return bool(keys & files) + bool(keys & labels)


def file_column(table: Table, labelling: Labelling, names: FileNames) -> str:
    """By its name, and by whether its cells name pictures that are there."""
    if labelling.file_column is not None:
        return named_column(table, labelling.file_column, "--file-column")
    by_key = {column_key(column): column for column in table.columns}
    named = [by_key[name] for name in _FILE_NAMES if name in by_key]
    if "file" in by_key or len(table.columns) == len(named) == 1:
        return named[0]
    # A row number is often called id, and may pass for the name of a file.
    ids = [x for x in named if column_key(x) == "id"]
    others = [x for x in table.columns if column_key(x) not in ("", *_FILE_NAMES, *LABEL_NAMES)]
    in_full = [x for x in others if IMAGE_NAME.search(table.rows[0].cells[x])]
    for group in ([x for x in named if x not in ids], in_full, others + ids):
        found = [x for x in group if names.name_pictures([row.cells[x] for row in table.rows])]
        if len(found) == 1 or (found and found[0] in named and _agree(table, found)):
            return found[0]
        if found:
            raise unclear(table, "names the images", "--file-column")
    if not named:
        raise unclear(table, "names the images", "--file-column")
    return named[0]


def column_key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def named_column(table: Table, name: str, flag: str) -> str:
    for same in (str, folded):
        if found := [column for column in table.columns if same(column) == same(name)]:
            return found[0]
    raise unclear(table, f"is {name!r}", flag)


def unclear(table: Table, what: str, flag: str) -> UnclearColumnsError:
    more = ", ..." if len(table.columns) > _MOST_LISTED else ""
    return UnclearColumnsError(
        f"cannot tell which column of {table.path} {what}; it has "
        f"{', '.join(filter(None, table.columns[:_MOST_LISTED]))}{more}. Name one with {flag}"
    )


def _agree(table: Table, columns: list[str]) -> bool:
    """Whether those that give a file's name or path all give the same file."""
    for row in table.rows:
        cells = [row.cells[column].replace("\\", "/") for column in columns]
        paths = [
            f"/{x.removeprefix('./')}" for x in cells if IMAGE_NAME.search(x) and "://" not in x
        ]
        if not all(max(paths, key=len).endswith(path) for path in paths):
            return False
    return True
