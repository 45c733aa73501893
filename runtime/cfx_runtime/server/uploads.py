"""The plain route: one file as the body, options in the query, and `to_dict()` as the answer."""

import contextlib
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request

from cfx_runtime.errors import InputError
from cfx_runtime.server.questions import Question
from cfx_runtime.server.served_models import Model

_TEXT = ("target", "method", "step_rule", "figure", "pictures")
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


def _value(text: str) -> bool | int | float | str:
    """Other text passes through, for the option's own check to refuse."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.lower(), text)
