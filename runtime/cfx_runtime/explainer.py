"""The public interface: load a bundle, predict and explain."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfx_runtime.answers.explanation import Explanation, Status
from cfx_runtime.bundle.reading import Bundle, read_bundle
from cfx_runtime.drivers.devices import open_driver
from cfx_runtime.drivers.protocol import Driver
from cfx_runtime.errors import Error, InputError, unknown_name
from cfx_runtime.inputs import batches
from cfx_runtime.inputs.batches import Batch
from cfx_runtime.inputs.images import ImageSource, Pixels, without_grey_axis
from cfx_runtime.inputs.targets import ClassIndex, Target, one_each
from cfx_runtime.search.options import Options, Request, resolve_options
from cfx_runtime.search.running import run_search, warm_search

Targets = Target | Sequence[Target] | NDArray[Any]
OnError = Literal["raise", "return"]


def load(
    path: str | os.PathLike[str], device: str = "auto", threads: int | None = None
) -> "Explainer":
    """Open a bundle on `"cpu"`, `"cuda"`, `"cuda:N"`, or with `"auto"` on a GPU if one works.

    `threads` caps the CPU threads that one call uses. The default is the cores available.
    """
    return open_explainer(read_bundle(path), device, threads)


def open_explainer(bundle: Bundle, device: str, threads: int | None = None) -> "Explainer":
    return Explainer(bundle, open_driver(bundle, device, threads))


class Explainer:
    """Answers questions about one bundle's classifier, from any thread. Made by `load`."""

    def __init__(self, bundle: Bundle, driver: Driver) -> None:
        self._bundle = bundle
        self._driver = driver
        self._manifest = bundle.manifest
        self._preprocessing = bundle.manifest.preprocessing
        self._class_index = ClassIndex(bundle.manifest.classes)
        self._default_request = resolve_options(bundle.manifest, {})

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the whole bundle, and opens it again on the same kind of device."""
        return open_explainer, (self._bundle, self._driver.device, self._driver.threads)

    @property
    def classes(self) -> list[str]:
        return list(self._manifest.classes)

    @property
    def methods(self) -> list[str]:
        return list(self._manifest.methods)

    @property
    def device(self) -> str:
        return self._driver.device

    def predict(self, images: Batch) -> NDArray[np.float32]:
        """The classifier's probabilities, [N, classes]."""
        shape = (len(self._manifest.classes),)
        return self._forward(self._manifest.predict, images, "probabilities", shape, np.float32)

    def reconstruct(self, images: Batch) -> Pixels:
        """What the VAE makes of each image before any step: uint8, [N, H, W] or [N, H, W, 3]."""
        if self._manifest.reconstruct is None:
            raise InputError("this bundle has no VAE, so there is nothing to reconstruct")
        graphs, shape = [self._manifest.reconstruct], self._preprocessing.shape
        pictures = self._forward(graphs, images, "answer", shape, np.uint8)
        return without_grey_axis(self._preprocessing.framed(pictures))

    def explain(
        self, image: ImageSource, target: Target = None, **options: Unpack[Options]
    ) -> Explanation:
        """What must change for the classifier to say `target` (by default, its runner-up)."""
        request, deadline = self._request(options)
        targets = [self._class_index.resolve(target)]
        inputs = {"pixels": self._preprocessing.apply(image)[None]}
        return run_search(self._bundle, self._driver, request, inputs, targets, deadline)[0]

    def explain_batch(
        self,
        images: Batch,
        targets: Targets = None,
        *,
        on_error: OnError = "raise",
        **options: Unpack[Options],
    ) -> list[Explanation]:
        """One explanation for each image, in order. Pass one target, or one for each image.

        With `on_error="return"`, a bad image or target gives an `invalid_input` row.
        """
        request, deadline = self._request(options)
        images = batches.image_batch(images, self._preprocessing)
        read = self._preprocessing.apply
        return self._explain_each("pixels", images, read, targets, on_error, request, deadline)

    def explain_features(
        self,
        features: ArrayLike,
        targets: Targets = None,
        *,
        on_error: OnError = "raise",
        **options: Unpack[Options],
    ) -> list[Explanation]:
        """Like `explain_batch`, for concept methods, from f_bottom's output: [N, features]."""
        request, deadline = self._request(options)
        if request.method.answer != "concepts":
            raise InputError("only concept methods start from features; this one needs images")
        shape = self._driver.row_shape(request.method.prepare, "features")
        rows, read = batches.feature_batch(features, shape), batches.finite_features
        return self._explain_each("features", rows, read, targets, on_error, request, deadline)

    def warm_up(self, batch_size: int = 1, **options: Unpack[Options]) -> None:
        """Pay now for the sessions, buffers and CUDA graphs of batches up to `batch_size`.

        It covers `predict` and one method and step rule; call it again for each other in use.
        """
        if type(batch_size) is not int or batch_size < 1:
            raise InputError(f"batch_size must be a whole number above 0, not {batch_size!r}")
        request, _ = self._request(options)
        method = request.method
        for rows in self._driver.warm_sizes(batch_size):
            pixels = {"pixels": np.zeros((rows, *self._preprocessing.shape), np.uint8)}
            self._driver.forward(self._manifest.predict, pixels, "probabilities")
            warm_search(self._driver, request, pixels)
            if self._manifest.reconstruct:
                self._driver.forward([self._manifest.reconstruct], pixels, "answer")
            if method.embed:
                shape = self._driver.row_shape(method.prepare, "features")
                warm_search(self._driver, request, {"features": np.ones((rows, *shape), "f4")})

    def _request(self, options: Options) -> tuple[Request, float]:
        started = time.monotonic()
        request = resolve_options(self._manifest, options) if options else self._default_request
        return request, started + request.time_limit

    def _explain_each(
        self,
        input_name: str,
        items: Batch,
        read: Callable[[Any], NDArray[Any]],
        targets: Any,
        on_error: OnError,
        request: Request,
        deadline: float,
    ) -> list[Explanation]:
        if on_error not in ("raise", "return"):
            raise unknown_name("on_error", on_error, ("raise", "return"))
        errors: dict[int, Error] = {}
        if (listed := one_each(targets, len(items))) is None:
            indices = dict.fromkeys(range(len(items)), self._class_index.resolve(targets))
        else:
            indices = batches.read_each(listed, self._class_index.resolve, errors)
        found: dict[int, Explanation] = {}
        for start in range(0, len(items), self._driver.max_rows):
            piece = items[start : start + self._driver.max_rows]
            rows = batches.read_each(piece, read, errors, start)
            if on_error == "raise":
                _raise_first(errors)
            if rows:
                inputs = {input_name: np.array([*rows.values()])}
                wanted = [indices[index] for index in rows]
                results = run_search(self._bundle, self._driver, request, inputs, wanted, deadline)
                found.update(zip(rows, results, strict=True))
        for index, error in errors.items():
            found[index] = Explanation(
                Status.INVALID_INPUT, error=str(error), bundle_id=self._bundle.id
            )
        return [found[index] for index in range(len(items))]

    def _forward(
        self, graphs: Sequence[str], images: Batch, output: str, shape: tuple[int, ...], dtype: Any
    ) -> NDArray[Any]:
        images = batches.image_batch(images, self._preprocessing)
        results = np.empty((len(images), *shape), dtype)
        errors: dict[int, Error] = {}
        for start in range(0, len(images), self._driver.max_rows):
            piece = slice(start, start + self._driver.max_rows)
            rows = batches.read_each(images[piece], self._preprocessing.apply, errors, start)
            _raise_first(errors)
            pixels = np.array([*rows.values()])
            results[piece] = self._driver.forward(graphs, {"pixels": pixels}, output)
        return results


def _raise_first(errors: dict[int, Error]) -> None:
    if errors:
        error = errors[index := min(errors)]
        raise type(error)(f"item {index}: {error}") from error
