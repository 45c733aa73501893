"""Check a caller's batch, and read it in chunks so that memory does not grow with its length."""

import io
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.errors import Error, InputError, InputTypeError
from cfx_runtime.inputs.blanks import maybe_blank_rows
from cfx_runtime.inputs.images import Array, ImageSource, as_array, is_tensor
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.inputs.views import View, whole_view
from cfx_runtime.limits import MAX_BATCH

Batch = Sequence[ImageSource] | Array

_ONE_IMAGE = (str, bytes, bytearray, memoryview, io.IOBase)


class Rows(NamedTuple):
    """A batch for the graphs' input `tensor`. `ready` is all of it, if no row needs reading.

    Features have no view.
    """

    tensor: str
    items: Any
    read_one: Callable[[Any], tuple[NDArray[Any], View | None]]
    ready: NDArray[Any] | None
    ready_view: View | None = None

    def read(
        self, chunk: range, errors: dict[int, Error]
    ) -> tuple[dict[int, View | None], NDArray[Any]]:
        """The usable rows' views by position, and those rows stacked. Others go to `errors`."""
        views: dict[int, View | None]
        if self.ready is not None and not errors:
            views = dict.fromkeys(chunk, self.ready_view)
            stacked = self.ready[chunk.start : chunk.stop]
            if self.ready_view:
                for row in maybe_blank_rows(stacked):
                    views[chunk[row]] = self.read_one(stacked[row])[1]
            return views, stacked
        rows = read_each(self.items[chunk.start : chunk.stop], self.read_one, errors, chunk.start)
        views = {index: view for index, (_, view) in rows.items()}
        return views, np.array([row for row, _ in rows.values()])


def image_batch(images: Any, preprocessing: Preprocessing) -> Batch:
    if is_tensor(images):
        _check_stacked(tuple(images.shape), preprocessing, channels_first=True)
        _check_length(len(images))
        images = list(images.detach().cpu())
    elif hasattr(images, "__array__"):
        images = np.asarray(images)
        if images.dtype.kind in "uifb":
            _check_stacked(images.shape, preprocessing, preprocessing.channels == 3)
    elif not isinstance(images, Iterable) or isinstance(images, _ONE_IMAGE):
        raise InputTypeError(
            f"a batch is a sequence of images or one stacked array, not {type(images).__name__}; "
            "put a single image in a list"
        )
    elif not isinstance(images, list | tuple):
        _check_length(operator.length_hint(images))
        images = list(itertools.islice(images, MAX_BATCH + 1))
    _check_length(len(images))
    return cast(Batch, images)


def image_rows(images: Any, preprocessing: Preprocessing) -> Rows:
    images = image_batch(images, preprocessing)
    if isinstance(images, np.ndarray) and preprocessing.is_ready(images.shape[1:], images.dtype):
        view = whole_view(preprocessing.width, preprocessing.height)
        ready = images.reshape(-1, *preprocessing.shape)
        return Rows("pixels", images, preprocessing.read, ready, view)
    return Rows("pixels", images, preprocessing.read, None)


def feature_rows(features: Any, shape: tuple[int, ...]) -> Rows:
    try:
        array = np.asarray(as_array(features) if is_tensor(features) else features)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputTypeError(f"features must be one array of floats: {error}") from error
    if array.shape[1:] != shape:
        wanted = ", ".join(map(str, shape))
        raise InputError(f"features must have shape (N, {wanted}), not {array.shape}")
    if array.dtype.kind != "f":
        raise InputTypeError(f"features must be floats, not {array.dtype}")
    _check_length(len(array))
    is_ready = array.dtype == np.float32 and np.isfinite(array).all()
    return Rows("features", array, _finite_features, array if is_ready else None)


def _finite_features(row: NDArray[Any]) -> tuple[NDArray[np.float32], None]:
    with np.errstate(over="ignore"):
        row = row.astype(np.float32, copy=False)
    if not np.isfinite(row).all():
        raise InputError("the features hold NaN or infinity, or values too large for float32")
    return row, None


def read_each(
    items: Iterable[Any], read: Callable[[Any], Any], errors: dict[int, Error], start: int = 0
) -> dict[int, Any]:
    """Read items numbered from `start`. Those that fail go to `errors`; those in it are skipped."""
    values = {}
    for index, item in enumerate(items, start):
        if index not in errors:
            try:
                values[index] = read(item)
            except Error as error:
                errors[index] = error
    return values


def raise_first(errors: dict[int, Error]) -> None:
    if errors:
        index = min(errors)
        error = errors[index]
        raise type(error)(f"item {index}: {error}") from error


def _check_stacked(
    shape: tuple[int, ...], preprocessing: Preprocessing, channels_first: bool
) -> None:
    one_colour_image = len(shape) == 3 and (shape[2] <= 4 < preprocessing.width)
    grey_or_channels_first = len(shape) == 3 and shape[0] == 3 and channels_first
    if len(shape) not in (3, 4) or one_colour_image:
        raise InputError(
            f"a stacked batch has shape (N, height, width) or (N, height, width, channels), "
            f"not {shape}; put a single image in a list"
        )
    if grey_or_channels_first:
        raise InputError(
            f"shape {shape} may be three grey images or one channels-first image; "
            "pass a list of the images"
        )


def _check_length(length: int) -> None:
    if length > MAX_BATCH:
        raise InputError(f"a batch holds at most {MAX_BATCH:,} images; pass them in chunks")
