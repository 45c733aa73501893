"""Stand-in CUDA libraries, on which onnxruntime-gpu places nodes, allocates, copies and captures.

Kernels do nothing, so no number that comes out of them means anything.
"""

import ctypes
import importlib.util
import mmap
import re
import subprocess
from collections import defaultdict
from pathlib import Path

# The name that the `gpu` extra installs it under.
_CUDNN = "libcudnn.so.9"
_PRELUDE = """
#include <stdlib.h>
#include <string.h>
long bytes_left = 1L << 40;
static long handle[64];
"""
_ALLOCATE = "(*(void **) a = calloc(1, b + 1)) ? 0 : 2"
_COPY = "memmove((void *) a, (void *) b, c), 0"
_HANDLE = "*(void **) a = handle, 0"
# C expressions over the first three arguments. Any other function only reports success.
_RESULTS = {
    "cudaGetDeviceCount": "*(int *) a = 1, 0",
    "cudaGetDevice": "*(int *) a = 0",
    "cudaGetDeviceProperties": "describe((int *) a)",
    "cudaMemGetInfo": "*(long *) a = *(long *) b = 1L << 34, 0",
    "cudaMalloc": f"b > bytes_left ? 2 : {_ALLOCATE}",
    "cudaMallocHost": _ALLOCATE,
    "cudaFree": "free((void *) a), 0",
    "cudaMemcpy": _COPY,
    "cudaMemcpyAsync": _COPY,
    "cudaStreamCreateWithFlags": _HANDLE,
    "cudnnCreate": _HANDLE,
    "cudaGraphInstantiate": _HANDLE,
    "cudaStreamEndCapture": "*(void **) b = handle, 0",
    "cudaGetErrorString": '(long) "out of memory"',
}
# The numbers follow a name and a UUID. Their order varies, and 9 is a workable value for each.
_DESCRIBE = """
static long describe(int *fields) {
    for (int i = 0; i < 160; i++) fields[i] = i < 72 ? 0 : 9;
    return 0;
}
"""


def build(folder):
    """Compile a library for each that the CUDA provider links to."""
    package = Path(importlib.util.find_spec("onnxruntime").origin).parent
    provider = package / "capi" / "libonnxruntime_providers_cuda.so"
    needed = re.findall(r"\[(lib(?:cu|nv)\S+)\]", _output("readelf", "--dynamic", provider))
    functions = defaultdict(list)
    for line in _output("nm", "--dynamic", "--undefined-only", provider).splitlines():
        name, _, version = line.split()[-1].partition("@")
        functions["libcuda.so.1" if re.match("cu[A-Z]", name) else version].append(name)
    # cuDNN is opened on first use, so its functions appear only as strings.
    with provider.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        names = {name.decode() for name in re.findall(rb"cudnn[A-Z]\w+(?=\0)", content)}
    functions[_CUDNN] = sorted(names)
    for library in {*needed, "libcuda.so.1", _CUDNN}:
        source = _PRELUDE + _DESCRIBE + "".join(map(_definition, functions[library]))
        flags = ["-shared", "-fPIC", "-w", f"-Wl,-soname,{library}", "-Wl,--default-symver"]
        _output("gcc", "-x", "c", "-", "-o", folder / library, *flags, given=source)


class StandIns:
    """Loading them first makes the provider take them, whatever else is installed."""

    def __init__(self, folder):
        libraries = {file.name: ctypes.CDLL(str(file)) for file in folder.iterdir()}
        self._runtime = next(libraries[name] for name in libraries if name.startswith("libcudart"))

    def calls(self, function):
        return ctypes.c_long.in_dll(self._runtime, f"calls_{function}").value

    def limit_allocations(self, size):
        ctypes.c_long.in_dll(self._runtime, "bytes_left").value = size


def _definition(name):
    result = _RESULTS.get(name.removesuffix("_v2"), "0")
    body = f"calls_{name}++; return {result};"
    return f"long calls_{name}; long {name}(long a, long b, long c) {{ {body} }}\n"


def _output(*command, given=None):
    return subprocess.run(command, input=given, check=True, capture_output=True, text=True).stdout
