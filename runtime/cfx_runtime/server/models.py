"""A served bundle: checks one request's images, targets and options, apart from any batch."""

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.bundle.declarations import STANDARD_INPUTS
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.drivers.devices import open_driver
from cfx_runtime.errors import Error, InputError
from cfx_runtime.explainer import Explainer
from cfx_runtime.inputs import batches
from cfx_runtime.inputs.formats import declared_pixels
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.preprocessed import cropped_again
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.inputs.targets import Target
from cfx_runtime.inputs.views import View
from cfx_runtime.search.options import Request, resolve_options
from cfx_runtime.search.values import packed, stated
from cfx_runtime.server.admission import (
    MAX_BODY_BYTES,
    MAX_IMAGES,
    MAX_NAME_LENGTH,
    MAX_REQUEST_PIXELS,
    check_limit,
)


@dataclass(frozen=True)
class Question:
    """Images are pixels or encoded files, and never text, which the library takes for a path."""

    images: Sequence[bytes] | NDArray[Any]
    targets: Sequence[Target]
    options: dict[str, Any]
    request: Request
    preprocessing: Preprocessing

    def cropped_again(self) -> list[int]:
        return cropped_again(self.preprocessing, self.images)


@dataclass(frozen=True)
class Row:
    """`values` are those of the options that differ between a request's images.

    Masks among them are at the model's size, as `pixels` are.
    """

    pixels: Pixels
    view: View
    target: Target
    values: dict[str, Any]
    stated: dict[str, Any]


class Model:
    def __init__(self, name: str, path: Path, device: str, threads: int | None) -> None:
        bundle = read_bundle(path)
        self.name, self.bundle_id, self.manifest = name, bundle.id, bundle.manifest
        self._preprocessing = bundle.manifest.preprocessing
        inputs = [item for m in bundle.manifest.methods.values() for item in m.inputs.items()]
        inputs += STANDARD_INPUTS.items()  # So that a method without one is what refuses it.
        self.name_lists = {name for name, each in inputs if each.type in ("chosen", "excluded")}
        self.masks = {name for name, each in inputs if each.type == "mask"}
        shape = self._preprocessing.shape
        self.picture_shape = shape[:2] if shape[2] == 1 else shape
        self._most_images = max(1, min(MAX_IMAGES, MAX_BODY_BYTES // math.prod(shape)))
        driver = open_driver(bundle, device, threads)
        self.batch_size = min(driver.max_rows, self._most_images)
        # Images are resized before they queue, so the explainer must not resize them again.
        self.explainer = Explainer(as_given := bundle.for_preprocessed(), driver)
        self._as_given = as_given.manifest.preprocessing

    def warm_up(self) -> None:
        for method in self.explainer.methods:
            self.explainer.warm_up(self.batch_size, method=method)

    def check_count(self, images: int) -> None:
        check_limit("images in a request", images, self._most_images)

    def question(
        self,
        images: Sequence[bytes] | NDArray[Any],
        targets: Sequence[Target],
        options: dict[str, Any],
        each: dict[str, list[Any]],
    ) -> Question:
        """`options` hold for every image. `each` lists one value for all of them, or one each."""
        for name in options.keys() & each.keys():
            raise InputError(f"{name} is both a parameter and an input; pass one of them")
        for name in options.keys() & self.masks:  # The library would take text for a path.
            raise InputError(f"{name} is no parameter; send it as an input, or after an upload")
        listed = [(key, value) for key, values in each.items() for value in values]
        for name, value in [*options.items(), *listed]:
            for item in (name, *(value if isinstance(value, list) else [value])):
                _check_scalar(item)
        for target in targets:
            _check_scalar(target)
        options = dict(options)
        if not isinstance(preprocessed := options.pop("preprocessed", False), bool):
            raise InputError(f"preprocessed must be true or false, not {preprocessed!r:.60}")
        preprocessing = self._as_given if preprocessed else self._preprocessing
        if isinstance(images, np.ndarray) and not needs_no_decoding(images, preprocessing):
            batches.image_batch(images, preprocessing)
        # Masks wait for `rows`, which decodes them and resizes each with its image.
        masks = {name: each[name] for name in each.keys() & self.masks}
        masks = {name: x * len(images) if len(x) == 1 else x for name, x in masks.items()}
        each = {name: values for name, values in each.items() if name not in masks}
        options |= {name: values[0] for name, values in each.items() if len(values) == 1}
        request = resolve_options(self.manifest, options)
        if each := {name: values for name, values in each.items() if len(values) > 1} | masks:
            request = resolve_options(self.manifest, options | each, len(images))
        return Question(images, targets, options, request, preprocessing)

    def rows(self, question: Question) -> tuple[dict[int, Row], dict[int, Error]]:
        """The usable rows and the errors of the rest, by position. Raises if none is usable."""
        request, each = question.request, question.request.each
        as_given = question.preprocessing is self._as_given
        if len(question.images) > 1:
            given = itertools.chain(question.images, *each.values())
            declared = sum(declared_pixels(item) for item in given if isinstance(item, bytes))
            check_limit("pixels in a request", declared, MAX_REQUEST_PIXELS)

        def row(index: int) -> Row:
            pixels, view = question.preprocessing.read(question.images[index])
            values = {name: each[name][index] for name in each}
            said = request.stated | {"preprocessed": True} if as_given else request.stated.copy()
            if each:
                own = request.own_values(index, view)
                packed(request.method, request.values | own)  # Refuses values that clash.
                values |= {name: own[name] for name in own.keys() & self.masks}
                said |= {name: stated(request.method, name, x) for name, x in own.items()}
            return Row(pixels, view._replace(frame=None), question.targets[index], values, said)

        errors: dict[int, Error] = {}
        batches.read_each(question.targets, self.manifest.class_index.resolve, errors)
        rows = batches.read_each(range(len(question.images)), row, errors)
        if not rows:
            raise errors[0]
        return rows, errors


def needs_no_decoding(images: Sequence[bytes] | NDArray[Any], preprocessing: Preprocessing) -> bool:
    return isinstance(images, np.ndarray) and preprocessing.is_ready(images.shape[1:], images.dtype)


def open_models(paths: Sequence[Path], device: str, threads: int | None) -> list[Model]:
    named: dict[str, Path] = {}
    for path in paths:
        # Links are not followed: `current -> v7` serves as "current".
        name = Path(os.path.abspath(path)).name  # noqa: PTH100
        if not (name and name.isprintable()):
            raise InputError(f"{name!r} cannot be a model's name; rename the folder")
        if name in named:
            raise InputError(
                f"{named[name]} and {path} would both be served as {name!r}; rename one"
            )
        named[name] = path
    return [Model(name, path, device, threads) for name, path in named.items()]


def _check_scalar(value: object) -> None:
    if isinstance(value, list | dict):
        raise InputError("an option is a number, a name or a list of names")
    if isinstance(value, str) and len(value) > MAX_NAME_LENGTH:
        raise InputError(f"a name has at most {MAX_NAME_LENGTH:,} characters, not {len(value):,}")
