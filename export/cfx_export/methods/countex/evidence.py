"""What an image shows, which moves that supports, and whether it is out of distribution."""

from collections.abc import Callable

import torch
from onnx import TensorProto
from torch import Tensor

from cfx_export.graphs.values import Constant, Port, Value, integers, op, op_with_outputs
from cfx_export.networks.mlp import Mlp
from cfx_export.networks.ood_score import ood_score
from cfx_export.search.grounded_rule import GROUNDED, GroundedSparse
from cfx_export.search.parts import Prediction, Settings
from cfx_runtime.bundle.declarations import (
    OOD_SCORE,
    SEEN,
    STRENGTHS,
    STRONGEST,
    UNGROUNDED,
    Output,
)
from cfx_runtime.warning_codes import OUT_OF_DISTRIBUTION
from cfx_training.countex.concept_scores import MOST_SHOWN, SHOWN, Evidence, shown
from cfx_training.countex.stored import CountexRun
from cfx_training.user_model.heads import Pool

# An image lacks a concept below this strength. Between it and SHOWN, neither is claimed.
_LACKING = 1.0
# The weight of how this image differs from its predicted class, which makes the words its own.
_OF_THIS_IMAGE = 0.4
# A move without evidence must gain e⁴, or 55, times more to be chosen.
_WITHOUT_EVIDENCE = 4.0
# Keeps the preferences finite for features of any size.
_LARGEST = 15.0
_MOST_REPORTED = 32


class ConceptEvidence:
    """With z the image's strengths, and t and s those typical of the target and of the source:

    "less c" has evidence if the image shows c and z > t, and the log-preference z + κ(z − s).
    "more c" has it if the target has c and the image lacks it, and the log-preference t + κ(s − z).
    """

    def __init__(
        self,
        run: CountexRun,
        evidence: Evidence,
        prediction: Callable[[Tensor], Prediction[Tensor]],
    ) -> None:
        self._run, self._evidence, self._prediction = run, evidence, prediction
        self._width, self._distribution = len(run.concepts), evidence.grounding.distribution
        self._kept = min(_MOST_REPORTED, self._width)
        widths = {"may_rise": self._width, "may_fall": self._width, SEEN: 1, OOD_SCORE: 1}
        widths |= {STRENGTHS: self._kept, STRONGEST: self._kept}
        self._ports = {name: Port(f"prepared_{name}", (width,)) for name, width in widths.items()}
        self._typical, self._has = Constant(evidence.typical), Constant(evidence.has)

    @property
    def outputs(self) -> dict[str, Output]:
        return {
            STRENGTHS: Output("array", STRENGTHS, shape=(self._kept,)),
            STRONGEST: Output("array", STRONGEST, shape=(self._kept,)),
            SEEN: Output("count", ""),
            UNGROUNDED: Output("array", UNGROUNDED, shape=(self._width,)),
            OOD_SCORE: Output("number", "", limit=1.0, warning=OUT_OF_DISTRIBUTION.message),
        }

    def constants(self, source: Value, target: Value) -> dict[Port, Value]:
        features = Port("features", tuple(self._run.held_out.shape[1:]))
        axes = self._run.spatial_axes
        pooled = features.reduce("Mean", *axes, keep=False) if axes else features
        z = self._strengths(pooled)
        highest, indices = op_with_outputs("TopK", 2, z, integers(self._kept))
        least = op("Gather", highest, integers(min(MOST_SHOWN, self._width) - 1), axis=1)
        showing = ((z > SHOWN) & (least <= z)).to_float()
        source, target = (
            op("Cast", x.reshape_rows(), to=TensorProto.INT64) for x in (source, target)
        )
        t, s = (op("Gather", self._typical, each) for each in (target, source))
        may_rise = op("Gather", self._has, target) * (z < _LACKING).to_float()
        may_fall = showing * (z > t).to_float()
        unusual = (z - s) * _OF_THIS_IMAGE
        more, less = (
            op("Clip", strength, -_LARGEST, _LARGEST) + may * _WITHOUT_EVIDENCE
            for strength, may in ((t - unusual, may_rise), (z + unusual, may_fall))
        )
        return GroundedSparse.constants(more, less, self._width) | {
            self._ports[STRENGTHS]: highest,
            self._ports[STRONGEST]: indices.to_float(),
            self._ports[SEEN]: showing.sum(1),
            self._ports["may_rise"]: may_rise,
            self._ports["may_fall"]: may_fall,
            self._ports[OOD_SCORE]: ood_score(self._distribution, pooled),
        }

    def extras(self, w: Value) -> dict[str, Value]:
        """Only a grounded search claims evidence, so only its concepts can lack it."""
        supported = op("Max", w * self._ports["may_rise"], -w * self._ports["may_fall"])
        prepared = {name: self._ports[name] for name in (STRENGTHS, STRONGEST, SEEN, OOD_SCORE)}
        return {**prepared, UNGROUNDED: (abs(w) > op("Relu", supported)).to_float() * GROUNDED}

    def extras_in_torch(
        self, features: Tensor, w: Tensor, settings: Settings[Tensor]
    ) -> dict[str, Tensor]:
        z, may_rise, may_fall = self._support_in_torch(features, settings.target)
        lacking = (w > 0) & ~may_rise | (w < 0) & ~may_fall
        (highest, indices), given = z.topk(self._kept), settings.own[STRONGEST].long()
        # Rounding may swap two concepts of nearly one strength.
        is_as_strong = z.gather(1, given).isclose(highest, rtol=1e-3, atol=1e-3)
        return {
            STRENGTHS: highest,
            STRONGEST: given.where(is_as_strong, indices),
            SEEN: shown(z).sum(1, keepdim=True),
            UNGROUNDED: lacking * settings.own.get(GROUNDED.name, 0.0),
            OOD_SCORE: self._distribution.ood_score(Pool(self._run.spatial_axes)(features)),
        }

    def preferences_in_torch(self, features: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        z, may_rise, may_fall = self._support_in_torch(features, target)
        typical, prediction = self._evidence.typical, self._prediction(features)
        source, count = prediction.scores.argmax(1), prediction.scores.shape[1]
        if prediction.multi_label:
            source = (target[:, 0].long() + count) % (2 * count)
        unusual = _OF_THIS_IMAGE * (z - typical[source])
        more = (typical[target[:, 0].long()] - unusual).clamp(-_LARGEST, _LARGEST)
        less = (z + unusual).clamp(-_LARGEST, _LARGEST)
        return more + _WITHOUT_EVIDENCE * may_rise, less + _WITHOUT_EVIDENCE * may_fall

    def _strengths(self, pooled: Value) -> Value:
        weight, bias = self._evidence.of_projected
        if self._run.projectors is None:
            return pooled.affine(weight, bias)
        *first, (last, offset) = self._run.projectors[0].layers
        return Mlp([*first, (last @ weight, offset @ weight + bias)])(pooled)

    def _support_in_torch(self, features: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, bias = self._evidence.of_projected
        z, row = self._run.projected(features) @ weight + bias, target[:, 0].long()
        may_rise = torch.logical_and(self._evidence.has[row], z < _LACKING)
        return z, may_rise, shown(z) & (z > self._evidence.typical[row])
