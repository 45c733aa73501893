"""Device memory at fixed addresses, laid out so that many tensors move in one copy."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort

from cfx_runtime.drivers.interface import Tensors
from cfx_runtime.drivers.streams import DOWNLOAD, UPLOAD, stream_of

_ALIGNMENT = 256
_DTYPES: dict[str, type[np.generic]] = {
    "tensor(float)": np.float32,
    "tensor(uint8)": np.uint8,
    "tensor(uint16)": np.uint16,
}


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    dtype: type[np.generic]

    @classmethod
    def of(cls, port: ort.NodeArg, rows: int) -> "TensorType":
        return cls((rows, *port.shape[1:]), _DTYPES[port.type])

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Block:
    """One allocation on the device, its mirror on the host, and the tensors that they hold.

    A copy names tensors that are neighbours in `types`, in that order.
    """

    def __init__(self, types: Mapping[str, TensorType], gpu: int | None) -> None:
        self._stream = stream_of(gpu)
        self._spans, size = {}, 0
        for name, kind in types.items():
            self._spans[name] = slice(size, size + kind.size)
            size += math.ceil(kind.size / _ALIGNMENT) * _ALIGNMENT
        self._host, self._device = self._stream.allocate(size, self)
        self._mirror = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(self._host))
        self._views = {
            name: self._mirror[self._spans[name]].view(kind.dtype).reshape(kind.shape)
            for name, kind in types.items()
        }
        device = ("cpu", 0) if gpu is None else ("cuda", gpu)
        # For each tensor, the arguments that follow its name in `bind_input` or `bind_output`.
        self.locations: dict[str, tuple[Any, ...]] = {
            name: (*device, kind.dtype, kind.shape, self._device + self._spans[name].start)
            for name, kind in types.items()
        }

    def upload(self, names: Sequence[str], tensors: Tensors) -> None:
        """Rows beyond those given become zeros, which a search takes as already finished."""
        span = self._span(names)
        self._mirror[span] = 0
        for name in names:
            if name in tensors:
                self._views[name][: len(tensors[name])] = tensors[name]
        self._send(span)

    def download(self, names: Sequence[str], rows: int) -> Tensors:
        """Waits for all the work so far. Until then, the mirror may still be being read."""
        self._fetch(self._span(names))
        return {name: self._views[name][:rows].copy() for name in names}

    def save(self) -> bytes:
        self._fetch(slice(0, len(self._mirror)))
        return self._mirror.tobytes()

    def restore(self, saved: bytes) -> None:
        self._mirror[:] = np.frombuffer(saved, np.uint8)
        self._send(slice(0, len(saved)))

    def _span(self, names: Sequence[str]) -> slice:
        return slice(self._spans[names[0]].start, self._spans[names[-1]].stop)

    def _send(self, span: slice) -> None:
        start, size = span.start, span.stop - span.start
        self._stream.copy(self._device + start, self._host + start, size, UPLOAD)

    def _fetch(self, span: slice) -> None:
        start, size = span.start, span.stop - span.start
        self._stream.copy(self._host + start, self._device + start, size, DOWNLOAD)
        self._stream.synchronise()
