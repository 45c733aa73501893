"""Keep a search off the coordinates that an input rules out."""

from dataclasses import replace

from torch import Tensor

from cfx_export.graphs.values import Value
from cfx_export.search.parts import Gradients, Settings, input_port
from cfx_export.search.plans import SearchPlan, TorchObjective
from cfx_runtime.bundle.declarations import Input


def restricted(search: SearchPlan, mask: Input) -> SearchPlan:
    """Both gradients are multiplied by `mask`, which is as wide as the vector."""
    port = input_port(mask)

    def objective(vector: Value) -> Gradients[Value]:
        free = search.objective(vector)
        return Gradients(free.score, free.score_gradient * port, free.loss_gradient * port)

    def in_torch(inputs: Tensor, settings: Settings[Tensor]) -> TorchObjective:
        free = search.in_torch(inputs, settings)
        return lambda x: free(x.detach() + (x - x.detach()) * settings.own[mask.tensor])

    return replace(search, objective=objective, in_torch=in_torch)
