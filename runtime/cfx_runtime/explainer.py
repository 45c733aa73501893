"""The public interface: load a bundle, predict and explain."""

import math
import os
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfx_runtime.answers.explanation import Explanation, keep_given
from cfx_runtime.answers.status import Status
from cfx_runtime.array_maths import enlarged_to
from cfx_runtime.bundle.declarations import MAPS
from cfx_runtime.bundle.reading import Bundle, read_bundle
from cfx_runtime.drivers.devices import open_driver
from cfx_runtime.drivers.freed_memory import release_freed_memory
from cfx_runtime.drivers.interface import Driver
from cfx_runtime.errors import Error, InputError, unknown_name
from cfx_runtime.inputs import batches
from cfx_runtime.inputs.batches import Batch
from cfx_runtime.inputs.image_warnings import WarningSummary
from cfx_runtime.inputs.images import ImageSource, Pixels, without_grey_axis
from cfx_runtime.inputs.preprocessed import Unstated
from cfx_runtime.inputs.targets import Target, one_each
from cfx_runtime.patches.patcher import Patcher
from cfx_runtime.search.engine import Engine
from cfx_runtime.search.option_values import concept_indices
from cfx_runtime.search.options import Request, check_maps, resolve_options
from cfx_runtime.search.results import NO_CLASS

Targets = Target | Sequence[Target] | NDArray[Any]
OnError = Literal["raise", "return"]

_NEEDS_IMAGES = "only concept methods start from features; this one needs images"
# An answer in words is small, and the images that a long batch keeps for figures would not be.
_MOST_BYTES_FOR_FIGURES = 64 << 20


def load(
    path: str | os.PathLike[str], device: str = "auto", threads: int | None = None
) -> "Explainer":
    """Open a bundle.

    Args:
        path: The folder that `cfx build` or `cfx-export` wrote.
        device: `"cpu"`, `"cuda"`, `"cuda:N"`, or `"auto"` for a GPU if one works.
        threads: The most CPU threads that one call uses. By default, the cores available.

    Raises:
        FileNotFoundError: The folder is not a bundle, or lacks a file.
        ValueError: The bundle is damaged or from a later release, or an argument is bad.
        RuntimeError: The device that was asked for cannot be used.
        ImportError: ONNX Runtime is not installed.
    """
    return open_explainer(read_bundle(path), device, threads)


def open_explainer(bundle: Bundle, device: str, threads: int | None = None) -> "Explainer":
    return Explainer(bundle, open_driver(bundle, device, threads))


def engine_of(explainer: "Explainer") -> Engine:
    """For cfx's own modules. It is no method, since those are public."""
    return explainer._engine


class Explainer:
    """Answers questions about one bundle's classifier, from any thread. Made by `load`.

    Each error that it raises is a `cfx_runtime.Error` as well as the builtin that is named. Any
    call raises `RuntimeError` if the device fails, and `MemoryError` if it runs out of memory.
    """

    def __init__(self, bundle: Bundle, driver: Driver) -> None:
        self._engine = Engine(bundle, driver)
        self._bundle = bundle
        self._driver = driver
        self._manifest = bundle.manifest
        self._preprocessing = Unstated.of(bundle.manifest.preprocessing)
        self._class_index = bundle.manifest.class_index
        self._default_request = resolve_options(bundle.manifest, {})

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the whole bundle, and opens it again on the same kind of device."""
        return open_explainer, (self._bundle, self._driver.device, self._driver.threads)

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of `predict`'s columns."""
        return list(self._manifest.classes)

    @property
    def methods(self) -> list[str]:
        """The names that the option `method` takes. The first is the default."""
        return list(self._manifest.methods)

    @property
    def device(self) -> str:
        """Where the graphs run: `"cpu"`, `"cuda"` or `"cuda:N"`."""
        return self._driver.device

    def predict(self, images: Batch, *, preprocessed: bool | None = None) -> NDArray[np.float32]:
        """The classifier's probabilities, [N, classes]. A row is NaN where the model gives that.

        Args:
            images: A sequence of what `explain` takes, or one stacked array or tensor.
            preprocessed: As for `explain`.

        Raises:
            ValueError: An image cannot be used. The message gives its position.
            FileNotFoundError: A path leads to no file.
        """
        shape = (len(self._manifest.classes),)
        reader = self._reader(preprocessed)
        return reader._forward(self._manifest.predict, images, "probabilities", shape, np.float32)

    def reconstruct(self, images: Batch, *, preprocessed: bool | None = None) -> Pixels:
        """What the VAE makes of each image before any step: uint8, [N, H, W] or [N, H, W, 3].

        Args:
            images, preprocessed: As for `predict`.

        Raises:
            ValueError: The bundle has no VAE, or an image cannot be used.
            FileNotFoundError: A path leads to no file.
        """
        if preprocessed is not None:
            return self._reader(preprocessed).reconstruct(images)
        if self._manifest.reconstruct is None:
            raise InputError("this bundle has no VAE, so there is nothing to reconstruct")
        graphs, shape = [self._manifest.reconstruct], self._preprocessing.shape
        pictures = self._forward(graphs, images, "answer", shape, np.uint8)
        return without_grey_axis(self._preprocessing.framed(pictures))

    def explain(
        self,
        image: ImageSource,
        target: Target = None,
        *,
        preprocessed: bool | None = None,
        **options: Any,
    ) -> Explanation:
        """What must change for the classifier to say `target`. A failed search is a status.

        Args:
            image: A path, encoded bytes, a binary file, a PIL image, or a uint8 array or tensor.
                A bundle that was built from 16-bit images takes uint16, and answers in it.
            target: A class name or index, or a label to turn over. By default the runner-up, or
                the label nearest its threshold.
            preprocessed: `True` if the image is pixels at the model's size, or the model's own
                float input. An array of that size needs `True` or `False`, if the model crops.
            **options: `method`, `step_rule`, `time_limit` in seconds, `maps`, and the options and
                inputs that the method declares, such as `confidence`, `borrow` and `exclude`.
                `cfx inspect` lists them. `None` stands for the default. `region` is a boolean
                array or a mask picture of the image's size, outside which nothing changes.

        Raises:
            ValueError: The image, the target or an option cannot be used, or the model gives NaN.
            TypeError: An argument is of the wrong type, or an option is unknown.
            FileNotFoundError: The path leads to no file.
        """
        if preprocessed is not None:
            return self._reader(preprocessed).explain(image, target, **options)
        request, deadline = self._request(options)
        targets = [self._class_index.resolve(target)]
        pixels, view = self._preprocessing.read(image)
        inputs, own = request.own_row(0, view) if request.each else ({}, {})
        inputs["pixels"] = pixels[None]
        results = self._engine.search(request, inputs, targets, deadline, views=(view,))
        if results[0].error:
            raise InputError(results[0].error)
        results[0].options.update(own)
        return results[0]

    def explain_batch(
        self,
        images: Batch,
        targets: Targets = None,
        *,
        on_error: OnError = "raise",
        preprocessed: bool | None = None,
        **options: Any,
    ) -> list[Explanation]:
        """One explanation for each image, in order.

        Args:
            images, preprocessed: As for `predict`.
            targets: One target, or one for each image.
            on_error: With `"return"`, an image that is bad, or whose own target or option is,
                gives an `invalid_input` row in place of an error.
            **options: As for `explain`. Each that the method declares takes one value, or one
                for each image.

        Raises:
            ValueError, TypeError, FileNotFoundError: As `explain` does, with the item's position.
        """
        if preprocessed is not None:
            return self._reader(preprocessed).explain_batch(
                images, targets, on_error=on_error, **options
            )
        rows = batches.image_rows(images, self._preprocessing)
        return self._explain_each(rows, targets, on_error, options)

    def explain_features(
        self,
        features: ArrayLike,
        targets: Targets = None,
        *,
        on_error: OnError = "raise",
        **options: Any,
    ) -> list[Explanation]:
        """Like `explain_batch`, for concept methods, without running f_bottom again.

        Args:
            features: f_bottom's output, as floats: [N, features].
            targets, on_error, **options: As for `explain_batch`.

        Raises:
            ValueError: The method needs images, or the features have another shape or hold NaN.
            TypeError: As `explain_batch` does, or the features are not floats.
        """
        rows = batches.feature_rows(features, self._feature_shape)
        return self._explain_each(rows, targets, on_error, options)

    def locate(
        self, image: ImageSource, concepts: Iterable[str], *, preprocessed: bool | None = None
    ) -> NDArray[np.float32]:
        """Where the classifier's evidence for each concept lies: [concepts, H, W] in 0..1.

        A map has the model's input size, and covers the `box` of the image's explanations.

        Args:
            image, preprocessed: As for `explain`.
            concepts: Names among the bundle's concepts.

        Raises:
            ValueError: The bundle has no maps, or the image or a concept cannot be used.
            TypeError, FileNotFoundError: As `explain` does.
        """
        reader, methods = self._reader(preprocessed), self._manifest.methods
        method = next((x for x in methods.values() if x.locate), self._default_request.method)
        check_maps(self._manifest, method)
        indices = concept_indices("concepts", method.concepts, concepts)
        pixels = reader._read(image)
        grids = self._engine.features_and_maps(method, {"pixels": pixels[None]})[MAPS][0]
        if np.isnan(grids).any():
            raise InputError(NO_CLASS)
        maps = np.empty((len(indices), *pixels.shape[:2]), np.float32)
        for row, index in enumerate(indices):
            maps[row] = enlarged_to(grids[index], *maps.shape[1:])
        return maps

    def evidence(
        self, image: ImageSource, target: Target = None, *, preprocessed: bool | None = None
    ) -> NDArray[np.float32]:
        """Where the image speaks for a class: [H, W] in 0..1, over the model's input.

        Args:
            image, preprocessed: As for `explain`.
            target: A class or a label, or `no X`. By default, what the model says of the image.

        Raises:
            ValueError: The bundle has no patches, or the image or the target cannot be used.
            TypeError, FileNotFoundError: As `explain` does.
        """
        patcher, outcome = Patcher(self._bundle, self._driver), self._class_index.resolve(target)
        pixels = self._reader(preprocessed)._read(image)
        evidence = patcher.evidence(pixels, outcome)
        if evidence is None:
            raise InputError(NO_CLASS)
        return evidence

    def warm_up(self, batch_size: int = 1, **options: Any) -> None:
        """Pay now for the sessions, buffers and CUDA graphs of batches up to `batch_size`.

        It covers `predict` and one method and step rule; call it again for each other in use.

        Args:
            batch_size: The largest batch that calls will have.
            **options: As for `explain`.

        Raises:
            ValueError, TypeError: `batch_size` or an option cannot be used.
        """
        if type(batch_size) is not int or batch_size < 1:
            raise InputError(f"batch_size must be a whole number above 0, not {batch_size!r}")
        request, _ = self._request(options)
        dtype = self._preprocessing.dtype
        for rows in self._driver.warm_sizes(batch_size):
            pixels = {"pixels": np.zeros((rows, *self._preprocessing.shape), dtype)}
            self._driver.forward(self._manifest.predict, pixels, "probabilities")
            self._engine.warm_up(request, pixels)
            if self._manifest.reconstruct:
                self._driver.forward([self._manifest.reconstruct], pixels, "answer")
            if request.method.embed:
                features = np.ones((rows, *self._feature_shape), np.float32)
                self._engine.warm_up(request, {"features": features})
        release_freed_memory()

    def _reader(self, preprocessed: bool | None) -> "Explainer":
        if preprocessed is None:
            return self
        return self._as_given if preprocessed else self._as_whole

    @cached_property
    def _as_whole(self) -> "Explainer":
        explainer = Explainer(self._bundle, self._driver)
        explainer._preprocessing = self._manifest.preprocessing
        return explainer

    @cached_property
    def _as_given(self) -> "Explainer":
        return Explainer(self._bundle.for_preprocessed(), self._driver)

    @cached_property
    def _feature_shape(self) -> tuple[int, ...]:
        method = next((x for x in self._manifest.methods.values() if x.concepts), None)
        if method is None:
            raise InputError(_NEEDS_IMAGES)
        return self._driver.row_shape(method.prepare, "features")

    def _read(self, image: ImageSource) -> Pixels:
        """For a call whose result has no place for warnings."""
        pixels, view = self._preprocessing.read(image)
        summary = WarningSummary()
        summary.add("item 0", view.warnings)
        summary.warn(depth=2)
        return pixels

    def _request(self, options: dict[str, Any], images: int | None = None) -> tuple[Request, float]:
        started, request = time.monotonic(), self._default_request
        if options:
            request = resolve_options(self._manifest, options, images)
        return request, started + request.time_limit

    def _explain_each(
        self, rows: batches.Rows, targets: Any, on_error: OnError, options: dict[str, Any]
    ) -> list[Explanation]:
        count = len(rows.items)
        request, deadline = self._request(options, count)
        if rows.tensor == "features" and not request.method.concepts:
            raise InputError(_NEEDS_IMAGES)
        if on_error not in ("raise", "return"):
            raise unknown_name("on_error", on_error, ("raise", "return"))
        errors: dict[int, Error] = {}
        if (listed := one_each(targets, count)) is None:
            indices = dict.fromkeys(range(count), self._class_index.resolve(targets))
        else:
            indices = batches.read_each(listed, self._class_index.resolve, errors)
        if request.each and on_error == "raise" and count > self._driver.max_rows:
            batches.read_each(range(count), request.check_own, errors)
        results: dict[int, Explanation] = {}
        size = self._engine.chunk_rows(request, count)
        for chunk in self._chunks(count, size):
            started = time.monotonic()
            usable, stacked = rows.read(chunk, errors)
            own = {}
            if request.each:
                asked = ((index, usable.get(index)) for index in chunk)
                own = batches.read_each(asked, lambda x: request.own_row(*x), errors, chunk.start)
                stacked = stacked[[index in own for index in usable]]
                usable = {index: usable[index] for index in own}
            if on_error == "raise":
                batches.raise_first(errors)
            if not usable:
                continue
            inputs, wanted = {rows.tensor: stacked}, [indices[index] for index in usable]
            if own:
                for name in request.row:
                    inputs[name] = np.concatenate([own[index][0][name] for index in usable])
            # The later chunks must still be read and classified within the limit.
            least = time.monotonic() - started + self._engine.least_seconds(request.method, size)
            end = deadline - least * (count - chunk.stop) / size
            found = self._engine.search(request, inputs, wanted, end, views=[*usable.values()])
            if on_error == "raise":
                failed = zip(usable, found, strict=True)
                batches.raise_first({n: InputError(x.error) for n, x in failed if x.error})
            kept = len(results) * math.prod(self._preprocessing.shape)
            if request.method.concepts and kept > _MOST_BYTES_FOR_FIGURES:
                keep_given(found, [None] * len(found))
            results.update(zip(usable, found, strict=True))
            for index, (_, stated) in own.items():
                results[index].options.update(stated)
        for index, error in errors.items():
            results[index] = Explanation(
                Status.INVALID_INPUT, error=str(error), bundle_id=self._bundle.id
            )
        return [results[index] for index in range(count)]

    def _forward(
        self, graphs: Sequence[str], images: Batch, output: str, shape: tuple[int, ...], dtype: Any
    ) -> NDArray[Any]:
        rows = batches.image_rows(images, self._preprocessing)
        results, summary = np.empty((len(rows.items), *shape), dtype), WarningSummary()
        errors: dict[int, Error] = {}
        for chunk in self._chunks(len(results), self._driver.max_rows):
            views, stacked = rows.read(chunk, errors)
            batches.raise_first(errors)
            for index, view in views.items():
                if view and view.warnings:
                    summary.add(f"item {index}", view.warnings)
            inputs = {rows.tensor: stacked}
            results[chunk.start : chunk.stop] = self._driver.forward(graphs, inputs, output)
        summary.warn(depth=2)
        return results

    def _chunks(self, count: int, size: int) -> list[range]:
        """So that memory does not grow with a batch's length."""
        return [range(start, min(start + size, count)) for start in range(0, count, size)]
