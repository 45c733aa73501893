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
from cfx_runtime.bundle.declarations import MAPS, SEEN, UNGROUNDED
from cfx_runtime.bundle.manifest import Manifest, Method
from cfx_runtime.inputs.images import ImageSource

if TYPE_CHECKING:
    from cfx_runtime.answers.explanation import Explanation

Pairs = tuple[tuple[str, float], ...]

MOST_NAMED = 16
_MOST_MAPS = 2


class Concepts:
    field = "concepts"

    def received(self, manifest: Manifest, method: Method, answers: NDArray[Any]) -> list[Any]:
        return _largest_first(method.concepts, answers)

    def unchanged(self, manifest: Manifest, inputs: dict[str, NDArray[Any]], row: int) -> tuple[()]:
        return ()

    def confirms(self, result: "Explanation", classifier: Classifier) -> bool:
        """Only the graphs can apply the weights. But another class needs some change."""
        weights = [weight for _, weight in result.concepts]
        return bool(weights and np.isfinite(weights).all())

    def words(self, result: "Explanation") -> str:
        changes = [
            f'{"more" if weight > 0 else "less"} "{name}"{_marked(name, result)}'
            for name, weight in result.concepts[:MOST_NAMED]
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
        names, numbers = ("BYTES", (-1,)), ("FP32", (-1,))
        types: dict[str, tuple[str, tuple[int, ...]]] = {"concepts": names, "weights": numbers}
        if manifest.shares:
            types |= {SEEN: names, "strengths": numbers, UNGROUNDED: names}
        if any(method.locate for method in manifest.methods.values()):
            types |= {"mapped": names, MAPS: ("FP32", (-1, *manifest.preprocessing.shape[:2]))}
        return types

    def tensor(self, manifest: Manifest, name: str, results: Sequence["Explanation"]) -> list[Any]:
        if name == MAPS:
            blank = np.zeros(manifest.preprocessing.shape[:2], np.float32)
            rows = _padded([[*result.maps.values()] for result in results], blank)
            return [np.reshape(row, (len(row), *blank.shape)) for row in rows]
        if name in (UNGROUNDED, "mapped"):
            return _padded([[*r.maps] if name == "mapped" else r.ungrounded for r in results], "")
        pairs = [r.seen if name in (SEEN, "strengths") else r.concepts for r in results]
        part = int(name in ("weights", "strengths"))
        return [[pair[part] for pair in row] for row in _padded(pairs, ("", 0.0))]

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
        """The image under its maps, beside the sentence and a bar for each concept."""
        reading, named = manifest.preprocessing.reading, result.concepts
        whole = WholePicture(image, result.box, figures.panel_side(), reading)
        less = [name for name, weight in named[:MOST_NAMED] if weight < 0][:_MOST_MAPS]
        panels = {"": whole.outlined()}
        if less and method.locate:
            maps = [result.maps[x] for x in less] if result.maps else classifier.locate(image, less)
            panels = {f'where: "{x}"': whole.lit(each) for x, each in zip(less, maps, strict=True)}
        ordered = sorted(named[:MOST_NAMED], key=lambda pair: -pair[1])
        bars = [(name + _marked(name, result), weight) for name, weight in ordered]
        heading = figures.heading(title, result)
        return figures.bar_strip(heading, result.warnings, panels, str(result), bars)


def _largest_first(names: tuple[str, ...], rows: NDArray[Any]) -> list[Pairs]:
    """For each row, the names and values of its entries that are not 0."""
    places = np.flatnonzero(rows != 0)
    pairs: list[list[tuple[str, float]]] = [[] for _ in rows]
    for place, value in zip(places.tolist(), rows.take(places).tolist(), strict=True):
        row, index = divmod(place, len(names))
        pairs[row].append((names[index], value))
    return [tuple(sorted(each, key=lambda pair: -abs(pair[1]))) for each in pairs]


def _marked(name: str, result: "Explanation") -> str:
    return " (no evidence)" * (name in result.ungrounded)


def _padded(rows: Sequence[Sequence[Any]], blank: Any) -> list[list[Any]]:
    width = max(map(len, rows))
    return [[*row, *[blank] * (width - len(row))] for row in rows]
