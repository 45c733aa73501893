"""CounTEX: weights w over concept directions V, added in CLIP's space and mapped back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cfx_export.graphs.mlp import Mlp, Pullback
from cfx_export.graphs.tracing import ExportError, trace
from cfx_export.graphs.values import Constant, Port, Value, op
from cfx_export.methods.heads import mlp_layers
from cfx_export.methods.margins import (
    loss_and_margin,
    margin_slopes,
    verdict_tensor,
    verdict_value,
)
from cfx_export.methods.pictures import pixel_port, unit_value
from cfx_export.search.parts import SETTING, Settings, Slopes, Verdict
from cfx_export.search.plans import (
    BundlePlan,
    MethodPlan,
    Outcome,
    SearchPlan,
    Stage,
    TorchObjective,
)
from cfx_export.search.rules import Adaptive, Sgd, Sparse
from cfx_runtime.images import Pixels
from cfx_training.clarity.models import to_pixels, to_unit
from cfx_training.countex.heads import Pool, position_axes
from cfx_training.countex.stored import CountexRun
from cfx_training.runs import RunIndex

_IDENTITY_WEIGHT = 0.1
_AIM = 0.1

Differentiable = Callable[[Value], tuple[Value, Pullback]]


class CountexInTorch:
    """Anchored: f_top(f + g_inv(p + wV) − g_inv(p)). The paper's form: f_top(g_inv(p + wV))."""

    def __init__(self, run: CountexRun, classes: int, anchored: bool) -> None:
        self._run, self._anchored = run, anchored
        self._handicaps = run.decision.handicaps(classes)

    def logits(self, features: Tensor, weights: Tensor) -> Tensor:
        g_proj, g_inv = self._run.projectors or (torch.nn.Identity(), torch.nn.Identity())
        pooled = Pool()(features)
        p = g_proj(pooled)
        shift = g_inv(p + weights @ self._run.bank) - (g_inv(p) if self._anchored else pooled)
        moved = features + shift.view(-1, *_broadcast_shape(tuple(features.shape[1:])))
        return self._run.decision.logits(self._run.top(moved))

    def verdict(self, features: Tensor) -> Verdict[Tensor]:
        return verdict_tensor(self._run.decision.logits(self._run.top(features)), self._handicaps)

    def objective(self, features: Tensor, settings: Settings[Tensor]) -> TorchObjective:
        def loss_and_score(w: Tensor) -> tuple[Tensor, Tensor]:
            loss, score = loss_and_margin(self.logits(features, w), self._handicaps, settings)
            sparseness = w.abs().sum(1, keepdim=True) + w.norm(dim=1, keepdim=True)
            identity = (w @ self._run.bank).square().mean(1, keepdim=True)
            return loss + settings.distance_weight * sparseness + _IDENTITY_WEIGHT * identity, score

        return loss_and_score

    def outcome(self, features: Tensor, w: Tensor, answer: Tensor) -> Outcome[Tensor]:
        verdict = verdict_tensor(self.logits(features, answer), self._handicaps)
        return Outcome(w, verdict, (w @ self._run.bank).norm(dim=1, keepdim=True))


@dataclass(frozen=True)
class Head:
    """f_top as a graph. `matrix` is its weight if it is one linear layer."""

    logits: Callable[[Value], Value]
    with_pullback: Differentiable
    matrix: Tensor | None


class CountexGraphs:
    """`constants` are what `prepare` computes, so that a step does only what depends on w."""

    def __init__(self, run: CountexRun, head: Head, classes: int, anchored: bool) -> None:
        self._head, self._handicaps = head, run.decision.handicaps(classes)
        self._shape = shape = tuple(run.held_out.shape[1:])
        self._axes, self._bank = position_axes(shape), Constant(run.bank)
        self._allowed = Port("allowed", (len(run.bank),))
        self.constants: dict[Port, Value] = {}
        base = features = Port("features", shape)
        if run.projectors is None:
            self.logits = self._affine(base, run.bank, classes)
            return
        g_proj, g_inv = (Mlp(projector.layers) for projector in run.projectors)
        pooled = features.reduce("Mean", *self._axes, keep=False) if self._axes else features
        p = g_proj(pooled)
        if len(layers := run.projectors[1].layers) == 1:
            start = base if anchored else base + self._spread(g_inv(p) - pooled)
            self.logits = self._affine(start, run.bank @ layers[0][0], classes)
        else:
            start = base - self._spread(g_inv(p) if anchored else pooled)
            self.logits = self._through(start, self._constant("p", p, run.bank.shape[1]), g_inv)

    def objective(self, w: Value) -> Slopes[Value]:
        """The loss is cross-entropy + α(‖w‖₁ + ‖w‖₂) + β·MSE(p, p + wV)."""
        slopes = margin_slopes(*self.logits(w), self._handicaps)
        # Adding a tiny length makes the gradient of ‖w‖₂ at 0 come out as 0.
        sparseness = op("Sign", w) + w / (w.reduce("L2", 1) + 1e-30)
        per_value = 2 * _IDENTITY_WEIGHT / self._bank.array.shape[1]
        identity = w @ self._bank @ self._bank.transpose(1, 0) * per_value
        loss_gradient = slopes.loss_gradient + sparseness * SETTING.distance_weight + identity
        return replace(
            slopes,
            score_gradient=slopes.score_gradient * self._allowed,
            loss_gradient=loss_gradient * self._allowed,
        )

    def outcome(self, w: Value) -> Outcome[Value]:
        verdict = verdict_value(self.logits(w)[0], self._handicaps)
        return Outcome(w, verdict, (w @ self._bank).reduce("L2", 1))

    def _affine(self, start: Value, directions: Tensor, classes: int) -> Differentiable:
        """With an affine g_inv, each concept is a fixed direction among the features."""
        if self._head.matrix is not None:
            at_zero = self._constant("logits", self._head.logits(start), classes)
            effects = Constant(directions @ self._head.matrix)
            return lambda w: (at_zero + w @ effects, lambda g: g @ effects.transpose(1, 0))
        matrix = Constant(directions)
        return self._shifted(start, lambda w: (w @ matrix, lambda g: g @ matrix.transpose(1, 0)))

    def _through(self, start: Value, p: Value, g_inv: Mlp) -> Differentiable:
        def shift(w: Value) -> tuple[Value, Pullback]:
            moved, pullback = g_inv.with_pullback(p + w @ self._bank)
            return moved, lambda g: pullback(g) @ self._bank.transpose(1, 0)

        return self._shifted(start, shift)

    def _shifted(self, start: Value, shift_of: Differentiable) -> Differentiable:
        base = self._constant("base", start, *self._shape)

        def logits_of(w: Value) -> tuple[Value, Pullback]:
            shift, to_weights = shift_of(w)
            logits, to_features = self._head.with_pullback(base + self._spread(shift))

            def pullback(gradient: Value) -> Value:
                places = to_features(gradient)
                return to_weights(places.sum(*self._axes, keep=False) if self._axes else places)

            return logits, pullback

        return logits_of

    def _spread(self, shift: Value) -> Value:
        return shift.reshape_rows(*_broadcast_shape(self._shape)) if self._axes else shift

    def _constant(self, name: str, value: Value, *row: int) -> Port:
        self.constants[port := Port(name, row)] = value
        return port


def _broadcast_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    places = position_axes(shape)
    return tuple(1 if axis in places else size for axis, size in enumerate(shape, 1))


def plan_countex(run: CountexRun, index: RunIndex, half: bool) -> BundlePlan:
    classes, (height, width, channels) = len(index.classes), index.preprocessing.shape
    layers = mlp_layers(run.top, run.decision, run.held_out)
    if layers is None:
        raise ExportError("f_top is not a linear layer or a ReLU network; split it later")
    mlp = Mlp(layers)
    head = Head(mlp, mlp.with_pullback, layers[0][0] if len(layers) == 1 else None)
    features = Port("features", tuple(run.held_out.shape[1:]))
    verdict = verdict_value(head.logits(features), run.decision.handicaps(classes))

    def method(anchored: bool) -> MethodPlan:
        graphs = CountexGraphs(run, head, classes, anchored)
        twin = CountexInTorch(run, classes, anchored)
        search = partial(SearchPlan, graphs.objective, twin.objective)
        limits: dict[str, float | None] = {"confidence": None, "max_steps": 100}
        return MethodPlan(
            kind="concepts",
            width=len(run.concepts),
            verdict=verdict,
            constants=graphs.constants,
            rules={
                "sparse": search(Sparse(_AIM), limits | {"radius": 0.4}),
                "adaptive": search(Adaptive(_AIM, concentrated=False), limits | {"radius": 0.15}),
                "sgd": search(Sgd(), limits | {"learning_rate": 1e-3, "distance_weight": 0.1}),
            },
            answer=Port("answer", (len(run.concepts),)),
            outcome=graphs.outcome,
            verdict_in_torch=twin.verdict,
            outcome_in_torch=twin.outcome,
            concepts=run.concepts,
        )

    def samples(count: int, seed: int) -> Pixels:
        coarse = torch.rand(count, channels, 7, 7, generator=torch.Generator().manual_seed(seed))
        smooth = functional.interpolate(coarse, (height, width), mode="bilinear")
        return np.ascontiguousarray(to_pixels(smooth).numpy())

    bottom = trace(run.bottom, (channels, height, width), half=half)
    countex = method(anchored=True)
    return BundlePlan(
        embed=Stage(
            features,
            bottom(unit_value(pixel_port("pixels", index.preprocessing.shape))),
            lambda pixels: run.bottom(to_unit(pixels)),
        ),
        predict=Stage(
            Port("probabilities", (classes,)),
            verdict.probabilities,
            lambda given: countex.verdict_in_torch(given).probabilities,
        ),
        methods={"countex": countex},
        optional_methods={"countex-unanchored": lambda: method(anchored=False)},
        samples=samples,
        held_out=run.held_out,
    )
