"""One of the user's networks, as a run keeps it."""

import hashlib
import logging
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from cfx_runtime.errors import BundleError, InputError
from cfx_training.runs import Run
from cfx_training.user_model.onnx_graphs.dequantising import is_rounded
from cfx_training.user_model.onnx_graphs.editing import Builder, batch_port, fixed_batch
from cfx_training.user_model.onnx_graphs.modules import OnnxModule, modules_in, spliced, translated
from cfx_training.user_model.onnx_graphs.packing import packed, unpacked
from cfx_training.user_model.onnx_graphs.standard import check_operators
from cfx_training.user_model.storing.programs import freeze, thaw, traced

log = logging.getLogger(__name__)

# Of the largest output.
_TOLERANCE = 2e-3


@dataclass(frozen=True)
class StoredNetwork:
    """Bundles are built from `onnx`, which lasts. `program` is the PyTorch original, if any.

    Calling it runs the original where torch can still read that, so that the parity check is
    against the user's own model. A trace always gets the ONNX graph.
    """

    onnx: OnnxModule
    program: bytes | None = None

    @classmethod
    def of(cls, module: nn.Module, row: tuple[int, ...], prune: bool = False) -> "StoredNetwork":
        """`row` is the input's shape after the batch axis. `prune` drops unused layers."""
        program = traced(module, row, prune)
        came_as_onnx = any(isinstance(part, OnnxModule) for part in module.modules())
        return cls(_as_graph(module, program, row), None if came_as_onnx else freeze(program))

    @classmethod
    def read(cls, run: Run, name: str, row: tuple[int, ...]) -> "StoredNetwork":
        if run.index.format_version == 1:
            module = only_program(run, name)
            return cls(_as_graph(module, traced(module, row), row), run.files[f"{name}.pt2"])
        model = unpacked(run.files[f"{name}.onnx"], run.files[f"{name}.onnx.data"])
        return cls(OnnxModule(model), run.files.get(f"{name}.pt2"))

    def files(self, name: str) -> dict[str, bytes]:
        graph, weights = packed(self.onnx.model, f"{name}.onnx.data")
        files = {f"{name}.onnx": graph, f"{name}.onnx.data": weights}
        return files | ({f"{name}.pt2": self.program} if self.program else {})

    def digest(self) -> str:
        return hashlib.sha256(b"".join(packed(self.onnx.model, "weights"))).hexdigest()

    @property
    def one_row_at_a_time(self) -> bool:
        return fixed_batch(self.onnx.model) is not None

    @property
    def is_rounded(self) -> bool:
        return is_rounded(self.onnx.model)

    @cached_property
    def original(self) -> nn.Module | None:
        """`None` for a model that came as ONNX, or whose program is unsafe or unreadable."""
        try:
            return thaw(self.program) if self.program else None
        except Exception as error:  # An unreadable archive may raise anything.
            log.warning(f"{_refusal(error)}; its ONNX copy takes its place")
            return None

    def __call__(self, batch: Tensor) -> Tensor:
        original = None if torch.compiler.is_exporting() else self.original
        output: Tensor = (self.onnx if original is None else original)(batch)
        return output


def only_program(run: Run, name: str) -> nn.Module:
    """A network of a run of format 1, which has no copy in ONNX."""
    try:
        return thaw(run.files[f"{name}.pt2"])
    except Exception as error:  # An unreadable archive may raise anything.
        raise BundleError(
            f"{_refusal(error)}; this run of format 1 has no other copy. Export it with the torch "
            "that trained it, or repeat cfx-train with --reuse and this run, which is quick"
        ) from error


def _refusal(error: Exception) -> str:
    if isinstance(error, BundleError):
        return f"the run's PyTorch program is not loaded, since {error}"
    cause = str(error).strip().partition("\n")[0]
    return f"torch {torch.__version__} cannot read the run's PyTorch program ({cause:.200})"


@torch.no_grad()
def _as_graph(module: nn.Module, program: ExportedProgram, row: tuple[int, ...]) -> OnnxModule:
    outline = translated(program)
    model = spliced(outline)
    graph = model.graph
    check_operators(graph)
    probe = torch.rand(2, *row, generator=torch.Generator().manual_seed(0))
    expected, rows = module(probe), fixed_batch(model)
    source = batch_port(graph.input[0].name, rows, row)
    result = batch_port(graph.output[0].name, rows, expected.shape[1:])
    new = Builder("stored", graph.initializer)
    new.nodes.extend(graph.node)
    translation = OnnxModule(new.model([source], [result]))
    if not modules_in(outline):  # An ONNX file was checked when it was read.
        _check_translation(translation, probe, expected)
    return translation


def _check_translation(graph: OnnxModule, probe: Tensor, expected: Tensor) -> None:
    try:
        error = float((graph(probe) - expected).abs().max())
    except Exception as failure:  # ONNX Runtime's exceptions share no base class.
        raise InputError(
            f"ONNX Runtime cannot run PyTorch's export of the model: {failure!s:.300}"
        ) from failure
    if not error <= _TOLERANCE * float(expected.abs().max()) + 1e-9:
        raise InputError(
            f"the model's output changes by {error:.3g} when it is exported to ONNX; "
            "check that it does nothing at random, and that no row of a batch affects another"
        )
