"""The figure of an answer: one strip, which `drawing.strips.stacked` can join with others."""

from collections.abc import Sequence
from typing import Any

from PIL import Image

from cfx_runtime.answers.changes import changes_in_words
from cfx_runtime.answers.explanation import MOST_NAMED, Explanation, concept_note, probability_of
from cfx_runtime.answers.status import Status, steps_in_words
from cfx_runtime.bundle.manifest import Method
from cfx_runtime.drawing import strips
from cfx_runtime.drawing.whole_pictures import WholePicture
from cfx_runtime.explainer import Explainer, engine_of
from cfx_runtime.inputs.images import ImageSource, open_image, without_grey_axis

_MOST_MAPS = 2


def figure(
    title: str,
    result: Explanation,
    image: ImageSource,
    regions: Sequence[Any],
    explainer: Explainer,
) -> Image.Image:
    """`image` and its `regions` are as the explainer was given them."""
    outcome = f"{result.status}, {steps_in_words(result.steps)}"
    heading = f"{result.source} to {result.target}: {outcome} ({title})"
    if result.image is None:
        return _of_concepts(heading, result, image, explainer)
    return _of_picture(heading, result, image, regions, explainer)


def compared_with(method: Method, result: Explanation) -> str:
    keeps_the_input = result.status is Status.ALREADY_TARGET or result.mask is not None
    return "input" if keeps_the_input else method.compared_with


def _of_picture(
    heading: str,
    result: Explanation,
    image: ImageSource,
    regions: Sequence[Any],
    explainer: Explainer,
) -> Image.Image:
    """The original, its reconstruction if the method starts there, the answer, the change."""
    manifest = engine_of(explainer).bundle.manifest
    preprocessing, reading = manifest.preprocessing, manifest.preprocessing.reading
    pictures: dict[str, Any] = {"input": image}
    if (start := compared_with(manifest.methods[str(result.method)], result)) == "reconstruction":
        pictures[start] = explainer.reconstruct([image])[0]
    answer = "counterfactual" if result.status is Status.FOUND else str(result.status)
    pictures[answer] = result.image
    # As arrays of the model's size, they would draw the warning of a second crop.
    predictions = explainer.predict([open_image(x, reading) for x in pictures.values()])
    classes = dict.fromkeys(
        [(result.source, result.source_index), (result.target, result.target_index)]
    )
    captions = [
        [f"{probability_of(*each, row, manifest.classes):.3f} for {each[0]}" for each in classes]
        for row in predictions
    ]
    seen = {name: without_grey_axis(preprocessing.apply(x)) for name, x in pictures.items()}
    seen["difference"] = strips.difference(seen[answer], seen[start])
    captions.append([f"from the {start}", "red brighter, blue darker"])
    whole = WholePicture(image, result.box, strips.panel_side(len(seen)), reading)
    panels = {name: whole.showing(pixels) for name, pixels in seen.items()}
    mask = None if result.mask is None else preprocessing.unframed(result.mask)
    panels["input"] = whole.outlined(mask, regions)
    if mask is not None:
        captions[0].append("orange: edited" + ", green: allowed" * bool(regions))
    changes = [changes_in_words(result.changes)] if result.changes else []
    return strips.panel_strip(heading, [*changes, *result.warnings], panels, captions)


def _of_concepts(
    heading: str, result: Explanation, image: ImageSource, explainer: Explainer
) -> Image.Image:
    """The image under its maps, beside the sentence and a bar for each concept."""
    manifest, named = engine_of(explainer).bundle.manifest, result.concepts[:MOST_NAMED]
    whole = WholePicture(image, result.box, strips.panel_side(), manifest.preprocessing.reading)
    less = [name for name, weight in named if weight < 0][:_MOST_MAPS]
    panels = {"": whole.outlined()}
    if less and manifest.methods[str(result.method)].locate:
        maps = [result.maps[x] for x in less] if result.maps else explainer.locate(image, less)
        panels = {f'where: "{x}"': whole.lit(each) for x, each in zip(less, maps, strict=True)}
    ordered = sorted(named, key=lambda pair: -pair[1])
    bars = [(name + concept_note(result, name), weight) for name, weight in ordered]
    return strips.bar_strip(heading, result.warnings, panels, str(result), bars)
