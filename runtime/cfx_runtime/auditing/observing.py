"""One pass over the files: read each once, and explain what the model gets wrong."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.auditing.cases import Cases, UnknownLabel
from cfx_runtime.bundle.declarations import MASK, SOURCE_PROBABILITY
from cfx_runtime.bundle.manifest import Manifest
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.protocol import Driver
from cfx_runtime.errors import Error
from cfx_runtime.explainer import Explainer
from cfx_runtime.inputs.images import Pixels

_FILES_PER_CALL = 64


@dataclass(frozen=True)
class Observation:
    """`results` has an answer for each mistake or, if there is none, one that is `already_target`.

    Their pictures and masks are at the model's size, like `pixels`, which is what the model saw.
    `doubts` are the warnings about its file.
    """

    file: str
    truth: tuple[int, ...]
    results: Sequence[Explanation]
    pixels: Pixels | None = None
    doubts: Sequence[str] = ()


@dataclass(frozen=True)
class Skipped:
    file: str
    error: str
    label: str | None = None


def audited_method(manifest: Manifest) -> str:
    """One that edits, if the bundle has one, since its masks say where."""
    editing = (name for name, method in manifest.methods.items() if MASK in method.outputs)
    return next(editing, manifest.default_method)


class Observer:
    def __init__(self, bundle: Bundle, driver: Driver, method: str) -> None:
        self._manifest, self._driver = bundle.manifest, driver
        self._explainer = Explainer(bundle.for_preprocessed(), driver)
        self._name, self._method = method, bundle.manifest.methods[method]

    def observe(self, cases: Cases) -> Iterator[Observation | Skipped]:
        size = min(_FILES_PER_CALL, self._driver.max_rows)
        for start in range(0, len(cases.files), size):
            piece = slice(start, start + size)
            files, truths, pictures, doubts = [], [], [], []
            for file, truth in zip(cases.files[piece], cases.truths[piece], strict=True):
                if isinstance(truth, UnknownLabel):
                    yield Skipped(file, truth.error, truth.label)
                    continue
                try:
                    pixels, view = self._manifest.preprocessing.read(file)
                except Error as error:
                    yield Skipped(file, str(error))
                    continue
                files.append(file)
                truths.append(truth)
                pictures.append(pixels)
                doubts.append(view.warnings)
            if files:
                results = self._answers(np.stack(pictures), truths)
                yield from map(Observation, files, truths, results, pictures, doubts)

    def _answers(
        self, pixels: Pixels, truths: Sequence[tuple[int, ...]]
    ) -> list[list[Explanation]]:
        if not self._manifest.multi_label and SOURCE_PROBABILITY in self._method.outputs:
            labels = [label for (label,) in truths]
            return [[x] for x in self._explainer.explain_batch(pixels, labels, method=self._name)]
        # The targets or the answers need the probabilities. With features, those are nearly free.
        inputs: NDArray[Any] = pixels
        explain: Callable[..., list[Explanation]] = self._explainer.explain_batch
        tensor, graphs = "pixels", self._manifest.predict
        if self._method.embed:
            inputs = self._driver.forward(graphs[:1], {"pixels": pixels}, "features").copy()
            tensor, graphs, explain = "features", graphs[1:], self._explainer.explain_features
        said = self._driver.forward(graphs, {tensor: inputs}, "probabilities").copy()
        asked = [(row, x) for row, y in enumerate(truths) for x in self._targets(y, said[row])]
        answers: list[list[Explanation]] = [[] for _ in truths]
        for start in range(0, len(asked), _FILES_PER_CALL):
            rows, targets = zip(*asked[start : start + _FILES_PER_CALL], strict=True)
            steps = [0 if target is None else None for target in targets]
            results = explain(inputs[[*rows]], targets, method=self._name, max_steps=steps)
            for row, result in zip(rows, results, strict=True):
                answers[row].append(self._completed(result, truths[row], said[row]))
        return [
            [x for x in each if x.status is not Status.ALREADY_TARGET] or each[:1]
            for each in answers
        ]

    def _targets(self, truth: tuple[int, ...], said: NDArray[Any]) -> Sequence[int | None]:
        """`None` for an image with every label right, which needs only to be looked at."""
        if not self._manifest.multi_label:
            return truth
        on = np.flatnonzero(said > np.array(self._manifest.thresholds, np.float32)).tolist()
        return [*sorted({*on} ^ {*truth})] or [None]

    def _completed(
        self, result: Explanation, truth: tuple[int, ...], said: NDArray[Any]
    ) -> Explanation:
        assert result.source_index is not None
        is_on = result.source == self._manifest.classes[result.source_index]
        if is_on == (result.source_index in truth):
            result = replace(result, status=Status.ALREADY_TARGET)
        chance = float(said[result.source_index])
        return replace(result, source_probability=chance if is_on else 1 - chance)
