"""The Clarity paper's baselines, which descend through classifiers of pictures.

Each follows its own classifier's gradient. As for every method, it is the bundle's classifier
that gives the source and confirms the answer.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from torch import Tensor

from cfx_export.graphs.values import Differentiable, Pullback, Value, integers, op
from cfx_export.methods.clarity.ensembles import ensemble_gradients, ensemble_loss_and_score
from cfx_export.methods.clarity.latents import LatentGraphs, LatentsInTorch
from cfx_export.methods.pictures import unit_value
from cfx_export.networks.tracing import trace
from cfx_export.search.parts import SETTING, Gradients, Settings, goal_port
from cfx_export.search.pixel_rules import InRange, Schut, original_port
from cfx_export.search.plans import (
    Choices,
    Defaults,
    MethodPlan,
    Outcome,
    SearchPlan,
    TorchObjective,
)
from cfx_export.search.rules import Adam, Rule
from cfx_runtime.errors import InputError
from cfx_training.clarity.stored import ClarityRun
from cfx_training.pixels import to_pixels, to_unit

_LIMITS: Defaults = {"confidence": 0.99, "max_steps": 1000}
_WACHTER: Defaults = _LIMITS | {"learning_rate": 0.01, "distance_weight": 0.01}
_SCHUT: Defaults = _LIMITS | {"max_steps": 5000, "learning_rate": 0.2}
_REVISE: Defaults = _LIMITS | {"learning_rate": 0.1, "distance_weight": 0.01}


@dataclass(frozen=True)
class _Guide:
    """From pictures to the logits of `members` classifiers, [M, N, classes]."""

    graph: Differentiable
    in_torch: Callable[[Tensor], Tensor]
    members: int


class _Baselines:
    def __init__(self, run: ClarityRun, graphs: LatentGraphs, clarity: MethodPlan) -> None:
        self._model, self._graphs, self._clarity = run.model, graphs, clarity
        self._reference = LatentsInTorch(run)
        self._width = math.prod(graphs.image_row)
        self._original = original_port(self._width)
        self._constants = {self._original: unit_value(graphs.pixels).reshape_rows(self._width)}

    def in_pixels(self, guide: _Guide, name: str, rule: Rule, defaults: Defaults) -> MethodPlan:
        """The vector is x′ − x."""

        def draw(offset: Value) -> tuple[Value, Pullback]:
            return self._original + offset, lambda gradient: gradient

        def draw_in_torch(pixels: Tensor, offset: Tensor) -> Tensor:
            return to_unit(pixels) + offset.view(-1, *self._graphs.image_row)

        def outcome(offset: Value) -> Outcome[Value]:
            picture = (self._original + offset).reshape_rows(*self._graphs.image_row)
            return self._graphs.pixel_outcome(picture * 255, offset)

        def outcome_in_torch(pixels: Tensor, offset: Tensor, answer: Tensor) -> Outcome[Tensor]:
            picture = to_pixels(draw_in_torch(pixels, offset))
            distance = offset.abs().sum(1, keepdim=True)
            return Outcome(picture, self._reference.prediction(answer), distance)

        return replace(
            self._clarity,
            width=self._width,
            constants=self._constants,
            rules={name: self._search(guide, draw, draw_in_torch, rule, defaults)},
            fallbacks={},
            outcome=outcome,
            outcome_in_torch=outcome_in_torch,
            outputs={},
            compared_with="input",
            warnings=(),
        )

    def revise(self, guide: _Guide) -> MethodPlan:
        """The vector is z′ − z₀, and x′ = G(z′)."""

        def draw(offset: Value) -> tuple[Value, Pullback]:
            picture, pullback = self._graphs.decoder.with_pullback(self._graphs.start + offset)
            row = self._graphs.image_row
            return picture.reshape_rows(self._width), lambda g: pullback(g.reshape_rows(*row))

        def draw_in_torch(pixels: Tensor, offset: Tensor) -> Tensor:
            picture: Tensor = self._model.decoder(self._model.encoder(to_unit(pixels)) + offset)
            return picture

        return replace(
            self._clarity,
            constants={**self._clarity.constants, **self._constants},
            rules={"adam": self._search(guide, draw, draw_in_torch, Adam(), _REVISE)},
            fallbacks={},
            warnings=(),
        )

    def _search(
        self,
        guide: _Guide,
        draw: Differentiable,
        draw_in_torch: Callable[[Tensor, Tensor], Tensor],
        rule: Rule,
        defaults: Defaults,
    ) -> SearchPlan:
        """The loss is the guide's mean cross-entropy at x′, + λ‖x′ − x‖₁."""
        goal = goal_port(self._graphs.size.classes)
        multi_label = self._clarity.prediction.multi_label

        def objective(offset: Value) -> Gradients[Value]:
            picture, to_vector = draw(offset)
            logits, back = guide.graph(picture.reshape_rows(*self._graphs.image_row))
            parts = goal, guide.members, multi_label
            found = ensemble_gradients(logits, lambda g: back(g).reshape_rows(self._width), *parts)
            descent = found.loss_gradient
            if "distance_weight" in defaults:
                descent += op("Sign", picture - self._original) * SETTING.distance_weight
            return Gradients(found.score, to_vector(found.score_gradient), to_vector(descent))

        def in_torch(pixels: Tensor, settings: Settings[Tensor]) -> TorchObjective:
            def loss_and_score(offset: Tensor) -> tuple[Tensor, Tensor]:
                picture = draw_in_torch(pixels, offset)
                logits = guide.in_torch(picture)
                loss, score = ensemble_loss_and_score(logits, settings, multi_label)
                distance = (picture - to_unit(pixels)).flatten(1).abs().sum(1, keepdim=True)
                return loss + settings.distance_weight * distance, score

            return loss_and_score

        return SearchPlan(objective, in_torch, rule, defaults, steps_per_call=4)


def image_baselines(
    run: ClarityRun, graphs: LatentGraphs, clarity: MethodPlan, choices: Choices
) -> dict[str, Callable[[], MethodPlan]]:
    @cache
    def guide(kind: str) -> _Guide:
        if choices.gradient == "analytic":
            raise InputError("the image baselines have no analytic gradient; choose auto")
        if kind == "single" and run.classifier and graphs.follows_the_user:
            logits = run.classifier.logits
            return _Guide(partial(_as_one_member, graphs), lambda x: logits(x)[None], 1)
        if run.baselines is None:
            raise InputError("this baseline needs a run from cfx-train clarity --baselines")
        members = getattr(run.baselines, kind)
        return _Guide(trace(members, graphs.image_row).with_pullback, members, len(members))

    baselines = _Baselines(run, graphs, clarity)
    return {
        "wachter": lambda: baselines.in_pixels(guide("single"), "adam", InRange(Adam()), _WACHTER),
        "schut": lambda: baselines.in_pixels(guide("ensemble"), "schut", Schut(), _SCHUT),
        "revise": lambda: baselines.revise(guide("single")),
        "revise-ensemble": lambda: baselines.revise(guide("ensemble")),
    }


def _as_one_member(graphs: LatentGraphs, images: Value) -> tuple[Value, Pullback]:
    logits, pullback = graphs.user_model.with_pullback(images)
    first = integers(0)
    return op("Unsqueeze", logits, first), lambda g: pullback(op("Squeeze", g, first))
