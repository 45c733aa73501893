"""Ask the classifier about pictures, and read what it says."""

import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cfx_runtime.array_maths import Floats
from cfx_runtime.bundle.declarations import OOD_SCORE
from cfx_runtime.bundle.manifest import Manifest, Method
from cfx_runtime.drivers.interface import Driver, Tensors
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.targets import RUNNER_UP
from cfx_runtime.patches.attribution import Attribution

PREDICTION = ("probabilities", "logits", "scores", OOD_SCORE)
ATTRIBUTIONS = ("fine", "coarse")
FEATURES = ("fine_features", "deeper_features")

# Orders labels whose probabilities have rounded to the same 0 or 1.
_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class Prediction:
    """Of one picture, for each outcome: a class, or a label and then its absence.

    An outcome holds where its lead is above 0. `ood_score` is above 1 for an unfamiliar picture.
    None of the `unused` labels is chosen unasked.
    """

    probabilities: Floats
    log_odds: Floats
    leads: Floats
    ood_score: float
    multi_label: bool
    unused: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, outputs: Tensors, multi_label: bool, unused: tuple[int, ...] = (), row: int = 0
    ) -> "Prediction":
        probabilities, logits, scores, (ood_score,) = (outputs[name][row] for name in PREDICTION)
        if multi_label:
            sides = ([probabilities, 1 - probabilities], [logits, -logits], [scores, -scores])
            probabilities, log_odds, leads = map(np.concatenate, sides)
        else:
            with np.errstate(invalid="ignore"):  # A model's NaN is reported with the result.
                log_odds = logits - _of_the_others(np.logaddexp, logits)
            leads = scores - _of_the_others(np.maximum, scores)
        return cls(probabilities, log_odds, leads, float(ood_score), multi_label, unused)

    @property
    def own(self) -> int:
        """Its class or, of labels, the one that is furthest on."""
        return self._least(-self.leads)

    def source_and_target(self, asked: int) -> tuple[int, int]:
        """A label that is asked for is turned over, and an absence is turned off."""
        if not self.multi_label:
            others = np.where(np.arange(len(self.leads)) == self.own, -np.inf, self.leads)
            return self.own, int(others.argmax()) if asked == RUNNER_UP else asked
        labels = len(self.leads) // 2
        thresholds = (1 + np.tanh((self.log_odds - self.leads) / 2)) / 2
        gaps = abs(self.probabilities - thresholds) + abs(self.leads) * _TIE_BREAK
        label = self._least(gaps) if asked == RUNNER_UP else asked % labels
        is_on = bool(self.leads[label] > 0)
        return label + labels * (not is_on), label + labels * (is_on or asked >= labels)

    def _least(self, values: Floats) -> int:
        """The class or label that has the least of these values, which are for each outcome."""
        candidates = values[: len(values) // (1 + self.multi_label)].copy()
        candidates[[*self.unused]] = np.inf
        return int(candidates.argmin())


class Query(NamedTuple):
    """A picture to classify. With an `outcome`, the attribution for that is wanted too."""

    picture: Pixels
    outcome: int | None = None


class Reply(NamedTuple):
    prediction: Prediction
    attribution: Attribution | None = None


class Classifier:
    """The graphs of the method `patch`."""

    def __init__(self, manifest: Manifest, method: Method, driver: Driver) -> None:
        self._manifest, self._method, self._driver = manifest, method, driver
        self.has_gradient = method.has_gradient

    def predict(self, picture: Pixels) -> Prediction:
        return self.reply([Query(picture)])[0].prediction

    def attribute(
        self, picture: Pixels, outcome: int, with_features: bool = False
    ) -> tuple[Prediction, Attribution]:
        if self.has_gradient:
            prediction, attribution = self.reply([Query(picture, outcome)], with_features)[0]
            assert attribution
            return prediction, attribution
        whole = self.predict(picture)
        queries = by_occlusion(picture, whole, outcome)
        try:
            query = next(queries)
            while True:
                query = queries.send(self.reply([query])[0])
        except StopIteration as end:
            return whole, end.value

    def reply(self, queries: Sequence[Query], with_features: bool = False) -> list[Reply]:
        """In one call. Either all of the queries have an outcome, or none has."""
        manifest, started = self._manifest, time.monotonic()
        inputs: Tensors = {"pixels": np.array([query.picture for query in queries])}
        graph, maps = self._method.finish, list[str]()
        outcomes = [query.outcome for query in queries if query.outcome is not None]
        if outcomes:
            graph, maps = self._method.prepare, [*ATTRIBUTIONS]
            maps += FEATURES if with_features and self._method.patterns else ()
            classes = len(manifest.classes)
            inputs["goal"] = goals = np.zeros((len(queries), classes), np.float32)
            for row, outcome in enumerate(outcomes):
                goals[row, outcome % classes] = 1 if outcome < classes else -1
        outputs = self._driver.forward_all([graph], inputs, (*PREDICTION, *maps))
        replies = []
        for row in range(len(queries)):
            reply = Reply(Prediction.of(outputs, manifest.multi_label, manifest.unused_labels, row))
            if maps:
                fine, coarse, *features = (outputs[name][row] for name in maps)
                reply = reply._replace(attribution=Attribution(fine, coarse, tuple(features)))
            replies.append(reply)
        self._driver.pace.record(graph, len(queries), started)
        return replies

    def expected_seconds(self, attributing: bool, rows: int = 1) -> float:
        """What a call of `reply` will take."""
        graph = self._method.prepare if attributing else self._method.finish
        return self._driver.pace.expected(graph, rows)


def by_occlusion(
    picture: Pixels, whole: Prediction, outcome: int, parts_a_side: int = 6
) -> Generator[Query, Reply, Attribution]:
    """For a model without a gradient: what is lost when each part in turn becomes flat."""
    rows, columns = (
        np.array_split(np.arange(side), min(side, parts_a_side)) for side in picture.shape[:2]
    )
    losses = np.zeros((len(rows), len(columns)), np.float32)
    for row, column in np.ndindex(*losses.shape):
        hidden, part = picture.copy(), np.ix_(rows[row], columns[column])
        hidden[part] = np.median(picture[part], (0, 1))
        reply = yield Query(hidden)
        losses[row, column] = whole.log_odds[outcome] - reply.prediction.log_odds[outcome]
    return Attribution(losses, losses)


def _of_the_others(combine: np.ufunc, values: Floats) -> Floats:
    """For each value, all the others combined."""
    ends = np.array([-np.inf], np.float32)
    before, after = (combine.accumulate(np.r_[ends, x[:-1]]) for x in (values, values[::-1]))
    return np.asarray(combine(before, after[::-1]))
