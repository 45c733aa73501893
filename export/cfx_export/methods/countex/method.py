"""CounTEX: weights w over concept directions V, added in CLIP's space and mapped back."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial

from torch import Tensor

from cfx_export.errors import ExportError
from cfx_export.graphs.values import Constant, Differentiable, Port, Value, op
from cfx_export.methods.countex.evidence import ConceptEvidence
from cfx_export.methods.countex.logits import ConceptLogits, TracedLogits, analytic_logits
from cfx_export.methods.countex.maps import ConceptMaps
from cfx_export.methods.countex.mlp_heads import mlp_layers
from cfx_export.methods.custom import Case, ObjectiveFunction, custom_method
from cfx_export.methods.margins import (
    loss_and_margin,
    margin_gradients,
    prediction_tensor,
    prediction_value,
)
from cfx_export.methods.pictures import pixel_port, smooth_noise, unit_value
from cfx_export.networks.imported import Network
from cfx_export.networks.mlp import Mlp
from cfx_export.networks.tracing import Function, forward_graph, trace
from cfx_export.search import label_sides
from cfx_export.search.grounded_rule import GroundedSparse
from cfx_export.search.parts import SETTING, Gradients, Prediction, Settings
from cfx_export.search.plans import (
    BundlePlan,
    Choices,
    Defaults,
    MethodPlan,
    Outcome,
    SearchPlan,
    Stage,
    TorchObjective,
)
from cfx_export.search.restriction import restricted
from cfx_export.search.rules import Adaptive, Rule, Sgd, Sparse
from cfx_runtime.bundle.declarations import concept_inputs
from cfx_runtime.bundle.format_1 import NOT_GROUNDED
from cfx_runtime.errors import InputError
from cfx_training.countex.stored import CountexRun
from cfx_training.pixels import to_unit
from cfx_training.runs import RunIndex
from cfx_training.user_model.onnx_graphs.modules import OnnxModule
from cfx_training.user_model.onnx_graphs.positions import only_positions, with_positions

log = logging.getLogger(__name__)

_AIM = 0.1
_OPENING_STEPS = 6
_IDENTITY_WEIGHT = 0.1
_LIMITS: Defaults = {"confidence": None, "max_steps": 100}
_Rules = dict[str, tuple[Rule, Defaults]]
_COUNTEX_RULES: _Rules = {
    "sparse": (Sparse(_AIM), _LIMITS | {"radius": 0.4}),
    "adaptive": (Adaptive(_AIM, concentrated=False), _LIMITS | {"radius": 0.15}),
    "sgd": (Sgd(), _LIMITS | {"learning_rate": 1e-3, "distance_weight": 0.1}),
}
_CCE_RULES: _Rules = {
    "sgd": (Sgd(momentum=0.9), _LIMITS | {"learning_rate": 0.01, "distance_weight": 0.01})
}


class ConceptSearch:
    """The loss is cross-entropy + α(‖w‖₁ + ‖w‖₂) + β·MSE(p, p + wV), with β `identity_weight`."""

    def __init__(
        self, model: ConceptLogits, classes: int, choices: Choices, identity_weight: float
    ) -> None:
        self._model, self._identity_weight = model, identity_weight
        self._boundary = model.run.decision.boundary(classes, model.run.top.is_rounded)
        self._bank = Constant(model.run.bank)
        self.constants: dict[Port, Value] = {}
        layers = mlp_layers(model.run.top, model.run.decision)
        if layers is None and choices.gradient == "analytic":
            raise ExportError("only a linear or ReLU f_top has an analytic gradient; choose auto")
        if layers is None or choices.gradient == "autodiff":
            self._logits: Differentiable = self._traced.with_pullback
        else:
            self._logits, self.constants = analytic_logits(model, layers)

    def objective(self, w: Value) -> Gradients[Value]:
        gradients = margin_gradients(*self._logits(w), self._boundary)
        # Adding a tiny length makes the gradient of ‖w‖₂ at 0 come out as 0.
        sparseness = op("Sign", w) + w / (w.reduce("L2", 1) + 1e-30)
        loss_gradient = gradients.loss_gradient + sparseness * SETTING.distance_weight
        if self._identity_weight:
            per_value = 2 * self._identity_weight / self._bank.array.shape[1]
            loss_gradient += w @ self._bank @ self._bank.transpose(1, 0) * per_value
        return replace(gradients, loss_gradient=loss_gradient)

    def objective_in_torch(self, features: Tensor, settings: Settings[Tensor]) -> TorchObjective:
        def loss_and_score(w: Tensor) -> tuple[Tensor, Tensor]:
            loss, score = loss_and_margin(self._model(w, features), self._boundary, settings)
            sparseness = w.abs().sum(1, keepdim=True) + w.norm(dim=1, keepdim=True)
            identity = (w @ self._model.run.bank).square().mean(1, keepdim=True)
            penalty = settings.distance_weight * sparseness + self._identity_weight * identity
            return loss + penalty, score

        return loss_and_score

    def outcome(self, w: Value) -> Outcome[Value]:
        """A search goes without f_top's rounding, and its answer must hold with it."""
        logits = self._traced(w) if self._model.run.top.is_rounded else self._logits(w)[0]
        prediction = prediction_value(logits, self._boundary)
        return Outcome(w, prediction, (w @ self._bank).reduce("L2", 1))

    def outcome_in_torch(self, features: Tensor, w: Tensor, answer: Tensor) -> Outcome[Tensor]:
        prediction = prediction_tensor(self._model(answer, features), self._boundary)
        return Outcome(w, prediction, (w @ self._model.run.bank).norm(dim=1, keepdim=True))

    @cached_property
    def _traced(self) -> TracedLogits:
        return TracedLogits(self._model)


def plan_countex(run: CountexRun, index: RunIndex, choices: Choices) -> BundlePlan:
    height, width, channels = shape = index.preprocessing.shape
    plan, evidence = plan_from_features(run, index, choices), run.evidence(len(index.classes))
    graph, maps = forward_graph(run.bottom, (channels, height, width), choices.half), None
    if evidence is None:
        log.warning(NOT_GROUNDED)
    elif evidence.grounding.at_positions:
        graph = with_positions(graph, height, width) or graph
        exact = with_positions(run.bottom.onnx.model, height, width) if choices.half else graph
        if exact and len(graph.graph.output) > 1:
            positions = OnnxModule(only_positions(exact))
            maps = ConceptMaps(evidence, evidence.grounding.at_positions, positions)
    pixels = pixel_port("pixels", shape, index.preprocessing.bits)
    features, *others = Network(graph).outputs(unit_value(pixels))
    embed = Stage(
        ConceptLogits(run, anchored=True).features_port,
        features,
        lambda pixels: run.bottom(to_unit(pixels)),
        {maps.port: others[0]} if maps else {},
    )
    return replace(plan, embed=embed, locate=maps.stage() if maps else None)


def plan_from_features(run: CountexRun, index: RunIndex, choices: Choices) -> BundlePlan:
    """Everything but f_bottom."""
    classes = len(index.classes)
    anchored, rounds = ConceptLogits(run, anchored=True), run.top.is_rounded
    boundary = run.decision.boundary(classes, rounds)
    features, evidence = anchored.features_port, run.evidence(classes)
    layers = mlp_layers(run.top, run.decision)
    top = Mlp(layers) if layers and not rounds else trace(Function(anchored.top), anchored.row)
    prediction = prediction_value(top(features), boundary)

    def prediction_in_torch(given: Tensor) -> Prediction[Tensor]:
        return prediction_tensor(anchored.top(given), boundary)

    def method(model: ConceptLogits, rules: _Rules, identity_weight: float) -> MethodPlan:
        search = ConceptSearch(model, classes, choices, identity_weight)
        inputs = concept_inputs(len(model.run.concepts))

        def plan(rule: Rule, defaults: Defaults) -> SearchPlan:
            opening = _OPENING_STEPS if layers and not isinstance(rule, Sgd) else 0
            steps = 8 if layers else 2
            free = SearchPlan(
                search.objective, search.objective_in_torch, rule, defaults, steps, opening
            )
            return restricted(free, inputs["concepts"])

        return MethodPlan(
            kind="concepts",
            width=len(model.run.concepts),
            prediction=prediction,
            constants=search.constants,
            rules={name: plan(*rule) for name, rule in rules.items()},
            answer=Port("answer", (len(model.run.concepts),)),
            outcome=search.outcome,
            prediction_in_torch=prediction_in_torch,
            outcome_in_torch=search.outcome_in_torch,
            concepts=model.run.concepts,
            inputs=inputs,
            warnings=model.run.warnings,
        )

    def countex_method(model: ConceptLogits) -> MethodPlan:
        if evidence is None:
            return method(model, _COUNTEX_RULES, _IDENTITY_WEIGHT)
        support = ConceptEvidence(run, evidence, prediction_in_torch)
        rule = GroundedSparse(_AIM, support.preferences_in_torch)
        rules = _COUNTEX_RULES | {"sparse": (rule, _LIMITS | {"radius": None, "grounded": True})}
        plan = method(model, rules, _IDENTITY_WEIGHT)
        return replace(
            plan,
            outcome=lambda w: replace(plan.outcome(w), extras=support.extras(w)),
            outputs=support.outputs,
            for_target=support.constants,
            extras_in_torch=support.extras_in_torch,
            has_maps=True,
        )

    def cce() -> MethodPlan:
        if run.cce is None:
            raise InputError("cce needs a run from cfx-train countex --concept-images DIR")
        among_features = replace(
            run, projectors=None, concepts=run.cce[0], bank=run.cce[1], warnings=()
        )
        return method(ConceptLogits(among_features, anchored=True), _CCE_RULES, 0)

    def custom(function: ObjectiveFunction) -> MethodPlan:
        def case(w: Tensor, given: Tensor, goal: Tensor) -> Case:
            if boundary.multi_label:
                return Case(w, goal * goal, label_sides.log_probabilities(anchored(w, given), goal))
            return Case(w, goal, anchored(w, given).log_softmax(-1))

        return custom_method(function, countex(), case, features, lambda given: given, classes)

    countex = cache(partial(countex_method, anchored))
    unanchored = ConceptLogits(run, anchored=False)
    methods: dict[str, Callable[[], MethodPlan]] = {
        "countex": countex,
        "countex-unanchored": partial(countex_method, unanchored),
        "cce": cce,
    }
    return BundlePlan(
        predict=Stage(
            Port("probabilities", (classes,)),
            prediction.probabilities,
            lambda given: prediction_in_torch(given).probabilities,
        ),
        methods=methods,
        custom=custom,
        samples=partial(smooth_noise, index.preprocessing),
        held_out=run.held_out,
        prevalence=evidence.prevalence[:classes] if evidence else None,
        one_row_at_a_time=run.bottom.one_row_at_a_time or run.top.one_row_at_a_time,
        rounds_its_answers=rounds,
    )
