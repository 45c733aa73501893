"""All that an audit may ask of a bundle."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.adjustments import controls
from cfx_runtime.adjustments.class_measures import MEASURES_FILE, ClassMeasures
from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.declarations import MASK, PATCH, SEEN, SOURCE_PROBABILITY
from cfx_runtime.bundle.manifest import Manifest
from cfx_runtime.errors import Error
from cfx_runtime.explainer import Explainer, engine_of
from cfx_runtime.image_descriptors import DescriptorReader
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.views import Box
from cfx_runtime.patches import windows
from cfx_runtime.patches.bank import names_in_format_3
from cfx_runtime.patches.patcher import Patcher
from cfx_runtime.patches.patterns import Crop
from cfx_runtime.search.results import without_a_class
from cfx_runtime.similarity.index import INDEX_FILE, TrainingIndex, digests_in

_ROWS_PER_CALL = 64
# A model that gives probabilities can give exactly 0 or 1.
_MOST_LOG_ODDS = 50
# A control is applied again while its measure has moved by less than this share of the amount.
_NEAR_ENOUGH, _MOST_ROUNDS = 0.9, 4


@dataclass(frozen=True)
class Answer:
    """The outcomes that hold of one picture, and the log-odds of every outcome."""

    outcomes: set[int]
    log_odds: NDArray[Any]

    @classmethod
    def of(cls, outcomes: NDArray[np.intp], log_odds: NDArray[Any]) -> "Answer":
        finite = np.nan_to_num(log_odds).clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)
        return cls({*outcomes.tolist()}, finite)

    def rise_from(self, before: "Answer", outcome: int) -> float:
        return float(self.log_odds[outcome] - before.log_odds[outcome])

    def probability(self, outcome: int) -> float:
        return 1 / (1 + math.exp(-self.log_odds[outcome]))


class AuditedModel:
    """Its pixels are at the model's size.

    `method` sees every image. By default it has words, which findings need of the right answers
    too, or else it edits, since masks say where. Patches, if there are any, edit every error.
    """

    def __init__(self, explainer: Explainer, method: str | None = None) -> None:
        bundle, self._driver = engine_of(explainer).bundle, engine_of(explainer).driver
        self._explainer = Explainer(bundle.for_preprocessed(), self._driver)
        self.name, self.bundle_id, self.manifest = bundle.name, bundle.id, bundle.manifest
        self.method_name = method or _most_telling(self.manifest)
        self.method = self.manifest.methods[self.method_name]
        self.has_patches = PATCH in self.manifest.methods
        self.prevalence = bundle.prevalence if SEEN in self.method.outputs else None
        self._patcher = Patcher(bundle, self._driver) if self.has_patches else None
        measures = bundle.files.get(MEASURES_FILE)
        self.training_measures = ClassMeasures.read(measures) if measures else None
        self.index_file = bundle.files.get(INDEX_FILE)
        digests = digests_in(self.index_file).tolist() if self.index_file else []
        self.training_digests: frozenset[bytes] = frozenset(digests)
        self._training: TrainingIndex | None = None
        self._names: dict[str, str] = {}
        for each in self.manifest.methods.values():
            for file in filter(None, (each.patches, each.patterns)):
                self._names |= names_in_format_3(bundle.files[file])
        self.descriptors = DescriptorReader(bundle, self._driver)
        self.chunk_size = min(_ROWS_PER_CALL, self._driver.max_rows)

    def use_training_images(self, index: TrainingIndex) -> None:
        """From now on, its files name the sources of changes and crops."""
        self._training = index
        self._names |= index.sources

    def named(self, result: Explanation) -> Explanation:
        """With a training file's name in place of each source id, where that is known."""
        changes = (
            replace(x, source=self._names.get(x.source, x.source)) if x.source else x
            for x in result.changes
        )
        return replace(result, changes=tuple(changes)) if result.changes else result

    def crops_of(self, pattern: int) -> list[Crop]:
        assert self.descriptors.patterns
        crops = self.descriptors.patterns.crops_of(pattern, self._training_picture)
        return [x._replace(source=self._names.get(x.source, x.source)) for x in crops]

    def _training_picture(self, source: str) -> Pixels | None:
        index = self._training
        if not (index and index.folder and source in index.sources):
            return None
        try:
            return self.manifest.preprocessing.apply(Path(index.folder, index.sources[source]))
        except Error:
            return None

    def concept_map(self, pixels: Pixels, concept: str) -> NDArray[np.float32]:
        return np.asarray(self._explainer.locate(pixels, [concept])[0])

    def edit(self, pixels: Pixels, label: int) -> Explanation:
        """Only for a bundle that has patches."""
        return self.named(self._explainer.explain(pixels, label, method=PATCH))

    def answer(self, pixels: Pixels) -> Answer:
        if self._patcher:
            predicted = self._patcher.classifier.predict(pixels)
            return Answer.of(np.flatnonzero(predicted.leads > 0), predicted.log_odds)
        probabilities = self._explainer.predict([pixels])[0]
        with np.errstate(divide="ignore"):
            log_odds = np.log(probabilities) - np.log1p(-probabilities)
        if self.manifest.multi_label:
            on = probabilities > np.array(self.manifest.thresholds, "f")
            return Answer.of(np.flatnonzero([on, ~on]), np.r_[log_odds, -log_odds])
        # A model's threshold may give another class than the likeliest.
        (result,) = self._explainer.explain_batch(
            [pixels], on_error="return", method=self.method_name, max_steps=0
        )
        own = [] if result.source_index is None else [result.source_index]
        return Answer.of(np.array(own, np.intp), log_odds)

    def adjusted(self, pixels: Pixels, control: str, amount: float) -> Pixels:
        """With the control's measure moved by `amount`, as far as the picture allows.

        One application falls short where pixels clip, or where it blurs by more than a pixel.
        """
        goal, left = controls.measure(pixels)[control] + amount, amount
        for _ in range(_MOST_ROUNDS):
            pixels = controls.adjusted(pixels, {control: left})
            left = goal - controls.measure(pixels)[control]
            if left / amount <= 1 - _NEAR_ENOUGH:
                break
        return pixels

    def erased(self, pixels: Pixels, box: Box, label: int) -> Pixels:
        assert self._patcher
        return windows.erased(pixels, box, self._patcher.donors(label))

    def answers(self, pixels: Pixels, truths: Sequence[tuple[int, ...]]) -> list[list[Explanation]]:
        """For each image, an answer for each mistake, or else one that is `already_target`.

        Where the model gives NaN, the one answer is `invalid_input`.
        """
        if not self.manifest.multi_label and SOURCE_PROBABILITY in self.method.outputs:
            labels = [label for (label,) in truths]
            results = self._explainer.explain_batch(
                pixels, labels, on_error="return", method=self.method_name
            )
            return [[result] for result in results]
        # The targets or the answers need the probabilities. With features, those are nearly free.
        inputs: NDArray[Any] = pixels
        explain: Callable[..., list[Explanation]] = self._explainer.explain_batch
        tensor, graphs = "pixels", self.manifest.predict
        if self.method.embed:
            inputs = self._driver.forward(graphs[:1], {"pixels": pixels}, "features").copy()
            tensor, graphs, explain = "features", graphs[1:], self._explainer.explain_features
        predicted = self._driver.forward(graphs, {tensor: inputs}, "probabilities").copy()
        asked: list[tuple[int, int | None]] = []
        answers: list[list[Explanation]] = [[] for _ in truths]
        for row, truth in enumerate(truths):
            if np.isnan(predicted[row]).any():
                answers[row].append(without_a_class(self.bundle_id))
            else:
                asked += [(row, target) for target in self._targets(truth, predicted[row])]
        for start in range(0, len(asked), _ROWS_PER_CALL):
            rows, targets = zip(*asked[start : start + _ROWS_PER_CALL], strict=True)
            steps = [0 if target is None else None for target in targets]
            results = explain(inputs[[*rows]], targets, method=self.method_name, max_steps=steps)
            for row, result in zip(rows, results, strict=True):
                answers[row].append(self._completed(result, truths[row], predicted[row]))
        return [
            [x for x in each if x.status is not Status.ALREADY_TARGET] or each[:1]
            for each in answers
        ]

    def _targets(self, truth: tuple[int, ...], predicted: NDArray[Any]) -> Sequence[int | None]:
        """`None` for an image with every label right, which needs only to be looked at."""
        if not self.manifest.multi_label:
            return truth
        on = np.flatnonzero(predicted > np.array(self.manifest.thresholds, np.float32)).tolist()
        return [*sorted({*on} ^ {*truth})] or [None]

    def _completed(
        self, result: Explanation, truth: tuple[int, ...], predicted: NDArray[Any]
    ) -> Explanation:
        assert result.source_index is not None
        is_on = result.source == self.manifest.classes[result.source_index]
        if is_on == (result.source_index in truth):
            result = replace(result, status=Status.ALREADY_TARGET)
        chance = float(predicted[result.source_index])
        return replace(result, source_probability=chance if is_on else 1 - chance)


def _most_telling(manifest: Manifest) -> str:
    def worth(name: str) -> tuple[bool, ...]:
        method = manifest.methods[name]
        edits = MASK in method.outputs
        return bool(method.concepts), name == PATCH, edits, name == manifest.default_method

    return max(manifest.methods, key=worth)
