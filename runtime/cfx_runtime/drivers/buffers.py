"""Device memory at fixed addresses, laid out so that many tensors move in one copy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from cfx_runtime.drivers.protocol import Tensors
from cfx_runtime.drivers.sessions import Provider

_ALIGNMENT = 256
_DTYPES: dict[str, type[np.generic]] = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8}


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
    """One allocation that holds several tensors."""

    def __init__(self, types: Mapping[str, TensorType], provider: Provider) -> None:
        self._types = types
        self._device = ("cpu", 0) if provider.gpu is None else ("cuda", provider.gpu)
        self._offsets = {}
        self._size = 0
        for name, kind in types.items():
            self._offsets[name] = self._size
            self._size += math.ceil(kind.size / _ALIGNMENT) * _ALIGNMENT
        self._memory = ort.OrtValue.ortvalue_from_shape_and_type(
            [max(1, self._size)], np.uint8, *self._device
        )

    def locations(self) -> dict[str, tuple[Any, ...]]:
        """For each tensor, the arguments that follow its name in `bind_input` or `bind_output`."""
        start = self._memory.data_ptr()
        return {
            name: (*self._device, kind.dtype, kind.shape, start + self._offsets[name])
            for name, kind in self._types.items()
        }

    def upload(self, tensors: Tensors) -> None:
        """Rows beyond those given become zeros, which a search takes as already finished."""
        staging = np.zeros(self._size, np.uint8)
        for name in self._types.keys() & tensors.keys():
            # Assigning converts the dtype, which `update_inplace` would not even check.
            self._view(staging, name)[: len(tensors[name])] = tensors[name]
        self._memory.update_inplace(staging)

    def download(self, rows: int) -> Tensors:
        raw = self._memory.numpy()
        return {name: self._view(raw, name)[:rows].copy() for name in self._types}

    def _view(self, raw: NDArray[np.uint8], name: str) -> NDArray[Any]:
        kind, start = self._types[name], self._offsets[name]
        return raw[start : start + kind.size].view(kind.dtype).reshape(kind.shape)
