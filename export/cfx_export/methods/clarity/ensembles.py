"""An ensemble's score and loss for the target, from its members' logits [M, N, classes]."""

import math

import numpy as np
import torch
from torch import Tensor

from cfx_export.graphs.forms import Either, dot
from cfx_export.graphs.values import Pullback, Value, op
from cfx_export.search import label_sides
from cfx_export.search.parts import SETTING, Gradients, Prediction, Settings
from cfx_runtime.bundle.declarations import LOWEST


def ensemble_prediction(logits: Value, members: int) -> Prediction[Value]:
    """In the score's own nodes, so that a search's first score shares them."""
    total = op("Exp", op("LogSoftmax", logits, axis=-1)).sum(0, keep=False)
    return Prediction(total, total / members)


def ensemble_gradients(
    logits: Value,
    pullback: Pullback,
    goal: Value,
    members: int,
    multi_label: bool,
    threshold: Value = SETTING.threshold,
) -> Gradients[Value]:
    """With P_m a member's probabilities, p_m the target's, and p their mean:

    score = log(p / (1 − p)) − threshold, with d/dlogits_m = (goal − P_m) · p_m / (Σp_m · (1 − p));
    loss = mean(−log p_m), with d/dlogits_m = (P_m − goal) / M.

    log p comes from log-probabilities and 1 − p from the other classes, so neither rounds to 0.
    """
    if multi_label:
        (logits, pullback), goal = (
            label_sides.as_two_classes(logits, pullback, goal),
            label_sides.SECOND_SIDE,
        )
    log_probabilities = op("LogSoftmax", logits, axis=-1)
    probabilities = op("Exp", log_probabilities)
    log_target = (log_probabilities * goal).sum(2)
    # Every member's difference is log Σp_m. ReduceLogSumExp is nine operations on CUDA.
    log_share = op("LogSoftmax", log_target, axis=0)
    log_total = Either(
        log_target.reduce("LogSumExp", 0, keep=False),
        cuda=op("Gather", log_target - log_share, np.array(0), axis=0),
    )
    log_others = op("Log", dot(probabilities.sum(0, keep=False), (1 - goal) / members))
    toward_goal = goal - probabilities
    log_weight = Either(log_target - (log_total + log_others), cuda=log_share - log_others)
    return Gradients(
        score=log_total - log_others - (threshold + math.log(members)),
        score_gradient=pullback(toward_goal * op("Exp", log_weight)),
        loss_gradient=pullback(toward_goal) * (-1 / members),
    )


def ensemble_loss_and_score(
    logits: Tensor, settings: Settings[Tensor], multi_label: bool
) -> tuple[Tensor, Tensor]:
    is_target = torch.arange(logits.shape[-1]) == settings.target
    if multi_label:
        is_target = torch.tensor([False, True])
        logits = label_sides.side_logit(logits, settings.target) * is_target
    log_probabilities = logits.log_softmax(-1)
    log_target = (log_probabilities * is_target).sum(-1, keepdim=True)
    log_others = log_probabilities.masked_fill(is_target, LOWEST).logsumexp(-1, keepdim=True)
    log_odds = log_target.logsumexp(0) - log_others.logsumexp(0)
    return -log_target.mean(0), log_odds - settings.threshold
