"""What the page shows beside an answer, in the words and the colours of its figure."""

import base64
import io
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from cfx_runtime.answers import figures
from cfx_runtime.answers.explanation import Explanation, given_to, keep_given
from cfx_runtime.answers.pngs import as_base64
from cfx_runtime.answers.sentences import concept_note
from cfx_runtime.answers.strict_json import strict
from cfx_runtime.drawing.strips import difference
from cfx_runtime.drawing.whole_pictures import WholePicture
from cfx_runtime.figure_maps import compared_with, figure
from cfx_runtime.inputs.depths import eight_bits
from cfx_runtime.inputs.images import Pixels, open_image, without_grey_axis
from cfx_runtime.server.questions import Question, Row
from cfx_runtime.server.served_models import Model
from cfx_runtime.server.uploads import Upload
from cfx_runtime.warning_codes import for_a_visitor

_WHOLE_SIDE = 448


def beside_the_answer(
    model: Model, upload: Upload, row: Row, result: Explanation
) -> dict[str, Any]:
    """This decodes the upload again."""
    question, warnings = upload.question, map(for_a_visitor, result.warning_codes, result.warnings)
    shown = replace(result, warnings=tuple(warnings))
    keep_given([shown], [given_to(result)])
    file, explainer = question.images[0], model.explainer_for(question)
    opened = open_image(file, question.request.reading)
    fields = _originals(model, question, row, shown, opened) if upload.originals else {}
    if upload.figure is not None:
        strip = figure(upload.figure, shown, file, explainer, opened)
        fields["figure"] = _encoded(question, np.asarray(strip))
    return fields


def _originals(
    model: Model, question: Question, row: Row, result: Explanation, opened: Image.Image
) -> dict[str, Any]:
    """The pictures to compare an answer with: what the model was given, and what its VAE kept.

    They have the answer's border, which `crop` leaves out. `whole` is a small JPEG of the upload,
    unless the model saw it as it is. `marked` has the changed places tinted, and `lit` each map.
    `difference` has no border, and is missing where there is no changed picture to show.
    """
    request, preprocessing = question.request, question.preprocessing
    pictures: dict[str, Any] = {"original": row.pixels, "reconstruction": None}
    if model.manifest.reconstruct:
        pictures["reconstruction"] = model.forward([model.manifest.reconstruct], [row], "answer")[0]
    compared = compared_with(request.method, result)
    start = pictures["reconstruction" if compared == "reconstruction" else "original"]
    for name, pixels in pictures.items():
        if pixels is not None:
            framed = preprocessing.framed(pixels[None])[0]
            pictures[name] = without_grey_axis(eight_bits(framed, preprocessing.white))
    if preprocessing.bits == 16 and result.image is not None:  # A browser shows 12 bits as black.
        pictures["viewable"] = eight_bits(result.image, preprocessing.white)
    if result.image is not None and figures.has_picture(result):
        answer = preprocessing.unframed(result.image)
        pictures["difference"] = difference(answer, without_grey_axis(start), preprocessing.white)
    size = preprocessing.width, preprocessing.height
    (top, _), (left, _) = preprocessing.borders
    whole = WholePicture(opened, result.box, _WHOLE_SIDE, request.reading)
    marks = figures.outlines(result, given_to(result))
    is_resized = (row.view.size, row.view.scaled) != (size, size)
    return {name: _encoded(question, x) for name, x in pictures.items()} | {
        "whole": _preview(whole.plain()) if is_resized or result.maps else None,
        "marked": _preview(whole.tinted(marks.values())) if marks else None,
        "lit": {name: _preview(whole.lit(each)) for name, each in result.maps.items()},
        "compared_with": compared,
        "size": row.view.size,
        "crop": (left, top, left + size[0], top + size[1]),
        "words": {
            "sentence": result.sentence,
            "original": figures.original_caption(result, whole),
            "marked": (figures.marks_name(result), [*marks]),
            "lit": figures.MAP_KEY,
            "answer": figures.answer_caption(result),
            "difference": figures.DIFFERENCE_KEY,
            "small_print": figures.small_print(result, has_maps=bool(result.maps)),
            "steps": [figures.step_in_words(result, change) for change in result.changes],
            "notes": [concept_note(result, *pair) for pair in result.concepts],
            "warnings": result.warnings,
        },
    }


def _preview(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=88, subsampling=0)
    return base64.b64encode(file.getvalue()).decode()


def _encoded(question: Question, pixels: Pixels | None) -> Any:
    return as_base64(pixels) if question.as_png and pixels is not None else strict(pixels)
