"""The figure of an answer, with what only its explainer can add: maps, or the reconstruction."""

from PIL import Image

from cfx_runtime.answers import figures
from cfx_runtime.answers.explanation import Explanation, given_to
from cfx_runtime.answers.fields import MOST_NAMED
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.manifest import Method
from cfx_runtime.explainer import Explainer, engine_of
from cfx_runtime.inputs.images import ImageSource


def figure(
    title: str,
    result: Explanation,
    image: ImageSource,
    explainer: Explainer,
    opened: Image.Image | None = None,
) -> Image.Image:
    """`opened` is `image` as `open_image` gives it, which saves decoding a large file again."""
    manifest, given = engine_of(explainer).bundle.manifest, given_to(result)
    method, redrawn, maps = manifest.methods[str(result.method)], None, None
    if result.image is not None and compared_with(method, result) == "reconstruction":
        redrawn = manifest.preprocessing.unframed(explainer.reconstruct([image])[0])
    less = [name for name, weight in result.concepts[:MOST_NAMED] if weight < 0]
    if less and method.locate and not result.maps:
        maps = dict(zip(less, explainer.locate(image, less), strict=True))
    return figures.figure(result, given, opened or image, title, redrawn, maps)


def compared_with(method: Method, result: Explanation) -> str:
    keeps_the_input = result.status is Status.ALREADY_TARGET or result.mask is not None
    return "input" if keeps_the_input else method.compared_with
