"""`--expect`: compare a bundle with the probabilities that production gave."""

import contextlib
import difflib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.bundle.manifest import Manifest
from cfx_runtime.datasets.csv_files import Row, read_table
from cfx_runtime.datasets.listings import listed_file
from cfx_runtime.errors import Error, InputError, MissingFileError, unknown_name
from cfx_runtime.explainer import Explainer, engine_of

# A logit may be off by about this much, and any probability by the floor.
_LOGIT_TOLERANCE = 0.04
_FLOOR = 5e-4
_FEWEST_DECIMALS = 2
_STEEPEST_SIGMOID = 0.25
_DECISION, _SCORE = "decision", "score"
_FORMULA = re.compile(r"sigmoid\(\(score - (\S+)\) / (\S+)\)")


class MismatchError(Error, RuntimeError):
    """A model does not give the answers that production gave."""


@dataclass(frozen=True)
class Rule:
    """How probabilities become a decision. `threshold` is `None` where only the graphs hold it.

    A model that gives a raw score has a `formula` for its probability.
    """

    multi_label: bool = False
    threshold: float | tuple[float, ...] | None = 0.5
    formula: str | None = None

    @classmethod
    def of(cls, manifest: Manifest) -> "Rule":
        if manifest.multi_label:
            return cls(True, manifest.thresholds)
        may_have_its_own = len(manifest.classes) == 2 and not manifest.score_formula
        return cls(False, None if may_have_its_own else 0.5, manifest.score_formula)

    @property
    def score_scale(self) -> tuple[float, float]:
        """The score at the boundary, and the step in it that is a logit of 1."""
        numbers = _FORMULA.fullmatch(self.formula or "")
        if numbers is None:
            raise InputError(f"the formula {self.formula!r} is damaged")
        return float(numbers[1]), float(numbers[2])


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

    def check(
        self,
        actual: np.ndarray,
        classes: Sequence[str],
        rule: Rule,
        said: NDArray[np.bool_] | None = None,
    ) -> None:
        """`actual` has the probabilities of `files`, and `said` their decisions if known."""
        expected = self.probabilities
        allowed = _FLOOR + self.rounding + _LOGIT_TOLERANCE * expected * (1 - expected)
        excess = np.abs(np.nan_to_num(actual, nan=np.inf) - expected) - allowed
        if wrong := int((excess > 0).any(axis=1).sum()):
            row, column = divmod(int(np.nanargmax(excess)), excess.shape[1])
            meaning = f", as {rule.formula}" if rule.formula else ""
            raise MismatchError(
                f"{wrong} of {len(actual)} files differ from production: for {self.files[row]}, "
                f"{classes[column]!r} has {actual[row, column]:.4f}, not "
                f"{expected[row, column]:.4f}{meaning}; check the weights, output, resize, "
                "resizer, mean, std, channel order, colour_profiles, exif and transparency"
            )
        ours = _leads(actual, rule) > 0 if said is None else said
        # Only where the table's rounding leaves no doubt does a probability imply a decision.
        leads = _leads(expected, rule)
        implied = np.where(np.abs(leads) > 2 * self.rounding, leads > 0, math.nan)
        decided, remedy = self.decided.copy(), "set threshold to production's, and train again"
        if not rule.multi_label:  # An empty cell names no class, so it says nothing.
            decided[~decided.any(1)] = math.nan
        if not rule.multi_label and expected.shape[1] > 2:
            implied[(implied == 1) & np.isnan(expected).any(1, keepdims=True)] = math.nan
            remedy = "of three or more classes cfx takes the likeliest, and has no other rule"
        for theirs, advice in (
            (decided, remedy),
            (implied, "the file is near the boundary, so match production's resizer and precision"),
        ):
            differing = np.argwhere(theirs == ~ours)
            if len(differing):
                row, column = differing[0]
                raise MismatchError(
                    f"the decision differs from production's: at {actual[row, column]:.4f}, the "
                    f"bundle {'says' if ours[row, column] else 'does not say'} "
                    f"{classes[column]!r} for {self.files[row]}; {advice}"
                )


def check_bundle(explainer: Explainer, path: Path) -> Expectations:
    """Hold a bundle that is already written against the table at `path`."""
    rule, classes = Rule.of(engine_of(explainer).bundle.manifest), explainer.classes
    expected, said = read_expectations(path, classes, rule), None
    actual = explainer.predict(expected.files)
    if rule.threshold is None and np.isfinite(actual).all():
        sources = [explainer.explain(file, max_steps=0).source_index for file in expected.files]
        said = np.array(sources)[:, None] == np.arange(len(classes))
    expected.check(actual, classes, rule, said)
    return expected


def _leads(probabilities: np.ndarray, rule: Rule) -> np.ndarray:
    """How far each probability is above its threshold, or above its best rival."""
    threshold = math.nan if rule.threshold is None else rule.threshold
    if rule.multi_label:
        return np.asarray(probabilities - threshold)
    if probabilities.shape[1] == 2:
        first, second = probabilities.T
        lead = np.where(np.isnan(second), 1 - first, second) - np.array(threshold)
        return np.stack([-lead, lead], 1)
    runner_up, best = np.split(np.sort(np.nan_to_num(probabilities), 1)[:, -2:], 2, 1)
    leads: np.ndarray = probabilities - np.where(probabilities == best, runner_up, best)
    return leads


def read_expectations(path: Path, classes: Sequence[str], rule: Rule) -> Expectations:
    """A CSV with a `file` column, a column for any of the classes, and perhaps a `decision`.

    A raw score stands under `score`.
    """
    is_score = rule.formula is not None
    rows = read_table(path, ("file", _SCORE) if is_score else ("file",))
    names = [name.casefold() for name in classes]
    columns = [name for name in (rows[0].cells if rows else ()) if names.count(name) == 1]
    if is_score and rows:
        columns = [_SCORE]
    if not columns:
        example = _SCORE if is_score else f"class names, such as file,{classes[0]}"
        raise InputError(f"{path} needs rows under a header of file and {example}")
    spare = set(names) - set(columns)
    for unknown in sorted(rows[0].cells.keys() - {*names, "file", "label", _DECISION}):
        close = difflib.get_close_matches(unknown, spare, 1)
        if close:
            raise InputError(f"{path}: {unknown!r} is no class; did you mean {close[0]!r}?")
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
        boundary, unit = rule.score_scale
        probabilities = (1 + np.tanh((probabilities - boundary) / unit / 2)) / 2  # The sigmoid.
        rounding *= _STEEPEST_SIGMOID / unit
    return Expectations(files, probabilities, rounding, decided)


def _chosen(row: Row, names: Sequence[str]) -> list[bool]:
    """A class's name or index, or the labels that are on, with `|` between them."""
    cell = row.cells[_DECISION].casefold()
    chosen = {cell} if cell in names else {part.strip() for part in cell.split("|")} - {""}
    known = names if chosen <= set(names) else [str(index) for index in range(len(names))]
    unknown = chosen - set(known)
    if unknown:
        raise InputError(f"{row.where}: {unknown_name('decision', min(unknown), names)}")
    return [name in chosen for name in known]


def _number(row: Row, column: str, is_score: bool) -> Decimal:
    text = row.cells[column].replace(",", ".")
    with contextlib.suppress(InvalidOperation):
        value = Decimal(text.removesuffix("%")).scaleb(-2 * text.endswith("%"))
        if value.is_finite() if is_score else 0 <= value <= 1:
            return value
    kind = "number" if is_score else "probability"
    raise InputError(f"{row.where}: {row.cells[column]!r} under {column} is not a {kind}")
