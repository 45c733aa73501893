"""One classifier's score and loss for the target, from its logits [N, classes]."""

from torch import Tensor

from cfx_export.graphs.values import Pullback, Value, op
from cfx_export.search.parts import SETTING, Settings, Slopes, Verdict, goal_port
from cfx_runtime.bundle.declarations import LOWEST


def verdict_value(logits: Value, logit_offsets: Tensor) -> Verdict[Value]:
    return Verdict(_scores(logits, logit_offsets), op("Softmax", logits, axis=-1))


def verdict_tensor(logits: Tensor, logit_offsets: Tensor) -> Verdict[Tensor]:
    return Verdict(logits - logit_offsets, logits.softmax(-1))


def margin_slopes(logits: Value, pullback: Pullback, logit_offsets: Tensor) -> Slopes[Value]:
    """The score is the target's lead over the best other class, or, if that is less, how far its
    log-odds are above the threshold. The loss is the cross-entropy.

    The score climbs along the gradient of the log-odds. The lead's own gradient sees one rival at
    a time, and a search that follows it zigzags between two.
    """
    goal = goal_port(len(logit_offsets))
    scores, not_goal = _scores(logits, logit_offsets), goal * LOWEST
    others = logits + not_goal
    lead = (scores * goal).sum(1) - (scores + not_goal).reduce("Max", 1)
    log_odds = (logits * goal).sum(1) - others.reduce("LogSumExp", 1)
    return Slopes(
        score=op("Min", lead, log_odds - SETTING.threshold),
        score_gradient=pullback(goal - op("Softmax", others, axis=-1)),
        loss_gradient=pullback(op("Softmax", logits, axis=-1) - goal),
    )


def loss_and_margin(
    logits: Tensor, logit_offsets: Tensor, settings: Settings[Tensor]
) -> tuple[Tensor, Tensor]:
    target = settings.target.long()
    scores = logits - logit_offsets
    lead = scores.gather(1, target) - scores.scatter(1, target, LOWEST).amax(1, keepdim=True)
    others = logits.scatter(1, target, LOWEST).logsumexp(1, keepdim=True)
    log_odds = logits.gather(1, target) - others
    score = lead.minimum(log_odds - settings.threshold).detach() + (log_odds - log_odds.detach())
    return -logits.log_softmax(1).gather(1, target), score


def _scores(logits: Value, logit_offsets: Tensor) -> Value:
    return logits - logit_offsets if logit_offsets.any() else logits
