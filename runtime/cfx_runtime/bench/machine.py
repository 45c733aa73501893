"""The hardware and versions that a measurement belongs to."""

import platform
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import PIL

from cfx_runtime.drivers.devices import usable_cores
from cfx_runtime.release import VERSION


def describe_machine() -> dict[str, Any]:
    import onnxruntime as ort

    return {
        "cpu": _linux_field("cpuinfo", "model name") or platform.processor() or platform.machine(),
        "cores": usable_cores(),
        "gpus": _gpus(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "cfx-runtime": VERSION,
        "onnxruntime": ort.__version__,
        "numpy": np.__version__,
        "pillow": PIL.__version__,
    }


def peak_memory_mb() -> float | None:
    """This process's largest resident size, on Linux. `getrusage` would count its parent's too."""
    kibibytes = _linux_field("self/status", "VmHWM")
    return int(kibibytes.split()[0]) * 1024 / 1e6 if kibibytes else None


def _linux_field(file: str, name: str) -> str | None:
    path = Path("/proc", file)
    match = path.exists() and re.search(rf"^{name}\s*:\s*(.+)", path.read_text(), re.MULTILINE)
    return match[1] if match else None


def _gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    return [] if answer.returncode else answer.stdout.splitlines()
