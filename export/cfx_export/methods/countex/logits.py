"""The classifier's logits as a function of the concept weights w."""

from dataclasses import dataclass

from torch import Tensor, nn

from cfx_export.graphs.values import Constant, Differentiable, Port, Pullback, Value
from cfx_export.networks.mlp import Mlp
from cfx_export.networks.tracing import Function, trace
from cfx_training.countex.projectors import Layers
from cfx_training.countex.stored import CountexRun
from cfx_training.user_model.heads import Pool


@dataclass(frozen=True)
class ConceptLogits:
    """Anchored: f_top(f + g_inv(p + wV) − g_inv(p)). The paper's form: f_top(g_inv(p + wV)).

    f are the features and p = g_proj(f). Where f is a map, every position moves alike.
    """

    run: CountexRun
    anchored: bool

    @property
    def row(self) -> tuple[int, ...]:
        return tuple(self.run.held_out.shape[1:])

    @property
    def features_port(self) -> Port:
        return Port("features", self.row)

    def top(self, features: Tensor) -> Tensor:
        return self.run.decision.logits(self.run.top(features))

    def __call__(self, w: Tensor, features: Tensor) -> Tensor:
        g_proj, g_inv = self.run.projectors or (nn.Identity(), nn.Identity())
        pooled = Pool(self.run.spatial_axes)(features)
        p = g_proj(pooled)
        shift = g_inv(p + w @ self.run.bank) - (g_inv(p) if self.anchored else pooled)
        return self.shifted(shift, features)

    def shifted(self, shift: Tensor, features: Tensor) -> Tensor:
        spatial_axes = self.run.spatial_axes
        spread = [1 if axis in spatial_axes else size for axis, size in enumerate(self.row, 1)]
        return self.top(features + shift.view(-1, *spread))


class TracedLogits:
    """For any f_top. Where each concept is a fixed direction, the trace begins after those."""

    def __init__(self, model: ConceptLogits) -> None:
        run, self._features = model.run, model.features_port
        layers = run.projectors[1].layers if run.projectors else []
        self._directions = None
        function, width = Function(model), len(run.bank)
        if model.anchored and len(layers) <= 1:
            self._directions = Constant(run.bank @ layers[0][0] if layers else run.bank)
            function, width = Function(model.shifted), self._directions.array.shape[1]
        self._network = trace(function, (width,), model.row)

    def __call__(self, w: Value) -> Value:
        return self._network(w @ self._directions if self._directions else w, self._features)

    def with_pullback(self, w: Value) -> tuple[Value, Pullback]:
        if (directions := self._directions) is None:
            return self._network.with_pullback(w, self._features)
        logits, pullback = self._network.with_pullback(w @ directions, self._features)
        return logits, lambda gradient: pullback(gradient) @ directions.transpose(1, 0)


def analytic_logits(model: ConceptLogits, head: Layers) -> tuple[Differentiable, dict[Port, Value]]:
    """Also returns what `prepare` must compute, so that a step does only what depends on w."""
    run, f = model.run, model.features_port
    if run.projectors is None:
        return _along_directions(f, run.bank, head)
    g_proj, g_inv = (Mlp(projector.layers) for projector in run.projectors)
    p = g_proj(f)
    (weight, _), *deeper = run.projectors[1].layers
    if not deeper:
        return _along_directions(f if model.anchored else g_inv(p), run.bank @ weight, head)
    top, bank = Mlp(head), Constant(run.bank)
    projected, residual = Port("projected", (run.bank.shape[1],)), Port("residual", model.row)

    def logits(w: Value) -> tuple[Value, Pullback]:
        moved, to_clip = g_inv.with_pullback(projected + w @ bank)
        output, to_features = top.with_pullback(residual + moved if model.anchored else moved)
        return output, lambda g: to_clip(to_features(g)) @ bank.transpose(1, 0)

    return logits, {projected: p} | ({residual: f - g_inv(p)} if model.anchored else {})


def _along_directions(
    start: Value, directions: Tensor, head: Layers
) -> tuple[Differentiable, dict[Port, Value]]:
    """With an affine g_inv, a concept is a fixed direction that folds into f_top's first layer."""
    (weight, bias), *deeper = head
    at_zero = Port("at_zero", (len(bias),))
    folded = Mlp([(directions @ weight, at_zero), *deeper])
    return folded.with_pullback, {at_zero: start.affine(weight, bias)}
