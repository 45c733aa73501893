"""Stand-in CUDA libraries, on which onnxruntime-gpu places nodes, allocates, copies and captures.

There are two GPUs. Kernels do nothing, so no number that comes out of them means anything.
As in CUDA, a call that is forbidden during a capture fails, and so does that capture.
"""

import ctypes
import importlib.util
import mmap
import re
import subprocess
import threading
from collections import defaultdict, namedtuple
from contextlib import contextmanager
from pathlib import Path

# The name that the `gpu` extra installs it under.
CUDNN = "libcudnn.so.9"
OUT_OF_MEMORY, OLD_DRIVER, NO_KERNEL_IMAGE, ILLEGAL_ADDRESS = 2, 35, 209, 700
CUBLAS_NOT_INITIALIZED, CUBLAS_ALLOC_FAILED, CUBLAS_ARCH_MISMATCH = 1, 3, 8

_PRELUDE = """
#include <stdlib.h>
#include <string.h>
long (*observer)(const char *name, long a, long b, long c, long d, long e);
long sticky_error;
static __thread int device;

/* A handle starts with the number of the GPU that it was made on. */
static long handle(long out) {
    *(*(int **) out = calloc(64, sizeof(long))) = device;
    return 0;
}

/* The numbers follow a name and a UUID. Their order varies, and 9 is a workable value for each. */
static long describe(int *fields) {
    for (int i = 0; i < 160; i++) fields[i] = i < 72 ? 0 : 9;
    fields[77] = 32, fields[80] = 1024; /* The threads of a warp, and of a block. */
    return 0;
}

/* cuDNN offers one engine, which needs no memory, and may be noted as using the tensor cores. */
long tensor_cores;
static long attribute(int type, long *count, void *values) {
    enum { INT64 = 3, NUMERICAL_NOTE = 11, DESCRIPTOR = 15 };
    if (count) *count = type == DESCRIPTOR || (type == NUMERICAL_NOTE && tensor_cores);
    if (values && type != DESCRIPTOR) memset(values, 0, type == INT64 ? 8 : 4);
    return 0;
}

static int capturing, spoilt;
long captures;
const char *forbidden_call;
static long refuse(const char *name) {
    if (!spoilt) forbidden_call = name;
    spoilt = 1;
    return 900;
}

/* A captured upload reads its source again at every replay, so that must stay as it was. */
struct upload { void *source, *content; long size; struct upload *next; } *uploads;
static void note_upload(long source, long size) {
    struct upload *last = uploads;
    *(uploads = malloc(sizeof *uploads)) = (struct upload) {source, malloc(size), size, last};
    memcpy(uploads->content, source, size);
}
int overwritten_uploads(void) {
    int count = 0;
    for (struct upload *each = uploads; each; each = each->next)
        count += memcmp(each->source, each->content, each->size) != 0;
    return count;
}

static long words(int error) {
    switch (error) {
    case 2: return (long) "out of memory";
    case 35: return (long) "CUDA driver version is insufficient for CUDA runtime version";
    case 101: return (long) "invalid device ordinal";
    case 209: return (long) "no kernel image is available for execution on the device";
    case 700: return (long) "an illegal memory access was encountered";
    case 900: return (long) "operation not permitted when stream is capturing";
    case 901: return (long) "operation failed due to a previous error during capture";
    }
    return (long) "unknown error";
}

static long cublas_words(int error) {
    switch (error) {
    case 1: return (long) "the library was not initialized";
    case 3: return (long) "the resource allocation failed";
    case 8: return (long) "the function requires an architectural feature absent from the device";
    }
    return (long) "an internal operation failed";
}
"""
_ALLOCATE = "(*(void **) a = calloc(1, b + 1)) ? 0 : 2"
_COPY = "memmove((void *) a, (void *) b, c), 0"
# C expressions over the first six arguments. Any other function only reports success.
_RESULTS = {
    "cudaGetDeviceCount": "*(int *) a = 2, 0",
    "cudaGetDevice": "*(int *) a = device, 0",
    "cudaSetDevice": "(int) a < 2 ? device = a, 0 : 101",
    "cudaGetDeviceProperties": "describe((int *) a)",
    "cudaDeviceGetAttribute": "*(int *) a = 1024, 0",
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags": "*(int *) a = 1, 0",
    "cudaMemGetInfo": "*(long *) a = *(long *) b = 1L << 34, 0",
    "cudaMalloc": _ALLOCATE,
    "cudaMallocHost": _ALLOCATE,
    "cudaFreeHost": "free((void *) a), 0",
    "cudaFree": "free((void *) a), 0",
    "cudaMemcpy": _COPY,
    "cudaMemcpyAsync": f"capturing && (int) d == 1 ? note_upload(b, c) : 0, {_COPY}",
    "cudaStreamCreateWithFlags": "handle(a)",
    "cudaGraphInstantiate": "handle(a)",
    "cudaStreamBeginCapture": "capturing = 1, spoilt = 0, captures++, 0",
    "cudaStreamIsCapturing": "*(int *) b = capturing ? 1 + spoilt : 0, 0",
    "cudaStreamEndCapture": "capturing = 0, spoilt ? 901 : handle(b)",
    "cudaGetErrorString": "words(a)",
    "cudaGetErrorName": "words(a)",
    "cublasGetStatusString": "cublas_words(a)",
    "cudnnCreate": "handle(a)",
    "cudnnGetVersion": "92400",
    "cudnnGetErrorString": "words(a)",
    "cudnnBackendCreateDescriptor": "handle(b)",
    "cudnnBackendGetAttribute": "attribute(c, e, f)",
}
_FORBIDDEN_IN_A_CAPTURE = re.compile(
    r"cuda(\w+(Synchronize|Query)|(Malloc|Free)(Host)?|Host(Alloc|Register|Unregister)"
    r"|Memcpy(FromSymbol)?|Memset)"
)

Call = namedtuple("Call", "name arguments thread")
_Observer = ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_char_p, *[ctypes.c_long] * 5)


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
    functions[CUDNN] = sorted(names)
    for library in {*needed, "libcuda.so.1", CUDNN}:
        source = _PRELUDE + "".join(map(_definition, functions[library]))
        flags = ["-shared", "-fPIC", "-w", f"-Wl,-soname,{library}", "-Wl,--default-symver"]
        _output("gcc", "-x", "c", "-", "-o", folder / library, *flags, given=source)


class StandIns:
    """Loading them first makes the provider take them, whatever else is installed."""

    def __init__(self, folder, without=()):
        files = (file for file in folder.iterdir() if file.name not in without)
        self._libraries = [ctypes.CDLL(str(file)) for file in files]
        (self.runtime,) = (each for each in self._libraries if "libcudart" in each._name)

    @property
    def captures(self):
        return ctypes.c_long.in_dll(self.runtime, "captures").value

    @property
    def forbidden_call(self):
        """What last spoilt a capture. ONNX Runtime does not check every call's result."""
        return ctypes.c_char_p.in_dll(self.runtime, "forbidden_call").value

    @contextmanager
    def watched(self, error_of=lambda call: 0):
        """Yields the list of calls made meanwhile. `error_of` may give one an error to return."""
        calls = []

        @_Observer
        def observer(name, *arguments):
            calls.append(call := Call(name.decode(), arguments, threading.current_thread().name))
            return error_of(call) or 0

        self.set("observer", ctypes.cast(observer, ctypes.c_void_p).value)
        try:
            yield calls
        finally:
            self.set("observer", 0)

    def set(self, variable, value):
        for library in self._libraries:
            ctypes.c_long.in_dll(library, variable).value = value


def gpu_of(handle):
    return ctypes.c_int.from_address(handle).value


def _definition(name):
    failure = f'observer ? observer("{name}", a, b, c, d, e) : sticky_error'
    forbidden = bool(_FORBIDDEN_IN_A_CAPTURE.fullmatch(name))
    return f"""long {name}(long a, long b, long c, long d, long e, long f) {{
        long error = {0 if "GetError" in name else failure};
        if ({int(forbidden)} && capturing) return refuse("{name}");
        return error ? error : ({_RESULTS.get(name.removesuffix("_v2"), "0")});
    }}"""


def _output(*command, given=None):
    return subprocess.run(command, input=given, check=True, capture_output=True, text=True).stdout
