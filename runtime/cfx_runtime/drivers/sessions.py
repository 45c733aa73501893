"""Create ONNX Runtime sessions with the options that the runtime relies on."""

import logging
import re
from dataclasses import dataclass

import onnxruntime as ort

from cfx_runtime.bundle import mapped_weights
from cfx_runtime.bundle.manifest import WEIGHTS_FILE
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.freed_memory import release_freed_memory
from cfx_runtime.drivers.streams import stream_of
from cfx_runtime.errors import DeviceError, Error, OutOfMemoryError

BATCH_AXIS = "batch"
CUDA = "CUDAExecutionProvider"

_FATAL_ONLY = 4
_OUT_OF_MEMORY = (
    "out of memory",
    "failed to allocate memory",
    "alloc_failed",
    "allocation_failed",
    "resource allocation failed",
    "bad_alloc",
    "is smaller than requested bytes",
)
_NO_CUDNN = "cuDNN was not found; install cfx-runtime with the 'gpu' extra"
_UNSUPPORTED_CARD = (
    "this onnxruntime-gpu has no code for this GPU; use a card that docs/gpu.md lists, or install "
    "a build for this one"
)
# The words of CUDA's libraries or ONNX Runtime, and what they mean for the user.
_CAUSES = {
    "no kernel image": _UNSUPPORTED_CARD,
    "architectural feature absent": _UNSUPPORTED_CARD,
    "arch_mismatch": _UNSUPPORTED_CARD,
    "library was not initialized": "cuBLAS could not start; see in nvidia-smi that the GPU has "
    "free memory, and a driver that docs/gpu.md lists",
    "driver version is insufficient": "the NVIDIA driver is too old for this onnxruntime-gpu; "
    "update the driver",
    "cudnn is unavailable": _NO_CUDNN,
    "cudnn is not available": _NO_CUDNN,
    "invalid device ordinal": "there is no GPU of that number; see nvidia-smi and "
    "CUDA_VISIBLE_DEVICES",
}
# ONNX Runtime reports a library's failure amid C++ signatures and the paths of its own source.
_FAILED_CALL = re.compile(r"(?P<failure>\w+ failure \d+: .*?) ; GPU=.*?expr=(?P<call>[\w:.]+)")

_log = logging.getLogger(__name__)
_has_shared_arena = False


@dataclass(frozen=True)
class Provider:
    """Where sessions run: on the GPU of this index, or on the CPU for `None`."""

    gpu: int | None = None
    threads: int = 1
    cuda_graphs: bool = True

    @property
    def device(self) -> str:
        if self.gpu is None:
            return "cpu"
        return f"cuda:{self.gpu}" if self.gpu else "cuda"


def share_one_arena() -> None:
    """Make later CPU sessions share their memory, where each would keep its own peak.

    The arena is never freed, and replaces any that the program has registered. So this is only for
    a process that cfx owns.
    """
    global _has_shared_arena
    kind = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = ort.OrtMemoryInfo("Cpu", kind, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({}))
    _has_shared_arena = True


def session_options(bundle: Bundle, provider: Provider, rows: int | None) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY  # Errors arrive as exceptions as well.
    on_gpu_alone = provider.gpu is not None and provider.cuda_graphs
    options.intra_op_num_threads = 1 if on_gpu_alone else provider.threads
    if provider.gpu is not None and not provider.cuda_graphs:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if _has_shared_arena and provider.gpu is None:
        options.add_session_config_entry("session.use_env_allocators", "1")
    if rows is not None:
        options.add_free_dimension_override_by_name(BATCH_AXIS, rows)
    weights = bundle.files[WEIGHTS_FILE]
    options.add_external_initializers_from_files_in_memory(
        [WEIGHTS_FILE], [weights], [len(weights)]
    )
    return options


def open_session(
    bundle: Bundle, graph: str, provider: Provider, rows: int | None = None
) -> ort.InferenceSession:
    """`rows` fixes the batch size, which folds away the shape arithmetic."""
    name, settings = "CPUExecutionProvider", {}
    if provider.gpu is not None:
        name = CUDA
        settings = {
            "enable_cuda_graph": str(int(provider.cuda_graphs)),
            "user_compute_stream": str(stream_of(provider.gpu).handle),
            # Off, it keeps float32 exact, but also keeps float16 convolutions off the tensor cores.
            "use_tf32": str(int(graph in bundle.manifest.float16_graphs)),
            # Shapes are fixed, so an arena that doubles would only waste memory.
            "arena_extend_strategy": "kSameAsRequested",
        }
        if provider.gpu:  # Naming GPU 0, the default, would log a warning for each session.
            settings["device_id"] = str(provider.gpu)
    options = session_options(bundle, provider, rows)
    session = ort.InferenceSession(
        bundle.files[graph], options, providers=[(name, settings)], enable_fallback=0
    )
    if session.get_providers()[0] != name:
        raise DeviceError(
            "onnxruntime could not load its CUDA provider; check that the CUDA and cuDNN "
            "libraries of onnxruntime-gpu are installed"
        )
    mapped_weights.release(bundle.files[WEIGHTS_FILE])
    release_freed_memory()
    _log.debug("opened %s on %s, for %s rows", graph, provider.device, rows or "any number of")
    return session


def is_captured(session: ort.InferenceSession) -> bool:
    return bool(session.get_provider_options()[CUDA]["enable_cuda_graph"] == "1")


def refuses_capture(error: Exception) -> bool:
    """Whether a session failed to open for its nodes on the CPU, or its control flow."""
    return "cannot use the graph capture feature" in str(error)


def operators_on_cpu(session: ort.InferenceSession) -> list[str]:
    """For a session on CUDA that was opened without CUDA graphs."""
    parts = (x for x in session.get_provider_graph_assignment_info() if x.ep_name != CUDA)
    return sorted({node.op_type for part in parts for node in part.get_nodes()})


def device_error(error: Exception, device: str) -> Error:
    """ONNX Runtime's exceptions share no base class, and tell their cause only in words."""
    message = " ".join(str(error).split())
    if isinstance(error, MemoryError) or any(sign in message.lower() for sign in _OUT_OF_MEMORY):
        return OutOfMemoryError(f"{device} is out of memory; free some, or pass smaller batches")
    for sign, cause in _CAUSES.items():
        if sign in message.lower():
            return DeviceError(cause)
    if isinstance(error, DeviceError):
        return DeviceError(message)
    if failed := _FAILED_CALL.search(message):
        message = f"{failed['failure']}, in {failed['call']}"
    return DeviceError(f"onnxruntime failed on {device}: {message}")
