"""The figure of an answer: one strip, which `drawing.strips.stacked` can join with others."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.answers import sentences
from cfx_runtime.answers.changes import Change
from cfx_runtime.answers.fields import MOST_NAMED, Fields, Given
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.declarations import ADJUST
from cfx_runtime.drawing import strips
from cfx_runtime.drawing.strips import Panel
from cfx_runtime.drawing.whole_pictures import (
    ADDED,
    ALLOWED,
    CHANGED,
    GREYED,
    Outline,
    WholePicture,
)
from cfx_runtime.inputs.images import USUAL_READING, ImageSource, Pixels, without_grey_axis

MAP_KEY = ("bright: evidence for the word", "orange: the strongest")
DIFFERENCE_KEY = "red brighter, blue darker"

_ABOUT_MAPS = (
    "A map can show where an object is. Do not rely on it for a part of one, such as an ear."
)
_ABOUT_WORDS = "The words are changes to what the model sees in the picture; no picture was edited."
_ABOUT_ADJUSTING = (
    "Any change can tip a close call. An audit tests whether the model relies on this one."
)
_ABOUT_SCORES = (
    "Percentages are the model's own scores, not the chance that it, or this answer, is right."
)

Maps = Mapping[str, NDArray[np.float32]]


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
    maps = maps or result.maps
    if whole:
        panels += [Panel(whole.lit(x), f'where: "{name}"', MAP_KEY) for name, x in maps.items()]
    if whole and given:
        panels += _beside_the_input(result, whole, given, redrawn)
    elif has_picture(result):
        panels += _answer_alone(result)
    named = sorted(result.concepts[:MOST_NAMED], key=lambda pair: -pair[1])
    bars = [(name + sentences.concept_note(result, name, x), x) for name, x in named]
    steps = [f"{n}. {step_in_words(result, x)}" for n, x in enumerate(result.changes, 1)]
    warnings = [f"Warning: {text}" for text in result.warnings]
    caveats = small_print(result, has_maps=bool(whole and maps))
    return strips.strip(title, sentences.sentence(result), panels, bars, steps, caveats, warnings)


def has_failed(result: Fields) -> bool:
    return result.status not in (Status.FOUND, Status.ALREADY_TARGET)


def has_picture(result: Fields) -> bool:
    """Whether the answer is a picture that differs from the one given."""
    if result.image is None or result.status is Status.ALREADY_TARGET:
        return False
    return not sentences.changed_nothing(result)


def small_print(result: Fields, has_maps: bool) -> list[str]:
    """How to read an answer. It goes wherever the answer does, since a figure is passed on."""
    lines = []
    if has_maps:
        lines.append(_ABOUT_MAPS)
    if result.concepts and result.image is None:
        lines.append(_ABOUT_WORDS)
    if result.method == ADJUST and result.status is Status.FOUND:
        lines.append(_ABOUT_ADJUSTING)
    if result.status is not Status.INVALID_INPUT:
        lines.append(_ABOUT_SCORES)
    return lines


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
    lines = []
    if result.source is not None:
        lines.append(f"called {sentences.surely(result.source, result.source_probability)}")
    if whole.is_cropped:
        lines.append("faded: cropped away")
    return lines


def outlines(result: Fields, given: Given | None) -> dict[str, Outline]:
    """By their words in the key. With `given` they are at the model's size, else the answer's."""
    found = {}
    if given and given.region is not None and not given.region.all():
        # This line lies inside the region, and the others outside what changed.
        found["green: allowed to change"] = Outline(~given.region, ALLOWED, GREYED)
    if result.mask is not None and not sentences.changed_nothing(result):
        changed, added = result.mask > 0, np.zeros(result.mask.shape, bool)
        for left, top, right, bottom in (x.box for x in result.changes if x.kind == "added"):
            added[top:bottom, left:right] = changed[top:bottom, left:right]
        kinds = sorted({change.kind for change in result.changes} - {"added"})
        areas = {
            f"orange: {' or '.join(kinds) or 'edited'}": (changed & ~added, CHANGED),
            "purple: added from another image": (added, ADDED),
        }
        for key, (area, colour) in areas.items():
            if area.any():
                found[key] = Outline(given.preprocessing.unframed(area) if given else area, colour)
    return found


def step_in_words(result: Fields, change: Change) -> str:
    source = f"the training image {change.source}" if change.source else "elsewhere in this image"
    done = {
        "erased": "Erased a place, filled from",
        "replaced": "Replaced a place with a part from",
        "added": "Added a patch from",
    }[change.kind]
    return f"{done} {source}: {result.target} is then at {sentences.percent(change.probability)}."


def answer_caption(result: Fields) -> tuple[str, list[str]]:
    if result.status is Status.FOUND:
        name = "counterfactual"
        said = f"called {sentences.surely(result.target, result.probability)}"
    else:
        name = "best attempt: not an answer"
        said = f"{result.target} reaches only {sentences.percent(result.probability)}"
    if any(change.source for change in result.changes):
        return name, [said, "holds another image's pixels"]
    return name, [said]


def marks_name(result: Fields) -> str:
    if not has_picture(result):
        return "the region"
    return "where it was tried" if has_failed(result) else "where it changes"


def _beside_the_input(
    result: Fields, whole: WholePicture, given: Given, redrawn: Pixels | None
) -> list[Panel]:
    panels, compared = [], "from the original"
    if marks := outlines(result, given):
        panels.append(Panel(whole.tinted(marks.values()), marks_name(result), [*marks]))
    if not has_picture(result):
        return panels
    assert result.image is not None
    answer, start = given.preprocessing.unframed(result.image), without_grey_axis(given.pixels)
    if redrawn is not None:
        start, compared = without_grey_axis(redrawn), "from the reconstruction"
        panels.append(Panel(whole.showing(start), "reconstruction", ["redrawn, before any change"]))
    panels.append(Panel(whole.showing(answer), *answer_caption(result), has_failed(result)))
    if result.method == ADJUST:  # Every pixel changes, and "brighter" says nothing of a tint.
        return panels
    change = whole.showing(strips.difference(answer, start, given.preprocessing.white))
    return [*panels, Panel(change, "difference", [compared, DIFFERENCE_KEY])]


def _answer_alone(result: Fields) -> list[Panel]:
    """A stored answer does not say how wide its border is, so it cannot be laid over the image."""
    assert result.image is not None
    answer = WholePicture(result.image, None, strips.PANEL_SIDE, USUAL_READING)
    panels = [Panel(answer.plain(), *answer_caption(result), has_failed(result))]
    if marks := outlines(result, None):
        panels.append(Panel(answer.tinted(marks.values()), "where it changed", [*marks]))
    return panels
