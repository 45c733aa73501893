"""`Distribution.ood_score` as an expression."""

from cfx_export.graphs.values import Value, op
from cfx_training.user_model.distribution import Distribution


def ood_score(known: Distribution, features: Value) -> Value:
    widest, furthest = known.limits.tolist()
    nearest = (features @ known.centres.T.contiguous()).reduce("Max", 1)
    angle = 1 - nearest / op("Max", features.reduce("L2", 1), 1e-12)
    along = features.affine(known.axes / furthest, known.offsets / furthest).reduce("L2", 1)
    return op("Max", angle / widest, along, 1.0)
