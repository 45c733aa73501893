"""One classifier's score and loss for the target, from its logits [N, classes]."""

from torch import Tensor
from torch.nn import functional

from cfx_export.graphs.values import Pullback, Value, op
from cfx_export.search import labels
from cfx_export.search.parts import SETTING, Settings, Slopes, Verdict, goal_port
from cfx_runtime.bundle.declarations import LOWEST
from cfx_training.classifiers.decisions import Boundary


def verdict_value(logits: Value, boundary: Boundary) -> Verdict[Value]:
    if boundary.multi_label:
        return Verdict(_scores(logits, boundary), op("Sigmoid", logits), boundary.offsets.sigmoid())
    return Verdict(_scores(logits, boundary), op("Softmax", logits, axis=-1))


def verdict_tensor(logits: Tensor, boundary: Boundary) -> Verdict[Tensor]:
    if boundary.multi_label:
        return Verdict(logits - boundary.offsets, logits.sigmoid(), boundary.offsets.sigmoid())
    return Verdict(logits - boundary.offsets, logits.softmax(-1))


def margin_slopes(logits: Value, pullback: Pullback, boundary: Boundary) -> Slopes[Value]:
    """The score is the target's lead over the best other class, or, if that is less, how far its
    log-odds are above the threshold. The loss is the cross-entropy.

    The score climbs along the gradient of the log-odds. The lead's own gradient sees one rival at
    a time, and a search that follows it zigzags between two.
    """
    goal = goal_port(len(boundary.offsets))
    if boundary.multi_label:
        return _label_slopes(logits, pullback, boundary, goal)
    scores, not_goal = _scores(logits, boundary), goal * LOWEST
    others = logits + not_goal
    lead = (scores * goal).sum(1) - (scores + not_goal).reduce("Max", 1)
    log_odds = (logits * goal).sum(1) - others.reduce("LogSumExp", 1)
    return Slopes(
        score=op("Min", lead, log_odds - SETTING.threshold),
        score_gradient=pullback(goal - op("Softmax", others, axis=-1)),
        loss_gradient=pullback(op("Softmax", logits, axis=-1) - goal),
    )


def loss_and_margin(
    logits: Tensor, boundary: Boundary, settings: Settings[Tensor]
) -> tuple[Tensor, Tensor]:
    target, scores = settings.target.long(), logits - boundary.offsets
    if boundary.multi_label:
        lead, log_odds = labels.side_logit(scores, target), labels.side_logit(logits, target)
        return -functional.logsigmoid(log_odds), lead.minimum(log_odds - settings.threshold)
    lead = scores.gather(1, target) - scores.scatter(1, target, LOWEST).amax(1, keepdim=True)
    others = logits.scatter(1, target, LOWEST).logsumexp(1, keepdim=True)
    log_odds = logits.gather(1, target) - others
    score = lead.minimum(log_odds - settings.threshold).detach() + (log_odds - log_odds.detach())
    return -logits.log_softmax(1).gather(1, target), score


def _label_slopes(
    logits: Value, pullback: Pullback, boundary: Boundary, goal: Value
) -> Slopes[Value]:
    """The same for one side of a label, whose lead is over the label's own threshold."""
    lead, log_odds = ((each * goal).sum(1) for each in (_scores(logits, boundary), logits))
    score = op("Min", lead, log_odds - SETTING.threshold)
    return Slopes(score, pullback(goal), pullback(-goal * op("Sigmoid", -log_odds)))


def _scores(logits: Value, boundary: Boundary) -> Value:
    return logits - boundary.offsets if boundary.offsets.any() else logits
