"""Find the concepts that go with a wrongly given class.

Images are compared only with others of the same true class, or set of labels, so a concept that
merely belongs to a hard class is no finding.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.findings.finding import finding_of
from cfx_runtime.auditing.findings.indicators import Chosen, Indicators
from cfx_runtime.auditing.schema import (
    Finding,
    Mistake,
)
from cfx_runtime.auditing.wording import finding_words
from cfx_runtime.statistics import Counts, Tables, rate, tarones_k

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
class Association:
    """`among` are the images that were compared: those without the concepts in `besides`."""

    outcome: int
    indicator: int
    other_names: list[int]
    p_value: float
    among: Chosen
    besides: list[int]


def find(tally: Tally, prevalence: NDArray[np.float32]) -> tuple[list[Finding], int]:
    """The findings, those with the most errors first, and the number of pairs that were tried."""
    indicators = Indicators(tally)
    outcomes = [x for x, errors in sorted(tally.errors_as.items()) if len(errors) >= _FEWEST_ERRORS]
    families, least = {}, ([np.empty(0)], [np.empty(0)])
    for outcome in outcomes:
        common = prevalence[outcome] >= _COMMON_IN_TRAINING
        # Mere traces are tried only of the common concepts.
        families[outcome] = np.r_[common, common], np.r_[~common, np.zeros_like(common)]
        p_values = indicators.tables(outcome, indicators.at_risk(outcome)).least_p_values()
        for listed, family in zip(least, families[outcome], strict=True):
            listed.append(p_values[family])
    factors = [2 * tarones_k(np.concatenate(x), _FALSE_ALARMS / 2) for x in least]
    findings = [
        _finding(each, tally, indicators, prevalence)
        for outcome in outcomes
        for each in _associations(indicators, outcome, np.select(families[outcome], factors, 0))
    ]
    findings.sort(key=lambda finding: (-finding["count"], finding["p_value"]))
    return findings, len(outcomes) * indicators.width


def errors_not_compared(tally: Tally) -> int:
    """Those of a multi-label model whose image is the only one with its set of labels."""
    groups = np.asarray(tally.truth_of)
    is_alone = (np.bincount(groups)[groups] == 1) & tally.manifest.multi_label
    return sum(int(is_alone[[*rows]].sum()) for rows in tally.errors_as.values())


def _associations(indicators: Indicators, outcome: int, factors: Counts) -> Iterator[Association]:
    """After each, the search goes on among the images without it, so no error is counted twice."""
    among, besides, width = indicators.at_risk(outcome), list[int](), indicators.width
    while passing := _passing(indicators.tables(outcome, among), factors):
        wrong = among & indicators.errors_as(outcome)
        ranked = sorted(passing, key=passing.__getitem__)
        # One cue has many names, with much the same support, so the errors choose among them.
        rivals = [x for x in ranked if passing[x] <= passing[ranked[0]] ** 0.5]
        lead = max(rivals, key=lambda x: indicators.prominence(x % width, outcome, wrong))
        shared = indicators.counts(wrong & (indicators.strength(lead) > 0))
        errors = indicators.counts(wrong)
        aliases = [x % width for x in ranked if 2 * shared[x] > errors[x]]
        others = [x for x in dict.fromkeys(aliases) if x != lead % width][: _NAMES - 1]
        yield Association(outcome, lead, others, passing[lead], among, besides)
        among = among & (indicators.strength(width + lead % width) == 0)
        besides = [*besides, lead % width]


def _passing(tables: Tables, factors: Counts) -> dict[int, float]:
    """The corrected p-values. A factor of 0 stands for an indicator that is not tried."""
    likely = (factors > 0) & (tables.both.sum(0) >= _FEWEST_ERRORS) & (tables.z_scores() > _LEAST_Z)
    tried = np.flatnonzero(likely & tables.raise_errors_by(_LEAST_RISK_RATIO)).tolist()
    p_values = {x: tables.p_value(x) * int(factors[x]) for x in tried}
    return {x: p_value for x, p_value in p_values.items() if p_value <= _FALSE_ALARMS}


def _finding(
    association: Association, tally: Tally, indicators: Indicators, prevalence: NDArray[np.float32]
) -> Finding:
    names, outcome = tally.method.concepts, association.outcome
    is_trace, concept = divmod(association.indicator, indicators.width)
    strength, wrong = indicators.strength(association.indicator), indicators.errors_as(outcome)
    shown = association.among & (strength > 0)
    without = association.among & ~shown & np.isin(indicators.group, indicators.group[shown])
    rows = tally.errors_as[outcome]
    images: list[int] = np.flatnonzero(shown & wrong).tolist()
    images.sort(key=lambda image: (-strength[image], rows[image]["file"]))
    # A label is set against its own absence, and a class against all the others.
    others = [x for x in range(len(prevalence)) if x != outcome]
    if tally.manifest.multi_label:
        others = [(outcome + len(tally.manifest.classes)) % len(prevalence)]
    finding = finding_of(
        "concept",
        names[concept],
        outcome,
        images,
        tally,
        p_value=association.p_value,
        training_share=float(prevalence[outcome, concept]),
    )
    finding |= {
        "association_only": True,
        "other_names": [names[other] for other in association.other_names],
        "counts_traces": bool(is_trace),
        "lacking": _lacking([rows[image] for image in images]),
        "with_concept": rate(len(images), int(shown.sum())),
        "without_concept": rate(int((without & wrong).sum()), int(without.sum())),
        "leaves_out": [names[other] for other in association.besides],
        "training_share_elsewhere": round(float(prevalence[others, concept].mean()), 4),
    }
    finding["sentence"], finding["advice"] = finding_words(finding)
    return finding


def _lacking(errors: list[Mistake]) -> str | None:
    """A concept that most answers ask for more of. Its absence may be the real cause."""
    wanted = Counter(
        name
        for row in errors
        for name, weight in row["concepts"]
        if weight > 0 and name not in row["ungrounded"]
    )
    return next((name for name, count in wanted.most_common(1) if 2 * count > len(errors)), None)
