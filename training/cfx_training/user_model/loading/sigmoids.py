"""Take a model's last sigmoid off, so that a search has its logits.

In float32 a sigmoid is exactly 1 from a logit of 17, and its gradient is then 0.
"""

import copy
from dataclasses import replace

import torch

from cfx_training.user_model.decisions import Decision
from cfx_training.user_model.onnx_graphs.dequantising import last_operator
from cfx_training.user_model.onnx_graphs.editing import row_shape
from cfx_training.user_model.onnx_graphs.modules import OnnxModule
from cfx_training.user_model.storing.programs import freeze, thaw, traced
from cfx_training.user_model.storing.stored_networks import StoredNetwork

_SIGMOIDS = ("aten.sigmoid.default", "aten.sigmoid_.default", "aten.special_expit.default")


def before_sigmoid(network: StoredNetwork, decision: Decision) -> tuple[StoredNetwork, Decision]:
    """The same probabilities from logits. A model that rounds its sigmoid has to keep it."""
    model = network.onnx.model
    is_binary = decision.output == "probabilities" and network.onnx.output_row == (1,)
    gives_probabilities = is_binary or decision.output == "label_probabilities"
    if not gives_probabilities or network.is_rounded or last_operator(model) != "Sigmoid":
        return network, decision
    model, program = copy.deepcopy(model), None
    sigmoids = [node for node in model.graph.node if node.op_type == "Sigmoid"]
    sigmoids[-1].op_type = "Identity"
    row = row_shape(model.graph.input[0])
    if network.program and network.original is not None:
        module = thaw(network.program)
        calls = [node for node in module.graph.nodes if str(node.target) in _SIGMOIDS]
        if calls:
            calls[-1].target = torch.ops.aten.alias.default
        module.recompile()
        program = freeze(traced(module, row))
    logits = StoredNetwork(OnnxModule(model), program)
    # The last sigmoid to run need not be the output's, where a model has several outputs.
    probe = torch.rand(2, *row, generator=torch.Generator().manual_seed(0))
    if not all(
        torch.allclose(new(probe).sigmoid(), old(probe), atol=1e-5)
        for new, old in ((logits, network), (logits.onnx, network.onnx))
    ):
        return network, decision
    return logits, replace(decision, output="logit" if is_binary else "label_logits")
