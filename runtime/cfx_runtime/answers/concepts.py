"""Answers that are weights over concepts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.answers import figures
from cfx_runtime.answers.classifiers import Classifier
from cfx_runtime.answers.strict_json import strict
from cfx_runtime.answers.whole_pictures import WholePicture
from cfx_runtime.bundle.manifest import Manifest, Method
from cfx_runtime.inputs.images import ImageSource

if TYPE_CHECKING:
    from cfx_runtime.answers.explanation import Explanation

_MOST_SHOWN = 16


class Concepts:
    field = "concepts"

    def received(self, manifest: Manifest, method: Method, answers: NDArray[Any]) -> list[Any]:
        return [_largest_first(method.concepts, answers[row]) for row in range(len(answers))]

    def unchanged(self, manifest: Manifest, inputs: dict[str, NDArray[Any]], row: int) -> tuple[()]:
        return ()

    def confirms(self, result: "Explanation", classifier: Classifier) -> bool:
        """Only the graphs can apply the weights. But another class needs some change."""
        weights = [weight for _, weight in result.concepts]
        return bool(weights and np.isfinite(weights).all())

    def words(self, result: "Explanation") -> str:
        changes = [
            f'{"more" if weight > 0 else "less"} "{name}"'
            for name, weight in result.concepts[:_MOST_SHOWN]
        ]
        if len(result.concepts) > len(changes):
            changes.append(f"and {len(result.concepts) - len(changes)} smaller changes")
        return ", ".join(changes)

    def to_json(self, result: "Explanation") -> Any:
        return [[name, strict(weight)] for name, weight in result.concepts]

    def to_array(self, method: Method, result: "Explanation") -> NDArray[Any]:
        weights = dict(result.concepts)
        return np.array([weights.get(name, 0) for name in method.concepts], np.float32)

    def tensor_types(self, manifest: Manifest) -> dict[str, tuple[str, tuple[int, ...]]]:
        return {"concepts": ("BYTES", (-1,)), "weights": ("FP32", (-1,))}

    def tensor(self, manifest: Manifest, name: str, results: Sequence["Explanation"]) -> list[Any]:
        part, width = int(name == "weights"), max(len(result.concepts) for result in results)
        padded = (r.concepts + (("", 0.0),) * (width - len(r.concepts)) for r in results)
        return [[pair[part] for pair in row] for row in padded]

    def picture(self, result: "Explanation") -> None:
        return None

    def strip(
        self,
        title: str,
        result: "Explanation",
        image: ImageSource,
        regions: Sequence[Any],
        manifest: Manifest,
        method: Method,
        classifier: Classifier,
    ) -> Image.Image:
        """The image, beside a bar for each of the largest concepts."""
        reading = manifest.preprocessing.reading
        seen = WholePicture(image, result.box, figures.panel_side(), reading).outlined()
        bars = sorted(result.concepts[:_MOST_SHOWN], key=lambda pair: -pair[1])
        return figures.bar_strip(figures.heading(title, result), result.warnings, seen, bars)


def _largest_first(names: tuple[str, ...], weights: NDArray[Any]) -> tuple[tuple[str, float], ...]:
    used = (weights != 0).nonzero()[0]
    pairs = zip([names[index] for index in used.tolist()], weights[used].tolist(), strict=True)
    return tuple(sorted(pairs, key=lambda pair: -abs(pair[1])))
