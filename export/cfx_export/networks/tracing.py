"""Bring PyTorch code into an expression."""

import copy
import logging
from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from cfx_export.errors import ExportError
from cfx_export.networks.imported import Network
from cfx_runtime.errors import InputError
from cfx_training.user_model.onnx_graphs.modules import (
    modules_in,
    quiet,
    root_cause,
    spliced,
    translated,
)
from cfx_training.user_model.storing.stored_networks import StoredNetwork

log = logging.getLogger(__name__)


class Function(nn.Module):
    """A function as a module. The modules that it uses are listed, so that errors can name them."""

    def __init__(self, function: Callable[..., Any], **modules: object) -> None:
        super().__init__()
        self._functions = (function,)
        for name, module in modules.items():
            if isinstance(module, nn.Module):
                self.add_module(name, module)

    def forward(self, *inputs: Tensor) -> Any:
        return self._functions[0](*inputs)


def trace(module: nn.Module, *rows: tuple[int, ...]) -> Network:
    """Export a module whose float inputs have these shapes after the batch axis.

    It may call a run's stored networks, whose graphs are taken as they are.
    """
    outline = _exported(module, tuple(torch.rand(3, *row) for row in rows))
    rounds = any(inner.dequantised is not inner.model for inner in modules_in(outline))
    return Network(
        spliced(outline), Network(spliced(outline, dequantised=True)) if rounds else None
    )


def forward_graph(
    network: nn.Module | StoredNetwork, row: tuple[int, ...], half: bool
) -> onnx.ModelProto:
    """It takes and gives float32. A module that is not stored is always halved."""
    if isinstance(network, StoredNetwork):
        if half and network.original is not None:
            return forward_graph(network.original, row, half)
        if half:
            log.warning("the classifier is an ONNX graph, and keeps its own precision")
        return network.onnx.model
    halved = copy.deepcopy(network).half()
    module = Function(lambda given: halved(given.half()).float(), network=halved)
    return _exported(module, (torch.rand(3, *row),))


def _exported(module: nn.Module, examples: tuple[Tensor, ...]) -> onnx.ModelProto:
    shapes = torch.export.ShapesCollection()
    for example in examples:
        shapes[example] = {0: torch.export.Dim.DYNAMIC}
    try:
        with quiet():
            program = torch.export.export(module, examples, dynamic_shapes=shapes)
    except Exception as error:  # Tracing runs the user's code, which may raise anything.
        raise ExportError(f"PyTorch cannot trace the model: {root_cause(error)}") from error
    try:
        return translated(program)
    except InputError as error:
        raise ExportError(str(error)) from error
