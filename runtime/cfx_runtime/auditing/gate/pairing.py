"""Test whether errors of some kind are commoner in one audit than in its baseline.

A file that both have is compared with itself. Any other is compared with the baseline's files of
its own stratum, so that another mix of classes is no rise.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.auditing.gate.baseline import Baseline, Labels, Scope, Wrong
from cfx_runtime.statistics import Tables, sign_test

# A set of labels with this many images is a stratum of its own.
_COMMON_SET = 10
# A label's share has shifted if it moved by this many standard errors.
_SHIFTED = 1.5


class Rise(NamedTuple):
    """One test. `before` and `now` are the shares that are right, of the `images` compared."""

    p_value: float
    least_p_value: float
    before: float
    now: float
    images: int
    paired: bool


class Pairing(Protocol):
    """`paired` and `unmatched` count the audit's files: in both, and with nothing to compare."""

    paired: int
    unmatched: int

    def rises(self, scope: Scope, before: Sequence[Wrong], now: Sequence[Wrong]) -> Iterator[Rise]:
        """The tests of those errors, among the images of `scope`."""
        ...


def pairing(before: Baseline, now: Baseline) -> Pairing:
    if before.files is None or now.files is None:
        return ByCounts(before, now)
    return ByFiles(before.files, now.files, now.multi_label)


class ByFiles:
    """Two files are the same if their names and their labels are."""

    def __init__(
        self,
        before: Mapping[Labels, frozenset[str]],
        now: Mapping[Labels, frozenset[str]],
        multi_label: bool,
    ) -> None:
        self._shared = {key: now[key] & before[key] for key in now.keys() & before.keys()}
        self._before = Counter({key: len(files) for key, files in before.items()})
        self._new = Counter({key: len(files) for key, files in now.items()})
        self._new -= Counter({key: len(files) for key, files in self._shared.items()})
        self._sets = [*(self._before + self._new)]
        self._with: defaultdict[str, list[Labels]] = defaultdict(list)
        for labels in self._sets:
            for label in labels:
                self._with[label].append(labels)
        self._stratum = (
            _strata(self._before, self._new) if multi_label else {x: x for x in self._sets}
        )
        self.paired, known = sum(map(len, self._shared.values())), {*map(self._stratum.get, before)}
        self.unmatched = sum(n for key, n in self._new.items() if self._stratum[key] not in known)

    def rises(self, scope: Scope, before: Sequence[Wrong], now: Sequence[Wrong]) -> Iterator[Rise]:
        sets = self._sets_of(scope)
        was, are = ({(x.labels, x.file) for x in errors} for errors in (before, now))
        shared = {x for x in was | are if x[1] in self._shared.get(x[0], ())}
        if images := sum(len(self._shared.get(key, ())) for key in sets):
            yield _paired(images, was & shared, are & shared)
        if self._new:
            yield from _unpaired(
                images_before=self._by_stratum((x, self._before[x]) for x in sets),
                images_now=self._by_stratum((x, self._new[x]) for x in sets),
                errors_before=self._by_stratum((labels, 1) for labels, _ in was),
                errors_now=self._by_stratum((labels, 1) for labels, _ in are - shared),
            )

    def _sets_of(self, scope: Scope) -> list[Labels]:
        if scope is None:
            return self._sets
        absent = scope.removeprefix("no ")
        return self._with.get(scope) or [labels for labels in self._sets if absent not in labels]

    def _by_stratum(self, counts: Iterable[tuple[Labels, int]]) -> Counter[Hashable]:
        totals = Counter[Hashable]()
        for labels, count in counts:
            totals[self._stratum[labels]] += count
        return totals


class ByCounts:
    """Without the baseline's files, a class is paired only if its whole list is the same."""

    def __init__(self, before: Baseline, now: Baseline) -> None:
        self._audits, self._multi_label = (before, now), now.multi_label
        self.paired = now.scores[None].images if now.scores and self._is_same(None) else 0
        self.unmatched = 0

    def rises(self, scope: Scope, before: Sequence[Wrong], now: Sequence[Wrong]) -> Iterator[Rise]:
        if self._is_same(scope):
            images = self._audits[1].scores[scope].images
            yield _paired(images, {x.file for x in before}, {x.file for x in now})
            return
        by_class = scope is None and not self._multi_label

        def images_in(audit: Baseline) -> Counter[Hashable]:
            strata = [x for x in audit.scores if x is not None] if by_class else [scope]
            return Counter({stratum: audit.scores[stratum].images for stratum in strata})

        def files_among(errors: Sequence[Wrong]) -> Counter[Hashable]:
            files = {(x.label if by_class else scope, x.file) for x in errors}
            return Counter(stratum for stratum, _ in files)

        old, new = self._audits
        yield from _unpaired(images_in(old), images_in(new), files_among(before), files_among(now))

    def _is_same(self, scope: Scope) -> bool:
        before, now = self._audits
        return before.scores[scope].digest == now.scores[scope].digest


def _paired(images: int, before: Set[Hashable], now: Set[Hashable]) -> Rise:
    """McNemar's test, in which only the files that changed count."""
    p_values = sign_test(len(now - before), len(before - now))
    return Rise(*p_values, 1 - len(before) / images, 1 - len(now) / images, images, True)


def _unpaired(
    images_before: Counter[Hashable],
    images_now: Counter[Hashable],
    errors_before: Counter[Hashable],
    errors_now: Counter[Hashable],
) -> Iterator[Rise]:
    """Fisher's test within the strata that both audits have."""
    strata = [*(images_before & images_now)]
    if not strata:
        return

    def column(counts: Counter[Hashable]) -> NDArray[np.int64]:
        return np.array([[counts[stratum]] for stratum in strata])

    old, old_errors = column(images_before), column(errors_before)
    new, new_errors = column(images_now), column(errors_now)
    tables = Tables(old + new, old_errors + new_errors, new, new_errors)
    # Mantel and Haenszel's weights give both sides one mix of classes.
    weights = old * new / (old + new)
    accuracy_before = 1 - float(np.average(old_errors / old, weights=weights))
    accuracy_now = 1 - float(np.average(new_errors / new, weights=weights))
    least = float(tables.least_p_values()[0])
    yield Rise(tables.p_value(0), least, accuracy_before, accuracy_now, int(new.sum()), False)


def _strata(before: Counter[Labels], new: Counter[Labels]) -> dict[Labels, Hashable]:
    """With many labels, most sets have one image, and a stratum for each would compare nothing.

    So rare sets are told apart only by the labels whose share shifted. The others cannot bias.
    """
    on, totals = (Counter[str](), Counter[str]()), (before.total(), new.total())
    for counts, sets in zip(on, (before, new), strict=True):
        for labels, images in sets.items():
            counts.update(dict.fromkeys(labels, images))

    def has_shifted(label: str) -> bool:
        share = (on[0][label] + on[1][label]) / sum(totals)
        error = math.sqrt(share * (1 - share) * (1 / totals[0] + 1 / totals[1]))
        return abs(on[0][label] / totals[0] - on[1][label] / totals[1]) > _SHIFTED * error

    shifted = {label for label in on[0] + on[1] if new and has_shifted(label)}
    return {
        labels: (labels,) if images >= _COMMON_SET else labels & shifted
        for labels, images in (before + new).items()
    }
