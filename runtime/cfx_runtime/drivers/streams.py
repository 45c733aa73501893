"""Memory, copies and waiting, on one CUDA stream for each GPU.

ONNX Runtime's own copies wait for the device each time, and its replays never select their GPU.
So its sessions are given this stream, and a request waits once, at its end.
"""

import ctypes
import functools
import sys
import weakref
from ctypes import c_size_t, c_void_p
from typing import Any, Protocol

import onnxruntime as ort

from cfx_runtime.errors import DeviceError

UPLOAD, DOWNLOAD = 1, 2
_NON_BLOCKING = 1


class Stream(Protocol):
    handle: int | None

    def select(self) -> None:
        """Make this stream's device the calling thread's."""

    def allocate(self, size: int, owner: object) -> tuple[int, int]:
        """The addresses of `size` bytes on the host and on the device, freed with `owner`."""

    def copy(self, destination: int, source: int, size: int, direction: int) -> None:
        """Queue a copy behind the work so far."""

    def synchronise(self) -> None:
        """Wait for the work so far."""

    def is_lost(self) -> bool:
        """Select the device, and tell if it has an error that lasts until the process ends."""


@functools.cache
def stream_of(gpu: int | None) -> Stream:
    return _HostStream() if gpu is None else _CudaStream(gpu)


class _CudaStream:
    def __init__(self, gpu: int) -> None:
        major = ort.cuda_version.partition(".")[0]
        name = f"cudart64_{major}.dll" if sys.platform == "win32" else f"libcudart.so.{major}"
        try:
            self._cudart = ctypes.CDLL(name)
        except OSError as error:
            raise DeviceError(f"{error}; install cfx-runtime with the 'gpu' extra") from error
        self._cudart.cudaGetErrorString.restype = ctypes.c_char_p
        self._gpu = gpu
        self.select()
        self.handle: int | None = self._create("cudaStreamCreateWithFlags", _NON_BLOCKING)
        self._stream = c_void_p(self.handle)

    def select(self) -> None:
        self._call("cudaSetDevice", self._gpu)

    def allocate(self, size: int, owner: object) -> tuple[int, int]:
        addresses = []
        for allocate, free in (("cudaMallocHost", "cudaFreeHost"), ("cudaMalloc", "cudaFree")):
            address = self._create(allocate, c_size_t(size))
            addresses.append(address)
            weakref.finalize(owner, getattr(self._cudart, free), c_void_p(address)).atexit = False
        return addresses[0], addresses[1]

    def copy(self, destination: int, source: int, size: int, direction: int) -> None:
        span = c_void_p(destination), c_void_p(source), c_size_t(size)
        self._call("cudaMemcpyAsync", *span, direction, self._stream)

    def synchronise(self) -> None:
        self._call("cudaStreamSynchronize", self._stream)

    def is_lost(self) -> bool:
        cudart = self._cudart
        lost = bool(cudart.cudaSetDevice(self._gpu) or cudart.cudaStreamSynchronize(self._stream))
        cudart.cudaGetLastError()
        return lost

    def _create(self, function: str, argument: Any) -> int:
        created = c_void_p()
        self._call(function, ctypes.byref(created), argument)
        return created.value or 0

    def _call(self, function: str, *arguments: Any) -> None:
        if code := getattr(self._cudart, function)(*arguments):
            self._cudart.cudaGetLastError()  # Or the next kernel would report it as its own.
            raise DeviceError(f"{function}: {self._cudart.cudaGetErrorString(code).decode()}")


class _HostStream:
    """For the CPU provider, on which the export's parity check and the tests run this driver."""

    handle: int | None = None

    def select(self) -> None:
        pass

    def allocate(self, size: int, owner: object) -> tuple[int, int]:
        host, device = ctypes.create_string_buffer(size), ctypes.create_string_buffer(size)
        weakref.finalize(owner, [host, device].clear).atexit = False
        return ctypes.addressof(host), ctypes.addressof(device)

    def copy(self, destination: int, source: int, size: int, direction: int) -> None:
        ctypes.memmove(destination, source, size)

    def synchronise(self) -> None:
        pass

    def is_lost(self) -> bool:
        return False
