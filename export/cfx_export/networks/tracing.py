"""Bring PyTorch code into an expression."""

import copy
import re
from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from cfx_export.errors import ExportError, holder
from cfx_export.graphs.serialise import OPSET
from cfx_export.graphs.values import Value
from cfx_export.networks.imported import Network, in_half_precision
from cfx_training.classifiers.programs import quiet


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
    """Export a module whose float inputs have these shapes after the batch axis."""
    return Network(_exported(module, tuple(torch.rand(3, *row) for row in rows)))


def trace_forward(module: nn.Module, row: tuple[int, ...], half: bool) -> Callable[[Value], Value]:
    """For a network that needs no gradient, and so may run in half precision."""
    if not half:
        return trace(module, row)
    examples = (torch.rand(3, *row).half(),)
    return in_half_precision(Network(_exported(copy.deepcopy(module).half(), examples)))


def _exported(module: nn.Module, examples: tuple[Tensor, ...]) -> onnx.ModelProto:
    shapes = torch.export.ShapesCollection()
    for example in examples:
        shapes[example] = {0: torch.export.Dim.DYNAMIC}
    program = None
    try:
        with quiet():
            program = torch.export.export(module, examples, dynamic_shapes=shapes)
            exported = torch.onnx.export(program, opset_version=OPSET, verbose=False)
    except Exception as error:  # Tracing runs the user's code, which may raise anything.
        cause = _cause(error, program)
        raise ExportError(f"PyTorch cannot export the model to ONNX: {cause}") from error
    assert exported is not None
    return exported.model_proto


def _cause(error: BaseException, program: torch.export.ExportedProgram | None) -> str:
    """The deepest message, and the module of the operator that it is about."""
    place = ""
    while error.__cause__:
        call = re.search(r"translating node %(\w+)", str(error))
        for node in program.graph.nodes if program and call else ():
            if call and node.name == call[1]:
                paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
                place = f" in {holder([*paths, node.name])}"
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    return f"{first_line:.300}{place}"
