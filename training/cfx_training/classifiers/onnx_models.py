"""A classifier that exists only as an ONNX file. It gives answers, and no gradient."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime as ort
import torch
from torch import Tensor, nn

from cfx_runtime.drivers.devices import usable_cores
from cfx_runtime.errors import InputError
from cfx_training.classifiers.hubs import loading

_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}


class OnnxModel(nn.Module):
    """Calling it gives the first output. `fixed_batch` is `None` where any batch size works."""

    def __init__(self, content: bytes) -> None:
        super().__init__()
        self.content = content
        self._session = _session(content, ort.SessionOptions())
        port, *others = self._session.get_inputs()
        if others or port.type not in _DTYPES or len(port.shape) != 4:
            found = ", ".join(f"{p.type} {p.shape}" for p in self._session.get_inputs())
            raise InputError(
                f"the ONNX model must take one batch of float or uint8 images, not {found}"
            )
        self._name, self._dtype = port.name, _DTYPES[port.type]
        self.fixed_batch = port.shape[0] if isinstance(port.shape[0], int) else None

    @classmethod
    def read(cls, path: Path) -> "OnnxModel":
        """Saving it again draws in any weights that lie in files beside it."""
        with tempfile.TemporaryDirectory() as folder, loading(str(path)):
            options = ort.SessionOptions()
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.optimized_model_filepath = str(whole := Path(folder, "model.onnx"))
            setting = "session.optimized_model_external_initializers"
            options.add_session_config_entry(f"{setting}_file_name", "unused.bin")
            options.add_session_config_entry(f"{setting}_min_size_in_bytes", str(2**31 - 1))
            _session(path, options)
            return cls(whole.read_bytes())

    def forward(self, images: Tensor) -> Tensor:
        rows = images.round() if self._dtype is np.uint8 else images
        array, size = rows.cpu().numpy().astype(self._dtype), self.fixed_batch or len(rows)
        outputs = []
        for start in range(0, len(array), size):
            piece = np.resize(array[start : start + size], (size, *array.shape[1:]))
            try:
                output = self._session.run(None, {self._name: piece})[0]
            except Exception as error:  # ONNX Runtime's exceptions share no base class.
                raise RuntimeError(f"{error}; check the size, channels and layout") from error
            outputs.append(np.reshape(output, (size, -1)))
        return torch.tensor(np.concatenate(outputs)[: len(array)]).float().to(images.device)


def _session(model: Path | bytes, options: ort.SessionOptions) -> ort.InferenceSession:
    options.log_severity_level = 4
    options.intra_op_num_threads = usable_cores()
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"])
