"""One classifier's score and loss for the target, from its logits [N, classes]."""

from torch import Tensor
from torch.nn import functional

from cfx_export.graphs.forms import SparseRows, dot
from cfx_export.graphs.values import Pullback, Value, op
from cfx_export.search import label_sides
from cfx_export.search.parts import SETTING, Gradients, Prediction, Settings, goal_port
from cfx_runtime.bundle.declarations import LOWEST
from cfx_training.user_model.decisions import Boundary

_MANY_CLASSES = 256
# As a share of the first rival's probability.
_LEAST_RIVAL = 0.01


def prediction_value(logits: Value, boundary: Boundary) -> Prediction[Value]:
    if boundary.multi_label:
        scores, thresholds = _scores(logits, boundary), boundary.offsets.sigmoid()
        return Prediction(scores, op("Sigmoid", logits), thresholds, boundary.unused)
    if boundary.rounded_probabilities:
        return Prediction(_scores(logits, boundary), op("Exp", logits))
    return Prediction(_scores(logits, boundary), op("Softmax", logits, axis=-1))


def prediction_tensor(logits: Tensor, boundary: Boundary) -> Prediction[Tensor]:
    if boundary.multi_label:
        return Prediction(logits - boundary.offsets, logits.sigmoid(), boundary.offsets.sigmoid())
    probabilities = logits.exp() if boundary.rounded_probabilities else logits.softmax(-1)
    return Prediction(logits - boundary.offsets, probabilities)


def margin_gradients(
    logits: Value, pullback: Pullback, boundary: Boundary, threshold: Value = SETTING.threshold
) -> Gradients[Value]:
    """The score is the target's lead over the best other class, or, if that is less, how far its
    log-odds are above the threshold. The loss is the cross-entropy.

    The score climbs along the gradient of the log-odds. The lead's own gradient sees one rival at
    a time, and a search that follows it zigzags between two. Among very many classes, rivals far
    behind the first are left out of the gradient, so that a step need not read their weights.
    """
    goal = goal_port(len(boundary.offsets))
    if boundary.multi_label:
        return _label_gradients(logits, pullback, boundary, goal, threshold)
    not_goal, classes = goal * LOWEST, len(boundary.offsets)

    def lead_of(scores: Value) -> Value:
        return dot(scores, goal) - (scores + not_goal).reduce("Max", 1)

    rivals = op("Softmax", logits + not_goal, axis=-1)
    largest = rivals.reduce("Max", 1)
    log_odds = lead_of(logits) + op("Log", largest)
    climb = goal - rivals
    if classes > _MANY_CLASSES:
        near = op("Relu", rivals - largest * _LEAST_RIVAL)
        climb = SparseRows(goal - near / near.sum(1), classes)
    return Gradients(
        score=op("Min", lead_of(_scores(logits, boundary)), log_odds - threshold),
        score_gradient=pullback(climb),
        loss_gradient=pullback(op("Softmax", logits, axis=-1) - goal),
    )


def loss_and_margin(
    logits: Tensor, boundary: Boundary, settings: Settings[Tensor]
) -> tuple[Tensor, Tensor]:
    target, scores = settings.target.long(), logits - boundary.offsets
    if boundary.multi_label:
        lead, log_odds = (
            label_sides.side_logit(scores, target),
            label_sides.side_logit(logits, target),
        )
        return -functional.logsigmoid(log_odds), lead.minimum(log_odds - settings.threshold)
    lead = scores.gather(1, target) - scores.scatter(1, target, LOWEST).amax(1, keepdim=True)
    others = logits.scatter(1, target, LOWEST).logsumexp(1, keepdim=True)
    log_odds = logits.gather(1, target) - others
    climbed = log_odds
    if logits.shape[1] > _MANY_CLASSES:
        rivals = logits.detach().scatter(1, target, LOWEST).softmax(1)
        near = (rivals - rivals.amax(1, keepdim=True) * _LEAST_RIVAL).relu()
        climbed = logits.gather(1, target) - (logits * near).sum(1, True) / near.sum(1, True)
    score = lead.minimum(log_odds - settings.threshold).detach() + (climbed - climbed.detach())
    return -logits.log_softmax(1).gather(1, target), score


def _label_gradients(
    logits: Value, pullback: Pullback, boundary: Boundary, goal: Value, threshold: Value
) -> Gradients[Value]:
    """The same for one side of a label, whose lead is over the label's own threshold."""
    lead, log_odds = ((each * goal).sum(1) for each in (_scores(logits, boundary), logits))
    score = op("Min", lead, log_odds - threshold)
    return Gradients(score, pullback(goal), pullback(-goal * op("Sigmoid", -log_odds)))


def _scores(logits: Value, boundary: Boundary) -> Value:
    return logits - boundary.offsets if boundary.offsets.any() else logits
