"""`--expect`: compare a bundle with the probabilities that production gave."""

import contextlib
import difflib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from pathlib import Path

import numpy as np
import torch

from cfx_export.errors import ExportError
from cfx_export.methods.margins import prediction_tensor
from cfx_runtime.errors import InputError, MissingFileError, unknown_name
from cfx_runtime.inputs.labels import Labelling
from cfx_runtime.inputs.listings import listed_file
from cfx_runtime.inputs.tables import Row, read_table
from cfx_training.classifiers.decisions import Decision
from cfx_training.classifiers.specs import ClassifierSpec, classifier_and_data
from cfx_training.data.layouts import DataSource, read_data
from cfx_training.pixels import to_unit

# A logit may be off by about this much, and any probability by the floor.
_LOGIT_TOLERANCE = 0.04
_FLOOR = 5e-4
_FEWEST_DECIMALS = 2
_STEEPEST_SIGMOID = 0.25
_DECISION, _SCORE = "decision", "score"


@dataclass(frozen=True)
class Expectations:
    """`probabilities` is [files, classes], with NaN where the table says nothing.

    `decided` is 1 where production chose the class or label, 0 where it did not, or NaN.
    """

    files: list[Path]
    probabilities: np.ndarray
    rounding: float
    decided: np.ndarray

    @property
    def compared(self) -> str:
        return f"{np.isfinite(self.probabilities[0]).sum()} of {self.probabilities.shape[1]}"

    def check(self, actual: np.ndarray, classes: Sequence[str], decision: Decision) -> None:
        """`actual` has the probabilities of `files`."""
        expected = self.probabilities
        allowed = _FLOOR + self.rounding + _LOGIT_TOLERANCE * expected * (1 - expected)
        excess = np.abs(np.nan_to_num(actual, nan=np.inf) - expected) - allowed
        if wrong := int((excess > 0).any(axis=1).sum()):
            row, column = divmod(int(np.nanargmax(excess)), excess.shape[1])
            meaning = f", as {decision.formula}" * bool(decision.formula)
            raise ExportError(
                f"{wrong} of {len(actual)} files differ from production: for {self.files[row]}, "
                f"{classes[column]!r} has {actual[row, column]:.4f}, not "
                f"{expected[row, column]:.4f}{meaning}; check the weights, output, resize, "
                "resizer, mean, std, channel order, colour_profiles and exif; nothing was written"
            )
        ours = _leads(actual, decision) > 0
        # Only where the table's rounding leaves no doubt does a probability imply a decision.
        leads = _leads(expected, decision)
        implied = np.where(np.abs(leads) > 2 * self.rounding, leads > 0, math.nan)
        decided, remedy = self.decided.copy(), "set threshold to production's, and train again"
        if not decision.multi_label:  # An empty cell names no class, so it says nothing.
            decided[~decided.any(1)] = math.nan
        if not decision.multi_label and expected.shape[1] > 2:
            implied[(implied == 1) & np.isnan(expected).any(1, keepdims=True)] = math.nan
            remedy = "of three or more classes cfx takes the likeliest, and has no other rule"
        for theirs, advice in (
            (decided, remedy),
            (implied, "the file is near the boundary, so match production's resizer and precision"),
        ):
            for row, column in np.argwhere(theirs == ~ours):
                raise ExportError(
                    f"the decision differs from production's: at {actual[row, column]:.4f}, the "
                    f"bundle {'says' if ours[row, column] else 'does not say'} "
                    f"{classes[column]!r} for {self.files[row]}; {advice}; "
                    "nothing was written"
                )


@torch.no_grad()
def check_before_training(
    path: Path, data: DataSource, spec: ClassifierSpec, labelling: Labelling, fit_head: bool
) -> None:
    """Against the model itself, so that a wrong description costs no pass over the images."""
    if fit_head:  # There is no model yet.
        read_expectations(path, read_data(data, labelling).classes(), Decision())
        return
    model, dataset = classifier_and_data(spec, data, labelling)
    classes = model.class_names(dataset.label_names())
    expected = read_expectations(path, classes, model.decision)
    pictures = (to_unit(torch.tensor(model.preprocessing.apply(x)[None])) for x in expected.files)
    logits = model.decision.logits(torch.cat([*map(model.network, pictures)]))
    prediction = prediction_tensor(logits, model.decision.boundary(len(classes)))
    expected.check(prediction.probabilities.numpy(), classes, model.decision)


def _leads(probabilities: np.ndarray, decision: Decision) -> np.ndarray:
    """How far each probability is above its threshold, or above its best rival."""
    threshold = decision.probability_threshold
    if decision.multi_label:
        return np.asarray(probabilities - threshold)
    if probabilities.shape[1] == 2:
        first, second = probabilities.T
        lead = np.where(np.isnan(second), 1 - first, second) - np.array(threshold)
        return np.stack([-lead, lead], 1)
    runner_up, best = np.split(np.sort(np.nan_to_num(probabilities), 1)[:, -2:], 2, 1)
    leads: np.ndarray = probabilities - np.where(probabilities == best, runner_up, best)
    return leads


def read_expectations(path: Path, classes: Sequence[str], decision: Decision) -> Expectations:
    """A CSV with a `file` column, a column for any of the classes, and perhaps a `decision`.

    A raw score stands under `score`.
    """
    is_score = decision.output == "score"
    rows = read_table(path, ("file", _SCORE) if is_score else ("file",))
    names = [name.casefold() for name in classes]
    columns = [name for name in (rows[0].cells if rows else ()) if names.count(name) == 1]
    if is_score and rows:
        columns = [_SCORE]
    if not columns:
        example = _SCORE if is_score else f"class names, such as file,{classes[0]}"
        raise InputError(f"{path} needs rows under a header of file and {example}")
    spare = set(names) - set(columns)
    for stranger in rows[0].cells.keys() - {*names, "file", "label", _DECISION}:
        for meant in difflib.get_close_matches(stranger, spare, 1):
            raise InputError(f"{path}: {stranger!r} is no class; did you mean {meant!r}?")
    probabilities = np.full((len(rows), len(classes)), math.nan)
    decided, decimals = probabilities.copy(), 0 if is_score else _FEWEST_DECIMALS
    for index, row in enumerate(rows):
        if not listed_file(row, path).is_file():
            raise MissingFileError(f"{row.where}: there is no file {listed_file(row, path)}")
        for name in columns:
            value = _number(row, name, is_score)
            probabilities[index, 1 if is_score else names.index(name)] = value
            decimals = max(decimals, -int(value.as_tuple().exponent))
        if _DECISION in row.cells and _DECISION not in names:
            decided[index] = _chosen(row, names)
    files, rounding = [listed_file(row, path) for row in rows], 10.0**-decimals / 2
    if is_score:
        probabilities = decision.score_logit(torch.tensor(probabilities)).sigmoid().numpy()
        rounding *= _STEEPEST_SIGMOID / decision.unit
    return Expectations(files, probabilities, rounding, decided)


def _chosen(row: Row, names: Sequence[str]) -> list[bool]:
    """A class's name or index, or the labels that are on, with `|` between them."""
    cell = row.cells[_DECISION].casefold()
    chosen = {cell} if cell in names else {part.strip() for part in cell.split("|")} - {""}
    known = names if chosen <= set(names) else [str(index) for index in range(len(names))]
    for stranger in chosen - set(known):
        raise InputError(f"{row.where}: {unknown_name('decision', stranger, names)}")
    return [name in chosen for name in known]


def _number(row: Row, column: str, is_score: bool) -> Decimal:
    text = row.cells[column].replace(",", ".")
    with contextlib.suppress(InvalidOperation):
        value = Decimal(text.removesuffix("%")).scaleb(-2 * text.endswith("%"))
        if value.is_finite() if is_score else 0 <= value <= 1:
            return value
    kind = "number" if is_score else "probability"
    raise InputError(f"{row.where}: {row.cells[column]!r} under {column} is not a {kind}")
