"""`--expect`: compare a bundle with the probabilities that production gave."""

import contextlib
import difflib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from pathlib import Path

import numpy as np

from cfx_export.errors import ExportError
from cfx_runtime.errors import InputError, MissingFileError
from cfx_runtime.explainer import Explainer
from cfx_training.data.layouts import listed_file
from cfx_training.data.tables import Row, read_table

# A logit may be off by about this much, and any probability by the floor.
_LOGIT_TOLERANCE = 0.04
_FLOOR = 5e-4
_FEWEST_DECIMALS = 2


@dataclass(frozen=True)
class Expectations:
    """`probabilities` is [files, classes], with NaN where the table says nothing."""

    files: list[Path]
    probabilities: np.ndarray
    rounding: float

    @property
    def compared(self) -> str:
        return f"{np.isfinite(self.probabilities[0]).sum()} of {self.probabilities.shape[1]}"

    def check(self, explainer: Explainer) -> None:
        actual, expected = explainer.predict(self.files), self.probabilities
        allowed = _FLOOR + self.rounding + _LOGIT_TOLERANCE * expected * (1 - expected)
        excess = np.abs(np.nan_to_num(actual, nan=np.inf) - expected) - allowed
        if wrong := int((excess > 0).any(axis=1).sum()):
            row, column = np.unravel_index(np.nanargmax(excess), excess.shape)
            raise ExportError(
                f"{wrong} of {len(actual)} files differ from production: for {self.files[row]}, "
                f"{explainer.classes[column]!r} has {actual[row, column]:.4f}, not "
                f"{expected[row, column]:.4f}; check the weights, resize, mean, std and channel "
                "order; nothing was written"
            )


def read_expectations(path: Path, classes: Sequence[str]) -> Expectations:
    """A CSV with a `file` column, and a column for any of the classes."""
    rows = read_table(path, ("file",))
    names = [name.casefold() for name in classes]
    columns = [name for name in (rows[0].cells if rows else ()) if names.count(name) == 1]
    if not columns:
        raise InputError(
            f"{path} needs rows under a header of file and class names, such as file,{classes[0]}"
        )
    spare = set(names) - set(columns)
    for stranger in rows[0].cells.keys() - {*names, "file", "label"}:
        for meant in difflib.get_close_matches(stranger, spare, 1):
            raise InputError(f"{path}: {stranger!r} is no class; did you mean {meant!r}?")
    probabilities = np.full((len(rows), len(classes)), math.nan)
    decimals = _FEWEST_DECIMALS
    for index, row in enumerate(rows):
        if not listed_file(row, path).is_file():
            raise MissingFileError(f"{row.where}: there is no file {listed_file(row, path)}")
        for name in columns:
            value = _probability(row, name)
            probabilities[index, names.index(name)] = value
            decimals = max(decimals, -int(value.as_tuple().exponent))
    return Expectations(
        [listed_file(row, path) for row in rows], probabilities, 10.0**-decimals / 2
    )


def _probability(row: Row, column: str) -> Decimal:
    text = row.cells[column].replace(",", ".")
    with contextlib.suppress(InvalidOperation):
        value = Decimal(text.removesuffix("%")).scaleb(-2 * text.endswith("%"))
        if 0 <= value <= 1:
            return value
    raise InputError(f"{row.where}: {row.cells[column]!r} under {column} is not a probability")
