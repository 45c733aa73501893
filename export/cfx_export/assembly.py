"""Build every graph of a plan, and the manifest that ties them together."""

from collections.abc import Mapping
from dataclasses import replace

import onnx

from cfx_export.graphs.forms import SparseRows, in_form
from cfx_export.graphs.serialise import Weights, serialise
from cfx_export.graphs.values import Port, Value
from cfx_export.search import from_the_start, lowerings, stages
from cfx_export.search.grounded_rule import GroundedSparse
from cfx_export.search.plans import BundlePlan, HostPlan, MethodPlan, SearchPlan, Stage
from cfx_export.search.rules import Sparse
from cfx_runtime.bundle.declarations import STANDARD_OPTIONS
from cfx_runtime.bundle.manifest import FORMAT_VERSION, WEIGHTS_FILE, Manifest, Method, Search
from cfx_runtime.bundle.reading import Bundle, array_file
from cfx_runtime.progress import progress
from cfx_training.runs import RunIndex
from cfx_training.user_model.loading.wordnet import wordnet_ids
from cfx_training.user_model.onnx_graphs.dequantising import precision_of

_PREVALENCE_FILE = "shares.npy"


class _Graphs:
    def __init__(self) -> None:
        self.weights = Weights()
        self.names: dict[bytes, str] = {}

    def add(self, name: str, outputs: Mapping[Port, Value]) -> str:
        """The graph's file name. Equal graphs share one file, and so one session."""
        return self.names.setdefault(serialise(outputs, self.weights), f"{name}.onnx")

    def stage(self, name: str, stage: Stage | None) -> str | None:
        return self.add(name, {stage.output: stage.value, **stage.also}) if stage else None

    def method(
        self,
        name: str,
        plan: MethodPlan | HostPlan,
        classes: int,
        embed: str | None,
        locate: str | None,
    ) -> Method:
        if isinstance(plan, HostPlan):
            return plan.declared(**{k: self.add(f"{name}-{k}", x) for k, x in plan.graphs.items()})

        def search(key: str, each: SearchPlan, from_zero: bool) -> Search:
            parts, prefix = (each.objective, each.rule, plan.width), f"{name}-{key}"
            fused = opening = None
            if from_zero:
                fused = self.add(f"{prefix}-fused", fused_graph(plan, each, classes))
            if from_zero and each.opening_steps:
                opening = self.add(f"{prefix}-opening", _opening(plan, each, classes))
            unrolled = in_form("cuda", lowerings.unrolled(*parts, each.steps_per_call))
            return Search(
                loop=self.add(f"{prefix}-loop", lowerings.looped(*parts)),
                unrolled=self.add(f"{prefix}-unrolled", unrolled),
                steps_per_call=each.steps_per_call,
                state=lowerings.declare_state(each.rule, plan.width),
                defaults=each.defaults,
                fallback=each.fallback,
                fused=fused,
                opening=opening,
                row_by_row=each.row_by_row,
            )

        searches = [*plan.rules.values(), *plan.fallbacks.values()]
        used = dict.fromkeys(["target", *(option for each in searches for option in each.defaults)])
        return Method(
            answer=plan.kind,
            embed=embed if plan.kind == "concepts" else None,
            locate=locate if plan.has_maps else None,
            prepare=self.add(f"{name}-prepare", stages.prepare(plan, classes)),
            finish=self.add(f"{name}-finish", stages.finish(plan, classes)),
            rules={key: search(key, each, True) for key, each in plan.rules.items()},
            default_rule=next(iter(plan.rules)),
            inputs=dict(plan.inputs),
            options={option: {**STANDARD_OPTIONS, **plan.options}[option] for option in used},
            outputs=stages.declare_outputs(plan),
            fallbacks={key: search(key, each, False) for key, each in plan.fallbacks.items()},
            concepts=plan.concepts,
            controls=plan.controls,
            compared_with=plan.compared_with,
            cautions=tuple(warning.message for warning in plan.warnings),
            caution_codes=tuple(warning.code for warning in plan.warnings),
        )


def fused_graph(
    method: MethodPlan, search: SearchPlan, classes: int, start: Value | None = None
) -> dict[Port, Value]:
    """A whole search of one row. Only the parity check gives it a `start` other than 0."""
    is_sparse = isinstance(search.rule, Sparse | GroundedSparse)

    def row(vector: Value) -> Value:
        return SparseRows(vector, method.width) if is_sparse else vector

    parts = search.rule, method.width, start
    state = from_the_start.one_row(lambda w: search.objective(row(w)), *parts)
    finish = stages.finish(replace(method, outcome=lambda w: method.outcome(row(w))), classes)
    prepare = in_form("one_row", stages.prepare(method, classes))
    return stages.joined(prepare, state, in_form("one_row", finish))


def _opening(method: MethodPlan, search: SearchPlan, classes: int) -> dict[Port, Value]:
    prepare, finish = (in_form("cuda", x(method, classes)) for x in (stages.prepare, stages.finish))
    parts = search.objective, search.rule, method.width
    state, running = from_the_start.first_steps(*parts, search.opening_steps)
    ports = lowerings.state_ports(search.rule, method.width)
    outputs = finish | lowerings.state_outputs(ports, state, running)
    return prepare | stages.joined(prepare, state, outputs)


def assemble(
    plan: BundlePlan, methods: Mapping[str, MethodPlan | HostPlan], run: RunIndex
) -> Bundle:
    """A bundle in memory, not yet checked and so without an id."""
    graphs = _Graphs()
    embed = graphs.stage("embed", plan.embed)
    locate = graphs.stage("locate", plan.locate)
    prediction = next(iter(methods.values())).prediction
    thresholds = prediction.thresholds
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        classes=run.classes,
        preprocessing=run.preprocessing,
        predict=tuple(filter(None, (embed, graphs.stage("predict", plan.predict)))),
        reconstruct=graphs.stage("reconstruct", plan.reconstruct),
        default_method=next(iter(methods)),
        methods={
            name: graphs.method(name, method, len(run.classes), embed, locate)
            for name, method in progress(methods.items(), "building")
        },
        multi_label=thresholds is not None,
        thresholds=() if thresholds is None else tuple(thresholds.flatten().tolist()),
        unused_labels=prediction.unused,
        wordnet_ids=wordnet_ids(run.classes),
        one_row_at_a_time=plan.one_row_at_a_time,
        shares=None if plan.prevalence is None else _PREVALENCE_FILE,
        probes={
            probe.output.name: graphs.add(probe.output.name, {probe.output: probe.value})
            for probe in plan.probes
        },
    )
    files = {name: content for content, name in graphs.names.items()}
    manifest = _with_precision(manifest, files)
    if plan.prevalence is not None:
        files[_PREVALENCE_FILE] = array_file(plan.prevalence.numpy())
    return Bundle("", manifest, files | {WEIGHTS_FILE: bytes(graphs.weights.file.content)})


def _with_precision(manifest: Manifest, graphs: Mapping[str, bytes]) -> Manifest:
    """It may come from `--fp16` or from the user's own file, so the graphs are asked."""
    precisions = {name: precision_of(onnx.load_from_string(x)) for name, x in graphs.items()}
    halved = tuple(sorted(name for name in graphs if precisions[name] == "float16"))
    if "8-bit" in precisions.values():
        return replace(manifest, precision="8-bit", float16_graphs=halved)
    return replace(manifest, precision="float16" if halved else "float32", float16_graphs=halved)
