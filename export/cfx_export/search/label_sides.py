"""Searches of a multi-label model, each of which turns one label over.

With L labels, index i is the side on which label i is on, and L + i that on which it is off.
`goal` is 1 at a label to turn on, and −1 at one to turn off.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cfx_export.graphs.values import Constant, Pullback, Value, argmax, one_hot, op, where
from cfx_export.search.parts import SETTING, Prediction
from cfx_runtime.bundle.declarations import LOWEST

# Between the side that a search starts on and the other, this one is its goal.
SECOND_SIDE = Constant(np.array([[0, 1]], np.float32))
# Orders labels whose probabilities have rounded to the same 0 or 1.
_TIE_BREAK = 1e-6


def sides(prediction: Prediction[Value], labels: int) -> tuple[Value, Value, Value]:
    """The source, target and goal. A target below L is turned over, and one from L turned off."""
    assert prediction.thresholds is not None
    gaps = (
        abs(prediction.probabilities - prediction.thresholds) + abs(prediction.scores) * _TIE_BREAK
    )
    if prediction.unused:
        gaps += np.isin(np.arange(labels), prediction.unused).astype(np.float32) * -LOWEST
    named = where(SETTING.target < labels, SETTING.target, SETTING.target - labels)
    label = where(SETTING.target < 0, argmax(-gaps), named)
    chosen = one_hot(label, labels)
    is_on = ((prediction.scores * chosen).sum(1) > 0).to_float()
    off = where(SETTING.target < labels, is_on, 1.0)
    return label + (1 - is_on) * labels, label + off * labels, chosen * (1 - off * 2)


def side_probability(probabilities: Value, goal: Value) -> Value:
    return (probabilities * goal + op("Relu", -goal)).sum(1)


def as_two_classes(logits: Value, pullback: Pullback, goal: Value) -> tuple[Value, Pullback]:
    """Members' logits [M, N, L] as [M, N, 2], whose softmax has the goal's side second."""
    two = (logits * goal).sum(2) * SECOND_SIDE
    return two, lambda gradient: pullback((gradient * SECOND_SIDE).sum(2) * goal)


def goal_in_torch(target: Tensor, labels: int) -> Tensor:
    """From the target's side, [N, 1]."""
    side = functional.one_hot(target[:, 0].long(), 2 * labels).float()
    return side[:, :labels] - side[:, labels:]


def side_logit(logits: Tensor, target: Tensor) -> Tensor:
    """The log-odds of the target's side, [..., N, 1]."""
    return (logits * goal_in_torch(target, logits.shape[-1])).sum(-1, keepdim=True)


def by_side(prediction: Prediction[Tensor]) -> Prediction[Tensor]:
    """[N, 2L]. A side holds where its score is above 0."""
    scores, probabilities = prediction.scores, prediction.probabilities
    return Prediction(
        torch.cat([scores, -scores], 1), torch.cat([probabilities, 1 - probabilities], 1)
    )


def log_probabilities(logits: Tensor, goal: Tensor) -> Tensor:
    """That each label is on, except that a label to turn off has that of being off."""
    return -functional.softplus(logits * (goal * goal - goal - 1))
