"""Answers that are pictures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.answers import figures
from cfx_runtime.answers.classifiers import Classifier, probability_of
from cfx_runtime.answers.status import Status
from cfx_runtime.answers.whole_pictures import WholePicture
from cfx_runtime.bundle.manifest import Manifest, Method
from cfx_runtime.inputs.images import ImageSource, Pixels, open_image, without_grey_axis
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.inputs.views import View

if TYPE_CHECKING:
    from cfx_runtime.answers.explanation import Explanation

# Wide enough for half precision.
_PROBABILITY_TOLERANCE = 0.05


class Pictures:
    field = "image"

    def received(self, manifest: Manifest, method: Method, answers: NDArray[Any]) -> list[Any]:
        pictures = _as_given(manifest, answers)
        return [pictures[0]] if len(pictures) == 1 else [*map(np.ndarray.copy, pictures)]

    def unchanged(self, manifest: Manifest, inputs: dict[str, NDArray[Any]], row: int) -> Pixels:
        picture: Pixels = _as_given(manifest, inputs["pixels"][[row]])[0]
        return picture

    def confirms(self, result: "Explanation", classifier: Classifier) -> bool:
        assert result.image is not None
        assert result.probability is not None
        (row,) = classifier.predict([result.image])
        probability = probability_of(result.target, result.target_index, row, classifier)
        return bool(abs(probability - result.probability) <= _PROBABILITY_TOLERANCE)

    def words(self, result: "Explanation") -> str:
        return ""

    def to_json(self, result: "Explanation") -> Any:
        return None if result.image is None else result.image.tolist()

    def to_array(self, method: Method, result: "Explanation") -> NDArray[Any]:
        return np.asarray(result.image)

    def tensor_types(self, manifest: Manifest) -> dict[str, tuple[str, tuple[int, ...]]]:
        return {"image": ("UINT8", manifest.preprocessing.framed_shape)}

    def tensor(self, manifest: Manifest, name: str, results: Sequence["Explanation"]) -> list[Any]:
        blank = np.zeros(self.tensor_types(manifest)[name][1], np.uint8)
        return [blank if result.image is None else result.image for result in results]

    def picture(self, result: "Explanation") -> Image.Image | None:
        return None if result.image is None else Image.fromarray(result.image)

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
        """The original, its reconstruction if the method starts there, the answer, the change."""
        assert result.image is not None
        preprocessing, start = manifest.preprocessing, compared_with(method, result)
        pictures: dict[str, Any] = {"input": image}
        if start == "reconstruction":
            pictures[start] = classifier.reconstruct([image])[0]
        answer = "counterfactual" if result.status is Status.FOUND else str(result.status)
        pictures[answer] = result.image
        # As arrays of the model's size, they would draw the warning of a second crop.
        said = classifier.predict([open_image(x, preprocessing.reading) for x in pictures.values()])
        classes = dict.fromkeys(
            [(result.source, result.source_index), (result.target, result.target_index)]
        )
        captions = [
            [f"{probability_of(*each, row, classifier):.3f} for {each[0]}" for each in classes]
            for row in said
        ]
        seen = {name: without_grey_axis(preprocessing.apply(x)) for name, x in pictures.items()}
        seen["difference"] = figures.difference(seen[answer], seen[start])
        captions.append([f"from the {start}", "red brighter, blue darker"])
        whole = WholePicture(
            image, result.box, figures.panel_side(len(seen)), preprocessing.reading
        )
        panels = {name: whole.showing(pixels) for name, pixels in seen.items()}
        mask = None if result.mask is None else preprocessing.unframed(result.mask)
        panels["input"] = whole.outlined(mask, regions)
        if mask is not None:
            captions[0].append("orange: edited" + ", green: allowed" * bool(regions))
        heading = figures.heading(title, result)
        return figures.panel_strip(heading, result.warnings, panels, captions)


def compared_with(method: Method, result: "Explanation") -> str:
    keeps_the_input = result.status is Status.ALREADY_TARGET or result.mask is not None
    return "input" if keeps_the_input else method.compared_with


def in_own_frame(preprocessing: Preprocessing, picture: Pixels, view: View | None) -> Pixels:
    """A framed picture, with the border of the image that it was edited from."""
    if view is None or view.frame is None:
        return picture
    framed = without_grey_axis(view.frame).copy()
    preprocessing.unframed(framed)[:] = preprocessing.unframed(picture)
    return framed


def _as_given(manifest: Manifest, pictures: Pixels) -> Pixels:
    return without_grey_axis(manifest.preprocessing.framed(pictures))
