"""Check the graphs of a method whose search the runtime runs itself."""

import torch
from torch import Tensor

from cfx_export.parity.rounding import TIMES_THE_SPREAD, Rounding, noisy_roundings
from cfx_export.parity.single_graphs import Graph
from cfx_export.parity.tolerances import Tolerance, require
from cfx_export.search.plans import HostPlan
from cfx_runtime.bundle.manifest import Method
from cfx_runtime.bundle.reading import Bundle

# An attribution is in log-odds, and one below this tells nothing.
_NEGLIGIBLE = 1e-3


def check_hosted(
    bundle: Bundle, method: Method, plan: HostPlan, pixels: Tensor, tolerance: Tolerance
) -> None:
    """Each picture has its own goal. An output may be off by as much as rounding moves it."""
    graphs = [Graph(bundle, name, 1) for name in dict.fromkeys([method.prepare, method.finish])]
    classes = len(bundle.manifest.classes)
    for row, picture in enumerate(pixels.split(1)):
        goal = (torch.arange(classes)[None] == row % classes).float()
        with Rounding():
            exact = plan.in_torch(picture, goal)
        errors = {
            (graph.name, name): _apart(torch.from_numpy(actual), exact[name])
            for graph in graphs
            for name, actual in graph({"pixels": picture.numpy(), "goal": goal.numpy()}).items()
            if name in exact
        }
        spreads = dict.fromkeys(exact, 0.0)
        for rounding in noisy_roundings(tolerance.noise):
            if all(x <= tolerance.relative + spreads[name] for (_, name), x in errors.items()):
                break
            with rounding:
                for name, noisy in plan.in_torch(picture, goal).items():
                    spread = TIMES_THE_SPREAD * _apart(noisy, exact[name])
                    spreads[name] = max(spreads[name], spread)
        for (graph, name), error in errors.items():
            require(f"{name} of {graph}", torch.tensor(error), tolerance.relative + spreads[name])


def _apart(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm() / (expected.norm() + _NEGLIGIBLE))
