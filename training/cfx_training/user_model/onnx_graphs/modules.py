"""An ONNX graph as a PyTorch module, and PyTorch modules as ONNX graphs."""

import logging
import re
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import onnx
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from cfx_runtime.errors import InputError
from cfx_training.user_model.onnx_graphs.dequantising import dequantised
from cfx_training.user_model.onnx_graphs.editing import (
    OPSET,
    SCOPES,
    Builder,
    attributes,
    batch_port,
    fixed_batch,
    module_location,
    row_shape,
)
from cfx_training.user_model.onnx_graphs.executing import ArrayFunction, as_function, in_chunks
from cfx_training.user_model.onnx_graphs.in_torch import GraphInTorch

_DOMAIN = "cfx"
_traced: "weakref.WeakValueDictionary[int, OnnxModule]" = weakref.WeakValueDictionary()


class OnnxModule(nn.Module):
    """A graph of one float input and one float output, for any number of rows.

    It runs on ONNX Runtime. Where a gradient is wanted, it runs in PyTorch, without the graph's
    rounding. In a trace it leaves one node, which `spliced` replaces with the graph.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        self.model, self.output_row = model, row_shape(model.graph.output[0])

    def forward(self, batch: Tensor) -> Tensor:
        shape = (batch.shape[0], *self.output_row)
        if torch.compiler.is_exporting():
            _traced[id(self)] = self
            return torch.onnx.ops.symbolic(
                f"{_DOMAIN}::Graph", [batch], {"id": id(self)}, dtype=batch.dtype, shape=shape
            )
        if batch.requires_grad and torch.is_grad_enabled():
            return self._in_torch(batch)
        rows = in_chunks(self._function, batch.detach().cpu().numpy(), fixed_batch(self.model))
        return torch.from_numpy(rows).view(shape).to(batch.device)

    @cached_property
    def dequantised(self) -> onnx.ModelProto:
        return dequantised(self.model)

    @cached_property
    def _in_torch(self) -> GraphInTorch:
        return GraphInTorch(self.dequantised)

    @cached_property
    def _function(self) -> ArrayFunction:
        return as_function(self.model)


@contextmanager
def quiet() -> Iterator[None]:
    """PyTorch's exporters warn at length about their own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def translated(program: ExportedProgram) -> onnx.ModelProto:
    """The program as ONNX, still with one node for each `OnnxModule`."""
    try:
        with quiet():
            exported = torch.onnx.export(program, opset_version=OPSET, verbose=False)
    except Exception as error:  # The exporter raises errors of many types.
        raise InputError(
            f"PyTorch cannot export the model to ONNX: {root_cause(error, program)}; if another "
            "exporter can, such as PyTorch's with dynamo=False, give its file under the key onnx"
        ) from error
    assert exported is not None
    model = exported.model_proto
    for node in model.graph.node:
        # The other notes hold the paths of the machine that trained.
        scopes = [entry.value for entry in node.metadata_props if entry.key == SCOPES]
        del node.metadata_props[:]
        for value in scopes:
            node.metadata_props.add(key=SCOPES, value=value)
    return model


def root_cause(error: BaseException, program: ExportedProgram | None = None) -> str:
    """The deepest message, and the module of the operator that it is about."""
    nodes = {node.name: node for node in program.graph.nodes} if program else {}
    place = ""
    while error.__cause__:
        call = re.search(r"translating node %(\w+)", str(error))
        if call and call[1] in nodes:
            stack = nodes[call[1]].meta.get("nn_module_stack", {})
            paths = [path for path, _ in stack.values()]
            place = f" in {module_location([*paths, call[1]])}"
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    return f"{first_line:.300}{place}"


def modules_in(model: onnx.ModelProto) -> list[OnnxModule]:
    return [_module_of(node) for node in model.graph.node if node.domain == _DOMAIN]


def spliced(model: onnx.ModelProto, dequantised: bool = False) -> onnx.ModelProto:
    """With each `OnnxModule`'s graph. If one has a fixed batch size, the result takes one row."""
    if not modules_in(model):
        return model
    new, one_row = Builder("spliced", model.graph.initializer), None
    for node in model.graph.node:
        if node.domain != _DOMAIN:
            new.nodes.append(node)
            continue
        module, source = _module_of(node), node.input[0]
        rows, inner = fixed_batch(module.model), module.dequantised if dequantised else module.model
        if rows and rows > 1:
            copies = new.include(inner.graph, new.add("Concat", *[source] * rows, axis=0))
            result = new.add("Slice", copies, *map(new.constant, ([0], [1], [0])))
        else:
            result = new.include(inner.graph, source)
        new.add("Identity", result, output=node.output[0])
        one_row = 1 if rows else one_row
    sources, results = (
        [batch_port(port.name, one_row, row_shape(port)) for port in ports]
        for ports in (model.graph.input, model.graph.output)
    )
    return new.model(sources, results)


def _module_of(node: onnx.NodeProto) -> OnnxModule:
    return _traced[attributes(node)["id"]]
