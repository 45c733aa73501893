"""Choose the device, its driver, and the number of threads."""

import contextlib
import ctypes
import io
import logging
import math
import os
import re
import sys
import warnings
from pathlib import Path

import numpy as np

from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.interface import Driver
from cfx_runtime.drivers.reference_probabilities import check_probabilities, predict_reference
from cfx_runtime.errors import DeviceError, InputError, needs_extra

_log = logging.getLogger(__name__)


def open_driver(bundle: Bundle, device: str, threads: int | None) -> Driver:
    driver = _choose_driver(bundle, device, threads)
    _log.debug("device=%r chose %s, with %d threads", device, driver.device, driver.threads)
    return driver


def _choose_driver(bundle: Bundle, device: str, threads: int | None) -> Driver:
    choice = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,4}))?", str(device))
    if choice is None:
        raise InputError(f"unknown device {device!r}; choose auto, cpu, cuda or cuda:N")
    if threads is not None and (type(threads) is not int or not 1 <= threads <= 1024):
        raise InputError(f"threads must be a whole number from 1 to 1024, not {threads!r}")
    with needs_extra("cpu"):
        from cfx_runtime.drivers.loop import LoopDriver
    threads = threads or usable_cores()
    if choice[0].startswith("cuda"):
        return _open_cuda(bundle, int(choice[1] or 0), threads)
    if choice[0] == "auto" and (reason := why_no_cuda()):
        _log.debug("no CUDA: %s", reason)
    elif choice[0] == "auto":
        try:
            return _open_cuda(bundle, 0, threads)
        except DeviceError as error:
            warnings.warn(f"device='auto' chose the CPU: {error}", RuntimeWarning, stacklevel=5)
    return LoopDriver(bundle, threads)


def why_no_cuda() -> str | None:
    """The reasons that can be told without starting CUDA."""
    import onnxruntime as ort

    if "CUDAExecutionProvider" not in ort.get_available_providers():
        return (
            "this onnxruntime is built for the CPU only; uninstall onnxruntime and "
            "onnxruntime-gpu, then install cfx-runtime with the 'gpu' extra"
        )
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        return f"no NVIDIA driver was found ({error})"
    return None


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """ONNX Runtime would count the host's cores, whatever a container is allowed."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                return max(1, min(cores, math.floor(quota / period)))
    return cores


def _open_cuda(bundle: Bundle, gpu: int, threads: int) -> Driver:
    import onnxruntime as ort

    from cfx_runtime.drivers.bound import BoundDriver
    from cfx_runtime.drivers.sessions import Provider

    if reason := why_no_cuda():
        raise DeviceError(f"cannot use CUDA: {reason}")
    # It reports missing libraries by printing, which would corrupt `--json` output.
    with contextlib.redirect_stdout(io.StringIO()) as complaints:
        ort.preload_dlls()
    driver = BoundDriver(bundle, Provider(gpu, threads))
    method = bundle.manifest.methods[bundle.manifest.default_method]
    preprocessing = bundle.manifest.preprocessing
    blank = {"pixels": np.zeros((1, *preprocessing.shape), preprocessing.dtype)}
    try:
        # Sessions open on a GPU that cannot run them. Only kernels, and cuDNN's among them, tell.
        check_probabilities(bundle, predict_reference(bundle, driver), driver.device)
        if method.patches:  # It searches on the host, and this graph confirms its erasures.
            confirmed = predict_reference(bundle, driver, [method.prepare])
            check_probabilities(bundle, confirmed, driver.device)
        elif method.rules:
            driver.search(method, method.rules[method.default_rule], blank, deadline=0)
    except DeviceError as error:
        missing = complaints.getvalue().partition("\n")[0]
        raise DeviceError(f"cannot use {driver.device}: {error} {missing}".strip()) from error
    return driver
