"""The flags of every command that reads labels."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from cfx_runtime.datasets.labels import Classes, Labelling

Callback = TypeVar("Callback", bound=Callable[..., Any])

_KEYWORDS = ("labels", "file_column", "label_column", "label_map")


def _label_map(_: click.Context, __: click.Parameter, pairs: Sequence[str]) -> Any:
    label_map: dict[str, str] = {}
    for pair in pairs:
        label, _sign, name = map(str.strip, pair.rpartition("="))
        if not (label and name):
            raise click.BadParameter(f"write LABEL=CLASS, not {pair!r}")
        if label_map.setdefault(label, name) != name:
            raise click.BadParameter(f"{label!r} is given both {label_map[label]!r} and {name!r}")
    return label_map or None


_OPTIONS = (
    click.option("--labels", type=Path, metavar="TABLE", help="The table that labels a folder."),
    click.option("--file-column", metavar="NAME", help="The table's column of images."),
    click.option(
        "--label-column", metavar="NAME", help="Its column of labels, or 0/1 columns: A,B."
    ),
    click.option(
        "--map",
        "label_map",
        multiple=True,
        metavar="LABEL=CLASS",
        callback=_label_map,
        help="Count this label as that class. Repeatable.",
    ),
)


def label_flags(command: Callback) -> Callback:
    """Their values are the library's keywords."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def take_labelling(flags: dict[str, Any], classes: Classes) -> Labelling:
    """Removes their values from `flags`."""
    table, file_column, label_column, label_map = map(flags.pop, _KEYWORDS)
    return Labelling(table, file_column, label_column, label_map, classes)


def any_given(flags: dict[str, Any]) -> bool:
    return any(flags.get(name) is not None for name in _KEYWORDS)
