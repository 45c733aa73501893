"""Find the concepts that pull images to a wrong class.

Images are compared only with others of the same true class, so a concept that merely belongs to a
hard class is no finding.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.auditing.evidence import Chosen, Evidence
from cfx_runtime.auditing.statistics import Tables, rate, tests_that_count
from cfx_runtime.auditing.tally import Row, Tally

# The chance of any finding where there is nothing to find. Half of it is spent on the few concepts
# that a class's training images commonly show, since a shortcut is among those.
_FALSE_ALARMS = 0.02
_COMMON_IN_TRAINING = 0.4
_FEWEST_ERRORS = 3
# Then at least half of a finding's errors are beyond what the images without the concept have.
_LEAST_RISK_RATIO = 2
# Spares the exact test those that are far from passing.
_LEAST_Z = 2
_NAMES = 3


@dataclass(frozen=True)
class Pull:
    """`among` are the images that were compared: those without the concepts in `besides`."""

    outcome: int
    mark: int
    other_names: list[int]
    p_value: float
    among: Chosen
    besides: list[int]


def find(tally: Tally, shares: NDArray[np.float32]) -> tuple[list[Row], int]:
    """The findings, those with the most errors first, and the number of pairs that were tried."""
    evidence = Evidence(tally)
    outcomes = [x for x, errors in sorted(tally.pulled.items()) if len(errors) >= _FEWEST_ERRORS]
    families, least = {}, ([np.empty(0)], [np.empty(0)])
    for outcome in outcomes:
        common = shares[outcome] >= _COMMON_IN_TRAINING
        # Mere traces are tried only of the common concepts.
        families[outcome] = np.r_[common, common], np.r_[~common, np.zeros_like(common)]
        p_values = evidence.tables(outcome, evidence.could_be_pulled(outcome)).least_p_values()
        for listed, family in zip(least, families[outcome], strict=True):
            listed.append(p_values[family])
    factors = [2 * tests_that_count(np.concatenate(x), _FALSE_ALARMS / 2) for x in least]
    findings = [
        _finding(pull, tally, evidence, shares)
        for outcome in outcomes
        for pull in _pulls(evidence, outcome, np.select(families[outcome], factors, 0))
    ]
    findings.sort(key=lambda finding: (-finding["count"], finding["p_value"]))
    return findings, len(outcomes) * evidence.width


def _pulls(evidence: Evidence, outcome: int, factors: NDArray[np.int64]) -> Iterator[Pull]:
    """After each, the search goes on among the images without it, so no error is counted twice."""
    among, besides, width = evidence.could_be_pulled(outcome), list[int](), evidence.width
    while passing := _passing(tables := evidence.tables(outcome, among), factors):
        wrong = among & evidence.pulled(outcome)
        marks = sorted(passing, key=passing.__getitem__)
        # One cue has many names, with much the same support, so the errors choose among them.
        rivals = [mark for mark in marks if passing[mark] <= passing[marks[0]] ** 0.5]
        lead = max(rivals, key=lambda x: evidence.prominence(x % width, outcome, wrong))
        shared = evidence.counts(wrong & (evidence.strength(lead) > 0))
        aliases = [x % width for x in marks if 2 * shared[x] > tables.both[:, x].sum()]
        others = [x for x in dict.fromkeys(aliases) if x != lead % width][: _NAMES - 1]
        yield Pull(outcome, lead, others, passing[lead], among, besides)
        among = among & (evidence.strength(width + lead % width) == 0)
        besides = [*besides, lead % width]


def _passing(tables: Tables, factors: NDArray[np.int64]) -> dict[int, float]:
    """The corrected p-values. A factor of 0 stands for a mark that is not tried."""
    likely = (factors > 0) & (tables.both.sum(0) >= _FEWEST_ERRORS) & (tables.z_scores() > _LEAST_Z)
    marks = np.flatnonzero(likely & tables.raise_errors_by(_LEAST_RISK_RATIO)).tolist()
    p_values = {mark: tables.p_value(mark) * int(factors[mark]) for mark in marks}
    return {mark: p_value for mark, p_value in p_values.items() if p_value <= _FALSE_ALARMS}


def _finding(pull: Pull, tally: Tally, evidence: Evidence, shares: NDArray[np.float32]) -> Row:
    names, (is_trace, concept) = tally.method.concepts, divmod(pull.mark, evidence.width)
    strength, pulled = evidence.strength(pull.mark), evidence.pulled(pull.outcome)
    shown = pull.among & (strength > 0)
    without = pull.among & ~shown & np.isin(evidence.group, evidence.group[shown])
    rows = tally.pulled[pull.outcome]
    images: list[int] = np.flatnonzero(shown & pulled).tolist()
    images.sort(key=lambda image: (-strength[image], rows[image]["file"]))
    # A label is set against its own absence, and a class against all the others.
    others = [x for x in range(len(shares)) if x != pull.outcome]
    if tally.manifest.multi_label:
        others = [(pull.outcome + len(tally.manifest.classes)) % len(shares)]
    return {
        "concept": names[concept],
        "predicted": tally.names[pull.outcome],
        "count": len(images),
        "files": [rows[image]["file"] for image in images],
        "other_names": [names[other] for other in pull.other_names],
        "counts_traces": bool(is_trace),
        "labels": dict(Counter(rows[image]["label"] for image in images).most_common()),
        "lacking": _lacking([rows[image] for image in images]),
        "with_concept": rate(len(images), int(shown.sum())),
        "without_concept": rate(int((without & pulled).sum()), int(without.sum())),
        "leaves_out": [names[other] for other in pull.besides],
        "p_value": pull.p_value,
        "training_share": round(float(shares[pull.outcome, concept]), 4),
        "training_share_elsewhere": round(float(shares[others, concept].mean()), 4),
    }


def _lacking(errors: list[Row]) -> str | None:
    """A concept that most answers ask for more of. Its absence may be the real cause."""
    wanted = Counter(
        name
        for row in errors
        for name, weight in row["concepts"]
        if weight > 0 and name not in row["ungrounded"]
    )
    return next((name for name, count in wanted.most_common(1) if 2 * count > len(errors)), None)
