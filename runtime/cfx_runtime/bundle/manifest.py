"""The schema of `manifest.json`. docs/bundle.md explains each field."""

from dataclasses import dataclass, field
from typing import Any, Literal

from cfx_runtime.inputs.preprocessing import Preprocessing

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "weights.bin"

# Columns of the `settings` tensor that every search reads, and of the `report` that it returns.
SETTINGS = ("target", "max_steps", "threshold", "radius", "learning_rate", "distance_weight")
REPORT = (
    *("source", "target", "before", "misfit"),
    *("steps", "score", "probability", "confirmed", "distance"),
)
RUNNER_UP = -1
# Stands in for minus infinity, which would turn products with zero into NaN.
LOWEST = -1e30


@dataclass(frozen=True)
class StateTensor:
    width: int
    initial: float = 0.0


@dataclass(frozen=True)
class Search:
    """One objective under one step rule, in both lowerings.

    `fused` is `prepare`, `loop` and `finish` in one graph, which a single row runs faster.
    `opening` is the same without control flow: `prepare`, the first few steps and `finish`. It has
    the outputs of all three, so that `unrolled` can take over a row that is still running.
    """

    loop: str
    unrolled: str
    steps_per_call: int
    state: dict[str, StateTensor]
    defaults: dict[str, int | float | None]
    fallback: str | None = None
    fused: str | None = None
    opening: str | None = None


@dataclass(frozen=True)
class Method:
    answer: Literal["image", "concepts"]
    prepare: str
    finish: str
    rules: dict[str, Search]
    default_rule: str
    fallbacks: dict[str, Search] = field(default_factory=dict)
    embed: str | None = None
    concepts: tuple[str, ...] = ()

    @property
    def results(self) -> tuple[str, ...]:
        """The outputs of `finish` that the host reads."""
        return "report", "answer", "point"

    @property
    def searches(self) -> list[Search]:
        return [*self.rules.values(), *self.fallbacks.values()]


@dataclass(frozen=True)
class Manifest:
    format_version: int
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    predict: tuple[str, ...]
    reconstruct: str | None
    default_method: str
    methods: dict[str, Method]
    one_row_at_a_time: bool = False
    reconstruction_limit: float | None = None
    probes: dict[str, str] = field(default_factory=dict)
    reference: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    producer: dict[str, Any] = field(default_factory=dict)
    quality: dict[str, float] = field(default_factory=dict)

    def graphs(self, lowering: Literal["loop", "unrolled"]) -> set[str]:
        """Every graph that the driver of one lowering may load."""
        names = {*self.predict, self.reconstruct, *self.probes.values()}
        for method in self.methods.values():
            names |= {method.embed, method.prepare, method.finish}
            names |= {getattr(search, lowering) for search in method.searches}
            names |= {s.fused if lowering == "loop" else s.opening for s in method.searches}
        return {name for name in names if name}
