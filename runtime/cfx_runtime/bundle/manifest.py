"""The schema of `manifest.json`. docs/bundle.md explains each field."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from cfx_runtime.bundle.declarations import (
    COMMON_OUTPUTS,
    EVIDENCE,
    MASK,
    REPORTED,
    SOURCE_PROBABILITY,
    STANDARD_INPUTS,
    STANDARD_OPTIONS,
    WARNING_CODES,
    Input,
    Option,
    Output,
)
from cfx_runtime.datasets.labels import Classes
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.inputs.targets import ClassIndex
from cfx_runtime.warning_codes import CodedWarning, Warnings

FORMAT_VERSION = 4
MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "weights.bin"

Precision = Literal["float32", "float16", "8-bit"]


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
    A search that the host runs has only its `defaults`.
    """

    defaults: dict[str, bool | int | float | None]
    loop: str = ""
    unrolled: str = ""
    steps_per_call: int = 1
    state: dict[str, StateTensor] = field(default_factory=dict)
    fallback: str | None = None
    fused: str | None = None
    opening: str | None = None
    row_by_row: bool = False


@dataclass(frozen=True)
class Method:
    answer: Literal["image", "concepts"]
    prepare: str
    finish: str
    rules: dict[str, Search]
    default_rule: str
    inputs: dict[str, Input]
    options: dict[str, Option]
    outputs: dict[str, Output]
    fallbacks: dict[str, Search] = field(default_factory=dict)
    embed: str | None = None
    locate: str | None = None
    concepts: tuple[str, ...] = ()
    compared_with: Literal["input", "reconstruction"] = "reconstruction"
    cautions: tuple[str, ...] = ()
    caution_codes: tuple[str, ...] = ()
    patches: str | None = None
    patterns: str | None = None
    added_column: int | None = None
    controls: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        """What the vector's columns are called, if anything. An answer gives them as `concepts`."""
        return self.concepts or self.controls

    has_gradient: bool = True

    @cached_property
    def option_widths(self) -> dict[str, int]:
        """The number of columns in each tensor of options."""
        options = sorted(self.options.values(), key=lambda option: option.column)
        return {option.tensor: option.column + 1 for option in options}

    @cached_property
    def results(self) -> tuple[str, ...]:
        """The tensors of `finish` that the host reads."""
        return tuple(dict.fromkeys(output.tensor for output in self.outputs.values()))

    @cached_property
    def reported(self) -> Callable[[list[float]], tuple[float, ...]]:
        """Picks the numbers of `REPORTED`, in that order, from a row of the tensor they share."""
        return operator.itemgetter(*(self.outputs[name].column for name in REPORTED))

    @cached_property
    def own_outputs(self) -> dict[str, Output]:
        """Those that reach the caller beside the fields that every explanation has."""
        fields = COMMON_OUTPUTS | {MASK, SOURCE_PROBABILITY, *EVIDENCE}
        return {name: x for name, x in self.outputs.items() if not (x.warning or name in fields)}

    @cached_property
    def mask_inputs(self) -> list[str]:
        return [name for name, each in self.inputs.items() if each.type == "mask"]

    @cached_property
    def warnings(self) -> Warnings:
        """Those that every answer carries."""
        return tuple(map(CodedWarning, self.caution_codes, self.cautions))

    @cached_property
    def warning_outputs(self) -> dict[str, Output]:
        """By the code of their warning."""
        return {WARNING_CODES.get(name, name): x for name, x in self.outputs.items() if x.warning}

    def with_defaults(self, **defaults: bool | int | float | None) -> "Method":
        rules = self.rules.items()
        changed = {name: replace(rule, defaults=rule.defaults | defaults) for name, rule in rules}
        return replace(self, rules=changed)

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
    multi_label: bool = False
    thresholds: tuple[float, ...] = ()
    unused_labels: tuple[int, ...] = ()
    score_formula: str | None = None
    wordnet_ids: tuple[str, ...] = ()
    one_row_at_a_time: bool = False
    precision: Precision | None = None  # Reading a bundle supplies it, if its manifest has none.
    float16_graphs: tuple[str, ...] = ()
    shares: str | None = None
    probes: dict[str, str] = field(default_factory=dict)
    reference: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    producer: dict[str, Any] = field(default_factory=dict)
    quality: dict[str, float] = field(default_factory=dict)
    weight_digests: dict[str, str] = field(default_factory=dict)

    @cached_property
    def outcomes(self) -> tuple[str, ...]:
        """What the graphs' indices name: the classes, or the labels and then their absences."""
        return self.classes + tuple(f"no {name}" for name in self.classes if self.multi_label)

    @cached_property
    def class_index(self) -> ClassIndex:
        return ClassIndex(self.classes, self.outcomes[len(self.classes) :])

    @cached_property
    def label_classes(self) -> Classes:
        return Classes(self.classes, self.wordnet_ids, self.multi_label)

    @cached_property
    def option_names(self) -> list[str]:
        """What a caller may name: the standard options, and all that any method declares."""
        declared = [name for m in self.methods.values() for name in (*m.options, *m.inputs)]
        names = dict.fromkeys([*STANDARD_OPTIONS, *STANDARD_INPUTS, *declared])
        return [name for name in names if name != "target"]

    def graphs(self, lowering: Literal["loop", "unrolled"]) -> set[str]:
        """Every graph that the driver of one lowering may load."""
        names = {*self.predict, self.reconstruct, *self.probes.values()}
        for method in self.methods.values():
            names |= {method.embed, method.locate, method.prepare, method.finish}
            names |= {getattr(search, lowering) for search in method.searches}
            names |= {s.fused if lowering == "loop" else s.opening for s in method.searches}
        return {name for name in names if name}
