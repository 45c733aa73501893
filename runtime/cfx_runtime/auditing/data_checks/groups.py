"""`--group-by`: the accuracy for each value of a table's column, such as a site or a camera."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cfx_runtime.auditing.collecting.cases import Cases
from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.schema import GroupGap, GroupScore, Score, valid_unicode
from cfx_runtime.datasets.labels import folded
from cfx_runtime.datasets.listings import some_of
from cfx_runtime.errors import InputError
from cfx_runtime.statistics import Tables, rate, tarones_k

# The chance that any gap is listed, where no column has a bearing on errors.
_FALSE_ALARMS = 0.02


class _Counts(NamedTuple):
    """For each value of a column."""

    images: Counter[str]
    wrong: Counter[str]

    def score(self, value: str) -> Score:
        return _score(self.images[value], self.wrong[value])

    def score_without(self, value: str) -> Score:
        return _score(*(each.total() - each[value] for each in self))


def columns_named(names: Sequence[str], cases: Cases) -> list[str]:
    """As the table spells them. Before the pass, so that a wrong name costs nothing."""
    if not names:
        return []
    known = [*dict.fromkeys(x for cells in cases.cells.values() for x in cells if x)]
    if not known:
        raise InputError(
            f"--group-by needs a table with the column {names[0]!r}, and no table lists these "
            "images; give one as DATA or with --labels, or to cfx ray if this is its output"
        )
    columns = []
    for name in names:
        found = [name] if name in known else [x for x in known if folded(x) == folded(name)]
        if not found:
            raise InputError(f"--group-by: the table has no column {name!r}, only {some_of(known)}")
        columns.append(found[0])
    return [*dict.fromkeys(columns)]


class Groups:
    def __init__(self, columns: Sequence[str], cases: Cases, tally: Tally) -> None:
        self._tally = tally
        self._values = {
            column: [valid_unicode(cases.cells.get(x, {}).get(column, "")) for x in tally.files]
            for column in columns
        }

    def described(self) -> dict[str, dict[str, GroupScore]]:
        """Every image counts, as in the accuracy."""
        wrong = self._tally.wrong_images()
        groups = {}
        for column, values in self._values.items():
            whole = _Counts(Counter(values), Counter(values[image] for image in wrong))
            classes = self._by_class(values, set())
            groups[column] = {
                value: GroupScore(
                    **whole.score(value),
                    classes={x: y.score(value) for x, y in classes.items() if y.images[value]},
                )
                for value in sorted(whole.images)
            }
        return groups

    def gaps(self) -> list[GroupGap]:
        """Within a class, since sites differ in their mix of classes. Duplicates count once."""
        tables = {
            (column, label): _tables(counts)
            for column, values in self._values.items()
            for label, counts in self._by_class(values, self._tally.repeats).items()
        }
        least = [x for _, each in tables.values() for x in each.least_p_values()]
        tests = tarones_k(least, _FALSE_ALARMS)
        every = {x: self._by_class(values, set()) for x, values in self._values.items()}
        gaps = [
            _gap(column, value, label, every[column][label], p_value)
            for (column, label), (values, each) in tables.items()
            for value, p_value in _passing(values, each, tests)
        ]
        return sorted(gaps, key=lambda gap: gap["p_value"])

    def _by_class(self, values: Sequence[str], left_out: set[int]) -> Mapping[str, _Counts]:
        tally = self._tally
        counts = defaultdict[str, _Counts](lambda: _Counts(Counter(), Counter()))
        names_of = [
            [name for outcome, name in enumerate(tally.names) if tally.has(truth, outcome)]
            for truth in tally.truths
        ]
        for image, value in enumerate(values):
            if image not in left_out:
                for name in names_of[tally.truth_of[image]]:
                    counts[name].images[value] += 1
        for errors in tally.errors_as.values():
            for image in errors.keys() - left_out:
                counts[errors[image]["label"]].wrong[values[image]] += 1
        return {name: counts[name] for name in tally.names if name in counts}


def _tables(counts: _Counts) -> tuple[list[str], Tables]:
    values = sorted(counts.images)
    totals = (np.array([[each.total()]]) for each in counts)
    of_values = (np.array([[each[value] for value in values]]) for each in counts)
    return values, Tables(*totals, *of_values)


def _passing(values: Sequence[str], tables: Tables, tests: int) -> Iterator[tuple[str, float]]:
    for n in np.flatnonzero(tables.least_p_values() * tests <= _FALSE_ALARMS).tolist():
        p_value = tables.p_value(n) * tests
        if p_value <= _FALSE_ALARMS:
            yield values[n], p_value


def _gap(column: str, value: str, label: str, counts: _Counts, p_value: float) -> GroupGap:
    here, elsewhere = counts.score(value), counts.score_without(value)
    where = f'is "{value}"' if value else "is empty"
    return GroupGap(
        column=column,
        value=value,
        label=label,
        here=here,
        elsewhere=elsewhere,
        p_value=p_value,
        sentence=(
            f"Where {column} {where}, the model gets {here['correct']:,} of {here['images']:,} "
            f"images of {label} right, against {elsewhere['correct']:,} of "
            f"{elsewhere['images']:,} elsewhere"
        ),
    )


def _score(images: int, wrong: int) -> Score:
    right = rate(images - wrong, images)
    return Score(
        images=images, correct=right["count"], accuracy=right["rate"], interval=right["interval"]
    )
