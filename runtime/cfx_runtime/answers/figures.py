"""The figure of an answer: one strip, which `drawing.strips.stacked` can join with others."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.answers import sentences
from cfx_runtime.answers.changes import Change
from cfx_runtime.answers.fields import MOST_NAMED, Fields
from cfx_runtime.answers.status import Status
from cfx_runtime.drawing import strips
from cfx_runtime.drawing.strips import Panel
from cfx_runtime.drawing.whole_pictures import ADDED, ALLOWED, CHANGED, Outline, WholePicture
from cfx_runtime.inputs.images import USUAL_READING, ImageSource, Pixels, without_grey_axis
from cfx_runtime.inputs.preprocessing import Preprocessing

MOST_MAPS = 3
MAP_KEY = ("bright: evidence for the word", "orange: the strongest")

Maps = Mapping[str, NDArray[np.float32]]


class Given(NamedTuple):
    """The model's input, and the part of it that was allowed to change."""

    pixels: Pixels
    region: NDArray[np.bool_] | None
    preprocessing: Preprocessing


def figure(
    result: Fields,
    given: Given | None,
    image: ImageSource | None = None,
    title: str = "",
    redrawn: Pixels | None = None,
    maps: Maps | None = None,
) -> Image.Image:
    """`redrawn` is the reconstruction that the search began from, at the model's size."""
    whole = whole_picture(result, given, image, strips.PANEL_SIDE)
    panels = [Panel(whole.plain(), "original", original_caption(result, whole))] if whole else []
    if whole:
        lit = [*(maps or result.maps).items()][:MOST_MAPS]
        panels += [Panel(whole.lit(x), f'where: "{name}"', MAP_KEY) for name, x in lit]
    if result.image is not None and result.status is not Status.ALREADY_TARGET:
        if whole and given:
            panels += _beside_the_input(result, whole, given, redrawn)
        else:
            panels += _answer_alone(result)
    named = sorted(result.concepts[:MOST_NAMED], key=lambda pair: -pair[1])
    bars = [(name + sentences.concept_note(result, name, x), x) for name, x in named]
    steps = [f"{n}. {step_in_words(result, x)}" for n, x in enumerate(result.changes, 1)]
    warnings = [f"Warning: {text}" for text in result.warnings]
    return strips.strip(title, sentences.sentence(result), panels, bars, steps, warnings)


def whole_picture(
    result: Fields, given: Given | None, image: ImageSource | None, side: int
) -> WholePicture | None:
    """The image if it is at hand, or else what the model saw of it, in its own proportions."""
    if image is not None:
        reading = given.preprocessing.reading if given else USUAL_READING
        return WholePicture(image, result.box, side, reading)
    if given is None or result.box is None:
        return None
    left, top, right, bottom = result.box
    reading = given.preprocessing.reading
    return WholePicture(given.pixels, None, side, reading, (right - left, bottom - top))


def original_caption(result: Fields, whole: WholePicture) -> list[str]:
    called = f"called {sentences.surely(result.source, result.source_probability)}"
    return [called] * (result.source is not None) + ["faded: cropped away"] * whole.is_cropped


def outlines(result: Fields, given: Given | None) -> dict[str, Outline]:
    """By their words in the key. With `given` they are at the model's size, else the answer's."""
    found = {}
    if given and given.region is not None and not given.region.all():
        # This line lies inside the region, and the others outside what changed.
        found["green: allowed to change"] = Outline(~given.region, ALLOWED)
    if result.mask is not None:
        changed, added = result.mask > 0, np.zeros(result.mask.shape, bool)
        for left, top, right, bottom in (x.box for x in result.changes if x.kind == "added"):
            added[top:bottom, left:right] = changed[top:bottom, left:right]
        areas = {
            f"orange: {'erased' if result.changes else 'edited'}": (changed & ~added, CHANGED),
            "purple: added from another image": (added, ADDED),
        }
        for key, (area, colour) in areas.items():
            if area.any():
                found[key] = Outline(given.preprocessing.unframed(area) if given else area, colour)
    return found


def step_in_words(result: Fields, change: Change) -> str:
    source = change.source or "elsewhere in this image"
    done = "Added a patch from" if change.kind == "added" else "Erased a place, filled from"
    return f"{done} {source}: {result.target} is then at {sentences.percent(change.probability)}."


def answer_caption(result: Fields) -> tuple[str, list[str]]:
    if result.status is Status.FOUND:
        name, said = (
            "counterfactual",
            f"called {sentences.surely(result.target, result.probability)}",
        )
    else:
        name, said = "best attempt", f"{result.target} at {sentences.percent(result.probability)}"
    return name, [said] + ["holds another image's pixels"] * sentences.is_pasted(result)


def _beside_the_input(
    result: Fields, whole: WholePicture, given: Given, redrawn: Pixels | None
) -> list[Panel]:
    assert result.image is not None
    answer, start = given.preprocessing.unframed(result.image), without_grey_axis(given.pixels)
    panels, compared = [], "from the original"
    if marks := outlines(result, given):
        panels.append(Panel(whole.marked(marks.values()), "where it changes", [*marks]))
    if redrawn is not None:
        start, compared = without_grey_axis(redrawn), "from the reconstruction"
        panels.append(Panel(whole.showing(start), "reconstruction", ["redrawn, before any change"]))
    change = whole.showing(strips.difference(answer, start, given.preprocessing.white))
    return [
        *panels,
        Panel(whole.showing(answer), *answer_caption(result)),
        Panel(change, "difference", [compared, "red brighter, blue darker"]),
    ]


def _answer_alone(result: Fields) -> list[Panel]:
    """A stored answer does not say how wide its border is, so it cannot be laid over the image."""
    assert result.image is not None
    answer = WholePicture(result.image, None, strips.PANEL_SIDE, USUAL_READING)
    panels = [Panel(answer.plain(), *answer_caption(result))]
    if marks := outlines(result, None):
        panels.append(Panel(answer.marked(marks.values()), "where it changed", [*marks]))
    return panels
