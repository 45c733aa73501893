"""SHA-256 digests that tell which weights a bundle was built from."""

import hashlib
from pathlib import Path

import onnx
import torch
from onnx.external_data_helper import ExternalDataInfo, uses_external_data
from torch import nn


def file_digests(folder: Path, onnx_file: str | None, weights: str | None) -> dict[str, str]:
    """By each file's name, and as `sha256sum` gives them."""
    paths = [folder / name for name in (onnx_file, weights) if name]
    if onnx_file:
        graph = onnx.load(paths[0], load_external_data=False).graph
        beside = {ExternalDataInfo(x).location for x in graph.initializer if uses_external_data(x)}
        paths += [paths[0].parent / name for name in sorted(beside)]
    digests = {}
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            digests[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def tensor_digest(model: nn.Module) -> dict[str, str]:
    """For a model that came from no file: of its tensors' bytes, in the order of their names."""
    digest = hashlib.sha256()
    for _, tensor in sorted(model.state_dict().items()):
        if isinstance(tensor, torch.Tensor) and not tensor.is_quantized:
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return {"state_dict": digest.hexdigest()}
