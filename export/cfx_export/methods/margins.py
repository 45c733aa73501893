"""One classifier's score and loss for the target, from its logits [N, classes]."""

import torch
from torch import Tensor

from cfx_export.graphs.mlp import Pullback
from cfx_export.graphs.values import Value, argmax, one_hot, op, where
from cfx_export.search.parts import SETTING, Settings, Slopes, Verdict, goal_port
from cfx_runtime.manifest import LOWEST


def verdict_value(logits: Value, handicaps: Tensor) -> Verdict[Value]:
    return Verdict(_votes(logits, handicaps), op("Softmax", logits, axis=-1))


def verdict_tensor(logits: Tensor, handicaps: Tensor) -> Verdict[Tensor]:
    return Verdict(logits - handicaps, logits.softmax(-1))


def margin_slopes(logits: Value, pullback: Pullback, handicaps: Tensor) -> Slopes[Value]:
    """The score is the target's lead over the best other class, or, if that is less, how far its
    log-odds are above the threshold. The loss is the cross-entropy.
    """
    goal = goal_port(len(handicaps))
    votes, not_goal = _votes(logits, handicaps), goal * LOWEST
    rivals, others = votes + not_goal, logits + not_goal
    lead = (votes * goal).sum(1) - rivals.reduce("Max", 1)
    log_others = others.reduce("LogSumExp", 1)
    surplus = (logits * goal).sum(1) - log_others - SETTING.threshold
    against = where(
        lead <= surplus, one_hot(argmax(rivals), len(handicaps)), op("Softmax", others, axis=-1)
    )
    return Slopes(
        score=op("Min", lead, surplus),
        score_gradient=pullback(goal - against),
        loss_gradient=pullback(op("Softmax", logits, axis=-1) - goal),
    )


def loss_and_margin(
    logits: Tensor, handicaps: Tensor, settings: Settings[Tensor]
) -> tuple[Tensor, Tensor]:
    target = settings.target.long()
    votes = logits - handicaps
    lead = votes.gather(1, target) - votes.scatter(1, target, LOWEST).amax(1, keepdim=True)
    others = logits.scatter(1, target, LOWEST).logsumexp(1, keepdim=True)
    surplus = logits.gather(1, target) - others - settings.threshold
    return -logits.log_softmax(1).gather(1, target), torch.where(lead <= surplus, lead, surplus)


def _votes(logits: Value, handicaps: Tensor) -> Value:
    return logits - handicaps if handicaps.any() else logits
