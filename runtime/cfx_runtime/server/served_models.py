"""A served bundle: checks one request's options, and searches the rows of a batch."""

import math
import os
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.bundle.declarations import ADJUST, STANDARD_INPUTS
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.drivers.deadlines import until
from cfx_runtime.drivers.devices import open_driver
from cfx_runtime.drivers.interface import Tensors
from cfx_runtime.errors import InputError, unknown_name
from cfx_runtime.explainer import Explainer
from cfx_runtime.inputs import batches
from cfx_runtime.inputs.targets import Target
from cfx_runtime.patches.patcher import Patcher
from cfx_runtime.patches.turns import Batch, Turns
from cfx_runtime.search.engine import Early, Engine
from cfx_runtime.search.options import CALL_OPTIONS, resolve_options
from cfx_runtime.server.admission import (
    MAX_BODY_BYTES,
    MAX_IMAGES,
    MAX_NAME_LENGTH,
    check_limit,
)
from cfx_runtime.server.privacy import check_request, has_training_pixels, without_training_pixels
from cfx_runtime.server.questions import Images, Question, Row, are_ready

_PICTURE_FORMS = ("arrays", "png")


class Model:
    def __init__(
        self, name: str, path: Path, device: str, threads: int | None, shares_pixels: bool
    ) -> None:
        bundle = read_bundle(path)
        self.withholds_pixels = not shares_pixels and has_training_pixels(bundle)
        if not shares_pixels:
            bundle = without_training_pixels(bundle)
        self.bundle, self.shares_pixels = bundle, shares_pixels
        self.name, self.bundle_id, self.manifest = name, bundle.id, bundle.manifest
        inputs = [item for m in bundle.manifest.methods.values() for item in m.inputs.items()]
        inputs += STANDARD_INPUTS.items()  # So that a method without one is what refuses it.
        self.name_lists = {name for name, each in inputs if each.type in ("chosen", "excluded")}
        self.masks = {name for name, each in inputs if each.type == "mask"}
        shape = bundle.manifest.preprocessing.shape
        self.picture_shape = shape[:2] if shape[2] == 1 else shape
        picture_bytes = math.prod(shape) * bundle.manifest.preprocessing.bits // 8
        self._most_images = max(1, min(MAX_IMAGES, MAX_BODY_BYTES // picture_bytes))
        self._driver = driver = open_driver(bundle, device, threads)
        self.batch_size = min(driver.max_rows, self._most_images)
        self._as_given = bundle.for_preprocessed()
        self.explainer = Explainer(bundle, driver)
        self.defaults = resolve_options(bundle.manifest, {})
        self.output_types: dict[Hashable, dict[str, Any]] = {}  # Filled as they are asked for.

    def warm_up(self) -> None:
        """Unless it is the default, `adjust` takes no memory until a request asks for it."""
        for name, method in self.manifest.methods.items():
            if name == ADJUST and name != self.manifest.default_method:
                continue
            self.explainer.warm_up(self.batch_size, method=name, maps=bool(method.locate))

    def check_count(self, images: int) -> None:
        check_limit("images in a request", images, self._most_images)

    def question(
        self,
        images: Images,
        targets: Sequence[Target],
        options: dict[str, Any],
        each: dict[str, list[Any]],
    ) -> Question:
        """`options` hold for every image. `each` lists one value for all of them, or one each."""
        for name in options:
            if name in each:
                raise InputError(f"{name} is both a parameter and an input; pass one of them")
        for name in each.keys() & {*CALL_OPTIONS, "preprocessed", "pictures"}:
            if len(each[name]) > 1 or name not in CALL_OPTIONS:
                raise InputError(f"{name} holds for a whole request; put it in the parameters")
        for name in options:
            if name in self.masks:  # The library would take text for a path.
                raise InputError(f"{name} is no parameter; send it as an input, or after an upload")
        listed = [(key, value) for key, values in each.items() for value in values]
        for name, value in [*options.items(), *listed]:
            for item in (name, *(value if isinstance(value, list) else [value])):
                _check_scalar(item)
        for target in targets:
            _check_scalar(target)
        options = dict(options)
        preprocessed = options.pop("preprocessed", None)
        if not isinstance(preprocessed, bool | None):
            raise InputError(f"preprocessed must be true or false, not {preprocessed!r:.60}")
        form = options.pop("pictures", _PICTURE_FORMS[0])
        if form not in _PICTURE_FORMS:
            raise unknown_name("form of pictures", form, _PICTURE_FORMS)
        bundle = self._as_given if preprocessed else self.bundle
        manifest = bundle.manifest
        if isinstance(images, np.ndarray) and not are_ready(images, manifest.preprocessing):
            batches.image_batch(images, manifest.preprocessing)
        # Masks wait for `rows`, which decodes them and resizes each with its image.
        masks = {name: each[name] for name in each.keys() & self.masks}
        masks = {name: x * len(images) if len(x) == 1 else x for name, x in masks.items()}
        each = {name: values for name, values in each.items() if name not in masks}
        options |= {name: values[0] for name, values in each.items() if len(values) == 1}
        request = resolve_options(manifest, options) if options or preprocessed else self.defaults
        if each := {name: values for name, values in each.items() if len(values) > 1} | masks:
            request = resolve_options(manifest, options | each, len(images))
        if not self.shares_pixels:
            check_request(request)
        return Question(images, targets, request, bundle, form == "png", preprocessed is False)

    def explainer_for(self, question: Question) -> Explainer:
        return Explainer(question.bundle, self._driver)

    def forward(self, graphs: Sequence[str], rows: list[Row], output: str) -> NDArray[Any]:
        pixels = np.array([row.pixels for row in rows])
        chunks = np.split(pixels, range(self.batch_size, len(rows), self.batch_size))
        return np.concatenate([self._driver.forward(graphs, {"pixels": x}, output) for x in chunks])

    def search(
        self, question: Question, rows: list[Row], deadlines: NDArray[np.float64], early: Early
    ) -> list[Explanation]:
        """At most `batch_size` rows, which have the question's options.

        Any thread may lower a deadline meanwhile.
        """
        return Engine(question.bundle, self._driver).search(
            question.request,
            _inputs(rows),
            [row.target for row in rows],
            until(deadlines),
            views=[row.view for row in rows],
            early=early,
        )

    def patch_turns(self) -> Turns:
        return Patcher(self.bundle, self._driver).turns()

    def start_patches(
        self, question: Question, rows: list[Row], deadlines: NDArray[np.float64]
    ) -> tuple[Batch, Callable[[], list[Explanation]]]:
        targets, views = [row.target for row in rows], [row.view for row in rows]
        engine = Engine(question.bundle, self._driver)
        return engine.start_patches(
            question.request, _inputs(rows), targets, until(deadlines), views
        )


def _inputs(rows: list[Row]) -> Tensors:
    inputs = {name: np.concatenate([row.tensors[name] for row in rows]) for name in rows[0].tensors}
    return inputs | {"pixels": np.array([row.pixels for row in rows])}


def open_models(
    paths: Sequence[Path],
    device: str,
    threads: int | None,
    model_name: str | None = None,
    shares_pixels: bool = False,
) -> list[Model]:
    """`model_name` renames a single bundle. Of several, one must have that name already."""
    # Links are not followed: `current -> v7` serves as "current".
    names = [Path(os.path.abspath(path)).name for path in paths]  # noqa: PTH100
    if model_name is not None and model_name not in names:
        if len(paths) > 1:
            raise InputError(
                f"--model_name {model_name!r} is none of {', '.join(names)}; serve one bundle, "
                "or give a folder that name"
            )
        names = [model_name]
    named: dict[str, Path] = {}
    for name, path in zip(names, paths, strict=True):
        if not (name and name.isprintable()) or "/" in name:
            advice = "pass another --model_name" if name == model_name else "rename the folder"
            raise InputError(f"{name!r} cannot be a model's name; {advice}")
        if name in named:
            raise InputError(
                f"{named[name]} and {path} would both be served as {name!r}; rename one"
            )
        named[name] = path
    return [Model(name, path, device, threads, shares_pixels) for name, path in named.items()]


def _check_scalar(value: object) -> None:
    if isinstance(value, list | dict):
        raise InputError("an option is a number, a name or a list of names")
    if isinstance(value, str) and len(value) > MAX_NAME_LENGTH:
        raise InputError(f"a name has at most {MAX_NAME_LENGTH:,} characters, not {len(value):,}")
