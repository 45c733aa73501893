"""Trace a module into a `torch.export` program, so that a run needs none of the model's code."""

import io

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule

from cfx_runtime.errors import InputError
from cfx_training.data.data_sets import fingerprint
from cfx_training.user_model.onnx_graphs.modules import quiet
from cfx_training.user_model.storing.program_archives import without_code


def traced(module: nn.Module, row: tuple[int, ...], prune: bool = False) -> ExportedProgram:
    """`row` is the input's shape after the batch axis. `prune` drops what the output ignores."""
    try:
        with quiet():
            program = _export(module, row)
            if prune:
                # In-place operators count as effects, so only the functional form can be pruned.
                pruned = program.run_decompositions({}).module(check_guards=False)
                pruned.graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output"))
                pruned.delete_all_unused_submodules()
                pruned.recompile()
                program = _export(pruned, row)
    except Exception as error:  # Tracing runs the user's code, which may raise anything.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"torch.export cannot trace the classifier: {cause:.300}") from error
    return program


def freeze(program: ExportedProgram) -> bytes:
    program.example_inputs = None
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the paths of the machine that trained.
    with quiet():
        file = io.BytesIO()
        torch.export.save(program, file)
    return file.getvalue()


def thaw(content: bytes) -> GraphModule:
    """Raises `BundleError` for an archive that could run code."""
    with quiet():
        module = torch.export.load(io.BytesIO(without_code(content))).module(check_guards=False)
    return module.requires_grad_(False)


def module_digest(module: nn.Module) -> str:
    """Covers the layers and their weights."""
    # A plain attribute, such as a mean, is neither parameter nor buffer.
    plain = (x for part in module.modules() for x in vars(part).values() if torch.is_tensor(x))
    tensors = [*module.parameters(), *module.buffers(), *plain]
    return fingerprint(repr(module), *(tensor.detach().cpu().numpy() for tensor in tensors))


def _export(module: nn.Module, row: tuple[int, ...]) -> ExportedProgram:
    batch = {0: torch.export.Dim.DYNAMIC}
    return torch.export.export(module, (torch.rand(3, *row),), dynamic_shapes=(batch,))
