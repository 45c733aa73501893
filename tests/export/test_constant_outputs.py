"""A search for an output that nothing moves, as an untrained label of a shared model."""

import copy

import numpy as np
import torch

import cfx_runtime as cfx
from tests.tiny_runs import shape_cases


def test_it_exports_and_the_search_stalls_alike_alone_and_in_a_batch(tiny):
    model = copy.deepcopy(tiny.label_cnn)
    *_, head = (x for x in model.modules() if isinstance(x, torch.nn.Linear))
    head.weight.data[1], head.bias.data[1] = 0, 0
    explainer = cfx.load(tiny.export(tiny.countex("constant", tiny.labelled(model))))
    images, _ = shape_cases(2)
    for rule in ("sparse", "adaptive"):
        alone = explainer.explain(images[0], 1, step_rule=rule)
        together = explainer.explain_batch(images, 1, step_rule=rule)[0]
        assert alone.status == together.status == "stalled"
        assert alone.probability == together.probability == 0.5
        assert np.isfinite(alone.distance)
    assert explainer.explain(images[0]).target_index == 0
