"""The plain route: one file as the body, options in the query, and `to_dict()` as the answer."""

import base64
import contextlib
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from starlette.requests import Request

from cfx_runtime.answers.explanation import Explanation, given_to
from cfx_runtime.answers.figures import outlines
from cfx_runtime.answers.pngs import as_base64
from cfx_runtime.answers.strict_json import strict
from cfx_runtime.drawing.whole_pictures import WholePicture
from cfx_runtime.errors import InputError
from cfx_runtime.figures import compared_with, figure
from cfx_runtime.inputs.images import Pixels, without_grey_axis
from cfx_runtime.server.models import Model
from cfx_runtime.server.questions import Question, Row

_TEXT = ("target", "method", "step_rule", "figure", "pictures")
_WHOLE_SIDE = 384
_LONGEST_TITLE = 200


@dataclass(frozen=True)
class Upload:
    """`figure` is the title of the figure, if the caller wants one."""

    question: Question
    originals: bool
    figure: str | None


def read_upload(model: Model, request: Request, body: bytes) -> Upload:
    if not body or request.headers.get("content-type", "").startswith("multipart/"):
        raise InputError("send the image file itself as the body: curl --data-binary @FILE")
    options: dict[str, Any] = {}
    for name, text in request.query_params.multi_items():
        if name in model.name_lists:
            options.setdefault(name, []).append(text)
        elif name in options:
            raise InputError(f"{name!r} is given twice")
        else:
            options[name] = text if name in _TEXT else _value(text)
    target, wanted = options.pop("target", None), options.pop("originals", False)
    title = options.pop("figure")[:_LONGEST_TITLE] if "figure" in options else None
    # Unlike digits in `target`, this is never taken for a class that is named by a number.
    if (index := options.pop("target_index", None)) is not None:
        if target is not None or type(index) is not int:
            raise InputError("target_index is a whole number, and takes the place of target")
        target = index
    if not isinstance(wanted, bool):
        raise InputError(f"originals must be true or false, not {wanted!r}")
    masks = {}
    for name in sorted(model.masks):
        if (length := options.pop(f"{name}_bytes", None)) is not None:
            if type(length) is not int or not 0 < length < len(body):
                raise InputError(f"{name}_bytes is the length of the mask file that ends the body")
            body, masks[name] = body[:-length], [body[-length:]]
    return Upload(model.question([body], [target], options, masks), wanted, title)


def further_pictures(model: Model, upload: Upload, row: Row, result: Explanation) -> dict[str, Any]:
    """What the caller wants beside the answer. This decodes the upload again."""
    question = upload.question
    fields = _originals(model, question, row, result) if upload.originals else {}
    if upload.figure is not None:
        image, explainer = question.images[0], model.explainer_for(question)
        strip = figure(upload.figure, result, image, explainer)
        fields["figure"] = _encoded(question, np.asarray(strip))
    return fields


def _originals(model: Model, question: Question, row: Row, result: Explanation) -> dict[str, Any]:
    """The pictures to compare an answer with: what the model was given, and what its VAE kept.

    They have the answer's border, which `crop` leaves out. `whole` is a small JPEG of the upload,
    unless the model saw it as it is and there is nothing to mark. `lit` has it under each map.
    """
    request, preprocessing = question.request, question.preprocessing
    pictures: dict[str, Any] = {"original": row.pixels, "reconstruction": None}
    if model.manifest.reconstruct:
        pictures["reconstruction"] = model.forward([model.manifest.reconstruct], [row], "answer")[0]
    for name, pixels in pictures.items():
        if pixels is not None:
            pictures[name] = without_grey_axis(preprocessing.framed(pixels[None])[0])
    size = preprocessing.width, preprocessing.height
    whole, lit = None, {}
    if result.maps or result.mask is not None or (row.view.size, row.view.scaled) != (size, size):
        picture = WholePicture(question.images[0], result.box, _WHOLE_SIDE, request.reading)
        whole = _preview(picture.marked(outlines(result, given_to(result)).values()))
        lit = {name: _preview(picture.lit(each)) for name, each in result.maps.items()}
    (top, _), (left, _) = preprocessing.borders
    return {name: _encoded(question, x) for name, x in pictures.items()} | {
        "whole": whole,
        "lit": lit,
        "compared_with": compared_with(request.method, result),
        "size": row.view.size,
        "crop": (left, top, left + size[0], top + size[1]),
    }


def _preview(picture: Image.Image) -> str:
    picture.save(file := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return base64.b64encode(file.getvalue()).decode()


def _encoded(question: Question, pixels: Pixels | None) -> Any:
    return as_base64(pixels) if question.as_png and pixels is not None else strict(pixels)


def _value(text: str) -> bool | int | float | str:
    """Other text passes through, for the option's own check to refuse."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.lower(), text)
